"""The baseline's rhythm: a step function that repeats on the events' own clock.

The product of all periods' steps is one table of equal cells. Its running integral gives the area
of trend times rhythm over any span, at a cost that grows only with the trend's steps.
"""

import math
from typing import NamedTuple

import numpy as np

from bayestpp.numerics.compiled import Floats, Ints, compiled, find, inlined, inner

_MARGIN = 1e-9  # In cells. It keeps rounding from moving a time on a boundary to the cell before.


class Rhythm(NamedTuple):
    """A rhythm's values, and where each sequence lies in it."""

    width: float
    """A cell's length."""
    phases: Ints
    """``[period, cell]``: the step of each period, with the periods' steps numbered in turn."""
    since: Floats
    """When each of a sequence's settings of the clock takes over, as at daylight saving."""
    position: Floats
    """Where that setting puts the window's start, in cells."""
    offsets: Ints
    """Each sequence's settings."""
    table: Floats
    """``[type, cell]``, with no cells if there is no rhythm."""
    running: Floats
    """``[type, cell + 1]``: its cumulative sum."""


NO_RHYTHM = Rhythm(
    1.0,
    np.zeros((0, 0), np.int64),
    np.zeros(0),
    np.zeros(0),
    np.zeros(0, np.int64),
    np.zeros((0, 0)),
    np.zeros((0, 0)),
)


class Spans(NamedTuple):
    """Stretches of time, each for one type in one sequence. One of length 0 is an instant."""

    kind: Ints
    sequence: Ints
    start: Floats
    length: Floats


def make_spans(*columns: np.ndarray) -> Spans:
    """Flat spans, from columns that broadcast."""
    kind, sequence, start, length = (column.flatten() for column in np.broadcast_arrays(*columns))
    return Spans(
        kind.astype(np.int64), sequence.astype(np.int64), start.astype(float), length.astype(float)
    )


def period_steps(rhythm: Rhythm) -> list[slice]:
    """Each period's share of the steps."""
    return [slice(int(row[0]), int(row[-1]) + 1) for row in rhythm.phases]


def with_table(rhythm: Rhythm, table: Floats) -> Rhythm:
    """The rhythm with these ``[type, cell]`` values."""
    running = np.zeros((len(table), table.shape[1] + 1))
    np.cumsum(table, axis=1, out=running[:, 1:])
    return rhythm._replace(table=np.array(table, dtype=np.float64, order="C"), running=running)


def with_heights(rhythm: Rhythm, heights: Floats | None) -> Rhythm:
    """The rhythm with the ``[type, phase]`` values of a posterior draw, if that has any."""
    return rhythm if heights is None else with_table(rhythm, heights[:, rhythm.phases].prod(axis=1))


@inlined
def _piece(
    rhythm: Rhythm, knots: Floats, sequence: int, time: float, end: float
) -> tuple[int, float, float]:
    """The trend's step and the rhythm's position at a time, and until when both hold good."""
    step, setting = find(knots, time), rhythm.offsets[sequence]
    if step + 1 < len(knots) and knots[step + 1] <= time:
        step += 1
    if step + 1 < len(knots):
        end = min(end, knots[step + 1])
    while setting + 1 < rhythm.offsets[sequence + 1]:
        if rhythm.since[setting + 1] > time:
            end = min(end, rhythm.since[setting + 1])
            break
        setting += 1
    return step, rhythm.position[setting] + time / rhythm.width, end


@inlined
def _split(rhythm: Rhythm, position: float) -> tuple[int, int, float]:
    """A position's whole turns, its cell, and the share of that cell which lies before it."""
    whole = math.floor(position + _MARGIN)
    turns, cell = divmod(whole, rhythm.table.shape[1])
    return turns, cell, position - whole


@inner
def _piece_mean(rhythm: Rhythm, kind: int, position: float, cells: float) -> float:
    """The table's mean over so many ``cells`` from a position."""
    turns, cell, share = _split(rhythm, position)
    table, running = rhythm.table[kind], rhythm.running[kind]
    if share + cells <= 1 + _MARGIN:
        return table[cell]
    last_turns, last, last_share = _split(rhythm, position + cells)
    area = (last_turns - turns) * running[-1] + (running[last] - running[cell])
    return max(area + last_share * table[last] - share * table[cell], 0.0) / cells


