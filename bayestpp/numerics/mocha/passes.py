"""The rate at a batch's events and its integral, and passes over whole timelines."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.gap_points import Hazard, choose_gaps, gap_points
from bayestpp.numerics.mocha.intensity import (
    Dynamics,
    Memory,
    States,
    View,
    counts_by_order,
    look_up,
    order_terms,
    pass_messages,
    start_memory,
    unit_rates,
    view,
)
from bayestpp.numerics.mocha.kernels import Exponentials
from bayestpp.numerics.mocha.timeline import (
    Moments,
    Timeline,
    clocks_of,
    floor_to,
    moments_at,
    rows_and_gaps,
    runs_of_pieces,
)

_MOST_POINTS = 256
_BLOCK = 2**18  # Pairs times moments that are worked on at once.


class Sampling(NamedTuple):
    """How the integral is estimated."""

    rng: np.random.Generator
    points: float
    """In each gap: a whole number, or a mean under 1."""
    hazard: Hazard


def block_size(dynamics: Dynamics) -> int:
    """How many moments to work on at once."""
    return max(_BLOCK * dynamics.breadth // max(len(dynamics.strength), 12) ** 2, 256)


def points_for(timeline: Timeline, total: int, least: float) -> float:
    """Points in each gap: about ``total`` in all, since few gaps can afford many, or ``least``."""
    return max(min(total // max(len(timeline.gaps.tick), 1), _MOST_POINTS), least)


class Points(NamedTuple):
    """Some of an integral's points."""

    moments: Moments
    weight: Tensor
    """``[target, moment]``."""
    each: int
    """How many in a row lie in one gap."""
    waited: Floats
    """The time since that gap began."""


