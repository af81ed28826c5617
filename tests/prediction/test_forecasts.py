import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import stats
from truths import true_fit

import bayestpp as bt

TYPES = ["dose", "relief", "sleep"]
CHAIN = {
    "baseline": [0.3, 0.1, 0.1],
    "branching": [[0, 0.7, 0], [0, 0, 0.5], [0, 0, 0]],
    "decay": 2.0,
    "lag": 2.0,
}
PATHS = 20_000


def history(*rows, **keywords):
    return oracle.make_events(
        list(rows), start=0, end=10, types=TYPES, **{"resolution": 0} | keywords
    )


def reached(wait):
    return oracle.delay_cdf(wait, 2.0, 2.0, 0)


def assert_mean(found, expected, variance=None):
    variance = 2 * np.asarray(expected) if variance is None else variance
    assert (np.abs(np.asarray(found) - expected) <= 4.5 * np.sqrt(variance / PATHS) + 1e-9).all()


def test_a_forecast_includes_the_pending_effect():
    events = history((9.0, "dose"), (15 / 2, "dose"))
    table = (
        true_fit(CHAIN, events).forecast(events, [1.5, 1], paths=PATHS).query("type == 'relief'")
    )
    pending = [reached(1 + h) + reached(2.5 + h) - reached(2.5) for h in (1, 1.5)]
    law = stats.poisson(0.1 * table["horizon"] + 0.7 * np.array(pending))
    assert_mean(table["count"], law.mean())
    assert_mean(table["probability"], law.sf(0))
    assert table["count_high"].tolist() == law.ppf(0.95).tolist()


def test_a_long_forecast_has_the_stationary_rates():
    truth = CHAIN | {"branching": [[0.2, 0.7, 0], [0, 0, 0.5], [0.3, 0, 0]], "onset_width": 1.0}
    table = true_fit(truth, history((9.0, "dose"))).forecast(None, [100, 150], paths=4000)
    rates = np.linalg.solve(np.eye(3) - np.transpose(truth["branching"]), truth["baseline"])
    added = np.diff(table["count"].to_numpy().reshape(2, 3), axis=0)[0]
    np.testing.assert_allclose(added, 50 * rates, atol=4.5 * np.sqrt(4 * 50 * rates.max() / 4000))


def test_intervals_cover_with_own_lags_and_levels():
    rng, truth = np.random.default_rng(0), CHAIN | {"lag_sd": 0.4}
    level = rng.gamma(2, 1 / 2, (600, 3))
    model = bt.DelayedHawkes(30, lags="sequence")
    events = model.simulate(truth | {"level": level}, sequences=600, end=40, seed=rng)
    before, after = events.split(30)
    fit = true_fit(truth | {"level_sd": 0.5**0.5, "activity_sd": 1e-6}, before)
    futures = fit.futures(before, 10, paths=99)
    counts = futures.groupby(["type", "sequence", "path"]).size()
    counts = counts.reindex(
        pd.MultiIndex.from_product([range(3), range(600), range(99)]), fill_value=0
    )
    counts, seen = (
        counts.to_numpy().reshape(3, 600, 99),
        np.diff(after.offsets) - np.diff(before.offsets),
    )
    ties = (counts == seen[..., None]).sum(axis=2) + 1
    ranks = (counts < seen[..., None]).sum(axis=2) + rng.random(seen.shape) * ties
    assert min(stats.kstest(row / 100, "uniform").pvalue for row in ranks) > 1e-3
    assert futures["time"].between(30, 40).all()


@pytest.mark.parametrize("kind", [bt.DelayedHawkes, bt.Mocha])
def test_an_added_event_makes_the_analytic_difference(kind):
    events, truth, settings = history((1.0, "dose"), (9.5, "relief")), CHAIN, {}
    if kind is bt.Mocha:
        truth, settings = (
            {name: CHAIN[name] for name in ("baseline", "branching")},
            {"max_order": 1},
        )
    fit, paths = true_fit(truth, events, kind, **settings), 4000
    table = fit.what_if(events, 30, add={"time": 9.0, "type": "dose"}, paths=paths)
    assert table["start"].tolist() == [9, 9, 9]
    np.testing.assert_allclose(table["difference"], [0, 0.7, 0.35], atol=4.5 * np.sqrt(0.7 / paths))
    assert table.loc[0, "count"] == pytest.approx(0.3 * 31, abs=4.5 * np.sqrt(9.3 / paths))
    assert (table["difference_high"] - table["difference_low"]).max() < 0.12


def test_a_removed_or_moved_event_takes_its_effects_along():
    events = history((1.0, "dose"), (8.0, "dose"), (8.5, "dose"), (9.5, "relief"))
    fit, dose = true_fit(CHAIN, events, exogenous=["dose"]), events.to_frame().iloc[[1]]
    table = fit.what_if(events, 0.5, remove=dose, paths=PATHS)
    assert table["type"].tolist() == ["relief", "sleep"]
    assert_mean(table.loc[0, "difference"], -0.7 * reached(2.5), 0.7)
    assert_mean(table.loc[0, "count"], 0.25 + 0.7 * reached(2.5))
    earlier = fit.what_if(events, [0.5, 30], move=dose.assign(by=-1), paths=PATHS)
    assert_mean(earlier.loc[0, "difference"], 0.7 * (reached(3.5) - reached(2.5)))
    assert earlier.loc[2, "difference"] == 0
    assert earlier.loc[2, "count"] == pytest.approx(3.3 + 1.4, abs=0.07)
    assert fit.what_if(events, [0.5, 30], move=dose.assign(to=7), paths=PATHS).equals(earlier)


