"""Run several chains of the exact sampler side by side, until they have converged."""

import copy
import math
import os

import numpy as np
import torch
from pyro import poutine

from bayestpp.data import Events
from bayestpp.inference import sites, starts
from bayestpp.inference.carried import Marks
from bayestpp.inference.chain import Chain
from bayestpp.inference.crew import Crew
from bayestpp.inference.diagnostics import MIN_ESS, Convergence, check_convergence, watched_pairs
from bayestpp.inference.draws import Draws, complete, with_sequence_lags
from bayestpp.inference.recorder import Recorder, collect, common_length
from bayestpp.inference.run import Run
from bayestpp.inference.warmup import favour, stages, tune
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.numerics.twins import find_twins

_TRIAL_DRAWS, MOST_DRAWS = 100, 4000
_PAIR_DRAWS = 40_000_000  # Pairs times draws, to which chains are lengthened: about 2 GB.
_POOR_EFFICIENCY = 0.1  # Effective draws per draw.
# From this many events on, warm-up is shorter and hopeless chains are not lengthened.
_COSTLY = 30_000


def start_chains(
    model: DelayedHawkes, events: Events, seed: np.random.SeedSequence, chains: int
) -> list[Recorder]:
    """Read the model's priors once, and start chains from dispersed points."""
    with torch.random.fork_rng(devices=[]):
        trace = poutine.trace(model).get_trace(events)
    streams, found = sites.process_of(trace).streams(), sites.sample_sites(trace)
    priors, twins = sites.read_priors(trace), find_twins(streams, 0.5)
    laws = {name: site["fn"] for name, site in found.items() if not site["is_observed"]}
    return [
        Recorder(Chain(streams, priors, twins, np.random.default_rng(own)), list(found), laws)
        for own in seed.spawn(chains)
    ]


def warm_up(
    recorders: list[Recorder], warmup: int, crew: Crew | None = None, marks: Marks | None = None
) -> None:
    """Start the chains, run and tune them in stages, then freeze their tuning.

    ``marks.tuned`` is the sweep of the last tuning, or -1 before the start.
    """
    crew, marks = crew or Crew(), marks or Marks(tuned=-1)
    chains = [recorder.chain for recorder in recorders]
    if marks.tuned < 0:
        # On large data, finding a mode costs as much as many sweeps, so only two chains do it.
        leaders = chains[:2] if len(chains[0].streams.effect_time) > 3 * _COSTLY else chains
        crew.apply(starts.start, leaders)
        for index in range(len(leaders), len(chains)):
            starts.start_like(chains[index], leaders[index % 2])
        for chain in chains:
            starts.scatter(chain)
        marks.tuned = 0
    for end, since in stages(warmup).items():
        if end > max(since, marks.tuned):
            crew.advance(recorders, end)
            tune(chains, since, crew=crew)
            marks.tuned = end
    for chain in chains:
        chain.adapting = False


def run_mcmc(
    model: DelayedHawkes,
    events: Events,
    run: Run,
    *,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    threads: int | None = None,
) -> Draws:
    """Sample the posterior. Without ``draws``, chains are lengthened until they converge."""
    recorders = start_chains(model, events, run.seed, chains)
    for index, recorder in enumerate(recorders):
        run.keep(f"chain {index}", recorder)
    costly = len(events) > _COSTLY
    warmup = (100 if costly else 250) if warmup is None else warmup
    retunings = 0 if draws else 2 if costly else 4
    marks = run.keep(
        "marks", Marks(tuned=-1, warmup=warmup, length=draws or _TRIAL_DRAWS, retunings=retunings)
    )
    most = min(MOST_DRAWS, max(_PAIR_DRAWS // (chains * len(events.types) ** 2), 4 * _TRIAL_DRAWS))
    earlier = recorders
    try:
        with Crew(run, threads or min(chains, os.cpu_count() or 1)) as crew:
            crew.plan(recorders, marks.warmup + marks.length)
            warm_up(recorders, warmup, crew, marks)
            while True:
                for recorder in () if marks.retunings else recorders:
                    recorder.chain.forget()
                crew.plan(recorders, marks.warmup + marks.length)
                crew.advance(recorders, marks.warmup + marks.length)
                convergence, seen = _diagnose(model, events, recorders)
                # The margin allows for the small differences between estimators of the ESS.
                if draws or (convergence.converged and convergence.ess > 1.1 * MIN_ESS):
                    break
                efficiency = np.maximum(convergence.edge_ess, 1.0) / (chains * marks.length)
                if efficiency.min() < _POOR_EFFICIENCY and marks.retunings:
                    earlier = list(map(copy.copy, recorders))
                    _retune(recorders, efficiency, crew, marks)
                elif _lengthen(marks, convergence, costly, most):
                    favour([recorder.chain for recorder in recorders], convergence, seen)
                else:
                    break
    except KeyboardInterrupt:
        recorders = max(recorders, earlier, key=common_length)
        if not common_length(recorders):
            raise
        run.wind_up()
        return finish(model, events, recorders)
    run.interrupts.answer()  # The draws are complete, and Ctrl-C must not lose them now.
    return finish(model, events, recorders, convergence)


def finish(
    model: DelayedHawkes,
    events: Events,
    recorders: list[Recorder],
    convergence: Convergence | None = None,
) -> Draws:
    """The chains' draws as an engine's result."""
    values, stats, levels, lags, kept = collect(recorders)
    posterior, rng = complete(values, model), recorders[0].chain.rng
    return Draws(
        posterior=posterior,
        by_sequence=with_sequence_lags(levels, lags, posterior, kept, model, events, rng),
        kept=kept,
        sample_stats=stats,
        convergence=convergence or check_convergence(posterior, events.types),
    )


def _diagnose(
    model: DelayedHawkes, events: Events, recorders: list[Recorder]
) -> tuple[Convergence, np.ndarray]:
    """The chains' convergence, and each edge's share of the draws.

    The many pairs that have no edge are not copied.
    """
    chains = [recorder.draws for recorder in recorders]
    edge = np.array([[draw["edge"] for draw in chain] for chain in chains])
    pairs = watched_pairs(edge)
    places = {
        name: tuple(pairs) for name in chains[0][0] if name == "edge" or sites.is_by_pair(name)
    }
    values = {
        name: np.array([[draw[name][place] for draw in chain] for chain in chains])
        for name, place in (places | {"baseline": ()}).items()
    }
    return check_convergence(complete(values, model), events.types, pairs), edge.mean(axis=(0, 1))


def _retune(recorders: list[Recorder], efficiency: np.ndarray, crew: Crew, marks: Marks) -> None:
    """Make the draws so far warm-up, and give slow edges more turns."""
    shortfall = np.clip(2 * _POOR_EFFICIENCY / efficiency, 1.0, 2.0)
    tune([recorder.chain for recorder in recorders], marks.warmup // 2, shortfall, crew)
    for recorder in recorders:
        recorder.clear()
    marks.warmup += marks.length
    marks.length = min(2 * marks.length, 4 * _TRIAL_DRAWS)
    marks.retunings -= 1


def _lengthen(marks: Marks, convergence: Convergence, costly: bool, most: int) -> bool:
    """Ask for more draws, up to the ``most``, and return whether that is worth while."""
    length = marks.length
    # R-hat reaches its bound only at about twice the least ESS.
    hopeless = costly and convergence.ess * most / length < 2 * MIN_ESS
    if length >= most or (hopeless and length >= 4 * _TRIAL_DRAWS):
        return False
    marks.length = min(max(math.ceil(1.1 * length / 25) * 25, length + 50, 3 * _TRIAL_DRAWS), most)
    return True
