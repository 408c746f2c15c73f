"""One tenant learns nothing of another's kernels and datasets, even knowing their ids."""

import grpc
import pytest

from operated import Operated, fails
from raw_service import points, product_kernel, term, upload_header

CACHE_FORM = {"outputs": [{"name": "y", "value": 2}]}
EVENTS = [1, 2, 4]


@pytest.fixture(params=["tokens", "certificates"])
def tenants(request, tokens, certificates):
    """Alice and Bob, on one server."""
    if request.param == "tokens":
        with Operated(tokens.flag) as server:
            yield [server.caller(token) for token in tokens.of.values()]
        return
    trust = certificates.authority
    with Operated(*certificates.mutual_tls_flags) as server:
        yield [server.caller(None, trust, trust.client(f"/CN={name}")) for name in tokens.of]


def use(service):
    """Makes and uses two kernels and two datasets. Returns their ids."""
    kernel = service.compile(product_kernel()).kernel_id
    step = service.compile(product_kernel(cache=CACHE_FORM)).kernel_id
    dataset = service.upload(EVENTS).id
    derived = service.call("Derive", derivation(step, dataset)).dataset.id
    assert [r.points[0].value for r in service.sum(term(kernel, derived))] == [14]
    return kernel, step, dataset, derived


def derivation(kernel, dataset):
    step = {"kernel_id": kernel, "points": points(2)}
    return {"source": {"id": dataset}, "add_columns": step, "hold": {"holder": "test"}}


def probe(service, kernel, step, dataset, derived):
    """All that comes back from naming these ids in every call that takes one."""

    def outcome(method, *requests):
        try:
            return service.call(method, *requests)
        except grpc.RpcError as failure:
            return failure.code().name, failure.details()

    seen = [outcome("Explain", {"kernel_id": kernel})]
    for target in dataset, derived:
        header = {"kernel_id": kernel, "points": points(2), "dataset": {"id": target}}
        seen += [
            outcome("Sum", {"terms": [term(kernel, target)]}),
            outcome("SumStream", {"terms": [term(kernel, target)]}),
            outcome("Evaluate", {"header": header}),
            outcome("Derive", derivation(step, target)),
            outcome("Upload", upload_header(dataset_id=target)),
            outcome("Release", {"dataset_id": target, "holder": "test"}),
        ]
    return seen


def test_anothers_ids_behave_as_if_nobody_held_them(tenants, service):
    alice, bob = tenants
    ids = use(service)  # Ids are the same on every server.
    while_absent = probe(bob, *ids)
    assert use(alice) == ids
    assert probe(bob, *ids) == while_absent
    assert while_absent[0][0] == "NOT_FOUND"

    # With kernels of his own, it is the datasets that he cannot reach.
    kernel, _, dataset, derived = ids
    bob.compile(product_kernel())
    for target in dataset, derived:
        with fails("NOT_FOUND", "no dataset"):
            bob.sum(term(kernel, target))
        assert alice.sum(term(kernel, target))[0].points[0].value == 14


def test_the_same_content_is_held_and_compiled_apart(tenants):
    alice, bob = tenants
    kernel, _, dataset, _ = use(alice)
    assert alice.compile(product_kernel()).cached
    assert not bob.compile(product_kernel()).cached
    assert bob.upload(EVENTS).id == dataset
    bob.call("Release", {"dataset_id": dataset, "holder": "test"})
    with fails("NOT_FOUND"):
        bob.sum(term(kernel, dataset))
    assert alice.sum(term(kernel, dataset))[0].points[0].value == 14


def test_status_shows_nothing_of_another_tenant(tenants):
    alice, bob = tenants
    untouched = bob.status()
    assert untouched.tenant == "bob"
    use(alice)
    assert bob.status() == untouched
    use(bob)
    assert bob.status().cache == alice.status().cache != untouched.cache
    assert bob.status().memory.dataset_bytes == alice.status().memory.dataset_bytes > 0


def test_the_disk_cache_gives_no_hit_to_another_tenant(tokens, tmp_path):
    def is_cached(tenant):
        with Operated(tokens.flag, f"--cache_dir={tmp_path}/cache") as server:
            return server.caller(tokens.of[tenant]).compile(product_kernel()).cached

    assert [is_cached(tenant) for tenant in ("alice", "bob", "alice")] == [False, False, True]
