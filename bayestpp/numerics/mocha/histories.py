"""The histories of paths that are being simulated, as each clock sees them.

A type's rate is constant within its ticks, and depends on what was released before each began.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha.intensity import (
    Dynamics,
    Memory,
    latest_rows,
    older_by,
    start_memory,
    unit_rates,
    weigh,
)
from bayestpp.numerics.mocha.kernels import PaperKernel
from bayestpp.numerics.mocha.passes import remember
from bayestpp.numerics.mocha.ranges import Range, Value
from bayestpp.numerics.mocha.scorers import Recency
from bayestpp.numerics.mocha.timeline import Timeline, clocks_of, floor_to, moments_at
from bayestpp.numerics.prediction.plan import Plan
from bayestpp.numerics.ragged import last_at_most

_MARGIN = 1.001  # For rounding in the bound.


class _Latest(NamedTuple):
    """Each ``[type, path]``'s latest released event."""

    release: Floats
    never: np.ndarray
    states: Tensor
    """``[type, path, order, element]``."""
    ages: Tensor


class _Clock(NamedTuple):
    members: list[int]
    tick: float
    phase: Floats
    seen: _Latest
    stale: Floats
    """By path, when ``seen`` must next catch up."""


class Seen(NamedTuple):
    """What the rates of a clock's ``members`` are made of. Each is a tensor or a `Range`."""

    members: list[int]
    counts: list[Value]
    weight: Value


class Past(NamedTuple):
    """Observed events, with their messages."""

    dynamics: Dynamics
    timeline: Timeline
    memory: Memory
    search: Callable[..., Ints]
    """`last_at_most`, over the starts of the events' ticks."""

    def known_rows(self, sequence: Ints, known: Floats) -> Ints:
        """The ``[type, row]`` latest events by some ``[row, type]`` times, or -1."""
        return self.search(np.arange(known.shape[1])[:, None], sequence, known.T)


def recall(dynamics: Dynamics, timeline: Timeline, time: Floats, offsets: Ints) -> Past:
    """Pass the messages along a timeline, which was built from these times and offsets."""
    memory = start_memory(dynamics, timeline, ages=True)
    remember(dynamics, timeline, memory)
    return Past(dynamics, timeline, memory, last_at_most(time, offsets))


