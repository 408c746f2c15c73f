"""Each shape against SciPy or mpmath: its values, its integral over bins, and its derivatives."""

import math

import mpmath
import numpy as np
import pytest
from pytest import approx
from scipy import integrate, special, stats

import gradwire as gw
from gradwire import pdf

par = gw.parameter
RANGES = {"whole": [(1.0, 9.0)], "sidebands": [(1.0, 4.0), (5.5, 9.0)]}


def crystal_ball(z, alpha, n):
    with np.errstate(invalid="ignore"):
        tail = (n / alpha) ** n * np.exp(-(alpha**2) / 2) * (n / alpha - alpha - z) ** -n
    return np.where(z > -alpha, np.exp(-z * z / 2), tail)


def argus(v, end, c, p=0.5):
    q = np.maximum(1 - (v / end) ** 2, 0)
    return v * q**p * np.exp(c * q)


def smeared(v, tau, sigma, bias, w, cos, sin):
    def at(time):
        def true(t):
            return math.exp(-t / tau) * (1 + cos * math.cos(w * t) + sin * math.sin(w * t))

        ends = max(0, time - 9 * sigma), max(0, time + 9 * sigma)
        bell = lambda t: true(t) * math.exp(-(((time - t) / sigma) ** 2) / 2)  # noqa: E731
        return integrate.fixed_quad(np.vectorize(bell), *ends, n=60)[0]

    return np.vectorize(at)(v - bias)


# Each has its arguments, and a function that is proportional to it.
SHAPES = {
    "gauss": (pdf.gauss, [4.5, 1.2], lambda v, m, s: stats.norm.pdf(v, m, s)),
    "far tail of a gauss": (pdf.gauss, [-20.0, 1.5], lambda v, m, s: stats.norm.pdf(v, m, s)),
    "two_sided_gauss": (
        pdf.two_sided_gauss,
        [3.0, 0.7, 2.0],
        lambda v, m, a, b: stats.norm.pdf((v - m) / np.where(v < m, a, b)),
    ),
    "falling": (pdf.exponential, [-0.7], lambda v, k: np.exp(k * v)),
    "rising": (pdf.exponential, [0.01], lambda v, k: np.exp(k * v)),
    "flat": (pdf.exponential, [0.0], lambda v, k: np.exp(k * v)),
    "one tail": (
        pdf.crystal_ball,
        [6.0, 1.0, 1.5, 3.0],
        lambda v, m, s, a, n: stats.crystalball.pdf(v, a, n, m, s),
    ),
    "two tails": (
        pdf.crystal_ball,
        [5.0, 1.0, 2.0, 1.0, 1.0, 0.6],
        lambda v, m, s, a, n, b, k: np.where(
            v < m, crystal_ball((v - m) / s, a, n), crystal_ball((m - v) / s, b, k)
        ),
    ),
    "breit_wigner": (pdf.breit_wigner, [3.5, 1.5], lambda v, m, g: stats.cauchy.pdf(v, m, g / 2)),
    "voigt": (
        pdf.voigt,
        [3.5, 1.5, 0.4],
        lambda v, m, g, s: special.voigt_profile(v - m, s, g / 2),
    ),
    "johnson": (
        pdf.johnson,
        [5.0, 1.3, 0.4, 1.1],
        lambda v, m, w, g, d: stats.johnsonsu.pdf(v, g, d, m, w),
    ),
    "argus": (pdf.argus, [9.5, -3.0], lambda v, e, c: stats.argus.pdf(v, (-2 * c) ** 0.5, 0, e)),
    "rising argus": (pdf.argus, [9.5, 2.0], argus),
    "argus of another power": (pdf.argus, [9.5, -0.5, 1.3], argus),
    "chebyshev": (
        lambda x, *c: pdf.chebyshev(x, c),
        [0.3, -0.2, 0.1],
        lambda v, *c: np.polynomial.Chebyshev([1, *c], domain=(1, 9))(v),
    ),
    "bernstein": (
        lambda x, *c: pdf.bernstein(x, [1.0, *c]),
        [0.3, 2.0],
        lambda v, *c: sum(b * stats.binom.pmf(k, 2, (v - 1) / 8) for k, b in enumerate([1, *c])),
    ),
    "histogram": (
        lambda x, *c: pdf.histogram([2.0, *c], x, edges=[0, 2, 2.5, 10]),
        [1.0, 3.0],
        lambda v, a, b: np.where(v < 2, 1, np.where(v < 2.5, a / 0.5, b / 7.5)),
    ),
    "decay": (pdf.decay, [1.5], lambda v, tau: np.exp(-v / tau)),
    "smeared decay": (
        lambda x, tau, s, b: pdf.decay(x, tau, s, bias=b),
        [1.5, 0.6, 3.0],
        lambda v, tau, s, b: stats.exponnorm.pdf(v, tau / s, b, s),
    ),
    "oscillation": (
        lambda x, tau, s, b, w, c, d: pdf.decay(x, tau, s, bias=b, frequency=w, cosine=c, sine=d),
        [1.5, 0.4, 2.0, 2.2, 0.6, -0.3],
        smeared,
    ),
}
EDGES = np.arange(1, 9.25, 0.5)  # Every kink of those lies on one.


