"""Simulation by thinning, with all paths advancing together.

Each turn bounds a path's rate over a short stretch, by running the code of the rate on a `Range`
of times, and then proposes an event from that bound. The stretch adapts to how tight it was.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha.intensity import Dynamics, older_by, start_memory, unit_rates, weigh
from bayestpp.numerics.mocha.kernels import PaperKernel
from bayestpp.numerics.mocha.passes import block_size, remember
from bayestpp.numerics.mocha.ranges import Range, Value
from bayestpp.numerics.mocha.scorers import Recency
from bayestpp.numerics.mocha.timeline import Timeline, floor_to, moments_at, shared_tick

_MARGIN = 1.001  # For rounding in the bound.
_FIRST_CHECK = 512  # Events in one path.


class Windows(NamedTuple):
    """For each path, the sequence whose history it continues, and over what time."""

    sequence: Ints
    start: Floats
    end: Floats


class Background(NamedTuple):
    """``[path, type]`` rates, and the steps of their ``[type, step]`` shape."""

    rate: Floats
    knots: Floats
    trend: Floats


def _bend(ratio: Tensor) -> Tensor:
    """The most that an exponential, falling from 1 to ``ratio``, departs from its chord."""
    return (ratio.clamp(min=1e-3).log() ** 2 / 8).clamp(max=1) + 4 * torch.finfo(ratio.dtype).eps


class _Paths:
    """What each path's future depends on. Arrays start with ``[type, path]``."""

    def __init__(self, dynamics: Dynamics, past: Timeline, windows: Windows) -> None:
        memory = start_memory(dynamics, past)
        remember(dynamics, past, memory)
        never = np.full(len(windows.start), 1e300)
        rows = past.last[:, moments_at(past.keys, windows.sequence, never, never).seen]
        self.dynamics, self.tick, self.phase = dynamics, past.tick, past.phase[:, windows.sequence]
        self.states = [state[rows] for state in memory.states]
        self.ages = memory.ages[rows] if isinstance(dynamics.kernel, PaperKernel) else None  # type: ignore[index]
        self.release, self.never = past.release[rows], rows == len(past.type)
        self.due = np.full(rows.shape, np.inf)
        self.waiting = dynamics.mixture.new_zeros(*rows.shape, len(self.states))
        """The messages of events whose tick has not ended."""
        # Where all types share a clock, the rate is constant within its ticks, as when scoring.
        self.span = shared_tick(past)

    def excited(
        self, paths: Ints, time: Floats, until: Floats | None = None
    ) -> tuple[list[Value], Value]:
        """The counts and weights at ``time``, or their ranges from then ``until``."""
        dynamics = self.dynamics

        def since(origin: Floats | float) -> Value:
            ends = [
                dynamics.tensor(
                    (floor_to(end, self.span, self.phase[0, paths]) - origin) / dynamics.unit
                ).clamp(min=0)
                for end in ([time] if until is None else [time, until])
            ]
            return ends[0] if until is None else Range(*ends)

        age, never = since(self.release[:, paths]), dynamics.tensor(self.never[:, paths])
        span = dynamics.tensor(np.full(len(paths), self.span / dynamics.unit))
        fade = dynamics.kernel.fade(age, span, None if self.ages is None else self.ages[:, paths])
        counts = [fade * state[:, paths] for state in self.states]
        middle = age + (dynamics.tensor(self.tick / dynamics.unit)[:, None] + span) / 2
        rank = dynamics.tensor((time - self.release[:, paths]) / dynamics.unit) + 1e30 * never
        recency = Recency(middle, never, rank, counts[0], since(0.0) + span / 2)
        return counts, weigh(dynamics, recency)

    def rates(self, counts: list[Value], weight: Value) -> Floats:
        """The ``[path, target]`` excited rate, or its upper bound."""
        dynamics = self.dynamics
        if not isinstance(counts[0], Range):
            rates = unit_rates(dynamics, counts, weight)
        else:
            ends = [[each.high for each in counts], [each.low for each in counts]]
            most = torch.maximum(*(unit_rates(dynamics, own, 1.0) for own in ends))
            if (dynamics.mixture < 0).any():
                # A peaked kernel can rise above its ends, by no more than its curvature allows.
                bends = [
                    high * _bend(low / high.clamp(min=1e-30))
                    for high, low in zip(*ends, strict=True)
                ]
                most = most + unit_rates(
                    dynamics._replace(mixture=dynamics.mixture.abs()), bends, 1.0
                )
            rates = _MARGIN * most * (weight.high if isinstance(weight, Range) else weight)
        rates = (rates.relu() * dynamics.strength[..., None]).sum(0)
        return rates.T.double().numpy() / dynamics.unit

    def add(
        self, paths: Ints, time: Floats, kind: Ints, counts: list[Tensor], weight: Tensor
    ) -> None:
        """Hold new events until their ticks end."""
        dynamics, column = self.dynamics, np.arange(len(paths))
        strength = (dynamics.strength * dynamics.others())[:, kind] * weight[:, kind, column]
        messages = [
            (strength * (dynamics.mixture[:, kind] * own).sum(-1).relu()).sum(0)
            for own in counts[:-1]
        ]
        self.waiting[kind, paths] += torch.stack([strength.new_ones(len(paths)), *messages], 1)
        tick = self.tick[kind]
        self.due[kind, paths] = floor_to(time, tick, self.phase[kind, paths]) + tick

    def release_due(self, paths: Ints, time: Floats) -> None:
        """Let the events whose ticks have ended act."""
        kind, column = np.nonzero(self.due[:, paths] <= time)
        cell, dynamics, kernel = (kind, paths[column]), self.dynamics, self.dynamics.kernel
        gap = dynamics.tensor((self.due[cell] - self.release[cell]) / dynamics.unit).clamp(min=0)
        tick = dynamics.tensor(self.tick[kind] / dynamics.unit)
        if self.ages is not None:
            older = older_by(kernel, self.states[0][cell], gap, tick)
            self.ages[cell] = kernel.advance(self.ages[cell], gap, 1) + older
        for state, message in zip(self.states, self.waiting[cell].T, strict=True):
            state[cell] = kernel.advance(state[cell], gap, 1) + message[:, None] * kernel.enter(
                tick
            )
        self.release[cell], self.never[cell] = self.due[cell], False
        self.due[cell], self.waiting[cell] = np.inf, 0.0