class Histories:
    """Paths that each continue an ``origin`` of a plan, at the ``strengths`` of their particle."""

    def __init__(
        self, whole: Past, plan: Plan, origin: Ints, strengths: Tensor, particle: Ints
    ) -> None:
        dynamics, past, memory, _ = whole
        assert memory.ages is not None
        sequence, start, ages = plan.sequence[origin], plan.start[origin], memory.ages
        known = whole.known_rows(plan.sequence, plan.known)[:, origin]

        def before(time: Floats) -> _Latest:
            rows = latest_rows(past, moments_at(past.keys, sequence, time, time).seen, known)
            states = torch.stack([own[rows] for own in memory.states], 2)
            return _Latest(past.release[rows], rows == len(past.type), states, ages[rows])

        self.dynamics, self.tick, self.phase = dynamics, past.tick, past.phase[:, sequence]
        self.strengths, self.particle = strengths, particle
        self.latest, self.clocks = before(np.full(len(start), 1e300)), []
        for members in clocks_of(past.tick, past.phase):
            tick, phase = past.tick[members[0]], self.phase[members[0]]
            began = floor_to(start, tick, phase)
            seen, stale = (before(began), began + tick) if tick else (self.latest, start + np.inf)
            self.clocks.append(_Clock(members, tick, phase, seen, stale))
        self.due = np.full(self.phase.shape, np.inf)
        self.waiting = dynamics.mixture.new_zeros(*self.due.shape, len(memory.states))
        """The messages of events whose tick has not ended."""

    def next_change(self, paths: Ints) -> Floats:
        """When each path's history changes, unless an event comes first."""
        return np.min([*self.due[:, paths], *(clock.stale[paths] for clock in self.clocks)], axis=0)

    def look(self, paths: Ints, time: Floats, until: Floats | None = None) -> Iterator[Seen]:
        """Each clock's view at ``time``, or its range from then ``until``."""
        dynamics, ends = self.dynamics, [time] if until is None else [time, until]
        for members, tick, phase, seen, _ in self.clocks:
            times = np.array([floor_to(end, tick, phase[paths]) for end in ends])
            ages = dynamics.tensor((times[:, None] - seen.release[:, paths]) / dynamics.unit)
            age, since_start = (
                each[0] if until is None else Range(*each)
                for each in (ages.clamp(min=0), dynamics.tensor(times / dynamics.unit))
            )
            span = dynamics.tensor(np.full(len(paths), tick / dynamics.unit))
            aged = seen.ages[:, paths] if isinstance(dynamics.kernel, PaperKernel) else None
            fade = dynamics.kernel.fade(age, span, aged)
            never = dynamics.tensor(seen.never[:, paths])
            counts = [fade * state for state in seen.states[:, paths].unbind(2)]
            # Not the ages, whose rounding could change their order within a stretch.
            release = seen.release[:, paths]
            rank = dynamics.tensor((release.max(axis=0) - release) / dynamics.unit)
            middle = age + (dynamics.tensor(self.tick / dynamics.unit)[:, None] + span) / 2
            recency = Recency(middle, never, rank + 1e30 * never, counts[0], since_start + span / 2)
            yield Seen(members, counts, weigh(dynamics, recency))

    def rates(self, paths: Ints, views: list[Seen]) -> Floats:
        """The ``[path, target]`` excited rate, or its upper bound."""
        dynamics, strength = self.dynamics, self.strengths[..., self.particle[paths]]
        result = np.empty((len(paths), len(self.tick)))
        for members, counts, weight in views:
            rates = (_most_rates if isinstance(counts[0], Range) else unit_rates)(
                dynamics, counts, weight
            )
            result[:, members] = (rates.relu() * strength).sum(0)[members].T
        return result / dynamics.unit

    def add(self, paths: Ints, time: Floats, kind: Ints, views: list[Seen], columns: Ints) -> None:
        """Hold new events until their ticks end. They are at these ``columns`` of the views."""
        dynamics, tick = self.dynamics, self.tick[kind]
        for members, counts, weight in views:
            own = np.isin(kind, members)
            target, column = kind[own], columns[own]
            strength = self.strengths[:, target, self.particle[paths[own]]]
            strength = strength * dynamics.others()[:, target] * weight[:, target, column]
            met = [
                (dynamics.mixture[:, target] * each[:, column]).sum(-1).relu()
                for each in counts[:-1]
            ]
            messages = [strength.new_ones(len(target)), *((strength * each).sum(0) for each in met)]
            self.waiting[target, paths[own]] += torch.stack(messages, 1)
        self.due[kind, paths] = floor_to(time, tick, self.phase[kind, paths]) + tick

    def catch_up(self, paths: Ints, time: Floats) -> None:
        """Release the events whose ticks have ended, and update the clocks that have ticked."""
        kind, column = np.nonzero(self.due[:, paths] <= time)
        cell, dynamics, kernel = (kind, paths[column]), self.dynamics, self.dynamics.kernel
        release, never, states, ages = self.latest
        gap = dynamics.tensor((self.due[cell] - release[cell]) / dynamics.unit).clamp(min=0)
        tick = dynamics.tensor(self.tick[kind] / dynamics.unit)
        if isinstance(kernel, PaperKernel):
            ages[cell] = kernel.advance(ages[cell], gap, 1) + older_by(
                kernel, states[cell][:, 0], gap, tick
            )
        entering = self.waiting[cell][..., None] * kernel.enter(tick)[:, None]
        states[cell] = kernel.advance(states[cell], gap[:, None], 1) + entering
        release[cell], never[cell] = self.due[cell], False
        self.due[cell], self.waiting[cell] = np.inf, 0.0
        for _, step, phase, seen, stale in self.clocks:
            if step:
                next_tick = -floor_to(-release[cell], step, -phase[cell[1]])
                np.minimum.at(stale, cell[1], next_tick)
                behind = paths[stale[paths] <= time]
                for mine, latest in zip(seen, self.latest, strict=True):
                    mine[:, behind] = latest[:, behind]  # type: ignore[index]
                stale[behind] = np.inf


def _most_rates(dynamics: Dynamics, counts: list[Range], weight: Value) -> Tensor:
    """An upper bound on `unit_rates`."""
    ends = [[each.high for each in counts], [each.low for each in counts]]
    most = torch.maximum(*(unit_rates(dynamics, own, 1.0) for own in ends))
    if (dynamics.mixture < 0).any():
        # A peaked kernel can rise above its ends, by no more than its curvature allows.
        bends = [high * _bend(low / high.clamp(min=1e-30)) for high, low in zip(*ends, strict=True)]
        most = most + unit_rates(dynamics._replace(mixture=dynamics.mixture.abs()), bends, 1.0)
    return _MARGIN * most * (weight.high if isinstance(weight, Range) else weight)


def _bend(ratio: Tensor) -> Tensor:
    """The most that an exponential, falling from 1 to ``ratio``, departs from its chord."""
    return (ratio.clamp(min=1e-3).log() ** 2 / 8).clamp(max=1) + 4 * torch.finfo(ratio.dtype).eps
