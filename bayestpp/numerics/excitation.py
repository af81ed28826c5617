"""One edge's excitation at its target's events, and its integral, in one linear pass.

All of it is per unit of branching. Causes whose kernel has reached its exponential tail are summed
by a recursion; only the few still in the kernel's head are visited in pairs.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayestpp.numerics import kernel
from bayestpp.numerics.clock import clearance, first_chance, past_boundary, shortest_gap
from bayestpp.numerics.compiled import Floats, add_scaled, at, exp, fill, inlined, inner, signed
from bayestpp.numerics.streams import Streams, first_from, longest, of_type, search_start

Terms = tuple[float, float, float, float]
"""A value, and its slopes in decay, lag and onset width."""

RATE, INTEGRAL = 0, 1
_MEMO_SIZE = 512
_ROUNDING = 2.0**-23  # More than a float32's.


class Brackets(NamedTuple):
    """For each effect, two neighbouring causes: a search's last result, to be tried first.

    It holds facts about the data only, so it can miss but never mislead. Zeros always miss.
    """

    older: Floats
    """The earlier cause's age at the effect; infinite if the sequence has none."""
    newer: NDArray[np.float32]
    """The later cause's age, rounded up; minus infinity if there is none."""
    place: NDArray[np.int32]
    """The later cause's place among those of its type."""


class Scratch(NamedTuple):
    """Working memory of one thread."""

    memory: Floats
    """Entry ``j`` is the decayed weight, at a type's ``j``-th cause, of it and all before."""
    tails: Floats
    """``[age, memory or aged memory, effect]`` of each effect's latest cause in the tail."""
    searches: NDArray[np.int32]
    """``[effect or starting cause, search]`` for the effects whose brackets missed."""
    brackets: Brackets
    """For an edge that keeps none of its own."""
    tables: Floats
    """``[RATE or INTEGRAL, with or without the onset's box]`` kernel tables."""
    memo: Floats
    """``[RATE or INTEGRAL, position or value, slot]``: on a clock, the same gaps recur."""


def make_scratch(streams: Streams) -> Scratch:
    """Allocate working memory for passes over ``streams``."""
    effects = longest(streams.effect_offsets)
    return Scratch(
        np.empty(longest(streams.cause_offsets) + 1),
        np.empty((3, effects)),
        np.empty((2, effects + 1), np.int32),
        Brackets(np.empty(effects), np.empty(effects, np.float32), np.empty(effects, np.int32)),
        np.empty((2, 2, *kernel.TABLE_SHAPE)),
        np.empty((2, 2, _MEMO_SIZE)),
    )


class Slopes(NamedTuple):
    """Where `excite` writes slopes in decay, lag and onset width, a row for each."""

    rate: Floats
    integral: Floats
    ages: Floats
    """Working memory, as long as `Scratch.memory`."""


class Shape(NamedTuple):
    """An edge's kernel apart from its lag, for the rate or for its integral."""

    integral: bool
    decay: float
    width: float
    table: Floats
    sharp_table: Floats
    memo: Floats
    memo_scale: float
    """Slots per unit of time, or 0 where times are exact."""
    head: float
    """Length of the kernel's head."""
    tail: Terms
    """What decays exponentially from the head's end."""


@inner
def remember(
    streams: Streams, source: int, decay: float, memory: Floats, slopes: Slopes | None
) -> None:
    """Run the recursion over a source's causes; for ``slopes``, also weighed by their ages."""
    gap = of_type(streams.cause_gap, streams.cause_offsets, source)
    weight = of_type(streams.cause_weight, streams.cause_offsets, source)
    after = memory[1:]
    for j in range(len(gap)):
        after[j] = exp(-decay * gap[j]) if gap[j] > 0 else 0.0
    running = aged = memory[0] = 0.0
    if slopes is not None:
        slopes.ages[0] = 0.0
    for j in range(len(gap)):
        if slopes is not None:
            aged = slopes.ages[j + 1] = after[j] * aged + after[j] * gap[j] * running
        running = after[j] = weight[j] + after[j] * running


@inner
def _terms(shape: Shape, y: float) -> Terms:
    value, by_decay, by_lag = kernel.evaluate(shape.table, y, shape.decay, shape.integral)
    by_width = kernel.width_slope(
        shape.sharp_table, y, shape.decay, shape.integral, shape.width, value
    )
    return value, by_decay, by_lag, by_width


