"""Hessians, moments and matrix_rows in bare messages, with good input and bad."""

import pytest

from raw_service import Service, points, product_kernel, schema, term, value

HESSIAN = {"derivatives": "DERIVATIVES_HESSIAN"}
MOMENTS = {"derivatives": "DERIVATIVES_GRADIENT", "moments": True}


@pytest.fixture(scope="module")
def cubic(service, dataset_id):
    """Makes terms of a * x * a * b at a = 2 and b = 3. The sums of x and x^2 are 7 and 21."""
    kernel = product_kernel(
        value("PARAMETER", index=1),
        value("MUL", 2, 0, 3),
        parameters=[{"name": "a"}, {"name": "b"}],
        scalar={"root": 4},
    )
    kernel_id, at = service.compile(kernel).kernel_id, {"count": 1, "free_values": [2, 3]}
    return lambda **fields: term(kernel_id, dataset_id, **{"points": at} | fields)


@pytest.mark.parametrize(("first", "count"), [(0, 2), (0, 1), (1, 1)])
def test_matrix_rows_cuts_both_matrices_and_nothing_else(service, cubic, first, count):
    asked = cubic(**HESSIAN, moments=True, matrix_rows={"first": first, "count": count})
    (result,) = service.sum(asked)[0].points
    kept = slice(2 * first, 2 * (first + count))
    assert (result.value, result.gradient) == (84, [84, 28])
    assert result.hessian == [42, 28, 28, 0][kept]
    assert (result.moments.weight_squares, result.moments.gradient) == (3, [84, 28])
    assert result.moments.outer == [144 * 21, 48 * 21, 48 * 21, 16 * 21][kept]


@pytest.mark.parametrize("matrix", [HESSIAN, MOMENTS])
@pytest.mark.parametrize(
    ("first", "count"), [(2, 1), (1, 2), (0, 3), (2**32 - 1, 2), (1, 2**32 - 1), (0, 0), (1, 0)]
)
def test_rows_must_be_some_of_the_matrix(service, cubic, matrix, first, count):
    with service.refuses("INVALID_ARGUMENT", "rows"):
        service.sum(cubic(**matrix, matrix_rows={"first": first, "count": count}))


@pytest.mark.parametrize("derivatives", ["DERIVATIVES_NONE", "DERIVATIVES_GRADIENT"])
def test_rows_need_a_matrix(service, cubic, derivatives):
    with service.refuses("INVALID_ARGUMENT", "rows"):
        service.sum(cubic(derivatives=derivatives, matrix_rows={"count": 1}))


def test_moments_need_a_real_gradient(service, cubic, dataset_id):
    with service.refuses("INVALID_ARGUMENT", "gradient"):
        service.sum(cubic(moments=True))
    kernel = product_kernel(value("COMPLEX", 0, 1), scalar={"root": 3})
    with service.refuses("INVALID_ARGUMENT", "real"):
        service.sum(term(service.compile(kernel).kernel_id, dataset_id, **MOMENTS))


def test_only_a_sum_has_a_hessian(service, kernel_id):
    header = {"kernel_id": kernel_id, "points": points(2), "columns": [schema()]}
    for name, request in [
        ("Evaluate", {"header": header | HESSIAN}),
        ("Compile", {"kernel": product_kernel(), "uses": [HESSIAN]}),
        ("Explain", {"kernel_id": kernel_id, "use": HESSIAN}),
    ]:
        with service.refuses("INVALID_ARGUMENT", "Hessian"):
            service.call(name, request)


def test_gradient_kernel_has_no_hessian(service, dataset_id):
    kernel = product_kernel(gradient={"root": 2, "outputs": [1], "component": "COMPONENT_REAL"})
    with service.refuses("INVALID_ARGUMENT", "Hessian"):
        service.sum(term(service.compile(kernel).kernel_id, dataset_id, **HESSIAN))


@pytest.mark.parametrize("matrix", [HESSIAN, MOMENTS])
def test_matrices_count_towards_the_limit_on_a_response(service, dataset_id, matrix):
    side, count = 100, 1000  # 80 MB of matrices.
    kernel = product_kernel(
        *(value("PARAMETER", index=k) for k in range(1, side)),
        value("ADD", *range(2, side + 2)),
        parameters=[{"name": f"p{k}"} for k in range(side)],
        scalar={"root": side + 2},
    )
    at = {"count": count, "free_values": [1] * (side * count)}
    asked = term(service.compile(kernel).kernel_id, dataset_id, points=at, **matrix)
    with service.refuses("RESOURCE_EXHAUSTED", "the response would take"):
        service.sum(asked)
    asked.matrix_rows.count = 1
    assert [result.value for result in service.sum(asked)[0].points] == [7 + 3 * 99] * count


def test_reference_backend_has_moments_but_no_hessian(start_server):
    with Service(start_server("--backend=reference").address) as service:
        assert {"hessian", "moments"} & set(service.status().features) == {"moments"}
        ids = service.compile(product_kernel()).kernel_id, service.upload([1, 2, 4]).id
        assert service.sum(term(*ids, **MOMENTS))[0].points[0].moments.outer == [21]
        with service.refuses("UNIMPLEMENTED", "Hessian"):
            service.sum(term(*ids, **HESSIAN))
