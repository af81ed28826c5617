import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bayestpp.data import Events, flight_times, load_flights
from bayestpp.exceptions import DataWarning

row_lists = st.lists(
    st.tuples(st.sampled_from("pqr"), st.integers(-5, 40), st.sampled_from("ABC")),
    min_size=1,
    max_size=25,
)


def table(rows):
    return pd.DataFrame(rows, columns=["sequence", "time", "type"])


def build(rows, **options):
    return Events.from_frame(table(rows), **options)


def assert_same(a, b, scale=1):
    assert (a.types, list(a.sequences)) == (b.types, list(b.sequences))
    assert_array_equal(a.offsets, b.offsets)
    assert_array_equal(a.scored, b.scored)
    assert_array_equal(a.intervals.offsets, b.intervals.offsets)
    for name in ("time", "duration", "resolution", "phase"):
        assert_allclose(getattr(a, name), scale * getattr(b, name), rtol=1e-12, atol=1e-12)
    assert_allclose(a.intervals[:2], scale * np.array(b.intervals[:2]), rtol=1e-12, atol=1e-12)


def minutes(count=200):
    rng = np.random.default_rng(0)
    columns = rng.integers(0, 4, count), rng.integers(0, 5000, count), rng.choice(["A", "B"], count)
    return table(list(zip(*columns, strict=True)))


def test_layout_with_ties_an_absent_type_and_an_empty_sequence():
    rows = [("q", 4, "A"), ("p", 1, "A"), ("p", 1, "B"), ("p", 1, "A"), ("p", -2, "B")]
    end = pd.Series({"r": 7, "p": 5, "q": 6})
    events = build(rows, start=0, end=end, types=["B", "A", "C"])
    assert events.types == ("B", "A", "C")
    assert list(events.sequences) == ["p", "q", "r"]
    assert events.time.tolist() == [-2, 1, 1, 1, 4]
    assert events.offsets.tolist() == [[0, 2, 2, 2], [2, 4, 5, 5], [5, 5, 5, 5]]
    assert events.scored.tolist() == [False, True, True, True, True]
    assert (len(events), events.counts.tolist(), events.exposure) == (5, [1, 3, 0], 18)
    assert events.intervals.low.tolist() == [0] * 9
    assert events.intervals.high.tolist() == [5, 6, 7] * 3
    assert events.intervals.offsets.tolist() == [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 8, 9]]


@given(row_lists, st.randoms())
def test_row_order_never_matters(rows, random):
    assert_same(build(random.sample(rows, len(rows))), build(rows))


@given(row_lists)
def test_round_trip_through_a_frame(rows):
    events = build(rows, start=0, end=41)
    frame, windows = events.to_frame(), events.windows()
    assert list(frame.itertuples(index=False)) == sorted(rows)
    assert_same(Events.from_frame(frame, start=windows["start"], end=windows["end"]), events)


@given(row_lists, st.sampled_from([None, 0, 0.5]), st.sampled_from([None, 41]))
def test_intervals_are_ordered_and_phases_within_a_tick(rows, start, end):
    events = build(rows, start=start, end=end, resolution=3)
    assert (events.intervals.low >= 0).all()
    assert (events.intervals.high >= events.intervals.low).all()
    assert ((events.phase >= 0) & (events.phase < 3)).all()


def test_more_sequences_than_sixteen_bits_can_count():
    labels = np.random.default_rng(0).permutation(70_000)
    frame = pd.DataFrame({"sequence": labels, "time": labels + 0.5, "type": "A"})
    events = Events.from_frame(frame, start=0, resolution=0)
    assert_array_equal(events.time, np.arange(70_000) + 0.5)


def test_default_window_makes_the_first_instant_history():
    events = build([("p", 3, "A"), ("p", 3, "B"), ("p", 8, "B"), ("q", 1, "A")])
    assert events.windows().to_numpy().tolist() == [[3, 8], [1, 1]]
    assert events.counts.tolist() == [0, 1]


def test_events_at_both_ends_of_a_given_window_are_scored():
    assert build([("p", 0, "A"), ("p", 5, "A")], start=0, end=5).counts == [2]


@pytest.mark.parametrize(
    ("window", "low", "high"),
    [
        ({}, 2, 8),
        ({"start": 10}, 0, 8),
        ({"start": 9.5}, 0.5, 8.5),
        ({"end": 19}, 2, 9),
        ({"start": 7, "end": 19}, 1, 12),
    ],
)
def test_interval_of_a_ticked_type(window, low, high):
    events = build([("p", t, "A") for t in (10, 12, 16)], resolution=2, **window)
    assert (events.intervals.low.item(), events.intervals.high.item()) == (low, high)


