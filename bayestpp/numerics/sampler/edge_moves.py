"""Moves on the edges into one target: their values, their strengths, and whether they exist."""

import math
from typing import Any

from numpy.random import Generator

from bayestpp.numerics.compiled import (
    Floats,
    Ints,
    add_scaled,
    boolean,
    compiled,
    copy,
    fill,
    inner,
    total,
)
from bayestpp.numerics.excitation import Brackets, excite
from bayestpp.numerics.likelihood import sum_logs
from bayestpp.numerics.sampler.proposals import (
    Births,
    Tuning,
    birth_log_density,
    choose_kind,
    draw_birth,
    propose,
    record,
)
from bayestpp.numerics.sampler.random import accept, pick, slice_step
from bayestpp.numerics.sampler.state import (
    BACKGROUND,
    BASELINE,
    BRANCHING,
    DECAY,
    EDGE_VARIABLES,
    INCLUSION,
    LAG,
    NOTHING,
    Priors,
    State,
    Work,
    edge_log_prior,
    is_fixed,
    log_prior,
    onset_width,
    prior_quantile,
    rate_part,
    sum_edges,
)
from bayestpp.numerics.shifts import write_lags
from bayestpp.numerics.streams import Streams, of_type, period_source

OTHERS, TRIAL = 0, 1  # Rows of `Work.effects`: the other edges' rate, and a proposed excitation.
_PART = 3  # And one period's part of it.
SHIFTED_LAGS, _PERIOD_LAGS, _PART_INTEGRAL = 4, 5, 6  # Rows of `Work.sequences`.
_LASTING_SHARE = 0.03  # Of its target's effects. A weaker edge gets no brackets until fitted.


@inner
def score(
    streams: Streams,
    priors: Priors,
    state: State,
    work: Work,
    target: int,
    baseline: float,
    branching: float,
    excitation: Floats,
    mass: float,
) -> float:
    """The log density of a baseline and one edge, given the rate of the `OTHERS`."""
    prior = log_prior(priors, BASELINE, 0, target, baseline)
    if prior == -math.inf:
        return prior
    weight = of_type(streams.effect_weight, streams.effect_offsets, target)
    background = rate_part(streams, state, BACKGROUND, target)
    logs = sum_logs(weight, work.effects[OTHERS], baseline, background, branching, excitation)
    return prior + logs - baseline * state.exposure[target] - branching * mass


@inner
def try_edge(
    streams: Streams,
    priors: Priors,
    state: State,
    work: Work,
    source: int,
    target: int,
    values: Floats,
    lags: Floats,
    lasting: bool,
) -> float:
    """Write the `TRIAL` excitation for ``values`` and unshifted ``lags``; return its mass.

    A ``lasting`` edge keeps its brackets, which makes the next trial nearby twice as fast.
    """
    begin, brackets = streams.effect_offsets[target, 0], work.scratch.brackets
    width, rate, integral = onset_width(priors, values), work.effects[TRIAL], work.sequences[0]
    shift, periods = state.shift[source, target], streams.design.periods
    if len(shift):
        write_lags(streams.design, shift, lags, work.sequences[SHIFTED_LAGS])
        lags = work.sequences[SHIFTED_LAGS]
    if len(periods):
        part, own = work.effects[_PART], work.sequences[_PERIOD_LAGS]
        rate, area = (
            rate[: streams.effect_offsets[target, -1] - begin],
            work.sequences[_PART_INTEGRAL],
        )
        fill(rate, 0.0)
        fill(integral, 0.0)
        for period in range(len(periods)):
            fill(own, 0.0)
            add_scaled(own, math.exp(shift[periods[period]]), lags)
            row = period_source(streams, source, period)
            excite(
                streams,
                row,
                target,
                values[DECAY],
                own,
                width,
                brackets,
                boolean(False),
                work.scratch,
                part,
                area,
                None,
            )
            add_scaled(rate, 1.0, part[: len(rate)])
            add_scaled(integral, 1.0, area)
        return total(integral)
    if lasting:
        brackets = Brackets(
            state.older[source, begin:], state.newer[source, begin:], state.place[source, begin:]
        )
    excite(
        streams,
        source,
        target,
        values[DECAY],
        lags,
        width,
        brackets,
        lasting,
        work.scratch,
        rate,
        integral,
        None,
    )
    return total(integral)


