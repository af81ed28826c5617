"""Predictions and simulations obey ``lag_by`` and ``periodic``."""

import itertools
from dataclasses import replace

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import stats

import bayestpp as bt
from bayestpp.inference.draws import Draws, complete
from bayestpp.results.hawkes_fit import HawkesFit

SEQUENCES, END, CUT, DECAY, BRANCHING = 60, 20.0, 22.0, 3.0, 0.8
ORIGIN = np.random.default_rng(0).uniform(0, 12, SEQUENCES)
COVARIATES = pd.DataFrame({"arm": np.arange(SEQUENCES) % 2})
RHYTHM = np.array([[1.0, 1.0, 1.0], [0.2, 2.4, 0.4]])
SHIFT = np.array([-0.3, 0.3, 0.25, -0.25])
TRUTH = {
    "baseline": np.array([0.3, 0.4]),
    "branching": np.array([[0, BRANCHING], [0, 0]]),
    "decay": np.full((2, 2), DECAY),
    "lag": np.full((2, 2), 2.0),
    "onset_width": np.zeros((2, 2)),
    "rhythm": RHYTHM,
    "lag_shift": np.broadcast_to(SHIFT, (2, 2, 4)),
}
MODEL = bt.DelayedHawkes(
    6, baseline="constant", exogenous=[0], lag_by={"arm": None, "period": [CUT]}, periodic={6: 3}
)


def lag_of(s, cause):
    return 2 * np.exp(SHIFT[s % 2] + SHIFT[2 + int(ORIGIN[s] + cause >= CUT)])


