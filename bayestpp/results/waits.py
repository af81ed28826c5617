"""The table of predictions of the next event, and its scores."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data import Events
from bayestpp.data.labels import as_index
from bayestpp.data.risk import type_positions
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.ragged import cells_of
from bayestpp.prediction.next_event import Question, predict
from bayestpp.prediction.outlook import Particles, in_parts
from bayestpp.results.edge_table import interval_shares

_SLIGHT = 0.01  # A type's share of another's events, below which it relays nothing.


def _relaying(particles: Particles, wanted: np.ndarray) -> np.ndarray:
    """The other modelled types from which a path of edges leads to a wanted one."""
    fitted = particles.fitted
    effects = particles.branching * (fitted.counts + 1)[:, None] / (fitted.counts + 1)
    linked, reached = (effects > _SLIGHT) & ~fitted.exogenous[:, None], wanted
    while (more := reached | linked[:, reached].any(axis=1)).sum() > reached.sum():
        reached = more
    return reached & ~wanted


def ask(
    particles: Particles,
    origins: int,
    kind: Hashable | None,
    interval: float,
    horizon: float | None,
    scheduled: bool,
    paths: int | None,
) -> Question:
    """Settle what `Fit.predict_next` leaves to its defaults."""
    fitted = particles.fitted
    wanted = ~fitted.exogenous
    if kind is not None:
        wanted = wanted & (np.arange(len(wanted)) == type_positions([kind], fitted.types, "type"))
        if not wanted.any():
            raise ValueError(f"type={kind!r} is exogenous, so the model does not predict it.")
    relaying, counts = _relaying(particles, wanted), fitted.counts
    gap = (fitted.exposure or 1.0) / (counts[wanted].sum() + 1)
    longest = horizon or 100 * max(gap, float(fitted.duration.max()))
    each = particles.rate(wanted | relaying) * min(gap, longest)
    count = particles.futures(paths, origins * bool(relaying.any()), each, 32, 2000)
    shares = np.array(interval_shares(interval))
    return Question(wanted, relaying, shares, gap / 20, longest, scheduled, count, each)


def _observed_next(
    events: Events, wanted: np.ndarray, sequence: Ints, time: Floats
) -> tuple[Floats, Ints]:
    """The wait for the first wanted event that is recorded later, and its type or -1."""
    kind, owner = (index[events.order] for index in cells_of(events.offsets))
    kept, margin = wanted[kind], 1e-6 * events.resolution.max()
    keys = np.append((owner + 1j * events.recorded[events.order])[kept], np.inf)
    place = np.searchsorted(keys, sequence + 1j * (time + margin), side="right")
    found = keys[place].real == sequence
    wait = np.where(found, keys[place].imag - time, np.nan)
    return wait, np.where(found, np.append(kind[kept], -1)[place], -1)


def next_table(
    particles: Particles, events: Events, question: Question, at_end: bool, seed: int | None
) -> pd.DataFrame:
    """See `Fit.predict_next`."""
    labels = as_index(events.types)

    def by_label(kind: Ints) -> Any:
        return labels[kind] if (kind >= 0).all() else labels.astype(object)[kind].where(kind >= 0)

    def work(part: Events, _positions: Ints, rng: np.random.Generator) -> pd.DataFrame:
        sequence, time, own = np.arange(len(part.sequences)), part.duration, {}
        if not at_end:
            kind, sequence = (index[part.order] for index in cells_of(part.offsets))
            kept = part.recorded[part.order] >= part.opens[sequence]
            sequence, time = sequence[kept], part.recorded[part.order][kept]
            own = {"type": labels[kind[kept]]}
        outlook = particles.following(part.unsplit)
        mean, quantiles, chance = predict(outlook, question, sequence, time, at_end, rng)
        columns = {
            "sequence": part.sequences[sequence],
            "time": part.on_own_clock(time, sequence),
            **own,
            "next_time": part.on_own_clock(time + mean, sequence),
            "next_type": by_label(np.where(chance.any(axis=1), chance.argmax(axis=1), -1)),
            "wait": mean,
            **dict(zip(("wait_median", "wait_low", "wait_high"), quantiles.T, strict=True)),
            "probability": chance.sum(axis=1).clip(max=1),
        }
        if not at_end:
            wait, kind = _observed_next(part, question.wanted, sequence, time)
            columns |= {"observed_wait": wait, "observed_type": by_label(kind)}
        if question.wanted.sum() > 1:
            shares = chance / chance.sum(axis=1, keepdims=True).clip(min=1e-300)
            columns |= {f"p_{labels[d]}": shares[:, d] for d in np.flatnonzero(question.wanted)}
        return pd.DataFrame(columns)

    return pd.concat(in_parts(events, work, seed), ignore_index=True)


def scores(table: pd.DataFrame, horizon: float | None) -> pd.Series:
    """Score the predictions whose next event was observed, once for each instant."""
    table = table[
        (table["observed_wait"] <= (horizon or np.inf)) & (table["probability"] > 0)
    ].drop_duplicates(["sequence", "time"])
    wait, margin = table["observed_wait"], 1e-6 * table["observed_wait"]
    covered = (table["wait_low"] <= wait + margin) & (wait - margin <= table["wait_high"])
    return pd.Series(
        {
            "events": len(table),
            "rmse": np.sqrt(((table["wait"] - wait) ** 2).mean()),
            "mae": (table["wait_median"].clip(upper=horizon) - wait).abs().mean(),
            "accuracy": (table["next_type"] == table["observed_type"]).mean(),
            "coverage": covered.mean(),
        }
    )
