"""Where a guide starts. A lag has many modes, and gradients find only the nearest."""

from typing import Any, NamedTuple

import numpy as np
from pyro import poutine

from bayestpp.data import Events
from bayestpp.inference import mcmc, sites, starts, warmup
from bayestpp.inference.chain import Chain
from bayestpp.inference.draws import Arrays
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.priors import scalar_law
from bayestpp.numerics.sampler.state import BRANCHING

_SWEEPS, _KEPT = 70, 40


class Start(NamedTuple):
    """The end of a short chain, which has found the edges through their lag profiles."""

    chain: Chain
    priors: dict[str, Any]
    """The laws of the population's latent sites."""
    values: Arrays
    """A typical value of each of the population's sites, fixed ones too; the walks in logs."""
    draws: Arrays
    """The last few values; NaN while an edge is off."""
    share: np.ndarray
    """``[source, target]``: how often the edge was on."""
    effects: np.ndarray
    """``[source, target]``: the edge's expected number of effects."""
    exposure: np.ndarray
    """By type, the integral of the background's shape."""
    rate: np.ndarray
    """Each type's mean rate."""


def find_start(model: DelayedHawkes, events: Events, seed: np.random.SeedSequence) -> Start:
    """Run a short chain of the exact sampler."""
    with poutine.block():
        (recorder,) = mcmc.start_chains(model, events, seed, chains=1)
    chain, names = (
        recorder.chain,
        [name for name in recorder.names if name in (*sites.VARIABLES, *sites.FURTHER)],
    )
    if "onset_share" in names:
        names.remove("onset_width")
    visited = []
    starts.start(chain)
    for _ in range(_SWEEPS):
        chain.step()
        if chain.sweeps == _SWEEPS - _KEPT + 5:
            warmup.tune([chain], since=8)
        state = chain.state
        values = sites.site_values(chain, names) | {
            "effects": state.mass * state.values[..., BRANCHING]
        }
        if chain.rhythms:
            values["rhythm"] = np.log(chain.rhythms.heights + 1e-300)
        visited.append(values | {"edge": state.edge.copy(), "trend": np.log(state.trend + 1e-300)})
    chain.forget()
    draws = {name: np.array([values[name] for values in visited[-_KEPT:]]) for name in visited[0]}
    edge = draws.pop("edge")
    share = edge.mean(axis=0)
    for name in [*filter(sites.is_by_pair, names), "effects"]:
        draws[name] = np.where(sites.over(edge | (share == 0), draws[name]), draws[name], np.nan)
    values = {name: np.array(np.nanmedian(rows, axis=0)) for name, rows in draws.items()}
    priors = {name: scalar_law(recorder.laws[name]) for name in names if name in recorder.latent}
    # The data say nothing of a source that never occurs, so its edges must keep their prior.
    silent = events.offsets[:, -1] == events.offsets[:, 0]
    share[silent] = np.maximum(share[silent], 0.25 * (chain.priors.edge[silent] != 0))
    rate, exposure = (1 + events.counts) / (events.exposure or 1.0), chain.state.exposure.copy()
    return Start(chain, priors, values, draws, share, values.pop("effects"), exposure, rate)
