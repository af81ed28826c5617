"""The default engine on situations whose right answer is known."""

import numpy as np
import oracle
import pandas as pd
import pytest

import bayestpp as bt

SIMULATOR = bt.DelayedHawkes()
ONE_EDGE = {"baseline": [0.2, 0.1], "branching": [[0, 0.6], [0, 0]], "decay": 2.0, "lag": 2.3}

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")


def table_of(events, max_lag=6, interval=0.9, seed=0, draws=300, **settings):
    fit = bt.DelayedHawkes(max_lag, **settings).fit(
        events, seed=seed, progress=False, chains=2, draws=draws
    )
    return fit.edges(interval).set_index(["source", "target"])


def assert_covers(row, **truth):
    for name, value in truth.items():
        assert row[f"{name}_low"] < value < row[f"{name}_high"], name


@pytest.mark.parametrize(("seed", "shared_level"), [(0, True), (1, False)])
def test_a_shared_trend_and_unequal_sequences_invent_no_edge(seed, shared_level):
    rng = np.random.default_rng(seed)
    level = rng.choice([0.5, 1.5], (500, 1 if shared_level else 4)) * np.ones(4)
    trend = np.tile(1 + 0.8 * np.sin(np.linspace(0, 12, 400)), (4, 1))
    parameters = {
        "baseline": 0.25,
        "branching": 0,
        "decay": 1,
        "lag": 0,
        "level": level,
        "trend": trend,
    }
    events = SIMULATOR.simulate(parameters, types=4, sequences=500, end=50, seed=rng)
    assert table_of(events)["probability"].max() < 0.9
    with pytest.warns(bt.LagRangeWarning):  # The trend's period looks like a long lag.
        assert table_of(events, draws=60, baseline="constant")["probability"].max() > 0.99


@pytest.mark.parametrize("tick", [1.0, 2.0])
def test_a_coarse_clock_keeps_delay_and_branching_and_widens_the_lag(tick):
    rounded, exact = (
        table_of(
            SIMULATOR.simulate(ONE_EDGE, sequences=200, end=50, seed=0, resolution=resolution),
            interval=0.998,
        ).loc[0, 1]
        for resolution in (tick, 0)
    )
    assert_covers(rounded, delay=2.8, branching=0.6, lag=2.3)
    assert rounded["delay_high"] - rounded["delay_low"] < 0.8  # Long chains give 0.65 at most.
    assert rounded["lag_high"] - rounded["lag_low"] > 5 * (exact["lag_high"] - exact["lag_low"])


def test_an_effect_floored_to_before_its_cause_gives_no_reverse_edge():
    parameters = {
        "baseline": [0.002, 0.001],
        "branching": [[0, 0.8], [0, 0]],
        "decay": 1 / 40,
        "lag": 10,
    }
    frame = SIMULATOR.simulate(
        parameters, types=["drug", "urine"], sequences=200, end=3000, seed=0, resolution=[1, 60]
    ).to_frame()
    events = bt.Events.from_frame(frame, start=0, end=3000)
    assert events.resolution.tolist() == pytest.approx([1, 60])
    table = table_of(events, 240, interval=0.998)
    assert table.loc[("urine", "drug"), "probability"] < 0.5
    assert_covers(table.loc["drug", "urine"], delay=50, branching=0.8)
    assert "extrapolated" in table.loc[("drug", "urine"), "note"]


@pytest.mark.parametrize("seed", range(4))
def test_lags_of_very_different_size_are_both_found(seed):
    parameters = {
        "baseline": 0.1,
        "branching": [[0, 0.5, 0.5], [0, 0, 0], [0, 0, 0]],
        "decay": [[1, 20, 1]] * 3,
        "lag": [[0, 0.1, 20]] * 3,
    }
    table = table_of(
        SIMULATOR.simulate(parameters, sequences=50, end=150, seed=seed), 30, 0.998, seed
    )
    for target, lag in ((1, 0.1), (2, 20)):
        assert table.loc[(0, target), "probability"] > 0.99
        assert table.loc[(0, target), "lag"] == pytest.approx(lag, rel=0.05)


@pytest.mark.parametrize("lag", [6.3, 20.0])
def test_a_lag_beyond_max_lag_is_named(lag):
    events = SIMULATOR.simulate(
        ONE_EDGE | {"lag": lag}, types=["a", "b"], sequences=100, end=80, seed=0
    )
    with pytest.warns(bt.LagRangeWarning, match="a -> b.*Raise max_lag"):
        table_of(events)


def test_ten_draws_give_a_warning_with_the_worst_figures():
    events = SIMULATOR.simulate(ONE_EDGE, sequences=20, end=50, seed=0)
    with pytest.warns(bt.ConvergenceWarning, match=r"R-hat \d\.\d+ .*ESS \d+"):
        bt.DelayedHawkes(6).fit(events, seed=0, progress=False, draws=10)


