"""Events laid out for the compiled passes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayestpp.numerics.compiled import (
    Floats,
    Ints,
    at,
    find,
    inlined,
    inner,
    pasted,
    signed,
    trailing_zeros,
)
from bayestpp.numerics.ragged import cells_of, offsets_of
from bayestpp.numerics.rhythm import NO_RHYTHM, Rhythm, Spans, make_spans, with_heights
from bayestpp.numerics.shifts import NO_DESIGN, Design

LOOKAHEAD = 4  # A search reads this many causes at once, so their times are padded by as many.
BUCKETS_PER_CAUSE = 2


class Streams(NamedTuple):
    """Each type's events as causes (all of them) and as effects (the scored ones).

    Events of one type at one time are merged, and counted by a weight. Every ``*_offsets`` array
    is ``[type, sequence + 1]`` and bounds that type's rows in each sequence. Where lags depend on
    the period, each period's causes follow as further sources; see `period_source`.
    """

    cause_time: Floats
    cause_weight: Floats
    cause_count: Floats
    """The weight of all earlier rows; one longer than ``cause_weight``."""
    cause_gap: Floats
    """Time since the previous cause of the same type and sequence, or -1 for the first."""
    cause_offsets: Ints
    bucket_start: NDArray[np.int32]
    """The first cause in or after each of the equal buckets that divide a run of causes."""
    bucket_scale: Floats
    """``[type, sequence]``: buckets per unit of time, counted from the run's first cause."""
    effect_time: Floats
    effect_weight: Floats
    effect_offsets: Ints
    effect_sequence: NDArray[np.uint32]
    effect_steps: NDArray[np.int32]
    """``[effect, 2]``: the first and last step of the trend that the effect's tick touches."""
    bound_time: Floats
    """The ends of the observed intervals: low, high, low, high, ..."""
    bound_weight: Floats
    """How much its interval counts, and negative at a low end."""
    bound_step: Ints
    bound_offsets: Ints
    tick: Floats
    phase: Floats
    """``[type, sequence]``: where the type's tick boundaries lie."""
    exogenous: NDArray[np.bool_]
    knots: Floats
    """Where each step of the trend begins; the first is 0."""
    design: Design = NO_DESIGN
    rhythm: Rhythm = NO_RHYTHM


def _merge_ties(time: Floats, offsets: Ints) -> tuple[Floats, Floats, Floats, Ints]:
    gap = np.diff(time, prepend=0.0)
    gap[offsets[offsets < len(time)]] = -1.0
    rows = np.flatnonzero(gap)
    weight = np.diff(rows, append=len(time)).astype(np.float64)
    return time[rows], weight, gap[rows], np.searchsorted(rows, offsets)


def _index_buckets(time: Floats, offsets: Ints) -> tuple[NDArray[np.int32], Floats]:
    """Index padded ``time``, so that a search lands within a few causes of its answer."""
    first, sizes = offsets[:, :-1].ravel(), np.diff(offsets).ravel()
    several = sizes > 1
    scale = np.zeros(len(sizes))
    span = time[(first + sizes - 1)[several]] - time[first[several]]
    scale[several] = (BUCKETS_PER_CAUSE * sizes[several] - 0.5) / span
    position = (time[:-LOOKAHEAD] - np.repeat(time[first], sizes)) * np.repeat(scale, sizes)
    bucket = np.repeat(BUCKETS_PER_CAUSE * first, sizes) + position.astype(np.int64)
    filled = np.bincount(bucket + 1, minlength=BUCKETS_PER_CAUSE * len(bucket) + 1)
    return np.cumsum(filled, dtype=np.int32), scale.reshape(len(offsets), -1)


def _lay_causes(time: Floats, offsets: Ints) -> dict[str, Any]:
    time, weight, gap, offsets = _merge_ties(time, offsets)
    time = np.concatenate([time, np.full(LOOKAHEAD, np.inf)])
    bucket_start, bucket_scale = _index_buckets(time, offsets)
    return {
        "cause_time": time,
        "cause_weight": weight,
        "cause_count": np.concatenate([[0.0], np.cumsum(weight)]),
        "cause_gap": gap,
        "cause_offsets": offsets,
        "bucket_start": bucket_start,
        "bucket_scale": bucket_scale,
    }


def build_streams(
    time: Floats,
    offsets: Ints,
    scored: NDArray[np.bool_],
    intervals: tuple[Floats, Floats, Ints],
    halved: Ints,
    tick: Floats,
    phase: Floats,
    exogenous: NDArray[np.bool_],
    knots: Floats,
) -> Streams:
    """Lay out events that are sorted by type, sequence and time.

    The intervals in the rows ``halved`` stop halfway through a tick. That whole tick counts half
    instead: the rate is averaged over all of it, so a kernel in its second half would be free.
    """

    def step_at(times: Floats) -> Ints:
        return np.searchsorted(knots[1:], times, side="right")

    scored_before = np.concatenate([[0], np.cumsum(scored)])
    effect_time, effect_weight, _, effect_offsets = _merge_ties(
        time[scored], scored_before[offsets]
    )
    effect_tick = np.repeat(tick, effect_offsets[:, -1] - effect_offsets[:, 0])
    # The margin keeps rounding from spreading a tick over a step that it only touches.
    steps = [step_at(effect_time + effect_tick * share) for share in (1e-9, 1 - 1e-9)]
    sequences = np.arange(offsets.shape[1] - 1, dtype=np.uint32)
    low, high, interval_offsets = intervals
    rows = np.column_stack([low, high, np.ones(len(low))])
    half = tick[cells_of(interval_offsets)[0][halved]] / 2
    rows[halved, 1] = np.maximum(high[halved] - half, low[halved])
    last = np.column_stack([rows[halved, 1], high[halved] + half, np.full(len(half), 0.5)])
    rows = np.insert(rows, halved + 1, last, axis=0)
    bound_time = rows[:, :2].flatten()
    interval_offsets = interval_offsets + np.searchsorted(halved, interval_offsets)
    return Streams(
        **_lay_causes(time, offsets),
        effect_time=effect_time,
        effect_weight=effect_weight,
        effect_offsets=effect_offsets,
        effect_sequence=np.repeat(np.tile(sequences, len(tick)), np.diff(effect_offsets).ravel()),
        effect_steps=np.column_stack(steps).astype(np.int32),
        bound_time=bound_time,
        bound_weight=np.outer(rows[:, 2], [-1, 1]).ravel(),
        bound_step=step_at(bound_time),
        bound_offsets=np.ascontiguousarray(2 * interval_offsets),
        # Fresh arrays: a read-only or strided one would be compiled for separately.
        tick=np.array(tick, dtype=np.float64),
        phase=np.array(phase, dtype=np.float64, order="C"),
        exogenous=np.array(exogenous),
        knots=np.array(knots, dtype=np.float64),
    )


