"""The model as a description, and as a Pyro program."""

import numpy as np
import oracle
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from scipy import stats

import bayestpp as bt

PARAMETERS = {"baseline": [0.3, 0.1], "branching": [[0, 0.6], [0, 0]], "decay": 2.0, "lag": 1.5}


@pytest.fixture(scope="module")
def events():
    return bt.DelayedHawkes().simulate(PARAMETERS, types=["a", "b"], sequences=20, end=30, seed=0)


def site_values(trace):
    return {name: site["value"] for name, site in trace.nodes.items() if site["type"] == "sample"}


@pytest.mark.parametrize(
    "settings",
    [{}, {"lags": "none"}, {"onset": "sharp", "baseline": "constant"}, {"graph": [("a", "b")]}],
)
def test_the_observed_site_is_the_likelihood(events, settings):
    model = bt.DelayedHawkes(
        3, priors={"inclusion": dist.Beta(9.0, 1.0)} if "graph" not in settings else {}, **settings
    )
    pyro.set_rng_seed(0)
    trace = poutine.trace(model).get_trace(events)
    names = ["baseline", "branching", "decay", "lag", "onset_width", "level", "trend"]
    values = {
        name: value.numpy()
        for name, value in site_values(trace).items()
        if name in [*names, "edge"]
    }
    values["branching"] = values["branching"] * values.pop("edge")
    values["knots"] = model.resolve(events).knots or [0.0]
    trace.compute_log_prob()
    np.testing.assert_allclose(
        trace.nodes["events"]["log_prob"], oracle.log_likelihood(values, events), atol=1e-9
    )


def test_conditioning_sets_the_parameters(events):
    model = bt.DelayedHawkes(3, onset="sharp", baseline="constant", graph=[("a", "b")])
    data = {
        name: torch.tensor(value).double().expand((2,) if name == "baseline" else (2, 2))
        for name, value in PARAMETERS.items()
    }
    site = poutine.trace(poutine.condition(model, data)).get_trace(events).nodes["events"]
    assert site["fn"].log_prob(site["value"]).sum().item() == pytest.approx(
        model.log_likelihood(PARAMETERS, events)
    )


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_draws_from_the_priors(events, parallel):
    pyro.set_rng_seed(0)
    model = bt.DelayedHawkes(3, priors={"lag": dist.Normal(0.5, 2.0)})
    draws = Predictive(model, num_samples=150, parallel=parallel)(events)
    assert (
        stats.kstest(draws["lag"].ravel(), stats.truncnorm(-0.25, 1.25, 0.5, 2).cdf).pvalue > 1e-3
    )
    assert (draws["onset_width"].ravel() <= 2 * draws["lag"].ravel()).all()
    assert draws["level"].shape[-2:] == (20, 2)


def test_the_process_scores_its_own_samples():
    events = oracle.make_events([(-1.0, "a"), (5.0, "b")], start=0, end=10)
    values = {"baseline": [1e-9, 1e-9], "branching": [[0, 400.0], [0, 0]], "decay": 1.0, "lag": 3.0}
    model = bt.DelayedHawkes(4, onset="sharp", baseline="constant", graph=[("a", "b")])
    data = {
        name: torch.tensor(np.broadcast_to(value, (2,) if name == "baseline" else (2, 2)))
        for name, value in values.items()
    }
    pyro.set_rng_seed(0)
    site = poutine.trace(poutine.condition(model, data)).get_trace(events).nodes["events"]
    table = site["fn"].sample()
    # Every event is a pending effect of the cause before the window.
    assert len(table) == pytest.approx(400, abs=4.5 * 20)
    assert stats.kstest(table[:, 1] - 2, "expon").pvalue > 1e-3
    rows = [(-1.0, "a"), *((t, "b") for t in table[:, 1].tolist())]
    expected = oracle.log_likelihood(
        values, oracle.make_events(rows, start=0, end=10, resolution=0)
    )
    np.testing.assert_allclose(site["fn"].log_prob(table), expected)


