"""Run several chains of the exact sampler on threads, until they have converged."""

import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from pyro import poutine
from tqdm.auto import tqdm

from bayestpp.data import Events
from bayestpp.inference import sites, starts
from bayestpp.inference.chain import Chain
from bayestpp.inference.diagnostics import MIN_ESS, check_convergence
from bayestpp.inference.draws import Arrays, Draws, Pair, complete, stack, with_sequence_lags
from bayestpp.inference.warmup import stages, tune
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.numerics.twins import find_twins

_TRIAL_DRAWS, MOST_DRAWS = 100, 4000
_POOR_EFFICIENCY = 0.1  # Effective draws per draw.
# From this many events on, warm-up is shorter and hopeless chains are not lengthened.
_COSTLY = 30_000
# Per chain, the most draws and the most numbers to keep of the sequences' own variables.
_SEQUENCE_DRAWS, _SEQUENCE_VALUES = 200, 10_000_000


class Recorder:
    """A chain with its draws. Each sequence's own variables are thinned as the draws grow."""

    def __init__(self, chain: Chain, trace: poutine.Trace) -> None:
        found = sites.sample_sites(trace)
        self.chain, self.sites, self.names = chain, found, list(found)
        self.latent = [name for name, site in found.items() if not site["is_observed"]]
        size = chain.state.level.size * (3 if chain.varying else 1)
        self._room = int(np.clip(_SEQUENCE_VALUES // size, 4, _SEQUENCE_DRAWS)) // 2 * 2
        self.clear()

    def clear(self) -> None:
        """Forget the draws so far."""
        self.draws: list[Arrays] = []
        self.stats: list[Arrays] = []
        self.levels: list[Arrays] = []
        self.lags: list[dict[Pair, np.ndarray]] = []
        self.stride = 1

    def record(self) -> None:
        """Keep the chain's current position."""
        if len(self.draws) % self.stride == 0:
            if len(self.levels) == self._room:
                self.levels = self.levels[::2]
                self.lags = self.lags[::2]
                self.stride = 2 * self.stride
            levels, lags = self.chain.own_values()
            self.levels.append(levels)
            self.lags.append(lags)
        self.draws.append(sites.posterior_values(self.chain, self.names))
        self.stats.append({"edges": self.chain.state.edge.sum()})


def start_chains(
    model: DelayedHawkes, events: Events, seed: np.random.SeedSequence, chains: int
) -> list[Recorder]:
    """Read the model's priors once, and start chains from dispersed points."""
    with torch.random.fork_rng(devices=[]):
        trace = poutine.trace(model).get_trace(events)
    streams = sites.process_of(trace).streams()
    priors, twins = sites.read_priors(trace), find_twins(streams, 0.5)
    return [
        Recorder(Chain(streams, priors, twins, np.random.default_rng(own)), trace)
        for own in seed.spawn(chains)
    ]


def advance(
    recorders: list[Recorder], sweeps: int, threads: int, tick: Callable[[], object]
) -> None:
    """Run each chain up to a number of sweeps, and record those after its warm-up."""
    stop = threading.Event()

    def run(recorder: Recorder) -> None:
        while recorder.chain.sweeps < sweeps and not stop.is_set():
            recorder.chain.step()
            if not recorder.chain.adapting:
                recorder.record()
            tick()

    with ThreadPoolExecutor(threads) as pool:
        try:
            list(pool.map(run, recorders))
        finally:  # Lets an interrupt or an error end the other chains at once.
            stop.set()


def warm_up(
    recorders: list[Recorder], warmup: int, threads: int, tick: Callable[[], object]
) -> None:
    """Start the chains, run and tune them in stages, then freeze their tuning."""
    chains = [recorder.chain for recorder in recorders]
    # On large data, finding a mode costs as much as many sweeps, so only two chains do it.
    leaders = chains[:2] if len(chains[0].streams.effect_time) > 3 * _COSTLY else chains
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(starts.start, leaders))
    for index in range(len(leaders), len(chains)):
        starts.start_like(chains[index], leaders[index % 2])
    for chain in chains:
        starts.scatter(chain)
    for end, since in stages(warmup).items():
        if end > since:
            advance(recorders, end, threads, tick)
            tune(chains, since)
    for chain in chains:
        chain.adapting = False


def run_mcmc(
    model: DelayedHawkes,
    events: Events,
    seed: np.random.SeedSequence,
    progress: bool,
    *,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    threads: int | None = None,
) -> Draws:
    """Sample the posterior. Without ``draws``, chains are lengthened until they converge."""
    recorders = start_chains(model, events, seed, chains)
    threads = threads or min(chains, os.cpu_count() or 1)
    costly = len(events) > _COSTLY
    warmup = (100 if costly else 250) if warmup is None else warmup
    length, retunings = draws or _TRIAL_DRAWS, 0
    with tqdm(desc="Sampling", unit="sweep", disable=not progress) as bar:
        bar.total = chains * (warmup + length)
        warm_up(recorders, warmup, threads, bar.update)
        while True:
            bar.total = chains * (warmup + length)
            advance(recorders, warmup + length, threads, bar.update)
            posterior = complete(stack([recorder.draws for recorder in recorders]), model)
            convergence = check_convergence(posterior, events.types)
            # The margin allows for the small differences between estimators of the ESS.
            if draws or (convergence.converged and convergence.ess > 1.1 * MIN_ESS):
                break
            efficiency = np.maximum(convergence.edge_ess, 1.0) / (chains * length)
            if efficiency.min() < _POOR_EFFICIENCY and retunings < (2 if costly else 4):
                # These draws become warm-up, and slow edges get more turns.
                shortfall = np.clip(2 * _POOR_EFFICIENCY / efficiency, 1.0, 2.0)
                tune(
                    [recorder.chain for recorder in recorders],
                    since=warmup // 2,
                    shortfall=shortfall,
                )
                for recorder in recorders:
                    recorder.clear()
                warmup = warmup + length
                length = min(2 * length, 4 * _TRIAL_DRAWS)
                retunings = retunings + 1
                continue
            # R-hat reaches its bound only at about twice the least ESS.
            hopeless = costly and convergence.ess * MOST_DRAWS / length < 2 * MIN_ESS
            if length == MOST_DRAWS or (hopeless and length >= 4 * _TRIAL_DRAWS):
                break
            length = min(
                max(math.ceil(1.1 * length / 25) * 25, length + 50, 3 * _TRIAL_DRAWS), MOST_DRAWS
            )
    kept = np.arange(0, length, recorders[0].stride)
    lags = [recorder.lags for recorder in recorders]
    levels = stack([recorder.levels for recorder in recorders])
    return Draws(
        posterior=posterior,
        by_sequence=with_sequence_lags(
            levels, lags, posterior, kept, model, events, recorders[0].chain.rng
        ),
        kept=kept,
        sample_stats=stack([recorder.stats for recorder in recorders]),
        convergence=convergence,
    )
