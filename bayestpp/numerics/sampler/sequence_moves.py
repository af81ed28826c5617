"""Moves on edges whose lag differs between sequences.

Most sum the sequences' lags out over a grid, which makes the likelihood smooth in the population's
values. The grid's warp is drawn near those values and counts in the acceptance ratio, so it follows
them wherever they go. Where the lags barely vary, a move that carries them along takes over.
"""

import math

from numpy.random import Generator

from bayestpp.numerics import lag_law
from bayestpp.numerics.compiled import (
    Floats,
    add_scaled,
    boolean,
    compiled,
    copy,
    fill,
    inner,
    log,
    total,
)
from bayestpp.numerics.lag_law import Law
from bayestpp.numerics.profile import add_profile
from bayestpp.numerics.sampler import lag_grid
from bayestpp.numerics.sampler.edge_moves import (
    OTHERS,
    SHIFTED_LAGS,
    TRIAL,
    birth_log_odds,
    birth_shear,
    edge_probability,
    keep_trial,
    score,
    try_edge,
    turns,
)
from bayestpp.numerics.sampler.lag_grid import LAGS, PROFILE, SHIFTED, TRIAL_PROFILE, Warp
from bayestpp.numerics.sampler.proposals import (
    CARRIED,
    Births,
    Tuning,
    choose_kind,
    draw_birth,
    propose,
    record,
)
from bayestpp.numerics.sampler.random import accept, pick
from bayestpp.numerics.sampler.state import (
    BACKGROUND,
    BASELINE,
    BRANCHING,
    DECAY,
    LAG,
    LAG_SD,
    NOTHING,
    ONSET,
    Priors,
    State,
    Work,
    is_fixed,
    log_prior,
    onset_width,
    rate_part,
    sum_edges,
)
from bayestpp.numerics.shifts import write_lags
from bayestpp.numerics.streams import Streams

REST = 2  # The row of `Work.effects` for the rate without the edge, background included.
_CHEAP_TURNS = 2
_FAR = 15.0  # A move that changes the warp's log density by more is not worth a pass.


@inner
def _law(priors: Priors, values: Floats) -> Law:
    return lag_law.make_law(priors.lag_family, values[LAG], values[LAG_SD], priors.max_lag)


@inner
def _warp_law(
    priors: Priors, tuning: Tuning, source: int, target: int, values: Floats
) -> tuple[float, float, float]:
    """The warp's typical scale, and the spreads of its centre and log scale.

    They are as loose as the posterior, so that the warp does not hold the values back.
    """
    sd, drift, looseness = min(_law(priors, values).sd, priors.max_lag), 0.0, 0.5
    if tuning.fitted[source, target]:
        factor, mean = tuning.factor[source, target], tuning.mean[source, target]
        variable = LAG if priors.lag_family == lag_law.EXPONENTIAL else LAG_SD
        spread = math.sqrt(
            factor[variable, LAG] ** 2
            + factor[variable, ONSET] ** 2
            + factor[variable, LAG_SD] ** 2
        )
        drift = min(factor[LAG, LAG], sd)
        looseness = min(max(3 * spread / mean[variable], 0.3), 0.9) if spread > 0 else 0.3
    return sd + drift, looseness * sd + 2 * drift, looseness


@inner
def _draw_warp(
    rng: Generator, priors: Priors, tuning: Tuning, source: int, target: int, values: Floats
) -> Warp:
    scale, spread, looseness = _warp_law(priors, tuning, source, target, values)
    centre = values[LAG] + spread * rng.standard_normal()
    return Warp(
        centre, scale * math.exp(looseness * rng.standard_normal()), 4 * math.exp(1.5 * looseness)
    )


@inner
def _warp_log_density(
    priors: Priors, tuning: Tuning, source: int, target: int, values: Floats, warp: Warp
) -> float:
    scale, spread, looseness = _warp_law(priors, tuning, source, target, values)
    squares = ((warp.centre - values[LAG]) / spread) ** 2 + (
        math.log(warp.scale / scale) / looseness
    ) ** 2
    return -squares / 2 - math.log(spread)


