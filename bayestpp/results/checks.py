"""The tables of residuals, rates and predictive checks."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from bayestpp.data import Events
from bayestpp.data.labels import as_index
from bayestpp.inference.mocha.scores import effect_rows
from bayestpp.inference.scores import model_streams
from bayestpp.models.model import Model
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.prediction.excess import clearest_excess
from bayestpp.numerics.ragged import cells_of
from bayestpp.prediction import replicas, residuals
from bayestpp.prediction.outlook import Particles, in_parts
from bayestpp.results.inference_data import coordinate
from bayestpp.results.moments import Grid


def residual_table(particles: Particles, events: Events, seed: int | None) -> pd.DataFrame:
    """See `Fit.residuals`."""

    def work(part: Events, positions: Ints, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        time, rate, ends = residuals.rescale(particles.following(part.unsplit), part.opens, rng)
        return time[part.order], rate[part.order], ends

    reached, rates, ends = zip(*in_parts(events, work, seed), strict=True)
    kept = events.scored[events.order]
    kind, sequence = (index[events.order][kept] for index in cells_of(events.offsets))
    # With the sequences laid end to end, no window's end cuts a gap short.
    lengths = np.concatenate(ends, axis=1)
    time = np.concatenate(reached)[kept] + (lengths.cumsum(axis=1) - lengths)[kind, sequence]
    order, gaps = np.lexsort((time, kind)), np.empty(len(time))
    first = np.diff(kind[order], prepend=-1) > 0
    gaps[order] = np.where(first, time[order], np.diff(time[order], prepend=0.0)).clip(min=0)
    table = events.to_frame().assign(rate=np.concatenate(rates))[kept]
    return table.assign(residual=gaps).rename_axis("event")


def tests_by_type(table: pd.DataFrame, events: Events, model: Model) -> pd.DataFrame:
    """See `Fit.residual_tests`."""
    labels, rows, positions = as_index(events.types), [], events.order[table.index]
    streams, rate = model_streams(model, events), np.empty(len(events))
    rate[positions], kinds = table["rate"] + 1e-300, cells_of(events.offsets)[0][positions]
    rate = rate[effect_rows(events)]
    for kind in np.flatnonzero(~events.exogenous).tolist():
        own = table["residual"].to_numpy()[kinds == kind]
        gaps = (own.mean(), *stats.ks_1samp(own, stats.expon.cdf)) if len(own) else (np.nan,) * 3
        source, gap, chance = clearest_excess(streams, kind, rate, model.max_lag or 1.0)
        both = np.minimum(np.fmin(gaps[2], chance) * (1 + np.isfinite(chance)), 1.0)
        rows.append((len(own), both, *gaps, labels[source] if source >= 0 else None, gap, chance))
    columns = ["events", "p_value", "mean", "distance", "distance_p"]
    columns += ["excess_after", "excess_gap", "excess_p"]
    return pd.DataFrame(rows, labels[~events.exogenous].rename("type"), columns)


def rate_arrays(
    particles: Particles, events: Events, grid: Grid, shares: list[float]
) -> xr.Dataset:
    """See `Fit.rates`."""
    times = grid.time.reshape(len(events.sequences), -1)

    def work(part: Events, positions: Ints, _rng: np.random.Generator) -> Floats:
        sequence = np.arange(len(positions)).repeat(times.shape[1])
        outlook = particles.following(part.unsplit, least=16)
        return residuals.rates_at(outlook, sequence, times[positions].ravel(), shares[1:])

    rates = np.concatenate(in_parts(events, work), axis=1)
    names, types = ("rate", "rate_low", "rate_high", "background"), coordinate(events.types)
    rates[..., events.exogenous] = np.nan
    return xr.Dataset(
        {name: grid.labelled(values, type=types) for name, values in zip(names, rates, strict=True)}
    )


def check_table(
    particles: Particles, events: Events, count: int, shares: list[float], seed: int | None
) -> pd.DataFrame:
    """See `Fit.predictive_check`."""
    rng = np.random.default_rng(seed)
    events = replicas.sample_of(events, min(particles.kind.BUDGET // 200, 25_000), rng)
    observed, drawn = replicas.replicate(particles.make(events, count), count, rng)
    # Replicas keep the spells that the observed events ended, so only their counts compare.
    observed[1:, events.ends_spell] = np.nan
    statistic, kind = np.nonzero(~np.isnan(observed) & ~events.exogenous)
    observed, drawn = observed[statistic, kind], drawn[:, statistic, kind]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        quantiles = np.nanquantile(drawn, shares, axis=0)
    tails = [side.sum(axis=0) + 1 for side in (drawn <= observed, drawn >= observed)]
    table = pd.DataFrame(
        {
            "statistic": np.array(replicas.STATISTICS)[statistic],
            "type": as_index(events.types)[kind],
            "observed": observed,
            **dict(zip(("predicted", "predicted_low", "predicted_high"), quantiles, strict=True)),
            "p_value": (2 * np.minimum(*tails) / (np.isfinite(drawn).sum(axis=0) + 1)).clip(max=1),
        }
    )
    table.attrs["sequences"] = len(events.sequences)
    return table
