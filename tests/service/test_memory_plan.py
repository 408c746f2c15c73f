"""The default caps are shares of one budget, and requests count against it."""

import pytest

from operated import Operated, fails
from raw_service import batch, product_kernel, upload_header, value

MIB = 1 << 20


@pytest.mark.parametrize("mebibytes", [512, 1024, 4096, 65_536, 1 << 20])
def test_default_caps_leave_room_for_the_server_itself(mebibytes):
    with Operated(f"--memory_mib={mebibytes}") as server:
        status = server.caller().status()
    limits = status.limits
    caps = [
        limits["dataset_memory_bytes"],
        limits["call_memory_bytes"],
        limits["compile_memory_bytes"],
        limits["network_bytes"],
        limits["dataset_record_bytes"] * 2,
        limits["calls"] * MIB,  # What each may take uncounted.
        status.memory.stored_column_capacity_bytes,
        status.cache.memory_capacity_bytes,
    ]
    assert min(caps) > 0
    assert 0.75 * mebibytes * MIB < sum(caps) <= (mebibytes - 80) * MIB
    assert limits["dataset_memory_bytes"] > 0.28 * mebibytes * MIB
    assert 4 * limits["message_bytes"] <= limits["network_bytes"]


def test_a_request_is_refused_before_it_is_parsed_if_call_memory_has_no_room():
    with Operated("--call_memory_mib=4") as server:
        caller = server.caller()
        with fails("RESOURCE_EXHAUSTED", "--call_memory_mib"):
            caller.compile(product_kernel(*[value("NEG", 0)] * 30_000))
        with fails("RESOURCE_EXHAUSTED", "--call_memory_mib"):
            caller.call("Upload", upload_header(events=batch(range(MIB // 2))))
        assert caller.upload(range(MIB // 8)).row_count == MIB // 8
