"""Divide `Events` into a part to fit and a part to test on, by sequence or by time."""

from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from bayestpp.data.summary import counted
from bayestpp.numerics.ragged import cells_of

if TYPE_CHECKING:
    from bayestpp.data.events import Events


def hold_out(events: Events, share: float, seed: int | None) -> tuple[Events, Events]:
    """See `Events.hold_out`."""
    sequences = len(events.sequences)
    count = round(_checked_share(share) * sequences)
    if not 0 < count < sequences:
        raise ValueError(
            f"A share of {share} of {counted(sequences, 'sequence')} leaves one part empty. Use "
            "`split` to cut by time."
        )
    order = np.random.default_rng(seed).permutation(sequences)
    return events.take(np.sort(order[count:])), events.take(np.sort(order[:count]))


def split(events: Events, at: Any, share: float | None, since_start: bool) -> tuple[Events, Events]:
    """See `Events.split`."""
    if (at is None) == (share is None) or np.ndim(at):
        raise ValueError("Give one time as `at`, or else a `share` of each window.")
    if share is None:
        cut = events.since_start(at, since_start)[1][:, 0]
    else:
        cut = _checked_share(share) * events.duration
    coarsest = events.resolution.argmax()
    if tick := events.resolution[coarsest]:
        phase = events.phase[coarsest]
        cut = phase + tick * np.floor((cut - phase) / tick + 1e-6)
    opens = np.where(cut > events.duration, np.inf, np.maximum(cut, events.opens))
    return until(events, cut), replace(events, opens=opens)


def until(events: Events, cut: np.ndarray) -> Events:
    """See `Events.until`."""
    start = events.time + events.by_event(1e-6 * events.resolution)
    kept = np.flatnonzero(start < cut[cells_of(events.offsets)[1]])
    return replace(
        events,
        time=events.time[kept],
        offsets=np.searchsorted(kept, events.offsets),
        duration=cut.clip(0, events.duration),
        has_end=events.has_end | (cut <= events.duration),
    )


def _checked_share(share: float) -> float:
    if not (isinstance(share, Real) and 0 < share < 1):
        raise ValueError(f"share must be between 0 and 1; got {share!r}.")
    return share
