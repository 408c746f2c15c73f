"""A server as its operator sees it, and callers that bring credentials."""

import contextlib
import http.client
import json
import os
import queue
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import grpc
import pytest

from gradwire._transport.private_server import find_binary
from gradwire.v1 import error_pb2, service_pb2
from raw_service import Service, points, product_kernel, term, value

PATH = "/gradwire.v1.EvaluationService/"
OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


def eventually(condition):
    """Returns the first true result."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def failure_to_start(*flags):
    """Returns what a server that must not start says."""
    command = [find_binary(), "--exit_with_stdin", "--listen=127.0.0.1:0", *flags]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run(command, input="", capture_output=True, text=True, env=hidden, timeout=60)
    assert run.returncode > 0
    assert run.stdout == ""
    return run.stderr


class Operated:
    """Listens on loopback, and keeps its log. Two of the ports are opened only on request."""

    def __init__(self, *flags, health=False, metrics=False, environment=None):
        self._cleanup = contextlib.ExitStack()
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        self._log = folder / "log"
        command = [find_binary(), "--exit_with_stdin", f"--cache_dir={folder}/cache"]
        command += ["--listen=127.0.0.1:0", "--backend=cpu"]
        command += health * ["--health_listen=127.0.0.1:0"]
        command += metrics * ["--metrics_listen=127.0.0.1:0"]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | (environment or {}),
            )
        self._cleanup.enter_context(self.process)
        self._cleanup.callback(self.process.kill)
        self.address = self._announced("listening on ")
        self.health_address = health and self._announced("health on ")
        self.metrics_address = metrics and self._announced("metrics on ")

    def _announced(self, start):
        line = self.process.stdout.readline()
        assert line.startswith(start), self.log_text()
        return line.removeprefix(start).strip()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def caller(self, *arguments, **options):
        """One that is closed with the server."""
        return self._cleanup.enter_context(Caller(self.address, *arguments, **options))

    def log_text(self):
        return self._log.read_bytes().decode("ascii")

    def log(self, **fields):
        """The complete lines that have these fields."""
        lines = map(json.loads, self.log_text().split("\n")[:-1])
        return [line for line in lines if fields.items() <= line.items()]

    def metrics(self):
        """By the text of each series, such as 'name{label="value"}'."""
        with contextlib.closing(http.client.HTTPConnection(self.metrics_address)) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {series: float(number) for series, number in samples}


class _WithMetadata:
    def __init__(self, channel, metadata):
        self.close = channel.close
        for shape in ("unary_unary", "stream_stream"):
            setattr(self, shape, partial(self._method, getattr(channel, shape), metadata))

    @staticmethod
    def _method(make, metadata, *arguments, **options):
        return partial(make(*arguments, **options), metadata=metadata)


class Caller(Service):
    """Uses TLS if it is given an authority to `trust`, and shows `identity` if it has one."""

    def __init__(self, address, token=None, trust=None, identity=None, metadata=(), options=()):
        super().__init__(address)
        self.channel.close()
        options = [*OPTIONS, *options]
        if trust is None:
            channel = grpc.insecure_channel(address, options)
        else:
            own = (identity.key.read_bytes(), identity.cert.read_bytes()) if identity else ()
            credentials = grpc.ssl_channel_credentials(trust.cert.read_bytes(), *own)
            channel = grpc.secure_channel(address, credentials, options)
        bearer = [("authorization", f"Bearer {token}")] if token else []
        self.channel = _WithMetadata(channel, [*bearer, *metadata])

    def is_served(self):
        try:
            self.status()
        except grpc.RpcError:
            return False
        return True

    def small_sum(self):
        """A request whose answer is 6."""
        kernel_id = self.compile(product_kernel()).kernel_id
        return service_pb2.SumRequest(terms=[term(kernel_id, self.upload([1, 2]).id)])

    def start_endless_sum(self, **options):
        """Of 10¹² sines, which no test outlives. Returns a future."""
        chain = [value("SIN", 2 + k) for k in range(50)]
        kernel = product_kernel(*chain, scalar={"root": 52})
        uses = [{"summand": "SUMMAND_VALUE"}]
        kernel_id = self.call("Compile", {"kernel": kernel, "uses": uses}).kernel_id
        asked = term(kernel_id, self.upload(range(200_000)).id, points=points(*range(100_000)))
        method = self.channel.unary_unary(PATH + "Sum")
        request = service_pb2.SumRequest(terms=[asked]).SerializeToString()
        return method.func.future(request, **method.keywords, **options)


class OpenStream:
    """A stream that stays open between its steps."""

    def __init__(self, caller, name="SumStream", response=service_pb2.SumResponse):
        self._requests = queue.SimpleQueue()
        method = caller.channel.stream_stream(PATH + name, None, response.FromString)
        self.call = method(iter(self._requests.get, None), timeout=120)
        self.call.add_done_callback(lambda _: self._requests.put(None))

    def send(self, request):
        self._requests.put(request.SerializeToString())

    def receive(self):
        return next(self.call)

    def step(self, request):
        self.send(request)
        return self.receive().terms[0].points[0].value

    def finish(self):
        self._requests.put(None)
        assert list(self.call) == []


@contextlib.contextmanager
def fails(code, message=""):
    """Expects a failure, and yields its ErrorDetail, which stays empty if it has none."""
    detail = error_pb2.ErrorDetail()
    with pytest.raises(grpc.RpcError) as caught:
        yield detail
    assert caught.value.code().name == code, caught.value.details()
    assert message in caught.value.details()
    detail.ParseFromString(dict(caught.value.trailing_metadata()).get("gradwire-error-bin", b""))
