"""Indices into ragged tables."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]  # Not from `compiled`, so that reading a table need not import numba.


def cells_of(offsets: Ints) -> tuple[Ints, Ints]:
    """The type and the sequence of each row, from ``[type, sequence + 1]`` offsets."""
    sizes = np.diff(offsets)
    kind, sequence = (np.repeat(index.ravel(), sizes.ravel()) for index in np.indices(sizes.shape))
    return kind, sequence


def offsets_from_sizes(sizes: np.ndarray) -> Ints:
    """Turn ``[type, sequence]`` sizes into ``[type, sequence + 1]`` offsets."""
    types, sequences = sizes.shape
    bounds = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    return bounds[np.arange(types)[:, None] * sequences + np.arange(sequences + 1)]


def offsets_of(kind: Ints, sequence: Ints, shape: tuple[int, ...]) -> Ints:
    """The offsets that rows have once they are sorted by type and sequence."""
    sizes = np.bincount(kind * shape[1] + sequence, minlength=shape[0] * shape[1])
    return offsets_from_sizes(sizes.reshape(shape))


def gather(offsets: Ints, types: Ints, sequences: Ints) -> tuple[Ints, Ints]:
    """The rows of some cells, and their new offsets."""
    start, stop = offsets[np.ix_(types, sequences)], offsets[np.ix_(types, sequences + 1)]
    return ranges(start.ravel(), stop.ravel()), offsets_from_sizes(stop - start)


def last_at_most(values: np.ndarray, offsets: Ints) -> Callable[..., Ints]:
    """Search values that rise within each cell.

    The function that is returned takes types, sequences and bounds. It gives the last row of each
    such cell that is at most the bound, or -1.
    """
    (kind, sequence), sequences = cells_of(offsets), offsets.shape[1] - 1
    keys = kind * sequences + sequence + 1j * values.clip(-1e300, 1e300)

    def search(kind: Ints, sequence: Ints, bound: np.ndarray) -> Ints:
        wanted = kind * sequences + sequence + 1j * bound.clip(-1e300, 1e300)
        row = np.searchsorted(keys, wanted, side="right") - 1
        return np.where(row >= offsets[kind, sequence], row, -1)

    return search


def ranges(start: Ints, stop: Ints) -> Ints:
    """``range(start[i], stop[i])`` for each ``i``, joined."""
    sizes = stop - start
    return np.arange(sizes.sum()) + np.repeat(stop - sizes.cumsum(), sizes)
