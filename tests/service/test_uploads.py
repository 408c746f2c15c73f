"""Commits, ids, holds and the memory budget."""

import time

import numpy as np
import pytest

from raw_service import UNKNOWN_ID, Service, batch, product_kernel, term, upload_header

# Of x = 1, 2: from docs/internals/protocol.md.
ID = "3f7f12537046947b282676338bcfb1fdb1ca16d88fcfd553ddcb89cd0a4a1889"
EVENTS = {"batch": batch([1, 2])}


@pytest.fixture
def service(start_server):
    with Service(start_server("--dataset_memory_mib=1").address) as opened:
        yield opened


def memory(service):
    status = service.status().memory
    return status.dataset_count, status.dataset_bytes


def test_id_does_not_depend_on_chunking(service):
    chunks = [{"batch": batch(values)} for values in ([1], [], [2])]
    asks, made = service.call("Upload", upload_header(), *chunks, {"commit": {"row_count": 2}})
    assert not asks.HasField("dataset")
    assert (made.dataset.id, made.dataset.row_count, made.dataset.weight_sum) == (ID, 2, 2)


@pytest.mark.parametrize(
    ("header", "commit", "code", "message"),
    [
        ({}, None, "ABORTED", "commit"),
        ({"row_count": 2, "dataset_id": ID}, None, "ABORTED", "commit"),
        ({}, {"row_count": 3}, "DATA_LOSS", "announced 3 rows, but 2"),
        ({"row_count": 1}, {"row_count": 2}, "DATA_LOSS", "announced 1 rows, but 2"),
        ({"row_count": 3}, {"row_count": 2}, "DATA_LOSS", "announced 3 rows, but 2"),
        ({"dataset_id": UNKNOWN_ID}, {"row_count": 2}, "DATA_LOSS", ID),
        ({}, {"row_count": 2, "dataset_id": UNKNOWN_ID}, "DATA_LOSS", ID),
        ({"hold": None}, {"row_count": 2}, "INVALID_ARGUMENT", "holder"),
    ],
)
def test_failed_upload_leaves_nothing_behind(service, header, commit, code, message):
    ending = [] if commit is None else [{"commit": commit}]
    with service.refuses(code, message):
        service.call("Upload", upload_header(**header), EVENTS, *ending)
    assert memory(service) == (0, 0)


def test_known_dataset_is_shared_at_once_and_goes_with_its_last_holder(service):
    kernel_id = service.compile(product_kernel()).kernel_id
    service.upload([1, 2], hold={"holder": "first"})
    (answer,) = service.call("Upload", upload_header(dataset_id=ID, hold={"holder": "second"}))
    assert (answer.dataset.id, answer.dataset.row_count) == (ID, 2)

    for holder in ("first", "first", "stranger"):
        service.call("Release", {"dataset_id": ID, "holder": holder})
    assert service.sum(term(kernel_id, ID))[0].points[0].value == 6
    service.call("Release", {"dataset_id": ID, "holder": "second"})
    with service.refuses("NOT_FOUND", ID[:12]):
        service.sum(term(kernel_id, ID))
    assert memory(service) == (0, 0)


@pytest.mark.parametrize("announced", [True, False])
def test_full_server_refuses_new_data_and_says_whether_to_wait(service, announced):
    held = service.upload(np.zeros(100_000))
    for rows, may_help in [(100_000, True), (200_000, False)]:
        with service.refuses("RESOURCE_EXHAUSTED", "") as detail:
            service.upload(np.ones(rows), row_count=rows if announced else None)
        assert detail.waiting_may_help == may_help and not detail.too_many_calls
    assert memory(service)[0] == 1
    service.call("Release", {"dataset_id": held.id, "holder": "test"})
    assert service.upload(np.ones(100_000)).row_count == 100_000


def test_absurd_announced_size_is_refused(service):
    with service.refuses("RESOURCE_EXHAUSTED", "") as detail:
        service.call("Upload", upload_header(row_count=2**64 - 1))
    assert not detail.waiting_may_help


def test_idle_hold_expires_unless_a_use_renewed_it(service):
    kernel_id = service.compile(product_kernel()).kernel_id
    renewed = service.upload([3], hold={"holder": "h", "idle_seconds": 1}).id
    service.sum(term(kernel_id, renewed, dataset={"id": renewed, "hold": {"holder": "h"}}))
    idle = service.upload([4], hold={"holder": "h", "idle_seconds": 1}).id
    time.sleep(1.1)
    with service.refuses("NOT_FOUND", idle[:12]):
        service.sum(term(kernel_id, idle))
    assert service.sum(term(kernel_id, renewed))[0].points[0].value == 6


def test_renewal_prolongs_a_hold_and_makes_none(service):
    kernel_id = service.compile(product_kernel()).kernel_id
    renewed, idle = (
        service.upload([x], hold={"holder": "h", "idle_seconds": 1}).id for x in (5, 6)
    )
    asked = [(renewed, "h"), (idle, "stranger"), ("0" * 64, "h"), (idle, "")]
    references = [{"id": name, "hold": {"holder": holder}} for name, holder in asked]
    assert service.call("Renew", {"datasets": references}).idle_seconds == 3600
    time.sleep(1.1)
    with service.refuses("NOT_FOUND", idle[:12]):
        service.sum(term(kernel_id, idle))
    assert service.sum(term(kernel_id, renewed))[0].points[0].value == 10