@inner
def make_shape(
    scratch: Scratch, kind: int, decay: float, width: float, cause_tick: float, effect_tick: float
) -> Shape:
    """Tabulate the kernel of the `RATE` or of the `INTEGRAL`, which runs over true times."""
    integral = kind == INTEGRAL
    table, sharp_table = scratch.tables[kind, 0], scratch.tables[kind, 1]
    kernel.tabulate(table, decay, width, cause_tick, 0.0 if integral else effect_tick)
    kernel.tabulate(sharp_table, decay, 0.0, cause_tick, 0.0 if integral else effect_tick)
    finest = min(cause_tick, effect_tick)
    if finest > 0:
        fill(scratch.memo[kind, 0], -1.0)
    head = table[kernel.TAIL, kernel.START]
    value, by_decay, by_lag = kernel.evaluate(table, head, decay, integral)
    by_width = kernel.width_slope(sharp_table, head, decay, integral, width, value)
    tail = (value - integral, by_decay, by_lag, by_width)
    memo_scale = 1 / finest if finest > 0 else 0.0
    return Shape(
        integral, decay, width, table, sharp_table, scratch.memo[kind], memo_scale, head, tail
    )


@inlined
def kernel_at(shape: Shape, y: float) -> float:
    """The kernel or its integral, ``y`` past its onset."""
    if shape.memo_scale == 0 or y < 0:
        return kernel.evaluate(shape.table, y, shape.decay, shape.integral)[0]
    slot = np.uint64(int(y * shape.memo_scale + 0.37) & (_MEMO_SIZE - 1))
    if abs(shape.memo[0, slot] - y) * shape.memo_scale > 1e-11 or shape.memo[0, slot] < 0:
        shape.memo[0, slot] = y
        shape.memo[1, slot] = kernel.evaluate(shape.table, y, shape.decay, shape.integral)[0]
    return shape.memo[1, slot]


@inlined
def _add(terms: Terms, weight: float, shape: Shape, y: float, slopes: Slopes | None) -> Terms:
    """Add one cause. Its slopes are computed only if they have somewhere to go."""
    if slopes is None:
        return terms[0] + weight * kernel_at(shape, y), 0.0, 0.0, 0.0
    more = _terms(shape, y)
    return (
        terms[0] + weight * more[0],
        terms[1] + weight * more[1],
        terms[2] + weight * more[2],
        terms[3] + weight * more[3],
    )


@inlined
def _sum_head(
    streams: Streams,
    run: tuple[int, int],
    slopes: Slopes | None,
    shape: Shape,
    time: float,
    onset: float,
    least_gap: float,
) -> tuple[int, Terms]:
    """Sum the kernel's head over the causes that precede ``time`` by over ``least_gap``.

    ``run`` is where to start searching and the sequence's last cause plus one. Also returns where
    the causes in the tail end.
    """
    guess, stop = run
    k = j = first_from(streams.cause_time, guess, stop, time - max(onset + shape.head, least_gap))
    terms = (0.0, 0.0, 0.0, 0.0)
    latest = time - max(onset, least_gap)
    # As a product the two conditions make one branch, and one that is easy to predict.
    while (latest - at(streams.cause_time, k)) * (stop - k) > 0:
        y = time - at(streams.cause_time, k) - onset
        terms = _add(terms, at(streams.cause_weight, k), shape, y, slopes)
        k += 1
    return j, terms


@inlined
def _sum_tail(shape: Shape, age: float, memory: float, aged_memory: float) -> Terms:
    """Sum the tail, given how far into it the latest cause is; infinitely far if there is none."""
    faded, age = exp(-shape.decay * age), min(age, 1e300)
    value, by_decay, by_lag, by_width = shape.tail
    weight = memory * faded
    by_decay = by_decay * weight - value * (aged_memory * faded + age * weight)
    return value * weight, by_decay, by_lag * weight, by_width * weight


