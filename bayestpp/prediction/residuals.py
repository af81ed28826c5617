"""Rates given the past, and the time-rescaling residuals that their integral gives."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestpp.models.plans import tick_ends
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha.timeline import floor_to
from bayestpp.numerics.ragged import cells_of
from bayestpp.prediction.filtering import JUST_BEFORE, Block, Instants, follow
from bayestpp.prediction.outlook import Outlook, Own


class Rescaled(NamedTuple):
    """By event. The values of those that are not scored mean nothing."""

    time: Floats
    """The rate's integral since the sequence opened, up to a random place in the event's tick."""
    rate: Floats
    lengths: Floats
    """``[type, sequence]``: the whole integral."""


def _steps(outlook: Outlook, instants: Instants) -> Iterator[tuple[Block, Floats, Floats]]:
    """The ``[instant, type]`` integral since the instant before, and the rate where that ends."""
    last, tick = None, outlook.events.resolution
    for block in follow(outlook, instants):
        first = block.own.take(slice(1)) if last is None else last
        last, rest = block.own.take(slice(-1, None)), block.own.take(slice(-1))
        own = Own._make(map(np.concatenate, zip(first, rest, strict=True)))
        owner, low, high = instants.sequence[block.rows], block.low, block.high
        pending = outlook.pending(owner, np.full(low.shape, np.inf), own.lags)
        ratio = own.level * outlook.background_over(owner, low, high) / own.shape
        mass = pending(np.arange(len(low)), low, high) + own.shape * np.log1p(ratio)
        least = mass.min(axis=2)
        weight = np.exp(least[..., None] - mass)
        began = tick_ends(outlook.events, owner, instants.time[block.rows]) - tick
        rate = own.level / (1 + ratio) * outlook.background_over(owner, began, began + tick, True)
        rate += pending(np.arange(len(low)), began, began + tick, True)
        # Within a tick, the rate is the one that held when it began.
        mean = np.where(
            tick > 0, rate.mean(axis=2), (weight * rate).sum(axis=2) / weight.sum(axis=2)
        )
        yield block, least - np.log(weight.mean(axis=2)), mean / np.where(tick > 0, tick, 1.0)


def rescale(outlook: Outlook, opens: Floats, rng: np.random.Generator) -> Rescaled:
    """Integrate each type's rate, from the time at which each sequence ``opens``."""
    events = outlook.events
    kind, sequence = cells_of(events.offsets)
    tick, (row, column) = events.resolution[kind], np.indices(events.phase.shape).reshape(2, -1)
    on_grid = floor_to(events.time, tick, events.phase[kind, sequence]) + events.shift[kind]
    cuts = np.minimum(opens, events.duration)[column]
    cuts = cuts + (events.shift - JUST_BEFORE * events.resolution)[row]
    others = (sequence, on_grid), (sequence, on_grid - JUST_BEFORE * tick), (column, cuts)
    instants = Instants(events, *others)
    ends = np.flatnonzero(np.append(instants.opens[1:], True))[column]
    wanted = np.concatenate([instants.find(sequence, on_grid), instants.find(column, cuts), ends])
    order, kinds = np.argsort(wanted, kind="stable"), np.concatenate([kind, row, row])
    wanted, found, running = wanted[order], np.empty((3, len(order))), 0.0
    for block, steps, rates in _steps(outlook, instants):
        totals, (inside, rows) = running + steps.cumsum(axis=0), block.holding(wanted)
        cell, running = (rows, kinds[order[inside]]), totals[-1]
        found[:, order[inside]] = totals[cell], steps[cell], rates[cell]
    reached, last_step, rate = found[:, : len(kind)]
    start, end = found[0, len(kind) :].reshape(2, *events.phase.shape)
    share, final = rng.random(len(kind)), events.final & (events.time >= opens[sequence])
    # A final event is the first in its tick, and the integral stops with it.
    within = np.where(final, -np.log1p(share * np.expm1(-rate * tick)), share * last_step)
    change = (tick > 0) * (within - last_step)
    added = np.append(0.0, np.cumsum(final * change))
    time = reached + change + added[:-1] - (added[events.offsets[:, :-1]] + start)[kind, sequence]
    return Rescaled(time, rate, (end - start + np.diff(added[events.offsets])).clip(min=0))


def rates_at(outlook: Outlook, sequence: Ints, time: Floats, shares: list[float]) -> Floats:
    """The ``[moment, type]`` mean rate just before some times, two quantiles and the background."""
    events, before = outlook.events, np.nextafter(time, -np.inf)
    instants, tick = Instants(events, (sequence, before)), events.resolution
    position = instants.find(sequence, before)
    order, result = np.argsort(position), np.empty((4, len(time), len(tick)))
    position = position[order]
    for block in follow(outlook, instants):
        inside, rows = block.holding(position)
        moments, own = order[inside], block.own.take(rows)
        owner = sequence[moments]
        low = floor_to(time[moments, None], tick, events.phase.T[owner])
        known = np.repeat(before[moments, None], len(tick), axis=1)
        excited = outlook.pending(owner, known, own.lags)(
            np.arange(len(rows)), low, low + tick, True
        )
        background = own.level * outlook.background_over(owner, low, low + tick, True)
        rate = background + excited
        mean = rate.mean(axis=2) + 1e-300
        # A gamma law with the particles' mean and variance.
        relative = (rate / mean[..., None]).var(axis=2) + (
            (background / mean[..., None]) ** 2 / own.shape
        ).mean(axis=2)
        relative = relative.clip(min=1e-10)
        ends = [mean * relative * special.gammaincinv(1 / relative, share) for share in shares]
        result[:, moments] = np.array([mean, *ends, background.mean(axis=2)]) / np.where(
            tick > 0, tick, 1.0
        )
    return result
