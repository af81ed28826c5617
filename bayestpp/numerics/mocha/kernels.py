"""How an event's influence fades (Eq. 14), in a form that makes history a linear scan.

Each event has a *state*: a vector that sums up its type's events so far. A kernel says how a new
event enters the state, how the state ages, and what each element is worth at a later moment.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.mocha.ranges import LOG2_E, Range, Value

PEAK_RATIO, PEAK_STAGES = 1.25, 11  # Any sharper, and the sums would cancel to noise in float32.
RECENT, ENCODING = 16, 16


def _halved(exponent: Value) -> Value:
    """``2 ** exponent``, but exactly 0 far out, where numbers that small slow the processor."""
    return (exponent.clamp(min=-50.0).exp2() - 1e-15).relu()


class Exponentials(NamedTuple):
    """Element m of a state is the count of events, decayed at ``rates[m]``."""

    rates: Tensor

    def _averaged(self, span: Tensor) -> Tensor:
        length = (span[..., None] * self.rates).clamp(min=1e-20)
        return -torch.expm1(-length) / length

    def enter(self, tick: Tensor) -> Tensor:
        """The state of one event at the end of its tick."""
        return self._averaged(tick)

    def advance(self, state: Tensor, gap: Tensor, _events: int) -> Tensor:
        """A state, some time and some events later."""
        return state * _halved(gap[..., None] * (-LOG2_E * self.rates))

    def fade(self, age: Value, span: Tensor, _ages: Tensor | None) -> Value:
        """``[source, moment, element]``, averaged over each moment's span."""
        decayed = _halved(age[..., None] * (-LOG2_E * self.rates))
        return decayed * self._averaged(span) if span.any() else decayed


class PaperKernel(NamedTuple):
    """Eq. 14 to the letter, up to ``support``. A state lists the last `RECENT` events."""

    weights: Mapping[str, Tensor]
    support: float

    def curve(self, age: Value) -> Value:
        """The sigmoid of a two-layer network, for a flat array of ages."""
        w = self.weights
        hidden = (w["kernel_in"] @ sinusoids(age[None])[0] + w["kernel_in_bias"]).relu()
        inside = ((age * -1 + self.support) * 1e6).clamp(0, 1)
        return (w["kernel_out"] @ hidden + w["kernel_out_bias"]).sigmoid()[0] * inside

    def area(self) -> Tensor:
        """The curve's integral."""
        like = self.weights["kernel_out"]
        share = (torch.arange(1024, dtype=like.dtype, device=like.device) + 0.5) / 1024
        return self.curve(share * self.support).mean() * self.support

    def enter(self, tick: Tensor) -> Tensor:
        """The state of one event."""
        return torch.nn.functional.pad(torch.ones_like(tick)[..., None], (0, RECENT - 1))

    def advance(self, state: Tensor, _gap: Tensor, events: int) -> Tensor:
        """A state, some time and some events later."""
        return torch.nn.functional.pad(state, (events, 0))[..., :RECENT]

    def fade(self, age: Value, span: Tensor, ages: Tensor | None) -> Value:
        """``[source, moment, element]``, at the middle of each moment's span."""
        total = (age + span / 2)[..., None] + ages
        return self.curve(total.flatten()).reshape(total.shape)


Kernel = Exponentials | PaperKernel


def sinusoids(time: Value) -> Value:
    """Eq. 8, from ``[type, moment]`` to ``[type, ENCODING, moment]``."""
    like, half = time.low if isinstance(time, Range) else time, ENCODING // 2
    index = torch.arange(ENCODING, dtype=like.dtype, device=like.device)[:, None]
    return (
        time[:, None] * 1e4 ** (-(index % half + 1) / half) + (index >= half) * math.pi / 2
    ).sin()


def accumulate(kernel: Kernel, entries: Tensor, time: Tensor, rank: Tensor) -> Tensor:
    """Each row's state, where ``rank`` counts the earlier rows of its run.

    Doubling the reach at each turn takes ``log2`` of the longest run, which a batch bounds.
    """
    state, reach, longest = entries, 1, int(rank.max()) if len(rank) else 0
    while reach <= longest:
        gap = (time[reach:] - time[:-reach]).clamp(min=0).to(entries.dtype)
        carried = kernel.advance(state[:-reach], gap, reach) * (rank[reach:, None] >= reach)
        state, reach = state + torch.nn.functional.pad(carried, (0, 0, reach, 0)), 2 * reach
    return state


def peaked_densities(rates: Floats) -> tuple[Floats, Floats]:
    """Densities that rise from 0 and then fall, as ``[density, rate]`` factors; and their means.

    Each is the law of a sum of `PEAK_STAGES` exponential waits, at neighbouring rates.
    """
    factors = np.zeros((len(rates) - PEAK_STAGES + 1, len(rates)))
    for first, row in enumerate(factors):
        own = rates[first : first + PEAK_STAGES]
        apart = own - own[:, None] + np.diag(own)
        row[first : first + PEAK_STAGES] = own * (own / apart).prod(axis=1)
    return factors, factors @ rates**-2.0


def delayed_mixture(rates: Tensor, centre: Tensor, spread: Tensor, peak: Tensor) -> Tensor:
    """``[source, target, rate]`` factors of a density whose parts' means lie around ``centre``.

    ``spread`` is in log time, and ``peak`` is the share of the parts that rise from 0.
    """
    factors, means = (
        torch.from_numpy(part).to(centre) for part in peaked_densities(rates.double().cpu().numpy())
    )

    def around_centre(means: Tensor) -> Tensor:
        # Any narrower, and the mixture would move in jumps from one part to the next.
        variance = spread[..., None] ** 2 + (0.5 * math.log(PEAK_RATIO)) ** 2
        return (-((means / centre[..., None]).log() ** 2) / (2 * variance)).softmax(-1)

    rates, peak = rates.to(centre), peak[..., None]
    return peak * (around_centre(means) @ factors) + (1 - peak) * around_centre(1 / rates) * rates
