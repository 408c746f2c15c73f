"""Fills every cap of a server at once, and checks that it stays within its memory.

The datasets, records, stored columns and kernel cache are filled and left so. Then, all together,
clients that never read hold the call memory and most of the open calls, while others send the
largest requests and the longest kernels. The peak is that of the server's resident memory and its
compilers' own, sampled every few milliseconds, or the server's high-water mark if that is more.
"""

import argparse
import contextlib
import itertools
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np

from gradwire.v1 import service_pb2
from processes import ServerProcess, private_mib, resident_mib

sys.path.append(str(Path(__file__).parents[1] / "service"))
from operated import Caller, OpenStream
from raw_service import batch, points, product_kernel, schema, term, upload_header, value

MIB = 1 << 20
BATCH_ROWS = MIB // 8
# Each cap must be named by a refusal, but for the two that evict.
CAPS = "dataset_memory_mib", "dataset_record_mib", "call_memory_mib", "compile_memory_mib", "calls"


class Peak(threading.Thread):
    def __init__(self, pid):
        super().__init__(daemon=True)
        self.pid, self.mib, self.ended = pid, 0.0, threading.Event()
        self.start()

    def run(self):
        while not self.ended.wait(0.005):
            self.mib = max(self.mib, resident_mib(self.pid) + sum(map(private_mib, self._others())))

    def _others(self):
        for listing in Path(f"/proc/{self.pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                for child in listing.read_text().split():
                    # Until it has started its own program, a child has the server's memory.
                    if Path(f"/proc/{child}/cmdline").read_text().startswith("gradwire-compile"):
                        yield int(child)

    def stop(self):
        self.ended.set()
        self.join()
        status = Path(f"/proc/{self.pid}/status").read_text()
        return max(self.mib, int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024)


def chain(length):
    """A kernel that no pass can shorten. Another constant in its value 3 makes it a new one."""
    values = [value("REAL_CONSTANT", real_constant=0.5), value("ADD", 2, 3)]
    values += [value("SIN", 4 + k) for k in range(length)]
    return product_kernel(*values, scalar={"root": 4 + length})


def storing(seed):
    """sin(a sin(x + seed)), whose inner sine is worth a stored column."""
    values = [value("REAL_CONSTANT", real_constant=seed + 0.5), value("ADD", 1, 3), value("SIN", 4)]
    return product_kernel(*values, value("MUL", 0, 5), value("SIN", 6), scalar={"root": 7})


class Filler:
    def __init__(self, address):
        self.address, self.caller = address, Caller(address)
        self.limits = self.caller.status().limits
        self.refusals = Counter()
        self.datasets = []
        self.stalled = []
        self.seeds = itertools.count(1)

    def tries(self, action, *arguments):
        """Whether it succeeds. A refusal must name a limit, by which it is counted."""
        try:
            action(*arguments)
        except grpc.RpcError as failure:
            named = re.search(r"--(\w+)|limit (calls)", failure.details())
            exhausted = failure.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            if named and exhausted:
                self.refusals[named[1] or named[2]] += 1
            elif exhausted or failure.code() == grpc.StatusCode.UNAVAILABLE:
                # gRPC ends calls and connections itself when its buffers are full.
                self.refusals[f"gRPC: {failure.details():.70}"] += 1
            else:
                raise
            return False
        return True

    def upload(self, batches, announced):
        header = upload_header(**({"row_count": batches * BATCH_ROWS} if announced else {}))
        part = service_pb2.UploadRequest(batch=batch(np.arange(BATCH_ROWS) + len(self.datasets)))
        parts = [part.SerializeToString()] * batches
        commit = {"commit": {"row_count": batches * BATCH_ROWS}}
        self.datasets.append(self.caller.call("Upload", header, *parts, commit)[-1].dataset.id)

    def fill_datasets(self):
        """The first is one long column of unknown length, which is copied as it grows."""
        capacity = self.limits["dataset_memory_bytes"] // MIB
        self.upload(capacity * 3 // 4, announced=False)
        for size in capacity // 40, 1:
            while self.tries(self.upload, size, True):
                pass

    def fill_records(self):
        kernel_id = self.caller.compile(product_kernel()).kernel_id
        smallest = itertools.cycle(self.datasets[-8:])
        for request in itertools.count():
            terms = [
                term("", "", points=None, survey={}, dataset={"id": dataset, "hold": hold})
                for k, dataset in zip(range(2000), smallest, strict=False)
                for hold in [{"holder": f"{request} {k}"}]
            ]
            # The holds are made before the missing dataset is noticed, so nothing is summed.
            try:
                if not self.tries(self.caller.sum, *terms, term(kernel_id, "missing")):
                    return
            except grpc.RpcError as failure:
                if failure.code() != grpc.StatusCode.NOT_FOUND:
                    raise

    def fill_caches(self):
        request = service_pb2.CompileRequest(kernel=chain(9000), keep_only=True)
        for seed in itertools.count():
            cache = self.caller.status().cache
            if cache.memory_bytes > 0.45 * cache.memory_capacity_bytes:  # Half is for kernels.
                break
            request.kernel.values[3].real_constant = seed
            self.caller.call("Compile", request)
        for seed in range(3):
            kernel_id = self.caller.compile(storing(seed)).kernel_id
            for dataset in self.datasets[1:]:
                self.caller.sum(term(kernel_id, dataset, points=points(1, 2)))

    def stall(self, name, *requests):
        """Leaves a stream open with its responses unread, once the server has taken it on."""
        caller = Caller(self.address, options=[("grpc.http2.bdp_probe", 0)])
        stream = OpenStream(caller, name, service_pb2.StatusResponse)
        for request in requests:
            stream.send(request)
        self.stalled.append((caller, stream))
        stream.call.initial_metadata()
        time.sleep(0.02)
        if stream.call.done():
            raise stream.call

    def fill_calls(self):
        kernel_id = self.caller.compile(product_kernel()).kernel_id
        count = self.limits["call_memory_bytes"] // 8 // (3 * 112)
        asked = term(kernel_id, self.small, points={"count": count, "free_values": [1] * count})
        asked.derivatives = service_pb2.DERIVATIVES_GRADIENT
        while self.tries(self.stall, "SumStream", *[service_pb2.SumRequest(terms=[asked])] * 2):
            pass
        header = {"kernel_id": kernel_id, "points": points(1, 2), "columns": [schema()]}
        first = service_pb2.EvaluateRequest(header=header)
        events = service_pb2.EvaluateRequest(batch=batch(np.arange(BATCH_ROWS // 2)))
        while self.tries(self.stall, "Evaluate", first, events, events):
            pass
        for caller, stream in self.stalled[-12:]:  # Room for the flood.
            stream.call.cancel()
            caller.channel.close()

    def flood(self, seconds):
        doubles = self.limits["message_bytes"] // 8 - 1024
        largest = service_pb2.UploadRequest(
            **upload_header(events=batch(np.zeros(doubles)))
        ).SerializeToString()
        use = {"summand": "SUMMAND_LOG", "derivatives": "DERIVATIVES_HESSIAN"}

        def compiles(request):
            for seed in self.seeds:
                request.kernel.values[3].real_constant = seed
                yield "Compile", request

        def repeat(requests):
            with Caller(self.address) as caller:
                for name, request in requests:
                    if time.monotonic() > end:
                        return
                    if not self.tries(caller.call, name, request):
                        time.sleep(0.2)

        longest = self.limits["compile_memory_bytes"] // 2500
        loads = [
            compiles(service_pb2.CompileRequest(kernel=chain(length), uses=[use]))
            for length in (longest, 300, 3000, longest // 2)
        ]
        loads += [itertools.repeat(("Upload", largest)) for _ in range(6)]
        end = time.monotonic() + seconds
        with ThreadPoolExecutor(len(loads)) as pool:
            list(pool.map(repeat, loads))

    def run(self, seconds, report):
        self.small = self.caller.upload([1, 2]).id
        for step in self.fill_datasets, self.fill_caches, self.fill_records, self.fill_calls:
            step()
            report(step.__name__.replace("_", " "))
        self.flood(seconds / 2)
        report("flood")
        # A long kernel's request needs call memory, so some of that is given up.
        for _, stream in self.stalled[:3]:
            stream.call.cancel()
        self.flood(seconds / 2)
        report("flood, with room for requests")
        for caller, _ in self.stalled:
            caller.channel.close()


def check(memory_mib, seconds):
    with tempfile.TemporaryDirectory() as folder:
        flags = f"--memory_mib={memory_mib}", "--backend=cpu", "--compile_seconds=40"
        server = ServerProcess(Path(folder), *flags)
        try:
            peak, filler = Peak(server.pid), Filler(server.address)
            filler.run(seconds, lambda step: print(f"  {step}: {peak.mib:.0f} MiB", flush=True))
            memory, most = filler.caller.status().memory, peak.stop()
        finally:
            server.kill()
    stored = memory.stored_column_bytes / memory.stored_column_capacity_bytes
    print(f"peak {most:.0f} of {memory_mib} MiB; stored columns {stored:.0%} full")
    print(f"refusals: {dict(filler.refusals)}")
    return most <= memory_mib and stored > 0.8 and all(filler.refusals[cap] for cap in CAPS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory_mib", type=int, nargs="+", default=[1024, 4096])
    parser.add_argument("--seconds", type=float, default=30, help="of the flood")
    options = parser.parse_args()
    verdicts = [check(memory_mib, options.seconds) for memory_mib in options.memory_mib]
    sys.exit(0 if all(verdicts) else "the server passed its memory, or a cap was not filled")


if __name__ == "__main__":
    main()