def test_the_difference_has_the_posteriors_interval():
    model = bt.DelayedHawkes(4, graph=[("dose", "relief")], baseline="constant")
    events = model.simulate(CHAIN, types=TYPES, sequences=5, end=40, seed=0)
    fit = model.fit(events, seed=0, progress=False)
    row = fit.what_if(events, 30, add={"sequence": 2, "time": 41, "type": "dose"}).iloc[1]
    edge = fit.edges().iloc[0]
    width = edge["branching_high"] - edge["branching_low"]
    for end in ("_low", "_high"):
        assert row[f"difference{end}"] == pytest.approx(edge[f"branching{end}"], abs=0.2 * width)


def test_a_schedule_drives_the_forecast():
    events = history((1.0, "dose"), (3.0, "relief"))
    fit = true_fit(CHAIN, events, exogenous=["dose"])
    schedule = pd.DataFrame({"time": [11, 12], "type": "dose"})
    assert_mean(fit.forecast(events, 20, paths=PATHS).loc[0, "count"], 2.0)
    assert_mean(fit.forecast(events, 20, schedule=schedule, paths=PATHS).loc[0, "count"], 3.4)
    skipped = fit.what_if(events, 20, schedule=schedule, remove=schedule[:1], paths=PATHS)
    assert_mean(skipped.loc[0, "difference"], -0.7, 0.7)


@pytest.mark.parametrize("kind", [bt.DelayedHawkes, bt.Mocha])
def test_forecasts_obey_once_and_at_risk(kind):
    truth = {"baseline": [0.3, 0.1, 0.2], "branching": np.zeros((3, 3))}
    truth |= {"decay": 1.0, "lag": 1.0} if kind is bt.DelayedHawkes else {}
    rows = [(0, "dose", 0, 12), (0, "dose", 14, 15), (1, "dose", 0, 10)]
    rows += [(0, "relief", 1, 3), (1, "relief", 8, 10)]
    spells = pd.DataFrame(rows, columns=["sequence", "type", "start", "end"])
    events = history((0, 3.0, "relief"), (1, 2.0, "sleep"), at_risk=spells, once=["sleep"])
    table = true_fit(truth, events, kind).forecast(events, 10, paths=PATHS)
    assert_mean(table["count"], [0.9, 0, 1 - np.exp(-2), 3, 1 - np.exp(-1), 0])


def test_on_a_clock_no_effect_falls_in_its_causes_tick():
    truth = CHAIN | {"lag": 0.0, "decay": 1.0}
    events = history((0, "sleep"), resolution=1)
    table = true_fit(truth, events).forecast(events, [1, 2], paths=PATHS).query("type == 'relief'")
    assert_mean(table["count"], [0.1, 0.2 + 0.3 * 0.7 * (1 - np.exp(-1)) ** 2])


def test_an_explosion_is_cut_off_with_a_warning():
    events = history((9.0, "dose"))
    fit = true_fit(CHAIN | {"branching": np.eye(3) * 1.5}, events)
    with pytest.warns(bt.ExplosionWarning, match="futures exploded"):
        assert fit.forecast(events, 100, paths=20)["count"].sum() > 500


@pytest.mark.parametrize(
    ("call", "keywords", "message"),
    [
        ("forecast", {"horizon": -1}, "horizon must be positive"),
        ("forecast", {"horizon": "soon"}, "horizon must be numbers"),
        ("forecast", {"horizon": 1e12}, "the limit is"),
        ("forecast", {"horizon": 1, "paths": 0}, "paths must be"),
        ("forecast", {"horizon": 1, "schedule": {"time": 11, "type": "dose"}}, "not exogenous"),
        ("what_if", {"horizon": 1}, "There is no edit"),
        ("what_if", {"horizon": 1, "remove": {"time": 8, "type": "dose"}}, "no event 'dose' at 8"),
        ("what_if", {"horizon": 1, "move": {"time": 9, "type": "dose"}}, "`to`.* or `by`"),
        ("what_if", {"horizon": 1, "add": {"time": 9, "type": "pill"}}, "'pill' is unknown"),
        (
            "what_if",
            {"horizon": 1, "add": {"sequence": 4, "time": 9, "type": "dose"}},
            "no sequence",
        ),
    ],
)
def test_a_bad_request_is_named(call, keywords, message):
    fit = true_fit(CHAIN, history((9.0, "dose")))
    with pytest.raises(ValueError, match=message):
        getattr(fit, call)(None, **keywords)


def test_a_spell_that_ends_in_its_event_never_tells_when():
    spells = pd.DataFrame({"sequence": [0, 1], "type": "relief", "start": 2.0, "end": [3.1, 9.1]})
    rows = [(0, 2.5, "dose"), (0, 3.1, "relief"), (1, 2.5, "dose"), (1, 9.1, "relief")]
    events = history(*rows, at_risk=spells)
    fit, before = true_fit(CHAIN, events, exogenous=["dose"]), events.split(3.0)[0]
    for one in range(2):
        table = fit.forecast(before.take([one]), 4, paths=PATHS)
        assert_mean(table.loc[0, "count"], 1 - np.exp(-0.4 - 0.7 * reached(4.5)))
    move = {"time": 2.5, "type": "dose", "by": -1}
    row = fit.what_if(before.take([0]), 1, move=move, paths=PATHS).iloc[0]
    assert_mean(row[["count", "edited"]], 1 - np.exp([-0.2, -0.2 - 0.7 * reached(2.5)]))
    assert fit.score_next(events.take([0]), type="relief")["events"] == 1


def test_tied_events_are_edited_one_each():
    events, dose = history((9.0, "dose"), (9.0, "dose")), {"time": 9, "type": "dose"}
    fit = true_fit(CHAIN, events, exogenous=["dose"])
    table = fit.what_if(events, 20, remove=dose, move=dose | {"to": 99}, paths=PATHS)
    assert_mean(table.loc[0, "difference"], -1.4, 1.4)
