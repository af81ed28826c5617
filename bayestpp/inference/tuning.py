"""Fit the proposals of an edge that exists to its draws so far."""

import numpy as np

from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.density_table import CDF, HIGH, LOW, look_up
from bayestpp.numerics.profile import lag_profile
from bayestpp.numerics.sampler import proposals
from bayestpp.numerics.sampler.proposals import PROFILE_LAGS, PROFILE_ONSETS, Tuning
from bayestpp.numerics.sampler.state import (
    BASELINE,
    BRANCHING,
    DECAY,
    EDGE_VARIABLES,
    LAG,
    ONSET,
    Priors,
    State,
    onset_width,
    rate_without,
)
from bayestpp.numerics.streams import Streams


def make_tuning(types: int) -> Tuning:
    """Tuning that knows nothing yet."""
    pair = (types, types)
    return Tuning(
        fitted=np.zeros(pair, np.bool_),
        mean=np.zeros((*pair, EDGE_VARIABLES)),
        factor=np.zeros((*pair, EDGE_VARIABLES, EDGE_VARIABLES)),
        shear=np.zeros(pair),
        profile_share=np.zeros(pair),
        lag_bounds=np.zeros((*pair, PROFILE_LAGS + 1)),
        onset_bounds=np.zeros((*pair, PROFILE_ONSETS + 1)),
        cumulative=np.zeros((*pair, PROFILE_LAGS * PROFILE_ONSETS + 1)),
        log_step=np.full((*pair, proposals.KINDS), -1.0),
        tally=np.zeros((*pair, proposals.KINDS, 2)),
        effort=np.full(pair, 2.0),
        carrying=np.ones(pair),
        visits=np.ones(pair),
    )


def fit_edge(
    tuning: Tuning,
    free: np.ndarray,
    pair: tuple[int, int],
    draws: Floats,
    baselines: Floats,
    effects: float,
) -> None:
    """Fit an edge's joint proposal to its ``[draw, variable]`` values."""
    moving = free[:EDGE_VARIABLES, *pair]
    points = np.zeros(draws.shape)
    for variable in np.flatnonzero(moving).tolist():
        points[:, variable] = [
            proposals.coordinate(variable, value)[0] for value in draws[:, variable]
        ]
    covariance = np.cov(points[:, moving], rowvar=False).reshape(moving.sum(), moving.sum())
    if not moving.any() or not (np.diag(covariance) > 1e-24 * points[0, moving] ** 2).all():
        return
    shrinkage = 8 / (8 + len(draws))
    covariance = (1 - shrinkage) * covariance + shrinkage * np.diag(np.diag(covariance))
    tuning.fitted[pair], tuning.mean[pair] = True, points.mean(axis=0)
    tuning.factor[pair][np.ix_(moving, moving)] = np.linalg.cholesky(covariance)
    # A chain that was stuck understates the spread, which even known parents would leave.
    for variable, least in ((DECAY, 1.4 * tuning.mean[pair][DECAY]), (BRANCHING, 1.1)):
        spread = max(tuning.factor[pair][variable, variable], least / np.sqrt(4 + effects))
        tuning.factor[pair][variable, variable] = spread * moving[variable]
    if moving[BRANCHING] and free[BASELINE, 0, pair[1]]:
        (variance, shared), _ = np.cov(draws[:, BRANCHING], baselines)
        tuning.shear[pair] = max(-shared / variance, 0.0)


def _warped_bounds(centre: float, scale: float, low: float, high: float, cells: int) -> Floats:
    """Cells that are finest within ``scale`` of ``centre``."""
    first, last = np.arcsinh((np.array([low, high]) - centre) / scale)
    return centre + scale * np.sinh(np.linspace(first, last, cells + 1))


def profile_edge(
    tuning: Tuning,
    streams: Streams,
    priors: Priors,
    state: State,
    pair: tuple[int, int],
    draws: Floats,
) -> None:
    """Tabulate an edge's posterior over lag and onset, with all else at typical values.

    Near a sharp onset that posterior is jagged, and no smooth proposal fits it.
    """
    values, rows = np.median(draws, axis=0), priors.row[:, *pair]
    low, high = priors.tables.frame[rows[LAG], [LOW, HIGH]]
    causes = np.ptp(streams.cause_count[streams.cause_offsets[pair[0], [0, -1]]])
    scale = max(draws[:, LAG].std(), 2 / (1 + causes * values[BRANCHING]) / values[DECAY])
    lags = _warped_bounds(
        values[LAG],
        scale,
        max(low, values[LAG] - 30 * scale),
        min(high, values[LAG] + 30 * scale),
        PROFILE_LAGS,
    )
    roots = np.sqrt(values[[ONSET, ONSET]])
    onset_mass = np.ones(1)
    if tuning.factor[pair][ONSET, ONSET] > 0:
        low, high = np.sqrt(priors.tables.frame[rows[ONSET], [LOW, HIGH]])
        centre, spread = np.sqrt(draws[:, ONSET]).mean(), np.sqrt(draws[:, ONSET]).std()
        spread = max(spread, np.sqrt(scale / (2 * values[LAG] if priors.relative_onset else 1)) / 2)
        roots = _warped_bounds(
            centre,
            2 * spread,
            max(low, centre - 12 * spread),
            min(high, centre + 12 * spread),
            PROFILE_ONSETS,
        )
        tuning.onset_bounds[pair] = roots
        onset_mass = np.diff(look_up(priors.tables, CDF, rows[ONSET], roots**2))
    rest, gains = rate_without(streams, state, *pair), []
    for root in (roots[1:] + roots[:-1]) / 2:
        values[ONSET] = root**2
        kernel = values[BRANCHING], values[DECAY], onset_width(priors, values)
        gains.append(lag_profile(streams, *pair, *kernel, rest, lags, by_sequence=False)[0])
    lag_mass = np.diff(look_up(priors.tables, CDF, rows[LAG], lags))
    weight = np.zeros(len(gains) * PROFILE_LAGS)
    for share, power in ((0.9, 1.0), (0.09, 0.4), (0.01, 0.0)):  # Flatter parts guard the tails.
        height = np.exp(power * (gains - np.max(gains)))
        part = np.cumsum((height[:, 1:] + height[:, :-1]) * np.outer(onset_mass, lag_mass))
        weight += share * part / max(part[-1], 1e-300)
    if weight[-1] > 0:
        tuning.lag_bounds[pair], tuning.cumulative[pair][1:] = lags, 1.0
        tuning.cumulative[pair][1 : len(weight) + 1] = weight / weight[-1]
        tuning.profile_share[pair] = 1.0
