"""What observed events add to the rate: over the time ahead, and cause by cause."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha.histories import Past
from bayestpp.numerics.mocha.intensity import counts_by_order, latest_rows, unit_rates, view
from bayestpp.numerics.mocha.kernels import RECENT, Exponentials, PaperKernel
from bayestpp.numerics.mocha.passes import block_size
from bayestpp.numerics.mocha.timeline import clocks_of, floor_to, moments_at
from bayestpp.numerics.ragged import ranges

_RATIO = 1.3  # Between the ages at the two ends of a quadrature's cell.


def _cells(low: Floats, high: Floats, age: Floats, tick: float) -> tuple[Ints, Floats, Floats]:
    """Cut stretches that begin at an ``age`` into cells: their rows, middles and shares."""
    growth = np.log1p((high - low) / age)
    count = np.ceil(growth / np.log(_RATIO)).clip(1, None).astype(np.int64)
    row, index = np.arange(len(low)).repeat(count), ranges(0 * count, count)
    start, stop = (age[row] * np.expm1(growth[row] * (index + end) / count[row]) for end in (0, 1))
    if tick:  # The rate is constant within a tick.
        start, stop = (
            np.where(at_end, edge, (np.rint(edge / tick) * tick).clip(max=(high - low)[row]))
            for edge, at_end in ((start, index == 0), (stop, index + 1 == count[row]))
        )
    share = np.divide(stop - start, (high - low)[row], out=np.ones(len(row)), where=growth[row] > 0)
    kept = share > 0
    return row[kept], (low[row] + (start + stop) / 2)[kept], share[kept]


@torch.no_grad()
def excited_mass(
    past: Past,
    strengths: Tensor,
    sequence: Ints,
    known: Ints,
    low: Floats,
    high: Floats,
    instant: bool,
) -> Floats:
    """The ``[row, type, particle]`` integral over ``[row, type]`` stretches.

    The history goes no further than the ``[type, row]`` events ``known``. If ``instant``, a stretch
    of no length gives the rate there.
    """
    dynamics, timeline, memory, _ = past
    kernel, size = dynamics.kernel, block_size(dynamics)
    fastest = (
        kernel.rates.max().item() if isinstance(kernel, Exponentials) else 100 / kernel.support
    )
    mean = torch.zeros(len(low), *strengths.shape[1:], dtype=strengths.dtype)
    length = np.where(instant & (high == low), 1.0, high - low)
    for members in clocks_of(timeline.tick, timeline.phase):
        wanted, tick = length[:, members] > 0, timeline.tick[members[0]]
        rows = np.flatnonzero(wanted.any(axis=1))
        start = np.where(wanted, low[:, members], np.inf)[rows].min(axis=1)
        stop = np.where(wanted, high[:, members], -np.inf)[rows].max(axis=1)
        seen = moments_at(timeline.keys, sequence[rows], np.nextafter(start, np.inf), start).seen
        latest = latest_rows(timeline, seen, known[:, rows])
        age = start - timeline.release[latest].max(axis=0)
        cell, time, share = _cells(start, stop, age.clip(0) + 0.3 * dynamics.unit / fastest, tick)
        on_clock = dynamics.tensor(np.isin(np.arange(low.shape[1]), members))[:, None]
        for first in range(0, len(cell), size):
            row = rows[cell[first : first + size]]
            began = floor_to(
                time[first : first + size], tick, timeline.phase[members[0], sequence[row]]
            )
            moments = moments_at(timeline.keys, sequence[row], began, np.full(len(row), tick))
            here = view(dynamics, timeline, memory, moments, known=known[:, row])
            rates = unit_rates(dynamics, counts_by_order(memory, here), here.weight).relu()
            rates = rates * (on_clock * dynamics.tensor(share[first : first + size]))
            mean.index_add_(
                0, dynamics.indices(row), torch.einsum("uvm,uvk->mvk", rates, strengths)
            )
    return mean.numpy() * (length / dynamics.unit)[..., None]


def _pulls(past: Past, rows: Ints) -> tuple[Tensor, Tensor, Tensor]:
    """For some events: the ``[source, event]`` latest causes, and the rates for each unit of their
    ``[source, event, element]`` state and ``[order, source, event]`` order.
    """
    dynamics, timeline, memory, _ = past
    target = dynamics.indices(timeline.type[rows])
    seen = view(dynamics, timeline, memory, timeline.events.take(rows), target)
    mixture = dynamics.mixture.index_select(1, target) * seen.weight[..., None] / dynamics.unit
    return seen.last, mixture, dynamics.order_factors().index_select(2, target)


def _rate_from(
    past: Past, effect: Ints, cause: Ints, mixture: Tensor, factors: Tensor, skipped: int
) -> Floats:
    """The rate at each effect from a cause and all earlier ones of its type."""
    dynamics, timeline, memory, _ = past
    moments, kernel, last = timeline.events.take(effect), dynamics.kernel, dynamics.indices(cause)
    age = dynamics.tensor((moments.time - timeline.release[cause]) / dynamics.unit).clamp(min=0)
    ages = memory.ages[last][None] if memory.ages is not None else None
    fade = kernel.fade(age[None], dynamics.tensor(moments.span / dynamics.unit), ages)[0]
    if isinstance(kernel, PaperKernel):
        fade = fade * (torch.arange(RECENT) < RECENT - skipped)
    by_order = [(mixture * fade * state[last]).sum(-1).relu() for state in memory.states]
    return (torch.stack(by_order) * factors).sum(0).double().numpy()


@torch.no_grad()
def rates_at_events(past: Past) -> Floats:
    """The ``[source, event]`` rate per unit of strength."""
    dynamics, types, count = past.dynamics, len(past.timeline.tick), len(past.timeline.type)
    rates = np.empty((types, count))
    for start in range(0, count, block_size(dynamics)):
        rows = np.arange(start, min(start + block_size(dynamics), count))
        last, mixture, factors = _pulls(past, rows)
        pairs = np.tile(rows, types), last.flatten().numpy()
        rates[:, rows] = _rate_from(
            past, *pairs, mixture.flatten(0, 1), factors.flatten(1), 0
        ).reshape(types, -1)
    return rates


@torch.no_grad()
def rates_by_cause(past: Past, rows: Ints, least: Floats) -> sparse.csr_array:
    """The ``[row, event]`` rates per unit of strength, at the events in ``rows``.

    Causes are left out whose rate, at the mean strength, is under that row's ``least``.
    """
    timeline, strength = past.timeline, past.dynamics.strength.numpy()
    size, found = 8 * block_size(past.dynamics), [(rows[:0], rows[:0], np.empty(0))]
    for start in range(0, len(rows), size):
        own = rows[start : start + size]
        last, mixture, factors = _pulls(past, own)
        source, column = np.nonzero(strength[:, timeline.type[own]])
        cause, mixture, factors = (
            last[source, column].numpy(),
            mixture[source, column],
            factors[:, source, column],
        )
        floor = least[start + column] / strength[source, timeline.type[own[column]]]
        rate, skipped = _rate_from(past, own[column], cause, mixture, factors, 0), 0
        while len(kept := np.flatnonzero(rate > floor)):
            column, cause, rate, floor = column[kept], cause[kept], rate[kept], floor[kept]
            mixture, factors, skipped = mixture[kept], factors[:, kept], skipped + 1
            before = timeline.previous[cause]
            rest = _rate_from(past, own[column], before, mixture, factors, skipped).clip(max=rate)
            large = rate - rest > floor
            found.append((start + column[large], cause[large], (rate - rest)[large]))
            cause, rate = before, rest
    effect, cause, rate = map(np.concatenate, zip(*found, strict=True))
    return sparse.csr_array((rate, (effect, cause)), (len(rows), len(timeline.type)))