def test_a_stock_autoguide_learns_a_smooth_lag():
    truth = PARAMETERS | {"onset_width": 1.0}
    events = bt.DelayedHawkes().simulate(truth, sequences=100, end=30, seed=0)
    priors = {"lag": dist.Normal(1.2, 0.3), "onset_width": dist.Delta(torch.tensor(1.0))}
    model = bt.DelayedHawkes(3, graph=[(0, 1)], baseline="constant", priors=priors)
    pyro.set_rng_seed(0)
    with pyro.get_param_store().scope():
        guide = AutoNormal(model, init_scale=0.02)
        svi = SVI(
            model,
            guide,
            pyro.optim.Adam({"lr": 0.03}),
            Trace_ELBO(num_particles=2, vectorize_particles=True, max_plate_nesting=1),
        )
        for _ in range(250):
            svi.step(events)
        assert guide.median(events)["lag"][0, 1].item() == pytest.approx(1.5, abs=0.15)


def test_default_priors_scale_with_the_data(events):
    frame = events.to_frame().assign(time=lambda rows: rows["time"] * 3600)
    slow = bt.Events.from_frame(frame, start=0, end=30 * 3600)
    model = bt.DelayedHawkes()
    for name, power in {"baseline": -1, "branching": 0, "decay": -1, "lag": 1}.items():
        torch.testing.assert_close(
            model.priors_for(slow)[name].mean, model.priors_for(events)[name].mean * 3600.0**power
        )
    np.testing.assert_allclose(
        model.resolve(slow).knots, np.multiply(model.resolve(events).knots, 3600)
    )


def test_knots_follow_detail_that_repeats_but_not_clusters():
    spiky = {
        "baseline": 1.0,
        "branching": 0,
        "decay": 1,
        "lag": 0,
        "trend": [np.random.default_rng(0).gamma(1, size=150)],
    }
    bursty = {"baseline": 0.2, "branching": 0.8, "decay": 50, "lag": 0}
    model = bt.DelayedHawkes()
    steps = [
        len(model.resolve(model.simulate(values, sequences=200, end=100, seed=0)).knots)
        for values in (spiky, bursty)
    ]
    assert steps[0] >= 256
    assert steps[1] <= 32


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lags": "all"}, "lags must be one of 'shared'"),
        ({"onset": "soft"}, "onset must be one of 'smooth', 'sharp'"),
        ({"max_lag": -1}, "max_lag must be a positive"),
        ({"max_lag": float("nan")}, "max_lag must be a positive"),
        ({"knots": [1, 2]}, "rise from 0"),
        ({"graph": ["a", "b"]}, "graph must list"),
        ({"graph": [("a", "b")], "forbid": [("a", "b")]}, "both graph and forbid"),
        ({"priors": {"beta": dist.Gamma(1.0, 1.0)}}, "'beta' is not a prior's name.*decay"),
        ({"priors": {"decay": 2.0}}, "must be a Pyro distribution"),
        ({"lags": "none", "priors": {"lag": dist.Gamma(1.0, 1.0)}}, "does not apply"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises(ValueError, match=message):
        bt.DelayedHawkes(**settings)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"graph": [("a", "z")]}, {}, "graph: type 'z' is unknown.*'a', 'b'"),
        ({"priors": {"decay": dist.Gamma(torch.ones(3), 1.0)}}, {}, r"decay.*shape \(2, 2\)"),
        ({"priors": {"lag": dist.Normal(50.0, 1.0)}}, {}, "between 0 and 3"),
        ({}, {"method": "em"}, "method must be one of 'mcmc'"),
        ({}, {"method": "map", "chains": 2}, "no option 'chains'"),
        ({}, {"draws": 0}, "draws must be a whole number"),
    ],
)
def test_bad_fits_are_refused_before_any_work(events, settings, options, message):
    with pytest.raises(ValueError, match=message):
        bt.DelayedHawkes(3, **settings).fit(events, **options)


def test_a_frame_is_not_events():
    with pytest.raises(TypeError, match="from_frame"):
        bt.DelayedHawkes().fit(pd.DataFrame())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"decay": -1}, "'decay'.*not negative"),
        ({"decay": 0}, "'decay'.*positive"),
        ({"lag": -1}, "'lag'.*not negative"),
        ({"baseline": [np.nan, 1]}, "'baseline'.*finite"),
        ({"branching": np.zeros((2, 3))}, r"'branching'.*shape \(2, 2\)"),
        ({"alpha": 1}, "'alpha' is unknown.*branching"),
    ],
)
def test_bad_parameters_are_named(events, change, message):
    with pytest.raises(ValueError, match=message):
        bt.DelayedHawkes().log_likelihood(PARAMETERS | change, events)
    with pytest.raises(ValueError, match=message):
        bt.DelayedHawkes().simulate(PARAMETERS | change, types=2, end=1)