def test_float_noise_leaves_an_on_grid_start_with_phase_zero():
    events = build([("p", t, "A") for t in (0.7, 0.8, 1.1)], start=0.1, end=2, resolution=0.1)
    assert events.phase.item() == 0


def test_windows_from_columns():
    frame = table([("p", 1, "A"), ("p", 2, "A"), ("q", 110, "A")])
    frame = frame.assign(opens=[0, 0, 100], closes=[np.nan, 10, 130])
    events = Events.from_frame(frame, start="opens", end="closes")
    assert (events.exposure, events.time.tolist()) == (40, [1, 2, 10])
    with pytest.raises(ValueError, match=r"Row 1: opens is 1\.0.*'p' has 0"):
        Events.from_frame(frame.assign(opens=[0, 1, 100]), start="opens")


def test_end_counts_the_quiet_tail_and_rejects_later_events():
    rows = [("p", t, "A") for t in (1, 9, 2)]
    assert build(rows, start=0, end=100).exposure == 100
    with pytest.raises(ValueError, match=r"Row 1: the event at 9.* after the end"):
        build(rows, end=5)


def test_no_events_at_all():
    events = build([], start=0, end={"p": 3, "q": 4}, types=["A"])
    assert (len(events), events.exposure, len(events.to_frame())) == (0, 7, 0)
    with pytest.raises(ValueError, match="no events"):
        build([])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "when"}, "time='when'.*'sequence', 'time', 'type'"),
        ({"sequence": "patient"}, "sequence='patient'.*'sequence', 'time', 'type'"),
        ({"end": "discharge"}, "end='discharge'.*'sequence', 'time', 'type'"),
        ({"end": {"q": 9}}, "no value for sequence 'p'"),
        ({"end": pd.Series([8, 9], ["p", "p"])}, "more than once"),
        ({"end": [9]}, "Series by sequence"),
        ({"end": np.inf}, "finite"),
        ({"start": 9, "end": 8}, "before its start"),
        ({"start": "2021-01-01"}, "times are numbers"),
        ({"types": ["B", "C"]}, "Row 0: type 'A'.*'B', 'C'"),
        ({"types": ["A", "A"]}, "distinct"),
        ({"unit": "m"}, "'min', 'h'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        build([("p", 1, "A")], **options)


@pytest.mark.parametrize("row", [(None, 2, "A"), ("p", np.nan, "A"), ("p", 2, " ")])
def test_a_blank_cell_names_its_row(row):
    with pytest.raises(ValueError, match="Row 1"):
        build([("p", 1, "A"), row])


def test_absent_sequence_column():
    frame = table([("p", 1, "A"), ("q", 2, "A")])
    assert len(Events.from_frame(frame[["time", "type"]]).sequences) == 1
    with pytest.raises(ValueError, match="no column"):
        Events.from_frame(frame[["time", "type"]], sequence="sequence")
    with pytest.warns(DataWarning, match="sequence='sequence_id'"):
        Events.from_frame(frame.rename(columns={"sequence": "sequence_id"}))


def test_a_type_that_closes_sequences_asks_for_end():
    rows = [(s, t, "lab") for s in range(30) for t in range(6)]
    rows += [(s, 9, "return") for s in range(15)]
    with pytest.warns(DataWarning, match="'return' closes 50%.*Pass `end`"):
        build(rows)
    assert build(rows, end=10).counts.tolist() == [150, 15]


@pytest.mark.parametrize(
    "clock",
    [
        lambda stamps: stamps.as_unit("s"),
        lambda stamps: stamps.as_unit("ns"),
        lambda stamps: stamps.tz_convert("Europe/Paris"),
        lambda stamps: stamps.tz_localize(None),
        lambda stamps: [stamp.isoformat() for stamp in stamps.tz_convert("Europe/Paris")],
        lambda stamps: stamps.tz_localize(None).to_pydatetime().tolist(),
        lambda stamps: stamps - stamps.min(),
    ],
)
def test_every_kind_of_clock_gives_the_same_events(clock):
    frame = minutes()
    stamps = pd.Timestamp("2021-03-26", tz="UTC") + pd.to_timedelta(frame["time"].to_numpy(), "min")
    events = Events.from_frame(frame.assign(time=clock(stamps)), unit="Hours")
    assert_same(events, Events.from_frame(frame), scale=1 / 60)
    assert events.unit == "h"
    assert_same(Events.from_frame(events.to_frame(), unit="h"), events)


def test_unix_seconds_and_scaled_times():
    frame = minutes()
    unix = Events.from_frame(frame.assign(time=1_616_716_800 + 60 * frame["time"]), unit="s")
    assert_same(unix, Events.from_frame(frame), scale=60)
    assert_same(unix.conform(unix.types, "min"), Events.from_frame(frame))


def test_date_times_keep_their_clock_and_get_a_unit():
    stamps = pd.to_datetime(["2021-03-28 01:00", "2021-03-28 04:00"]).tz_localize("Europe/Paris")
    frame = pd.DataFrame({"time": stamps, "type": "A"})
    events = Events.from_frame(frame, start="2021-03-27T23:00Z")
    assert (events.unit, events.time.tolist()) == ("h", [1, 3])
    assert events.to_frame()["time"].tolist() == list(stamps)
    assert events.windows().loc[0, "end"] == stamps[1]
    with pytest.raises(ValueError, match="time zone"):
        Events.from_frame(frame, start="2021-03-27")


@given(row_lists)
def test_select_equals_building_from_fewer_rows(rows):
    options = {"start": 0, "end": 41, "types": list("ABC"), "resolution": 1}
    kept = {rows[0][0], rows[-1][0]}
    expected = build([row for row in rows if row[0] in kept], **options)
    assert_same(build(rows, **options).select(sorted(kept, reverse=True)), expected)


def test_select_names_unknown_sequences():
    with pytest.raises(ValueError, match=r"no sequence 'z'.*'p'"):
        build([("p", 1, "A")]).select(["z"])


def test_conform_matches_labels_and_converts():
    rows = [("p", 30, "A"), ("p", 90, "B"), ("q", 60, "A")]
    events = build(rows, start=15, end=120, unit="min", types=["A", "B", "unused"])
    expected = build(rows, start=15, end=120, types=["B", "C", "A"])
    conformed = events.conform(["B", "C", "A"], "h")
    assert_same(conformed, expected, scale=1 / 60)
    assert conformed.to_frame()["time"].tolist() == [0.5, 1.5, 1]
    with pytest.raises(ValueError, match=r"'B' is unknown.*'A', 'C'"):
        events.conform(["A", "C"], "min")


@pytest.mark.parametrize(("own", "fitted"), [(None, "h"), ("h", None)])
def test_conform_warns_when_one_unit_is_unknown(own, fitted):
    with pytest.warns(DataWarning, match="taken to be in 'h'"):
        events = build([("p", 2, "A")], start=0, unit=own).conform(["A"], fitted)
    assert (events.time.tolist(), events.unit) == ([2], "h")


def test_from_arrays_equals_from_frame():
    time = np.array([1.0, 2.5, 0.5])
    events = Events.from_arrays(time, [[0, 1, 2], [2, 3, 3]], 4.0, "AB")
    assert events.time is time
    assert_same(events, build([(0, 1, "A"), (1, 2.5, "A"), (0, 0.5, "B")], start=0, end=4))


def test_repr():
    events = build([("p", 0, "A"), ("p", 2, "B")], unit="h", resolution={"B": 1})
    assert repr(events).splitlines() == [
        "Events: 2 events (1 as history) of 2 types in 1 sequence",
        "windows: 2 h, 2 h in all",
        "  type     scored  tick",
        "  A             0  exact",
        "  B             1  1 h",
    ]
    assert repr(build([("p", 1, 0)], types=range(100))).endswith("and 88 more")


def test_flights():
    events, truth = load_flights(), flight_times()
    assert (len(events), events.exposure, events.unit) == (57_108, 365 * 2520, "min")
    assert events.resolution.tolist() == [1] * 10
    assert not events.phase.any()
    assert truth[["source", "target"]].iloc[0].tolist() == ["dep_BOS", "arr_BOS"]
    assert truth["flights"].tolist() * 2 == events.counts.tolist()
    assert_allclose(truth["mean"], [69.86, 336.14, 364.38, 168.78, 161.10], atol=0.005)
    assert_allclose(truth["sd"], [15.52, 22.07, 23.68, 18.12, 21.19], atol=0.005)


def test_the_data_layer_imports_no_engine():
    # A bare parent package keeps bayestpp/__init__.py out of the question.
    script = (
        "import importlib.util as u, sys;"
        "sys.modules['bayestpp'] = u.module_from_spec(u.find_spec('bayestpp'));"
        "import bayestpp.data;"
        "assert not {'torch', 'pyro', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
