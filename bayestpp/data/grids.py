"""Place each type's ticks in each sequence, and find the time over which it is observed."""

from typing import NamedTuple

import numpy as np

from bayestpp.data.ticks import MAJORITY, TOLERANCE, off_grid, on_grid, subsample
from bayestpp.numerics.ragged import offsets_from_sizes

_FLOAT_NOISE = 1e-9  # in ticks


class Intervals(NamedTuple):
    """The disjoint, sorted intervals over which each type is observed in each sequence.

    Attributes
    ----------
    low, high : numpy.ndarray
        Their ends, in true time since the window's start. They may coincide.
    offsets : numpy.ndarray
        Those of type ``d`` in sequence ``s`` are ``offsets[d, s]:offsets[d, s + 1]``.
    """

    low: np.ndarray
    high: np.ndarray
    offsets: np.ndarray


def single_intervals(low: np.ndarray, high: np.ndarray) -> Intervals:
    """Make one interval for each type and sequence from ``[type, sequence]`` ends."""
    return Intervals(low.ravel(), high.ravel(), offsets_from_sizes(np.ones(low.shape, np.int64)))


def window_bounds(
    last: np.ndarray, ticks: np.ndarray, phase: np.ndarray, has_start: bool, has_end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Observe a ticked type from its first scored tick and, lacking an end, to that of ``last``."""
    ticked = ticks[:, None] > 0
    tick = np.where(ticked, ticks[:, None], 1.0)
    low = phase if has_start else np.where(ticked & (phase == 0), tick, phase)
    passed = np.floor((last - phase) / tick + _FLOAT_NOISE) + 1
    return low, np.where(ticked & ~has_end, phase + passed * tick, last)


def align_to_grids(
    time: np.ndarray,
    offsets: np.ndarray,
    duration: np.ndarray,
    ticks: np.ndarray,
    shift: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find each type's phase in each sequence, and undo the rounding of written times.

    Parameters
    ----------
    time, offsets, duration, ticks : numpy.ndarray
        As in `Events`, where the ticks are called ``resolution``.
    shift : numpy.ndarray
        Each window's start on a clock that all sequences share.

    Returns
    -------
    time, duration, phase : numpy.ndarray
        A time such as 0.0167 on a grid of sixtieths has become one sixtieth.
    """
    phase = np.zeros((len(ticks), len(duration)))
    if not ticks.any():
        return time, duration, phase
    time, duration, finest = time.copy(), duration.copy(), ticks[ticks > 0].min()
    for d in np.flatnonzero(ticks):
        tick, sizes = ticks[d], np.diff(offsets[d])
        own = time[offsets[d, 0] : offsets[d, -1]]
        sequence = np.repeat(np.arange(len(duration)), sizes)
        found = _snap(_phases(own, sequence, tick, shift), finest) % tick
        phase[d] = np.where(np.minimum(found, tick - found) <= TOLERANCE * finest, 0.0, found)
        base = phase[d, sequence]
        error = np.abs(off_grid(own - base, tick))
        near = error <= TOLERANCE * finest
        if near.sum() >= MAJORITY * len(own) and (error[near] > _FLOAT_NOISE * tick).any():
            last = offsets[d, 1:][sizes > 0] - 1
            closes = time[last] == duration[sizes > 0]
            own[near] = (base + np.rint((own - base) / tick) * tick)[near]
            duration[np.flatnonzero(sizes)[closes]] = time[last[closes]]
    present = np.diff(offsets) > 0
    if len(time):
        latest = np.where(present, time[offsets[:, 1:] - 1], 0.0).max(axis=0)
        duration = np.maximum(duration, latest)
    return time, duration, phase


def _snap(values: np.ndarray, step: float) -> np.ndarray:
    return np.where(on_grid(values, step), np.rint(values / step) * step, values)


def _phases(time: np.ndarray, sequence: np.ndarray, tick: float, shift: np.ndarray) -> np.ndarray:
    """Return one of a type's tick boundaries in each sequence.

    It comes from the sequence's longest run of events that are whole ticks apart. A lone event
    yields to the grid that the type has across sequences, if it has one.
    """
    if len(time) == 0:
        return -shift
    absolute = subsample(time + shift[sequence])
    trials = absolute[:: len(absolute) // 16 + 1]
    support = on_grid(absolute - trials[:, None], tick).mean(axis=1)
    boundary = trials[support.argmax()] - shift

    continues = (sequence[1:] == sequence[:-1]) & on_grid(np.diff(time), tick)
    first = np.flatnonzero(np.concatenate([[True], ~continues]))
    length = np.diff(first, append=len(time))
    longest = np.zeros(len(shift), dtype=np.int64)
    np.maximum.at(longest, sequence[first], length)
    best = first[length == longest[sequence[first]]]
    best = best[np.diff(sequence[best], prepend=-1) > 0]
    if support.max() >= MAJORITY:
        best = best[longest[sequence[best]] > 1]
    boundary[sequence[best]] = time[best]
    return boundary
