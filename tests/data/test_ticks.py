import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bayestpp.data import Events

pytestmark = pytest.mark.filterwarnings("ignore:.*closes:bayestpp.exceptions.DataWarning")
seeds = st.integers(0, 2**32 - 1)


def table(**times):
    """Make a table from one [sequence, event] array of times for each type."""
    frames = []
    for label, values in times.items():
        values = np.atleast_2d(values)
        sequence = np.repeat(np.arange(len(values)), values.shape[1])
        frames.append(pd.DataFrame({"sequence": sequence, "time": values.ravel(), "type": label}))
    return pd.concat(frames, ignore_index=True)


def ward(seed=0, stays=12):
    """Minute and hourly types over two days, in minutes."""
    rng = np.random.default_rng(seed)
    return table(
        drug=rng.integers(0, 2880, (stays, 25)), urine=60 * rng.integers(0, 48, (stays, 12))
    )


def ticks(frame, **options):
    return Events.from_frame(frame, **options).resolution


@given(seeds, st.floats(-4, 4), st.floats(-1e6, 1e6))
def test_ticks_follow_any_scale_and_shift(seed, log_scale, shift):
    frame, scale = ward(seed), 10**log_scale
    frame["time"] = (frame["time"] + shift) * scale
    assert_allclose(ticks(frame), [scale, 60 * scale], rtol=1e-9)


@pytest.mark.parametrize("decimals", [4, 5, 6])
def test_minutes_written_as_hours_are_restored(decimals):
    frame = ward()
    clean = Events.from_frame(frame)
    events = Events.from_frame(frame.assign(time=(frame["time"] / 60).round(decimals)))
    assert_allclose(events.resolution, [1 / 60, 1], rtol=1e-14)
    for name in ("time", "phase", "duration"):
        assert_allclose(60 * getattr(events, name), getattr(clean, name), atol=1e-9)
    assert_allclose(60 * events.intervals.high, clean.intervals.high, atol=1e-9)
    assert_array_equal(events.scored, clean.scored)


def test_seconds_written_as_hours_with_gaps_up_to_months():
    gaps = np.ceil(np.exp(np.random.default_rng(0).uniform(0, 16, (40, 10))))
    assert_allclose(ticks(table(a=(gaps.cumsum(axis=1) / 3600).round(6))), 1 / 3600, rtol=1e-12)


@given(seeds)
def test_a_few_rows_off_the_grid_change_neither_tick_nor_phase(seed):
    frame, rng = ward(seed).astype({"time": float}), np.random.default_rng(seed)
    for label in ("drug", "urine"):
        rows = rng.choice(frame.index[frame["type"] == label], 5, replace=False)
        frame.loc[rows, "time"] += rng.uniform(0, 30, 5)
    events = Events.from_frame(frame, start=0)
    assert_allclose(events.resolution, [1, 60], rtol=1e-6)
    assert_allclose(events.phase, 0, atol=1e-6)


def test_a_full_daily_series_survives_a_stray_row():
    assert ticks(table(a=np.append(np.arange(100.0), 40.37))) == [1]


def test_hourly_type_since_an_arbitrary_admission_minute():
    frame, admission = ward(), np.arange(12) * 7
    frame["time"] -= admission[frame["sequence"]]
    events = Events.from_frame(frame, start=0)
    assert events.resolution.tolist() == [1, 60]
    assert events.phase.tolist() == [[0] * 12, (-admission % 60).tolist()]
    assert_array_equal(events.intervals.low, events.phase.ravel())


def test_types_that_occur_once_in_each_sequence():
    rng = np.random.default_rng(1)
    arrival = rng.integers(0, 500_000, (60, 1))
    leaving = (arrival + rng.integers(60, 3000, (60, 1))) // 60 * 60
    events = Events.from_frame(table(arrive=arrival, leave=leaving))
    assert events.resolution.tolist() == [1, 60]
    assert_array_equal(events.phase[1], -arrival.ravel() % 60)


def test_phase_without_own_events_comes_from_the_shared_grid():
    frame = pd.concat([ward(), pd.DataFrame({"sequence": 12, "time": [17, 99], "type": "drug"})])
    assert Events.from_frame(frame).phase[:, 12].tolist() == [0, 43]