def test_an_absent_type_keeps_its_prior_and_the_table_says_so():
    rows = [("x", 1.3, "a"), ("x", 2.1, "b"), ("x", 7.7, "a"), ("y", 3.4, "a")]
    events = oracle.make_events(
        rows, types=list("abc"), start=0, end=pd.Series({"x": 10, "y": 10, "empty": 10})
    )
    fit = bt.DelayedHawkes(4).fit(events, seed=1, progress=False, draws=1000)
    posterior = fit.idata.posterior.sel(source="c")
    oracle.assert_agrees((posterior["edge"] - posterior["inclusion"]).values.reshape(-1, 3), 0)
    oracle.assert_agrees((posterior["edge"] * (posterior["lag"] - 2)).values.reshape(-1, 3), 0)
    table = fit.edges()
    assert table["note"].str.contains("no data").tolist() == (table["source"] == "c").tolist()


@pytest.mark.parametrize(
    "window", [{"start": 0, "end": 10}, {"start": 4, "end": 10}, {"start": 0}, {}]
)
def test_one_event_gives_a_wide_posterior(window):
    row = table_of(oracle.make_events([(4.0, "a")], **window), None).iloc[0]
    assert 0.05 < row["probability"] < 0.7
    assert row["branching_high"] > 5 * row["branching_low"]


def test_types_that_share_their_times_make_no_edge_and_are_marked():
    frame = SIMULATOR.simulate(
        ONE_EDGE, types=["sodium", "alarm"], sequences=60, end=50, seed=0
    ).to_frame()
    frame = pd.concat([frame, frame[frame["type"] == "sodium"].assign(type="potassium")])
    table = table_of(bt.Events.from_frame(frame, start=0, end=50))
    assert table.loc[[("sodium", "potassium"), ("potassium", "sodium")], "probability"].max() < 0.5
    either = table.loc[[("sodium", "alarm"), ("potassium", "alarm")]]
    assert either["probability"].min() > 0.3
    assert either["probability"].sum() >= 1
    assert either["note"].str.contains("cannot be told apart").all()


def test_a_source_on_a_fixed_schedule_is_marked():
    rng = np.random.default_rng(0)
    rows = [
        (s, t, label)
        for s in range(30)
        for t, label in [(5.0, "dose"), (6 + rng.exponential(), "relief")]
    ]
    notes = table_of(oracle.make_events(rows, start=0, end=20))["note"].str.contains(
        "told from the trend"
    )
    assert notes["dose"].all()
    assert not notes["relief"].any()


def test_the_posterior_does_not_depend_on_how_time_is_written():
    frame = SIMULATOR.simulate(ONE_EDGE, sequences=40, end=50, seed=0, resolution=1 / 64).to_frame()
    origin = pd.Timestamp("2021-03-27 12:00", tz="Europe/Berlin")  # The clocks change that night.
    dates = frame.assign(time=origin + pd.to_timedelta(frame["time"], "h"))
    seconds = frame.assign(time=origin.timestamp() + 3600 * frame["time"])
    tables = [
        table_of(bt.Events.from_frame(frame, start=0, end=50, unit="h")),
        table_of(
            bt.Events.from_frame(dates, start=origin, end=origin + pd.Timedelta("50h"), unit="h")
        ),
        table_of(
            bt.Events.from_frame(
                seconds, start=origin.timestamp(), end=origin.timestamp() + 180_000
            ),
            6 * 3600,
        ),
    ]
    first = tables[0].loc[0, 1]
    for table, factor in zip(tables[1:], (1, 3600), strict=True):
        assert (table["probability"] > 0.9).sum() == 1
        assert_covers(
            first, branching=table.loc[(0, 1), "branching"], lag=table.loc[(0, 1), "lag"] / factor
        )


def test_a_lag_free_model_finds_a_classical_process():
    model = bt.DelayedHawkes(lags="none")
    events = model.simulate({"baseline": 0.5, "branching": 0.5, "decay": 3.0}, end=4000, seed=0)
    row = table_of(events, None, 0.998, lags="none").iloc[0]
    assert_covers(row, branching=0.5, decay=3.0)
    assert row["lag_high"] == 0


@pytest.mark.filterwarnings("ignore::bayestpp.exceptions.ConvergenceWarning")
def test_a_lag_of_seconds_is_found_in_windows_of_months():
    """The same pair also has a few effects a day later, which a first scan prefers."""
    rng, rows = np.random.default_rng(0), []
    for case in range(400):
        order = rng.exponential(0.3)
        rows += [(case, 0.0, "arrival"), (case, order, "order")]
        delays = [0.003 + rng.exponential(0.003), 24 + rng.exponential(0.3), rng.exponential(2.0)]
        rows.append((case, order + rng.choice(delays, p=[0.3, 0.06, 0.64]), "dose"))
    events = oracle.make_events(rows, end=2000, resolution=0)
    model = bt.DelayedHawkes(exogenous=["arrival", "order"], graph=[("order", "dose")])
    for seed in range(3):
        edge = model.fit(events, seed=seed, progress=False, chains=1, warmup=30, draws=30).edges()
        assert edge.loc[0, "delay"] == pytest.approx(0.006, rel=0.3)