def bin_integrals(function):
    nodes, weights = np.polynomial.legendre.leggauss(20)
    return function(EDGES[:-1, None] + (nodes + 1) / 4) @ weights / 4


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_has_the_values_the_gradient_and_the_bins_of_its_formula(client, name):
    make, start, formula = SHAPES[name]
    arguments = [par(f"p{k}", value) for k, value in enumerate(start)]
    for ranges in RANGES.values():
        inside = np.any([(low <= EDGES[:-1]) & (EDGES[1:] <= high) for low, high in ranges], axis=0)
        places, shape = EDGES[:-1][inside] + 0.2, make(gw.observable("x", ranges), *arguments)

        def right(point, places=places, inside=inside):
            return (
                formula(places, *point) / bin_integrals(lambda v: formula(v, *point))[inside].sum()
            )

        kernel = client.compile(shape, gradient=True)
        found = kernel.evaluate({"x": places}, gradient=True)
        np.testing.assert_allclose(found.values, right(start), rtol=1e-10)
        for k, step in enumerate(1e-6 * np.eye(len(start))):
            slope = (right(start + step) - right(start - step)) / 2e-6
            own = found.gradients[:, kernel.parameter_names.index(f"p{k}")]
            np.testing.assert_allclose(own / found.values, slope / found.values, atol=1e-6)

    masses = bin_integrals(lambda v: formula(v, *start))[inside]
    counts = inside * np.arange(1, 17)
    nll = client.binned_likelihood(shape, counts, EDGES, extended=True)
    assert nll() == approx(1 - counts[inside] @ np.log(masses / masses.sum()), rel=1e-9)


def test_shapes_stay_finite_and_right_in_their_far_tails(client):
    x = gw.observable("x", -1e4, 1e4)

    def at(shape, value):
        return client.compile(shape).evaluate({"x": [value]}).values[0]

    @mpmath.workdps(40)
    def decay(t, tau, sigma):
        t, rate = mpmath.mpf(t), 1 / mpmath.mpf(tau)
        tail = mpmath.erfc((rate * sigma - t / sigma) / mpmath.sqrt(2))
        return float(rate / 2 * mpmath.exp((rate * sigma) ** 2 / 2 - rate * t) * tail)

    for case in (-30.0, 1.0, 1.0), (600.0, 1.0, 0.01), (1.0, 0.001, 1.0), (-1e4, 1.0, 0.1):
        assert at(pdf.decay(x, *case[1:]), case[0]) == approx(decay(*case), rel=1e-11, abs=0)
    assert at(pdf.exponential(x, 5.0), 1e4 - 1) == approx(5 * math.exp(-5))
    # At so high a power the usual constant (n / alpha)**n overflows. The tail is exponential.
    ball = pdf.crystal_ball(x, 0.0, 1.0, 1.0, 1e9)
    assert at(ball, -100.0) / at(ball, 0.0) == approx(math.exp(-99.5), rel=1e-5, abs=0)
    voigt = special.voigt_profile(9e3, 1e-3, 1e-3)
    assert at(pdf.voigt(x, 0.0, 2e-3, 1e-3), 9e3) == approx(voigt, rel=1e-6, abs=0)
    johnson = stats.johnsonsu.pdf(-9e3, 0, 1, 0, 1e-3)
    assert at(pdf.johnson(x, 0.0, 1e-3, 0.0, 1.0), -9e3) == approx(johnson, rel=1e-9, abs=0)


def test_faddeeva_and_erfcx_keep_the_digits_of_their_second_derivatives(client):
    mpmath.mp.dps = 50
    scale = par("scale", 1.0)
    for z in 0.3 + 0.2j, 5.5 + 0j, 3e3 + 40j, -2 - 1.5j, 7j, -3j:
        w = mpmath.exp(-(mpmath.mpc(z) ** 2)) * mpmath.erfc(-1j * mpmath.mpc(z))
        first = 2j / mpmath.sqrt(mpmath.pi) - 2 * z * w
        right = [complex(v) for v in (w, z * first, mpmath.mpc(z) ** 2 * -2 * (w + z * first))]
        u = scale * gw.column("z", "complex")
        model = gw.erfcx(gw.imag(u)) if z.real == 0 else gw.faddeeva(u)
        found = client.compile(model).sum(client.upload({"z": [z]}), hessian=True)
        assert [found.value, found.gradient[0], found.hessian[0, 0]] == approx(
            right, rel=1e-13, abs=0
        )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: pdf.gauss(gw.column("x"), 0, 1), "takes a gw.observable itself"),
        (lambda x: pdf.gauss(2 * x, 0, 1), "takes a gw.observable itself"),
        (lambda x: pdf.gauss(x, 0, 1 + x), "sigma must not depend on 'x'"),
        (lambda x: pdf.crystal_ball(x, 0, 1, par("a", -1), 2), "alpha_low must be positive"),
        (lambda x: pdf.crystal_ball(x, 0, 1, 1), "needs alpha_low and n_low"),
        (lambda x: pdf.chebyshev(x, par("c", 0)), "must be a list"),
        (lambda x: pdf.histogram([1, 2], x, edges=[0, 0.4, 0.8]), "span only 0 to 0.8"),
        (lambda x: pdf.histogram([1, -2], x, edges=[0, 0.4, 1]), "no content may be negative"),
    ],
)
def test_a_misused_shape_is_refused(make, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        make(gw.observable("x", 0, 1))
