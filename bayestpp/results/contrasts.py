"""How an edge's lag and delay differ between groups, between periods, and along numbers."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayestpp.data.labels import listing, locate
from bayestpp.inference.draws import Arrays, found_pairs
from bayestpp.models.lag_by import Covariate, coding
from bayestpp.numerics.compiled import Floats
from bayestpp.results.edge_table import given_edge, interval_shares, with_ends

_NAMES = ("source", "target", "covariate", "level", "reference", "probability")
_SUMMARISED = (
    "lag_ratio",
    "lag_difference",
    "delay_ratio",
    "delay_difference",
    "lag",
    "reference_lag",
    "delay",
    "reference_delay",
)


def contrast_table(
    posterior: Arrays,
    lag_by: tuple[Covariate, ...],
    types: tuple,
    interval: float,
    reference: Mapping[Hashable, Any],
) -> pd.DataFrame:
    """See `HawkesFit.contrasts`."""
    shares, rows = interval_shares(interval), []
    contrasts = list(_contrasts(lag_by, reference))
    for pair in found_pairs(posterior):
        typical, decay, shift = (
            given_edge(posterior, name, pair) for name in ("lag", "decay", "lag_shift")
        )
        for names, weights in contrasts:
            lags = typical * np.exp(weights @ shift.T)
            delays = lags + 1 / decay
            changes = [x for own, other in (lags, delays) for x in (own / other, own - other)]
            summary = np.quantile([*changes, *lags, *delays], shares, axis=1).T.ravel()
            longer = (lags[0] > lags[1]).mean()
            rows.append((types[pair[0]], types[pair[1]], *names, longer, *summary))
    return pd.DataFrame(rows, columns=[*_NAMES, *with_ends(*_SUMMARISED)])


def _contrasts(
    lag_by: tuple[Covariate, ...], reference: Mapping[Hashable, Any]
) -> Iterator[tuple[tuple, Floats]]:
    """Each contrast's labels, and the ``[level or reference, shift]`` weights of its two sides."""
    choosable = [entry.name for entry in lag_by if entry.kind != "number"]
    if not isinstance(reference, Mapping) or not set(reference) <= set(choosable):
        raise ValueError(
            f"reference must be a dict from names of groups or periods to one level each. The "
            f"names are {listing(choosable) or 'none'}; got {reference!r}."
        )
    covariate = coding(lag_by).covariate
    for index, entry in enumerate(lag_by):
        labels, own = entry.labels, np.eye(len(covariate))[covariate == index]
        if entry.kind == "number":
            mean, deviation = entry.levels
            yield (entry.name, mean + deviation, mean), np.array([own[0], 0 * own[0]])
            continue
        (base,) = locate([reference.get(entry.name, labels[0])], labels)
        if base < 0:
            raise ValueError(
                f"reference: {entry.name!r} has no level {reference[entry.name]!r}. Its levels are "
                f"{listing(labels)}."
            )
        for level in np.delete(np.arange(len(labels)), base):
            yield (entry.name, labels[level], labels[base]), own[[level, base]]