@inner
def keep_trial(
    streams: Streams,
    state: State,
    work: Work,
    source: int,
    target: int,
    values: Floats,
    mass: float,
) -> None:
    """Make the `TRIAL` edge current."""
    excitation = rate_part(streams, state, source, target)
    copy(work.effects[TRIAL, : len(excitation)], excitation)
    copy(values[:EDGE_VARIABLES], state.values[source, target])
    state.edge[source, target], state.mass[source, target] = True, mass


@compiled
def place_edge(
    streams: Streams, priors: Priors, state: State, work: Work, source: int, target: int
) -> None:
    """Switch on an edge with the values that the state holds for it, as a chain starts."""
    values, own_lags = state.values[source, target], state.sequence_lag[source, target]
    mass = try_edge(
        streams,
        priors,
        state,
        work,
        source,
        target,
        values,
        own_lags if len(own_lags) else values[LAG : LAG + 1],
        boolean(False),
    )
    keep_trial(streams, state, work, source, target, values, mass)


@inner
def edge_probability(priors: Priors, state: State, source: int, target: int) -> float:
    """The prior probability that an edge exists."""
    probability = priors.edge[source, target]
    return probability if probability >= 0 else state.values[0, 0, INCLUSION]


@inner
def birth_shear(rng: Generator, priors: Priors, state: State, target: int) -> float:
    """How far the baseline falls for each of a new edge's expected effects, to make room for them.

    A very slow edge stands in for the baseline, and can come or go only by an exact trade.
    """
    if is_fixed(priors, BASELINE, 0, target) or state.exposure[target] == 0:
        return 0.0
    return min(max(1.6 * rng.random() - 0.2, 0.0), 1.0) / state.exposure[target]


@inner
def birth_log_odds(
    priors: Priors,
    births: Births,
    tuning: Tuning,
    state: State,
    work: Work,
    source: int,
    target: int,
    values: Floats,
) -> float:
    """All of a birth's log acceptance ratio but the likelihood. A death is tried every sweep."""
    probability = edge_probability(priors, state, source, target)
    odds = math.log(probability / (1 - probability) / max(births.attempt[source, target], 1e-9))
    prior = edge_log_prior(priors, source, target, values)
    if prior == -math.inf:
        return prior
    return (
        odds
        + state.shift_odds[source, target]
        + prior
        - birth_log_density(priors, births, tuning, source, target, values, work.values[1])
    )


@inner
def turns(rng: Generator, tuning: Tuning, source: int, target: int) -> int:
    """How many proposals an edge gets in this sweep."""
    return int(tuning.effort[source, target] + rng.random())


