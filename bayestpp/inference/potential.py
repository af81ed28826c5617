"""The model's log density over one unconstrained vector, for a given graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import biject_to, transforms

from bayestpp.data import Events
from bayestpp.inference import sites
from bayestpp.inference.draws import Arrays
from bayestpp.models import program
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.priors import scalar_law
from bayestpp.models.shared_sites import Sites


class Potential(Messenger):
    """Runs the model with its sites at ``values``, apart from the entries that ``free`` marks.

    Those come from a position, through each site's own bijection. The density is that of the
    model's trace, so every prior is obeyed. Positions count from ``values``, in units of the
    spread of some ``nearby`` draws, or of a site's ``least_spread`` if that is more.
    """

    def __init__(
        self,
        model: DelayedHawkes,
        events: Events,
        values: Arrays,
        free: Arrays,
        nearby: Sequence[Arrays],
        least_spread: Arrays | None = None,
    ) -> None:
        self._program = partial(program.run, model, events, Sites(model.priors_for(events), events))
        self._free = {name: torch.from_numpy(mask) for name, mask in free.items() if mask.any()}
        self._log_slopes: dict[str, Tensor] = {}
        positions = torch.stack([self._locate(draw) for draw in (*nearby, values)])
        self._origin = positions[-1]
        spread = (positions - positions.median(dim=0).values).abs().median(dim=0).values
        self._scale = 1.5 * torch.where(spread > 0, spread, 0.01)
        if least_spread and self._free:
            least = [least_spread.get(name, 0.0 * free[name])[free[name]] for name in self._free]
            self._scale = self._scale.maximum(torch.from_numpy(np.concatenate(least)))
        self.start = torch.zeros_like(self._origin)

    def log_density(self, position: Tensor, jacobian_of: tuple[str, ...] | None = None) -> Tensor:
        """The joint log density at a position, with the Jacobians of some sites or of all."""
        trace = self._run(position)
        slopes = [
            slope
            for name, slope in self._log_slopes.items()
            if jacobian_of is None or name in jacobian_of
        ]
        return torch.as_tensor(trace.log_prob_sum() + sum(slopes))

    def values(self, position: Tensor) -> Arrays:
        """Every site's value at a position, derived ones too."""
        with torch.no_grad():
            found = sites.sample_sites(self._run(position))
        return {name: site["value"].numpy() for name, site in found.items()}

    def _locate(self, values: Arrays) -> Tensor:
        """Hold the sites at ``values``, and return their free entries on the real line."""
        self._values = {
            name: torch.as_tensor(value, dtype=torch.float64) for name, value in values.items()
        }
        self._position: dict[str, Tensor] = {}
        self._run()
        return torch.cat([self._position[name] for name in self._free] or [torch.zeros(0)])

    def _run(self, position: Tensor | None = None) -> poutine.Trace:
        if position is not None:
            sizes = [int(mask.sum()) for mask in self._free.values()]
            self._position = dict(
                zip(self._free, (self._origin + self._scale * position).split(sizes), strict=True)
            )
        return poutine.trace(self(self._program)).get_trace()

    def _pyro_sample(self, msg: Any) -> None:
        name = msg["name"]
        if name not in self._values:
            return
        value = msg["value"] = self._values[name]
        if name not in self._free:
            return
        law, mask = scalar_law(msg["fn"]), self._free[name]
        transform = biject_to(law.support)
        if name == "own_level":  # In units of their spread, levels close to 1 make no funnel.
            transform = transforms.ComposeTransform(
                [transforms.AffineTransform(0.0, law.concentration.rsqrt()), transform]
            )
        real = transform.inv(value).detach()
        real = real.masked_scatter(mask, self._position.setdefault(name, real[mask]))
        msg["value"] = torch.where(mask, transform(real), value)
        self._log_slopes[name] = transform.log_abs_det_jacobian(real, msg["value"])[mask].sum()


def free_entries(values: Arrays, edge: np.ndarray) -> Arrays:
    """Mark every continuous entry, except those of edges that do not exist."""
    return {
        name: sites.over(edge, value).copy()
        if sites.is_by_pair(name)
        else np.ones(value.shape, dtype=bool)
        for name, value in values.items()
        if name != "edge"
    }
