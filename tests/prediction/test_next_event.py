import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from truths import true_fit

import bayestpp as bt

CHAIN = {
    "baseline": [0.3, 0.1, 0.1],
    "branching": [[0, 0.7, 0], [0, 0, 0.5], [0, 0, 0.2]],
    "decay": 3.0,
    "lag": 1.5,
}
VARYING = CHAIN | {"lag_sd": 0.3, "level_sd": 0.5, "activity_sd": 0.5}


def varying_events(sequences, end, seed, **keywords):
    rng = np.random.default_rng(seed)
    shared = np.exp(0.5 * rng.standard_normal((sequences, 1)) - 0.125)
    truth = VARYING | {"level": shared * rng.gamma(4, 1 / 4, (sequences, 3))}
    model = bt.DelayedHawkes(30, lags="sequence")
    return model.simulate(truth, sequences=sequences, end=end, seed=rng, **keywords)


def hazards(truth, past, now, waits):
    """Each type's integrated rate over some waits, with no event in between."""
    total = np.outer(waits, truth["baseline"])
    for time, source in past:
        for target, branching in enumerate(truth["branching"][source]):
            kernel = truth["decay"], truth["lag"], truth.get("onset_width", 0.0)
            mass = [oracle.delay_cdf(now + wait - time, *kernel) for wait in waits]
            total[:, target] += branching * (np.array(mass) - mass[0])
    return total


@pytest.mark.parametrize(
    "truth",
    [
        CHAIN,
        CHAIN | {"onset_width": 2.0},
        CHAIN | {"baseline": [0.01, 0.002, 0.003], "lag": 20.0, "decay": 10.0},
    ],
)
def test_the_next_event_equals_dense_quadrature(truth):
    rows = [(0.5, 0), (0.9, 0), (2.3, 1), (2.4, 2)]
    events = oracle.make_events(rows, start=0, end=3, resolution=0)
    table = true_fit(truth, events).predict_next(horizon=5000)
    waits = np.concatenate([np.linspace(0, 25, 5001), np.linspace(25, 1500, 2001)[1:]])
    for count, row in enumerate(table.itertuples(), 1):
        total = hazards(truth, rows[:count], row.time, waits)
        survival = np.exp(-total.sum(axis=1))
        assert row.wait == pytest.approx(integrate.trapezoid(survival, waits), rel=0.01)
        reached = np.interp([row.wait_low, row.wait_median, row.wait_high], waits, 1 - survival)
        np.testing.assert_allclose(reached, [0.05, 0.5, 0.95], atol=0.01)
        chances = (survival[1:] + survival[:-1]) / 2 @ np.diff(total, axis=0)
        np.testing.assert_allclose([row.p_0, row.p_1, row.p_2], chances, atol=0.005)
    assert table["observed_wait"].tolist() == pytest.approx([0.4, 1.4, 0.1, np.nan], nan_ok=True)


def test_a_rare_poisson_process_has_a_gap_near_its_mean():
    model = bt.DelayedHawkes()
    truth = {"baseline": 1e-4, "branching": 0.0, "decay": 1.0, "lag": 0.0}
    events = model.simulate(truth, sequences=1, end=4e6, seed=0)
    row = model.fit(events, "map", seed=0, progress=False).predict_next(after="end").iloc[0]
    assert row["wait"] == pytest.approx(10_000, rel=0.25)
    assert row["next_time"] == pytest.approx(4e6 + row["wait"])


def test_on_a_clock_the_wait_is_geometric():
    truth = {"baseline": [0.3], "branching": [[0]], "decay": 1.0, "lag": 1.0}
    events = oracle.make_events([(2, "a"), (5, "a")], start=0, end=9, resolution=1)
    fit, law = true_fit(truth, events), stats.geom(1 - np.exp(-0.3))
    for after, first in (("events", 0), ("end", -1)):
        row = fit.predict_next(after=after).iloc[-1]
        expected = [law.mean(), *law.ppf([0.05, 0.5, 0.95])]
        found = row[["wait", "wait_low", "wait_median", "wait_high"]].to_numpy(float)
        np.testing.assert_allclose(found - first, expected, atol=1e-4)


