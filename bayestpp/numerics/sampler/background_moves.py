"""Moves on the flexible baseline, given which events came from the background.

A sequence's level for a type is ``exp(activity_sd * activity - activity_sd**2 / 2)`` times a gamma
factor of its own. The shared activity matters: without it, a type's count would tell of another's
level, and an edge would be invented to carry that news.
"""

import math
from typing import Any

from numpy.random import Generator

from bayestpp.numerics import rhythm, trend
from bayestpp.numerics.compiled import (
    Floats,
    compiled,
    dot,
    exp,
    fill,
    inner,
    log1p,
    summing,
    total,
)
from bayestpp.numerics.sampler.random import accept, slice_step
from bayestpp.numerics.sampler.state import (
    ACTIVITY_SD,
    BACKGROUND,
    BASELINE,
    LEVEL_SD,
    NOTHING,
    Priors,
    State,
    Work,
    is_fixed,
    log_prior,
    rate_part,
    sum_edges,
)
from bayestpp.numerics.streams import Streams, of_type


@compiled
def allocate(
    rng: Generator,
    streams: Streams,
    state: State,
    work: Work,
    by_sequence: Floats,
    by_step: Floats,
    by_cell: Floats,
) -> None:
    """Draw which events are background, and count each type's by sequence, step and cell."""
    for target in range(len(state.edge)):
        chance, background = work.effects[0], rate_part(streams, state, BACKGROUND, target)
        sum_edges(streams, state, target, NOTHING, NOTHING, chance)
        baseline = state.values[0, target, BASELINE]
        for i in range(len(background)):
            chance[i] = baseline * background[i] / (baseline * background[i] + chance[i])
        begin = streams.effect_offsets[target, 0]
        weight, steps = streams.effect_weight[begin:], streams.effect_steps[begin:]
        sequences = of_type(streams.effect_sequence, streams.effect_offsets, target)
        counts, step_counts = by_sequence[target], by_step[target]
        fill(counts, 0.0)
        fill(step_counts, 0.0)
        fill(by_cell[target], 0.0)
        for i in range(len(sequences)):
            for _ in range(int(weight[i])):
                draw, step = rng.random(), steps[i, 0]
                counts[sequences[i]] += draw < chance[i]
                if by_cell.size and draw < chance[i]:  # The draw also picks a place in the tick.
                    left = draw / chance[i] * background[i] / state.level[target, sequences[i]]
                    span = trend.effect_span(streams, target, begin + i)
                    step, cell = rhythm.locate(
                        streams.rhythm, streams.knots, state.trend[target], span, left
                    )
                    by_cell[target, cell] += 1
                elif step < steps[i, 1]:
                    left = draw / chance[i] * background[i] / state.level[target, sequences[i]]
                    while step < steps[i, 1]:
                        left -= state.trend[target, step] * trend.tick_share(
                            streams, target, begin + i, step
                        )
                        if left < 0:
                            break
                        step += 1
                step_counts[step] += draw < chance[i]


@summing
def _count_log_density(
    counts: Floats,
    exposure: Floats,
    activity: Floats,
    at_least: Floats,
    values: tuple[float, float, float],
) -> float:
    """The negative binomial log density of one type's counts, with its own levels summed out.

    ``at_least[j]`` is the number of sequences with over ``j`` events.
    """
    baseline, level_sd, activity_sd = values
    variance, offset = level_sd * level_sd, math.log(baseline) - activity_sd * activity_sd / 2
    result = 0.0
    for j in range(len(at_least)):
        result += at_least[j] * log1p(j * variance)
    for s in range(len(counts)):
        log_rate = offset + activity_sd * activity[s]
        excess = log1p(variance * exposure[s] * exp(log_rate))
        result += counts[s] * log_rate - (1 / variance + counts[s]) * excess
    return result


@inner
def _scaled_log_density(step: float, given: Any) -> float:
    """The log density when one of a type's three variables is multiplied by ``exp(step)``."""
    priors, values, variable, target, counts, exposure, activity, at_least = given
    factor = math.exp(step)
    moved = (
        values[BASELINE] * (factor if variable == BASELINE else 1.0),
        values[LEVEL_SD] * (factor if variable == LEVEL_SD else 1.0),
        values[ACTIVITY_SD] * (factor if variable == ACTIVITY_SD else 1.0),
    )
    prior = log_prior(priors, variable, 0, target, values[variable] * factor) + step
    return prior + _count_log_density(counts, exposure, activity, at_least, moved)


