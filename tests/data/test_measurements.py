import doctest
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayestpp as bt
from bayestpp.data import measurements

WAVE = [1, 2, 4, 8, 10, 9, 9, 7, 5, 4, 4, 4]


def series(values, times=None):
    return pd.DataFrame({"time": range(len(values)) if times is None else times, "value": values})


def dated(found, *columns):
    return list(found[list(columns or ("time", "known"))].itertuples(index=False, name=None))


def test_the_docstring_example():
    result = doctest.testmod(measurements)
    assert (result.attempted, result.failed) == (2, 0)


def test_crossings_need_the_other_side_first_and_must_hold():
    table = series([5, 1, 5, 1, 1, 3, 5, 1, 5, 1])
    assert dated(bt.threshold_crossings(table, 3)) == [(2, 2), (5, 5), (8, 8)]
    assert dated(bt.threshold_crossings(table, 3, hold=2)) == [(5, 6)]
    assert bt.threshold_crossings(table, 3, to="below")["time"].tolist() == [1, 3, 7, 9]


def test_spells_end_at_the_crossing_or_where_the_evidence_does():
    spells = bt.threshold_spells(series([1, 1, 1, 5, 5, 1, 1, 1, 5]), 3, hold=2)
    assert dated(spells, "start", "end", "known_start", "known_end") == [(1, 3, 1, 4), (6, 7, 6, 8)]
    assert set(spells["type"]) == {"value high"}


def test_nothing_is_inferred_across_a_long_gap():
    table = series([1, 1, 5, 1, 5], pd.to_datetime([0, 1, 9, 10, 12], unit="h"))
    start = table["time"]
    assert bt.threshold_crossings(table, 3, max_gap="2h")["time"].tolist() == [start[4]]
    spells = bt.threshold_spells(table, 3, max_gap="2h")
    assert dated(spells, "start", "end") == [(start[0], start[1]), (start[3], start[4])]


def test_rises_keep_series_apart_and_skip_blanks():
    rows = [("q", "C1", 0, 0.2), ("p", "C1", 2, 2), ("p", "C2", 3, 9), ("p", "C1", 1, None)]
    rows += [("p", "C1", 0, 1), ("q", "C1", 5, 0.3), ("q", "C1", 6, 0.35), ("q", "C1", 7, 0)]
    table = pd.DataFrame(rows, columns=["Place", "type", "time", "level"])
    found = bt.level_rises(table, step=0.1, sequence="place", value="level")
    assert found.to_numpy().tolist() == [["p", "C1 raised", 2, 2], ["q", "C1 raised", 5, 5]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"window": 1}, (5, 7)),  # 7 is the first value more than a fifth below 10
        ({"window": 1, "drop": 0, "hold": 2}, (5, 6)),
        ({"window": 3}, (6, 8)),  # the mean peaks over 10, 9, 9
        ({"window": 3, "smoothing": "trailing"}, (7, 8)),
        ({"window": 2, "smoothing": "blocks", "drop": 0}, (6, 7)),
    ],
)
def test_definitions_of_a_fall(options, expected):
    assert dated(bt.fall_starts(series(WAVE), **options)) == [expected]


def test_what_is_not_the_start_of_a_fall():
    assert bt.fall_starts(series(WAVE), window=1, floor=9).empty
    assert bt.fall_starts(series(WAVE[4:]), window=1).empty
    assert bt.fall_starts(series(WAVE), window=20).empty
    assert bt.fall_starts(series(np.tile([0.1, 0.7, 0.2, 0.3, 1.1, 0.6, 0.9], 9)), drop=0).empty


def test_an_open_rise_is_at_risk_only_up_to_its_peak():
    spells = bt.rising_spells(series(WAVE[:7]), window=1)
    assert dated(spells, "start", "end", "known_end") == [(1, 4, 6)]


@st.composite
def rules(draw):
    """Matching finders of events and of their spells."""
    hold = draw(st.integers(1, 3))
    if draw(st.booleans()):
        options = {"threshold": 5, "hold": hold, "max_gap": draw(st.sampled_from([None, 2]))}
        return partial(bt.threshold_crossings, **options), partial(bt.threshold_spells, **options)
    options = {
        "window": draw(st.integers(1, 3)),
        "smoothing": draw(st.sampled_from(["centred", "trailing", "blocks"])),
        "drop": draw(st.sampled_from([0, 0.2])),
        "hold": hold,
    }
    return partial(bt.fall_starts, **options), partial(bt.rising_spells, **options)


def noise(seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.choice([1, 3], 80, p=[0.9, 0.1]))
    return series(rng.integers(10, size=80), times).assign(sequence=np.arange(80) // 40)


@given(rules(), st.integers(0, 999), st.integers(0, 100))
def test_what_is_known_never_depends_on_later_rows(rule, seed, now):
    table = noise(seed)
    for find in (rule[0], bt.level_rises):
        whole = find(table)
        assert dated(find(table[table["time"] <= now])) == dated(whole[whole["known"] <= now])
    spells = rule[1](table)
    spells = spells.assign(known_end=spells["known_end"].clip(upper=now))
    so_far = rule[1](table[table["time"] <= now])
    opened = spells[spells["known_start"] < table["time"][table["time"] <= now].max()]
    assert so_far["known_start"].tolist() == opened["known_start"].tolist()


@given(rules(), st.integers(0, 999))
def test_each_event_ends_one_spell_whatever_the_row_order(rule, seed):
    found, spells = rule[0](noise(seed).sample(frac=1, random_state=0)), rule[1](noise(seed))
    ended = found.merge(spells, left_on=["time", "known"], right_on=["end", "known_end"])
    assert len(ended) == len(found)
    assert ((ended["start"] < ended["time"]) & (ended["time"] <= ended["known"])).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bt.level_rises(series([1, "high"])), "Row 1: value 'high'"),
        (lambda: bt.level_rises(series([1, 2], [3, 3])), "Row 1 repeats a time"),
        (lambda: bt.level_rises(series([1]), value="dose"), "'dose'.*'time', 'value'"),
        (lambda: bt.level_rises(series([1]), stpe=1), "'stpe' is unknown"),
        (lambda: bt.level_rises(series([1]), step=-1), "step"),
        (lambda: bt.threshold_crossings(series([1]), np.nan), "threshold"),
        (lambda: bt.threshold_crossings(series([1]), 1, to="up"), "'above', 'below'"),
        (lambda: bt.threshold_spells(series([1]), 1, hold=0), "hold"),
        (lambda: bt.threshold_spells(series([1]), 1, max_gap="1h"), "must be a number"),
        (lambda: bt.fall_starts(series([1]), drop=20), "share"),
        (lambda: bt.fall_starts(series([1]), smoothing="loess"), "'centred'"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