@inlined
def integrate(
    streams: Streams,
    source: int,
    target: int,
    sequence: int,
    memory: Floats,
    slopes: Slopes | None,
    shape: Shape,
    lag: float,
) -> Terms:
    """The expected effects of one sequence's causes within the target's observed intervals."""
    offsets = streams.cause_offsets[source]
    first, start, stop = offsets[0], offsets[sequence], offsets[sequence + 1]
    cause_tick, effect_tick = streams.tick[source], streams.tick[target]
    phase = streams.phase[target, sequence]
    onset, opened = lag - shape.width / 2, start
    hidden = result = (0.0, 0.0, 0.0, 0.0)  # `hidden` falls in ticks that overlap the cause's.
    for bound in range(
        streams.bound_offsets[target, sequence], streams.bound_offsets[target, sequence + 1]
    ):
        time = streams.bound_time[bound]
        if start == stop or time <= streams.cause_time[start]:
            continue
        least_gap = 0.0
        if onset < cause_tick + effect_tick and not streams.exogenous[source]:
            least_gap = clearance(cause_tick, effect_tick)
            least_gap += past_boundary(time, effect_tick, phase, 1e-9 * effect_tick)
            while opened < stop and streams.cause_time[opened] < time - least_gap:
                wait = first_chance(streams.cause_time[opened], cause_tick, effect_tick, phase)
                hidden = _add(hidden, streams.cause_weight[opened], shape, wait - onset, slopes)
                opened += 1
        guess = search_start(streams, source, sequence, time - max(onset + shape.head, least_gap))
        j, head = _sum_head(streams, (guess, stop), slopes, shape, time, onset, least_gap)
        age = (
            time - at(streams.cause_time, max(j - 1, 0)) - (onset + shape.head)
            if j > start
            else np.inf
        )
        tail = _sum_tail(
            shape, age, memory[j - first], 0.0 if slopes is None else slopes.ages[j - first]
        )
        complete = streams.cause_count[j] - streams.cause_count[start]
        sign = streams.bound_weight[bound]
        result = (
            result[0] + sign * (head[0] + (tail[0] + complete) - hidden[0]),
            result[1] + sign * (head[1] + tail[1] - hidden[1]),
            result[2] + sign * (head[2] + tail[2] - hidden[2]),
            result[3] + sign * (head[3] + tail[3] - hidden[3]),
        )
    return result


@inlined
def _uncap(terms: Terms, capped: bool) -> Terms:
    """A capped width moves with the lag, and not with the width asked for."""
    return (terms[0], terms[1], terms[2] + 2 * terms[3], 0.0) if capped else terms


@inner
def _add_tails(
    shape: Shape,
    tails: Floats,
    low: int,
    high: int,
    capped: bool,
    rate: Floats,
    slopes: Slopes | None,
) -> None:
    """Add the tails at effects ``low:high``, in loops of their own so that they vectorise."""
    age, memory, out = tails[0, low:high], tails[1, low:high], rate[low:high]
    if slopes is None:
        for i in range(len(age)):
            out[i] += _sum_tail(shape, age[i], memory[i], 0.0)[0]
    else:
        aged, by_decay = tails[2, low:high], slopes.rate[0, low:high]
        for i in range(len(age)):
            terms = _sum_tail(shape, age[i], memory[i], aged[i])
            memory[i], aged[i] = terms[0], terms[1]
        _, _, by_lag, by_width = _uncap(shape.tail, capped)
        add_scaled(out, 1.0, memory)
        add_scaled(by_decay, 1.0, aged)
        if shape.head == 0:  # The lag's slope would miss the jumps, so no caller uses it.
            return
        add_scaled(slopes.rate[1, low:high], by_lag / shape.tail[0], memory)
        add_scaled(slopes.rate[2, low:high], by_width / shape.tail[0], memory)


