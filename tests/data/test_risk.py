import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayestpp as bt


def spells(*rows):
    return pd.DataFrame(rows, columns=["sequence", "type", "start", "end"])


def observed(events, label, sequence=0):
    low, high, offsets = events.intervals
    rows = slice(*offsets[events.types.index(label), sequence : sequence + 2])
    return np.column_stack([low[rows], high[rows]]).tolist()


ROWS = [(0, 1.0, "dose"), (0, 4.0, "relief"), (1, 2.0, "dose")]


def test_a_named_type_is_observed_only_in_its_intervals():
    table = spells((0, "relief", 7, None), (0, "relief", 3, 4.5), (0, "relief", 2, 3.5))
    events = oracle.make_events(ROWS, start=0, end=10, at_risk=table)
    assert observed(events, "relief") == [[2, 4.5], [7, 10]]
    assert observed(events, "relief", 1) == []
    assert observed(events, "dose", 1) == [[0, 10]]
    parameters = {"baseline": 2.0, "branching": 0.0, "decay": 1.0, "lag": 0.0}
    total = bt.DelayedHawkes().log_likelihood(parameters, events)
    assert total == pytest.approx(3 * np.log(2) - 2 * (20 + 5.5))
    assert observed(events.select([0]), "relief") == observed(events, "relief")


@pytest.mark.parametrize(
    ("align", "expected"), [("start", [3, 4.5]), ("middle", [2.5, 4]), ("end", [2, 3.5])]
)
def test_a_spell_that_ends_in_an_event_has_the_ticks_recorded_after_its_start(align, expected):
    events = oracle.make_events(
        ROWS,
        start=0,
        end=10,
        resolution=1,
        align={"relief": align},
        at_risk=spells((0, "relief", 2, 4)),
    )
    assert observed(events, "relief") == [expected]
    assert events.to_frame()["time"].tolist() == [1, 4, 2]
    assert events.ends_spell.tolist() == [False, True]


def test_true_times_bound_the_ticks_of_events_inside_them():
    events = oracle.make_events(
        ROWS, start=0, end=10, resolution=1, at_risk=spells((0, "relief", 4.3, 8))
    )
    assert observed(events, "relief") == [[4.3, 8]]


@given(st.lists(st.tuples(st.integers(-3, 12), st.integers(0, 5)), min_size=1, max_size=6))
def test_overlapping_intervals_count_once(rows):
    table = spells(*[(0, "relief", low, low + size) for low, size in rows])
    events = oracle.make_events(ROWS[:1], start=0, end=10, types=["dose", "relief"], at_risk=table)
    covered = sum(any(low <= t < low + size for low, size in rows) for t in range(10))
    assert sum(high - low for low, high in observed(events, "relief")) == covered


def test_dates_and_units_carry_over_to_the_intervals():
    day = pd.Timestamp("2024-03-01", tz="Europe/Oslo")
    hours = lambda values: day + pd.to_timedelta(values, unit="h")  # noqa: E731
    frame = pd.DataFrame({"stay": 7, "time": hours([1, 4]), "type": ["dose", "relief"]})
    table = pd.DataFrame({"Stay": 7, "type": "relief", "start": hours([2]), "end": hours([5])})
    events = bt.Events.from_frame(
        frame, sequence="stay", start=day, end=hours(9), unit="h", at_risk=table
    )
    assert observed(events, "relief") == [[2, 5]]
    assert observed(events.conform(["relief", "x", "dose"], "min"), "relief") == [[120, 300]]


