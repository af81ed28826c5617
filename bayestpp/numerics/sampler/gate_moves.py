"""Moves on edges whose kernels are given, so that the rate is linear in their strengths."""

import math
from typing import NamedTuple

from numpy.random import Generator

from bayestpp.numerics.compiled import Floats, compiled, exp, inner
from bayestpp.numerics.likelihood import sum_logs
from bayestpp.numerics.sampler.edge_moves import edge_probability, trade_strength
from bayestpp.numerics.sampler.random import accept, pick, student, student_log_density
from bayestpp.numerics.sampler.state import (
    BACKGROUND,
    BASELINE,
    BRANCHING,
    NOTHING,
    Priors,
    State,
    Work,
    is_fixed,
    log_prior,
    prior_quantile,
    rate_part,
    sum_edges,
)
from bayestpp.numerics.streams import Streams, of_type

_TRIES = 3


class Costs(NamedTuple):
    """What an edge pays in nats, beyond its prior. All are ``[source, target, ...]``."""

    price: Floats
    """For existing."""
    sparsity: Floats
    """Per unit of strength."""
    exponent: Floats
    """At some sampled times, ``-log(1 - sigma)`` per unit of strength."""
    long_cycles: Floats
    """At those times, the slope in ``sigma**2`` of the cost of all but the cycles of two."""
    two_cycles: float
    """The cost of a full cycle of two, at one such time."""
    hint: Floats
    """A strength that the data could just detect, around which births are proposed."""


@inner
def edge_cost(costs: Costs, source: int, target: int, strength: float, reverse: float) -> float:
    """What one edge pays, given the strength of its ``reverse``."""
    if strength == 0:
        return 0.0
    result = costs.price[source, target] + costs.sparsity[source, target] * strength
    for time in range(costs.exponent.shape[2] * (source != target)):
        there = 1 - exp(-strength * costs.exponent[source, target, time])
        back = 1 - exp(-reverse * costs.exponent[target, source, time])
        result += there**2 * (costs.long_cycles[source, target, time] + costs.two_cycles * back**2)
    return result


@inner
def _strength(state: State, source: int, target: int) -> float:
    if source < 0:
        return state.values[0, target, BASELINE]
    return state.values[source, target, BRANCHING] * state.edge[source, target]


@inner
def _cost(costs: Costs, state: State, source: int, target: int, strength: float) -> float:
    if source < 0:
        return 0.0
    return edge_cost(costs, source, target, strength, _strength(state, target, source))


@inner
def _set_strength(state: State, source: int, target: int, value: float) -> None:
    if source >= 0:
        state.values[source, target, BRANCHING] = value
    elif source == BACKGROUND:
        state.values[0, target, BASELINE] = value


@compiled
def total_cost(costs: Costs, state: State) -> float:
    """What all edges pay, with each cycle of two counted once."""
    result = 0.0
    for source in range(len(state.edge)):
        for target in range(len(state.edge)):
            reverse = _strength(state, target, source) * (source < target)
            result += edge_cost(costs, source, target, _strength(state, source, target), reverse)
    return result


@inner
def _pick_partner(rng: Generator, state: State, source: int, target: int) -> int:
    """The background, or any other edge into the target."""
    others = 0
    for other in range(len(state.edge)):
        others += state.edge[other, target] and other != source
    partner = BACKGROUND
    if others > 0 and rng.random() < 0.5:
        while partner < 0 or partner == source or not state.edge[partner, target]:
            partner = pick(rng, len(state.edge))
    return partner


@inner
def _birth_odds(priors: Priors, costs: Costs, source: int, target: int, strength: float) -> float:
    """The log of a strength's prior density over that of its proposal."""
    if is_fixed(priors, BRANCHING, source, target):
        return 0.0
    hinted = student_log_density(math.log(strength / costs.hint[source, target]))
    prior = log_prior(priors, BRANCHING, source, target, strength)
    return -math.log(0.3 + 0.7 * math.exp(hinted - math.log(strength) - prior))


