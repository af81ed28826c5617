"""Drops the dynamic weights, and then the higher orders, unless the data call for them.

Their priors shrink them only so far. What is left fits noise, and can cancel along the observed
histories while it changes the effect of one more event by a quarter.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize

from bayestpp.inference.mocha.rescan import kernel_parts, rescan
from bayestpp.inference.mocha.training import Trainer
from bayestpp.inference.ranks import Ranks
from bayestpp.models.mocha.network import Form
from bayestpp.models.truncated import as_array
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.mocha.intensity import counts_by_order, view
from bayestpp.numerics.mocha.passes import block_size

# What a part must gain beyond its price: nats, and nats for each event, since with enough events
# it would gain from any flaw in the kernels.
_CLEAR_EVIDENCE, _SHARE = 8.0, 0.002
_LEAST_MASS = 1e-3


class _Terms(NamedTuple):
    """Parts of one target's rate."""

    rate: np.ndarray
    """``[term, effect]``."""
    mass: Floats


def drop_unsupported(trainer: Trainer) -> None:
    """Go on with static weights if they do as well, and in that case perhaps with one order."""
    dynamic, orders = trainer.form
    if dynamic:
        price = (trainer.chain.given.price * (trainer.guide.probability > 0.5)).sum(axis=0)
        fitted, static = _scores(trainer, ("fitted",), ("first", "higher"))
        if _is_clear(fitted - static - price, trainer.counts):
            return
        trainer.form = Form(False, orders)
        trainer.refresh(flips=True)
        if rescan(trainer, trainer.guide.probability < 0.5):  # Edges now cost less.
            trainer.refresh(flips=True)
    if orders > 1:
        every, first = _scores(trainer, ("first", "higher"), ("first",))
        if not _is_clear(every - first - 1, trainer.counts):
            trainer.form = Form(False, 1)
            trainer.refresh(flips=True)


def _is_clear(evidence: Floats, counts: np.ndarray) -> bool:
    """For any one target, or for all together."""
    surplus = evidence - _SHARE * counts
    return bool(max(surplus.max(), surplus.sum()) > _CLEAR_EVIDENCE)


def _scores(trainer: Trainer, *models: tuple[str, ...]) -> Floats:
    """The ``[model, target]`` best log-likelihood from the background and some named terms."""
    chain, scores = trainer.chain, []
    for target, bounds in enumerate(chain.streams.effect_offsets[:, [0, -1]]):
        own = slice(*bounds)
        terms, ties = _terms(trainer, target, own), chain.streams.effect_weight[own]
        chosen = ([terms[name] for name in ("background", *names)] for names in models)
        joined = (_Terms._make(map(np.concatenate, zip(*each, strict=True))) for each in chosen)
        scores.append([_best_score(each, ties, trainer.ranks) for each in joined])
    return np.transpose(scores)


@torch.no_grad()
def _terms(trainer: Trainer, target: int, own: slice) -> dict[str, _Terms]:
    """The background; each edge as fitted; its first order's static parts; the higher orders."""
    chain, timeline, dynamics = trainer.chain, trainer.timeline, trainer.dynamics()
    parents, rows = np.flatnonzero(trainer.guide.probability[:, target] > 0.5), trainer.effects[own]
    mixture = dynamics.mixture[parents, target]
    factors = dynamics.order_factors()[:, parents, target, None]
    parts = as_array(dynamics.mixture[0, :1])
    if trainer.model().kernel != "paper":
        parts = kernel_parts(trainer)[0]
    first = np.empty((len(parents), len(parts), len(rows)), np.float32)
    higher, size = np.zeros((len(parents), len(rows))), block_size(dynamics)
    for start in range(0, len(rows) if len(parents) else 0, size):
        run = slice(start, start + size)
        kind = dynamics.indices(timeline.type[rows[run]])
        seen = view(dynamics, timeline, trainer.memory, timeline.events.take(rows[run]), kind)
        counts = torch.stack(counts_by_order(trainer.memory, seen))[:, parents] / dynamics.unit
        first[..., run] = (dynamics.tensor(parts) @ counts[0].transpose(1, 2)).relu().cpu()
        by_order = (counts @ mixture[..., None])[..., 0].relu() * seen.weight[parents]
        higher[:, run] = (by_order * factors)[1:].sum(0).cpu()
    weighed, plain = trainer.first_order[:, 0][:, parents, target]
    mass, strength = chain.given.mass[parents, target], chain.strength[parents, target]
    rest = mass - (weighed * as_array(mixture)).sum(axis=1)
    by_part = (plain @ parts.T).ravel()
    exposure = trainer.ranks.total(chain.state.exposure[[target]])
    return {
        "background": _Terms(chain.state.background[None, own], exposure),
        "fitted": _Terms(chain.given.rate[parents, own], mass),
        "first": _Terms(first.reshape(len(by_part), len(rows)), by_part),
        "higher": _Terms(strength[None] @ higher, strength[None] @ rest),
    }


def _best_score(terms: _Terms, ties: Floats, ranks: Ranks) -> float:
    """The highest log-likelihood of a sum of the terms, with no negative factor."""
    kept, count = terms.mass > _LEAST_MASS, ranks.total(ties.sum())
    if not (count and kept.any()):
        return 0.0
    rate = terms.rate[kept] * (count / terms.mass[kept])[:, None]

    def loss(root: Floats) -> tuple[float, Floats]:
        """In the roots of the terms' shares of the events, which curve about equally."""
        total = root**2 @ rate + 1e-300
        sums = ranks.total(np.append(rate @ (ties / total), ties @ np.log(total))) / count
        return root @ root - sums[-1], 2 * root * (1 - sums[:-1])

    start, options = np.full(len(rate), len(rate) ** -0.5), {"ftol": 1e-7, "maxiter": 100}
    return -count * optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).fun
