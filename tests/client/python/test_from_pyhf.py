"""HistFactory workspaces, against pyhf."""

import json

import numpy as np
import pyhf
import pytest
from pytest import approx

import gradwire as gw
from workspaces import workspace

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Of pyhf's own dependencies.


def sample_of(spec, channel, sample):
    return spec["channels"][channel]["samples"][sample]


def awkward():
    """Shared and unconstrained bins, empty bins, channels out of order, and settings."""
    spec = workspace(2, channels=3, bins=4, systematics=3)
    sample_of(spec, 2, 1)["modifiers"][0]["name"] = "stat0"
    for channel in 0, 2:
        extra = {"name": "stat0", "type": "staterror", "data": [0.3, 0.1, 0.0, 0.2]}
        sample_of(spec, channel, 0)["modifiers"].append(extra)
    sample_of(spec, 1, 1)["modifiers"][0]["data"][2] = 0.0
    sample_of(spec, 1, 2)["modifiers"][0]["data"][1] = 0.0
    sample_of(spec, 1, 0)["modifiers"].append({"name": "free", "type": "shapefactor", "data": None})
    spec["observations"][0]["data"][3] = 0
    spec["observations"][1]["data"][0] = 250.5
    spec["channels"].reverse()
    settings = [
        {"name": "mu", "inits": [2.0], "bounds": [[-3, 7]]},
        {"name": "pull0", "fixed": True, "inits": [0.4]},
        {"name": "pull1", "auxdata": [0.5]},
        {"name": "shape2", "auxdata": [90, 100, 110, 95], "factors": [100, 105, 100, 100]},
        *spec["measurements"][0]["config"]["parameters"],
    ]
    spec["measurements"].append({"name": "second", "config": {"poi": "mu", "parameters": settings}})
    return spec


@pytest.mark.parametrize("measurement", ["first", "second"])
def test_the_parameters_and_the_value_are_pyhfs(client, tmp_path, measurement):
    peer = pyhf.Workspace(awkward())
    model = peer.model(measurement_name=measurement)
    (tmp_path / "workspace.json").write_text(json.dumps(awkward()), "utf-8-sig")
    nll = gw.from_pyhf(client, tmp_path / "workspace.json", measurement=measurement)
    config = model.config
    suggested = (
        config.suggested_init(),
        map(tuple, config.suggested_bounds()),
        config.suggested_fixed(),
    )
    assert {p.name: (p.value, p.bounds, p.fixed) for p in nll.parameters} == dict(
        zip(config.par_names, zip(*suggested, strict=True), strict=True)
    )
    spread = [1.5 if name.startswith("pull") else 0.1 for name in config.par_names]
    for point in np.random.default_rng(0).normal(config.suggested_init(), spread, (8, len(spread))):
        right = -model.logpdf(point, peer.data(model))[0]
        assert nll(dict(zip(config.par_names, point, strict=True))) == approx(right, rel=1e-11)


def test_the_fit_and_its_errors_are_pyhfs(client):
    peer = pyhf.Workspace(workspace(1, channels=2, bins=3, systematics=3))
    model, result = peer.model(), gw.fit(gw.from_pyhf(client, peer))
    optimiser = pyhf.optimize.minuit_optimizer(tolerance=1e-3, strategy=2)
    pyhf.set_backend("numpy", optimiser)
    fitted = pyhf.infer.mle.fit(peer.data(model), model, return_uncertainties=True)
    assert result.valid
    for name, (value, error) in zip(model.config.par_names, fitted, strict=True):
        assert result.values[name] == approx(value, abs=0.02 * error)
        assert result.errors[name] == approx(error, rel=0.02)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda s: sample_of(s, 0, 0)["modifiers"][0].update(type="purefunc"),
            "sample 'signal'.*'purefunc'",
        ),
        (lambda s: sample_of(s, 0, 0).update(scale=2), "'scale' is no key"),
        (lambda s: sample_of(s, 1, 1)["data"].pop(), "channel 'channel1'.*list of 3 finite"),
        (
            lambda s: sample_of(s, 0, 0)["modifiers"][0].update(name="stat0"),
            "cannot share its name",
        ),
        (lambda s: s["observations"].pop(), "'channel1': it has no observation"),
        (
            lambda s: s["measurements"][0]["config"]["parameters"].clear(),
            "parameter 'lumi'.*must give",
        ),
        (lambda s: s.update(version="2.0.0"), "version is '2.0.0'"),
        (lambda s: s.pop("measurements"), "'measurements' is missing"),
    ],
)
def test_anything_else_is_refused_by_name(client, edit, message):
    edit(spec := workspace(1, channels=2, bins=3, systematics=3))
    with pytest.raises(gw.InvalidArgumentError, match=message):
        gw.from_pyhf(client, spec)
