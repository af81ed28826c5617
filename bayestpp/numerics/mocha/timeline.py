"""Events laid out so that the history before any moment is one lookup.

An event is *released* at the end of its tick, and only then acts on others. A *position* counts
the releases so far, with one more for the empty history at the start of each sequence.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.ragged import cells_of, ranges

PIECE = 256  # Positions. A minibatch is made of pieces, so one long sequence has many batches.
_ROUNDING = 1e-4  # Of a tick.


class Moments(NamedTuple):
    """Stretches ``[time, time + span)`` over which a rate is wanted. A span may be 0."""

    sequence: Ints
    time: Floats
    span: Floats
    seen: Ints
    """The position of the history that acts on each."""

    def take(self, index: Ints | slice) -> Moments:
        """Some of the moments."""
        return Moments._make(column[index] for column in self)


class Gaps(NamedTuple):
    """The observed time, cut wherever a history changes. Each gap belongs to one clock."""

    moments: Moments
    tick: Floats
    phase: Floats
    observed: NDArray[np.bool_]
    """``[type, gap]``: the types that are on this clock and at risk."""


class Timeline(NamedTuple):
    """N events, in the order of `Events`. Row N stands for an event that never came."""

    events: Moments
    type: Ints
    scored: NDArray[np.bool_]
    release: Floats
    previous: Ints
    """The row of the same type's previous event in the sequence."""
    tick: Floats
    phase: Floats
    order: Ints
    """The rows by sequence and release."""
    keys: NDArray[np.complex128]
    """``sequence + 1j * release`` in that order, which is how NumPy sorts complex numbers."""
    last: NDArray[np.int32]
    """``[type, position]``: the row of the latest event."""
    gaps: Gaps
    piece_events: Ints
    """Each piece's bounds in ``order``."""
    piece_gaps: Ints


def floor_to(time: Floats, tick: Floats | float, phase: Floats | float) -> Floats:
    """The start of the tick in which each time lies; the time itself on an exact clock."""
    count = np.floor((time - phase) / np.where(tick > 0, tick, 1.0) + _ROUNDING / 2)
    return np.where(tick > 0, phase + count * tick, time)


def clocks_of(tick: Floats, phase: Floats) -> list[list[int]]:
    """The types, grouped by having the same tick boundaries."""
    clocks: dict[bytes, list[int]] = {}
    for index in range(len(tick)):
        clocks.setdefault(np.append(phase[index], tick[index]).tobytes(), []).append(index)
    return list(clocks.values())


def moments_at(keys: NDArray[np.complex128], sequence: Ints, time: Floats, span: Floats) -> Moments:
    """Moments that see what was released strictly before them."""
    return Moments(sequence, time, span, np.searchsorted(keys, sequence + 1j * time) + sequence)


def build_timeline(
    time: Floats,
    offsets: Ints,
    scored: NDArray[np.bool_],
    intervals: tuple[Floats, Floats, Ints],
    tick: Floats,
    phase: Floats,
) -> Timeline:
    """Lay out events that are sorted by type, sequence and time."""
    count, (types, sequences) = len(time), phase.shape
    kind, sequence = cells_of(offsets)
    time = floor_to(time, tick[kind], phase[kind, sequence])
    release = time + tick[kind]
    # A tick's end must count as before the next tick's start, whatever the rounding.
    early = _ROUNDING * tick[tick > 0].min(initial=np.inf) if tick.any() else 0.0
    keys = sequence + 1j * (release - early * (tick[kind] > 0))
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    position = np.arange(count) + sequence[order] + 1
    sizes = np.bincount(sequence, minlength=sequences) + 1
    last = np.full((types, count + sequences), -1, np.int32)
    last[kind[order], position] = order
    np.maximum.accumulate(last, axis=1, out=last)
    for row, first in zip(last, offsets[:, :-1], strict=True):
        row[row < np.repeat(first, sizes)] = count
    gaps = _find_gaps(keys, release[order], intervals, tick, phase)
    pieces = -(-sizes // PIECE)
    within = ranges(np.zeros_like(pieces), pieces) * np.repeat(sizes, pieces)
    starts = np.repeat(sizes.cumsum() - sizes, pieces) + within // np.repeat(pieces, pieces)
    starts = np.append(starts, sizes.sum())
    rows = np.arange(count)
    return Timeline(
        events=moments_at(keys, sequence, time, tick[kind]),
        type=kind,
        scored=scored,
        release=np.append(release, 0.0),
        previous=np.where(rows > offsets[kind, sequence], rows - 1, count),
        tick=tick,
        phase=phase,
        order=order,
        keys=keys,
        last=last,
        gaps=gaps,
        piece_events=np.searchsorted(position, starts),
        piece_gaps=np.searchsorted(gaps.moments.seen, starts),
    )


def _find_gaps(
    keys: NDArray[np.complex128],
    release: Floats,
    intervals: tuple[Floats, Floats, Ints],
    tick: Floats,
    phase: Floats,
) -> Gaps:
    low, high, offsets = intervals
    kind, owner = cells_of(offsets)
    sequence = keys.real.astype(np.int64)
    parts = []
    for members in clocks_of(tick, phase):
        step, shift, own = tick[members[0]], phase[members[0]], np.isin(kind, members)
        changes = release
        if step > 0:
            changes = shift[sequence] + step * (np.floor((keys.imag - shift[sequence]) / step) + 1)
        opens, closes = owner[own] + 1j * low[own], owner[own] + 1j * high[own]
        cuts = np.unique(np.concatenate([sequence + 1j * changes, opens, closes]))
        depth = np.zeros((len(tick), len(cuts)), np.int8)
        np.add.at(depth, (kind[own], np.searchsorted(cuts, opens)), 1)
        np.add.at(depth, (kind[own], np.searchsorted(cuts, closes)), -1)
        observed = depth.cumsum(axis=1, dtype=np.int8) > 0
        kept = np.flatnonzero(observed.any(axis=0))
        which, start = cuts[kept].real.astype(np.int64), cuts[kept].imag
        length = cuts[kept + 1].imag - start
        middle = floor_to(start + length / 2, step, shift[which])
        seen = moments_at(keys, which, middle, length).seen
        parts.append(
            (which, start, length, seen, np.full(len(kept), step), shift[which], observed[:, kept])
        )
    columns = [np.concatenate(column, axis=-1) for column in zip(*parts, strict=True)]
    by_position = np.argsort(columns[3], kind="stable")
    *moments, ticks, phases, observed = (column[..., by_position] for column in columns)
    return Gaps(Moments(*moments), ticks, phases, observed)


def rows_and_gaps(timeline: Timeline, pieces: Ints) -> tuple[Ints, Ints]:
    """The events, in rising rows, and the gaps of some pieces."""
    events, gaps = (
        ranges(bounds[pieces], bounds[pieces + 1])
        for bounds in (timeline.piece_events, timeline.piece_gaps)
    )
    return np.sort(timeline.order[events]), gaps


def piece_sizes(timeline: Timeline) -> Ints:
    """How much work each piece is."""
    return np.maximum(np.diff(timeline.piece_events), np.diff(timeline.piece_gaps)).clip(min=1)


def runs_of_pieces(timeline: Timeline, size: int) -> Iterator[Ints]:
    """All pieces in order, in runs of about ``size`` events."""
    run = piece_sizes(timeline).cumsum() // size
    yield from np.split(np.arange(len(run)), np.flatnonzero(np.diff(run)) + 1)
