"""The mode of MOCHA's strengths and baselines, given its networks and a graph."""

import numpy as np
import torch
from torch import Tensor

from bayestpp.inference.draws import Arrays
from bayestpp.inference.mocha.training import Trainer
from bayestpp.models.priors import double
from bayestpp.models.truncated import as_array
from bayestpp.numerics.likelihood import background_rates
from bayestpp.numerics.mocha.penalties import cyclicity
from bayestpp.numerics.streams import with_rhythm


def climb(trainer: Trainer, point: Arrays) -> Arrays:
    """The mode in the guide's unconstrained space, with the rest of ``point`` held."""
    chain, guide, model = trainer.chain, trainer.guide, trainer.model()
    level = np.array(point.get("level", chain.state.level.T).T, np.float64, order="C")
    streams = with_rhythm(chain.streams, point.get("rhythm"))
    background = background_rates(streams, level, point.get("trend", chain.state.trend))
    rate, mass, weights = map(torch.from_numpy, chain.given[:3])
    target, edge = trainer.timeline.type[trainer.effects], double(point["edge"])
    shape, exposure = double(background.background), double(background.background_integral.sum(1))
    names = [name for name in ("baseline", "branching") if name in guide.links]
    fixed = guide.centre()

    def loss() -> Tensor:
        optimiser.zero_grad()
        values, total = dict(fixed), double(0.0)
        for name in names:
            link, free = guide.links[name], guide.loc[name]
            values[name] = link(free)
            prior = guide.priors[name].log_prob(values[name])
            total = total - (prior + link.log_abs_det_jacobian(free, values[name])).sum()
        baseline, strength = values["baseline"], values["branching"] * edge
        rates = baseline[target] * shape + (strength[:, target] * rate).sum(0)
        total = total - torch.from_numpy(chain.streams.effect_weight) @ rates.log()
        total = total + (baseline * exposure).sum() + (strength * mass).sum()
        total = total + model.sparsity * (weights * strength).mean(0).sum()
        total = total + model.acyclicity * cyclicity(weights * strength).mean()
        total.backward()
        return total

    if names:
        optimiser = torch.optim.LBFGS(
            [guide.loc[name] for name in names], max_iter=100, line_search_fn="strong_wolfe"
        )
        optimiser.step(loss)
    return {name: as_array(guide.centre()[name]) for name in ("baseline", "branching")}
