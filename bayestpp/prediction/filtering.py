"""Each sequence's own variables at each of its instants, given only the events up to then."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayestpp.data import Events
from bayestpp.models.plans import tick_ends
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.prediction.levels import Arrivals, LevelFilter, follow_levels
from bayestpp.numerics.ragged import cells_of, last_at_most
from bayestpp.prediction.outlook import Outlook, Own

JUST_BEFORE = 1e-3  # In ticks.
_BLOCK = 300_000  # Instants times types times particles.


class Instants:
    """The recorded times at which anything changes, and any others that are asked for."""

    def __init__(self, events: Events, *others: tuple[Ints, Floats]) -> None:
        (low, high, offsets), tick = events.intervals, events.resolution
        (kind, owner), every = cells_of(offsets), np.arange(len(events.sequences))
        lead = (events.shift - JUST_BEFORE * tick)[kind]
        within = events.recorded >= 0
        parts = [
            (cells_of(events.offsets)[1][within], events.recorded[within]),
            (owner, low + lead),
            (owner, high + lead),
            (every, events.duration),
            *others,
        ]
        self._keys = np.unique(np.concatenate([sequence + 1j * time for sequence, time in parts]))
        self.sequence, self.time = self._keys.real.astype(np.int64), self._keys.imag.copy()
        self.opens = np.diff(self.sequence, prepend=-1) > 0

    def find(self, sequence: Ints, time: Floats) -> Ints:
        """The positions of some of the instants."""
        return np.searchsorted(self._keys, sequence + 1j * time)


class Block(NamedTuple):
    """A run of instants, with the own variables just after each."""

    rows: slice
    own: Own
    low: Floats
    high: Floats
    """With the above, what each ``[instant, type]`` has observed since the instant before."""

    def holding(self, positions: Ints) -> tuple[slice, Ints]:
        """Which of some rising instants are in the block, and where in it."""
        inside = slice(*np.searchsorted(positions, [self.rows.start, self.rows.stop]))
        return inside, positions[inside] - self.rows.start


def follow(outlook: Outlook, instants: Instants) -> Iterator[Block]:
    """Pass over the instants in order."""
    events, draws = outlook.events, len(outlook.draws)
    kind, sequence = (index[events.scored] for index in cells_of(events.offsets))
    arrived = instants.find(sequence, events.recorded[events.scored])
    order = np.argsort(arrived, kind="stable")
    offsets = np.searchsorted(arrived[order], np.arange(len(instants.time) + 1))
    time, types = events.time[events.scored], np.arange(len(events.types))
    follow_lags, (starts, ends, spans) = outlook.lag_follower(), events.intervals
    interval_at, starts, ends = (
        last_at_most(starts, spans),
        np.append(starts, 0),
        np.append(ends, -np.inf),
    )
    if outlook.has_levels:
        excited = outlook.excited_at_events()
        sd, loading = (
            np.array([draw[name] for draw in outlook.draws]) for name in ("level_sd", "activity_sd")
        )
        levels = LevelFilter(
            sd**2, loading, np.zeros(sd.shape), np.zeros(sd.shape), np.zeros((draws, 2))
        )
    size = max(_BLOCK // (len(types) * outlook.particles), 64)
    for first in range(0, len(instants.time), size):
        rows = slice(first, min(first + size, len(instants.time)))
        owner, opens = instants.sequence[rows], instants.opens[rows]
        before = np.where(
            opens, instants.time[rows], instants.time[np.arange(rows.start, rows.stop) - 1]
        )
        low, high = (tick_ends(events, owner, each) for each in (before, instants.time[rows]))
        span = interval_at(types, owner[:, None], np.nextafter(high, -np.inf))
        low = np.maximum(low, starts[span])
        high = np.maximum(np.minimum(high, ends[span]), low)
        own, new = (
            outlook.at_levels(1.0, len(owner)),
            order[offsets[rows.start] : offsets[rows.stop]],
        )
        arrivals = Arrivals(opens, offsets[rows.start : rows.stop + 1] - offsets[first], kind[new])
        background = outlook.background_at(sequence[new], kind[new], time[new])[:, :draws].copy()
        if outlook.has_levels:
            mass = outlook.background_over(owner, low, high)[..., :draws].copy()
            law = follow_levels(levels, arrivals, mass, background, excited[new])
            own = Own(np.tile(law[0], outlook.repeats), np.tile(law[1], outlook.repeats), own.lags)
        if follow_lags:
            own = own._replace(lags=follow_lags(owner, low, high, arrivals, time[new], background))
        yield Block(rows, own, low, high)
