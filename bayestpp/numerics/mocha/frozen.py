"""The exact rate at many values of the strengths, from one pass of the networks."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.mocha.intensity import Dynamics, look_up, scan, start_memory, view
from bayestpp.numerics.mocha.passes import Sampling, block_size, sample_gaps
from bayestpp.numerics.mocha.timeline import Timeline


class Frozen(NamedTuple):
    """What the networks give a timeline, per unit of strength and of state."""

    dynamics: Dynamics
    timeline: Timeline
    state: Tensor
    reach: Tensor
    """``[source, row, element]``: the rate at an event that is due to the source's latest state."""
    last: Tensor
    """``[source, row]``: the row of that state."""
    exposure: Tensor
    """``[row, target, element]``: the integral of the rate that is due to a row's state."""


@torch.no_grad()
def freeze(dynamics: Dynamics, timeline: Timeline, sampling: Sampling) -> Frozen:
    """Run the networks, which must not depend on the strengths that will be tried."""
    memory, count = start_memory(dynamics, timeline), len(timeline.type)
    types, elements = dynamics.mixture.shape[1:]
    reach = dynamics.mixture.new_empty(types, count, elements)
    for start in range(0, count, block_size(dynamics)):
        rows = slice(start, start + block_size(dynamics))
        target = dynamics.indices(timeline.type[rows])
        seen = view(dynamics, timeline, memory, timeline.events.take(rows), target)
        reach[:, rows] = dynamics.mixture[:, target] * seen.fade * seen.weight[..., None]
    exposure = reach.new_zeros(count + 1, types, elements)
    for moments, weight, points, _ in sample_gaps(
        dynamics, timeline, np.arange(len(timeline.gaps.tick)), sampling
    ):
        seen = view(dynamics, timeline, memory, moments)
        weighed = (seen.weight * weight).unflatten(2, (-1, points)).transpose(1, 2)
        by_gap = weighed @ seen.fade.unflatten(1, (-1, points)) * dynamics.mixture[:, None]
        last = seen.last.unflatten(1, (-1, points))[..., 0]
        exposure.index_add_(0, last.flatten().long(), by_gap.flatten(0, 1))
    last = dynamics.indices(timeline.last.take(timeline.events.seen, axis=1))
    return Frozen(dynamics, timeline, memory.states[0], reach, last, exposure)


@torch.no_grad()
def frozen_rates(frozen: Frozen, strength: Floats) -> tuple[Floats, Floats]:
    """The ``[source, row]`` rate per unit of strength, and the ``[target, row]`` integral.

    The second is what each row's state adds, strengths included. Only existing edges cost time.
    """
    dynamics, timeline, state = frozen[:3]
    count, types = len(timeline.type), len(strength)
    bounds = np.searchsorted(timeline.type, np.arange(types + 1))
    factors = dynamics.order_factors().double().numpy()
    rate, integral = np.zeros((types, count)), np.zeros((types, count))
    for order, factor in enumerate(factors):
        message = np.zeros(count)
        for source, target in np.argwhere(strength * (factor > 0 if order else 1)).tolist():
            causes = slice(*bounds[source : source + 2])
            effects = slice(*bounds[target : target + 2])
            own = (
                torch.linalg.vecdot(
                    look_up(state, frozen.last[source, effects]), frozen.reach[source, effects]
                )
                .relu()
                .numpy()
            )
            rate[source, effects] += factor[source, target] / dynamics.unit * own
            message[effects] += strength[source, target] * (source != target) * own
            mass = torch.linalg.vecdot(state[causes], frozen.exposure[causes, target]).numpy()
            integral[target, causes] += factor[source, target] * strength[source, target] * mass
        if order + 1 < len(factors):
            state = scan(dynamics, timeline, dynamics.tensor(message))
    return rate, integral
