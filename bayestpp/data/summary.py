"""`Events` in a few lines of text."""

from typing import TYPE_CHECKING

import numpy as np

from bayestpp.data.labels import listing
from bayestpp.data.units import describe

if TYPE_CHECKING:
    from bayestpp.data.events import Events

_TYPES_SHOWN = 12


def summary(events: Events) -> str:
    """The counts, the windows, and each type's tick and rules."""
    unit = f" {events.unit}" if events.unit else ""
    counts, history = (
        events.counts,
        np.count_nonzero(~(events.scored | events.by_event(events.exogenous))),
    )
    lines = [
        f"Events: {counted(len(events), 'event')}"
        + (f" ({history:,} as history)" if history else "")
        + f" of {counted(len(events.types), 'type')}"
        + f" in {counted(len(events.sequences), 'sequence')}"
    ]
    if len(events.sequences):
        lengths = dict.fromkeys(f"{x:.6g}" for x in (events.duration.min(), events.duration.max()))
        lines.append(f"windows: {' to '.join(lengths)}{unit}, {events.exposure:,.7g}{unit} in all")
    names = [str(label)[:40] for label in events.types[:_TYPES_SHOWN]]
    width = max(map(len, ["type", *names]))
    lines.append(f"  {'type':<{width}}  {'scored':>9}  tick")
    rules = {
        "recorded at its middle": events.align == 0.5,
        "recorded at its end": events.align == 1,
        "at risk in intervals": events.restricted,
        "once": events.once,
        "exogenous": events.exogenous,
    }
    for d, (name, count, tick) in enumerate(zip(names, counts, events.resolution, strict=False)):
        clock = describe(tick, events.unit) if tick else "exact"
        clock = ", ".join([clock, *(rule for rule, applies in rules.items() if applies[d])])
        lines.append(f"  {name:<{width}}  {count:>9,}  {clock}")
    if len(events.types) > len(names):
        lines.append(f"  and {len(events.types) - len(names)} more")
    if len(events.covariates.columns):
        lines.append(f"covariates: {listing(events.covariates.columns)}")
    return "\n".join(lines)


def counted(count: int, noun: str) -> str:
    """A number with its noun."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
