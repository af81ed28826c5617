"""A quick point estimate: the posterior's mode on its likeliest graph."""

from typing import Any

import numpy as np
import torch
from scipy import optimize

from bayestpp.data import Events
from bayestpp.inference import mcmc, sites, starts
from bayestpp.inference.births import MOST_ATTEMPT, BirthPlanner
from bayestpp.inference.draws import Arrays, Draws, complete, stack
from bayestpp.inference.potential import Potential, free_entries
from bayestpp.inference.recorder import Recorder
from bayestpp.inference.run import Run
from bayestpp.inference.threads import one_thread
from bayestpp.inference.variational.svi import run_svi
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.process import has_jumps
from bayestpp.numerics.density_table import HIGH, LOG_DENSITY, LOW, look_up
from bayestpp.numerics.profile import lag_profile
from bayestpp.numerics.sampler.state import (
    BASELINE,
    BRANCHING,
    DECAY,
    LAG,
    State,
    onset_width,
    rate_without,
)

_SWEEPS = 40
_OPTIMISED = ("baseline", "branching", "decay", "lag", "lag_shift", "onset_share", "onset_width")


def run_map(model: DelayedHawkes, events: Events, run: Run, *, steps: int = 100) -> Draws:
    """Find the graph with a short chain, then climb to the mode of the baselines and edges.

    The trend and the levels stay at the chain's means: their joint mode is a degenerate one, with
    every spread at zero.
    """
    if model.lags == "sequence":  # The joint mode would have every sequence's lag the same.
        return run_svi(model, events, run, steps=3 * steps, draws=None)
    (recorder,) = mcmc.start_chains(model, events, run.seed, chains=1)
    chain, visited = recorder.chain, []
    starts.start(chain)
    for _ in range(_SWEEPS):
        # An edge dies only as often as its birth is tried, so a rare one would outstay the chain.
        chain.births.attempt[chain.state.edge] = MOST_ATTEMPT
        chain.step()
        visited.append((chain.state.edge.copy(), sites.site_values(chain, recorder.latent)))
    edges, draws = zip(*visited[_SWEEPS // 2 :], strict=True)
    edge = np.mean(edges, axis=0) > 0.5
    # So short a chain can keep an unlikely edge by chance, so a scan must not speak against it.
    planner = BirthPlanner(chain.streams, chain.priors)
    planner.rescan(chain.state, edge)
    edge &= planner.log_odds(chain.state) > -1
    values = {
        name: _typical(name, np.array([draw[name] for draw in draws]), np.array(edges))
        for name in draws[0]
    }
    if "edge" in values:
        values["edge"] = edge.astype(np.float64)
    free = {name: mask for name, mask in free_entries(values, edge).items() if name in _OPTIMISED}
    if model.lag_by:  # Where the likelihood has jumps, the chain's values stand.
        source, target = np.ogrid[: len(edge), : len(edge)]
        widths = np.asarray(onset_width(chain.priors, np.moveaxis(chain.state.values, -1, 0)))
        for name in {"lag", "lag_shift"} & set(free):
            free[name][has_jumps(events.resolution, source, target, widths)] = False
    elif "lag" in free:
        _profile_sharp_lags(recorder, values["lag"], free["lag"])
    with one_thread():
        potential = Potential(model, events, values, free, draws[::2], _spreads(chain.state))
        found = potential.values(_climb(potential, steps))
    posterior: Arrays = {
        name: found[name] for name in sites.posterior_values(chain, recorder.names)
    }
    levels = {"level": found["level"].astype(np.float32)} if "level" in found else {}
    return Draws(complete(stack([[posterior]]), model), stack([[levels]]))


def _spreads(state: State) -> Arrays:
    """In logs, about those of the posterior. So short a chain often understates them."""
    by_edge = 1 / np.sqrt(2 + state.mass * state.values[..., BRANCHING])
    by_type = 1 / np.sqrt(2 + state.exposure * state.values[0, :, BASELINE])
    return {"baseline": 1.2 * by_type, "branching": 1.5 * by_edge, "decay": 2.5 * by_edge}


def _typical(name: str, draws: np.ndarray, exists: np.ndarray) -> np.ndarray:
    if sites.is_by_pair(name):  # The last value that the edge had while it existed.
        last = len(draws) - 1 - exists[::-1].argmax(axis=0)
        return np.take_along_axis(draws, sites.over(last, draws[0])[None], axis=0)[0]
    return np.asarray(draws.mean(axis=0))


def _profile_sharp_lags(recorder: Recorder, lags: np.ndarray, free: np.ndarray) -> None:
    """Move each lag whose likelihood has jumps to the peak of its profile, and hold it there."""
    streams, priors, state = recorder.chain.streams, recorder.chain.priors, recorder.chain.state
    for source, target in np.argwhere(free):
        values = state.values[source, target]
        if not has_jumps(streams.tick, source, target, onset_width(priors, values)):
            continue
        free[source, target], row = False, priors.row[LAG, source, target]
        low, high = priors.tables.frame[row, [LOW, HIGH]]
        rest = rate_without(streams, state, source, target)
        for reach in np.array([0.2, 0.01]) / values[DECAY] if state.edge[source, target] else ():
            grid = np.linspace(
                max(lags[source, target] - reach, low), min(lags[source, target] + reach, high), 258
            )[1:-1]
            gain = lag_profile(
                streams,
                source,
                target,
                values[BRANCHING],
                values[DECAY],
                0.0,
                rest,
                grid,
                by_sequence=False,
            )
            lags[source, target] = grid[
                (gain[0] + look_up(priors.tables, LOG_DENSITY, row, grid)).argmax()
            ]


def _climb(potential: Potential, steps: int) -> torch.Tensor:
    """L-BFGS within a box, which keeps a mode at zero from being chased for ever.

    Positions are in about the posterior's deviations, so it stops within a hundredth of one.
    """
    start = potential.start.numpy()
    if not len(start):
        return potential.start

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        position = torch.tensor(point, requires_grad=True)
        # The density of an onset's width is unbounded at zero, but that of its log is not.
        value = -potential.log_density(position, jacobian_of=("onset_share", "onset_width"))
        return value.item(), torch.autograd.grad(value, position)[0].numpy()

    bounds: Any = np.column_stack([start - 15, start + 15])
    options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-11, "gtol": 1e-2}
    return torch.from_numpy(
        optimize.minimize(
            loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
    )
