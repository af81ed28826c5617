"""Sort millions of rows in few passes."""

import numpy as np

from bayestpp.numerics.ragged import ranges


def stable_order(codes: np.ndarray) -> np.ndarray:
    """Sort non-negative codes stably, 16 bits at a time, for which NumPy has a radix sort."""
    highest = int(codes.max(initial=0))
    order = np.argsort(codes.astype(np.uint8 if highest < 256 else np.uint16), kind="stable")
    return order[stable_order(codes[order] >> 16)] if highest >> 16 else order


def order_by_sequence_and_time(sequence: np.ndarray, time: np.ndarray) -> np.ndarray | None:
    """Return the order that sorts the rows, or None if they are sorted already.

    Sorting integers is several times faster than finding their order, so each row's sequence, the
    leading bits of its time and its position are packed into one.
    """
    if not _out_of_order(sequence, time).any():
        return None
    row_bits = len(time).bit_length()
    time_bits = min(63 - row_bits - int(sequence.max()).bit_length(), 50)
    lowest, span = float(time.min()), float(time.max()) - float(time.min())
    scaled = time - lowest
    scaled /= span or 1.0
    scaled *= (1 << time_bits) - 1
    keys = np.left_shift(sequence, time_bits, dtype=np.int64)
    keys |= scaled.astype(np.int64)
    keys <<= row_bits
    keys |= np.arange(len(time))
    keys.sort()
    order = keys & ((1 << row_bits) - 1)
    # Rows whose leading bits agree are put in order by their whole times.
    keys >>= row_bits
    agree = np.flatnonzero(keys[1:] == keys[:-1])
    wrong = agree[time[order[agree + 1]] < time[order[agree]]]
    if len(wrong):
        groups = np.unique(keys[wrong])
        close = ranges(np.searchsorted(keys, groups), np.searchsorted(keys, groups, side="right"))
        order[close] = order[close][np.lexsort((time[order[close]], keys[close]))]
    return order


def _out_of_order(sequence: np.ndarray, time: np.ndarray) -> np.ndarray:
    same = sequence[1:] == sequence[:-1]
    return (sequence[1:] < sequence[:-1]) | (same & (time[1:] < time[:-1]))
