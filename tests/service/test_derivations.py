"""Selections, new weights and the supplied inputs, as bare messages."""

import numpy as np
import pytest

import gradwire as gw
from raw_service import batch, points, product_kernel, schema, term, upload_header, value

x, a = gw.column("x"), gw.parameter("a", 2.0)


def cache_kernel(service, *outputs):
    """Of some of %2 = a * x and %3 = a < x."""
    cache = {"outputs": [{"name": name, "value": index} for name, index in outputs]}
    return service.compile(product_kernel(value("LESS", 0, 1), cache=cache)).kernel_id


def derive(service, source_id, step, kernel_id, at=(1,)):
    recipe = {step: {"kernel_id": kernel_id, "points": points(*at)}}
    request = {"source": {"id": source_id}, "hold": {"holder": "test"}, **recipe}
    return service.call("Derive", request).dataset


def test_ids_match_the_test_vectors(service):
    source = service.upload([1, 2]).id
    kernel = product_kernel(cache={"outputs": [{"name": "y", "value": 2}]})
    reweighted = derive(service, source, "reweight", service.compile(kernel).kernel_id, (3,))
    assert reweighted.id == "1ab52acac21c0c3cdbeedccce63e4207c44eea3c818c22625e52228a4f1e1308"
    assert (reweighted.weighted, reweighted.weight_sum) == (True, 9)
    kernel.values[2].CopyFrom(value("LESS", 0, 1))
    selected = derive(service, source, "select", service.compile(kernel).kernel_id)
    assert selected.id == "9651d412da1534b747b12de5b679211446dfd538ff804f49c7c4dad527dabb9f"
    assert (selected.row_count, selected.weighted, selected.weight_sum) == (1, False, 1)


@pytest.mark.parametrize(
    ("step", "outputs", "at", "message"),
    [
        ("select", [("y", 2)], (1,), "one bool output, but this one's is real"),
        ("select", [("y", 3), ("z", 3)], (1,), "one bool output, but this has 2"),
        ("select", [("y", 3)], (1, 2), "one point, but 2 were given"),
        ("reweight", [("y", 3)], (1,), "one real output, but this one's is bool"),
        ("reweight", [], (1,), "no cache kernel"),
        ("reweight", [("y", 2)], (6e307,), "that of row 2 of dataset"),
        ("add_columns", [("@row", 2)], (1,), "an input that the server supplies"),
    ],
)
def test_a_bad_step_is_refused(service, kernel_id, dataset_id, step, outputs, at, message):
    kernel_id = cache_kernel(service, *outputs) if outputs else kernel_id
    with service.refuses("INVALID_ARGUMENT", message):
        derive(service, dataset_id, step, kernel_id, at)


@pytest.mark.parametrize("name", ["@weight", "@row"])
def test_a_supplied_input_cannot_be_sent_or_read_as_another_kind(
    service, client, kernel_id, dataset_id, name
):
    with service.refuses("INVALID_ARGUMENT", "an input that the server supplies"):
        service.call("Upload", upload_header(columns=[schema(name)]))
    header = {"kernel_id": kernel_id, "points": points(2), "columns": [schema(), schema(name)]}
    with service.refuses("INVALID_ARGUMENT", "an input that the server supplies"):
        service.call("Evaluate", {"header": header})
    kernel = client.compile(a * gw.column(name, "complex"))
    with service.refuses("INVALID_ARGUMENT", "but the kernel reads it as complex"):
        service.sum(term(kernel.id, dataset_id))


def test_batches_have_weights_of_one_and_rows_that_run_on(service, client):
    kernel = client.compile(gw.row() + a * gw.weight())
    header = {"kernel_id": kernel.id, "points": points(0.5), "first_row": 7, "columns": [schema()]}
    parts = [{"header": header}, {"batch": batch([0, 0])}, {"batch": batch([0])}]
    answered = b"".join(response.outputs[0] for response in service.call("Evaluate", *parts))
    assert np.frombuffer(answered).tolist() == [7.5, 8.5, 9.5]

    del header["columns"]
    with service.refuses("RESOURCE_EXHAUSTED", "MiB"):
        service.call("Evaluate", {"header": header}, {"batch": {"row_count": 2**40}})


def test_a_selection_is_answered_by_position_and_blamed_by_row(service, client):
    data = client.upload({"x": [-1.0, 5, -1, 6, 2]}).where(x > 0)
    kernel = client.compile(gw.row() / (x - a))
    header = {"kernel_id": kernel.id, "points": points(2), "dataset": {"id": data.id}}
    (response,) = service.call("Evaluate", {"header": header | {"first_row": 100}})
    assert (response.first_row, response.row_count, response.invalid.first_row) == (100, 3, 104)
    assert np.frombuffer(response.outputs[0]) == pytest.approx([101 / 3, 103 / 4, np.inf])
