"""Each sequence's lags, as a table and as densities."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import xarray as xr

from bayestpp.data import Events
from bayestpp.data.labels import as_index
from bayestpp.inference.draws import Arrays, Draws, Pair, found_pairs
from bayestpp.inference.lag_posterior import lag_masses
from bayestpp.inference.scores import model_streams
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.lag_laws import GridLags, population_law
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.pairs import count_pairs
from bayestpp.results.edge_table import interval_shares
from bayestpp.results.inference_data import coordinate

CELLS = 200
_TAIL = 1e-5


class LagPosterior(NamedTuple):
    """Lags of the edges found, as probabilities of cells."""

    pairs: list[Pair]
    bounds: Floats
    """``[pair, cell + 1]``."""
    mass: Floats
    """``[sequence, pair, cell]``."""
    population: Floats
    """``[pair, cell]``: the law for a sequence of which nothing is known."""
    informing: np.ndarray
    """``[sequence, pair]`` counts of cause-effect pairs."""
    has_cause: np.ndarray


def _given_edge(posterior: Arrays, name: str, pair: Pair) -> Floats:
    return posterior[name][..., *pair][posterior["edge"][..., *pair] > 0]


def _population_lags(model: DelayedHawkes, posterior: Arrays, pair: Pair) -> tuple[Floats, Floats]:
    """Cell bounds that span an edge's lags, and the population's probability in each cell."""
    if model.lags != "sequence":
        lags = _given_edge(posterior, "lag", pair)
        margin = 1e-9 * (model.max_lag or 1.0)
        counts, bounds = np.histogram(
            lags, CELLS, (max(lags.min() - margin, 0), lags.max() + margin)
        )
        return bounds, counts / counts.sum()
    lag, sd = (
        _given_edge(posterior, name, pair)[:, None]
        for name in ("untruncated_lag", "untruncated_lag_sd")
    )
    law = population_law(
        model.lag_family,
        lag[:: 1 + len(lag) // 500],
        sd[:: 1 + len(lag) // 500],
        model.max_lag or 0.0,
    )
    low, high = law.icdf(torch.tensor([_TAIL, 1 - _TAIL], dtype=torch.float64)).numpy().T
    bounds = np.linspace(np.quantile(low, 0.01), np.quantile(high, 0.99), CELLS + 1)
    below = law.cdf(torch.from_numpy(bounds[1:-1])).mean(0).numpy()
    return bounds, np.diff(below, prepend=0.0, append=1.0)


def infer_lags(model: DelayedHawkes, events: Events, draws: Draws, exact: bool) -> LagPosterior:
    """The lags of any sequences: by exact moves, or by the encoder alone."""
    posterior = draws.posterior
    pairs = found_pairs(draws.posterior)
    sequences = len(events.sequences)
    bounds, population = np.empty((len(pairs), CELLS + 1)), np.empty((len(pairs), CELLS))
    informing = np.empty((sequences, len(pairs)), np.int64)
    has_cause = np.empty((sequences, len(pairs)), bool)
    for column, pair in enumerate(pairs):
        bounds[column], population[column] = _population_lags(model, posterior, pair)
        first, last = np.searchsorted(population[column].cumsum(), [0.005, 0.995])
        low, high = bounds[column, first], bounds[column, last + 1]
        reach = 3 / np.median(_given_edge(posterior, "decay", pair))
        informing[:, column] = count_pairs(
            model_streams(model, events),
            *pair,
            low - events.resolution[pair[1]],
            high + reach + events.resolution[pair[0]],
        )
        has_cause[:, column] = np.diff(events.offsets[pair[0]]) > 0
    mass = np.repeat(population[None], sequences, axis=0)
    if model.lags == "sequence" and pairs:
        if exact:
            own = lag_masses(model, events, posterior, dict(zip(pairs, bounds, strict=True)))
        else:
            assert draws.encoder is not None
            own = draws.encoder.lag_masses(events, dict(zip(pairs, bounds, strict=True)))
        mass = np.where(has_cause[..., None], np.stack([own[pair] for pair in pairs], axis=1), mass)
    return LagPosterior(pairs, bounds, mass, population, informing, has_cause)


def as_table(lags: LagPosterior, events: Events, interval: float) -> pd.DataFrame:
    """One row per sequence and edge."""
    shares, (sequences, pairs) = interval_shares(interval), lags.informing.shape
    source, target = np.array(lags.pairs, dtype=int).reshape(-1, 2).T
    mean = ends = np.empty((2, 0))
    if pairs:
        law = GridLags(torch.from_numpy(lags.bounds), torch.from_numpy(lags.mass).log())
        mean = law.mean.numpy()
        ends = law.icdf(torch.tensor(shares[1:], dtype=torch.float64)[:, None, None]).numpy()
    labels = as_index(events.types)
    return pd.DataFrame(
        {
            "sequence": events.sequences.repeat(pairs),
            "source": labels[np.tile(source, sequences)],
            "target": labels[np.tile(target, sequences)],
            "lag": mean.ravel(),
            "lag_low": ends[0].ravel(),
            "lag_high": ends[1].ravel(),
            "pairs": lags.informing.ravel(),
            "population": (~lags.has_cause | (lags.mass == lags.population).all(axis=-1)).ravel(),
        }
    )


def as_densities(lags: LagPosterior, events: Events) -> xr.DataArray:
    """``[sequence, pair, point]`` densities, with each pair's own ``lag`` at every point."""
    source, target = np.array(lags.pairs, dtype=int).reshape(-1, 2).T
    types, widths = coordinate(events.types), np.diff(lags.bounds)
    coordinates = {
        "sequence": coordinate(events.sequences),
        "source": ("pair", types[source]),
        "target": ("pair", types[target]),
        "lag": (("pair", "point"), lags.bounds[:, :-1] + widths / 2),
        "population": (("pair", "point"), lags.population / widths),
    }
    return xr.DataArray(
        lags.mass / widths,
        coordinates,
        ("sequence", "pair", "point"),
        "density",
        {"unit": events.unit or ""},
    )