@pytest.mark.parametrize("tick", [0, 1])
def test_a_type_that_occurs_once_is_observed_until_it_has(tick):
    events = oracle.make_events(ROWS, start=0, end=10, once=["relief"], resolution=tick)
    assert observed(events, "relief") == [[0, 4 + tick / 2]]
    assert observed(events, "relief", 1) == [[0, 10]]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"at_risk": spells((0, "relief", 5, 6))}, "'relief' at 4.0 in sequence 0 lies outside"),
        ({"at_risk": spells((0, "relief", 5, 3))}, "row 0 ends too early"),
        ({"at_risk": spells((0, "cure", 1, 3))}, "at_risk: type 'cure' is unknown"),
        ({"at_risk": spells((0, "relief", 1, 5)).drop(columns="end")}, "end.*matches no column"),
        ({"once": ["dose"], "sequence": "all"}, "'dose' at 2.0 .* is the second"),
        ({"align": "left"}, "align must be 'start', 'middle', 'end'"),
        ({"covariates": ["time"]}, "Row 1: time is 4.0"),
    ],
)
def test_a_contradiction_is_named(keywords, message):
    frame = pd.DataFrame(ROWS, columns=["sequence", "time", "type"]).assign(all=0)
    with pytest.raises(ValueError, match=message):
        bt.Events.from_frame(frame, start=0, end=10, **keywords)


def test_new_events_take_the_rules_of_the_fitted_ones():
    fitted = oracle.make_events(ROWS, start=0, end=10, resolution=1, align="end", once=["relief"])
    new = oracle.make_events(ROWS, start=0, end=10).like(fitted)
    assert new.time.tolist() == [0, 1, 3]
    assert observed(new, "relief") == [[0, 3.5]]
    fitted = oracle.make_events(ROWS, start=0, end=10, at_risk=spells((0, "relief", 2, 5)))
    with pytest.raises(ValueError, match="at-risk intervals for 'relief'"):
        new.like(fitted)


def test_covariates_follow_their_sequences():
    frame = pd.DataFrame(ROWS, columns=["sequence", "time", "type"]).assign(age=[None, 70, 41])
    events = bt.Events.from_frame(frame, covariates=["age"])
    assert events.take([1, 0]).covariates["age"].tolist() == [41, 70]
    table = pd.DataFrame({"ward": ["b", "c", "a"]}, index=[1, 5, 0])
    assert bt.Events.from_frame(frame, covariates=table).covariates["ward"].tolist() == ["a", "b"]


def test_splits_keep_every_event_once():
    truth = {"baseline": 0.5, "branching": 0.0, "decay": 1.0, "lag": 0.0}
    events = bt.DelayedHawkes().simulate(truth, sequences=10, end=np.arange(1, 11), seed=0)
    train, test = events.hold_out(0.3)
    assert sorted([*train.sequences, *test.sequences]) == list(range(10))
    assert len(test.sequences) == 3
    for before, after in (events.split(4.5), events.split(share=0.8)):
        assert before.counts + after.counts == events.counts
        assert before.exposure + after.exposure == pytest.approx(55)
        assert len(after) == len(events)
    with pytest.raises(ValueError, match="Give one time"):
        events.split()


def test_a_part_of_the_events_reads_its_spells_as_the_whole_does():
    table = spells((0, "relief", 2, 4), (1, "relief", 2, 7))
    events = oracle.make_events(ROWS, start=0, end=10, resolution=1, at_risk=table)
    alone = oracle.make_events(ROWS[2:], start=0, end=10, types=events.types, at_risk=table[1:])
    for part in (events.select([1]), alone.like(events)):
        assert observed(part, "relief") == observed(events, "relief", 1) == [[3, 8]]


def test_a_split_never_cuts_a_tick():
    events = oracle.make_events(ROWS, start=0, end=10, resolution={"dose": 0.5, "relief": 2})
    assert events.split(share=0.55)[0].duration.tolist() == [4, 4]


def test_a_regular_schedule_is_not_taken_for_a_new_clock():
    doses, fitted = [(8.0 * n, "dose") for n in range(10)], oracle.make_events(ROWS, resolution=0)
    assert oracle.make_events(doses).resolution.tolist() == [8]
    assert oracle.make_events(doses).like(fitted).resolution.tolist() == [0, 0]
    assert oracle.make_events(doses, resolution=8).like(fitted).resolution.tolist() == [8, 0]
