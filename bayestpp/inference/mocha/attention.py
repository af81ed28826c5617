"""How much each source's recency tells a target, by taking it out of the target's attention."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from bayestpp.inference.mocha.training import Trainer
from bayestpp.models.mocha.network import ATTENTION
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha import passes
from bayestpp.numerics.mocha.intensity import (
    Dynamics,
    Memory,
    counts_by_order,
    unit_rates,
    view,
    weigh,
)
from bayestpp.numerics.mocha.passes import Sampling
from bayestpp.numerics.mocha.scorers import for_targets
from bayestpp.numerics.mocha.timeline import Moments, Timeline, piece_sizes, rows_and_gaps

_TESTED_EVENTS = 25_000
_MOST_TESTED = 10  # Of one target's sources, by the size of their weights. Each takes a pass.
# What a pair must gain: nats for each route, of which the first can overfit more; and nats for each
# of the target's events, since with enough of them any flaw in the model makes every source useful.
_CLEAR_EVIDENCE, _SHARE = (25.0, 8.0), 0.001
# The first route could also stand in for a higher order's term, so a grandparent must gain more.
_GRANDPARENT_SHARE = (0.03, 0.002)


def settle_attention(trainer: Trainer, route: int) -> None:
    """Keep one route of attention only along sure edges, or on clear evidence of its own.

    A pair that keeps it has an edge from then on, since its source informs its target.
    """
    chain, timeline, weights = trainer.chain, trainer.timeline, trainer.weights
    name = ATTENTION[route]
    if name not in weights.shapes:
        return
    others, cost = ~np.eye(len(trainer.allowed), dtype=bool), weights.costs(name)
    # A weak edge can look strong only because its weights, and this attention, have overfitted.
    parents = trainer.guide.probability.sum(axis=0) + 1e-9
    overfit = chain.given.price + weights.costs(ATTENTION).sum(axis=0) / parents
    sure = 2 * (chain.strength / chain.costs.hint) ** 2 > _CLEAR_EVIDENCE[0] + 4 * overfit
    sure |= chain.priors.edge == 1
    size = weights.attention_sizes(route)
    doubtful = size * ~sure
    tested = (doubtful > 0) & ((-doubtful).argsort(axis=0).argsort(axis=0) < _MOST_TESTED)
    sizes = piece_sizes(timeline)
    pieces = trainer.rng.permutation(len(sizes))
    pieces = pieces[: np.searchsorted(sizes[pieces].cumsum(), _TESTED_EVENTS) + 1]
    effect = np.searchsorted(trainer.effects, np.arange(len(timeline.type)), side="right") - 1
    background = chain.state.background[effect] * chain.baseline[timeline.type]

    def without(pairs: np.ndarray) -> Dynamics:
        attends = np.stack([trainer.allowed] * len(ATTENTION))
        attends[route] &= ~pairs
        return trainer.dynamics(attends)

    losses = _losses(
        without, tested, timeline, trainer.memory, background, pieces, trainer.sampling(0.7)
    )
    evidence = trainer.ranks.total(losses * len(sizes) / len(pieces)) - cost
    steps = (sure | (chain.strength > 5 * chain.costs.hint)) & others
    share = np.where(steps @ steps, _GRANDPARENT_SHARE[route], _SHARE)
    # Where no edge into the target is sure, attention may only be fitting noise.
    least = np.where(sure.any(axis=0), _CLEAR_EVIDENCE[route], max(_CLEAR_EVIDENCE))
    clear = evidence > least + share * trainer.counts
    kept = (size > 0) & (sure | clear)
    weights.close(route, ~kept)
    chain.priors.edge[kept] = chain.state.edge[kept] = trainer.guide.probability[kept] = 1


@torch.no_grad()
def _losses(
    without: Callable[[np.ndarray], Dynamics],
    pairs: np.ndarray,
    timeline: Timeline,
    memory: Memory,
    background: Floats,
    pieces: Ints,
    sampling: Sampling,
) -> Floats:
    """The nats that some pieces lose without each of the marked ``[source, target]`` pairs.

    The messages are held, so targets are independent, and one trial drops a source from each.
    The strengths are then adjusted, so that a source gets no credit for a constant.
    """
    if not pairs.any():
        return np.zeros(pairs.shape)
    turn = np.where(pairs, pairs.cumsum(axis=0), -1)
    trials = [without(turn == index) for index in range(turn.max(initial=0) + 1)]
    whole, types = trials[0], len(pairs)
    rows, gaps = rows_and_gaps(timeline, pieces)
    rows = rows[timeline.scored[rows]]

    def each_trial(moments: Moments, target: Tensor | None = None) -> Iterator[Tensor]:
        seen = view(whole._replace(scorer=None), timeline, memory, moments)
        plain = unit_rates(whole, counts_by_order(memory, seen), whole.strength[..., None]).relu()
        return (weigh(trial, seen.recency, target) * for_targets(plain, target) for trial in trials)

    size, kind = passes.block_size(whole), timeline.type[rows]
    rates = np.empty((len(trials), types, len(rows)), np.float32)
    for start in range(0, len(rows), size):
        run = slice(start, start + size)
        parts = each_trial(timeline.events.take(rows[run]), whole.indices(kind[run]))
        rates[..., run] = torch.stack(list(parts)).cpu() / whole.unit
    mass = np.zeros((len(trials), types, types))
    for moments, weight, *_ in passes.sample_gaps(whole, timeline, gaps, sampling):
        mass += torch.stack([(own * weight).sum(-1) for own in each_trial(moments)]).cpu().numpy()
    losses = np.zeros(pairs.shape)
    for target in np.flatnonzero(pairs.any(axis=0)):
        own, count = kind == target, pairs[:, target].sum() + 1
        scores = _refitted(rates[:count, :, own], mass[:count, :, target], background[rows[own]])
        losses[pairs[:, target], target] = scores[0] - scores[1:]
    return losses


def _refitted(rates: np.ndarray, mass: Floats, background: Floats) -> Floats:
    """Each trial's log-likelihood, after some steps of EM on a factor for each source."""
    factor = np.ones(mass.shape)
    for _ in range(12):
        total = np.einsum("tu,tue->te", factor, rates) + background
        score = np.log(total).sum(axis=1) - (factor * mass).sum(axis=1)
        factor *= np.einsum("te,tue->tu", 1 / total, rates) / mass.clip(min=1e-30)
    return score