@inner
def _update_activity(
    rng: Generator, state: State, work: Work, counts: Floats, exposure: Floats
) -> None:
    """One Metropolis step for every sequence at once, with the own levels summed out."""
    old, new, log_ratio = state.activity, work.sequences[0], work.sequences[1]
    fill(new, 1.0)
    for target in range(len(counts)):
        variance = state.values[0, target, LEVEL_SD] ** 2
        loading = state.values[0, target, ACTIVITY_SD]
        for s in range(len(old)):
            new[s] += loading * loading * counts[target, s] / (1 + variance * counts[target, s])
    for s in range(len(old)):
        new[s] = old[s] + 2.2 * rng.standard_normal() / math.sqrt(new[s])
        log_ratio[s] = (old[s] * old[s] - new[s] * new[s]) / 2
    for target in range(len(counts)):
        variance = state.values[0, target, LEVEL_SD] ** 2
        loading = state.values[0, target, ACTIVITY_SD]
        scale = variance * state.values[0, target, BASELINE] * exp(-loading * loading / 2)
        count, time = counts[target], exposure[target]
        for s in range(len(old)):
            excess = log1p(scale * time[s] * exp(loading * new[s]))
            excess -= log1p(scale * time[s] * exp(loading * old[s]))
            log_ratio[s] += (
                count[s] * loading * (new[s] - old[s]) - (1 / variance + count[s]) * excess
            )
    for s in range(len(old)):
        if accept(rng, log_ratio[s]):
            old[s] = new[s]


@inner
def _regauged(values: Floats, shift: float, log_scale: float) -> tuple[float, float]:
    """The baseline and ``activity_sd`` that undo a shift or a scaling of all activities."""
    old = values[ACTIVITY_SD]
    new = old * math.exp(-log_scale)
    return values[BASELINE] * math.exp((new * new - old * old) / 2 - old * shift), new


@inner
def _gauge_log_density(step: float, given: Any) -> float:
    priors, values, scaling, count, first, second = given
    shift, log_scale = (0.0, step) if scaling else (step, 0.0)
    squares = second * math.exp(2 * log_scale) + shift * (2 * first + count * shift)
    result = count * log_scale - squares / 2
    for target in range(len(values)):
        baseline, loading = _regauged(values[target], shift, log_scale)
        result += log_prior(priors, BASELINE, 0, target, baseline) + math.log(baseline)
        result += log_prior(priors, ACTIVITY_SD, 0, target, loading) - log_scale
    return result


@inner
def _update_gauge(rng: Generator, priors: Priors, state: State) -> None:
    """Shift, then scale, all activities in the two ways that leave every rate as it is."""
    values, activity = state.values[0], state.activity
    for target in range(len(values)):
        if is_fixed(priors, BASELINE, 0, target) or is_fixed(priors, ACTIVITY_SD, 0, target):
            return
    for turn in range(2):
        given = priors, values, turn == 1, len(activity), total(activity), dot(activity, activity)
        step = slice_step(rng, _gauge_log_density, given, 6 / math.sqrt(len(activity)))
        shift, log_scale = (0.0, step) if turn == 1 else (step, 0.0)
        for target in range(len(values)):
            values[target, BASELINE], values[target, ACTIVITY_SD] = _regauged(
                values[target], shift, log_scale
            )
        for s in range(len(activity)):
            activity[s] = activity[s] * exp(log_scale) + shift


@compiled
def update_levels(
    rng: Generator,
    priors: Priors,
    state: State,
    work: Work,
    counts: Floats,
    exposure: Floats,
    tally: Floats,
) -> None:
    """Update the baselines, the levels and their spreads. ``tally`` is scratch."""
    _update_activity(rng, state, work, counts, exposure)
    _update_gauge(rng, priors, state)
    for target in range(len(counts)):
        count, time, values = counts[target], exposure[target], state.values[0, target]
        most = 0
        for s in range(len(count)):
            most = max(most, int(count[s]))
        fill(tally[: most + 1], 0.0)
        for s in range(len(count)):
            tally[int(count[s])] += 1
        for j in range(most, 0, -1):
            tally[j - 1] += tally[j]
        for variable in range(BASELINE, ACTIVITY_SD + 1):
            if not is_fixed(priors, variable, 0, target):
                given = (
                    priors,
                    values,
                    variable,
                    target,
                    count,
                    time,
                    state.activity,
                    tally[1 : most + 1],
                )
                width = (
                    6 / math.sqrt(1 + min(total(count), 10.0 * len(count)))
                    if variable == BASELINE
                    else 3.0
                )
                values[variable] *= math.exp(slice_step(rng, _scaled_log_density, given, width))
        shape, loading = 1 / values[LEVEL_SD] ** 2, values[ACTIVITY_SD]
        for s in range(len(count)):
            mean = values[BASELINE] * time[s] * exp(loading * (state.activity[s] - loading / 2))
            state.own_level[target, s] = max(
                rng.standard_gamma(shape + count[s]) / (shape + mean), 1e-100
            )


@compiled
def trend_exposures(streams: Streams, state: State, work: Work, exposure: Floats) -> None:
    """Write the trend's ``[type, sequence]`` integral."""
    for target in range(len(exposure)):
        trend.sequence_exposure(
            streams, target, state.trend[target], work.steps[0], exposure[target]
        )


@compiled
def refresh_background(streams: Streams, state: State, exposure: Floats) -> None:
    """Recompute the levels and the background, given `trend_exposures`."""
    for target in range(len(exposure)):
        level, loading = state.level[target], state.values[0, target, ACTIVITY_SD]
        for s in range(len(level)):
            level[s] = state.own_level[target, s] * exp(loading * (state.activity[s] - loading / 2))
        out = rate_part(streams, state, BACKGROUND, target)
        trend.trend_at_effects(streams, target, state.trend[target], level, out)
        state.exposure[target] = dot(level, exposure[target])
