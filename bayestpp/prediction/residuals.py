"""Rates given the past, and the time-rescaling residuals that their integral gives."""

import numpy as np
from scipy import special

from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha.timeline import floor_to
from bayestpp.numerics.ragged import cells_of
from bayestpp.prediction.filtering import JUST_BEFORE, Instants, follow
from bayestpp.prediction.outlook import Outlook, Own


def rescaled_times(
    outlook: Outlook, opens: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Each event's integrated rate since its sequence ``opens``, and the ``[type, sequence]`` ends.

    On a clock, an event gets a random place in its tick. Unscored events' values mean nothing.
    """
    events, every = outlook.events, np.arange(len(opens))
    kind, sequence = cells_of(events.offsets)
    tick, cut = events.resolution[kind], np.minimum(opens, events.duration)
    on_grid = floor_to(events.time, tick, events.phase[kind, sequence]) + events.shift[kind]
    leads = (events.shift - JUST_BEFORE * events.resolution)[:, None]
    cuts = np.broadcast_to(every, events.phase.shape), cut + leads
    others = (
        (sequence, on_grid),
        (sequence, on_grid - JUST_BEFORE * tick),
        (cuts[0].ravel(), cuts[1].ravel()),
    )
    instants = Instants(events, *others)
    at_event = instants.find(sequence, on_grid)
    wanted = np.concatenate(
        [
            at_event,
            instants.find(*cuts).ravel(),
            np.tile(np.flatnonzero(np.append(instants.opens[1:], True)), len(leads)),
        ]
    )
    wanted_kind = np.concatenate([kind, *[np.arange(len(leads)).repeat(len(opens))] * 2])
    order = np.argsort(wanted, kind="stable")
    reached, last_step = np.empty(len(wanted)), np.empty(len(wanted))
    running, last = np.zeros(len(leads)), None
    for block in follow(outlook, instants):
        first = block.own.take(slice(1)) if last is None else last
        last, rest = block.own.take(slice(-1, None)), block.own.take(slice(-1))
        own = Own._make(map(np.concatenate, zip(first, rest, strict=True)))
        owner, low, high = instants.sequence[block.rows], block.low, block.high
        mass = outlook.pending(owner, np.full(low.shape, np.inf), own.lags)(
            np.arange(len(low)), low, high
        )
        mass += own.shape * np.log1p(
            own.level * outlook.background_over(owner, low, high) / own.shape
        )
        least = mass.min(axis=2)
        steps = least - np.log(np.exp(least[..., None] - mass).mean(axis=2))
        totals = running + steps.cumsum(axis=0)
        inside, rows = block.holding(wanted[order])
        cell, running = (rows, wanted_kind[order[inside]]), totals[-1]
        reached[order[inside]], last_step[order[inside]] = totals[cell], steps[cell]
    start, end = reached[len(kind) :].reshape(2, *events.phase.shape)
    early = (tick > 0) * rng.random(len(kind)) * last_step[: len(kind)]
    return reached[: len(kind)] - early - start[kind, sequence], (end - start).clip(min=0)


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
