"""Put `Events` in other terms: other types, sequences, units or clocks, such as a fit's."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayestpp.data import risk as risks
from bayestpp.data.grids import Intervals, align_to_grids
from bayestpp.data.labels import as_index, listing, locate
from bayestpp.data.ticks import MAJORITY, on_grid
from bayestpp.data.times import is_numeric
from bayestpp.data.units import convert, standard_unit
from bayestpp.exceptions import DataWarning
from bayestpp.numerics.ragged import gather

if TYPE_CHECKING:
    from bayestpp.data.events import Events

_SCHEDULED_GAPS = 4
_BY_TYPE = ("resolution", "align", "once", "exogenous", "stated", *risks.CONVENTIONS)
_BY_SEQUENCE = ("sequences", "duration", "origin", "has_end", "opens")


def conform(given: Events, types: Iterable, unit: str | None) -> Events:
    """See `Events.conform`."""
    types, unit = tuple(types), standard_unit(unit)
    events = given
    if types != given.types:
        unknown = (locate(given.types, types) < 0) & (given.offsets[:, -1] > given.offsets[:, 0])
        if unknown.any():
            raise ValueError(
                f"Type {listing(as_index(given.types)[unknown])} is unknown. "
                f"The types are {listing(types)}."
            )
        rows, columns = locate(types, given.types), np.arange(len(given.sequences))
        events = replace(take(_with_empty_type(given), rows, columns), types=types)
    if (unit is None) == (given.unit is None):
        return in_unit(events, unit)
    warnings.warn(
        f"The events have unit={given.unit!r} and the fit has unit={unit!r}, so both are taken "
        f"to be in {unit or given.unit!r}. Give `unit` to both to have it checked.",
        DataWarning,
        stacklevel=3,
    )
    return replace(events, unit=unit or given.unit)


def like(given: Events, other: Events) -> Events:
    """See `Events.like`."""
    events = _on_clock(conform(given, other.types, other.unit), other.resolution, other.align)
    if (lacking := other.restricted & ~events.restricted).any():
        raise ValueError(
            f"The fit has at-risk intervals for {listing(as_index(other.types)[lacking])}, so "
            "these events need them too. Pass at_risk."
        )
    rules: dict[str, Any] = {
        name: getattr(events, name) | getattr(other, name)
        for name in ("once", "at_ends", "at_starts")
    }
    rules["exogenous"] = other.exogenous
    rules["ends_spell"] = np.where(other.restricted, other.ends_spell, events.ends_spell)
    if any((value != getattr(events, name)).any() for name, value in rules.items()):
        return replace(events, **rules).checked()
    return events


def to_tick_starts(given: Events) -> Events:
    """Move times that are as they were recorded, and their ticks, back by each type's shift."""
    shift = given.shift
    if not shift.any():
        return given
    tick = np.where(given.resolution > 0, given.resolution, 1.0)[:, None]
    phase = (given.phase - shift[:, None] % tick) % tick
    return replace(given, time=given.time - given.by_event(shift), phase=phase)


def _on_clock(given: Events, resolution: np.ndarray, align: np.ndarray) -> Events:
    """Read the events on a fit's clocks, since a few events cannot show their own.

    A coarser tick is taken unless the gaps contradict it. A finer one is taken where the own
    tick was inferred from so few kinds of gap that a regular schedule would explain it.
    """
    ticks = given.resolution.copy()
    for d in np.flatnonzero(~np.isclose(resolution, ticks, rtol=1e-6, atol=0)).tolist():
        time, sequence = given.of_type(d)
        gaps = np.diff(time)[np.diff(sequence) == 0]
        if resolution[d] > ticks[d]:
            fits = on_grid(gaps, resolution[d]).sum() >= MAJORITY * len(gaps)
        else:
            kinds = len(np.unique(np.rint(gaps / ticks[d])))
            fits = not given.stated[d] and kinds <= _SCHEDULED_GAPS
        ticks[d] = resolution[d] if fits else ticks[d]
    align = np.where(given.align > 0, given.align, align)
    if np.array_equal(ticks, given.resolution) and np.array_equal(align, given.align):
        return given
    time, duration, phase = align_to_grids(
        given.recorded, given.offsets, given.duration, ticks, np.zeros(len(given.duration))
    )
    events = replace(
        given, time=time, duration=duration, resolution=ticks, phase=phase, align=align
    )
    return to_tick_starts(events)


def in_unit(given: Events, unit: str | None) -> Events:
    """The events in another unit, if both are known."""
    old, risk = given.unit, given.risk
    if old is None or unit is None or old == unit:
        return given
    times = ["time", "duration", "opens", "resolution", "phase"]
    times += ["origin"] * is_numeric(given.origin)
    if risk is not None:
        risk = Intervals(convert(risk.low, old, unit), convert(risk.high, old, unit), risk[2])
    converted = {name: convert(getattr(given, name), old, unit) for name in times}
    return replace(given, **converted, risk=risk, unit=unit)


def _with_empty_type(given: Events) -> Events:
    """Append an exact type that is observed throughout and never occurs."""
    extra, risk = risks.always((1, len(given.sequences))), given.risk
    if risk is not None:
        risk = Intervals(
            np.append(risk.low, extra.low),
            np.append(risk.high, extra.high),
            np.vstack([risk.offsets, extra.offsets + len(risk.low)]),
        )
    padded: dict[str, Any] = {name: np.pad(getattr(given, name), (0, 1)) for name in _BY_TYPE}
    return replace(
        given,
        **padded,
        types=(*given.types, None),
        offsets=np.vstack([given.offsets, np.full_like(extra.offsets, len(given))]),
        phase=np.pad(given.phase, ((0, 1), (0, 0))),
        risk=risk,
    )


def take(given: Events, types: np.ndarray, sequences: np.ndarray) -> Events:
    """Keep the types and sequences at these positions."""
    (kept, offsets), risk = gather(given.offsets, types, sequences), given.risk
    if risk is not None:
        spans, span_offsets = gather(risk.offsets, types, sequences)
        risk = Intervals(risk.low[spans], risk.high[spans], span_offsets)
    return replace(
        given,
        **{name: getattr(given, name)[types] for name in _BY_TYPE},
        **{name: getattr(given, name)[sequences] for name in _BY_SEQUENCE},
        types=tuple(given.types[d] for d in types),
        time=given.time[kept],
        offsets=offsets,
        phase=given.phase[np.ix_(types, sequences)],
        risk=risk,
        covariates=given.covariates.iloc[sequences],
    )
