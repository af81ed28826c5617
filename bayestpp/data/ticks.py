"""Infer the tick of each type's clock, as an approximate common divisor of gaps.

Only ratios of gaps are used, so the result follows any scaling or shift of time.
"""

import math

import numpy as np

TOLERANCE = 0.01  # in ticks: how far rounding may leave a time from its grid
MAJORITY = 0.8  # share of gaps that must fit; a row off the grid spoils two
_MIN_GAPS = 8
_SAMPLE = 2000
_SHORT = 0.05  # the quantile that counts as a short gap
_FINEST = 1000  # a tick this many times shorter than a short gap is negligible
_COINCIDENCE = 1e-6


def off_grid(values: np.ndarray, step: float | np.ndarray) -> np.ndarray:
    """Return each value's signed distance from the nearest multiple of ``step``."""
    return values - np.rint(values / step) * step


def on_grid(values: np.ndarray, step: float | np.ndarray) -> np.ndarray:
    """Tell which values are multiples of ``step``, up to rounding."""
    return np.abs(off_grid(values, step)) <= TOLERANCE * step


def subsample(values: np.ndarray) -> np.ndarray:
    """Keep a fixed, scattered selection: a stride could resonate with a schedule."""
    return values[_sampled(len(values))]


def _sampled(count: int) -> np.ndarray:
    if count <= _SAMPLE:
        return np.arange(count)
    return np.random.default_rng(0).integers(count, size=_SAMPLE)


def infer_ticks(
    time: np.ndarray,
    sequence: np.ndarray,
    by_type: np.ndarray,
    time_by_type: np.ndarray,
    offsets: np.ndarray,
    shift: np.ndarray,
) -> np.ndarray:
    """Infer each type's tick, with 0 for exact times.

    Parameters
    ----------
    time, sequence : numpy.ndarray
        Every event's time since its window's start and its sequence, ordered by sequence and time.
    by_type, time_by_type, offsets : numpy.ndarray
        The events' positions and times in the order of `Events`, and its offsets.
    shift : numpy.ndarray
        Each window's start on a clock that all sequences share.
    """
    members = np.split(by_type, offsets[1:, 0])
    if len(time) <= _MIN_GAPS:
        return np.zeros(len(members))
    noise = 8 * np.spacing(max(time.max(), -time.min()) + np.abs(shift).max())
    pooled_gaps, neighbours = _sample_gaps(time, sequence, members, noise)
    if len(pooled_gaps) < _MIN_GAPS:
        pooled_gaps = subsample(_distinct_gaps(time + shift[sequence], noise))
    pooled = _common_step(pooled_gaps)
    if pooled and not _is_convincing(pooled_gaps, pooled, 0.0):
        sample = _sampled(len(time))
        absolute = time[sample] + shift[sequence[sample]]
        pooled = _check_regular_step(pooled, pooled_gaps, time[sample], absolute, neighbours)

    evidence = [
        _own_step(time_by_type[cuts[0] : cuts[-1]], np.diff(cuts), shift, noise) for cuts in offsets
    ]
    steps = [step for step, gaps in evidence if step and _is_convincing(gaps, step, 0.0)]
    negligible = np.quantile(pooled_gaps, _SHORT) / _FINEST if len(pooled_gaps) else 0.0
    clock = min([step for step in [pooled, *steps] if step >= negligible and step], default=0.0)
    if pooled and math.isclose(pooled, clock, rel_tol=TOLERANCE):
        clock = pooled

    ticks = np.zeros(len(members))
    for d, (step, gaps) in enumerate(evidence):
        multiple = round(step / clock) if clock else 0
        if multiple and math.isclose(step, multiple * clock, rel_tol=1e-3):
            step = multiple * clock
        if step and _is_convincing(gaps, step, clock if step > clock else 0.0):
            ticks[d] = step
        elif clock and _lies_on(*neighbours[d], clock):
            ticks[d] = clock
    return ticks