@inner
def mean_over(
    rhythm: Rhythm, knots: Floats, trend: Floats, span: tuple[int, int, float, float]
) -> float:
    """The mean of one type's ``trend`` times its rhythm, over a row of `Spans`."""
    kind, sequence, start, length = span
    result, time, end = 0.0, start, start + length
    while True:
        step, position, stop = _piece(rhythm, knots, sequence, time, end)
        mean = trend[step] * _piece_mean(rhythm, kind, position, (stop - time) / rhythm.width)
        result += mean * ((stop - time) / (end - start) if end > start else 1.0)
        if not stop < end:
            return result
        time = stop


@inner
def locate(
    rhythm: Rhythm, knots: Floats, trend: Floats, span: tuple[int, int, float, float], mean: float
) -> tuple[int, int]:
    """The step and the cell in which a span's area reaches ``mean`` times its length."""
    kind, sequence, time, length = span
    left, end = mean * length, time + length
    while True:
        step, position, stop = _piece(rhythm, knots, sequence, time, end)
        _, cell, share = _split(rhythm, position)
        stop = min(stop, time + (1 - share) * rhythm.width)
        left -= trend[step] * rhythm.table[kind, cell] * (stop - time)
        if left < 0 or not time < stop < end:
            return step, cell
        time = stop


@inner
def advance(
    rhythm: Rhythm, knots: Floats, trend: Floats, start: tuple[int, int, float], area: float
) -> float:
    """When the area of trend times rhythm, from a type, sequence and time, reaches ``area``."""
    kind, sequence, time = start
    table, running = rhythm.table[kind], rhythm.running[kind]
    while time < math.inf:
        step, position, stop = _piece(rhythm, knots, sequence, time, math.inf)
        _, cell, share = _split(rhythm, position)
        goal = running[cell] + share * table[cell] + area / (trend[step] * rhythm.width)
        turns = np.floor(goal / running[-1])
        goal -= turns * running[-1]
        last = find(running[:-1], goal)
        cells = turns * len(table) + (last - cell) + ((goal - running[last]) / table[last] - share)
        if time + cells * rhythm.width < stop:
            return time + max(cells, 0.0) * rhythm.width
        if stop < math.inf:
            mean = _piece_mean(rhythm, kind, position, (stop - time) / rhythm.width)
            area = max(area - trend[step] * mean * (stop - time), 0.0)
        time = stop
    return time


@compiled
def span_means(rhythm: Rhythm, knots: Floats, trend: Floats, spans: Spans) -> Floats:
    """The mean of the ``[type, step]`` trend times the rhythm, over each span."""
    means = np.empty(len(spans.kind))
    for i in range(len(means)):
        span = spans.kind[i], spans.sequence[i], spans.start[i], spans.length[i]
        means[i] = mean_over(rhythm, knots, trend[span[0]], span)
    return means


@compiled
def _add_slopes(
    rhythm: Rhythm,
    knots: Floats,
    trend: Floats,
    spans: Spans,
    weight: Floats,
    by_step: Floats,
    by_cell: Floats,
    by_running: Floats,
) -> None:
    for i in range(len(weight)):
        kind, start = spans.kind[i], spans.start[i]
        time, end = start, start + spans.length[i]
        while True:
            step, position, stop = _piece(rhythm, knots, spans.sequence[i], time, end)
            cells = (stop - time) / rhythm.width
            pull = weight[i] * ((stop - time) / (end - start) if end > start else 1.0)
            by_step[kind, step] += pull * _piece_mean(rhythm, kind, position, cells)
            pull *= trend[kind, step]
            turns, cell, share = _split(rhythm, position)
            if share + cells <= 1 + _MARGIN:
                by_cell[kind, cell] += pull
            else:
                last_turns, last, last_share = _split(rhythm, position + cells)
                pull /= cells
                by_cell[kind, cell] -= pull * share
                by_cell[kind, last] += pull * last_share
                by_running[kind, cell] -= pull
                by_running[kind, last] += pull
                by_running[kind, -1] += pull * (last_turns - turns)
            if not stop < end:
                break
            time = stop


def span_slopes(
    rhythm: Rhythm, knots: Floats, trend: Floats, spans: Spans, weight: Floats
) -> tuple[Floats, Floats]:
    """The slopes of ``weight @ span_means`` in the trend and in the rhythm's table."""
    by_step, by_cell, by_running = (np.zeros(x.shape) for x in (trend, *rhythm[-2:]))
    _add_slopes(rhythm, knots, trend, spans, weight, by_step, by_cell, by_running)
    return by_step, by_cell + by_running[:, :0:-1].cumsum(axis=1)[:, ::-1]
