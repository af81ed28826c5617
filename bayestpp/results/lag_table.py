"""Each sequence's lags, as a table and as densities."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import xarray as xr

from bayestpp.data import Events
from bayestpp.data.labels import as_index
from bayestpp.inference.draws import Arrays, Draws, Pair, found_pairs, spaced
from bayestpp.inference.lag_posterior import lag_masses
from bayestpp.inference.scores import model_streams
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.lag_laws import GridLags, population_law
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.pairs import count_pairs
from bayestpp.numerics.shifts import lag_factors
from bayestpp.numerics.streams import period_source
from bayestpp.results.edge_table import given_edge, interval_shares
from bayestpp.results.inference_data import coordinate

CELLS, COLUMNS = 200, 8  # For each sequence and edge: in its density, and in the table.
_TAIL = 1e-5


class LagPosterior(NamedTuple):
    """Lags of the edges found, as probabilities of cells."""

    pairs: list[Pair]
    bounds: Floats
    """``[pair, cell + 1]``."""
    mass: Floats
    """``[sequence, pair, cell]``, with one sequence for all if they cannot differ."""
    population: Floats
    """``[pair, cell]``: the law for a sequence of which nothing is known."""
    informing: np.ndarray
    """``[sequence, pair]`` counts of cause-effect pairs."""
    own: np.ndarray
    """``[sequence, pair]``: whether the sequence's events bear on a lag of its own."""


def _factors(model: DelayedHawkes, events: Events, posterior: Arrays, pair: Pair) -> Floats:
    """``[draw, sequence]`` factors on an edge's lag, or just 1, for the draws of `_thinned`."""
    if not model.lag_by:
        return np.ones((1, 1))
    streams, shift = (
        model_streams(model, events),
        _thinned(given_edge(posterior, "lag_shift", pair)),
    )
    factors, periods = lag_factors(streams.design, shift), streams.design.periods
    if len(periods):
        rows = period_source(streams, pair[0], np.arange(len(periods)))
        causes = np.diff(streams.cause_count[streams.cause_offsets[rows]])
        factors *= np.exp(shift[:, periods] @ (causes / causes.sum(axis=0).clip(min=1)))
    return factors


def _thinned(draws: Floats) -> Floats:
    return draws[:: 1 + len(draws) // 500]


def _shared_masses(lags: Floats, bounds: Floats) -> Floats:
    """``[sequence, cell]`` probabilities, from ``[draw, sequence]`` lags."""
    cell = np.searchsorted(bounds[1:-1], lags) + CELLS * np.arange(lags.shape[1])
    return np.bincount(cell.ravel(), minlength=CELLS * lags.shape[1]).reshape(-1, CELLS) / len(lags)


def _population_lags(
    model: DelayedHawkes, posterior: Arrays, pair: Pair, factors: Floats
) -> tuple[Floats, Floats]:
    """Cell bounds that span an edge's lags, and the population's probability in each cell."""
    if model.lags != "sequence":
        lags = given_edge(posterior, "lag", pair)
        lags = _thinned(lags)[:, None] * factors if model.lag_by else lags
        margin = 1e-9 * (model.max_lag or 1.0)
        counts, bounds = np.histogram(
            lags, CELLS, (max(lags.min() - margin, 0), lags.max() + margin)
        )
        return bounds, counts / counts.sum()
    lag, sd = (
        _thinned(given_edge(posterior, name, pair))[:, None]
        for name in ("untruncated_lag", "untruncated_lag_sd")
    )
    law = population_law(model.lag_family, lag, sd, model.max_lag or 0.0)
    low, high = law.icdf(torch.tensor([_TAIL, 1 - _TAIL], dtype=torch.float64)).numpy().T
    low, high = low * factors.min(axis=1), high * factors.max(axis=1)
    bounds = np.linspace(np.quantile(low, 0.01), np.quantile(high, 0.99), CELLS + 1)
    # Each draw stands for one sequence, in turn.
    draw = np.arange(len(factors))
    own = factors[draw, np.resize(spaced(factors.shape[1], len(draw)), len(draw)), None]
    below = law.cdf(torch.from_numpy(bounds[1:-1] / own).clamp(max=law.max_lag)).mean(0).numpy()
    return bounds, np.diff(below, prepend=0.0, append=1.0)


def infer_lags(model: DelayedHawkes, events: Events, draws: Draws, exact: bool) -> LagPosterior:
    """The lags of any sequences: by exact moves, or by the encoder alone."""
    posterior = draws.posterior
    pairs = found_pairs(draws.posterior)
    sequences = len(events.sequences)
    bounds, population = np.empty((len(pairs), CELLS + 1)), np.empty((len(pairs), CELLS))
    informing = np.empty((sequences, len(pairs)), np.int64)
    has_cause = np.empty((sequences, len(pairs)), bool)
    differ = model.lags == "sequence" or model.lag_by
    mass = np.empty((sequences if differ else 1, len(pairs), CELLS))
    for column, pair in enumerate(pairs):
        factors = _factors(model, events, posterior, pair)
        bounds[column], population[column] = _population_lags(model, posterior, pair, factors)
        mass[:, column] = population[column]
        if model.lag_by and model.lags != "sequence":
            lags = _thinned(given_edge(posterior, "lag", pair))[:, None] * factors
            mass[:, column] = _shared_masses(lags, bounds[column])
        first, last = np.searchsorted(population[column].cumsum(), [0.005, 0.995])
        low, high = bounds[column, first], bounds[column, last + 1]
        reach = 3 / np.median(given_edge(posterior, "decay", pair))
        informing[:, column] = count_pairs(
            model_streams(model, events),
            *pair,
            low - events.resolution[pair[1]],
            high + reach + events.resolution[pair[0]],
        )
        has_cause[:, column] = np.diff(events.offsets[pair[0]]) > 0
    if model.lags == "sequence" and pairs:
        if exact:
            own = lag_masses(model, events, posterior, dict(zip(pairs, bounds, strict=True)))
        else:
            assert draws.encoder is not None
            own = draws.encoder.lag_masses(events, dict(zip(pairs, bounds, strict=True)))
        told = has_cause[..., None] | bool(model.lag_by)
        mass = np.where(told, np.stack([own[pair] for pair in pairs], axis=1), mass)
    return LagPosterior(
        pairs, bounds, mass, population, informing, has_cause & (model.lags == "sequence")
    )


def as_table(lags: LagPosterior, events: Events, interval: float) -> pd.DataFrame:
    """One row per sequence and edge."""
    shares, (sequences, pairs) = interval_shares(interval), lags.informing.shape
    source, target = np.array(lags.pairs, dtype=int).reshape(-1, 2).T
    values = np.empty((3, sequences, pairs))
    if pairs:
        law = GridLags(torch.from_numpy(lags.bounds), torch.from_numpy(lags.mass).log())
        values[0] = law.mean.numpy()
        values[1:] = law.icdf(torch.tensor(shares[1:], dtype=torch.float64)[:, None, None]).numpy()
    labels = as_index(events.types)
    return pd.DataFrame(
        {
            "sequence": events.sequences.repeat(pairs),
            "source": labels[np.tile(source, sequences)],
            "target": labels[np.tile(target, sequences)],
            "lag": values[0].ravel(),
            "lag_low": values[1].ravel(),
            "lag_high": values[2].ravel(),
            "pairs": lags.informing.ravel(),
            "population": ~lags.own.ravel(),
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
        np.broadcast_to(lags.mass, (*lags.own.shape, CELLS)) / widths,
        coordinates,
        ("sequence", "pair", "point"),
        "density",
        {"unit": events.unit or ""},
    )
