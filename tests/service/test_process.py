"""Starting and stopping the binary, and the kernel cache across restarts."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from operated import failure_to_start
from raw_service import Service, product_kernel, term, value


def use(server):
    """Compiles and sums a kernel. Returns whether it was cached, and the cache's counters."""
    with Service(server.address) as service:
        compiled = service.compile(product_kernel())
        (result,) = service.sum(term(compiled.kernel_id, service.upload([1, 2]).id))
        assert result.points[0].value == 6
        return compiled.cached, service.status().cache


@pytest.mark.parametrize("flags", [["--listen=127.0.0.1:0"], []], ids=["port", "socket"])
def test_address_in_use_is_an_error(start_server, flags):
    first = start_server(*flags)
    with Service(first.address) as service:
        instance = service.status().server_instance
    assert first.address in failure_to_start(f"--listen={first.address}")
    with Service(first.address) as service:
        assert service.status().server_instance == instance


def test_cuda_with_no_gpu_is_an_error():
    assert "cuda" in failure_to_start("--backend=cuda").lower()


def test_unknown_backend_is_an_error():
    assert "abacus" in failure_to_start("--backend=abacus")


def test_with_no_gpu_the_server_chooses_the_cpu_and_says_why(start_server, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with Service(start_server().address) as service:
        status = service.status()
    assert status.backend == "cpu"
    assert "cuda" in status.backend_reason.lower()


def test_sigterm_exits_cleanly(start_server):
    assert start_server().stop(signal.SIGTERM) == 0


def test_end_of_input_ends_the_server(start_server):
    process = start_server().process
    process.stdin.close()
    assert process.wait(timeout=60) == 0
    assert process.stdout.read() == ""


def test_restart_changes_the_instance(start_server):
    server, instances = start_server(), set()
    for _ in range(2):
        with Service(server.address) as service:
            instances.add(service.status().server_instance)
        server.restart()
    assert len(instances) == 2


def test_restarted_server_compiles_nothing(start_server):
    server = start_server("--backend=cpu")
    cached, first = use(server)
    assert not cached
    server.restart()
    cached, second = use(server)
    assert cached
    assert (second.compiles, second.disk_hits) == (0, first.compiles)


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    "damage", [flip_a_bit, lambda c: c[:-1], lambda c: b""], ids=["flipped", "cut", "emptied"]
)
def test_damaged_entry_is_compiled_again(start_server, damage):
    server = start_server("--backend=cpu")
    _, first = use(server)
    server.stop()
    for path in server.cache.rglob("*"):
        if path.is_file():
            path.write_bytes(damage(path.read_bytes()))
    server.start()
    cached, second = use(server)
    assert not cached
    assert second.compiles == second.damaged_entries == first.compiles > 0
    server.restart()
    assert use(server)[1].compiles == 0


def test_simultaneous_requests_compile_once(start_server):
    # Long enough to compile that the requests overlap.
    chain = [value("SIN", 2 + k) for k in range(300)]
    kernel = product_kernel(*chain, scalar={"root": 302})
    compiles = []
    for callers in (1, 8):
        with (
            Service(start_server("--backend=cpu").address) as service,
            ThreadPoolExecutor(callers) as pool,
        ):
            assert len({r.kernel_id for r in pool.map(service.compile, [kernel] * callers)}) == 1
            compiles.append(service.status().cache.compiles)
    assert compiles[1] == compiles[0] > 0
