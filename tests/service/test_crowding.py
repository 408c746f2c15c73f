"""One tenant cannot crowd another out of memory, the cache or the processor."""

import numpy as np
import pytest

from operated import Operated, fails
from raw_service import product_kernel, term, upload_header, value


@pytest.fixture
def tenants(tokens):
    memory = "--dataset_memory_mib=6", "--tenant_dataset_memory_mib=4", "--cache_memory_mib=1"
    with Operated(tokens.flag, "--threads=1", *memory) as server:
        yield [server.caller(token) for token in tokens.of.values()]


def with_stored_column(power=1):
    """(a * exp(x))^power, inside a sine so that it is not factorised."""
    return product_kernel(
        value("EXP", 1), value("MUL", 3, *[0] * power), value("SIN", 4), scalar={"root": 5}
    )


def test_steps_go_on_beside_endless_sums_which_deadlines_end(tenants):
    alice, bob = tenants
    endless = alice.start_endless_sum()
    hurried = [alice.start_endless_sum(timeout=0.3) for _ in range(3)]
    for tenant in bob, alice:
        assert tenant.call("Sum", tenant.small_sum()).terms[0].points[0].value == 6
    for call in hurried:
        with fails("DEADLINE_EXCEEDED"):
            call.result()
    assert endless.cancel()


def test_datasets_that_do_not_both_fit_are_refused_with_no_amount_of_the_others(tenants):
    alice, bob = tenants
    rows = 1 << 18  # 2 MiB.
    held = alice.upload(np.zeros(7 * rows // 4), row_count=7 * rows // 4)
    with alice.refuses("RESOURCE_EXHAUSTED", "you already hold 3.5 MiB of the limit of 4.0 MiB"):
        alice.call("Upload", upload_header(row_count=rows))
    message = (
        "the dataset needs 3.0 MiB, but less is free of the server's limit of 6.0 MiB "
        "(--dataset_memory_mib): release some, or wait"
    )
    with bob.refuses("RESOURCE_EXHAUSTED", message) as detail:
        bob.call("Upload", upload_header(row_count=3 * rows // 2))
    assert detail.waiting_may_help
    assert alice.status().memory.dataset_count == 1
    alice.call("Release", {"dataset_id": held.id, "holder": "test"})
    assert bob.upload(np.zeros(3 * rows // 2)).row_count == 3 * rows // 2


def test_flood_of_kernels_evicts_only_its_own_tenants(tenants):
    alice, bob = tenants
    asked = term(bob.compile(with_stored_column()).kernel_id, bob.upload([1, 2, 4]).id)
    answer, before = bob.sum(asked), bob.status().cache
    flood = [with_stored_column(power) for power in range(2, 18)]
    for kernel in flood:
        alice.compile(kernel)
    alice.compile(flood[0])
    assert alice.status().cache.disk_hits == 1  # So the cache was full.
    assert bob.sum(asked) == answer
    after = bob.status().cache
    assert (after.compiles, after.disk_hits) == (before.compiles, 0)
