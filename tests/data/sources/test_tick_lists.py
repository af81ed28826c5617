import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayestpp as bt
from bayestpp.exceptions import DataWarning

times = st.lists(st.floats(0, 10), max_size=3).map(sorted)


def as_lists(realizations):
    return [[array.tolist() for array in sequence] for sequence in realizations]


@given(st.lists(st.lists(times, min_size=2, max_size=2), min_size=1, max_size=3))
def test_round_trip_with_empty_types_and_sequences(realizations):
    ends = 10.0 + np.arange(len(realizations))
    events = bt.from_tick(realizations, ends, types=["b", "a"], resolution=0)
    returned, end_times = bt.to_tick(events)
    assert (as_lists(returned), end_times.tolist()) == (realizations, ends.tolist())
    assert events.scored.all()


def test_one_realization_ends_at_its_last_event_or_where_told():
    one = [np.array([]), np.array([1.0, 4.0])]
    assert (bt.from_tick(one).counts.tolist(), bt.from_tick(one).exposure) == ([0, 2], 4)
    assert bt.from_tick(one, 9).exposure == 9


def test_times_count_from_the_start_and_history_is_reported():
    frame = pd.DataFrame({"time": [99, 101.5], "type": "A"})
    with pytest.warns(DataWarning, match="no history"):
        realizations, ends = bt.to_tick(bt.Events.from_frame(frame, start=100, end=130))
    assert (as_lists(realizations), ends.tolist()) == ([[[1.5]]], [30])


@pytest.mark.parametrize(
    ("realizations", "options", "message"),
    [
        ([], {}, "one array of times for each type"),
        ([1.0, 2.0], {}, "one array of times for each type"),
        ([[[1.0], [2.0]], [[1.0]]], {}, "one array of times for each type"),
        ([[1.0], [2.0]], {"types": ["A"]}, "1 labels.*2 arrays"),
        ([[1.0], [2.0]], {"end_times": [3, 4]}, "2 values for 1 sequences"),
        ([[1.0], [2.0]], {"end_times": 1.5}, "after the end"),
    ],
)
def test_bad_lists_are_named(realizations, options, message):
    with pytest.raises(ValueError, match=message):
        bt.from_tick(realizations, **options)
