"""The edge table: each candidate pair's probability, its values given the edge, and caveats."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data import Events
from bayestpp.data.labels import as_index
from bayestpp.inference.draws import Arrays, Pair, each_draw
from bayestpp.inference.scores import model_streams
from bayestpp.models.model import Model
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.descendants import total_effects
from bayestpp.numerics.twins import find_twins

_TOTAL_DRAWS = 400
SUMMARISED = ("branching", "lag", "delay", "decay", "lag_sd", "onset_width")


def interval_shares(interval: float) -> list[float]:
    """The quantiles of the median and of an equal-tailed interval's ends."""
    if not (isinstance(interval, float) and 0 < interval < 1):
        raise ValueError(
            f"interval must be a probability between 0 and 1, such as 0.9; got {interval!r}."
        )
    return [0.5, (1 - interval) / 2, (1 + interval) / 2]


def with_ends(*names: str) -> list[str]:
    """The columns for the `interval_shares` of each variable."""
    return [name + end for name in names for end in ("", "_low", "_high")]


def given_edge(posterior: Arrays, name: str, pair: Pair) -> Floats:
    """A pair's variable, in the draws of all chains that have its edge."""
    return posterior[name][:, :, *pair][posterior["edge"][..., *pair] > 0]


def summarise_edges(
    posterior: Arrays, types: tuple, candidates: np.ndarray, interval: float
) -> pd.DataFrame:
    """One row per candidate pair, in the order of ``numpy.nonzero(candidates)``."""
    shares, (source, target) = interval_shares(interval), np.nonzero(candidates)
    exists = (
        posterior["edge"][:, :, source, target].reshape(posterior["edge"][..., 0, 0].size, -1) > 0
    )
    labels = as_index(types)
    table = {"source": labels[source], "target": labels[target], "probability": exists.mean(axis=0)}
    for name in [name for name in SUMMARISED if name in posterior]:
        summary = np.full((3, len(source)), np.nan)
        for row in np.flatnonzero(exists.any(axis=0)):
            summary[:, row] = np.quantile(
                posterior[name][..., source[row], target[row]].ravel()[exists[:, row]], shares
            )
        table |= dict(zip(with_ends(name), summary, strict=True))
    return pd.DataFrame(table)


def summarise_totals(
    posterior: Arrays, types: tuple, least: float, interval: float
) -> pd.DataFrame:
    """One row per pair that a path joins in any draw, likeliest and then strongest first."""
    shares, labels = interval_shares(interval), as_index(types)
    draws, kept = each_draw(posterior, _TOTAL_DRAWS), posterior["edge"].mean(axis=(0, 1)) > least
    found = np.array(
        [total_effects(draw["branching"] * kept, draw.get("delay", 0 * kept)) for draw in draws]
    )
    linked = found[:, 0] > 0
    source, target = np.nonzero(linked.any(axis=0))
    counts = linked.sum(axis=0)[source, target]
    table = {"source": labels[source], "target": labels[target], "probability": counts / len(found)}
    for column, name in enumerate(["effect", "delay"][: 1 + ("delay" in posterior)]):
        values = np.sort(np.where(linked, found[:, column], np.nan)[:, source, target], axis=0)
        ranks = np.rint(np.outer(shares, counts - 1)).astype(np.int64)
        ends = np.take_along_axis(values, ranks, axis=0)
        table |= dict(zip(with_ends(name), ends, strict=True))
    order = np.lexsort((-table["effect"], -table["probability"].round(2)))
    return pd.DataFrame(table).iloc[order].reset_index(drop=True)


def hidden_note(share: float) -> list[str]:
    """A note, if much of an edge's effect comes too soon for the clock to show."""
    note = f"{share:.0%} of the effects fall within the cause's tick, so branching is extrapolated"
    return [note] if share > 0.1 else []


def caveats(
    model: Model, events: Events, table: pd.DataFrame, of_edge: Callable[[Any, int, int], list[str]]
) -> list[str]:
    """For each row of `summarise_edges`, what a reader must know before trusting it."""
    streams, types = model_streams(model, events), events.types
    by_source = defaultdict(list)
    for first, second in find_twins(streams, share=0.9):
        for source, twin in ((first, second), (second, first)):
            by_source[source].append(
                f"the source cannot be told apart from {types[twin]}, which shares its times"
            )
    for source, (start, stop) in enumerate(events.offsets[:, [0, -1]]):
        if start == stop:
            by_source[source].append("no data: the source never occurs, so this is the prior")
        elif model.baseline == "flexible" and _is_scheduled(events, source):
            by_source[source].append(
                "the source always comes at the same times since start, so it cannot be told "
                "from the trend"
            )
    notes = []
    for (source, target), row in zip(
        np.argwhere(model.candidates(types)), table.itertuples(), strict=True
    ):
        own = list(by_source[source])
        if row.probability > 0.5:
            own += of_edge(row, source, target)
        notes.append("; ".join(own))
    return notes


def _is_scheduled(events: Events, source: int) -> bool:
    """Whether nearly all of a type's events fall at times that most sequences share."""
    times, sequence = events.of_type(source)
    fresh = np.r_[True, (np.diff(times) != 0) | (np.diff(sequence) != 0)]
    moments, counts = np.unique(times[fresh], return_counts=True)
    still_observed = len(events.duration) - np.searchsorted(np.sort(events.duration), moments)
    common = counts >= 0.9 * still_observed
    return bool(
        len(events.sequences) > 1
        and counts[common].sum() >= 0.9 * counts.sum()
        and counts.max() > 1
    )


def as_text(table: pd.DataFrame, unit: str | None) -> str:
    """The gist of an edge table, for a terminal."""

    def estimate(name: str) -> list[str]:
        rows = table[with_ends(name)].to_numpy()
        return [
            f"{mid:.4g}" + (f" [{low:.4g}, {high:.4g}]" if low < high else "")
            for mid, low, high in rows
        ]

    times = [name for name in ("lag", "delay") if name in table and table[name].any()]
    edges = [
        f"{source} -> {target}"
        for source, target in zip(table["source"], table["target"], strict=True)
    ]
    columns = {
        "probability": table["probability"].map("{:.2f}".format).tolist(),
        "branching": estimate("branching"),
    }
    columns |= {name + (f" ({unit})" if unit else ""): estimate(name) for name in times}
    notes = [f"{edge}: {note}" for edge, note in zip(edges, table["note"], strict=True) if note]
    return "\n".join([pd.DataFrame(columns, index=edges).to_string(), *notes])
