"""The multi-order intensity (Eq. 4-7), through chains of observed events.

Event j carries a *message* of each order: 1 at order 0, and at order l the rate of that order
which it met on arrival, from other types. Order l + 1 of the rate is the first-order sum over
earlier events, with each weighed by its message of order l.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayestpp.numerics.compiled import Ints
from bayestpp.numerics.mocha.kernels import Kernel, PaperKernel, accumulate
from bayestpp.numerics.mocha.ranges import Value
from bayestpp.numerics.mocha.scorers import Recency, Scorer
from bayestpp.numerics.mocha.timeline import Moments, Timeline

_SCANNED = 2**13  # Rows at once.


class Dynamics(NamedTuple):
    """All that the excited part of the rate depends on. Times are in multiples of ``unit``."""

    unit: float
    kernel: Kernel
    mixture: Tensor
    """``[source, target, element]``: each edge's density, in terms of the kernel's state."""
    scorer: Scorer | None
    order_weight: Tensor
    """``[order, target]``: alpha, whose first row is 1."""
    strength: Tensor
    """``[source, target]``, with 0 where there is no edge."""

    @property
    def breadth(self) -> int:
        """A factor on the sizes of blocks: a CPU's must fit its cache, and a GPU's keep it busy."""
        return 1 if self.mixture.is_cpu else 16

    def tensor(self, values: np.ndarray) -> Tensor:
        """An array with this precision and device."""
        return torch.from_numpy(values).to(self.mixture)

    def indices(self, values: np.ndarray) -> Tensor:
        """Integers on this device."""
        return torch.from_numpy(values).to(self.mixture.device)

    def others(self) -> Tensor:
        """1 for each pair of distinct types, which are the only steps of a longer path."""
        return 1 - torch.eye(len(self.strength)).to(self.mixture)

    def order_factors(self) -> Tensor:
        """``[order, source, target]``: what each order's sum is multiplied by."""
        steps = [torch.ones_like(self.strength), *[self.others()] * (len(self.order_weight) - 1)]
        return torch.stack(steps) * self.order_weight[:, None]


class Memory(NamedTuple):
    """``[row, element]`` states of a timeline's events."""

    states: list[Tensor]
    """By the order of the messages in them. A pass over some events rewrites their rows."""
    ages: Tensor | None
    """The first state, with each event also weighed by its age."""


class View(NamedTuple):
    """History as some moments see it."""

    last: Tensor
    """``[source, moment]`` rows of the latest events."""
    age: Tensor
    recency: Recency
    fade: Tensor
    counts: Tensor
    """``[source, moment, element]``: the first state times ``fade``."""
    weight: Tensor
    """The scorer's factors."""


def look_up(table: Tensor, rows: Tensor) -> Tensor:
    """``table[rows]``, by the quickest route."""
    return table.index_select(0, rows.flatten()).reshape(*rows.shape, table.shape[1])


def _scan(
    dynamics: Dynamics, timeline: Timeline, rows: Ints, entries: Tensor, table: Tensor
) -> Tensor:
    """The states of rising ``rows``. Where a run starts in mid-sequence, ``table`` has its past."""
    previous, index = timeline.previous[rows], np.arange(len(rows))
    starts = (np.diff(rows, prepend=-2) > 1) | (previous == len(timeline.type))
    first, time = np.flatnonzero(starts), timeline.release[rows] / dynamics.unit
    gap = (time[first] - timeline.release[previous[first]] / dynamics.unit).clip(min=0)
    carried = dynamics.kernel.advance(
        table[dynamics.indices(previous[first])], dynamics.tensor(gap), 1
    )
    rank = index - np.maximum.accumulate(index * starts)
    entries = entries.index_add(0, dynamics.indices(first), carried)
    return accumulate(dynamics.kernel, entries, dynamics.indices(time), dynamics.indices(rank))


def _scan_all(dynamics: Dynamics, timeline: Timeline, entries: Tensor) -> Tensor:
    """Every row's state, and a last row of zeros."""
    table = entries.new_zeros(len(entries) + 1, entries.shape[1])
    for start in range(0, len(entries), size := _SCANNED * dynamics.breadth):
        rows = np.arange(start, min(start + size, len(entries)))
        table[start : rows[-1] + 1] = _scan(
            dynamics, timeline, rows, entries[start : rows[-1] + 1], table
        )
    return table


def scan(dynamics: Dynamics, timeline: Timeline, message: Tensor) -> Tensor:
    """The states that a message for each event gives."""
    entering = dynamics.kernel.enter(dynamics.tensor(timeline.tick / dynamics.unit))
    return _scan_all(
        dynamics, timeline, message[:, None] * entering[dynamics.indices(timeline.type)]
    )


@torch.no_grad()
def start_memory(dynamics: Dynamics, timeline: Timeline, ages: bool = False) -> Memory:
    """A memory with the parts that no parameter changes, and with no messages yet."""
    counts = scan(dynamics, timeline, dynamics.mixture.new_ones(len(timeline.type)))
    states = [counts, *(torch.zeros_like(counts) for _ in dynamics.order_weight[1:])]
    if not (ages or isinstance(dynamics.kernel, PaperKernel)):
        return Memory(states, None)
    wait = (timeline.release[:-1] - timeline.release[timeline.previous]).clip(min=0)
    gap, tick = (dynamics.tensor(time / dynamics.unit) for time in (wait, timeline.events.span))
    older = older_by(dynamics.kernel, counts[dynamics.indices(timeline.previous)], gap, tick)
    return Memory(states, _scan_all(dynamics, timeline, older))


