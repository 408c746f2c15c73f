"""Three-body decays, line shapes, polarisation and symmetrisation, against other formulas."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import gradwire as gw
from gradwire import physics

MASSES = 2.28646, 0.938272, 0.13957, 0.493677
s = gw.column("s")


def at(client, expression, **columns):
    return client.compile(expression).evaluate({k: np.array(v) for k, v in columns.items()}).values


def refused(words):
    return pytest.raises(gw.InvalidArgumentError, match=words)


@pytest.fixture(scope="module")
def decays(client):
    """Four-momenta of the parent and the three particles, and the events on the server."""
    events = client.phase_space(MASSES[0], dict(zip("abc", MASSES[1:], strict=True)), 50, seed=1)
    a, b, c = map(physics.FourVector.from_columns, "abc")
    events = events.derive({"sigma1": (b + c).mass_squared, "sigma2": (c + a).mass_squared})
    parts = [np.array([events.evaluate(x) for x in (p.e, p.px, p.py, p.pz)]) for p in (a, b, c)]
    return [sum(parts), *parts], events


def seen_from(frame, p):
    mass = np.sqrt(frame[0] ** 2 - (frame[1:] ** 2).sum(0))
    along = (frame[1:] * p[1:]).sum(0)
    return p[1:] + frame[1:] * (along / (frame[0] + mass) - p[0]) / mass


def angle(a, b):
    return np.arctan2(np.linalg.norm(np.cross(a.T, b.T), axis=1), (a * b).sum(0))


def test_angles_are_those_between_the_boosted_momenta(decays):
    (p, events), decay = decays, physics.ThreeBodyDecay(MASSES)
    for k, i, j in (1, 2, 3), (2, 3, 1), (3, 1, 2):
        pair = p[i] + p[j]
        expected = angle(seen_from(pair, p[i]), -seen_from(pair, p[k]))
        assert_allclose(events.evaluate(decay.theta(k)), expected, atol=1e-11)
        assert_allclose(events.evaluate(decay.wigner_angle(0, k, i)), angle(p[k][1:], p[i][1:]))
        expected = angle(seen_from(p[k], p[j]), seen_from(p[k], p[i]))
        assert_allclose(events.evaluate(decay.wigner_angle(k, i, j)), expected, atol=1e-11)
        steps = decay.wigner_angle(k, i, k) + decay.wigner_angle(k, k, j)
        assert_allclose(events.evaluate(steps), expected, atol=1e-11)
    assert events.evaluate(decay.inside).all()


def test_spinless_chains_are_legendre_polynomials(decays):
    (_, events), decay = decays, physics.ThreeBodyDecay(MASSES)
    c1, c3 = (np.cos(events.evaluate(decay.theta(k))) for k in (1, 3))
    model = decay.intensity([decay.chain(1, 1, 2j), decay.chain(3, 2, 0.5 + 1j)])
    expected = 2j * math.sqrt(3) * c1 + (0.5 + 1j) * math.sqrt(5) * (3 * c3**2 - 1) / 2
    assert_allclose(events.evaluate(model), abs(expected) ** 2)


def test_vector_to_three_pions_is_the_square_of_their_normal(client):
    """All three chains then have one angular form, which only the right rotations give."""
    events = client.phase_space(0.78, dict.fromkeys("abc", 0.14), 30, seed=2)
    a, b, c = map(physics.FourVector.from_columns, "abc")
    sigmas = {"sigma1": (b + c).mass_squared, "sigma2": (c + a).mass_squared}
    decay = physics.ThreeBodyDecay([0.78, 0.14, 0.14, 0.14], [1, 0, 0, 0], **sigmas)

    def chain(k, coupling):
        mass = gw.sqrt(decay.sigma(k))
        momenta = physics.breakup_momentum(0.78**2, mass, 0.14) * physics.breakup_momentum(
            mass**2, 0.14, 0.14
        )
        waves = physics.ls_couplings(1, 1, 0, ell=1, s=1)
        return decay.chain(k, 1, coupling * momenta, production=waves)

    one = events.evaluate(decay.intensity([chain(1, 1.0)]))
    three = events.evaluate(decay.intensity([chain(1, 1.0), chain(2, 2j), chain(3, 3.0)]))
    assert_allclose(three, abs(4 + 2j) ** 2 * one, rtol=1e-10)
    normal = np.cross(*(np.array([events.evaluate(x) for x in p._space]).T for p in (a, b)))
    assert_allclose(one / (normal**2).sum(1), one[0] / (normal[0] ** 2).sum(), rtol=1e-10)


def test_event_outside_the_plot_is_invalid(client):
    decay = physics.ThreeBodyDecay(MASSES)
    values = at(client, decay.theta(1), sigma1=[1.0, 0.45, 30.0], sigma2=[3.2, 2.06, 30.0])
    assert np.isfinite(values).tolist() == [True, False, False]


def test_impossible_decays_are_refused():
    decay = physics.ThreeBodyDecay(MASSES, [0.5, 0.5, 0, 0])
    for words, make in {
        "outweigh": lambda: physics.ThreeBodyDecay([1, 1, 1, 1]),
        "odd number": lambda: physics.ThreeBodyDecay(MASSES, [0.5, 0, 0, 0]),
        "cannot decay to particles": lambda: decay.chain(1, 0.5, 1.0),
        "needs couplings": lambda: decay.chain(1, 1, 1.0),
        "a helicity must be": lambda: decay.chain(1, 1, 1.0, production={(2, 0.5): 1}),
        "conserves": lambda: decay.chain(1, 1, 1.0, production={(1, -0.5): 1}),
        "cannot decay to spins": lambda: physics.ls_couplings(2, 0, 0, 1, 0),
        "this decay's": lambda: decay.intensity([physics.ThreeBodyDecay(MASSES).chain(1, 0, 1.0)]),
    }.items():
        with refused(words):
            make()


def test_flatte_continues_a_closed_channel(client):
    ss = np.array([0.7, 0.97, 1.2])
    rho = [np.sqrt(1 - 4 * m**2 / ss + 0j) for m in (0.14, 0.494)]
    shape = physics.flatte(s, 0.965, [(0.165, 0.14, 0.14), (0.695, 0.494, 0.494)])
    expected = 1 / (0.965**2 - ss - 1j * (0.165 * rho[0] + 0.695 * rho[1]))
    assert_allclose(at(client, shape, s=ss), expected)


def test_gounaris_sakurai_is_analytic_with_the_mass_and_width_that_it_is_given(client):
    mass, width, pion = 0.775, 0.149, 0.1396
    shape = physics.gounaris_sakurai(s, mass, width, pion)
    below, on, above = 1 / at(client, shape, s=mass**2 + np.array([-1e-5, 0, 1e-5]))
    scale = -mass * width / on.imag
    assert on.real == approx(0, abs=1e-14)
    assert scale * (above - below).real / 2e-5 == approx(-1, rel=1e-7)

    # Two subtractions at the mass and the absorptive part give the denominator everywhere else.
    def absorptive(x):
        return mass**2 * width * ((x - 4 * pion**2) / (mass**2 - 4 * pion**2)) ** 1.5 / x**0.5

    def dispersive(z):
        def integrand(x):
            return absorptive(x) / (x**2 * (x - z))

        path = [4 * pion**2, 1 - 1j, 5 - 1j, 5, mpmath.inf]  # Below the pole at z.
        return z**2 * mpmath.quad(integrand, path) / mpmath.pi

    def denominator(z):
        slope = (dispersive(mass**2 + 1e-4) - dispersive(mass**2 - 1e-4)).real / 2e-4
        return mass**2 - z - dispersive(z) + dispersive(mass**2).real + (z - mass**2) * slope

    at_zero = complex(denominator(1e-12))
    expected = [at_zero / mass**2 / complex(denominator(z)) for z in (0.2, 1.1)]
    assert_allclose(at(client, shape, s=[0.2, 1.1]), expected, rtol=1e-6)


def test_lass_adds_the_two_phases(client):
    ss, (m1, m2), mass = np.array([0.5, 1.2, 2.03, 2.6]), (0.494, 0.14), 1.425

    def q(x):
        return np.sqrt((x - (m1 + m2) ** 2) * (x - (m1 - m2) ** 2) / (4 * x))

    phase = np.arctan2(1, 1 / (2.07 * q(ss)) + 3.32 * q(ss) / 2)
    phase += np.arctan2(mass * 0.27 * q(ss) / q(mass**2) * mass / np.sqrt(ss), mass**2 - ss)
    expected = np.sqrt(ss) / q(ss) * np.sin(phase) * np.exp(1j * phase)
    assert_allclose(at(client, physics.lass(s, mass, 0.27, m1, m2, 2.07, 3.32), s=ss), expected)


@pytest.mark.parametrize("background", [None, [[0.2, -0.1], [-0.1, 0.4]]])
def test_k_matrix_keeps_its_digits_at_a_pole(client, background):
    g, beta, direct = [[0.3, -0.5], [0.9, 0.4], [0.1, 0.7]], [1 + 1j, 0.5, -2j], [0.3, 0.1j]

    def exact(x, first_mass):
        gaps = [mpmath.mpf(m) ** 2 - x for m in (first_mass, 1.2, 1.6)]
        k, p = mpmath.matrix(background or [[0, 0], [0, 0]]), mpmath.matrix(direct)
        for row, gap, b in zip(map(mpmath.matrix, g), gaps, beta, strict=True):
            k, p = k + row * row.T / gap, p + b * row / gap
        rho = mpmath.diag([mpmath.sqrt(1 - 4 * mpmath.mpf(m) ** 2 / x) for m in (0.14, 0.494)])
        return abs(mpmath.lu_solve(mpmath.eye(2) - 1j * k * rho, p)[0]) ** 2

    rho = [physics.phase_space_factor(s, m, m) for m in (0.14, 0.494)]
    masses = [gw.parameter("mass", 0.75), 1.2, 1.6]
    f = physics.k_matrix(s, masses, g, rho, beta, background=background, direct=direct)
    kernel = client.compile(gw.norm_sqr(f[0]))
    for x in 0.5625 + 1e-9, 0.5625, 2.0:
        found = kernel.sum(client.upload({"s": [x]}), hessian=True)
        with mpmath.workdps(120):
            near = mpmath.mpf(x) + mpmath.mpf(10) ** -25
            series = mpmath.diffs(lambda m, near=near: exact(near, m), 0.75, 2, h=1e-15)
            expected = list(map(float, series))
        assert [found.value, *found.gradient, found.hessian[0, 0]] == approx(expected, rel=1e-11)


def test_polarised_s_wave_has_the_beam_asymmetry_of_its_reflectivity(client):
    azimuth = np.linspace(-3, 3, 7)
    beam = physics.FourVector(9, 0, 0, 9)
    recoil = physics.FourVector(1.1, -gw.cos(s) / 2, -gw.sin(s) / 2, 0.3)
    big_phi = physics.polarisation_angle(0.4, beam=beam, recoil=recoil)
    assert_allclose(np.exp(1j * at(client, big_phi, s=azimuth)), np.exp(1j * (0.4 - azimuth)))
    for sign in 1, -1:
        z = physics.polarised_harmonic(0, 0, recoil.angles, big_phi, 0.35, sign)
        expected = (1 + sign * 0.35 * np.cos(2 * (0.4 - azimuth))) / (4 * np.pi)
        assert_allclose(at(client, gw.norm_sqr(z), s=azimuth), expected)
    with refused("from 0 to 1"):
        physics.polarised(1.0, big_phi, 35, 1)


def test_symmetrised_adds_every_order_of_each_kind(client):
    def amplitude(a, b, c, d, e):
        return a * b**2 * c**3 * d**4 * e**5

    orders = itertools.product(itertools.permutations([2.0, 3, 5]), [(7.0, 11), (11.0, 7)])
    expected = sum(amplitude(a, d, b, e, c) for (a, b, c), (d, e) in orders) / math.sqrt(12)
    found = physics.symmetrised(amplitude, [s, 7.0, 3.0, 11.0, 5.0], [0, 2, 4], [1, 3])
    assert at(client, found, s=[2.0])[0] == approx(expected)
    with refused("must differ"):
        physics.symmetrised(amplitude, [s, s], [0, 1], [1])