@pytest.mark.parametrize("days", [25, 300])
@pytest.mark.parametrize("sequences", [1, 30])
def test_daily_clock_across_summer_time(days, sequences):
    calendar = pd.date_range("2021-01-01", periods=365, tz="Europe/Paris")
    chosen = np.random.default_rng(0).integers(0, 365, (sequences, days))
    frame = table(a=chosen).assign(time=calendar[chosen.ravel()])
    assert ticks(frame, unit="d") == [1]


def test_sparse_daily_clock_whose_gaps_often_span_a_clock_change():
    calendar = pd.date_range("2015-01-01", periods=2000, tz="America/New_York")
    chosen = np.random.default_rng(0).integers(0, 2000, (30, 6))
    assert ticks(table(a=chosen).assign(time=calendar[chosen.ravel()]), unit="d") == [1]


def test_a_coarser_tick_needs_evidence():
    minutes = np.random.default_rng(0).integers(0, 2880, (1, 400))
    frame = table(
        busy=minutes,
        even=2 * np.array([3, 10, 24, 31, 57, 80, 131, 135, 160, 201, 203]),
        rare=[600, 1800],
        rounds=np.arange(40) * 60,
        twice=np.cumsum([30, 60] * 20),
    )
    assert ticks(frame).tolist() == [1] * 5


def test_a_schedule_or_a_fixed_lag_is_not_a_clock():
    rng = np.random.default_rng(0)
    rounds, onset = np.tile(360 * np.arange(100), (20, 1)), rng.uniform(0, 99, (20, 1))
    assert ticks(table(a=rounds, b=rng.integers(0, 36_000, (20, 2)))).tolist() == [1, 1]
    assert ticks(table(a=rounds + onset)) == [0]
    assert ticks(table(a=onset, b=onset + 2)).tolist() == [0, 0]


def test_a_rare_type_off_the_clock_is_exact():
    frame = pd.concat([ward(), table(rare=[100.37, 911.52])])
    assert ticks(frame, types=["drug", "rare", "urine", "never"]).tolist() == [1, 0, 60, 1]


def test_a_ticked_type_among_exact_ones():
    rng = np.random.default_rng(0)
    frame = table(a=rng.uniform(0, 99, (5, 60)), b=rng.integers(0, 99, (5, 20)))
    assert ticks(frame).tolist() == [0, 1]


@given(seeds, st.integers(2, 300), st.sampled_from([6, 9, 16]))
def test_continuous_times_are_exact(seed, count, decimals):
    times = np.random.default_rng(seed).exponential(size=(2, 2, count)).cumsum(axis=2)
    assert ticks(table(a=times[0].round(decimals), b=times[1].round(decimals))).tolist() == [0, 0]


def test_microsecond_stamps_of_continuous_times_are_exact():
    seconds = np.random.default_rng(0).exponential(5, 3000).cumsum()
    stamps = pd.to_datetime(1.6e9 + seconds, unit="s").as_unit("us")
    assert ticks(table(a=seconds).assign(time=stamps)) == [0]


@pytest.mark.parametrize("copies", [1, 50])
def test_a_handful_of_typed_times_are_exact(copies):
    assert ticks(table(a=np.tile([1, 2, 9], (copies, 1)))) == [0]


def test_stated_resolution():
    frame = ward()
    assert ticks(frame, resolution=0).tolist() == [0, 0]
    assert ticks(frame, resolution={"drug": 5}).tolist() == [5, 60]
    assert ticks(frame, resolution={"urine": "2h"}, unit="min").tolist() == [1, 120]
    dated = frame.assign(time=pd.to_datetime(frame["time"], unit="m"))
    for tick in ("1d", "1 day", pd.Timedelta(days=1), np.timedelta64(1, "D"), 24, "24"):
        assert ticks(dated, resolution=tick, unit="h").tolist() == [24, 24]
    with pytest.raises(ValueError, match="without `unit`"):
        ticks(dated, resolution=1)


@pytest.mark.parametrize(
    ("resolution", "message"),
    [
        (-1, "positive"),
        (np.nan, "positive"),
        ("soon", "'1h'"),
        ("1h", "without `unit`"),
        ({"stool": 1}, "'stool'.*'drug', 'urine'"),
    ],
)
def test_bad_resolution(resolution, message):
    with pytest.raises(ValueError, match=message):
        ticks(ward(), resolution=resolution)
