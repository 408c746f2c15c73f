"""gw.physics against SciPy, SymPy, laddu and AmpForm."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import sympy as sp
from numpy.testing import assert_allclose
from sympy.physics.quantum.spin import Rotation
from sympy.physics.wigner import clebsch_gordan

import gradwire as gw
from gradwire import physics
from gradwire.physics import FourVector

PARTS = ("e", "px", "py", "pz")
THETA = np.concatenate([[0, 1e-9, np.pi - 1e-9, np.pi], np.linspace(0.01, 3.1, 29)])
PHI = np.linspace(-3, 3, THETA.size)
theta, phi, s = gw.column("theta"), gw.column("phi"), gw.column("s")


@pytest.fixture
def values(client):
    def evaluate(expressions, **columns):
        kernel = client.compile({f"v{k}": e for k, e in enumerate(expressions)})
        result = kernel.evaluate({n: np.asarray(c, float) for n, c in columns.items()}).values
        return np.array([result[f"v{k}"] for k in range(len(result))])

    return evaluate


@pytest.fixture
def laddu():
    return pytest.importorskip("laddu")


def momenta(*masses):
    """Rows of (e, px, py, pz) for each mass, in no special frame."""
    space = np.random.default_rng(5).normal(size=(len(masses), 40, 3))
    energy = np.sqrt(np.square(masses)[:, None] + (space**2).sum(axis=2))
    return np.concatenate([energy[..., None], space], axis=2)


def as_columns(**vectors):
    return {f"{n}_{part}": p[:, k] for n, p in vectors.items() for k, part in enumerate(PARTS)}


def components(p):
    return [getattr(p, part) for part in PARTS]


def test_boost_is_the_exponential_of_its_generator(values):
    a, b = momenta(0.5, 1.3)
    b[0] = [1.3, 0, 0, 0]
    p, q = map(FourVector.from_columns, "ab")
    found = values(components(p.in_rest_frame_of(q)), **as_columns(a=a, b=b)).T
    assert_allclose(found[0], a[0], rtol=1e-14)
    for row in range(1, len(a)):
        length = np.linalg.norm(b[row, 1:])
        generator = np.zeros((4, 4))
        generator[0, 1:] = generator[1:, 0] = -b[row, 1:] / length * np.arcsinh(length / 1.3)
        assert_allclose(found[row], scipy.linalg.expm(generator) @ a[row], atol=1e-12)


def test_invariants_and_directions(values):
    a, b = momenta(0.5, 1.3)
    p, q = map(FourVector.from_columns, "ab")
    length = np.linalg.norm(a[:, 1:], axis=1)
    expected = {
        q.mass: np.full(len(a), 1.3),
        (p - q).mass_squared: (a - b) ** 2 @ [1, -1, -1, -1],
        p.momentum: length,
        p.angles.theta: np.arccos(a[:, 3] / length),
        p.angles.phi: np.arctan2(a[:, 2], a[:, 1]),
    }
    assert_allclose(values(expected, **as_columns(a=a, b=b)), list(expected.values()), atol=1e-13)


def test_only_rounding_is_forgiven(values):
    x = [1, 1 + 1e-7, -1 - 1e-7, 1.001, np.nan, 0.6]
    mass, angle = values([FourVector(1, 0, 0, s).mass, physics.polar_angle(s)], s=x)
    assert_allclose(mass, [0, 0, 0, np.nan, np.nan, 0.8])
    assert_allclose(angle, [0, 0, np.pi, np.nan, np.nan, np.arccos(0.6)])


def test_a_frame_that_cannot_be_at_rest_is_not_finite(values):
    boosted = FourVector(1, 0, 0, 0).in_rest_frame_of(FourVector(s, 0, 0, 1))
    assert not np.isfinite(values([boosted.pz], s=[1, 0.5, -2])).any()


def test_a_vector_on_the_axis_has_finite_angles_and_gradients(client):
    angles = FourVector(9, 0, 0, gw.parameter("scale", 1.1) * s).angles
    kernel = client.compile(angles.theta + angles.phi + 10 * angles.cos_theta)
    result = kernel.evaluate({"s": np.array([0.3, -0.7])}, gradient=True)
    assert_allclose(result.values, [10, np.pi - 10])
    assert_allclose(result.gradients, 0, atol=1e-14)


@pytest.mark.parametrize("frame", ["helicity", "gottfried_jackson"])
def test_decay_angles_agree_with_laddu(values, laddu, frame):
    vectors = dict(zip(("beam", "recoil", "a", "b"), momenta(0, 0.94, 0.5, 0.14), strict=True))
    beam, recoil, a, b = map(laddu.Vec4.event, vectors)
    edges = [laddu.Edge(name, p4=name) for name in "ab"] + [laddu.Edge("x", p4=a + b)]
    decay = laddu.Vertex("decay", incoming=["x"], outgoing=["a", "b"])
    vertex = laddu.Channel("c", edges=edges, vertices=[decay]).vertex("decay")
    along, against = (p.boost(-(a + b).beta()).vec3() for p in (beam, recoil))
    axes = {"z_axis": -against if frame == "helicity" else along, "y_hint": along.cross(-against)}
    events = laddu.Dataset.from_arrays(p4s=vectors, scalars={})
    expected = [
        laddu.Model(angle("a", **axes)).evaluate(events, real=True)
        for angle in (vertex.theta, vertex.costheta, vertex.phi)
    ]

    beam, recoil, a, b = map(FourVector.from_columns, vectors)
    angles = getattr(physics, f"{frame}_angles")(a, a + b, beam=beam, recoil=recoil)
    found = values([angles.theta, angles.cos_theta, angles.phi], **as_columns(**vectors))
    assert_allclose(found, expected, atol=1e-11)


def test_angles_of_a_decay_chain_agree_with_ampform(values):
    from ampform.kinematics.angles import compute_helicity_angles
    from ampform.kinematics.lorentz import create_four_momentum_symbols
    from qrules.topology import create_isobar_topologies

    rows = momenta(0.1, 0.2, 0.3, 0.4)
    rows[0, :, 1:] = -rows[1:, :, 1:].sum(axis=0)
    rows[0, :, 0] = np.sqrt(0.01 + (rows[0, :, 1:] ** 2).sum(axis=1))
    topology = create_isobar_topologies(4)[0]
    symbols = create_four_momentum_symbols(topology)
    theirs = {k.name: v for k, v in compute_helicity_angles(symbols, topology).items()}
    names = [f"{angle}_{of}" for of in ("0", "1^123", "2^23,123") for angle in ("theta", "phi")]
    expected = sp.lambdify(list(symbols.values()), [theirs[n].doit() for n in names], cse=True)

    c, e, f, g = map(FourVector.from_columns, "cefg")
    d, b = f + g, e + f + g
    chain = [
        b.angles,
        physics.helicity_angles(d, b, beam=FourVector(1, 0, 0, 1), recoil=c),
        physics.helicity_angles(f, d, beam=-c, recoil=e),
    ]
    columns = as_columns(**dict(zip("cefg", rows, strict=True)))
    found = values([angle for step in chain for angle in (step.theta, step.phi)], **columns)
    assert_allclose(found, expected(*rows), atol=1e-11)


def test_spherical_harmonics_agree_with_scipy(values):
    orders = [(ell, m) for ell in range(4) for m in range(-ell, ell + 1)] + [(40, -7), (100, 31)]
    found = values(
        [physics.spherical_harmonic(*order, theta, phi) for order in orders], theta=THETA, phi=PHI
    )
    expected = [scipy.special.sph_harm_y(*order, THETA, PHI) for order in orders]
    assert_allclose(found, expected, atol=1e-12, rtol=0)


def test_wigner_functions_agree_with_sympy(values):
    half = sp.Rational(1, 2)
    orders = [(half, half, -half), (1, 1, 0), (3 * half, -half, 3 * half), (2, -1, -2)]
    a, b = sp.symbols("a b", real=True)
    expected = [sp.lambdify((a, b), Rotation.D(*o, a, b, half).doit())(PHI, THETA) for o in orders]
    found = values([physics.wigner_D(*o, phi, theta, 0.5) for o in orders], theta=THETA, phi=PHI)
    assert_allclose(found, expected, atol=1e-14)


def rotations(j, angles):
    """exp(-i angle Jy) and its derivative, with rows and columns from -j to j."""
    m = np.arange(-j, j)
    raising = np.diag(np.sqrt(j * (j + 1) - m * (m + 1)), -1)
    generator = (raising.T - raising) / 2
    matrices = np.array([scipy.linalg.expm(angle * generator) for angle in angles])
    return matrices, generator @ matrices


@pytest.mark.parametrize("j", [0, 0.5, 2, 2.5, 99.5, 100])
def test_wigner_d_is_the_exponential_of_its_generator(values, j):
    size = int(2 * j + 1)
    cells = list(itertools.product(range(size), repeat=2))
    if j > 3:
        cells = [(0, 0), (0, 100), (100, 100), (99, 101), (130, 45), (size - 1, 3)]
    angles = [0, 1e-3, 0.9, 2.0, np.pi, -1.2, 5.0]
    found = values([physics.wigner_d(j, r - j, c - j, theta) for r, c in cells], theta=angles)
    matrices, _ = rotations(j, angles)
    assert_allclose(found, [matrices[:, r, c] for r, c in cells], atol=1e-12, rtol=0)


def test_wigner_d_has_its_derivative_at_the_poles_and_at_high_spin(client):
    angles = np.array([0, 0.7, np.pi])
    kernel = client.compile(physics.wigner_d(40, 1, 0, theta + gw.parameter("turn", 0.0)))
    result = kernel.evaluate({"theta": angles}, gradient=True)
    assert_allclose(result.gradients[:, 0], rotations(40, angles)[1][:, 41, 40], atol=1e-11)


def test_clebsch_gordan_agrees_with_sympy():
    spins = [sp.Rational(k, 2) for k in range(4)]
    states = [(j, j - k) for j in spins for k in range(int(2 * j) + 1)]
    cases = [(*a, *b, *c) for a, b, c in itertools.product(states, repeat=3)]
    for j1, m1, j2, m2, j, m in [*cases, (30, 4, 25, -9, 41, -5)]:
        expected = float(clebsch_gordan(j1, j2, j, m1, m2, m))
        assert physics.clebsch_gordan(j1, m1, j2, m2, j, m) == pytest.approx(expected, abs=1e-15)
    assert physics.clebsch_gordan(1, 2, 1, -1, 2, 1) == 0


def test_barrier_factors_are_ratios_of_hankel_functions(values):
    def hankel(ell, x):
        return np.hypot(scipy.special.spherical_jn(ell, x), scipy.special.spherical_yn(ell, x))

    q, orders = np.geomspace(1e-3, 30, 20), [0, 1, 2, 3, 4, 8, 20]
    found = values([physics.barrier_factor(s, ell, radius=3) for ell in orders], s=q)
    assert_allclose(found, [hankel(k, 1) / (3 * q * hankel(k, 3 * q)) for k in orders], rtol=1e-12)


@pytest.mark.parametrize("ell", [0, 1, 4])
def test_line_shapes_agree_with_laddu(values, laddu, ell):
    squares, x = np.linspace(0.82, 4, 30), laddu.scalar("s")
    pole, daughters = {"mass": 1.1, "width": 0.2}, {"mass1": 0.4, "mass2": 0.5}
    running = physics.running_width(s, 1.1, 0.2, 0.4, 0.5, ell)
    pairs = {
        physics.breakup_momentum(s, 0.4, 0.5): laddu.q(x, **daughters),
        physics.barrier_factor(s, ell): laddu.blatt_weisskopf(
            x, l=ell, kind=laddu.BarrierKind.FULL
        ),
        physics.breit_wigner(s, 1.1, 0.2): laddu.breit_wigner(x, **pole),
        physics.breit_wigner(s + 0.1j, 1.1, 0.2): laddu.breit_wigner(x + 0.1j, **pole),
        physics.breit_wigner(s, 1.1, running): laddu.relativistic_breit_wigner(
            x, **pole, **daughters, l=ell
        ),
    }
    events = laddu.Dataset.from_arrays(p4s={}, scalars={"s": squares})
    expected = [laddu.Model(theirs).evaluate(events) for theirs in pairs.values()]
    assert_allclose(values(pairs, s=squares), expected, rtol=1e-12)


def test_momentum_below_threshold(values):
    squares = np.array([0.1, 0.5, 1.0, 2.0, np.nan])  # The first is below (m1 - m2)**2.
    real, continued = values(
        [physics.breakup_momentum(s, 0.75, 0.25, continued=c) for c in (False, True)], s=squares
    )
    expected = np.emath.sqrt((squares - 1) * (squares - 0.25) / (4 * squares))
    assert_allclose(continued, expected)
    assert_allclose(real, [0, 0, 0, expected[3], np.nan])


def test_resonance_has_gradients_through_threshold_but_no_pole_below_it(client):
    mass, m1 = gw.parameter("mass", 1.2), gw.parameter("m1", 0.5)
    width = physics.running_width(s, mass, 0.2, m1, 0.5, ell=1, radius=gw.parameter("r", 3.0))
    kernel = client.compile(physics.breit_wigner(s, mass, width))
    events = {"s": np.array([0.0, 0.5, 1.0])}
    result = kernel.evaluate(events, gradient=True)
    assert kernel.parameter_names[0] == "mass"
    assert_allclose(result.gradients[:, 0], -2.4 / (1.44 - events["s"]) ** 2)
    assert_allclose(result.gradients[:, 1:], 0)
    assert kernel.evaluate({"s": np.array([0.5, 2.0])}, {"mass": 0.9}).invalid_count == 2


@pytest.mark.parametrize(
    ("polar", "names", "slopes"),
    [(False, ("c_re", "c_im"), [1, 1j]), (True, ("c_abs", "c_arg"), [0.6 - 0.8j, 4 + 3j])],
)
def test_complex_parameter(client, polar, names, slopes):
    kernel = client.compile(physics.complex_parameter("c", 3 - 4j, polar=polar) * s)
    result = kernel.evaluate({"s": np.ones(1)}, gradient=True)
    assert kernel.parameter_names == names
    assert_allclose([*result.values, *result.gradients[0]], [3 - 4j, *slopes])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: physics.wigner_d(101, 0, 0, s), "j must be from 0 to 100 but is 101"),
        (lambda: physics.wigner_d(0.3, 0, 0, s), "j must be a whole or half-integer"),
        (lambda: physics.wigner_d(Fraction(3, 2), 1, 0.5, s), "m must be from -3/2 to 3/2 in"),
        (lambda: physics.wigner_D(s, 0, 0, s, s), "j must be a whole or half-integer"),
        (lambda: physics.spherical_harmonic(1, 2, s, s), "m must be from -1 to 1"),
        (lambda: physics.spherical_harmonic(0.5, 0.5, s, s), "ell must be a whole number"),
        (lambda: physics.barrier_factor(1j * s, 1), "must be real but is complex"),
        (lambda: physics.running_width(s, 0.98, 0.1, 0.5, 0.5, 0), "above the threshold, 1,"),
        (lambda: physics.complex_parameter("c", "1"), "'c': expected a number"),
        (lambda: FourVector(1, 0, 0, 0) + s, "must be a FourVector"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        call()
