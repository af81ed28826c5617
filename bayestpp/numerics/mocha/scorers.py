"""The dynamic weights (Eq. 8-13), as ``[source, target, moment]`` factors on the strengths."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bayestpp.numerics.mocha.kernels import sinusoids
from bayestpp.numerics.mocha.ranges import LOG2_E, Value, join, silu

CHANNELS = 8
_MOST_SCORE = 14.0  # In base 2, whose exponential torch does up to four times faster.


class Recency(NamedTuple):
    """What a scorer knows at some moments. All but the last two are ``[type, moment]``."""

    age: Value
    """Time since the latest event, from the middle of its tick to the middle of the moment."""
    never: Tensor
    rank: Tensor
    """Anything that is larger for a type whose latest event is older."""
    counts: Value
    """``[type, moment, rate]`` decayed counts."""
    time: Value
    """Since the window's start."""


class Frame(NamedTuple):
    """Where the pairwise scorer expects its inputs to lie."""

    age_knots: Any
    """``[type, knot]``, in log time."""
    time_knots: Any
    usual_counts: Any
    """``[type, rate]``, as ``log1p``."""


# The second argument names one target for each moment, and the result is then [source, moment].
Scorer = Callable[[Recency, Tensor | None], Value]


def counted_rates(rates: int) -> slice:
    """The rates whose decayed counts the scorer sees. Close ones would repeat each other."""
    return slice(0, None, max(-(-rates // 6), 1))


def by_pair(w: Mapping[str, Tensor], name: str) -> Tensor:
    """``[source, target, ...]`` weights, pooled over all pairs, a source's and a target's."""
    return w[f"pair_{name}"] + w[f"source_{name}"] + (w[f"target_{name}"] + w[f"shared_{name}"])


def for_targets(score: Value, target: Tensor | None) -> Value:
    """From ``[source, target, moment]`` values, those of one ``target`` for each moment."""
    return score if target is None else score.gather(1, target.expand(score.shape[0], 1, -1))[:, 0]


def _curves(coefficients: Tensor, smoothness: float = 1.5) -> Tensor:
    """Read the last axis as a cosine series. Return its rise between knots, and then its start."""
    count = coefficients.shape[-1]
    index = torch.arange(count + 1, dtype=coefficients.dtype, device=coefficients.device)
    frequency = index[1:, None]
    waves = (torch.pi * frequency * (index + 0.5) / (count + 1)).cos() / frequency**smoothness
    return coefficients @ torch.cat([waves.diff(), waves[:, :1]], 1)


def _ramps(knots: Tensor) -> Callable[[Value], Value]:
    """How far a value has come through each step between knots, from 0 to 1; and then a 1."""
    start = torch.cat([knots[..., :-1], knots[..., :1] - 1e6], -1)[..., None]
    slope = torch.nn.functional.pad(1 / knots.diff(), (0, 1), value=1.0)[..., None]
    return lambda value: ((value - start) * slope).clamp(0, 1)


def pairwise(w: Mapping[str, Tensor], attends: Tensor, frame: Frame) -> Scorer:
    """Score each pair from its source's recency, the time, and what its target attends to.

    A target attends to the sources marked in ``attends``. That has a ``[source, target]`` matrix
    for each of two routes: a sum of the sources' encoded recency under sigmoid attention, and their
    having come since each other source last did.
    """
    types = attends.shape[1]
    offset = torch.nn.functional.pad(LOG2_E * w["offset"][..., None], (w["pair_time"].shape[2], 0))
    # The more events a curve is pooled over, the finer the detail that it can show.
    own_age = _curves(w["pair_age"]) + _curves(w["source_age"], 1.0)
    by_age = own_age + (_curves(w["target_age"], 1.0) + _curves(w["shared_age"], 0.5))
    parts = [by_age, by_pair(w, "count"), _curves(w["pair_time"]) + offset]
    to_score = torch.cat(parts, -1)
    to_hidden = torch.cat(
        [_curves(w["embed_age"] + w["pooled_age"]), w["embed_count"] + w["pooled_count"]], -1
    )
    to_context = _curves(w["context_time"]).flatten(0, 1)
    values = (w["value"] + w["pooled_value"]) * attends[0, ..., None]
    values = values.permute(2, 1, 0).contiguous()
    readout = (w["pair_readout"] + w["target_readout"] + w["pooled_readout"]).transpose(0, 1)
    interruption = (3 * (w["interruption"] + w["pooled_interruption"]) * attends[1]).T
    age_ramps, time_ramps = _ramps(frame.age_knots), _ramps(frame.time_knots)
    youngest = frame.age_knots[:, :1].exp()

    def score(recency: Recency, target: Tensor | None) -> Value:
        moments = recency.never.shape[1]
        # A type that never came lies beyond the last knot, where no observed age does.
        log_age = recency.age.clamp(min=youngest).log() + 1e3 * recency.never
        counts = recency.counts[..., counted_rates(recency.counts.shape[2])]
        counts = counts.log1p().transpose(1, 2) - frame.usual_counts[..., None]
        times = time_ramps(recency.time)
        features = join([age_ramps(log_age[:, None]), counts, times.expand(types, -1, -1)], 1)
        hidden, key = (to_hidden @ features[:, : to_hidden.shape[2]]).split([CHANNELS, 1], 1)
        context = values @ (key.sigmoid() * silu(hidden + w["embed_bias"])).transpose(0, 1)
        context = silu(context + (to_context @ times).reshape(context.shape) + w["context_bias"])
        since = recency.rank.new_empty(types, types, moments)
        torch.lt(recency.rank[:, None], recency.rank, out=since)
        if target is None:
            interrupted = (interruption @ since.flatten(1)).reshape(types, types, moments)
            attended = (readout @ context.transpose(0, 1) + interrupted).transpose(0, 1)
        else:  # The same sums, without those of the other targets.
            own = context * (torch.arange(types, device=target.device)[:, None] == target)
            attended = readout.permute(1, 2, 0).flatten(1) @ own.flatten(0, 1)
            attended = attended + (interruption.T.index_select(1, target)[:, None] * since).sum(0)
        total = for_targets(to_score @ features, target) + attended
        return total.clamp(-40.0, _MOST_SCORE).exp2()

    return score


def graph_attention(w: Mapping[str, Tensor], attends: Tensor) -> Scorer:
    """Eq. 9-13 to the letter, with a softplus that keeps the weights positive."""
    query, key = (w["gat_attention"] @ torch.stack([w["gat_query"], w["gat_key"]])).unbind()
    scale = w["offset"].exp()[..., None]

    def score(recency: Recency, target: Tensor | None) -> Value:
        states = sinusoids(recency.age) * (1 - recency.never[:, None]) + w["gat_type"]
        logits = query @ states + (key @ states).transpose(0, 1)
        attention = (0.2 * logits + 0.8 * logits.relu()).clamp(-30, 30).exp() * attends[..., None]
        attention = attention / attention.sum(0)
        context = (attention[:, :, None] * states[:, None]).sum(0)
        weights = (w["gat_projection"] @ context).transpose(0, 1)
        return for_targets(weights.clamp(-30, 30).exp().log1p() * scale, target)

    return score
