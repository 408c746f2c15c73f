"""AmpForm's models through gw.from_sympy, against TensorWaves."""

import re

import ampform
import numpy as np
import pytest
import qrules
import sympy as sp
from ampform import dynamics
from ampform.dynamics import builder as shapes
from ampform.dynamics import kmatrix, phasespace
from ampform.kinematics.angles import compute_helicity_angles, compute_wigner_angles
from ampform.kinematics.lorentz import create_four_momentum_symbols
from manual_pages import DOCS, follow
from numpy.testing import assert_allclose
from qrules.particle import Particle
from qrules.topology import create_isobar_topologies
from tensorwaves.data import SympyDataTransformer
from tensorwaves.estimator import UnbinnedNLL
from tensorwaves.function.sympy import create_function, create_parametrized_function
from test_physics import as_columns, momenta

import gradwire as gw

# TensorWaves works out both branches of a Piecewise.
pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered:RuntimeWarning")


@pytest.fixture(scope="module")
def page():
    """What the page's code defines, and prints. Its model is slow to make, so tests share it."""
    return follow(DOCS / "guide/ampform.md")


def test_page_finds_the_true_values_and_factorises(page):
    true = {"f0_1500_abs": abs(0.6 + 0.4j), "f0_1500_arg": np.angle(0.6 + 0.4j)}
    true["mass"] = page.model.parameter_defaults["m_{f_{0}(1500)}"]
    assert page.result.valid
    for name, value in true.items():
        assert abs(page.result.values[name] - value) < 3 * page.result.errors[name] < 0.3 * value
    assert re.search("^factorised: .*^each event: nothing", page.output, re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def tensor_model(page):
    reaction = qrules.generate_transitions(
        initial_state=("J/psi(1S)", [+1]),
        final_state=[("gamma", [+1]), "pi0", "pi0"],
        allowed_intermediate_particles=["f(0)(980)", "f(2)(1270)"],
        allowed_interaction_types=["strong", "EM"],
        formalism="canonical-helicity",
        particle_db=qrules.particle.ParticleCollection(
            {state.particle for t in page.reaction.transitions for state in t.states.values()}
            | {F2}
        ),
        number_of_threads=1,
    )
    builder = ampform.get_builder(reaction)
    builder.dynamics.assign("J/psi(1S)", shapes.create_non_dynamic_with_ff)
    builder.dynamics.assign("f(0)(980)", shapes.create_analytic_breit_wigner)
    builder.dynamics.assign("f(2)(1270)", shapes.create_relativistic_breit_wigner_with_ff)
    model = builder.formulate()
    rng = np.random.default_rng(3)
    for symbol, value in model.parameter_defaults.items():
        if isinstance(value, complex):
            model.parameter_defaults[symbol] = complex(*rng.normal(size=2))
    return model


F2 = Particle(
    name="f(2)(1270)", latex="f_2", pid=225, spin=2, mass=1.275, width=0.187,
    isospin=(0, 0), parity=1, c_parity=1, g_parity=1,
)  # fmt: skip


def test_values_likelihood_and_gradient_agree_with_tensorwaves(client, page, tensor_model):
    model = tensor_model
    data, mc = ({n: p[:300] for n, p in e.items()} for e in (page.observed, page.simulated))
    transform = SympyDataTransformer.from_sympy(model.kinematic_variables, backend="numpy")
    function = create_parametrized_function(
        model.expression.doit(), model.parameter_defaults, backend="numpy"
    )
    start = dict(function.parameters)
    theirs = UnbinnedNLL(function, transform(data), transform(mc), backend="numpy")

    nll = client.likelihood(gw.from_sympy(model), data=client.upload(data), mc=client.upload(mc))
    assert_allclose(nll.kernel.evaluate(data).values, function(transform(data)), rtol=1e-10)
    value, gradient = nll.value_and_gradient()
    assert value == pytest.approx(theirs(start).real + 300 * np.log(300), rel=1e-12)

    def slope(name, direction):
        weights = {1: 45, 2: -9, 3: 1, -1: -45, -2: 9, -3: -1}  # A sixth-order difference.
        moved = ({**start, name: start[name] + k * 2e-4 * direction} for k in weights)
        return np.dot([theirs(point).real for point in moved], [*weights.values()]) / (60 * 2e-4)

    expected = {}
    for name, number in start.items():
        parts = {"_re": 1, "_im": 1j} if isinstance(number, complex) else {"": 1}
        expected.update({name + suffix: slope(name, way) for suffix, way in parts.items()})
    # The radius of an S-wave cancels, so it is no parameter of the imported model.
    assert expected.pop("d_{f_{0}(980)}") == pytest.approx(0, abs=1e-7)
    assert len(expected) == 16 and expected.keys() == set(nll.parameter_names)
    assert_allclose(gradient, [expected[n] for n in nll.parameter_names], rtol=1e-8, atol=1e-7)


def test_normalisation_reads_no_event_while_only_couplings_float(start_server, page, tensor_model):
    couplings = [p for p in tensor_model.parameter_defaults if p.name.startswith("C")]
    with gw.connect(start_server("--backend=cpu").address) as client:
        kernel = client.compile(gw.from_sympy(tensor_model, free=couplings))
        mc = client.upload(page.simulated)
        total = kernel.sum(mc, gradient=True).value
        assert client.status().memory.stored_column_bytes < mc.row_count
        assert total == pytest.approx(kernel.evaluate(mc).values.sum(), rel=1e-11)


def test_other_forms_of_events_give_the_same_values(client, page):
    model, events = page.model, {n: p[:50] for n, p in page.observed.items()}
    expected = client.compile(gw.from_sympy(model)).evaluate(events).values

    named = {n: gw.physics.FourVector.from_columns(f"my_{n}") for n in events}
    columns = as_columns(**{f"my_{n}": p for n, p in events.items()})
    kernel = client.compile(gw.from_sympy(model, variables=named))
    assert_allclose(kernel.evaluate(columns).values, expected, rtol=1e-10)

    angles = SympyDataTransformer.from_sympy(model.kinematic_variables, backend="numpy")(events)
    kernel = client.compile(gw.from_sympy(model.expression.doit(), model.parameter_defaults))
    found = kernel.evaluate({name: array.real for name, array in angles.items()}).values
    assert_allclose(found, expected, rtol=1e-10)


@pytest.mark.parametrize(("bodies", "count"), [(3, 7), (4, 6)])
def test_helicity_and_alignment_angles_agree_with_tensorwaves(client, bodies, count):
    topology = create_isobar_topologies(bodies)[0]
    symbols = create_four_momentum_symbols(topology)
    variables = compute_helicity_angles(symbols, topology)
    if bodies == 3:
        variables.update(compute_wigner_angles(topology, symbols, state_id=1))
    events = {f"p{k}": p for k, p in enumerate(momenta(0.9, 1.0, 1.1, 1.2))}
    expected = SympyDataTransformer.from_sympy(variables, backend="numpy")(events)
    kernel = client.compile({s.name: gw.from_sympy(s, variables=variables) for s in variables})
    found = kernel.evaluate(events).values
    assert len(found) == count
    for name, values in found.items():
        assert_allclose(values, expected[name], atol=1e-10, err_msg=name)


def test_dynamics_agree_with_tensorwaves_on_both_sides_of_threshold(client):
    s = sp.Symbol("s", nonnegative=True)
    factors = [phasespace.PhaseSpaceFactor, phasespace.PhaseSpaceFactorAbs]
    factors += [phasespace.PhaseSpaceFactorComplex, phasespace.PhaseSpaceFactorSWave]
    factors += [phasespace.EqualMassPhaseSpaceFactor]
    squares = np.linspace(0.1, 3, 30)
    for factor in factors:
        shape = dynamics.BreitWigner(s, 1.2, 0.1, 0.4, 0.55, 2, 1.5, factor)
        # NumPy's real root is NaN below threshold.
        at = squares + 0j if factor is phasespace.PhaseSpaceFactor else squares
        expected = create_function(shape.doit(), backend="numpy")({"s": at})
        found = client.compile(gw.from_sympy(shape)).evaluate({"s": squares}).values
        assert_allclose(found, expected, rtol=1e-12, equal_nan=False, err_msg=factor.__name__)


def test_k_matrix_with_indexed_parameters_agrees_with_sympy(client):
    amplitude = kmatrix.NonRelativisticKMatrix.formulate(n_poles=2, n_channels=1)[0, 0]
    written_out = amplitude.doit()
    indexed = sorted(written_out.atoms(sp.Indexed), key=str)
    values = dict(zip(indexed, [0.1, 0.2, 0.7, 0.9, 1.1, 1.5], strict=True))
    (s,) = written_out.subs(values).free_symbols
    squares = np.linspace(0.1, 3, 10)
    found = client.compile(gw.from_sympy(amplitude, values)).evaluate({"s": squares}).values
    assert_allclose(found, sp.lambdify(s, written_out.subs(values))(squares), rtol=1e-12)


def test_mistakes_are_named(page):
    unfolded = {s: e.doit() for s, e in page.model.kinematic_variables.items()}
    for options, message in [
        ({"variables": unfolded}, "without doit"),
        ({"variables": {"p1": gw.column("pion")}}, "'p1' is a four-momentum"),
        ({"parameters": {sp.Symbol("m_{f_{0}(98)}"): 1}}, r"nearest are 'm_\{f_\{0\}\(980\)\}'"),
    ]:
        with pytest.raises(gw.InvalidArgumentError, match=message):
            gw.from_sympy(page.model, **options)
    with pytest.raises(gw.InvalidArgumentError, match=r"^NumericalIntegral: "):
        gw.from_sympy(phasespace.PhaseSpaceFactorPWave(sp.Symbol("s"), 0.1, 0.2))
