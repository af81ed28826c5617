"""Tune chains from their pooled draws. Pooling gives each the proposals of a longer warm-up."""

from functools import partial

import numpy as np

from bayestpp.inference import tuning
from bayestpp.inference.births import MOST_ATTEMPT, BirthPlanner
from bayestpp.inference.chain import Chain
from bayestpp.inference.crew import Crew
from bayestpp.inference.diagnostics import Convergence
from bayestpp.inference.shift_law import first_guess, fit_guess
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.sampler.proposals import CARRIED, FITTED, PROFILED, Tuning
from bayestpp.numerics.sampler.state import BRANCHING, LAG, free_variables

_FEWEST_DRAWS = 25
_LARGE = 8000  # Effects of one type, from which on a pass is worth saving.


def stages(warmup: int) -> dict[int, int]:
    """For each sweep after which chains are tuned, the first sweep that it learns from."""
    return {
        round(end * warmup): int(start * warmup)
        for start, end in ((0.15, 0.3), (0.25, 0.6), (0.35, 1.0))
    }


def tune(
    chains: list[Chain], since: int, shortfall: Floats | float = 1.0, crew: Crew | None = None
) -> None:
    """Refit the chains' proposals to their draws from sweep ``since`` on.

    ``shortfall`` is the factor by which each ``[source, target]`` edge should mix faster.
    """
    first, crew = chains[0], crew or Crew()
    first.rebuild()  # Wherever it ran, the scans then see the same rates.
    streams, priors, types = first.streams, first.priors, len(first.priors.edge)
    history = [entry for chain in chains for entry in chain.history[since:]]
    pairs, values, baselines, shifts = map(np.concatenate, zip(*history, strict=True))
    counts = np.bincount(pairs, minlength=types * types).reshape(types, types)
    seen, free = counts / len(history), free_variables(priors)
    fit, guess = tuning.make_tuning(types), first_guess(types, streams.design)
    tally = np.sum([chain.tuning.tally for chain in chains], axis=0)
    share, effort = _weigh(tally, first.tuning)
    order, ends = np.argsort(pairs, kind="stable"), counts.cumsum().reshape(types, types)
    profiles = []
    for pair in map(tuple, np.argwhere(counts >= _FEWEST_DRAWS)):
        rows = order[ends[pair] - counts[pair] : ends[pair]]
        effects = max(chain.state.mass[pair] for chain in chains) * values[rows, BRANCHING].mean()
        tuning.fit_edge(fit, free, pair, values[rows], baselines[rows], effects)
        if first.shifts:
            fit_guess(guess, pair, first.twins, shifts[rows])
        jagged = free[LAG, *pair] and not (first.varying or first.shifts)
        if fit.fitted[pair] and jagged and share[pair] > 0.1 and seen[pair] > 0.5:
            given = fit, streams, priors, first.state, pair, values[rows]
            profiles.append(partial(tuning.profile_edge, *given))
    crew.share(profiles)
    fit.profile_share[:] *= share
    large = streams.effect_offsets[:, -1] - streams.effect_offsets[:, 0] > _LARGE
    fit.effort[:] = np.where(fit.fitted, np.maximum(effort, np.where(large, 1.2, 2.5)), 2.0)
    # With few effects a posterior is far from normal, and its proposals cost little.
    tried, accepted = tally[:, :, [FITTED, PROFILED]].sum(axis=2).transpose(2, 0, 1)
    least = np.where((seen > 0.3) & ~large, np.clip((tried + 3) / (accepted + 1), 1, 8), 1)
    fit.visits[:] = np.clip(1 if first.adapting else first.tuning.visits * shortfall, least, 12)
    tried, accepted = tally[:, :, CARRIED + FITTED].transpose(2, 0, 1)
    fit.carrying[:] = np.clip(20 * (accepted + 0.2) / (tried + 5), 0.3, 4.0)
    planner = BirthPlanner(streams, priors)
    if crew.remote:
        groups = np.array_split(np.arange(types), min(len(chains), types))
        scans = crew.map([partial(_scan, first, targets) for targets in groups])
        for targets, found in zip(groups, scans, strict=True):
            for whole, part in zip(planner.by_pair(), found, strict=True):
                whole[:, targets] = part
    else:
        columns = (priors.edge != 0) & np.eye(types, dtype=bool)[:, None]
        crew.share([partial(planner.rescan, first.state, column) for column in columns])
    planner.schedule(first.state, seen)
    log_step = np.mean([chain.tuning.log_step for chain in chains], axis=0)
    for chain in chains:
        chain.tuning = fit._replace(log_step=log_step.copy(), tally=fit.tally.copy())
        chain.births = planner.births
        if chain.shifts:
            chain.shifts.take_guess(guess)


def favour(chains: list[Chain], convergence: Convergence, seen: Floats) -> None:
    """Give more turns to what mixes slowly, and to rare edges, which otherwise linger.

    Only the frequency of each move changes, and every move leaves the posterior as it is.
    """
    edge_ess = convergence.edge_ess
    first, known = chains[0], edge_ess[np.isfinite(edge_ess)]
    slowness = np.median(known) / np.maximum(edge_ess, 1.0) if len(known) else 1.0
    visits = np.maximum(first.tuning.visits, np.minimum(slowness, 3.0))
    attempt = np.maximum(first.births.attempt, np.minimum(100 * seen, MOST_ATTEMPT))
    for chain in chains:
        chain.tuning = chain.tuning._replace(visits=visits)
        chain.births = chain.births._replace(attempt=attempt)
        if convergence.ess < 0.8 * edge_ess.min():  # A baseline is by far the slowest.
            chain.alternates = False


def _scan(chain: Chain, targets: Ints) -> list[np.ndarray]:
    """The birth proposals for the edges into some targets."""
    chain.rebuild()
    planner, edge = BirthPlanner(chain.streams, chain.priors), chain.priors.edge
    planner.rescan(chain.state, (edge != 0) & np.isin(np.arange(len(edge)), targets))
    return [part[:, targets] for part in planner.by_pair()]


def _weigh(tally: Floats, old: Tuning) -> tuple[Floats, Floats]:
    """Favour the joint proposal that was accepted more, and work harder where both did badly."""
    fitted, profiled = (
        (tally[:, :, kind, 1] + 1) / (tally[:, :, kind, 0] + 3) for kind in (FITTED, PROFILED)
    )
    profiled = np.where(old.fitted & (old.profile_share == 0), 0.0, profiled)
    share = np.minimum(profiled**3 / (profiled**3 + fitted**3), 0.9)
    return share, np.minimum(0.6 / np.maximum(fitted, profiled), 3.0)
