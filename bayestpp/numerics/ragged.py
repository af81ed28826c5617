"""Indices into ragged tables."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]  # Not from `compiled`, so that reading a table need not import numba.


def cells_of(offsets: Ints) -> tuple[Ints, Ints]:
    """The type and the sequence of each row, from ``[type, sequence + 1]`` offsets."""
    sizes = np.diff(offsets)
    kind, sequence = (np.repeat(index.ravel(), sizes.ravel()) for index in np.indices(sizes.shape))
    return kind, sequence


def ranges(start: Ints, stop: Ints) -> Ints:
    """``range(start[i], stop[i])`` for each ``i``, joined."""
    sizes = stop - start
    return np.arange(sizes.sum()) + np.repeat(stop - sizes.cumsum(), sizes)
