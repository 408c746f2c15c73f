"""Building and lowering expressions, which needs no server."""

import math
import subprocess
import sys

import numpy as np
import pytest

import gradwire as gw
from gradwire._model.lowering import lower
from gradwire.v1 import kernel_pb2

x, z = gw.column("x"), gw.column("z", "complex")
n, ok = gw.column("n", "int"), gw.column("ok", "bool")
v, m = gw.column("v", "vector", shape=3), gw.column("m", "matrix", shape=(2, 3))
a, b = gw.parameter("a", 1.0), gw.parameter("b", 2.0)
NAMES = dict(gw=gw, np=np, x=x, z=z, n=n, ok=ok, v=v, m=m, a=a, b=b)


def operations(model):
    names = (kernel_pb2.Operation.Name(value.operation) for value in lower(model)[0].values)
    return " ".join(name.removeprefix("OPERATION_").lower() for name in names)


def test_every_operation_of_the_contract_has_a_function():
    names = {name.removeprefix("OPERATION_").lower() for name in kernel_pb2.Operation.keys()}  # noqa: SIM118
    constants = {f"{kind}_constant" for kind in ("real", "complex", "int", "bool")}
    assert names - set(gw.__all__) == {"unspecified", "input", *constants}


@pytest.mark.parametrize(
    ("kind", "sources"),
    [
        ("real", "x + 1; n + 1.0; n / n; n ** 2; ok * x; gw.sqrt(2); abs(z); gw.where(ok, 1, 0)"),
        ("complex", "x * 1j; n * z; x ** z; v @ v; v[-1]; m[1, 2]; gw.where(ok, x, z)"),
        ("int", "n + 1; np.int8(2) * n; -n; 1 << n; ~n; ok + ok; n & ok; gw.where(ok, n, 0)"),
        ("int", "gw.constant(3); gw.count_ones(7); n & (1 << 63); gw.to_int(x)"),
        ("bool", "n & 1 == 1; ok & ok; ok ^ True; ~ok; np.float64(1) < x; z != 1; ok == ok"),
        ("vector", "m @ v; 2 * v; v / z; gw.conj(v); gw.vector([1, n, z]); gw.where(ok, v, v)"),
        ("matrix", "-m; m * m; gw.matrix(np.eye(2)) @ m"),
    ],
)
def test_kind_is_known_when_an_expression_is_built(kind, sources):
    assert {s: eval(s, NAMES).kind for s in sources.split("; ")} == dict.fromkeys(
        sources.split("; "), kind
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("z < 1", "less: an operand must be real but is complex"),
        ("gw.erf(z)", "erf: an operand must be real but is complex"),
        ("gw.sqrt(v)", r"sqrt: .* but is vector\(3\)"),
        ("x > 0 & x < 1", "put comparisons in parentheses"),
        ("x << 1", "must be int or bool but is real"),
        ("gw.where(x, 1, 2)", "where: an operand must be bool but is real"),
        ("gw.where(ok, v, 0)", r"vector\(3\) does not fit real"),
        ("v + m", r"vector\(3\) does not fit matrix\(2, 3\)"),
        ("m @ m", "matmul: .* does not fit"),
        ("gw.solve(m, v)", "solve: .* does not fit"),
        ("gw.solve_row(v, [1, 2])", "3 elements but the right side has 2"),
        ("gw.matrix([[1, 2], [3]])", "row 1 has 1 elements"),
        ("gw.vector([])", "empty"),
        ("v[3]", "from 0 to 2 but is 3"),
        ("v[n]", "must be a Python integer"),
        ("x[0]", "must be vector but is real"),
        ("gw.lookup([1.0], x)", "must be int or bool"),
        ("gw.lookup([x], n)", "must depend on parameters alone"),
        ("gw.integer_power(x, 0.5)", "32-bit integer"),
        ("n < 2**63", "64 bits"),
        ("x * 10**400", "too large"),
        ("x * np.longdouble(1)", "long double"),
        ("np.ones(3) * x", "use gw.column"),
        ("x == 'text'", "expected an expression or a number"),
        ("bool(x > 0)", "use gw.where"),
        ("0 < x < 1", r"\(a < x\) & \(x < b\)"),
        ("gw.column('')", "non-empty"),
        ("gw.column('c', 'float')", "must be one of real, complex"),
        ("gw.column('c', 'vector')", "takes shape=n"),
        ("gw.parameter('p', 1j)", "'p': expected a real number"),
        ("gw.parameter('p', 2, bounds=(0, 1))", r"within \[0.0, 1.0\]"),
        ("gw.parameter('p', 0, bounds=(1, -1))", "low < high"),
        ("gw.parameter('p', 0, periodic=True)", "needs both bounds"),
        ("gw.parameter('p', 0, fixed=3.0)", "True or False"),
        ("gw.parameter('p', 0, bounds=(0, 1), start_range=(0, 2))", "within the bounds"),
    ],
)
def test_mistake_raises_where_it_is_made(source, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        eval(source, NAMES)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("0 + x * 1", "real_constant input real_constant mul add"),
        ("x ** 0", "input integer_power"),
        ("x ** -2.0", "input integer_power"),
        ("x ** 0.5", "input real_constant pow"),
        ("n * 2 * x", "input int_constant mul to_real input mul"),
        ("gw.sin(gw.column('x')) / gw.sin(gw.column('x'))", "input sin div"),
    ],
)
def test_lowering_keeps_what_was_written_and_shares_what_is_equal(source, expected):
    assert operations(eval(source, NAMES)) == expected


def test_zeros_of_different_sign_are_not_shared():
    kernel, _ = lower({"v": gw.vector([0.0, -0.0, complex(1, 0.0), complex(1, -0.0), 0.0])})
    sent = kernel_pb2.Kernel.FromString(kernel.SerializeToString()).values
    assert list(sent[-1].operands) == [0, 1, 2, 3, 0]
    assert math.copysign(1, sent[1].real_constant) == -1
    assert math.copysign(1, sent[3].complex_constant.imag) == -1


def test_parameters_are_ordered_by_first_appearance_from_the_left():
    c = gw.parameter("c", 0.0)
    assert [p.name for p in lower(gw.exp(gw.sin(c) * b) + a * c)[1]] == ["c", "b", "a"]


@pytest.mark.parametrize(
    "other",
    [
        gw.parameter("a", 1.5),
        gw.parameter("a", 1.0, fixed=True),
        gw.parameter("a", 1.0, bounds=(0, 2)),
        gw.column("x", "complex"),
    ],
)
def test_one_name_with_two_settings_is_an_error(other):
    with pytest.raises(gw.Error, match=r"(parameter 'a'|column 'x') is declared in two ways"):
        lower(a * x + other)


def test_values_and_bounds_are_no_part_of_a_kernel():
    one, two = (gw.parameter("p", k, bounds=(0, k), fixed=True) for k in (1, 2))
    assert lower(one * x)[0] == lower(two * x)[0]


def test_deep_chain_is_lowered_and_freed():
    chain = x
    for _ in range(100_000):
        chain = chain * chain  # As a tree, it would have 2**100000 leaves.
    assert len(lower(chain)[0].values) == 100_001
    del chain


def test_fitting_does_not_need_iminuit():
    code = (
        "import sys; sys.modules['iminuit'] = None; import gradwire as gw;"
        "print(round(gw.fit((gw.parameter('a', 0.0) - 3) ** 2).values['a'], 3))"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("3.0\n", "")