def older_by(kernel: Kernel, state: Tensor, gap: Tensor, tick: Tensor) -> Tensor:
    """What a new event, ``gap`` after the last one, adds to `Memory.ages`."""
    return kernel.advance(state * gap[..., None], gap, 1) + kernel.enter(tick) * tick[..., None] / 2


def weigh(dynamics: Dynamics, recency: Recency, target: Tensor | None = None) -> Value:
    """The scorer's factors, which are 1 in a static model."""
    if dynamics.scorer is None:
        types, moments = recency.never.shape
        shape = (types, types, moments) if target is None else (types, moments)
        return recency.never.new_ones(()).expand(shape)
    if isinstance(dynamics.kernel, PaperKernel):  # Its state holds no decayed counts.
        recency = recency._replace(counts=recency.counts[..., :0])
    return dynamics.scorer(recency, target)


def latest_rows(timeline: Timeline, seen: Ints, known: Ints | None = None) -> np.ndarray:
    """Each ``[type, moment]``'s latest released event, going no further than the ``known`` rows."""
    rows, never = timeline.last.take(seen, axis=1), len(timeline.type)
    if known is None:
        return rows
    return np.where((known < 0) | (rows == never), never, np.minimum(rows, known))


def view(
    dynamics: Dynamics,
    timeline: Timeline,
    memory: Memory,
    moments: Moments,
    target: Tensor | None = None,
    known: Ints | None = None,
) -> View:
    """Look back from some moments, on behalf of every target or of one ``target`` each."""
    rows = latest_rows(timeline, moments.seen, known)
    never = dynamics.tensor(rows == len(timeline.type))
    age = dynamics.tensor((moments.time - timeline.release.take(rows)) / dynamics.unit).clamp(min=0)
    last, span = dynamics.indices(rows), dynamics.tensor(moments.span / dynamics.unit)
    ages = look_up(memory.ages, last) if isinstance(dynamics.kernel, PaperKernel) else None  # type: ignore[arg-type]
    fade = dynamics.kernel.fade(age, span, ages)
    counts = look_up(memory.states[0], last) * fade
    middle = age + (dynamics.tensor(timeline.tick / dynamics.unit)[:, None] + span) / 2
    time = dynamics.tensor(moments.time / dynamics.unit) + span / 2
    recency = Recency(middle, never, age + 1e30 * never, counts, time)
    return View(last, age, recency, fade, counts, weigh(dynamics, recency, target))


States = Callable[[int, Tensor], Tensor]  # From an order and rows to their states.


def pass_messages(
    dynamics: Dynamics, timeline: Timeline, memory: Memory, rows: Ints, seen: View
) -> tuple[Tensor, States]:
    """The ``[source, event]`` rate at events per unit of strength, and the states that follow.

    ``seen`` is the events' own view. Their new states go into ``memory``, and the function that is
    returned reads it with the gradient of those states kept.
    """
    target, at = dynamics.indices(timeline.type[rows]), dynamics.indices(rows)
    mixture = dynamics.mixture.index_select(1, target)
    strength = (dynamics.strength * dynamics.others()).index_select(1, target)
    factors = dynamics.order_factors().index_select(2, target)
    entering = dynamics.kernel.enter(dynamics.tensor(timeline.events.span[rows] / dynamics.unit))
    fresh: list[Tensor] = []

    def states(order: int, last: Tensor) -> Tensor:
        if order == 0 or not fresh[order - 1].requires_grad:
            return look_up(memory.states[order], last)
        return _Remembered.apply(fresh[order - 1], memory.states[order], at, last)

    total, counts = strength.new_zeros(()), seen.counts
    for order in range(len(factors)):
        by_source = (mixture * counts).sum(-1).relu() * seen.weight
        total = total + by_source * factors[order]
        if order + 1 < len(factors):
            message, table = (strength * by_source).sum(0), memory.states[order + 1]
            fresh.append(_scan(dynamics, timeline, rows, message[:, None] * entering, table))
            table[at] = fresh[-1].detach()
            counts = states(order + 1, seen.last) * seen.fade
    return total, states


class _Remembered(torch.autograd.Function):
    """``table[last]``, where the table's ``rows`` are copies of ``fresh``."""

    @staticmethod
    def forward(ctx: Any, fresh: Tensor, table: Tensor, rows: Tensor, last: Tensor) -> Tensor:
        place = torch.full((len(table),), len(rows), dtype=torch.int32, device=table.device)
        place[rows] = torch.arange(len(rows), dtype=torch.int32, device=table.device)
        ctx.place, ctx.rows = place.index_select(0, last.flatten()).long(), len(rows)
        return look_up(table, last)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        total = slope.new_zeros(ctx.rows + 1, slope.shape[-1])
        return total.index_add_(0, ctx.place, slope.flatten(0, 1))[:-1], None, None, None


def order_terms(dynamics: Dynamics, counts: list[Value]) -> list[Value]:
    """Each order's ``[source, target, moment]`` rate, before the strength and dynamic weight."""
    mixtures = dynamics.order_factors()[..., None] * dynamics.mixture
    return [mixture @ own.transpose(1, 2) for mixture, own in zip(mixtures, counts, strict=True)]


def unit_rates(dynamics: Dynamics, counts: list[Value], weight: Value) -> Value:
    """The ``[source, target, moment]`` rate per unit of strength, from each order's counts."""
    parts = order_terms(dynamics, counts)
    return sum(parts[1:], parts[0]) * weight


def counts_by_order(memory: Memory, seen: View, states: States | None = None) -> list[Tensor]:
    """Each order's ``[source, moment, element]`` sum of faded messages."""
    higher = range(1, len(memory.states))
    states = states or (lambda order, last: look_up(memory.states[order], last))
    return [seen.counts, *(states(order, seen.last) * seen.fade for order in higher)]