@inner
def _write_rest(streams: Streams, state: State, work: Work, target: int, baseline: float) -> None:
    background = rate_part(streams, state, BACKGROUND, target)
    copy(work.effects[OTHERS, : len(background)], work.effects[REST])
    add_scaled(work.effects[REST], baseline, background)


@inner
def _write_profile(
    streams: Streams,
    priors: Priors,
    state: State,
    work: Work,
    source: int,
    target: int,
    values: Floats,
    baseline: float,
    out: Floats,
) -> None:
    _write_rest(streams, state, work, target, baseline)
    for sequence in range(len(out)):
        fill(out[sequence], 0.0)
    kernel = values[BRANCHING], values[DECAY], onset_width(priors, values)
    grid, shift = work.grid[LAGS], state.shift[source, target]
    if len(shift):
        factors = work.sequences[SHIFTED_LAGS]
        fill(factors, 1.0)
        write_lags(streams.design, shift, factors, factors)
        grid = work.grid[SHIFTED]
        for sequence in range(len(out)):
            fill(grid[sequence], 0.0)
            add_scaled(grid[sequence], factors[sequence], work.grid[LAGS, sequence])
    add_profile(
        streams, source, target, kernel, work.effects[REST], grid, work.scratch, work.points, out
    )


@inner
def _redraw_lags(
    rng: Generator,
    streams: Streams,
    priors: Priors,
    state: State,
    work: Work,
    source: int,
    target: int,
    power: float,
) -> None:
    """Draw each lag from its grid, then move it off the grid by a Metropolis step."""
    values, lags = state.values[source, target], state.sequence_lag[source, target]
    law, offsets = _law(priors, values), streams.effect_offsets[target]
    integral = work.sequences[0]
    old_integral = work.sequences[1]
    moved = work.sequences[2]
    log_ratio = work.sequences[3]
    lag_grid.draw(rng, law, work.grid, power, lags)
    mass = try_edge(streams, priors, state, work, source, target, values, lags, boolean(False))
    keep_trial(streams, state, work, source, target, values, mass)
    copy(integral, old_integral)
    for s in range(len(lags)):
        if rng.random() < 0.15:
            exponential = law.family == lag_law.EXPONENTIAL
            moved[s] = lag_law.from_score(
                law, rng.standard_exponential() if exponential else rng.standard_normal()
            )
            log_ratio[s] = 0.0
        else:
            size = min(
                0.15 * min(law.sd, priors.max_lag),
                2 / (values[DECAY] * (1 + offsets[s + 1] - offsets[s])),
            )
            moved[s] = lags[s] + size * math.exp(3 * rng.random() - 1.5) * rng.standard_normal()
            log_ratio[s] = lag_law.log_density(law, moved[s]) - lag_law.log_density(law, lags[s])
        if not 0 < moved[s] < priors.max_lag:
            moved[s], log_ratio[s] = lags[s], -math.inf
    try_edge(streams, priors, state, work, source, target, values, moved, boolean(False))
    _write_rest(streams, state, work, target, state.values[0, target, BASELINE])
    old = rate_part(streams, state, source, target)
    new = work.effects[TRIAL]
    change = work.effects[REST]
    weight, branching = streams.effect_weight[offsets[0] :], values[BRANCHING]
    for i in range(len(old)):
        change[i] = weight[i] * log(
            (change[i] + branching * new[i]) / (change[i] + branching * old[i])
        )
    for s in range(len(lags)):
        low, high = offsets[s] - offsets[0], offsets[s + 1] - offsets[0]
        gain = total(change[low:high]) - branching * (integral[s] - old_integral[s])
        if accept(rng, log_ratio[s] + power * gain):
            lags[s], old_integral[s] = moved[s], integral[s]
            copy(new[low:high], old[low:high])
    state.mass[source, target] = total(old_integral)


