"""Pyro's NUTS on a known graph."""

import numpy as np
import torch
from pyro.infer import MCMC, NUTS

from bayestpp.data import Events
from bayestpp.inference import mcmc, sites
from bayestpp.inference.diagnostics import check_convergence
from bayestpp.inference.draws import Arrays, Draws, complete, stack, with_sequence_lags
from bayestpp.inference.potential import Potential, free_entries
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.process import SHARP_LAG_MESSAGE, has_jumps
from bayestpp.numerics.sampler.edge_moves import update_inclusion
from bayestpp.numerics.sampler.state import LAG, free_variables, onset_width

_START_SWEEPS = 40


def run_nuts(
    model: DelayedHawkes,
    events: Events,
    seed: np.random.SeedSequence,
    progress: bool,
    *,
    chains: int = 2,
    warmup: int = 300,
    draws: int = 500,
) -> Draws:
    """Sample with NUTS. A lag has many modes, so each chain starts after a few exact sweeps."""
    if model.graph is None:
        raise ValueError(
            "method='nuts' needs graph=, because a gradient cannot switch an edge on or off. "
            "Give the known (source, target) pairs, or use method='mcmc'."
        )
    recorders = mcmc.start_chains(model, events, seed, chains)
    _refuse_jumps(recorders[0], events)
    mcmc.warm_up(recorders, _START_SWEEPS, 1, lambda: None)
    posterior, levels, lags, stats = zip(
        *(_run_chain(model, events, recorder, warmup, draws, progress) for recorder in recorders),
        strict=True,
    )
    whole = complete(stack(list(posterior)), model)
    kept = np.arange(0, draws, _stride(draws))
    return Draws(
        posterior=whole,
        by_sequence=with_sequence_lags(
            stack(list(levels)), list(lags), whole, kept, model, events, recorders[0].chain.rng
        ),
        kept=kept,
        sample_stats=stack(list(stats)),
        convergence=check_convergence(whole, events.types),
    )


def _refuse_jumps(recorder: mcmc.Recorder, events: Events) -> None:
    priors, state = recorder.chain.priors, recorder.chain.state
    source, target = np.nonzero(
        (priors.edge == 1) & (free_variables(priors)[LAG] | recorder.chain.varying)
    )
    width = np.array([onset_width(priors, values) for values in state.values[source, target]])
    if has_jumps(events.resolution, source, target, width).any():
        raise ValueError(f"method='nuts' cannot fit this model. {SHARP_LAG_MESSAGE}")


def _stride(draws: int) -> int:
    return max(draws // 100, 1)


def _run_chain(
    model: DelayedHawkes,
    events: Events,
    recorder: mcmc.Recorder,
    warmup: int,
    draws: int,
    progress: bool,
) -> tuple[list[Arrays], list[Arrays], list[dict], list[Arrays]]:
    chain = recorder.chain
    nearby = []
    for _ in range(_START_SWEEPS):
        chain.step()
        nearby.append(sites.site_values(chain, recorder.latent))
    start = nearby.pop()
    free = free_entries(start, chain.state.edge)
    potential = Potential(model, events, start, free, nearby)

    if not len(potential.start):
        raise ValueError(
            "method='nuts' has nothing to sample, since the priors fix every variable."
        )

    def energy(params: dict[str, torch.Tensor]) -> torch.Tensor:
        try:
            return -potential.log_density(params["position"])
        except ValueError:  # A step so long that a value rounds onto its support's edge.
            return params["position"].sum() * 0 + torch.inf

    kernel = NUTS(potential_fn=energy, max_tree_depth=7)
    sampler = MCMC(
        kernel, draws, warmup, {"position": potential.start}, disable_progbar=not progress
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(chain.rng.integers(2**62)))
        sampler.run()
    diverging = np.isin(np.arange(draws), sampler.diagnostics()["divergences"]["chain 0"])
    posterior, levels, lags = [], [], []
    pairs = [tuple(pair) for pair in np.argwhere(chain.state.edge).tolist()]
    for position in sampler.get_samples()["position"]:
        values = potential.values(position)
        update_inclusion(
            chain.rng, chain.priors, chain.state
        )  # Prior draws where there is no edge.
        absent = sites.posterior_values(chain, recorder.names)
        by_pair = {
            name: np.where(sites.over(chain.state.edge, value), values[name], value)
            for name, value in absent.items()
            if sites.is_by_pair(name)
        }
        posterior.append({name: values[name] for name in absent} | by_pair)
        levels.append({"level": values["level"].astype(np.float32)} if "level" in values else {})
        lags.append(dict(zip(pairs, values.get("sequence_lag", np.empty(0)).T, strict=False)))
    return (
        posterior,
        levels[:: _stride(draws)],
        lags[:: _stride(draws)],
        [{"diverging": flag} for flag in diverging],
    )