def rhythm(s, kind, time):
    return RHYTHM[kind, np.asarray((ORIGIN[s] + time) // 2 % 3, dtype=int)]


def expected_count(s, causes, low, high):
    """The effects of type 1 between two times."""
    grid = low + (high - low) * (np.arange(20_000) + 0.5) / 20_000
    shares = [
        oracle.delay_cdf(high - cause, DECAY, lag_of(s, cause), 0)
        - oracle.delay_cdf(low - cause, DECAY, lag_of(s, cause), 0)
        for cause in causes
    ]
    return 0.4 * rhythm(s, 1, grid).mean() * (high - low) + BRANCHING * sum(shares)


def doses(events, s):
    return events.time[slice(*events.offsets[0, s : s + 2])]


def known_fit(model, events, values):
    """A fit whose one draw is ``values``."""
    draw = {name: np.array(value)[None, None] for name, value in values.items()}
    model, draw["edge"] = model.resolve(events), draw["branching"] > 0
    posterior = complete(draw, model) | {"lag_shift": draw["lag_shift"]}
    return HawkesFit(model, model.prepare(events), "map", Draws(posterior))


@pytest.fixture(scope="module")
def fit():
    values = TRUTH | {"lag": np.ones((SEQUENCES, 2, 2))}
    rng, duration = np.random.default_rng(0), np.full(SEQUENCES, END)
    events = oracle.clusters(rng, values, duration, lambda s, _u, _v, t: lag_of(s, t), rhythm)
    return known_fit(MODEL, replace(events, origin=pd.Index(ORIGIN), covariates=COVARIATES), TRUTH)


def test_residuals_are_the_integrated_rate(fit):
    events, table = fit.events, fit.residuals()
    for s in range(4):
        times = events.time[slice(*events.offsets[1, s : s + 2])]
        expected = [
            expected_count(s, doses(events, s), *ends) for ends in itertools.pairwise(times)
        ]
        np.testing.assert_allclose(
            table["residual"][table["sequence"] == s][1:], expected, atol=1e-3
        )
    assert fit.residual_tests()["p_value"].min() > 0.01


def test_simulated_events_pass_only_under_their_own_model(fit):
    shape = {"sequences": 10 * SEQUENCES, "end": END, "origin": np.tile(ORIGIN, 10)}
    events = MODEL.simulate(TRUTH, **shape, covariates=pd.concat([COVARIATES] * 10), seed=0)
    assert fit.residual_tests(events)["p_value"].min() > 0.01
    for name in ("rhythm", "lag_shift"):
        wrong = known_fit(MODEL, events, TRUTH | {name: TRUTH[name][..., ::-1] ** 3})
        assert wrong.residual_tests()["p_value"].min() < 1e-3


def test_rates_and_parents_follow_each_causes_lag(fit):
    events = fit.events

    def parts(s, time):
        kernel = [oracle.delay_density(time - c, DECAY, lag_of(s, c), 0) for c in doses(events, s)]
        return np.r_[0.4 * rhythm(s, 1, time), BRANCHING * np.array(kernel)]

    rates = fit.rates(at=[7.3, 19.1], since_start=True)["rate"].sel(type=1)
    expected = [[parts(s, time).sum() for time in (7.3, 19.1)] for s in range(SEQUENCES)]
    np.testing.assert_allclose(rates, expected, rtol=1e-9)
    table = fit.attribute(least=0.01).query("cause == 'event'")
    assert len(table) > 200
    for row in table.itertuples():
        s, time, cause = row.sequence, row.time, row.parent_time
        own = parts(s, time - ORIGIN[s])
        position = np.abs(doses(events, s) + ORIGIN[s] - cause).argmin()
        assert row.probability == pytest.approx(own[1 + position] / own.sum())


def test_forecasts_match_their_expectation(fit):
    some, paths = fit.events.take(range(12)), 2000
    schedule = pd.DataFrame({"sequence": range(12), "time": ORIGIN[:12] + END + 0.1, "type": 0})
    table = fit.forecast(some, [2.5, 9], schedule=schedule, paths=paths).query("type == 1")
    expected = [
        expected_count(s, [*doses(some, s), END + 0.1], END, END + horizon)
        for s, horizon in table[["sequence", "horizon"]].itertuples(index=False)
    ]
    assert np.abs((table["count"] - expected) / np.sqrt(np.divide(expected, paths))).max() < 4
    waits = fit.predict_next(some, after="end", horizon=3.0)["probability"]
    expected = [expected_count(s, doses(some, s), END, END + 3) for s in range(12)]
    np.testing.assert_allclose(waits, -np.expm1(-np.array(expected)), atol=1e-3)


def test_an_added_event_acts_with_the_lag_of_its_period(fit):
    s = int(np.flatnonzero((ORIGIN < 1.5) & (np.arange(SEQUENCES) % 2 == 1))[0])
    for time in (CUT - 0.1, CUT + 0.1):
        add, horizon = {"time": time, "type": 0}, CUT + 3 - ORIGIN[s] - END
        table = fit.what_if(fit.events.take([s]), horizon, add=add, paths=4000).query("type == 1")
        share = oracle.delay_cdf(CUT + 3 - time, DECAY, lag_of(s, time - ORIGIN[s]), 0)
        assert table["difference"].item() == pytest.approx(BRANCHING * share, abs=0.06)


def test_sequence_lags_take_their_groups_factor():
    model = bt.DelayedHawkes(6, lags="sequence", baseline="constant", exogenous=[0], lag_by="arm")
    truth = {name: value for name, value in TRUTH.items() if name != "rhythm"}
    truth |= {"lag_sd": np.full((2, 2), 0.05), "lag_shift": TRUTH["lag_shift"][..., :2]}
    covariates = pd.concat([COVARIATES] * 3)
    events = model.simulate(
        truth, sequences=len(covariates), end=END, covariates=covariates, seed=0
    )
    fit = known_fit(model, events, truth)
    assert fit.residual_tests()["p_value"].min() > 0.01
    assert fit.predictive_check(replicas=40).query("type == 1")["p_value"].min() > 0.01
    # Lags of 1.5 and 2.7: only the first group's effects of a new dose come within 2.2.
    table = fit.what_if(events.take([0, 1]), 2.2, add={"time": END, "type": 0}, paths=2000)
    first = BRANCHING * oracle.delay_cdf(2.2, DECAY, 2 * np.exp(-0.3), 0)
    np.testing.assert_allclose(table.query("type == 1")["difference"], [first, 0], atol=0.08)


@pytest.mark.parametrize("kind", [bt.DelayedHawkes, bt.Mocha])
def test_a_simulated_rhythm_follows_the_wall_clock(kind):
    start = pd.Timestamp("2021-03-26 05:30", tz="Europe/Berlin")
    truth = {"baseline": 1.0, "branching": 0.0, "decay": 1.0, "rhythm": RHYTHM[1:]}
    truth |= {"trend": [[0.5, 1.5]], "knots": [0, 30]} | ({} if kind is bt.Mocha else {"lag": 0})
    events = kind(periodic={"day": 3}).simulate(
        truth, sequences=40, end=96, unit="h", origin=start, seed=0
    )
    moments = pd.date_range(start, periods=192, freq="30min")
    expected = 20 * RHYTHM[1, moments.hour // 8] * np.where(np.arange(192) < 60, 0.5, 1.5)
    counts = np.bincount((2 * events.time).astype(int), minlength=192)
    assert stats.chi2(192).sf(np.sum((counts - expected) ** 2 / expected)) > 0.001


def test_a_prior_has_shifts_and_a_rhythm(fit):
    prior = replace(MODEL, baseline="flexible").prior(fit.events.take(range(6)), draws=10, seed=0)
    assert prior.idata.posterior["rhythm"].shape[2:] == (2, 3)
    assert prior.predictive_check(replicas=10)["predicted"].notna().any()
    assert len(prior.root_causes()) == prior.events.counts.sum()
