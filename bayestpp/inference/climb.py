"""Bring a starting chain's edges near their mode by gradient, far faster than random steps."""

import numpy as np
from scipy import optimize

from bayestpp.inference.chain import Position
from bayestpp.inference.interrupts import check_stop
from bayestpp.numerics import likelihood
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.density_table import LOG_DENSITY, look_up
from bayestpp.numerics.sampler.state import (
    BASELINE,
    BRANCHING,
    DECAY,
    LAG,
    ONSET,
    onset_width,
    prior_range,
)

_VARIABLES = [BRANCHING, DECAY, LAG, ONSET]  # In the order of the likelihood's gradient.
_LONGEST_STEP = 2.5  # In logs.


def climb(chain: Position, smooth: bool, evaluations: int) -> None:
    """Maximise the density of the logs of the baselines and of the edges' shared values.

    Onsets move only where a clock makes the likelihood smooth, or if ``smooth`` says that all are
    wide.
    """
    streams, priors, state = chain.streams, chain.priors, chain.state
    source, target = (index.copy() for index in np.nonzero(state.edge))
    if not len(source):
        return
    types = np.arange(len(state.edge))
    index = (
        np.r_[np.tile(source, 4), 0 * types],
        np.r_[np.tile(target, 4), types],
        np.r_[np.repeat(_VARIABLES, len(source)), 0 * types + BASELINE],
    )
    start = state.values[index]
    rows = priors.row[index[2], index[0], index[1]]
    split = 4 * len(source)
    low, high = prior_range(priors, rows)
    onset_moves = smooth | (streams.tick[source] + streams.tick[target] > 0)
    free = (
        np.r_[np.ones(2 * len(source), bool), onset_moves, onset_moves, types >= 0]
        & (low < high)
        & (start > 0)
    )
    branching, decay, lag, _ = start[:split].reshape(4, -1)
    spread = 2 / np.sqrt(1 + state.mass[source, target] * branching)
    unit = np.r_[
        spread,
        2 * spread,
        spread / np.maximum(decay * lag, 0.5),
        2 * spread,
        2 / np.sqrt(1 + start[split:] * state.exposure),
    ][free]

    def values_at(position: Floats) -> Floats:
        values = start.copy()
        values[free] *= np.exp(unit * position)
        return values

    def loss(position: Floats) -> tuple[float, Floats]:
        check_stop()
        state.values[index] = values = values_at(position)
        own = np.ascontiguousarray(state.values[source, target].T)
        width = np.asarray(onset_width(priors, own))
        edges = likelihood.Edges(
            source, target, own[BRANCHING], own[DECAY], own[LAG, :, None].copy(), width
        )
        edges = likelihood.shifted(streams, edges, state.shift[source, target])
        total, gradient = likelihood.log_likelihood_and_gradient(
            streams, edges, values[split:, None] * state.level, state.trend
        )
        gradient.edges[2] *= edges.lag
        slopes = gradient.edges.sum(axis=2).reshape(4, -1, len(source)).sum(axis=1)
        slopes[[0, 1, 3]] *= [own[BRANCHING], own[DECAY], width]
        slopes[2] += slopes[3] * priors.relative_onset
        below, prior, above = look_up(
            priors.tables, LOG_DENSITY, rows[free], values[free] * np.exp([[-1e-9], [0.0], [1e-9]])
        )
        slope = (
            np.r_[slopes.ravel(), gradient.background.sum(axis=1)][free]
            + np.nan_to_num((above - below) / 2e-9, posinf=0, neginf=0)
            + 1
        )
        return -(total.sum() + prior.sum() + unit @ position), -unit * slope

    if free.any():
        room = np.log(np.array([low, high])[:, free] / start[free])
        bounds = (
            np.array([np.clip(room[0], -_LONGEST_STEP, 0), np.clip(room[1], 0, _LONGEST_STEP)])
            / unit
        )
        options = {"maxfun": evaluations, "maxiter": evaluations, "gtol": 0.3}
        found = optimize.minimize(
            loss, np.zeros(len(unit)), jac=True, method="L-BFGS-B", bounds=bounds.T, options=options
        ).x
        state.values[index] = values_at(found)
    chain.place_all()
