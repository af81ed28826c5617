"""The Pyro sites that both models have: the gates and the flexible baseline."""

import math
from collections.abc import Mapping

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import ExpandedDistribution
from torch import Tensor

from bayestpp.data import Events
from bayestpp.models import layout
from bayestpp.models.periodic import Repeat
from bayestpp.models.priors import Distribution, double
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.trend import pseudo_events, time_shares


class Sites:
    """Draws variables from ``priors``, for one resolved model and some events."""

    def __init__(self, priors: Mapping[str, Distribution], events: Events) -> None:
        self.priors, self.events, self.types = priors, events, len(events.types)
        self._terms: tuple[Floats, Floats] | None = None

    def sample(self, name: str, dims: int | tuple[int, ...]) -> Tensor:
        """A variable with one element (0), one by type (1) or by pair (2), or of a given shape."""
        law, shape = self.priors[name], (self.types,) * dims if isinstance(dims, int) else dims
        if isinstance(law, dist.Delta):
            return pyro.deterministic(name, law.v.expand(shape), event_dim=len(shape))
        # Unlike `expand`, this keeps the one law in sight, so the sampler tabulates it only once.
        law = ExpandedDistribution(law, shape) if dims == 2 else law.expand(shape)
        return pyro.sample(name, law.to_event(len(shape))).double()

    def edge(self, allowed: np.ndarray, known: bool) -> Tensor:
        """The gates of the ``allowed`` pairs, which are all open if the graph is ``known``."""
        if known:
            return pyro.deterministic("edge", double(allowed), event_dim=2)
        if "edge" in self.priors:
            chance = self.priors["edge"].probs
        else:
            chance = self.sample("inclusion", 0)[..., None, None]
        return pyro.sample("edge", dist.Bernoulli(chance * double(allowed)).to_event(2))

    def trend(self, knots: Floats) -> Tensor:
        """The baseline's ``[type, step]`` shape."""
        if len(knots) == 1:
            return torch.ones(self.types, 1, dtype=torch.float64)
        roughness = self.sample("trend_roughness", 1)
        steps = pyro.sample("trend_steps", _standard_normal(self.types, len(knots) - 1))
        shares, exponents = self.trend_terms(knots)
        logs = _walk(roughness, steps, shares)
        trend = pyro.deterministic("trend", logs.exp(), event_dim=2)
        pyro.factor("trend_floor", (double(exponents) * logs).sum((-2, -1)))
        return trend

    def trend_terms(self, knots: Floats) -> tuple[Floats, Floats]:
        """What the trend's prior takes from the events: its `time_shares` and `pseudo_events`."""
        if self._terms is None:
            streams = layout.streams_of(self.events, knots)
            self._terms = time_shares(knots, self.events.duration), pseudo_events(streams)
        return self._terms

    @property
    def has_levels(self) -> bool:
        """Whether sequences have levels. A lone sequence's would repeat the baseline."""
        return "level_sd" in self.priors and len(self.events.sequences) > 1

    def rhythm(self, periodic: tuple[Repeat, ...]) -> Tensor:
        """The ``[type, phase]`` steps of all periods in turn."""
        if not periodic:
            return torch.ones(self.types, 0, dtype=torch.float64)
        sizes = [(period.steps or 0) - 1 for period in periodic]
        roughness = self.sample("rhythm_roughness", (len(sizes), self.types))
        steps = pyro.sample("rhythm_steps", _standard_normal(self.types, sum(sizes)))
        logs = [
            _walk(own, part, np.full(size + 1, 1 / (size + 1)))
            for own, part, size in zip(
                roughness.unbind(-2), steps.split(sizes, -1), sizes, strict=True
            )
        ]
        return pyro.deterministic("rhythm", torch.cat(logs, -1).exp(), event_dim=2)

    def level_spreads(self) -> tuple[Tensor, Tensor] | None:
        """What `level` needs, if there are levels."""
        if not self.has_levels:
            return None
        return self.sample("level_sd", 1), self.sample("activity_sd", 1)

    def level(self, spreads: tuple[Tensor, Tensor] | None) -> Tensor | float:
        """A sequence's factor on each type's baseline. Call it in the plate of sequences."""
        if spreads is None:
            return 1.0
        shape, loading = spreads[0] ** -2, spreads[1]
        activity = pyro.sample("activity", _standard_normal())[..., None]
        own = pyro.sample("own_level", dist.Gamma(shape, shape).to_event(1))
        level = own * (loading * (activity - loading / 2)).exp()
        return pyro.deterministic("level", level, event_dim=1)


def _walk(roughness: Tensor, steps: Tensor, shares: Floats) -> Tensor:
    """The logs of a step function with mean 1, from its walk's standard steps."""
    steps = roughness[..., None] / math.sqrt(len(shares)) * steps
    logs = torch.nn.functional.pad(steps.cumsum(-1), (1, 0))
    return logs - (logs + double(shares).log()).logsumexp(-1, keepdim=True)


def _standard_normal(*shape: int) -> Distribution:
    return dist.Normal(double(0.0), double(1.0)).expand(shape).to_event(len(shape))
