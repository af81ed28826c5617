"""The variational law of MOCHA's gates, strengths, baselines and delays."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import biject_to

from bayestpp.models.mocha.network import DELAY_SITES
from bayestpp.models.priors import Distribution, double
from bayestpp.models.truncated import as_array, bounds
from bayestpp.numerics.compiled import Floats

_FIRST_SPREAD = 0.1


class MochaGuide:
    """Bernoulli gates, and normal laws for the rest, each in an unconstrained space.

    Given a closed gate, the edge's variables follow their priors and so cost nothing. With
    ``point``, the guide is its centre alone, which makes SVI find a mode.
    """

    CARRIED = ("probability", "loc", "log_scale")

    def __init__(self, priors: Mapping[str, Distribution], types: int, point: bool) -> None:
        self.point, self.probability = point, np.ones((types, types))
        self.priors = {
            name: priors[name].expand((types,) if name == "baseline" else (types, types))
            for name in ("baseline", "branching", *DELAY_SITES)
            if name in priors
        }
        self.links = {
            name: biject_to(law.support)
            for name, law in self.priors.items()
            if not isinstance(law, dist.Delta)
        }
        self.loc, self.log_scale = {}, {}
        for name, link in self.links.items():
            law = self.priors[name]
            mean = law.mean.double().expand(law.batch_shape)
            self.loc[name] = link.inv(mean).nan_to_num(0.0, 0.0, 0.0).clone().requires_grad_()
            self.log_scale[name] = torch.full_like(mean, np.log(_FIRST_SPREAD), requires_grad=True)

    def parameters(self) -> list[Tensor]:
        """What a gradient moves."""
        return [*self.loc.values(), *self.log_scale.values()]

    def _draw(self, name: str, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Values, and their log densities up to a constant."""
        link, log_scale = self.links[name], self.log_scale[name]
        free = self.loc[name] + log_scale.exp() * noise * (not self.point)
        value = link(free)
        log_density = -link.log_abs_det_jacobian(free, value)
        if not self.point:
            log_density = log_density - log_scale - (noise**2 + np.log(2 * np.pi)) / 2
        return value, log_density

    def __call__(self, rng: np.random.Generator, known: bool) -> None:
        """Run the guide's sites. A ``known`` graph has no site for its gates."""
        chance = self.probability
        edge = torch.from_numpy(chance > (0.5 if self.point else rng.random(chance.shape)))
        if not known:
            log_chance = np.log(np.where(edge.numpy(), chance, 1 - chance)).sum() * (not self.point)
            pyro.sample("edge", dist.Delta(edge.double(), double(log_chance), event_dim=2))
        for name, loc in self.loc.items():
            value, log_density = self._draw(name, torch.from_numpy(rng.standard_normal(loc.shape)))
            if name != "baseline":
                log_density = log_density.where(edge, self.priors[name].log_prob(value))
            pyro.sample(name, dist.Delta(value, log_density.sum(), event_dim=value.dim()))

    @torch.no_grad()
    def centre(self) -> dict[str, Tensor]:
        """Each variable's median."""
        return {
            name: self.links[name](self.loc[name]) if name in self.links else law.v
            for name, law in self.priors.items()
        }

    @torch.no_grad()
    def move(self, name: str, centre: Floats, relative_spread: Floats | None = None) -> None:
        """Put a positive variable's median, and if given its spread, here."""
        if name in self.links:
            low, high = bounds(self.priors[name])
            inside = np.clip(centre, low * (1 + 1e-6) + 1e-300, high * (1 - 1e-6))
            self.loc[name].copy_(self.links[name].inv(double(inside)))
            if relative_spread is not None:
                self.log_scale[name].copy_(double(np.log(relative_spread)))

    @torch.no_grad()
    def sample(
        self, rng: np.random.Generator, shape: tuple[int, ...], names: Iterable[str]
    ) -> dict[str, Floats]:
        """Draws of some variables, with a leading ``shape``."""
        centre = self.centre()
        return {
            name: as_array(self._draw(name, torch.from_numpy(rng.standard_normal(size)))[0])
            if name in self.links
            else np.broadcast_to(as_array(centre[name]), size).copy()
            for name in names
            for size in [(*shape, *centre[name].shape)]
        }

    @torch.no_grad()
    def delay_prices(self, rng: np.random.Generator) -> Floats:
        """What each edge's delay costs in evidence, against the likelihood at its centre."""
        total = np.zeros(self.probability.shape)
        names = [name for name in DELAY_SITES if name in self.links]
        if self.point:  # With no spread to go by, a nat for each parameter.
            return total + len(names)
        for name in names:
            value, log_density = self._draw(name, torch.from_numpy(rng.standard_normal((64, 1, 1))))
            divergence = as_array((log_density - self.priors[name].log_prob(value)).mean(0)).clip(
                min=0
            )
            total += divergence + divergence.clip(max=0.5)
        return total
