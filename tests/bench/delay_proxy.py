"""Relays a loopback port to a Unix socket, as a distant network would.

Usage: delay_proxy.py SOCKET ROUND_TRIP_SECONDS. It prints its port, and ends with its input.
"""

import asyncio
import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator


@contextlib.contextmanager
def delayed(address: str, round_trip: float) -> Iterator[str]:
    """Yields the address of a proxy, in a process of its own so that it shares no interpreter."""
    command = [sys.executable, __file__, address.removeprefix("unix:"), str(round_trip)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:
        assert proxy.stdout is not None
        yield f"127.0.0.1:{int(proxy.stdout.readline())}"


async def _carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    """Delays each piece from its own arrival, so that the bandwidth stays as it is."""
    in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while (item := await in_flight.get())[1]:
            await asyncio.sleep(item[0] - time.monotonic())
            sink.write(item[1])
        sink.close()

    delivery = asyncio.create_task(deliver())
    with contextlib.suppress(ConnectionError):
        while piece := await source.read(1 << 20):
            in_flight.put_nowait((time.monotonic() + delay, piece))
    in_flight.put_nowait((0, b""))
    await delivery


async def _serve(path: str, round_trip: float) -> None:
    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_unix_connection(path)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(
                _carry(reader, requests, round_trip / 2), _carry(answers, writer, round_trip / 2)
            )

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], float(sys.argv[2])))
