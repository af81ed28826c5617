"""The tables of each event's parents, and of its root cause."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data import Events
from bayestpp.data.labels import as_index
from bayestpp.numerics.compiled import Ints
from bayestpp.numerics.ragged import cells_of
from bayestpp.prediction import attribution
from bayestpp.prediction.outlook import Particles, in_parts

_CAUSES = ["event", "background", "remainder"]


class _Names:
    """Names the events of a part, whose first has this number among all."""

    def __init__(self, part: Events, first: int) -> None:
        self.part, (self.kind, self.sequence) = part, cells_of(part.offsets)
        self.number = np.empty(len(part), np.int64)
        self.number[part.order] = first + np.arange(len(part))

    def own(self, rows: Ints) -> dict[str, Any]:
        return {"sequence": self.part.sequences[self.sequence[rows]]} | self.other(
            rows, "event", ""
        )

    def other(self, rows: Ints, name: str, prefix: str) -> dict[str, Any]:
        time = self.part.on_own_clock(self.part.recorded[rows], self.sequence[rows])
        labels = as_index(self.part.types)
        kind = pd.Categorical.from_codes(self.kind[rows], labels)
        return {name: self.number[rows], f"{prefix}time": time, f"{prefix}type": kind}


def _tables(
    events: Events, seed: int | None, table: Callable[[_Names, np.random.Generator], pd.DataFrame]
) -> pd.DataFrame:
    before = (events.offsets - events.offsets[:, :1]).sum(axis=0)

    def work(part: Events, positions: Ints, rng: np.random.Generator) -> pd.DataFrame:
        return table(_Names(part, before[positions[0]]), rng)

    return pd.concat(in_parts(events, work, seed), ignore_index=True)


def parent_table(
    particles: Particles, events: Events, least: float, seed: int | None
) -> pd.DataFrame:
    """See `Fit.attribute`."""

    def table(names: _Names, rng: np.random.Generator) -> pd.DataFrame:
        part = names.part
        outlook = particles.make(part.unsplit, particles.settling_draws)
        background, causes = attribution.parents(outlook, least, rng)
        rows, listed = np.flatnonzero(part.unsplit.scored), causes.tocoo()
        large = listed.data > least
        child, parent, chance = listed.row[large], listed.col[large], listed.data[large]
        remainder = (1 - background - np.bincount(child, chance, len(rows))).clip(min=0)
        effect = np.concatenate([rows[child], rows, rows])
        cause = np.repeat([0, 1, 2], [len(child), len(rows), len(rows)])
        chance = np.concatenate([chance, background, remainder])
        order = np.lexsort((-chance, cause == 2, names.number[effect]))
        order = order[part.scored[effect[order]]]
        found = pd.DataFrame(names.other(parent, "parent", "parent_")).astype({"parent": "Int64"})
        own = names.own(effect[order]) | {"cause": pd.Categorical.from_codes(cause[order], _CAUSES)}
        parts = pd.DataFrame(own), found.reindex(order).reset_index(drop=True)
        return pd.concat(parts, axis=1).assign(probability=chance[order])

    return _tables(events, seed, table)


def root_table(
    particles: Particles, events: Events, least: float, shares: list[float], seed: int | None
) -> pd.DataFrame:
    """See `Fit.root_causes`."""

    def table(names: _Names, rng: np.random.Generator) -> pd.DataFrame:
        part = names.part
        outlook = particles.make(part.unsplit, particles.settling_draws)
        roots, rows = attribution.roots(outlook, least, rng), part.order[part.scored[part.order]]
        ages = np.sort(roots.ages[rows])
        ranks = np.rint(np.array(shares) * (ages.shape[1] - 1)).astype(int)
        number, chains = names.number.tolist(), [roots.chains[row] for row in rows.tolist()]
        label = [part.types[kind] for kind in names.kind.tolist()]
        return pd.DataFrame(
            {
                **names.own(rows),
                **names.other(roots.root[rows], "root", "root_"),
                "probability": roots.probability[rows],
                "chain": [tuple(number[row] for row in chain) for chain in chains],
                "chain_types": [tuple(label[row] for row in chain) for chain in chains],
                "chain_probability": roots.chain_probability[rows],
                **dict(zip(("delay", "delay_low", "delay_high"), ages[:, ranks].T, strict=True)),
            }
        )

    return _tables(events, seed, table)
