"""The setting ``periodic``: the baseline's periods, and where each window lies in them."""

import itertools
import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestpp.data import Events
from bayestpp.data.times import elapsed, is_numeric
from bayestpp.data.units import convert
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.ragged import ranges
from bayestpp.numerics.rhythm import NO_RHYTHM, Rhythm, with_table

_NAMED = {"hour": ("h", 12), "day": ("d", 24), "week": ("w", 7)}  # A unit, and the usual steps.
_STEPS, _MAX_CELLS = 24, 20_000
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONDAY = pd.Timestamp("2001-01-01")
_FORESIGHT = 400 * 86400.0  # Seconds past a window's end in which its forecasts follow the clock.


class Repeat(NamedTuple):
    """One entry of ``periodic``. A model's ``resolve`` fills in the steps."""

    length: str | float
    """A name, or a number in the data's unit."""
    steps: int | None = None

    @property
    def labels(self) -> list[str]:
        """When each step begins."""
        shares = np.arange(self.steps or 0) / (self.steps or 1)
        if not isinstance(self.length, str):
            return [f"{share * self.length:.6g} of {self.length:g}" for share in shares]
        seconds = np.rint(convert(shares, _NAMED[self.length][0], "s"))
        times = _MONDAY + pd.to_timedelta(seconds, unit="s")
        if self.length != "week":
            return times.strftime("%H:%M" if self.length == "day" else "%Mm%Ss").tolist()
        return [_DAYS[time.weekday()] + f" {time:%H:%M}" * (self.steps != 7) for time in times]

    def __repr__(self) -> str:
        return repr(self.length) + (f" in {self.steps} steps" if self.steps else "")


def read_periodic(given: Any) -> tuple[Repeat, ...]:
    """Check a period, a list of them, or a mapping from periods to their numbers of steps."""
    if isinstance(given, Mapping):
        given = itertools.starmap(Repeat, given.items())
    elif isinstance(given, str) or not isinstance(given, Iterable):
        given = [] if given is None else [given]
    periods = [entry if isinstance(entry, Repeat) else Repeat(entry) for entry in given]
    for length, steps in periods:
        number = isinstance(length, Real) and not isinstance(length, bool)
        if not (0 < float(length) < math.inf if number else str(length) in _NAMED):
            raise ValueError(
                f"periodic takes {', '.join(map(repr, _NAMED))} or positive numbers in the data's "
                f"unit; got {length!r}."
            )
        if steps is not None and not (isinstance(steps, Integral) and steps >= 2):
            raise ValueError(f"periodic: {length!r} needs at least 2 steps; got {steps!r}.")
    return tuple(periods)


def _length(period: Repeat, events: Events) -> float:
    if not isinstance(period.length, str):
        return float(period.length)
    if events.unit is None:
        raise ValueError(
            f"periodic={period.length!r} needs events that have a unit. Give unit= when you make "
            "them, or give the period as a number."
        )
    return convert(1.0, _NAMED[period.length][0], events.unit)


def _whole(ratio: float) -> int:
    """The ratio if it is a whole number, and otherwise 0."""
    return round(ratio) if math.isclose(ratio, round(ratio), rel_tol=1e-9) else 0


def resolve_periodic(periodic: tuple[Repeat, ...], events: Events) -> tuple[Repeat, ...]:
    """The periods from shortest to longest, each with its steps."""
    resolved: list[Repeat] = []
    for period in sorted(periodic, key=lambda period: _length(period, events)):
        length, steps = _length(period, events), period.steps
        if resolved:
            turns = _whole(length / _length(resolved[-1], events))
            steps = steps or turns
            if turns < 2 or turns % steps:
                raise ValueError(
                    f"periodic: each step of {period!r} must be a whole number of the shorter "
                    f"period {resolved[-1].length!r}."
                )
        elif steps is None:
            steps, tick = _NAMED.get(str(period.length), ("", _STEPS))[1], events.resolution.min()
            if tick > 0 and 2 <= _whole(length / tick) < steps:  # Finer steps could not be seen.
                steps = _whole(length / tick)
        resolved.append(Repeat(period.length, int(steps)))
    return tuple(resolved)


def phase_labels(periodic: tuple[Repeat, ...]) -> list[str]:
    """A name for each step of a resolved setting."""
    return [label for period in periodic for label in period.labels]


def rhythm_of(periodic: tuple[Repeat, ...], events: Events) -> Rhythm:
    """A flat rhythm for any events. Time 0 of a numeric clock counts as a Monday's midnight."""
    if not periodic:
        return NO_RHYTHM
    steps = np.array([period.steps for period in periodic])
    lengths = np.array([_length(period, events) for period in periodic])
    width = lengths[0] / steps[0]
    spans = np.rint(lengths / steps / width).astype(np.int64)  # Cells in each period's step.
    cells = int(spans[-1] * steps[-1])
    if cells > _MAX_CELLS:
        raise ValueError(
            f"periodic: the longest period holds {cells:,} of the shortest steps, and the most is "
            f"{_MAX_CELLS:,}."
        )
    phases = np.arange(cells) // spans[:, None] % steps[:, None] + (steps.cumsum() - steps)[:, None]
    since, wall, offsets = _wall_clock(events)
    rhythm = Rhythm(float(width), phases, since, wall / width % cells, offsets, *NO_RHYTHM[-2:])
    return with_table(rhythm, np.ones((len(events.types), cells)))


def _wall_clock(events: Events) -> tuple[Floats, Floats, Ints]:
    """Each sequence's settings of the clock: since when, and its reading at the window's start."""
    origin, count = events.origin, len(events.sequences)
    if is_numeric(origin):
        return np.zeros(count), np.array(origin, dtype=np.float64), np.arange(count + 1)
    assert events.unit is not None
    zone = getattr(origin, "tz", None)
    zero = pd.Timedelta(0) if isinstance(origin, pd.TimedeltaIndex) else _MONDAY
    start = elapsed(origin.tz_convert(None) if zone else origin, zero)
    end = start + convert(events.duration, events.unit, "s") + _FORESIGHT
    changes, ahead = _clock_changes(zone, start.min(), end.max())
    first, stop = np.searchsorted(changes, start, side="right") - 1, np.searchsorted(changes, end)
    rows, start = ranges(first, stop), np.repeat(start, stop - first)
    since, wall = (
        convert(x, "s", events.unit) for x in (changes[rows] - start, start + ahead[rows])
    )
    return since, wall, np.r_[0, np.cumsum(stop - first)]


def _clock_changes(zone: Any, start: float, end: float) -> tuple[Floats, Floats]:
    """The instants from which a zone is ahead of UTC by a new amount, and those amounts."""

    def ahead(seconds: Floats) -> Floats:
        utc = pd.DatetimeIndex(_MONDAY.to_datetime64() + seconds.astype("timedelta64[s]"))
        return elapsed(utc.tz_localize("UTC").tz_convert(zone).tz_localize(None), _MONDAY) - seconds

    if zone is None:
        return np.array([-np.inf]), np.zeros(1)
    days = 86400.0 * np.arange(start // 86400, end // 86400 + 2)
    changing = days[:-1][np.diff(ahead(days)).round() != 0]
    times = np.r_[days[0], (changing[:, None] + 900.0 * np.arange(1, 97)).ravel()]
    amounts = ahead(times).round()
    new = np.diff(amounts, prepend=np.inf) != 0
    return times[new], amounts[new]