def _sample_gaps(
    time: np.ndarray, sequence: np.ndarray, members: list[np.ndarray], noise: float
) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """Sample the gaps between a sequence's distinct instants, and those around each type's events.

    There is no gap, but NaN, before a sequence's first instant and after its last.
    """
    within, apart = sequence[1:] == sequence[:-1], np.diff(time) > noise
    # Gap i lies between the events i and i + 1.
    tied, unusable = np.flatnonzero(within & ~apart), np.flatnonzero(~(within & apart))

    def gap_at(i: np.ndarray) -> np.ndarray:
        inside = i.clip(0, len(within) - 1)
        return np.where((i == inside) & within[inside], time[inside + 1] - time[inside], np.nan)

    pooled = gap_at(_skipping(unusable, _sampled(len(within) - len(unusable))))
    events = [subsample(positions) for positions in members]
    instant = np.concatenate([here - np.searchsorted(tied, here) for here in events])
    sides = gap_at(_skipping(tied, np.stack([instant - 1, instant])))
    by_type = np.split(sides, np.cumsum([len(here) for here in events])[:-1], axis=1)
    return pooled, [(before, after) for before, after in by_type]


def _skipping(skipped: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Return the whole numbers of these ranks among those that are not in sorted ``skipped``."""
    return rank + np.searchsorted(skipped - np.arange(len(skipped)), rank, side="right")


def _check_regular_step(
    step: float,
    gaps: np.ndarray,
    time: np.ndarray,
    absolute: np.ndarray,
    neighbours: list[tuple[np.ndarray, np.ndarray]],
) -> float:
    """Keep a step that rests on few kinds of gap, unless a schedule explains it better."""
    if not all(_lies_on(before, after, step) for before, after in neighbours):
        around = np.concatenate([side for pair in neighbours for side in pair])
        return _common_step(around[~(np.isnan(around) | on_grid(around, step))])
    if len(np.unique(np.rint(gaps / step))) > 2:
        return step
    # Copies of one short sequence show no clock, and neither do schedules that start at any time.
    across = _distinct_gaps(absolute, 1e-6 * step)
    if len(np.unique(time)) > 3 and _fits(across, step).mean() >= MAJORITY:
        return step
    return _common_step(across)


def _distinct_gaps(values: np.ndarray, noise: float) -> np.ndarray:
    gaps = np.diff(np.sort(values))
    return gaps[gaps > noise]


def _own_step(
    time: np.ndarray, sizes: np.ndarray, shift: np.ndarray, noise: float
) -> tuple[float, np.ndarray]:
    """Find the step of one type's events, ``sizes`` in each sequence, and the gaps that show it."""
    gaps = np.diff(time)
    openings = np.cumsum(sizes[sizes > 0])[:-1]
    gaps[openings - 1] = 0
    gaps = gaps[gaps > noise]
    seldom_repeats = len(gaps) < len(openings)
    gaps = subsample(gaps)
    step = _common_step(gaps)
    if seldom_repeats and not (step and _is_convincing(gaps, step, 0.0)):
        across = subsample(_distinct_gaps(time + np.repeat(shift, sizes), noise))
        return _common_step(across), across
    return step, gaps


def _lies_on(before: np.ndarray, after: np.ndarray, clock: float) -> bool:
    """Tell whether events are a whole number of ticks from a neighbour, where they have one."""
    fits = on_grid(before, clock) | on_grid(after, clock)
    has_neighbour = ~(np.isnan(before) & np.isnan(after))
    return bool(fits.sum() >= MAJORITY * has_neighbour.sum())


def _fits(gaps: np.ndarray, step: float, clock: float = 0.0) -> np.ndarray:
    """Tell which gaps are positive multiples of ``step``, to within a finer clock's precision."""
    error = np.abs(off_grid(gaps, step))
    tolerance = min(TOLERANCE * step, clock / 2 or np.inf)
    # A daily clock moves by a 24th of its tick when summer time begins or ends.
    summer = np.abs(error - step / 24) <= 1e-4 * step
    return ((error <= tolerance) | summer) & (gaps > step / 2)


def _is_convincing(gaps: np.ndarray, step: float, clock: float) -> bool:
    """Tell whether gaps fit ``step`` too well for a finer ``clock`` (0 for none) to explain.

    The two commonest multiples do not count, since a regular schedule would produce them.
    """
    fits = _fits(gaps, step, clock)
    counts = np.sort(np.unique(np.rint(gaps[fits] / step), return_counts=True)[1])
    hits = int(counts[:-2].sum())
    chance = clock / step if clock else 2 * TOLERANCE
    if clock and round(step / clock) % 24 == 0:
        chance *= 3  # an hour early and an hour late fit too
    return bool(fits.mean() >= MAJORITY) and _beats_chance(hits, int((~fits).sum()), chance)


def _beats_chance(hits: int, misses: int, chance: float) -> bool:
    """Test a count against the Chernoff bound on the binomial tail."""
    total = hits + misses
    if hits <= chance * total:
        return False
    surprise = hits * math.log(hits / (total * chance))
    if misses:
        surprise += misses * math.log(misses / (total * (1 - chance)))
    return surprise > -math.log(_COINCIDENCE)


def _common_step(gaps: np.ndarray) -> float:
    """Return the longest step of which most gaps are multiples, or 0."""
    if len(gaps) < _MIN_GAPS:
        return 0.0
    gaps = np.sort(gaps)
    fewest_misses = 1.0
    for candidate in _candidate_steps(gaps):
        step = _refine(gaps, candidate)
        misses = 1 - _fits(gaps, step).mean()
        # A fraction of a step that failed catches a few more gaps by luck. It must catch many.
        if misses > min(1 - MAJORITY, fewest_misses / 2):
            fewest_misses = min(fewest_misses, misses)
        elif _is_convincing(gaps, step, 0.0):
            if not _is_coincidence(gaps, step):
                return step
        elif np.mean(np.abs(off_grid(gaps, step)) <= 1e-6 * step) >= 0.95:
            return step  # few gaps, or few kinds of gap, have to fit exactly
    return 0.0


def _is_coincidence(gaps: np.ndarray, step: float) -> bool:
    """Tell whether a small fraction of ``step`` explains its misses, and its hits by chance."""
    fits = _fits(gaps, step)
    return not fits.all() and any(
        on_grid(gaps[~fits], step / parts).mean() >= 0.5
        and not _is_convincing(gaps, step, step / parts)
        for parts in range(2, 11)
    )


def _candidate_steps(gaps: np.ndarray) -> np.ndarray:
    """Propose steps for sorted gaps, longest first.

    Each starts as a whole fraction of one short gap. It then meets ever longer gaps and is
    refitted to those that it divides, so that its rounding error shrinks before it is multiplied.
    """
    anchors = np.unique(np.quantile(gaps, [_SHORT, 0.15, 0.3, 0.5], method="lower"))
    parts = np.arange(1.0, _FINEST + 1)
    step = (anchors[:, None] / parts).ravel()
    weight = np.tile(parts**2, len(anchors))
    misses = np.zeros(len(step))
    probes = gaps[np.linspace(0, len(gaps) - 1, min(len(gaps), 48)).astype(int)]
    for gap in probes:
        multiple = np.rint(gap / step)
        error = gap - multiple * step
        hit = (np.abs(error) <= 2 * TOLERANCE * step) & (multiple > 0)
        weight = weight + hit * multiple**2
        step = step + hit * multiple * error / weight
        misses = misses + ~hit
        alive = misses <= 0.3 * len(probes)
        step, weight, misses = step[alive], weight[alive], misses[alive]
    step = np.sort(step)[::-1]
    step = step[np.diff(step, prepend=np.inf) < -1e-6 * step][: _FINEST // 10]
    # Summer time can put half the gaps of a daily clock on an hourly grid.
    return np.sort(np.concatenate([step, 24 * step[:1]]))[::-1]


def _refine(gaps: np.ndarray, step: float) -> float:
    """Refit a step to the gaps that fit it best, and round it where the fit cannot tell."""
    uncertainty = 0.0
    for _ in range(3):
        near = gaps[on_grid(gaps, step) & (gaps > step / 2)]
        if len(near) == 0:
            return step
        multiple = np.rint(near / step)
        error = np.abs(near - multiple * step)
        close = error <= 4 * np.quantile(error, 0.75)
        near, multiple = near[close], multiple[close]
        step = float(near @ multiple / (multiple @ multiple))
        uncertainty = np.abs(near - multiple * step).max() / multiple.max() + 1e-14 * step
    simple = float(round(step)) if step >= 1 else 1 / round(1 / step)
    return simple if abs(simple - step) <= uncertainty else step
