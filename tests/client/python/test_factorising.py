"""What a user sees of sums that the server reduces to small matrices."""

import numpy as np
import pytest

import gradwire as gw

s = gw.column("s")
SS = np.random.default_rng(3).uniform(0.5, 3.0, 200_000)
POLES = {"rho": (0.775, 0.15), "f2": (1.275, 0.19), "f0": (1.5, 0.11)}
COUPLINGS = {"rho": 1 + 0.5j, "f2": -0.3 + 0.8j, "f0": 0.4 - 0.2j}


def intensity(floating=None):
    amplitude = 0
    for name, (start, width) in POLES.items():
        mass = gw.parameter(f"{name}_mass", start, fixed=name != floating)
        c = COUPLINGS[name]
        c = gw.complex(gw.parameter(f"{name}_re", c.real), gw.parameter(f"{name}_im", c.imag))
        amplitude += c / (mass**2 - s - 1j * mass * width)
    return gw.norm_sqr(amplitude)


def exact_sum(**masses):
    amplitude = 0
    for name, (start, width) in POLES.items():
        mass = masses.get(name, start)
        amplitude += COUPLINGS[name] / (mass**2 - SS - 1j * mass * width)
    return np.sum(np.abs(amplitude) ** 2)


def test_factorised_sum_stores_no_columns_and_follows_a_fixed_mass(start_server):
    with gw.connect(start_server("--backend=cpu").address) as client:
        kernel, mc = client.compile(intensity()), client.upload({"s": SS})
        assert kernel.sum(mc, gradient=True).value == pytest.approx(exact_sum(), rel=1e-12)
        moved = kernel.sum(mc, {"f2_mass": 1.3}, gradient=True)
        assert moved.value == pytest.approx(exact_sum(f2=1.3), rel=1e-12)
        assert client.status().memory.stored_column_bytes < SS.nbytes / 100

        kernel.sum(mc, gradient=True, log=True)  # A logarithm needs each event's amplitudes.
        assert client.status().memory.stored_column_bytes > SS.nbytes


def test_explain_names_the_mass_that_keeps_a_sum_from_factorising(client):
    events = client.upload({"s": SS[:100]})

    def obstacles(floating):
        plan = client.likelihood(intensity(floating), events, events).explain().normalisation.plan
        return [name for name in POLES if f"{name}_mass" in plan]

    assert obstacles(None) == []
    assert obstacles("f2") == ["f2"]


def test_likelihood_explains_each_of_its_sums(client):
    events = client.upload({"s": SS[:100]})
    nll = client.likelihood(intensity(), data=events, mc=events)
    explanation = nll.explain()
    assert explanation.data == nll.kernel.explain(summand="log", gradient=True)
    assert explanation.normalisation == nll.kernel.explain(summand="value", gradient=True)
    assert explanation.data.plan != explanation.normalisation.plan
    assert explanation.data.plan.rstrip() in str(explanation)
    assert explanation.normalisation.plan.rstrip() in str(explanation)
    assert nll.explain(hessian=True).data == nll.kernel.explain(summand="log", hessian=True)

    alone = client.likelihood(intensity(), data=events).explain()
    assert alone.normalisation is None
    assert "The normalisation" not in str(alone)


def test_explain_counts_the_points_that_fell_back(start_server):
    server = start_server("--backend=cpu")
    with gw.connect(server.address) as client:
        model = (s - gw.parameter("ratio", 0.0) * gw.column("t")) ** 2
        kernel, events = client.compile(model), client.upload({"s": SS + 1e6, "t": SS[::-1] + 1e6})
        assert "so far" not in kernel.explain(summand="value").plan
        found = kernel.sum(events, [[0.0], [1.0], [2.0]]).value
        assert found[1] == pytest.approx(np.sum(((SS + 1e6) - (SS[::-1] + 1e6)) ** 2), rel=1e-12)
        plan = kernel.explain(summand="value").plan
        assert "so far, 1 of 3 points were run again as written" in plan
