"""One client of the soak: what it does at random, and the NumPy values that it checks against."""

import contextlib
import dataclasses
import random
import threading
import time
import traceback
import warnings
from collections import Counter

import grpc
import numpy as np

import gradwire as gw
from gradwire._base.errors import waiting_may_help
from gradwire._transport.addresses import Target
from gradwire._transport.channel import Channel
from gradwire.v1 import service_pb2

Code = grpc.StatusCode
x, a, b = gw.column("x"), gw.parameter("a", 1.0), gw.parameter("b", 0.0)
REAL_X = {"name": "x", "kind": {"base": "BASE_KIND_REAL"}, "encoding": "ENCODING_FLOAT64"}


def channel_for(settings):
    return Channel(settings, Target(settings.address, settings.address))


def sum_of_bytes(channel, request):
    """The client's own calls take only messages that are well formed."""
    call = channel._shared.channel.unary_unary("/gradwire.v1.EvaluationService/Sum")
    return call(request, metadata=channel._metadata)


class WrongAnswerError(Exception):
    pass


def model(offset):
    return offset + gw.cos(a * x + b) * gw.exp(-x * x)


def reference(offset, xs, point):
    """Each event's value, and its gradient."""
    angle, envelope = point[0] * xs + point[1], np.exp(-xs * xs)
    slope = -np.sin(angle) * envelope
    return offset + np.cos(angle) * envelope, np.stack([slope * xs, slope], axis=-1)


def expect(what, found, wanted, scale=1.0):
    """No term is much larger than 1, so `scale` is their number."""
    if np.shape(found) != np.shape(wanted) or not np.all(abs(found - wanted) <= 1e-12 * scale):
        raise WrongAnswerError(f"{what} is {found!r:.200}, not {wanted!r:.200}")


@contextlib.contextmanager
def refused(*codes):
    try:
        yield
    except grpc.RpcError as failure:
        if failure.code() not in codes and not waiting_may_help(failure):
            raise
    except gw.Error as error:
        if error.code not in codes:
            raise
    else:
        raise WrongAnswerError(f"a request that deserves {codes[0].name} was answered")