@inner
def _flip(
    rng: Generator,
    streams: Streams,
    priors: Priors,
    costs: Costs,
    state: State,
    work: Work,
    source: int,
    target: int,
) -> None:
    """Try births or deaths in which a partner gives or takes the edge's expected events."""
    partner = _pick_partner(rng, state, source, target)
    variable, row = (BRANCHING, partner) if partner >= 0 else (BASELINE, 0)
    mass, other_mass = state.mass[source, target], state.exposure[target]
    other_mass = state.mass[partner, target] if partner >= 0 else other_mass
    trade = other_mass > 0 and not is_fixed(priors, variable, row, target) and rng.random() < 0.7
    slope = mass / other_mass if trade else 0.0
    others, background = work.effects[0], rate_part(streams, state, BACKGROUND, target)
    sum_edges(streams, state, target, source, partner, others)
    for i in range(len(background) * (partner >= 0)):
        others[i] += state.values[0, target, BASELINE] * background[i]
    weight = of_type(streams.effect_weight, streams.effect_offsets, target)
    own = rate_part(streams, state, source, target)
    partners = rate_part(streams, state, partner, target)
    chance = edge_probability(priors, state, source, target)
    strength, current = _strength(state, source, target), 0.0
    whole = _strength(state, partner, target) + slope * strength
    for attempt in range(_TRIES + 1):  # The first only scores the present state.
        if attempt > 0 and state.edge[source, target]:
            strength = 0.0
        elif attempt > 0 and (is_fixed(priors, BRANCHING, source, target) or rng.random() < 0.3):
            strength = prior_quantile(priors, BRANCHING, source, target, rng.random())
        elif attempt > 0:
            strength = costs.hint[source, target] * math.exp(student(rng))
        left = whole - slope * strength
        score = log_prior(priors, variable, row, target, left) if trade else 0.0
        if score > -math.inf:
            score += sum_logs(weight, others, strength, own, left, partners)
            score -= strength * mass + left * other_mass
            score -= _cost(costs, state, source, target, strength)
            score -= _cost(costs, state, partner, target, left)
        if strength > 0:
            score += math.log(chance / (1 - chance))
            score += _birth_odds(priors, costs, source, target, strength)
        if attempt == 0 or accept(rng, score - current):
            state.edge[source, target], current = strength > 0, score
            _set_strength(state, partner, target, left)
            if strength > 0:
                _set_strength(state, source, target, strength)


@inner
def _resize(
    rng: Generator,
    streams: Streams,
    priors: Priors,
    costs: Costs,
    state: State,
    work: Work,
    source: int,
    target: int,
) -> None:
    """A slice move that knows nothing of the costs, kept or undone according to them."""
    partner = NOTHING if source < 0 else _pick_partner(rng, state, source, target)
    old, other = _strength(state, source, target), _strength(state, partner, target)
    trade = source >= 0 and rng.random() < 0.8
    trade_strength(rng, streams, priors, state, work, source, partner, target, trade)
    saved = _cost(costs, state, source, target, old) + _cost(costs, state, partner, target, other)
    for each in (source, partner):
        saved -= _cost(costs, state, each, target, _strength(state, each, target))
    if not accept(rng, saved):
        _set_strength(state, source, target, old)
        _set_strength(state, partner, target, other)


@compiled
def update_target(
    rng: Generator,
    streams: Streams,
    priors: Priors,
    costs: Costs,
    state: State,
    work: Work,
    target: int,
    flips: bool,
) -> None:
    """Update one target's edges and baseline. The order is random, so the whole is reversible."""
    for turn in rng.permutation(2 * len(state.edge) + 1):
        source = turn // 2 - 1 if turn % 2 == 0 else turn // 2
        if turn % 2 == 0 and (source < 0 or state.edge[source, target]):
            _resize(rng, streams, priors, costs, state, work, source, target)
        elif turn % 2 and flips and 0 < edge_probability(priors, state, source, target) < 1:
            _flip(rng, streams, priors, costs, state, work, source, target)