@inner
def _hold_width(priors: Priors, source: int, target: int, old: Floats, new: Floats) -> float:
    """Rescale a relative onset so that its width stays, and return the log ratio of doing so."""
    if not priors.relative_onset or new[LAG] == old[LAG]:
        return 0.0
    new[ONSET] *= old[LAG] / new[LAG]
    before = log_prior(priors, ONSET, source, target, old[ONSET])
    after = log_prior(priors, ONSET, source, target, new[ONSET])
    return after - before + math.log(old[LAG] / new[LAG])


@inner
def _update_summed_out(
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
    """With the lags summed out: a birth; or else new values several times, and then a death."""
    exists, values, new = state.edge[source, target], state.values[source, target], work.values[0]
    lags, weights, trial = state.sequence_lag[source, target], work.points[0], work.effects[OTHERS]
    baseline = state.values[0, target, BASELINE]
    # With the lags summed out there is no one mass, so each cause counts as a whole effect.
    offsets = streams.cause_offsets[source]
    causes = streams.cause_count[offsets[-1]] - streams.cause_count[offsets[0]]
    room = causes * birth_shear(rng, priors, state, target)
    if not exists:
        draw_birth(rng, priors, births, tuning, source, target, work.values)
        copy(new, values)
        baseline -= room * values[BRANCHING]
        if not (
            baseline > 0
            and birth_log_odds(priors, births, tuning, state, work, source, target, values)
            > -math.inf
        ):
            return
    warp = _draw_warp(rng, priors, tuning, source, target, values)
    outside = lag_grid.lay(
        rng, warp, _law(priors, values), priors.max_lag, lags, not exists, work.grid
    )
    _write_profile(
        streams, priors, state, work, source, target, values, baseline, work.grid[PROFILE]
    )
    without = score(streams, priors, state, work, target, baseline, 0.0, trial, 0.0)
    added = lag_grid.summed_out(_law(priors, values), work.grid, work.grid[PROFILE], weights)
    width_can_stay = not (priors.relative_onset and is_fixed(priors, ONSET, source, target))
    turn, last = -_CHEAP_TURNS, turns(rng, tuning, source, target)
    for _ in range(_CHEAP_TURNS + 3 * last if exists else 0):
        cheap = turn < 0  # The population law alone, which needs no new profile.
        kind = (
            (LAG if turn & 1 else LAG_SD)
            if cheap
            else choose_kind(rng, tuning, source, target, turn)
        )
        cheap_turn, cheap = cheap, kind == LAG_SD or (kind == LAG and width_can_stay)
        log_ratio = propose(
            rng, priors, births, tuning, kind, kind, source, target, values, work.values
        )
        if math.isnan(log_ratio):
            turn += cheap_turn
            continue
        log_ratio += _hold_width(priors, source, target, values, new) if cheap else 0.0
        shifted = baseline - tuning.shear[source, target] * (new[BRANCHING] - values[BRANCHING])
        pull = _warp_log_density(priors, tuning, source, target, new, warp)
        pull -= _warp_log_density(priors, tuning, source, target, values, warp)
        accepted = False
        if log_ratio > -math.inf and shifted > 0 and abs(pull) < _FAR:
            profile, new_without = work.grid[PROFILE if cheap else TRIAL_PROFILE], without
            if not cheap:
                _write_profile(streams, priors, state, work, source, target, new, shifted, profile)
                new_without = score(streams, priors, state, work, target, shifted, 0.0, trial, 0.0)
            new_added = lag_grid.summed_out(_law(priors, new), work.grid, profile, weights)
            accepted = accept(rng, log_ratio + pull + new_without + new_added - without - added)
            if accepted:
                copy(new, values)
                baseline, without, added = shifted, new_without, new_added
                for s in range(0 if cheap else len(lags)):
                    copy(profile[s], work.grid[PROFILE, s])
        record(tuning, source, target, kind, accepted, gain)
        turn += cheap_turn or not cheap
        if turn >= last:
            break
    present = exists
    if outside == 0 and edge_probability(priors, state, source, target) < 1:
        alone = baseline + room * values[BRANCHING]
        log_odds = birth_log_odds(priors, births, tuning, state, work, source, target, values)
        log_odds += (
            without + added - score(streams, priors, state, work, target, alone, 0.0, trial, 0.0)
        )
        present = accept(rng, -log_odds if exists else log_odds) != exists
        if exists and not present:
            state.edge[source, target], state.values[0, target, BASELINE] = False, alone
    if present:
        state.values[0, target, BASELINE] = baseline
        _redraw_lags(rng, streams, priors, state, work, source, target, 1.0)


@inner
def _update_carrying(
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
    """Propose new values, while each sequence's lag keeps its standard score."""
    values, new = state.values[source, target], work.values[0]
    lags, moved = state.sequence_lag[source, target], work.sequences[2]
    kind = LAG if rng.random() < 0.5 else LAG_SD
    if rng.random() < 0.6:
        kind = choose_kind(rng, tuning, source, target, pick(rng, 2))
    log_ratio = propose(
        rng, priors, births, tuning, kind, CARRIED + kind, source, target, values, work.values
    )
    baseline = state.values[0, target, BASELINE]
    shifted = baseline - tuning.shear[source, target] * (new[BRANCHING] - values[BRANCHING])
    if not (log_ratio > -math.inf and shifted > 0):
        return
    old_law, new_law, inside = _law(priors, values), _law(priors, new), True
    for s in range(len(lags)):
        moved[s] = lag_law.from_score(new_law, lag_law.standardise(old_law, lags[s]))
        inside &= 0 < moved[s] < priors.max_lag
    accepted = False
    if inside:
        excitation, mass = rate_part(streams, state, source, target), state.mass[source, target]
        log_ratio += len(lags) * (old_law.log_mass - new_law.log_mass)
        log_ratio -= score(
            streams, priors, state, work, target, baseline, values[BRANCHING], excitation, mass
        )
        mass = try_edge(streams, priors, state, work, source, target, new, moved, boolean(False))
        log_ratio += score(
            streams, priors, state, work, target, shifted, new[BRANCHING], work.effects[TRIAL], mass
        )
        accepted = accept(rng, log_ratio)
    if accepted:
        keep_trial(streams, state, work, source, target, new, mass)
        copy(moved, lags)
        state.values[0, target, BASELINE] = shifted
    record(tuning, source, target, CARRIED + kind, accepted, gain)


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
    """Update every pair's edge, and its sequences' lags."""
    for target in range(len(state.edge)):
        for source in range(len(state.edge)):
            for _ in range(int(tuning.visits[source, target] + rng.random())):
                if state.edge[source, target] or rng.random() < births.attempt[source, target]:
                    sum_edges(streams, state, target, source, NOTHING, work.effects[OTHERS])
                    _update_summed_out(
                        rng, streams, priors, births, tuning, state, work, source, target, gain
                    )
                    for _ in range(
                        int(tuning.carrying[source, target] + rng.random())
                        * state.edge[source, target]
                    ):
                        _update_carrying(
                            rng, streams, priors, births, tuning, state, work, source, target, gain
                        )


@compiled
def update_lags(
    rng: Generator,
    streams: Streams,
    priors: Priors,
    state: State,
    work: Work,
    source: int,
    target: int,
    power: float,
) -> None:
    """Redraw one edge's lags with all else held, and the likelihood raised to ``power``.

    ``work.grid`` is left with the grid, the profile and the probabilities of the draw.
    """
    values, baseline = state.values[source, target], state.values[0, target, BASELINE]
    law = _law(priors, values)
    sum_edges(streams, state, target, source, NOTHING, work.effects[OTHERS])
    warp = Warp(values[LAG], min(law.sd, priors.max_lag), 6.0)
    lag_grid.lay(
        rng,
        warp,
        law,
        priors.max_lag,
        state.sequence_lag[source, target],
        boolean(False),
        work.grid,
    )
    _write_profile(
        streams, priors, state, work, source, target, values, baseline, work.grid[PROFILE]
    )
    _redraw_lags(rng, streams, priors, state, work, source, target, power)