@inner
def _write_heads(
    streams: Streams,
    source: int,
    target: int,
    low: int,
    high: int,
    shape: Shape,
    lags: Floats,
    capped: bool,
    brackets: Brackets,
    trusted: bool,
    scratch: Scratch,
    rate: Floats,
    slopes: Slopes | None,
) -> None:
    """Write the heads at effects ``low:high``, and what `_add_tails` needs.

    Short flat loops let the processor overlap the searches of many effects.
    """
    time = of_type(streams.effect_time, streams.effect_offsets, target)[low:high]
    sequences = of_type(streams.effect_sequence, streams.effect_offsets, target)[low:high]
    older = brackets.older[low:high]
    newer = brackets.newer[low:high]
    index = brackets.place[low:high]
    offsets = streams.cause_offsets[source]
    missed = scratch.searches[0]
    starts = scratch.searches[1]
    first, lag_stride = offsets[0], int(len(lags) > 1)
    least_gap = shortest_gap(streams, source, target)
    lead = shape.width / 2 + streams.tick[target]
    heads, count = rate[low:high], 0
    fill(heads, 0.0)
    if slopes is not None:
        for variable in range(3):
            fill(slopes.rate[variable, low:high], 0.0)
    if trusted:
        for i in range(len(time)):
            onset = at(lags, sequences[i] * lag_stride) - lead
            missed[np.uint64(count)] = i
            count += (older[i] <= max(onset + shape.head, least_gap)) | (newer[i] >= onset)
    else:
        count = len(time)
        for i in range(count):
            missed[i] = i
    for n in range(count):
        row = np.uint64(missed[n])
        onset = at(lags, sequences[row] * lag_stride) - lead
        before = time[row] - max(onset + shape.head, least_gap)
        starts[n] = search_start(streams, source, sequences[row], before)
    for n in range(count):
        row = np.uint64(missed[n])
        sequence = sequences[row]
        start, stop = offsets[sequence], offsets[np.uint64(sequence + 1)]
        onset = at(lags, sequence * lag_stride) - lead
        j, terms = _sum_head(
            streams, (signed(starts[n]), stop), slopes, shape, time[row], onset, least_gap
        )
        before, after = at(streams.cause_time, max(j - 1, 0)), at(streams.cause_time, j)
        # Dividing by zero gives the infinities without a branch, which would be mispredicted.
        older[row] = abs(time[row] - before) + (1 / np.float64(j > start) - 1)
        later = time[row] - after - (1 / np.float64(j < stop) - 1)
        newer[row] = max(later * (1 - _ROUNDING), later * (1 + _ROUNDING))
        index[row] = j - first
        if terms[0] == 0:
            continue
        heads[row] = terms[0]
        if slopes is not None:
            column = np.uint64(low) + row
            slopes.rate[0, column], slopes.rate[1, column], slopes.rate[2, column] = _uncap(
                terms, capped
            )[1:]
    age, memory = scratch.tails[0, low:high], scratch.tails[1, low:high]
    for i in range(len(time)):
        age[i] = older[i] - (at(lags, sequences[i] * lag_stride) - lead + shape.head)
        memory[i] = at(scratch.memory, index[i])
        if slopes is not None:
            scratch.tails[2, np.uint64(low + i)] = at(slopes.ages, index[i])


@inner
def excite(
    streams: Streams,
    source: int,
    target: int,
    decay: float,
    lags: Floats,
    width: float,
    brackets: Brackets,
    trusted: bool,
    scratch: Scratch,
    rate: Floats,
    integral: Floats,
    slopes: Slopes | None,
) -> None:
    """Write the edge's ``rate`` at each of the target's effects and its ``integral`` by sequence.

    ``lags`` holds one lag per sequence, or one for all. Where ``width`` exceeds twice a
    sequence's lag, it is capped there. ``brackets`` are read only if ``trusted``.
    """
    memory = scratch.memory
    remember(streams, source, decay, memory, slopes)
    cause_tick, effect_tick = streams.tick[source], streams.tick[target]
    offsets = streams.effect_offsets[target]
    sequence, sequences = 0, len(offsets) - 1
    while sequence < sequences:  # One turn for each stretch of sequences with the same width.
        low = offsets[sequence] - offsets[0]
        own_width = min(width, 2 * lags[min(sequence, len(lags) - 1)])
        capped = own_width < width
        shape = make_shape(scratch, INTEGRAL, decay, own_width, cause_tick, effect_tick)
        while sequence < sequences:
            lag = lags[min(sequence, len(lags) - 1)]
            if abs(min(width, 2 * lag) - own_width) > 0:
                break
            terms = integrate(streams, source, target, sequence, memory, slopes, shape, lag)
            integral[sequence] = max(terms[0], 0.0)
            if slopes is not None:
                for row, slope in enumerate(_uncap(terms, capped)[1:]):
                    slopes.integral[row, sequence] = slope
            sequence += 1
        high = offsets[sequence] - offsets[0]
        shape = make_shape(scratch, RATE, decay, own_width, cause_tick, effect_tick)
        _write_heads(
            streams,
            source,
            target,
            low,
            high,
            shape,
            lags,
            capped,
            brackets,
            trusted,
            scratch,
            rate,
            slopes,
        )
        _add_tails(shape, scratch.tails, low, high, capped, rate, slopes)