class SoakClient:
    def __init__(self, settings, tenant, seed):
        self._settings, self._tenant, self._seed = settings, tenant, seed
        self._rng = random.Random(repr(seed))
        self.counts, self.failures = Counter(), []

    def run(self, seconds):
        """Does everything once, and then goes on at random until the time is up."""
        end = time.monotonic() + seconds
        shares = {
            self.sum: 40,
            self.fit: 8,
            self.cancel_fits: 3,
            self.evaluate: 10,
            self.select: 5,
            self.replace_data: 6,
            self.share_data: 4,
            self.cancel_sum: 5,
            self.abandon_stream: 4,
            self.break_upload: 3,
            self.disconnect: 3,
            self.bad_request: 8,
            self.intrude: 2,
            self.reconnect: 1,
            self.compile_anew: 0.3,
        }
        self._client = None
        if not self._do(self.reconnect):
            return
        for action in shares:
            self._do(action)
        while time.monotonic() < end and not self.failures:
            self._do(self._rng.choices(list(shares), list(shares.values()))[0])
        self._client.close()

    def _do(self, action):
        try:
            action()
        except Exception:
            self.failures.append(f"client {self._seed}: {traceback.format_exc()}")
            return False
        self.counts[action.__name__] += 1
        return True

    def _events(self, seed=None):
        rng = np.random.default_rng(self._rng.getrandbits(64) if seed is None else seed)
        count = rng.integers(1_000, 20_000)
        return rng.normal(size=count), rng.uniform(0.5, 1.5, count)

    def _points(self, count):
        return np.array([[self._rng.uniform(-2, 2) for _ in "ab"] for _ in range(count)])

    def _check_sum(self, data, xs, weights, kernel=None, offset=2.0):
        points = self._points(self._rng.randint(1, 3))
        sums = (kernel or self._kernel).sum(data, points, gradient=True)
        for k, point in enumerate(points):
            values, gradients = reference(offset, xs, point)
            expect("a sum", sums.value[k], np.sum(weights * values), len(xs))
            expect("a gradient", sums.gradient[k], (weights * gradients.T).sum(axis=1), len(xs))
            self.counts["answers checked"] += 1

    def reconnect(self):
        if self._client is not None:
            self._client.close()
        self._client = gw.Client(self._settings)
        if (tenant := self._client.status().tenant) != self._tenant:
            raise WrongAnswerError(f"the tenant is {tenant!r}, not {self._tenant!r}")
        self._kernel = self._client.compile(model(2.0), summand="value", gradient=True)
        self.replace_data()

    def replace_data(self):
        self._xs, self._weights = self._events()
        self._data = self._client.upload({"x": self._xs}, weights=self._weights)

    def sum(self):
        self._check_sum(self._data, self._xs, self._weights)

    def compile_anew(self):
        offset = self._rng.uniform(2, 3)
        kernel = self._client.compile(model(offset), summand="value", gradient=True)
        self._check_sum(self._data, self._xs, self._weights, kernel, offset)

    def share_data(self):
        """Other clients take and release the same few datasets all the while."""
        xs, weights = self._events(seed=self._rng.randrange(3))
        with self._client.upload({"x": xs}, weights=weights) as data:
            self._check_sum(data, xs, weights)

    def select(self):
        cut = self._rng.uniform(-1, 1)
        kept = self._xs > cut
        with self._data.where(x > a, [cut]) as data:
            self._check_sum(data, self._xs[kept], self._weights[kept])

    def _check_events(self, found, xs, point):
        values, gradients = reference(2.0, xs, point)
        expect("an evaluation", found.values, values)
        expect("an evaluation's gradient", found.gradients, gradients)
        self.counts["answers checked"] += 1

    def evaluate(self):
        source, point = self._rng.choice([self._data, {"x": self._xs}]), self._points(1)[0]
        self._check_events(self._kernel.evaluate(source, point, gradient=True), self._xs, point)

    def abandon_stream(self):
        point = self._points(1)[0]
        stream = self._kernel.stream([{"x": self._xs}] * 3, point, gradient=True)
        self._check_events(next(stream), self._xs, point)
        stream.close()

    def cancel_sum(self):
        point = self._points(1)
        try:
            with gw.deadline(self._rng.uniform(0.001, 0.05)):
                sums = self._kernel.sum(self._data, point.repeat(500, axis=0), gradient=True)
        except gw.DeadlineExceededError:
            self.counts["deadlines passed"] += 1
            return
        wanted = np.sum(self._weights * reference(2.0, self._xs, point[0])[0])
        expect("a sum that beat its deadline", sums.value, np.full(500, wanted), len(self._xs))
        self.counts["answers checked"] += 1

    def _fit_many(self, starts):
        """A parabola through the weighted events, whose answer is linear algebra's."""
        nll = self._client.least_squares(a * x + b - x * x, data=self._data)
        root = np.sqrt(self._weights)
        design = np.stack([self._xs * root, root], axis=-1)
        wanted = np.linalg.lstsq(design, self._xs**2 * root, rcond=None)[0]
        results = gw.fit_many(nll, starts=starts, seed=1, progress=False).results
        for result in results:
            if result.status != "failed":
                expect("a fit", np.array([result.values[name] for name in "ab"]), wanted, 1e6)
                self.counts["answers checked"] += 1
        return results

    def fit(self):
        if not all(result.valid for result in self._fit_many(self._rng.randint(1, 4))):
            raise WrongAnswerError("a fit of a parabola is not valid")

    def cancel_fits(self):
        """Those that end in time must be right, and the rest must be marked."""
        try:
            with gw.deadline(self._rng.uniform(0.005, 0.1)):
                self._fit_many(300)
        except gw.DeadlineExceededError:
            self.counts["deadlines passed"] += 1

    def _upload_requests(self, xs, row_count):
        return [
            service_pb2.UploadRequest(header={"columns": [REAL_X], "hold": {"holder": "gone"}}),
            service_pb2.UploadRequest(batch={"row_count": len(xs), "columns": [xs.tobytes()]}),
            service_pb2.UploadRequest(commit={"row_count": row_count}),
        ]

    def break_upload(self):
        requests = self._upload_requests(self._xs, len(self._xs) + 1)
        length, code = self._rng.choice([(2, Code.ABORTED), (3, Code.DATA_LOSS)])
        with refused(code):
            list(self._client._cluster.servers[0].upload(iter(requests[:length])))

    def disconnect(self):
        """Leaves a dataset held and a large answer unread, and closes the socket."""
        xs, _ = self._events()
        with contextlib.closing(channel_for(self._settings)) as channel:
            try:
                upload = channel.method("Upload", "stream_stream")
                dataset = list(upload(iter(self._upload_requests(xs, len(xs)))))[-1].dataset
                header = {
                    "kernel_id": self._kernel.id,
                    "dataset": {"id": dataset.id},
                    "points": {"count": 200, "free_values": [1.0, 0.0] * 200},
                }
                request = service_pb2.EvaluateRequest(header=header)
                first = next(channel.method("Evaluate", "stream_stream")(iter([request])))
            except grpc.RpcError as failure:
                if failure.code() != Code.NOT_FOUND and not waiting_may_help(failure):
                    raise
                return  # The kernel was evicted, or the server is busy.
        values = reference(2.0, xs[: first.row_count], [1.0, 0.0])[0]
        expect("a stream's first answer", np.frombuffer(first.outputs[0]), values)
        self.counts["answers checked"] += 1

    def _sum_request(self, **changes):
        term = {
            "kernel_id": self._kernel.id,
            "dataset": {"id": self._data.id},
            "points": {"count": 1, "free_values": [1.0, 0.0]},
        }
        return service_pb2.SumRequest(terms=[term | changes]).SerializeToString()

    def bad_request(self):
        request = self._rng.choice(
            [
                self._sum_request(points={"count": 1, "free_values": [1.0]}),
                self._sum_request(points={"count": 2**32 - 1}),
                self._sum_request(kernel_id=self._rng.randbytes(32).hex()),
                self._sum_request(dataset={"id": self._rng.randbytes(32).hex()}),
                self._sum_request(derivatives=77),
                self._sum_request()[:-3],
                b"\xff" + self._rng.randbytes(200),
            ]
        )
        codes = Code.INVALID_ARGUMENT, Code.NOT_FOUND, Code.RESOURCE_EXHAUSTED, Code.INTERNAL
        with refused(*codes):  # gRPC itself calls a message that it cannot parse INTERNAL.
            sum_of_bytes(self._client._cluster.servers[0].channel, request)

    def intrude(self):
        """Asks for this client's own sum with a token that the server never issued."""
        settings = dataclasses.replace(self._settings, token=self._rng.randbytes(16).hex())
        with contextlib.closing(channel_for(settings)) as channel, refused(Code.UNAUTHENTICATED):
            sum_of_bytes(channel, self._sum_request())


def run_clients(plans, seconds):
    """Runs a client for each (settings, tenant, seed). Returns their counts and failures."""
    warnings.filterwarnings("ignore", r"\d+ fits failed")  # As cancel_fits means them to.
    clients = [SoakClient(*plan) for plan in plans]
    threads = [threading.Thread(target=c.run, args=(seconds,), daemon=True) for c in clients]
    for thread in threads:
        thread.start()
    end = time.monotonic() + seconds + 300
    for thread, client in zip(threads, clients, strict=True):
        thread.join(end - time.monotonic())
        if thread.is_alive():
            client.failures.append("a client is still in a call, five minutes after the end")
    return sum((c.counts for c in clients), Counter()), [f for c in clients for f in c.failures]