def with_periods(streams: Streams, time: Floats, offsets: Ints, period: Ints) -> Streams:
    """Lay the events out as causes once more, by the ``period`` of each."""
    (types, sequences), copies = streams.phase.shape, 1 + len(streams.design.periods)
    kind, sequence = cells_of(offsets)
    source, sequence = np.r_[kind, period_source(streams, kind, period)], np.tile(sequence, 2)
    causes = _lay_causes(
        np.tile(time, 2)[np.argsort(source, kind="stable")],
        offsets_of(source, sequence, (copies * types, sequences)),
    )
    tick, exogenous = np.tile(streams.tick, copies), np.tile(streams.exogenous, copies)
    return streams._replace(**causes, tick=tick, exogenous=exogenous)


@inlined
def period_source(streams: Streams, source: Any, period: Any) -> Any:
    """The source that stands for a type's events in one period."""
    return source + len(streams.phase) * (1 + period)


@inlined
def source_type(streams: Streams, source: int) -> int:
    """The type whose events a source holds."""
    return source if source < len(streams.phase) else source % len(streams.phase)


@inlined
def source_at(streams: Streams, kind: int, sequence: int, time: float) -> int:
    """The source whose edges carry the effects of a new event, whose tick starts at ``time``."""
    if len(streams.design.periods) == 0:
        return kind
    period = 0
    for cut in streams.design.cuts[sequence]:
        period += time + streams.tick[kind] / 2 >= cut
    return period_source(streams, kind, period)


def with_rhythm(streams: Streams, heights: Floats | None) -> Streams:
    """The streams with the ``rhythm`` of a posterior draw, if that has one."""
    return streams._replace(rhythm=with_heights(streams.rhythm, heights))


def effect_spans(streams: Streams) -> Spans:
    """Each effect's tick."""
    kind, sequence = cells_of(streams.effect_offsets)
    return make_spans(kind, sequence, streams.effect_time, streams.tick[kind])


def observed_spans(streams: Streams) -> Spans:
    """The intervals in which each type is observed."""
    low, high = streams.bound_time.reshape(-1, 2).T
    return make_spans(
        *cells_of(streams.bound_offsets // 2), low, (high - low) * streams.bound_weight[1::2]
    )


def longest(offsets: Ints) -> int:
    """The most rows that any one type has."""
    return int((offsets[:, -1] - offsets[:, 0]).max())


@pasted
def of_type(values: np.ndarray, offsets: Ints, type_index: int) -> np.ndarray:
    """The rows of ``values`` that belong to one type."""
    return values[offsets[type_index, 0] : offsets[type_index, -1]]


@inlined
def search_start(streams: Streams, source: int, sequence: int, time: float) -> int:
    """A cause of one sequence that lies at most a bucket before `first_from`'s answer."""
    row, column = np.uint64(source), np.uint64(sequence)
    start = streams.cause_offsets[row, column]
    stop = streams.cause_offsets[row, column + np.uint64(1)]
    position = (time - at(streams.cause_time, start)) * streams.bucket_scale[row, column]
    bucket = int(position if position < 1e15 else 1e15)  # Also catches the padding's NaN.
    bucket = BUCKETS_PER_CAUSE * start + min(max(bucket, 0), BUCKETS_PER_CAUSE * (stop - start))
    return signed(streams.bucket_start[np.uint64(bucket)])


@inner
def _search_crowd(times: Floats, j: int, stop: int, time: float) -> int:
    """Finish a search in a crowded bucket, in a time logarithmic in the crowd's size."""
    stride = LOOKAHEAD
    while j + stride < stop and at(times, j + stride) < time:
        j += stride
        stride *= 2
    stop = min(j + stride, stop)
    return j + find(times[j - 1 : stop], time)


@inlined
def first_from(times: Floats, j: int, stop: int, time: float) -> int:
    """The first of the causes ``j:stop`` that is not before ``time``, or ``stop``."""
    # Testing a few at once is faster than a branch that cannot be predicted.
    later = 1 << LOOKAHEAD
    for ahead in range(LOOKAHEAD):
        later |= signed(at(times, j + ahead) >= time) << ahead
    passed = min(trailing_zeros(later), stop - j)
    if passed == LOOKAHEAD:
        return _search_crowd(times, j + LOOKAHEAD, stop, time)
    return j + passed