def test_a_chosen_type_counts_the_events_in_between():
    """No B comes within t if no A in (0, t) has a child by then."""
    truth = {"baseline": [0.5, 0.05], "branching": [[0, 0.8], [0, 0]], "decay": 3.0, "lag": 1.5}
    events = oracle.make_events([(9.0, "a")], start=0, end=10, types=["a", "b"])
    row = true_fit(truth, events).predict_next(type="b", after="end", paths=40_000).iloc[0]
    waits = np.linspace(0, 80, 4001)
    reached = np.array([oracle.delay_cdf(wait, 3.0, 1.5, 0) for wait in waits])
    relayed = 0.5 * integrate.cumulative_trapezoid(1 - np.exp(-0.8 * reached), waits, initial=0)
    survival = np.exp(-hazards(truth, [(9.0, 0)], 10, waits)[:, 1] - relayed)
    assert row["wait"] == pytest.approx(integrate.trapezoid(survival, waits), abs=4 * 3.3 / 200)
    assert np.interp(row["wait_high"], waits, survival) == pytest.approx(0.05, abs=0.005)


def test_a_level_is_learned_from_the_past_as_by_quadrature():
    truth = {"baseline": [0.5, 0.2], "branching": np.zeros((2, 2)), "decay": 1.0, "lag": 1.0}
    truth |= {"level_sd": 0.5, "activity_sd": 0.8}
    rows = [(0, time, "a") for time in np.linspace(0.2, 5.8, 12)] + [(0, 3.3, "b"), (1, 1.0, "b")]
    events = oracle.make_events(rows, start=0, end=6, resolution=0)
    rates = true_fit(truth, events).rates(at=6.0)["rate"].values[:, 0]
    activity = np.linspace(-6, 6, 601)
    means = np.exp(0.8 * activity - 0.32)[:, None] * truth["baseline"]
    for counts, found in zip(np.array([[12, 1], [0, 1]]), rates, strict=True):
        weight = stats.nbinom.pmf(counts, 4, 4 / (4 + 6 * means)).prod(axis=1) * stats.norm.pdf(
            activity
        )
        expected = weight @ (means * (4 + counts) / (4 + 6 * means)) / weight.sum()
        np.testing.assert_allclose(found, expected, rtol=0.005)


@pytest.fixture(scope="module")
def varying():
    return true_fit(VARYING, varying_events(150, 40, seed=0))


def test_intervals_and_types_are_calibrated_with_own_lags_and_levels(varying):
    table = varying.predict_next().query("time < 15").dropna(subset="observed_wait")
    covered = table["observed_wait"].between(table["wait_low"], table["wait_high"])
    assert covered.mean() == pytest.approx(0.9, abs=4 * 0.3 / np.sqrt(len(table)))
    oracle.assert_calibrated(table["p_1"], table["observed_type"] == 1)


def test_a_lag_is_learned_from_the_past_as_by_quadrature():
    truth = {"baseline": [0.2, 0.05], "branching": [[0, 0.9], [0, 0]], "decay": 3.0, "lag": 2.0}
    truth |= {"onset_width": 0.5}
    rows = [(1.0, 0), (3.7, 1), (5.0, 0), (7.8, 1), (10.0, 0)]
    events = oracle.make_events(rows, start=0, end=10, resolution=0)
    lags, waits = np.linspace(0.3, 4, 75), np.linspace(0, 6, 301)
    logs = [oracle.log_likelihood(truth | {"lag": lag}, events)[0] for lag in lags]
    weight = np.exp(logs) * stats.norm.pdf(lags, 2, 0.5)
    curves = [np.exp(-hazards(truth | {"lag": lag}, rows, 10, waits)[:, 1]) for lag in lags]
    survival = weight @ curves / weight.sum()
    fit = true_fit(truth | {"lag_sd": 0.5}, events, exogenous=[0])
    row = fit.predict_next(after="end", interval=0.4).iloc[0]
    found = np.interp(row[["wait_low", "wait_median"]].to_numpy(float), waits, survival)
    np.testing.assert_allclose(found, [0.7, 0.5], atol=0.02)