@inner
def _update_edge(
    rng: Generator,
    streams: Streams,
    priors: Priors,
    births: Births,
    tuning: Tuning,
    state: State,
    work: Work,
    source: int,
    target: int,
    gain: float,
) -> None:
    """Propose a birth; or else new values several times, and then a death."""
    exists, old, new = state.edge[source, target], state.values[source, target], work.values[0]
    sum_edges(streams, state, target, source, NOTHING, work.effects[OTHERS])
    baseline = state.values[0, target, BASELINE]
    excitation = rate_part(streams, state, source, target)
    trial, branching = work.effects[TRIAL], old[BRANCHING] if exists else 0.0
    mass = state.mass[source, target]
    current = score(streams, priors, state, work, target, baseline, branching, excitation, mass)
    room = birth_shear(rng, priors, state, target)
    lasting = exists and (
        tuning.fitted[source, target] or branching * mass > _LASTING_SHARE * len(excitation)
    )
    turn, last = 0, turns(rng, tuning, source, target)
    for _ in range(3 * last if exists else 1):  # Proposals that need no pass are not counted.
        kind = choose_kind(rng, tuning, source, target, turn)
        if exists:
            log_ratio = propose(
                rng, priors, births, tuning, kind, kind, source, target, old, work.values
            )
            shifted = baseline - tuning.shear[source, target] * (new[BRANCHING] - old[BRANCHING])
        else:
            draw_birth(rng, priors, births, tuning, source, target, work.values)
            log_ratio = birth_log_odds(priors, births, tuning, state, work, source, target, new)
            shifted = baseline
        if math.isnan(log_ratio):
            continue
        accepted = False
        if log_ratio > -math.inf and shifted > 0:
            mass = try_edge(
                streams, priors, state, work, source, target, new, new[LAG : LAG + 1], lasting
            )
            shifted -= 0.0 if exists else room * new[BRANCHING] * mass
            proposed = score(
                streams, priors, state, work, target, shifted, new[BRANCHING], trial, mass
            )
            accepted = accept(rng, log_ratio + proposed - current)
            if accepted:
                keep_trial(streams, state, work, source, target, new, mass)
                baseline, current = shifted, proposed
        if exists:
            record(tuning, source, target, kind, accepted, gain)
        turn += 1
        if turn >= last:
            break
    if exists and edge_probability(priors, state, source, target) < 1:
        shifted = baseline + room * old[BRANCHING] * state.mass[source, target]
        without = score(streams, priors, state, work, target, shifted, 0.0, excitation, 0.0)
        odds = birth_log_odds(priors, births, tuning, state, work, source, target, old)
        if accept(rng, without - current - odds):
            state.edge[source, target], baseline = False, shifted
    state.values[0, target, BASELINE] = baseline


@inner
def _transfer_log_density(step: float, given: Any) -> float:
    priors, target, weight, others, parts, excitations = given
    result, sizes = 0.0, (parts[0][2] + step, parts[1][2] + parts[1][3] * step)
    for index in range(2):
        variable, source, _, slope, mass = parts[index]
        if slope != 0:
            result += (
                log_prior(priors, variable, source, target, sizes[index]) - sizes[index] * mass
            )
    if result == -math.inf:
        return result
    return result + sum_logs(weight, others, sizes[0], excitations[0], sizes[1], excitations[1])


@inner
def trade_strength(
    rng: Generator,
    streams: Streams,
    priors: Priors,
    state: State,
    work: Work,
    source: int,
    partner: int,
    target: int,
    trade: bool,
) -> None:
    """Slice-sample the strength of an edge or the `BACKGROUND`.

    If ``trade``, the partner's strength changes too, so that the expected count stays.
    """
    variable, row = (BRANCHING, source) if source >= 0 else (BASELINE, 0)
    other, other_row = (BRANCHING, partner) if partner >= 0 else (BASELINE, 0)
    if is_fixed(priors, variable, row, target):
        return
    mass = state.mass[source, target] if source >= 0 else state.exposure[target]
    other_mass = state.mass[partner, target] if partner >= 0 else state.exposure[target]
    trade = trade and other_mass > 0 and not is_fixed(priors, other, other_row, target)
    slope = -mass / other_mass if trade else 0.0
    others, background = work.effects[OTHERS], rate_part(streams, state, BACKGROUND, target)
    sum_edges(streams, state, target, source, partner, others)
    if source >= 0 and partner >= 0:
        for i in range(len(background)):
            others[i] += state.values[0, target, BASELINE] * background[i]
    size = state.values[row, target, variable]
    other_size = 0.0 if partner == NOTHING else state.values[other_row, target, other]
    parts = ((variable, row, size, 1.0, mass), (other, other_row, other_size, slope, other_mass))
    excitations = (
        rate_part(streams, state, source, target),
        rate_part(streams, state, partner, target),
    )
    weight = of_type(streams.effect_weight, streams.effect_offsets, target)
    width = min(
        4 * math.sqrt(total(weight) + 2) / mass,
        3 * prior_quantile(priors, variable, row, target, 0.99),
    )
    step = slice_step(
        rng, _transfer_log_density, (priors, target, weight, others, parts, excitations), width
    )
    state.values[row, target, variable] += step
    state.values[other_row, target, other] += slope * step


