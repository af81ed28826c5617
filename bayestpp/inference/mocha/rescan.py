"""A second look at absent edges, on every time scale.

An edge whose gate has closed gets no gradient, so its kernel stays like the others'. One that acts
far more slowly or quickly than they do would never be found again.
"""

import numpy as np
import torch
from scipy import special

from bayestpp.inference.mocha.training import Trainer
from bayestpp.models.truncated import as_array
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.mocha.intensity import view
from bayestpp.numerics.mocha.kernels import peaked_densities
from bayestpp.numerics.mocha.passes import block_size
from bayestpp.numerics.mocha.scorers import by_pair

_TRIED_EFFECTS = (3.0, 12.0, 48.0, 192.0)
_LEAST_MASS = 0.1  # Causes whose effects the clock could show.
_PROMISING = 5.0  # Nats.


@torch.no_grad()
def _gains(trainer: Trainer, densities: Floats) -> Floats:
    """The ``[source, target, density]`` gain in nats from an edge with each of some kernels."""
    dynamics = trainer.dynamics()
    timeline = trainer.timeline
    chain = trainer.chain
    rows = trainer.effects
    kind = timeline.type[rows]
    rate = chain.baseline[kind] * chain.state.background
    rate += np.einsum("ue,ue->e", chain.strength[:, kind], chain.given.rate)
    per_effect = 1 / dynamics.tensor(trainer.first_order[0, 0] @ densities.T).clamp(min=_LEAST_MASS)
    gains = per_effect.new_zeros(len(_TRIED_EFFECTS), *per_effect.shape)
    for start in range(0, len(rows), size := block_size(dynamics)):
        run = slice(start, start + size)
        target = dynamics.indices(kind[run])
        ties = dynamics.tensor(chain.streams.effect_weight[run])
        seen = view(dynamics, timeline, trainer.memory, timeline.events.take(rows[run]), target)
        scale = seen.weight / dynamics.tensor(rate[run] * dynamics.unit)
        kernels = (seen.counts @ dynamics.tensor(densities).T).relu()
        share = kernels * scale[..., None] * per_effect[:, target]
        for gain, effects in zip(gains, _TRIED_EFFECTS, strict=True):
            gain.index_add_(1, target, (effects * share).log1p() * ties[:, None])
    total = trainer.ranks.total(as_array(gains))
    return (total - np.reshape(_TRIED_EFFECTS, (-1, 1, 1, 1))).max(axis=0)


def kernel_parts(trainer: Trainer) -> tuple[Floats, Floats]:
    """``[density, rate]`` factors of the densities that a kernel mixes, and their means."""
    rates = trainer.scales.rates
    return peaked_densities(rates) if trainer.model().lags else (np.diag(rates), 1 / rates)


def rescan(trainer: Trainer, pairs: np.ndarray) -> bool:
    """Move the promising ``pairs``' kernels to their best time scale. Return whether any moved."""
    model, weights, guide = trainer.model(), trainer.weights, trainer.guide
    if model.kernel == "paper":
        return False
    densities, means = kernel_parts(trainer)
    gains = _gains(trainer, densities)
    moved = trainer.allowed & pairs & (gains.max(axis=-1) > _PROMISING)
    if model.lags:
        best = trainer.scales.unit * means[gains.argmax(axis=-1)]
        guide.move("delay_centre", np.where(moved, best, as_array(guide.centre()["delay_centre"])))
    else:
        # A soft choice, which leaves every rate some weight to learn from.
        tempered = gains / np.sqrt(gains.max(axis=-1, keepdims=True).clip(min=1))
        logits = np.log(special.softmax(tempered, axis=-1) + 0.003)
        start = logits - 2 * as_array(by_pair(weights.named(True), "decay"))
        old = weights.fixed["decay_start"]
        old.copy_(torch.from_numpy(np.where(moved[..., None], start, as_array(old))))
    return bool(moved.any())
