"""MOCHA's trainable weights, and the `Dynamics` that they give with a draw of the latents."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayestpp.models.mocha.scales import AGE_STEPS, TIME_STEPS, Scales
from bayestpp.numerics.mocha import scorers
from bayestpp.numerics.mocha.intensity import Dynamics
from bayestpp.numerics.mocha.kernels import (
    ENCODING,
    RECENT,
    Exponentials,
    Kernel,
    PaperKernel,
    delayed_mixture,
)
from bayestpp.numerics.mocha.scorers import CHANNELS

if TYPE_CHECKING:
    from bayestpp.models.mocha.mocha import Mocha

DELAY_SITES = ("delay_centre", "delay_spread", "peak")
ATTENTION = ("value", "interruption")  # The weights through which a target attends to a source.
# Set between steps, and never by a gradient: what makes each dynamic weight average 1; each edge's
# cost in nats; logits that move a kernel to another time scale; and the pruned attention.
FIXED = ("offset", "price", "decay_start", "closed")


class Network(NamedTuple):
    """The networks for one set of types, and one unit of time."""

    types: tuple
    unit: str | None
    scales: Scales
    weights: Mapping[str, Tensor] | None = None
    """Without these, a Pyro program takes them from the parameter store."""


class Form(NamedTuple):
    """The parts of a model that are in use. A fit drops those that the data do not call for."""

    dynamic: bool
    orders: int

    @property
    def linear(self) -> bool:
        """Whether each event adds to the rate by itself, as in a Hawkes process."""
        return not self.dynamic and self.orders == 1


class Shape(NamedTuple):
    """One array of weights."""

    size: tuple[int, ...]
    grouped: int | None = None
    """Weights that share their index on this many leading axes share a learned prior scale."""
    start: float = 0.0
    """The deviation of their first values."""


def weight_shapes(model: Mocha, scales: Scales) -> dict[str, Shape]:
    """The weights that a model has. Those named ``pair_`` shape one edge each."""
    types, rates = scales.relative.shape[0], len(scales.rates)
    pair = (types, types)
    shapes = {"offset": Shape(pair), "price": Shape(pair), "decay_start": Shape((*pair, rates))}
    shapes["closed"] = Shape((len(ATTENTION), *pair))
    shapes["order"] = Shape((model.max_order - 1, types))

    def by_pair(name: str, size: int) -> None:
        shapes[f"shared_{name}"] = Shape((size,), 0)
        shapes[f"source_{name}"] = Shape((types, 1, size), 1)
        shapes[f"target_{name}"] = Shape((types, size), 1)
        shapes[f"pair_{name}"] = Shape((*pair, size), 2)

    if model.kernel == "paper":
        shapes["kernel_in"] = Shape((ENCODING, ENCODING), start=0.3)
        shapes["kernel_out"] = Shape((1, ENCODING), start=0.3)
        shapes |= {"kernel_in_bias": Shape((ENCODING, 1)), "kernel_out_bias": Shape((1, 1))}
    elif not model.lags:
        by_pair("decay", rates)
    if model.dynamic and model.scorer == "gat":
        shapes["gat_type"] = Shape((types, ENCODING, 1), start=0.3)
        shapes["gat_attention"] = Shape((2, 1, ENCODING), start=0.3)
        shapes |= dict.fromkeys(("gat_query", "gat_key"), Shape((ENCODING, ENCODING), start=0.3))
        shapes["gat_projection"] = Shape((types, ENCODING))
    elif model.dynamic:
        hidden, rates = (types, CHANNELS + 1), scales.frame.usual_counts.shape[1]
        by_pair("age", AGE_STEPS)
        by_pair("count", rates)
        shapes |= {
            "pair_time": Shape((*pair, TIME_STEPS), 2),
            "embed_age": Shape((*hidden, AGE_STEPS), start=0.2),
            "embed_count": Shape((*hidden, rates), start=0.2),
            "embed_bias": Shape((types, CHANNELS, 1)),
            "context_time": Shape((CHANNELS, types, TIME_STEPS)),
            "context_bias": Shape((CHANNELS, types, 1), start=0.1),
            "value": Shape((*pair, CHANNELS), 2, start=0.05),
            "interruption": Shape(pair, 2),
            "pooled_age": Shape((CHANNELS + 1, AGE_STEPS), start=0.2),
            "pooled_count": Shape((CHANNELS + 1, rates), start=0.2),
            "pooled_value": Shape((types, 1, CHANNELS), 1, start=0.2),
            "pooled_interruption": Shape((types, 1), 1),
            "pooled_readout": Shape((CHANNELS,), start=0.5),
            "target_readout": Shape((types, CHANNELS), 1, start=0.1),
            "pair_readout": Shape((*pair, CHANNELS), 2),
        }
    return shapes


def first_weights(shapes: Mapping[str, Shape], rng: np.random.Generator) -> dict[str, Tensor]:
    """Weights under which the model is close to a static one."""
    return {
        name: torch.from_numpy(shape.start * rng.standard_normal(shape.size)).float()
        for name, shape in shapes.items()
    }


def form_of(weights: Mapping[str, Tensor]) -> Form:
    """The parts that have weights."""
    return Form("pair_age" in weights or "gat_projection" in weights, 1 + len(weights["order"]))


def build_dynamics(
    model: Mocha,
    weights: Mapping[str, Tensor],
    values: Mapping[str, Tensor],
    attends: np.ndarray | None = None,
) -> Dynamics:
    """The dynamics for ``values`` of the latents. By default a target attends to its parents."""
    assert model.network is not None
    scales, like = model.network.scales, weights["offset"]
    types = len(like)

    def local(value: Tensor | np.ndarray) -> Tensor:
        return torch.as_tensor(value).to(like)

    edge, rates = local(values["edge"]).reshape(like.shape), local(scales.rates)
    kernel: Kernel = Exponentials(rates)
    if model.kernel == "paper":
        kernel = PaperKernel(weights, 1 / scales.rates[0])
        mixture = (1 / kernel.area()).expand(types, types, RECENT)
    elif model.lags:
        centre, spread, peak = (local(values[name]).reshape(like.shape) for name in DELAY_SITES)
        mixture = delayed_mixture(rates, centre / scales.unit, spread, peak)
    else:
        logits = scorers.by_pair(weights, "decay")
        mixture = (2 * logits + weights["decay_start"]).softmax(-1) * rates
    scorer, dynamic = None, model.dynamic and form_of(weights).dynamic
    if dynamic and model.scorer == "gat":
        allowed = local(model.candidates(model.network.types)).maximum(local(np.eye(types)))
        scorer = scorers.graph_attention(weights, allowed * (1 - weights["closed"][0]))
    elif dynamic:
        mask = (edge if attends is None else local(attends)).maximum(local(np.eye(types)))
        mask = mask * (1 - weights["closed"])
        scorer = scorers.pairwise(weights, mask, scorers.Frame(*map(local, scales.frame)))
    step = (2 * weights["order"]).exp() * scales.pace * math.sqrt(types)
    order_weight = torch.cat([like.new_ones(1, types), step.cumprod(0)])
    strength = edge * local(values["branching"]).reshape(like.shape)
    return Dynamics(scales.unit, kernel, mixture, scorer, order_weight, strength)