def sample_gaps(
    dynamics: Dynamics, timeline: Timeline, gaps: Ints, sampling: Sampling
) -> Iterator[Points]:
    """Runs of points that together integrate over ``gaps``.

    A static sum of exponentials is averaged over a whole gap exactly, so it needs one point.
    """
    exact = dynamics.scorer is None and isinstance(dynamics.kernel, Exponentials)
    (rng, points, hazard), (whole, tick, phase, observed) = sampling, timeline.gaps
    count, factor = 1 if exact else math.ceil(points), np.ones(len(gaps))
    if points < 1 and not exact:
        chosen, factor = choose_gaps(rng, whole.span[gaps], hazard, points)
        gaps = gaps[chosen]
    # With gradients all runs stay in memory anyway, so short ones would gain nothing.
    size = max(block_size(dynamics) * (8 if torch.is_grad_enabled() else 1) // count, 1)
    for start in range(0, len(gaps), size):
        each = gaps[start : start + size].repeat(count)
        moments = whole.take(each)
        weight, waited = moments.span, np.zeros(len(each))
        if not exact:
            waited, weight = gap_points(rng, weight[::count], hazard, count)
            waited, weight = waited.ravel(), (weight * factor[start : start + size, None]).ravel()
            time = floor_to(moments.time + waited, tick[each], phase[each])
            moments = moments._replace(time=time, span=tick[each])
        yield Points(
            moments, dynamics.tensor(observed[:, each] * weight / dynamics.unit), count, waited
        )


def at_events(
    dynamics: Dynamics, timeline: Timeline, memory: Memory, rows: Ints
) -> tuple[Tensor, States]:
    """`pass_messages` for some rising rows."""
    target = dynamics.indices(timeline.type[rows])
    seen = view(dynamics, timeline, memory, timeline.events.take(rows), target)
    return pass_messages(dynamics, timeline, memory, rows, seen)


def at_points(
    dynamics: Dynamics, timeline: Timeline, memory: Memory, moments: Moments, states: States
) -> tuple[Tensor, View]:
    """The ``[source, target, moment]`` rate per unit of strength."""
    seen = view(dynamics, timeline, memory, moments)
    return unit_rates(dynamics, counts_by_order(memory, seen, states), seen.weight), seen


def excitation(
    dynamics: Dynamics,
    timeline: Timeline,
    memory: Memory,
    rows: Ints,
    gaps: Ints,
    sampling: Sampling,
) -> tuple[Tensor, Tensor]:
    """The excited rate at each of the events, in the data's unit, and its integral by sequence."""
    by_source, states = at_events(dynamics, timeline, memory, rows)
    strength = dynamics.strength.index_select(1, dynamics.indices(timeline.type[rows]))
    scaled = dynamics._replace(mixture=dynamics.mixture * dynamics.strength[..., None])
    integral = by_source.new_zeros(timeline.phase.shape[1], dtype=torch.float64)
    for moments, weight, *_ in sample_gaps(dynamics, timeline, gaps, sampling):
        rates = at_points(scaled, timeline, memory, moments, states)[0]
        total = (rates.sum(0) * weight).sum(0).double()
        integral = integral.index_add(0, dynamics.indices(moments.sequence), total)
    return (strength * by_source).sum(0).double() / dynamics.unit, integral


class Linear(NamedTuple):
    """The rate as a linear function of the strengths, with the messages held."""

    rate: Floats
    """``[source, row]`` at each event, per unit of strength and in the data's unit."""
    mass: Floats
    """``[source, target]``: its integral."""
    integral: Floats
    """``[target, sequence]``: the integral at the given strengths."""
    first_order: Floats
    """``[weighed or not, by age or not, source, target, element]`` integrals of the counts."""
    power: Floats
    """In each step of the hazard, the integrals of the squared rate and of 1."""


@torch.no_grad()
def linearise(dynamics: Dynamics, timeline: Timeline, memory: Memory, sampling: Sampling) -> Linear:
    """Pass over a whole timeline in order, which leaves ``memory`` exact."""
    types, elements = dynamics.mixture.shape[1:]
    rate, power = np.empty((types, len(timeline.type))), np.zeros((2, len(sampling.hazard.knots)))
    mass, integral, first_order = (
        dynamics.mixture.new_zeros(shape, dtype=torch.float64)
        for shape in ((types, types), timeline.phase.shape, (2, 2, types, types, elements))
    )
    for pieces in runs_of_pieces(timeline, 2 * block_size(dynamics)):
        rows, gaps = rows_and_gaps(timeline, pieces)
        by_source, states = at_events(dynamics, timeline, memory, rows)
        rate[:, rows] = by_source.double().cpu().numpy() / dynamics.unit
        for moments, weight, _, waited in sample_gaps(dynamics, timeline, gaps, sampling):
            rates, seen = at_points(dynamics, timeline, memory, moments, states)
            rates *= weight
            mass += rates.sum(-1)
            by_target = (dynamics.strength[..., None] * rates).sum(0)
            integral.index_add_(1, dynamics.indices(moments.sequence), by_target.double())
            time = weight.amax(0).double().clamp(min=1e-300)
            step = np.searchsorted(sampling.hazard.knots[1:], waited, side="right")
            for row, part in zip(power, (by_target.sum(0) ** 2 / time, time), strict=True):
                row += np.bincount(step, part.cpu().numpy(), len(row))
            counts = [seen.counts]
            if memory.ages is not None:
                age = seen.age + dynamics.tensor(moments.span / dynamics.unit) / 2
                counts.append(
                    look_up(memory.ages, seen.last) * seen.fade + seen.counts * age[..., None]
                )
            for column, own in enumerate(counts):
                first_order[0, column] += (seen.weight * weight) @ own
                first_order[1, column] += weight @ own
    sums = (part.cpu().numpy() for part in (mass.relu(), integral, first_order))
    return Linear._make([rate, *sums, power])


@torch.no_grad()
def remember(dynamics: Dynamics, timeline: Timeline, memory: Memory) -> None:
    """Make ``memory`` exact."""
    if len(dynamics.order_weight) > 1:
        for pieces in runs_of_pieces(timeline, block_size(dynamics)):
            at_events(dynamics, timeline, memory, rows_and_gaps(timeline, pieces)[0])


def _at_times(
    dynamics: Dynamics,
    timeline: Timeline,
    memory: Memory,
    sequence: Ints,
    time: Floats,
    read: Callable[[View], Tensor],
    target: Ints,
) -> Floats:
    """``[moment, column]`` readings, each from just before the tick of its column's ``target``."""
    result, size = np.empty((len(time), len(target))), block_size(dynamics)
    for members in clocks_of(timeline.tick, timeline.phase):
        tick, own = timeline.tick[members[0]], np.isin(target, members)
        began = floor_to(time, tick, timeline.phase[members[0], sequence])
        moments = moments_at(timeline.keys, sequence, began, np.full(len(time), tick))
        for start in range(0, len(time), size):
            run = slice(start, start + size)
            result[run, own] = (
                read(view(dynamics, timeline, memory, moments.take(run))).numpy()[own].T
            )
    return result


@torch.no_grad()
def weights_at(
    dynamics: Dynamics, timeline: Timeline, sequence: Ints, time: Floats, pairs: tuple[Ints, Ints]
) -> Floats:
    """The scorer's ``[moment, pair]`` factors."""
    memory = start_memory(dynamics, timeline)
    return _at_times(
        dynamics, timeline, memory, sequence, time, lambda seen: seen.weight[pairs], pairs[1]
    )


@torch.no_grad()
def rates_by_order(dynamics: Dynamics, timeline: Timeline, sequence: Ints, time: Floats) -> Floats:
    """The ``[moment, target, order]`` excited rate, in the data's unit."""
    memory, (orders, types) = start_memory(dynamics, timeline), dynamics.order_weight.shape
    remember(dynamics, timeline, memory)

    def read(seen: View) -> Tensor:
        terms = torch.stack(order_terms(dynamics, counts_by_order(memory, seen)), 2).relu()
        return (
            (terms * (seen.weight * dynamics.strength[..., None])[:, :, None]).sum(0).flatten(0, 1)
        )

    rates = _at_times(
        dynamics, timeline, memory, sequence, time, read, np.arange(types).repeat(orders)
    )
    return rates.reshape(-1, types, orders) / dynamics.unit
