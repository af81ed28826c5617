"""The networks' weights in training: Adam, under Gaussian priors whose scales are learned.

Each group of weights, such as those that shape one edge, has its own scale. It is set to maximise
the Laplace approximation to the evidence (MacKay, 1992), so a group that the data do not call for
shrinks to nothing. That keeps the networks from overfitting, and from vouching for false edges.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from bayestpp.models.mocha.network import ATTENTION, FIXED, Shape, first_weights
from bayestpp.models.truncated import as_array
from bayestpp.numerics.compiled import Floats

_LOOSEST, _FIRST, _TIGHTEST = 0.05, 1.0, 1e5  # Precisions.
_UNGROUPED = 0.3
_NEGLIGIBLE = 0.03
# Features overlap, so the diagonal of the information overcounts the parameters.
_INDEPENDENT = 0.6


class Weights:
    """All trainable weights as one vector, with its running average."""

    CARRIED = (
        *("fixed", "vector", "average", "information", "precision"),
        *("_mean", "_square", "_steps", "_measured"),
    )

    def __init__(self, shapes: Mapping[str, Shape], rng: np.random.Generator, device: str) -> None:
        first = {name: value.to(device) for name, value in first_weights(shapes, rng).items()}
        self.fixed = {name: first.pop(name) for name in FIXED}
        self.shapes = {name: shapes[name] for name in first}
        self.vector = torch.cat([value.flatten() for value in first.values()]).requires_grad_()
        self.average = self.vector.detach().clone()
        self.information = torch.zeros_like(self.average)
        """The diagonal of the Fisher information."""
        self.precision = torch.full_like(self.average, _FIRST)
        for name, precision in self.split(self.precision).items():
            if shapes[name].grouped is None:
                precision.fill_(_UNGROUPED)
        self._mean, self._square = torch.zeros_like(self.average), torch.zeros_like(self.average)
        self._steps = self._measured = 0

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        """Views of a vector, by name."""
        parts = vector.split([math.prod(shape.size) for shape in self.shapes.values()])
        return {
            name: part.view(shape.size)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def narrow(self, shapes: Mapping[str, Shape]) -> None:
        """Keep only some of the weights. An array that shrinks keeps its first rows."""
        kept = {name: shapes[name] for name in self.shapes if name in shapes}
        for field in ("vector", "average", "information", "precision", "_mean", "_square"):
            parts = self.split(getattr(self, field).detach())
            rows = [parts[name][: shape.size[0]].flatten() for name, shape in kept.items()]
            setattr(self, field, torch.cat(rows))
        self.vector.requires_grad_()
        self.shapes = kept

    def named(self, averaged: bool = False) -> dict[str, Tensor]:
        """The weights as a model takes them."""
        return self.split(self.average if averaged else self.vector) | self.fixed

    @torch.no_grad()
    def step(self, gradient: Tensor, rate: float, memory: float) -> None:
        """Descend a ``gradient`` that leaves out the priors. They act exactly, and so stably."""
        self._steps += 1
        self._mean.lerp_(gradient, 0.1)
        self._square.lerp_(gradient.square(), max(0.01, 1 / self._steps))
        size = rate / (self._square.sqrt() + 1e-3)
        self.vector.addcmul_(size, self._mean, value=-1).div_(1 + size * self.precision)
        self.average.lerp_(self.vector, 1 / memory)

    def measure(self, score: Tensor) -> None:
        """Take in the gradient of a sum of log rates with random signs."""
        self._measured += 1
        self.information.lerp_(score.square(), max(0.04, 1 / self._measured))

    def _determined(self) -> dict[str, Tensor]:
        """For each group, about how many of its weights the data determine."""
        shares = self.split(self.information / (self.information + self.precision))
        return {
            name: _INDEPENDENT * self._grouped(name, share).sum(-1)
            for name, share in shares.items()
        }

    def _grouped(self, name: str, values: Tensor) -> Tensor:
        size, grouped = self.shapes[name].size, self.shapes[name].grouped or 0
        return values.view(*size[:grouped], math.prod(size[grouped:]))

    def rescale(self) -> None:
        """Move each group's prior scale towards the one with the most evidence."""
        squares, precisions = self.split(self.average.square()), self.split(self.precision)
        for name, determined in self._determined().items():
            if self.shapes[name].grouped is None:
                continue
            best = (determined + 1e-6) / (self._grouped(name, squares[name]).sum(-1) + 1e-10)
            precision = self._grouped(name, precisions[name])
            precision.mul_((best[..., None] / precision).clamp(0.25, 4).sqrt())
            precision.clamp_(_LOOSEST, _TIGHTEST)

    def costs(self, prefixes: str | tuple[str, ...]) -> Floats:
        """The nats that groups with such names gain by overfitting: one for each parameter."""
        counts = self._determined()
        return as_array(sum(counts[name] for name in counts if name.startswith(prefixes)))

    def prices(self, probability: Floats, effects: Floats) -> Floats:
        """What each edge pays: for its own weights, and for a share of those that it pools.

        The shares follow the ``effects`` that each would explain, as its pull on the weights does.
        """
        counts, expected = self._determined(), probability * effects
        own = ("pair_", "source_", "target_", *ATTENTION)
        common = sum(float(counts[name].sum()) for name in counts if not name.startswith(own))
        attention = np.diag(self.costs(ATTENTION) + np.zeros(probability.shape))
        pools = (
            (self.costs("source_").reshape(-1, 1), expected.sum(axis=1, keepdims=True)),
            (self.costs("target_") + attention, expected.sum(axis=0)),
            (np.array(common), expected.sum()),
        )
        pooled = sum(cost * effects / (effects + total - expected) for cost, total in pools)
        # A kernel that was moved to its best time scale pays for that choice.
        start = self.fixed["decay_start"]
        return self.costs("pair_") + pooled + np.log(start.shape[-1]) * as_array(start.any(-1))

    def attention_sizes(self, route: int) -> Floats:
        """Each pair's largest weight on a route of attention; 0 if negligible, or on itself."""
        named, name = self.named(True), ATTENTION[route]
        size = (named[name] + named[f"pooled_{name}"]).abs()
        most = as_array(size.reshape(*size.shape[:2], -1).amax(-1) * (1 - named["closed"][route]))
        return most * (most > _NEGLIGIBLE) * (1 - np.eye(len(most)))

    def close(self, route: int, pairs: np.ndarray) -> None:
        """Close a route of attention along the marked pairs for good. Self-attention stays."""
        self.fixed["closed"][route][torch.from_numpy(pairs & ~np.eye(len(pairs), dtype=bool))] = 1

    def move_to(self, device: str) -> None:
        """Move the averaged weights, once training is over."""
        self.average = self.average.to(device)
        self.fixed = {name: value.to(device) for name, value in self.fixed.items()}

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """Go on from a model's weights. Parts that it dropped stay as they are."""
        self.fixed = {name: weights[name].to(self.average).clone() for name in FIXED}
        vector = self.average.clone()
        for name, part in self.split(vector).items():
            if name in weights:
                part[: len(weights[name])] = weights[name]
        self.restart(vector)

    @torch.no_grad()
    def restart(self, vector: Tensor) -> None:
        """Go on from these weights."""
        self.vector.copy_(vector)
        self.average.copy_(vector)