@settings(max_examples=8)
@given(st.integers(0, 2**31), st.sampled_from([0.0, 0.25]))
def test_later_events_change_no_prediction_or_rate(varying, seed, tick):
    events = varying_events(1, 30, seed, resolution=tick)
    before = events.split(20.0)[0]
    whole, part = varying.predict_next(events), varying.predict_next(before)
    columns = ["wait", "wait_low", "wait_high", "p_1"]
    np.testing.assert_allclose(whole[columns][: len(part)], part[columns], rtol=1e-9)
    rates = [varying.rates(each, at=[7.1, 19.6])["rate"] for each in (events, before)]
    np.testing.assert_allclose(*rates, rtol=1e-9)


def test_a_type_that_cannot_occur_is_never_predicted():
    truth = {"baseline": [0.5, 0.2, 0.1], "branching": np.zeros((3, 3)), "decay": 1.0, "lag": 1.0}
    spell = pd.DataFrame({"type": ["b"], "start": [2.0], "end": [4.0]})
    rows = [(1.0, "a"), (3.0, "a"), (4.0, "b"), (5.0, "c")]
    events = oracle.make_events(rows, start=0, end=6, resolution=0, at_risk=spell, once=["c"])
    fit = true_fit(truth, events)
    np.testing.assert_allclose(1 / fit.predict_next()["wait"], [0.6, 0.8, 0.6, 0.5], rtol=1e-4)
    assert fit.predict_next(type="b")["probability"].round(3).tolist() == [0, 1, 0, 0]


def test_later_exogenous_events_count_only_if_they_were_scheduled():
    truth = {"baseline": [1, 0.01], "branching": [[0, 3.0], [0, 0]], "decay": 5.0, "lag": 0.1}
    rows = [(1.0, "relief"), (2.0, "dose")]
    fit = true_fit(truth, oracle.make_events(rows, start=0, end=6), exogenous=["dose"])
    assert fit.predict_next(horizon=1e4).loc[0, "wait"] == pytest.approx(100, rel=1e-3)
    assert fit.predict_next(scheduled=True).loc[0, "wait_median"] == pytest.approx(1.15, abs=0.01)
    with pytest.raises(ValueError, match="is exogenous"):
        fit.predict_next(type="dose")


def test_dates_come_back_as_dates_and_scores_follow_the_table():
    frame = bt.DelayedHawkes().simulate(CHAIN, sequences=3, end=30, seed=0).to_frame()
    frame["time"] = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(frame["time"], unit="h")
    fit = true_fit(CHAIN, bt.Events.from_frame(frame, unit="h"))
    table, scores = fit.predict_next(), fit.score_next()
    hours = (table["next_time"] - table["time"]) / pd.Timedelta("1h")
    np.testing.assert_allclose(hours, table["wait"], atol=1e-6)
    gaps = frame.groupby("sequence")["time"].diff(-1) / pd.Timedelta("-1h")
    assert scores["rmse"] == pytest.approx(np.sqrt(((table["wait"] - gaps) ** 2).mean()))
    later = frame.groupby("sequence")["type"].shift(-1)
    assert scores["accuracy"] == pytest.approx((table["next_type"] == later).sum() / later.count())
    assert fit.predict_next(horizon="30min").equals(fit.predict_next(horizon=0.5))


def test_a_horizon_from_the_windows_end_holds_whole_ticks_of_any_clock():
    truth = {"baseline": [0.5, 0.3], "branching": np.zeros((2, 2)), "decay": 1.0, "lag": 1.0}
    events = oracle.make_events([(2.3, "a"), (5, "b")], start=0, end=9, resolution={"a": 0, "b": 1})
    fit = true_fit(truth, events)
    row = fit.predict_next(after="end", type="b", horizon=1).iloc[0]
    assert row["probability"] == pytest.approx(1 - np.exp(-0.3))
    row = fit.predict_next(after="end").iloc[0]
    assert row["wait"] == pytest.approx(
        np.exp(-0.3) * -np.expm1(-0.5) / 0.5 / -np.expm1(-0.8), rel=0.03
    )