@torch.no_grad()
def thin(
    rng: np.random.Generator,
    dynamics: Dynamics,
    past: Timeline,
    windows: Windows,
    background: Background,
    max_events: int,
) -> tuple[Ints, Floats, Ints]:
    """The path, true time and type of each new event. All of ``past`` precedes the windows."""
    state, time = _Paths(dynamics, past, windows), windows.start.astype(np.float64)
    stretch, counts = np.full(len(time), dynamics.unit), np.zeros(len(time), np.int64)
    halfway, took_before = time.copy(), np.zeros(len(time))
    found = [(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))]
    steps, size = np.append(background.knots[1:], np.inf), block_size(len(past.tick))
    while len(paths := np.flatnonzero(time < windows.end)[:size]):
        now = time[paths]
        step = np.searchsorted(steps, now, side="right")
        base = background.rate[paths] * background.trend[:, step].T
        limits = (
            now + stretch[paths],
            steps[step],
            state.due[:, paths].min(axis=0),
            windows.end[paths],
        )
        until = np.maximum(np.min(limits, axis=0), np.nextafter(now, np.inf))
        bound = (base + state.rates(*state.excited(paths, now, until))).sum(axis=1)
        with np.errstate(divide="ignore"):
            proposal = now + rng.standard_exponential(len(paths)) / bound
            stretch[paths] *= np.clip(2 / (bound * stretch[paths]), 0.01, 16) ** 0.5
        time[paths] = np.minimum(np.maximum(proposal, np.nextafter(now, np.inf)), until)
        tried = np.flatnonzero(proposal < until)
        own, weight = state.excited(paths[tried], time[paths[tried]])
        below = (base[tried] + state.rates(own, weight)).cumsum(axis=1)
        assert not (below[:, -1] > bound[tried]).any(), "The bound is not valid."
        kind = (below <= (rng.random(len(tried)) * bound[tried])[:, None]).sum(axis=1)
        kept = np.flatnonzero(kind < below.shape[1])
        new = paths[tried[kept]]
        found.append((new, time[new], kind[kept]))
        state.add(*found[-1], [each[:, kept] for each in own], weight[..., kept])
        state.release_due(paths, time[paths])
        counts[new] += 1
        # Each time that a path's events double, see if they come fast enough to pass the limit.
        doubled = new[(counts[new] & (counts[new] - 1)) == 0]
        took, halfway[doubled] = time[doubled] - halfway[doubled], time[doubled]
        to_come = counts[doubled] / 2 * (windows.end - time)[doubled] > max_events * took
        exploding = (
            to_come & (counts[doubled] >= _FIRST_CHECK) & (took < 1.5 * took_before[doubled])
        )
        took_before[doubled] = took
        if counts.sum() > max_events or exploding.any() or not np.isfinite(bound).all():
            raise ValueError(
                f"The simulation was stopped, since it would pass max_events={max_events:,} "
                "events. "
                "Feedback with a branching of 1 or more explodes, and sooner with higher orders. "
                "Lower it, shorten the windows, or raise max_events."
            )
    path, times, kinds = map(np.concatenate, zip(*found, strict=True))
    return path, times, kinds


def by_type(path: Ints, time: Floats, kind: Ints, shape: tuple[int, ...]) -> tuple[Floats, Ints]:
    """Times by type and path, and their ``[type, path + 1]`` offsets."""
    order = np.lexsort((time, path, kind))
    cells = np.arange(shape[0])[:, None] * shape[1] + np.arange(shape[1] + 1)
    return time[order], np.searchsorted((kind * shape[1] + path)[order], cells)
