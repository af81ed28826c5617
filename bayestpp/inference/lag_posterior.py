"""Each sequence's lags and levels, given a posterior over the population."""

from collections.abc import Iterator

import numpy as np

from bayestpp.data import Events
from bayestpp.inference.draws import Arrays, Pair, each_draw
from bayestpp.inference.local import LocalChain
from bayestpp.inference.scores import model_streams
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.shifts import lag_factors

_BURN_IN = 10
_LEAST_SWEEPS = 100


def follow_draws(
    model: DelayedHawkes, events: Events, draws: list[Arrays], rng: np.random.Generator
) -> Iterator[tuple[LocalChain, dict[Pair, Floats]]]:
    """Sweep the sequences' own variables once for each draw, after a burn-in.

    Yields the chain, and what its sweep returned.
    """
    family = model.lag_family if model.lags == "sequence" else None
    chain = LocalChain(
        model_streams(model, events), family, model.max_lag or 0.0, "level_sd" in draws[0], rng
    )
    return follow_chain(chain, draws)


def follow_chain(
    chain: LocalChain, draws: list[Arrays]
) -> Iterator[tuple[LocalChain, dict[Pair, Floats]]]:
    """`follow_draws`, for a given chain."""
    for index, draw in enumerate([draws[0]] * _BURN_IN + draws):
        chain.hold(draw)
        grids = chain.sweep()
        if index >= _BURN_IN:
            yield chain, grids


def lag_masses(
    model: DelayedHawkes, events: Events, posterior: Arrays, bounds: dict[Pair, Floats]
) -> dict[Pair, Floats]:
    """For each pair, the ``[sequence, cell]`` probability of the lag, given the edge."""
    sequences = len(events.sequences)
    sweeps = int(np.clip(1e7 / (1 + len(events)), _LEAST_SWEEPS, 4 * _LEAST_SWEEPS))
    draws = list(each_draw(posterior, sweeps))
    masses = {pair: np.zeros((sequences, len(ends) - 1)) for pair, ends in bounds.items()}
    for chain, grids in follow_draws(
        model, events, draws * (sweeps // len(draws)), np.random.default_rng(0)
    ):
        for pair in grids.keys() & bounds.keys():
            (points, chances, _), mass = grids[pair], masses[pair]
            if model.lag_by:
                points = (
                    points * lag_factors(chain.streams.design, chain.state.shift[pair])[:, None]
                )
            cell = (
                np.searchsorted(bounds[pair][1:-1], points)
                + mass.shape[1] * np.arange(sequences)[:, None]
            )
            mass += np.bincount(cell.ravel(), chances.ravel(), mass.size).reshape(mass.shape)
    return {pair: mass / mass.sum(axis=1, keepdims=True) for pair, mass in masses.items()}
