"""Bring the ranks' shares of the sequences together on the leader."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data import Events
from bayestpp.data.grids import Intervals
from bayestpp.inference.checkpoint import Identity, describe, differences
from bayestpp.inference.draws import spaced
from bayestpp.inference.ranks import Ranks
from bayestpp.numerics.compiled import Ints
from bayestpp.numerics.ragged import offsets_from_sizes

_COMMON = ("types", "unit", "resolution", "align", "once", "has_start")


def check_agreement(ranks: Ranks, events: Events, settings: Identity) -> None:
    """Refuse shares that were read differently, or fits that were asked for differently."""
    common = {name: describe(getattr(events, name)) for name in _COMMON}
    every = ranks.gather(settings | common | {"at_risk": describe(events.risk is not None)})

    def compare() -> None:
        for rank, own in enumerate(every):
            if found := differences(own, every[0]):
                raise ValueError(
                    f"Rank {rank} differs from rank 0, with {found}. Give every rank the same "
                    "model and options, and read its share with the same types=, unit= and "
                    "resolution=."
                )

    ranks.lead(compare)


def with_common_spells(ranks: Ranks, events: Events) -> Events:
    """The share, reading its at-risk intervals as all the shares do together."""
    if ranks.size == 1 or events.risk is None:
        return events
    lean = ranks.total(np.where(events.ends_spell, 1, -1) * events.counts)
    return replace(
        events,
        at_ends=ranks.total(events.at_ends + 0) > 0,
        at_starts=ranks.total(events.at_starts + 0) > 0,
        ends_spell=lean > 0,
    )


def pool(ranks: Ranks, events: Events, most: float = math.inf) -> Events:
    """On the leader, all ranks' sequences, or an even sample with about ``most`` events.

    The other ranks get their own share back.
    """
    if ranks.size == 1:
        return events
    sequences, fraction = len(events.sequences), min(most / max(ranks.total(len(events)), 1), 1)
    parts = ranks.gather(events.take(spaced(sequences, math.ceil(fraction * sequences))))
    return _joined(parts) if parts else events


def interleave(values: Sequence[np.ndarray], offsets: Sequence[Ints]) -> np.ndarray:
    """Join arrays whose last axis runs by type and then by sequence, and keep that order."""
    runs = [
        part[..., bounds[kind, 0] : bounds[kind, -1]]
        for kind in range(len(offsets[0]))
        for part, bounds in zip(values, offsets, strict=True)
    ]
    return np.concatenate(runs, axis=-1)


def _joined_offsets(offsets: Sequence[Ints]) -> Ints:
    return offsets_from_sizes(np.hstack([np.diff(part) for part in offsets]))


def _joined(parts: list[Events]) -> Events:
    """The sequences in turn, numbered afresh."""
    first, offsets = parts[0], [part.offsets for part in parts]
    risk, risks = None, [part.risk for part in parts if part.risk is not None]
    if risks:
        low, high, spans = zip(*risks, strict=True)
        risk = Intervals(interleave(low, spans), interleave(high, spans), _joined_offsets(spans))
    covariates = pd.concat([part.covariates for part in parts], ignore_index=True)
    by_sequence: dict[str, Any] = {
        name: np.hstack([getattr(part, name) for part in parts])
        for name in ("duration", "has_end", "opens", "phase")
    }
    return replace(
        first,
        **by_sequence,
        sequences=covariates.index,
        origin=first.origin.append([part.origin for part in parts[1:]]),
        time=interleave([part.time for part in parts], offsets),
        offsets=_joined_offsets(offsets),
        risk=risk,
        covariates=covariates,
    )
