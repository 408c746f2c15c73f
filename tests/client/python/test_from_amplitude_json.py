"""Files in the amplitude-serialization format, against formulas and against ampform-dpd."""

import copy
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import gradwire as gw

MASSES = 2.28646, 0.938272, 0.13957, 0.493677
POINTS = {"sigma1": np.array([0.8, 1.0, 1.4]), "sigma2": np.array([3.0, 3.2, 2.6])}
PAIRS = {1: [2, 3], 2: [3, 1], 3: [1, 2]}


def chain(name, k, spin, weight, shape, production, decay):
    vertices = [production | {"node": [PAIRS[k], k]}, decay | {"node": PAIRS[k]}]
    propagator = {"spin": spin, "node": PAIRS[k], "parametrization": shape}
    fields = {"name": name, "weight": weight, "topology": [PAIRS[k], k], "vertices": vertices}
    return fields | {"propagators": [propagator]}


def ls(ell, s, factor=""):
    return {"type": "ls", "l": ell, "s": s, "formfactor": factor}


def helicity(a, b, parity=None):
    fields = {"type": "helicity", "helicities": [a, b], "formfactor": ""}
    return fields | ({"type": "parity", "parity_factor": parity} if parity else {})


def whole(chains, functions, spins="0000", masses=MASSES, names="XpPK"):
    parent, *final = (
        {"index": k, "name": name, "spin": spin, "mass": mass}
        for k, (name, spin, mass) in enumerate(zip(names, spins, masses, strict=True))
    )
    kinematics = {"initial_state": parent, "final_state": final}
    decay = {"kinematics": kinematics, "reference_topology": [[2, 3], 1], "chains": chains}
    variables = [{"node": [2, 3], "mass_phi_costheta": ["m_23", "phi_23", "cos_theta_23"]}]
    fields = {"name": "model", "type": "HadronicUnpolarizedIntensity", "variables": variables}
    return {"distributions": [fields | {"decay_description": decay}], "functions": functions}


def resonance(name, k, mass, ell):
    fields = {"name": name, "type": "BreitWigner", "mass": mass, "width": 0.08, "l": ell, "d": 1.5}
    i, j = PAIRS[k]
    return fields | {"ma": MASSES[i], "mb": MASSES[j], "x": f"m_{i}{j}_sq"}


def scalar(function):
    """A file whose intensity is the square of one line shape."""
    flat = ls("0", "0")
    return whole([chain("R", 1, "0", "1", "f", flat, flat)], [function | {"name": "f"}])


BARYON = whole(
    [
        chain("K", 1, "1", "1.0 + 0.0i", "K", ls("0", "1/2"), ls("1", "0", "barrier")),
        chain("K", 1, "1", "-0.3 + 0.8i", "K", ls("1", "3/2", "barrier"), ls("1", "0", "barrier")),
        chain("L", 2, "3/2", "0.5 - 1.2i", "L", helicity("1/2", "0"), helicity("0", "1/2", "-")),
        chain("D", 3, "3/2", "2 + 1i", "D", helicity("-1/2", "0"), helicity("1/2", "0", "+")),
    ],
    [
        resonance("K", 1, 0.892, 1),
        resonance("L", 2, 1.69, 2),
        resonance("D", 3, 1.232, 1),
        {"name": "barrier", "type": "BlattWeisskopf", "l": 1, "radius": 1.5},
    ],
    spins=["1/2", "1/2", "0", "0"],
)


@pytest.fixture
def read(tmp_path):
    def read(fields, **options):
        (tmp_path / "model.json").write_text(json.dumps(fields))
        return gw.from_amplitude_json(tmp_path / "model.json", **options)

    return read


def test_baryon_decay_agrees_with_ampform_dpd(client, read):
    from ampform_dpd.io.serialization.amplitude import formulate

    ours, theirs = read(BARYON), gw.from_sympy(formulate(BARYON))
    assert set(theirs.column_names) == {"sigma1", "sigma2"}
    assert all(p.fixed for p in theirs.parameters if p.name in ("m0", "m1", "m2", "m3"))
    found = [client.compile(model).evaluate(POINTS).values for model in (ours, theirs)]
    assert_allclose(*found, rtol=1e-11)


def test_chains_are_tagged_and_shapes_can_be_freed(client, read):
    model = read(BARYON)
    assert model.tags == ("K", "L", "D")
    free = {p.name for p in model.parameters if not p.fixed}
    assert free == {f"{name}_{part}" for name in ("K_1", "K_2", "L", "D") for part in ("re", "im")}
    moved = copy.deepcopy(BARYON)
    moved["functions"][1] |= {"mass": 1.7, "width": 0.1}
    kernel = client.compile(model.free("L_mass", "L_width"))
    found = kernel.evaluate(POINTS, {"L_mass": 1.7, "L_width": 0.1}).values
    assert_allclose(found, client.compile(read(moved)).evaluate(POINTS).values, rtol=1e-12)


