import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayestpp.data.ordering import order_by_sequence_and_time, stable_order

# Beside a distant time, close ones share their leading bits.
floats = st.lists(st.sampled_from([-1e18, 0, 1e-9, 2e-9, 1, 1 + 1e-15, 1e18]), min_size=1)
integers = st.lists(st.sampled_from([0, 2**62, 2**62 + 1, 2**62 + 2]), min_size=1)


@given(floats | integers, st.sampled_from([1, 2**29]), st.integers(0, 99))
def test_rows_are_ordered_by_every_bit_of_their_times(times, spacing, seed):
    time = np.array(times)
    sequence = spacing * np.random.default_rng(seed).integers(3, size=len(time), dtype=np.int32)
    order = order_by_sequence_and_time(sequence, time)
    found = list(range(len(time))) if order is None else order.tolist()
    assert found == np.lexsort((time, sequence)).tolist()


@given(st.lists(st.sampled_from([0, 255, 256, 65535, 65536, 2**30])))
def test_codes_of_any_size_are_sorted_stably(codes):
    codes = np.array(codes, dtype=np.int32)
    assert stable_order(codes).tolist() == np.argsort(codes, kind="stable").tolist()
