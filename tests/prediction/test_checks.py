import arviz as az
import numpy as np
import oracle
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from truths import true_fit

import bayestpp as bt

CHAIN = {
    "baseline": np.array([0.3, 0.1, 0.1]),
    "branching": np.array([[0, 0.7, 0], [0, 0, 0.5], [0, 0, 0.2]]),
    "decay": np.full((3, 3), 3.0),
    "lag": np.full((3, 3), 1.5),
}
MODEL = bt.DelayedHawkes(4)
pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")


def test_residuals_equal_the_double_loop():
    truth = CHAIN | {"onset_width": 1.0}
    events = MODEL.simulate(truth, sequences=5, end=20, seed=0)
    table = true_fit(truth, events).residuals()
    for kind in range(3):
        found = table.loc[table["type"] == kind, "residual"]
        np.testing.assert_allclose(found, oracle.rescaled_gaps(truth, events, kind), atol=1e-9)


@pytest.mark.parametrize("ticks", [0.0, 1.0, (0.25, 1.0, 0.0)])
def test_residuals_pass_under_the_true_model_with_own_lags_and_levels(ticks):
    rng, truth = np.random.default_rng(0), CHAIN | {"lag_sd": 0.3, "lag": 3.0}
    level = rng.gamma(2, 1 / 2, (150, 3))
    model = bt.DelayedHawkes(30, lags="sequence")
    events = model.simulate(
        truth | {"level": level}, sequences=150, end=40, seed=rng, resolution=ticks
    )
    fit = true_fit(truth | {"level_sd": 0.5**0.5, "activity_sd": 1e-6}, events)
    assert fit.residual_tests()["p_value"].min() > 1e-3
    assert fit.residual_tests(events.split(20)[1])["p_value"].min() > 1e-3
    assert true_fit(CHAIN | {"lag": 3.0}, events).residual_tests()["p_value"].min() < 1e-4


@pytest.fixture(scope="module")
def events():
    return MODEL.simulate(CHAIN, sequences=200, end=40, seed=0)


def test_a_lag_free_fit_fails_the_checks_that_a_delayed_one_passes(events):
    good, bad = (
        bt.DelayedHawkes(4, lags=lags).fit(
            events, seed=0, progress=False, chains=1, draws=50, warmup=30
        )
        for lags in ("shared", "none")
    )
    assert good.residual_tests()["p_value"].min() > 0.01
    worst = bad.residual_tests().loc[1]
    assert worst["p_value"] < 1e-6
    assert (worst["excess_after"], worst["excess_gap"]) == (0, pytest.approx(1.7, abs=0.3))
    assert good.predictive_check()["p_value"].min() > 0.02
    assert bad.predictive_check(replicas=400)["p_value"].min() < 0.02


@pytest.mark.parametrize("ticks", [0.0, 1.0, (0.25, 1.0, 0.0)])
def test_the_tests_keep_their_level(ticks):
    truth = CHAIN | {"lag": 2.5}
    draw = lambda seed: MODEL.simulate(truth, sequences=60, end=40, seed=seed, resolution=ticks)  # noqa: E731
    fit = true_fit(truth, draw(0), max_lag=4)
    tests = pd.concat([fit.residual_tests(draw(seed), seed=seed) for seed in range(40)])
    for name in ("p_value", "distance_p", "excess_p"):
        assert (tests[name] < 0.1).mean() < 0.1 + 3.5 * 0.3 / np.sqrt(120)


def test_residuals_run_only_over_the_time_at_risk():
    truth = {"baseline": [0.5, 2.0], "branching": [[0, 0], [0, 0]], "decay": 1.0, "lag": 1.0}
    spells = pd.DataFrame({"type": "b", "start": [1, 5.0], "end": [2, 6.5]})
    rows = [(1.5, "b"), (3.0, "a"), (6.0, "b")]
    events = oracle.make_events(rows, start=0, end=9, resolution=0, at_risk=spells)
    np.testing.assert_allclose(true_fit(truth, events).residuals()["residual"], [1, 1.5, 3])


def test_replicas_have_the_statistics_of_a_poisson_process():
    truth = {"baseline": [0.5, 2.0], "branching": np.zeros((2, 2)), "decay": 1.0, "lag": 0.0}
    events = MODEL.simulate(truth, sequences=20, end=400, seed=0)
    table = true_fit(truth, events).predictive_check()
    rates = np.array(truth["baseline"])
    expected = [8000 * rates, np.sqrt(380 * rates), np.log(2) / rates, np.log(2) / rates[::-1]]
    np.testing.assert_allclose(table["predicted"], np.concatenate(expected), rtol=0.09)
    assert table.loc[:1, "observed"].tolist() == events.counts.tolist()


@pytest.mark.parametrize("kind", [bt.DelayedHawkes, bt.Mocha])
def test_the_prior_check_follows_the_priors(events, kind):
    events = events.take(range(20))
    tight = {"baseline": dist.Delta(torch.tensor(0.01))}
    table = (
        kind(graph=[], baseline="constant", priors=tight).prior(events, seed=0).predictive_check()
    )
    counts = table[table["statistic"] == "count"]
    np.testing.assert_allclose(counts["predicted"], 8, atol=1.5)
    assert (counts["p_value"] < 0.03).all()


def test_the_later_part_of_a_split_is_scored_given_the_earlier(events):
    fit = true_fit(CHAIN | {"level_sd": 0.7, "activity_sd": 0.5}, events)
    before, after = (fit.log_likelihood(part) for part in events.split(25))
    pd.testing.assert_frame_equal(before + after, fit.log_likelihood(events))


@pytest.mark.filterwarnings("ignore:Estimated shape", "ignore::RuntimeWarning")
def test_arviz_compares_lag_families():
    truth = {
        "baseline": [0.2, 0.05],
        "branching": [[0, 0.9], [0, 0]],
        "decay": 6,
        "lag": 2,
        "lag_sd": 0.3,
    }
    events = bt.DelayedHawkes(8, lags="sequence").simulate(truth, sequences=50, end=30, seed=0)
    settings = {"lags": "sequence", "graph": [(0, 1)], "baseline": "constant", "onset": "sharp"}
    fits = {
        family: bt.DelayedHawkes(8, lag_family=family, **settings)
        .fit(events, seed=0, progress=False, chains=2, draws=100, warmup=50)
        .idata
        for family in ("exponential", "normal")
    }
    table = az.compare(fits)
    assert table.index[0] == "normal"
    assert abs(table["elpd_diff"].iloc[1]) > 4 * table["dse"].iloc[1]


def test_an_event_that_comes_once_on_a_coarse_clock_has_its_hazard():
    times = np.floor(np.random.default_rng(0).exponential(1 / 0.6, 3000))
    frame = pd.DataFrame({"sequence": range(3000), "time": times, "type": "r"})
    events = bt.Events.from_frame(frame, start=0, end=40, resolution=1, once=["r"])
    hazard = events.counts[0] / (events.intervals.high - events.intervals.low).sum()
    assert hazard == pytest.approx(0.6, rel=0.08)
    truth = {"baseline": [0.6], "branching": [[0]], "decay": 1.0, "lag": 1.0}
    assert true_fit(truth, events).residual_tests()["p_value"].min() > 0.01