def test_chains_of_identical_particles_share_their_coupling(client, read):
    chains = [
        chain("rho", k, "1", weight, "f", ls("1", "1"), ls("1", "0"))
        for k, weight in ((1, "0.5 + 1i"), (3, "-0.5 - 1i"))
    ]
    functions = [{"name": "f", "type": "generic_function", "expression": "1/(0.6 - s - 0.1im)"}]
    model = read(whole(chains, functions, masses=(1.5, 0.14, 0.14, 0.14), names="Xaba"))
    assert [p.name for p in model.parameters] == ["rho_re", "rho_im"]
    third = 1.5**2 + 3 * 0.14**2 - 0.6 - 0.7
    swapped = {"sigma1": np.array([0.6, third]), "sigma2": np.array([0.7, 0.7])}
    first, second = client.compile(model).evaluate(swapped).values
    assert first == approx(second, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("-2^2 + 2^3^2 * s^-1", lambda s: -4 + 512 / s),
        ("3 + 1/2im + 1.5e-1im * m_23_sq", lambda s: 3 - 0.5j + 0.15j * s),
        ("i + sqrt(1 - \N{GREEK SMALL LETTER SIGMA})", lambda s: 1j + np.sqrt(1 - s + 0j)),
        ("exp(-pi * s)\n + abs2(s + im)^0.5", lambda s: np.exp(-np.pi * s) + abs(s + 1j)),
    ],
)
def test_formulas_follow_julia(client, read, text, function):
    model = read(scalar({"type": "generic_function", "expression": text}))
    expected = abs(function(POINTS["sigma1"])) ** 2
    assert_allclose(client.compile(model).evaluate(POINTS).values, expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("__import__('os').getpid()", "not arithmetic"),
        ("open(s)", "no function 'open'"),
        ("mass - s", "no variable 'mass'"),
        ("m_12_sq - m_23_sq", "one variable"),
        ("2s", "cannot be read"),
        ("2(s + 1)", "write each product"),
        ("1 # + s", "comment"),
        ("1" + "0" * 400, "too large"),
        ("(" * 900 + "s" + ")" * 900, "cannot be read"),
        ("-" * 5000 + "s", "nested"),
        ("s + " * 9000 + "s", "limit is 10,000"),
    ],
    ids=range(11),
)
def test_text_that_is_not_a_formula_is_refused(read, text, words):
    with pytest.raises(gw.InvalidArgumentError, match=f"function 'f': .*{words}"):
        read(scalar({"type": "generic_function", "expression": text}))


@pytest.mark.parametrize("scale", [0.965, 1.0])
def test_checksums_tell_whether_gsq_is_multiplied_by_the_mass(client, read, scale):
    def shape(s):
        return 1 / (0.965**2 - s - 0.3j * scale * np.sqrt(1 - 4 * 0.494**2 / s + 0j))

    channel = {"gsq": 0.3, "ma": 0.494, "mb": 0.494, "l": 0, "d": 1}
    fields = scalar({"type": "MultichannelBreitWigner", "mass": 0.965, "channels": [channel]})
    values = {"m_23": 0.9, "cos_theta_23": 0.3}
    point = [{"name": name, "value": value} for name, value in values.items()]
    check = {"distribution": "model", "point": "p", "value": abs(shape(0.81)) ** 2}
    fields["parameter_points"] = [{"name": "p", "parameters": point}]
    fields["misc"] = {"amplitude_model_checksums": [check]}
    found = client.compile(read(fields)).evaluate(POINTS).values
    assert_allclose(found, abs(shape(POINTS["sigma1"])) ** 2)


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from places(item, (*path, key))


@pytest.mark.parametrize("damage", [None, "what", [], {}, -3.7])
def test_damage_anywhere_is_refused_in_words_or_does_not_matter(read, damage):
    refusals = 0
    for *path, last in places(BARYON):
        owner = fields = copy.deepcopy(BARYON)
        for key in path:
            owner = owner[key]
        owner[last] = damage
        try:
            read(fields)
        except gw.InvalidArgumentError as error:
            assert "cannot read" in str(error)
            refusals += 1
    assert refusals > 100


def test_one_of_several_distributions_must_be_named(read):
    fields = copy.deepcopy(BARYON)
    fields["distributions"].append(fields["distributions"][0] | {"name": "other"})
    with pytest.raises(gw.InvalidArgumentError, match=r"distribution= among \['model', 'other'\]"):
        read(fields)
    assert read(fields, distribution="other").tags == ("K", "L", "D")