@compiled
def update_strengths(
    rng: Generator, streams: Streams, priors: Priors, state: State, work: Work
) -> None:
    """Trade expected events between each edge and the background or another edge."""
    types = len(state.edge)
    for target in range(types):
        parents = 0
        for source in range(types):
            parents += state.edge[source, target]
        for source in range(BACKGROUND, types):
            if source >= 0 and not state.edge[source, target]:
                continue
            partner = NOTHING if source < 0 else BACKGROUND
            if source >= 0 and parents > 1 and rng.random() < 0.5:
                while partner < 0 or partner == source or not state.edge[partner, target]:
                    partner = pick(rng, types)
            trade = source >= 0 and rng.random() < 0.9
            trade_strength(rng, streams, priors, state, work, source, partner, target, trade)


@compiled
def update_edges(
    rng: Generator,
    streams: Streams,
    priors: Priors,
    births: Births,
    tuning: Tuning,
    state: State,
    work: Work,
    gain: float,
) -> None:
    """Update every pair's edge, where all sequences share its lag."""
    for target in range(len(state.edge)):
        for source in range(len(state.edge)):
            for _ in range(int(tuning.visits[source, target] + rng.random())):
                if state.edge[source, target] or rng.random() < births.attempt[source, target]:
                    _update_edge(
                        rng, streams, priors, births, tuning, state, work, source, target, gain
                    )


@compiled
def swap_twins(
    rng: Generator, streams: Streams, priors: Priors, state: State, work: Work, twins: Ints
) -> None:
    """Hand an edge to a source that comes at much the same times, which no other move could."""
    for target in range(len(state.edge)):
        for pair in range(len(twins)):
            old, new = twins[pair, 0], twins[pair, 1]
            if state.edge[new, target]:
                old, new = new, old
            if state.edge[old, target] == state.edge[new, target] or rng.random() < 0.5:
                continue
            had = edge_probability(priors, state, old, target)
            gets = edge_probability(priors, state, new, target)
            values, baseline = state.values[old, target], state.values[0, target, BASELINE]
            log_ratio = math.log(gets * (1 - had) / (had * (1 - gets)))
            log_ratio += state.shift_odds[new, target] - state.shift_odds[old, target]
            log_ratio += edge_log_prior(priors, new, target, values) - edge_log_prior(
                priors, old, target, values
            )
            sum_edges(streams, state, target, old, NOTHING, work.effects[OTHERS])
            excitation, mass = rate_part(streams, state, old, target), state.mass[old, target]
            log_ratio -= score(
                streams, priors, state, work, target, baseline, values[BRANCHING], excitation, mass
            )
            own_lags = state.sequence_lag[old, target]
            mass = try_edge(
                streams,
                priors,
                state,
                work,
                new,
                target,
                values,
                own_lags if len(own_lags) else values[LAG : LAG + 1],
                boolean(False),
            )
            log_ratio += score(
                streams,
                priors,
                state,
                work,
                target,
                baseline,
                values[BRANCHING],
                work.effects[TRIAL],
                mass,
            )
            if accept(rng, log_ratio):
                keep_trial(streams, state, work, new, target, values, mass)
                copy(own_lags, state.sequence_lag[new, target])
                state.edge[old, target] = False


@inner
def _inclusion_log_density(step: float, given: Any) -> float:
    priors, old, present, absent = given
    rate = old + step
    prior = log_prior(priors, INCLUSION, 0, 0, rate)
    return prior + present * math.log(rate) + absent * math.log(1 - rate)


@compiled
def update_inclusion(rng: Generator, priors: Priors, state: State) -> None:
    """Update the inclusion rate, then redraw the values of missing edges from their priors."""
    present = absent = 0
    for source in range(len(state.edge)):
        for target in range(len(state.edge)):
            exists, tied = state.edge[source, target], math.isnan(priors.edge[source, target])
            present += tied and exists
            absent += tied and not exists
            for variable in range(0 if exists else EDGE_VARIABLES):
                value = prior_quantile(priors, variable, source, target, rng.random())
                state.values[source, target, variable] = value
    if not is_fixed(priors, INCLUSION, 0, 0):
        given = priors, state.values[0, 0, INCLUSION], present, absent
        state.values[0, 0, INCLUSION] += slice_step(rng, _inclusion_log_density, given, 2.0)
