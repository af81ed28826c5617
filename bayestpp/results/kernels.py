"""Each edge's kernel: the rate that one cause adds to the target, by the time since the cause."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.integrate import cumulative_trapezoid
from scipy.special import ndtr

from bayestpp import limits
from bayestpp.data.labels import as_index
from bayestpp.inference.draws import Arrays, Pair, spaced
from bayestpp.inference.mocha.scores import mean_dynamics
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.lag_laws import population_law
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.models.mocha.network import DELAY_SITES
from bayestpp.models.model import Model
from bayestpp.models.priors import double
from bayestpp.models.truncated import as_array
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.kernel_curves import averaged_kernels
from bayestpp.numerics.mocha.intensity import Dynamics
from bayestpp.numerics.mocha.kernels import PaperKernel, delayed_mixture
from bayestpp.results.edge_table import given_edge, interval_shares

_DRAWS, _TIMES = 200, 200
_LAG_SHARES = ndtr(np.linspace(-4.5, 4.5, 73))  # They bound the cells of a population's lags.


def kernel_table(
    model: Model, posterior: Arrays, types: tuple, pairs: list[Pair], at: Any, interval: float
) -> pd.DataFrame:
    """See `Fit.kernels`. Each of the ``pairs`` must be an edge of some draw."""
    shares, times = interval_shares(interval)[1:], _checked_times(at)
    if times is not None:
        limits.check_values(len(times) * max(_DRAWS, 6 * len(pairs)), "Ask for fewer times.")
    dynamics = mean_dynamics(model, posterior) if isinstance(model, Mocha) else None
    parts = [np.empty((4, 0))]
    for pair in pairs:
        draws = _kernel_draws(posterior, pair)
        if isinstance(model, DelayedHawkes):
            time, density = _hawkes_densities(model, draws, times)
        else:
            assert dynamics is not None
            time, density = _mocha_densities(dynamics, pair, draws, times)
        curves = draws["branching"][:, None] * density
        parts.append(np.vstack([time, curves.mean(axis=0), np.quantile(curves, shares, axis=0)]))
    ends = np.array(pairs, int).reshape(-1, 2).repeat([x.shape[1] for x in parts[1:]] or 0, axis=0)
    table = pd.DataFrame(
        np.hstack(parts).T, columns=["time", "kernel", "kernel_low", "kernel_high"]
    )
    table.insert(0, "source", as_index(types)[ends[:, 0]])
    table.insert(1, "target", as_index(types)[ends[:, 1]])
    return table


def _checked_times(at: Any) -> Floats | None:
    if at is None:
        return None
    times = np.atleast_1d(at)
    numbers = times.ndim == 1 and times.size and times.dtype.kind in "iuf"
    if not (numbers and ((times >= 0) & (times < np.inf)).all()):
        raise ValueError(f"at must be times since the cause, as numbers from 0; got {at!r}.")
    return times.astype(np.float64)


def _kernel_draws(posterior: Arrays, pair: Pair) -> Arrays:
    """Some of the draws that have an edge, of the variables that shape its kernel."""
    kept = spaced(len(given_edge(posterior, "edge", pair)), _DRAWS)
    names = "branching", "decay", "lag", "onset_width", "untruncated_lag", "untruncated_lag_sd"
    return {
        name: given_edge(posterior, name, pair)[kept].astype(np.float64)
        for name in (*names, *DELAY_SITES)
        if name in posterior
    }


def _hawkes_densities(
    model: DelayedHawkes, draws: Arrays, time: Floats | None
) -> tuple[Floats, Floats]:
    decay = draws["decay"]
    width = draws.get("onset_width", 0 * decay)
    bounds, mass = draws["lag"][:, None].repeat(2, axis=1), np.ones(1)
    first = last = draws["lag"]
    if model.lags == "sequence":
        centre, spread = (draws[x][:, None] for x in ("untruncated_lag", "untruncated_lag_sd"))
        law = population_law(model.lag_family, centre, spread, model.max_lag or 0.0)
        bounds, mass = as_array(law.icdf(double(_LAG_SHARES))), np.diff(_LAG_SHARES)
        first, last = as_array(law.icdf(double([1e-4, 0.99]))).T
    if time is None:
        start, end = max((first - width / 2).min(), 0), np.median(last + width / 2 + 6 / decay)
        # A sharp onset needs a point just before it, or its jump would be drawn as a slope.
        time = np.unique(np.r_[0, start * (1 - 1e-9), np.linspace(start, end, _TIMES)])
    return time, averaged_kernels(time, decay, width, bounds, mass / mass.sum())


def _mocha_densities(
    dynamics: Dynamics, pair: Pair, draws: Arrays, time: Floats | None
) -> tuple[Floats, Floats]:
    kernel, unit = dynamics.kernel, dynamics.unit
    if isinstance(kernel, PaperKernel):
        time = np.linspace(0, kernel.support * unit, _TIMES) if time is None else time
        return time, as_array(kernel.curve(dynamics.tensor(time / unit)) / kernel.area()) / unit
    rates, mixture = as_array(kernel.rates) / unit, as_array(dynamics.mixture[pair][None]) / unit
    if "peak" in draws:
        shapes = (torch.from_numpy(draws[name]) for name in DELAY_SITES)
        mixture = as_array(delayed_mixture(double(rates), *shapes))

    def densities(at: Floats) -> Floats:
        return np.maximum(mixture @ np.exp(-np.outer(rates, at)), 0)

    if time is None:
        wide = np.geomspace(0.01 / rates.max(), 10 / rates.min(), 1000)
        area = cumulative_trapezoid(densities(wide).mean(axis=0), wide, initial=0)
        time = np.interp(0.98 * area[-1], area, wide) * np.linspace(0, 1, _TIMES) ** 2
    return time, densities(time)
