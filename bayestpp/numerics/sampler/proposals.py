"""Proposals for one edge's variables. Warm-up tunes them, and they are frozen afterwards.

Each writes new values and returns ``log q(old | new) - log q(new | old)``.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bayestpp.numerics.compiled import Floats, copy, fill, find, inner, signed
from bayestpp.numerics.sampler.random import pick, student, student_log_density
from bayestpp.numerics.sampler.state import (
    BRANCHING,
    DECAY,
    EDGE_VARIABLES,
    LAG,
    LAG_SD,
    ONSET,
    Priors,
    edge_log_prior,
    is_fixed,
    log_prior,
    onset_width,
    prior_quantile,
)

# Kinds of proposal. The first five step one variable, and share its index.
FITTED, PROFILED, WALK, RIDGE, JUMP = range(EDGE_VARIABLES, EDGE_VARIABLES + 5)
CARRIED = EDGE_VARIABLES + 5  # Added to a kind, for the moves that carry sequences' lags along.
KINDS = 2 * CARRIED
PROFILE_LAGS, PROFILE_ONSETS = 96, 12
_PRIOR_SHARE = 0.25  # Of births, so that every value can be reached and left.
_FITTED_SHARE = 0.4
_BOX = 1.6  # The width, in decay times, of the flat kernel that is most like an exponential one.


class Births(NamedTuple):
    """For each pair, an approximate posterior over cells of lag and decay, given the edge."""

    lag_bounds: Floats
    log_decay_bounds: Floats
    cumulative: NDArray[np.float32]
    """``[source, target, cell + 1]``, from 0 to 1; the lag's index varies fastest."""
    log_branching: NDArray[np.float32]
    """``[source, target, centre or spread, cell]``."""
    attempt: Floats
    """The chance of trying a birth in a sweep."""


class Tuning(NamedTuple):
    """What warm-up has learned about each ``[source, target]`` edge."""

    fitted: NDArray[np.bool_]
    mean: Floats
    """Of the edge's `coordinate`s."""
    factor: Floats
    """Their covariance's Cholesky factor; zero in the rows of fixed variables."""
    shear: Floats
    """How far the baseline falls per unit of branching."""
    profile_share: Floats
    """How often the lag and onset are drawn from the table below, and not from the fit."""
    lag_bounds: Floats
    onset_bounds: Floats
    cumulative: Floats
    log_step: Floats
    """``[source, target, kind]`` factors on random steps."""
    tally: Floats
    """``[source, target, kind, tried or accepted]``."""
    effort: Floats
    """Proposals per visit."""
    visits: Floats
    """Visits per sweep, each with a chance of birth or death."""
    carrying: Floats
    """Moves per visit that carry the sequences' lags along."""


@inner
def coordinate(variable: int, value: float) -> tuple[float, float]:
    """The scale on which a variable is closest to normal, and the log of its slope.

    The decay becomes a time, since data fix ``lag + 1 / decay`` best.
    """
    if variable == BRANCHING:
        return math.log(value), -math.log(value)
    if variable == DECAY:
        return 1 / value, -2 * math.log(value)
    if variable == ONSET:
        return math.sqrt(value), -math.log(4 * value) / 2
    return value, 0.0


@inner
def _from_coordinate(variable: int, position: float) -> float:
    if variable == BRANCHING:
        return math.exp(position)
    if variable == DECAY:
        return 1 / position
    return position * abs(position) if variable == ONSET else position


@inner
def _cell(bounds: Floats, value: float) -> tuple[int, float]:
    """The cell that holds a value, and the log density of a uniform draw within it."""
    cell = min(find(bounds, value), len(bounds) - 2)
    inside = bounds[0] <= value <= bounds[-1]
    return cell, -math.log(bounds[cell + 1] - bounds[cell]) if inside else -math.inf


@inner
def _within(rng: Generator, bounds: Floats, cell: int) -> float:
    return bounds[cell] + rng.random() * (bounds[cell + 1] - bounds[cell])


@inner
def _profile_log_density(tuning: Tuning, source: int, target: int, values: Floats) -> float:
    lag_cell, by_lag = _cell(tuning.lag_bounds[source, target], values[LAG])
    onset_cell, by_onset = _cell(tuning.onset_bounds[source, target], math.sqrt(values[ONSET]))
    cell, cumulative = onset_cell * PROFILE_LAGS + lag_cell, tuning.cumulative[source, target]
    if tuning.factor[source, target, ONSET, ONSET] == 0:
        cell, by_onset = lag_cell, 0.0
    return math.log(cumulative[cell + 1] - cumulative[cell]) + by_lag + by_onset


@inner
def _centre(tuning: Tuning, source: int, target: int, variable: int, scores: Floats) -> float:
    """A coordinate's fitted mean, given the standard scores of the earlier ones."""
    centre = tuning.mean[source, target, variable]
    for earlier in range(variable):
        centre += tuning.factor[source, target, variable, earlier] * scores[earlier]
    return centre


@inner
def _fitted_log_density(
    tuning: Tuning, source: int, target: int, values: Floats, first: int, scores: Floats
) -> float:
    """Write the standard ``scores``; return the log density of the variables from ``first`` on."""
    result = 0.0
    for variable in range(EDGE_VARIABLES):
        spread, scores[variable] = tuning.factor[source, target, variable, variable], 0.0
        if spread > 0:
            position, log_slope = coordinate(variable, values[variable])
            scores[variable] = (
                position - _centre(tuning, source, target, variable, scores)
            ) / spread
            result += log_slope
            if variable >= first:
                result += student_log_density(scores[variable]) - math.log(spread)
    return result


@inner
def _draw_fitted(
    rng: Generator,
    tuning: Tuning,
    source: int,
    target: int,
    new: Floats,
    first: int,
    walk: float,
    scores: Floats,
) -> None:
    """Draw the variables from ``first`` on: afresh, or by a ``walk`` from their ``scores``."""
    for variable in range(first, EDGE_VARIABLES):
        spread = tuning.factor[source, target, variable, variable]
        if spread > 0:
            scores[variable] = (
                scores[variable] + walk * rng.standard_normal() if walk > 0 else student(rng)
            )
            position = _centre(tuning, source, target, variable, scores) + spread * scores[variable]
            new[variable] = _from_coordinate(variable, position)


@inner
def _propose_jointly(
    rng: Generator,
    tuning: Tuning,
    kind: int,
    size: float,
    source: int,
    target: int,
    old: Floats,
    new: Floats,
    scores: Floats,
) -> float:
    """A `FITTED` or `PROFILED` draw, or a `WALK` in the fit's standard scores."""
    drawn = ONSET + 1 if kind == PROFILED else 0
    scored = EDGE_VARIABLES if kind == WALK else drawn
    log_ratio = _fitted_log_density(tuning, source, target, old, scored, scores)
    if kind == PROFILED:
        onset_cell, lag_cell = divmod(
            find(tuning.cumulative[source, target], rng.random()), PROFILE_LAGS
        )
        new[LAG] = _within(rng, tuning.lag_bounds[source, target], lag_cell)
        if tuning.factor[source, target, ONSET, ONSET] > 0:
            new[ONSET] = _within(rng, tuning.onset_bounds[source, target], onset_cell) ** 2
        log_ratio += _profile_log_density(tuning, source, target, old)
        log_ratio -= _profile_log_density(tuning, source, target, new)
        _fitted_log_density(tuning, source, target, new, scored, scores)
    walk = size * math.exp(0.5 * rng.standard_normal())
    _draw_fitted(rng, tuning, source, target, new, drawn, walk if kind == WALK else 0.0, scores)
    return log_ratio - _fitted_log_density(tuning, source, target, new, scored, scores)


@inner
def draw_birth(
    rng: Generator,
    priors: Priors,
    births: Births,
    tuning: Tuning,
    source: int,
    target: int,
    buffers: Floats,
) -> None:
    """Draw a new edge's values into ``buffers[0]``: from the prior, the scan or the fit."""
    new = buffers[0]
    for variable in range(EDGE_VARIABLES):
        new[variable] = prior_quantile(priors, variable, source, target, rng.random())
    if tuning.fitted[source, target] and rng.random() < _FITTED_SHARE:
        fill(buffers[1], 0.0)
        _draw_fitted(rng, tuning, source, target, new, signed(0), 0.0, buffers[1])
        return
    if rng.random() < _PRIOR_SHARE:
        return
    cumulative = births.cumulative[source, target]
    cell = find(cumulative, rng.random())
    decay_cell, lag_cell = divmod(cell, len(births.lag_bounds) - 1)
    if not is_fixed(priors, LAG, source, target):
        new[LAG] = _within(rng, births.lag_bounds, lag_cell)
    if not is_fixed(priors, DECAY, source, target):
        new[DECAY] = math.exp(_within(rng, births.log_decay_bounds, decay_cell))
    if not is_fixed(priors, BRANCHING, source, target):
        law = births.log_branching[source, target]
        new[BRANCHING] = math.exp(law[0, cell] + law[1, cell] * rng.standard_normal())


@inner
def birth_log_density(
    priors: Priors,
    births: Births,
    tuning: Tuning,
    source: int,
    target: int,
    values: Floats,
    scores: Floats,
) -> float:
    """The log density of `draw_birth`."""
    lag_cell, by_lag = _cell(births.lag_bounds, values[LAG])
    decay_cell, by_decay = _cell(births.log_decay_bounds, math.log(values[DECAY]))
    cell = decay_cell * (len(births.lag_bounds) - 1) + lag_cell
    cumulative, law = births.cumulative[source, target], births.log_branching[source, target]
    score = (math.log(values[BRANCHING]) - law[0, cell]) / law[1, cell]
    by_branching = -(score**2) / 2 - math.log(2.5066282746310002 * law[1, cell] * values[BRANCHING])
    ratio = math.log(np.float64(cumulative[cell + 1]) - cumulative[cell])
    for variable, density in (
        (LAG, by_lag),
        (DECAY, by_decay - math.log(values[DECAY])),
        (BRANCHING, by_branching),
    ):
        if not is_fixed(priors, variable, source, target):
            ratio += density - log_prior(priors, variable, source, target, values[variable])
    mixture = _PRIOR_SHARE + (1 - _PRIOR_SHARE) * math.exp(min(ratio, 700.0))
    prior = edge_log_prior(priors, source, target, values)
    if tuning.fitted[source, target]:
        ratio = _fitted_log_density(tuning, source, target, values, signed(0), scores) - prior
        mixture = (1 - _FITTED_SHARE) * mixture + _FITTED_SHARE * math.exp(min(ratio, 700.0))
    return prior + math.log(mixture)


@inner
def _propose_step(
    rng: Generator, priors: Priors, variable: int, size: float, lag_moves: bool, new: Floats
) -> float:
    """Step one variable. Half of the time the lag moves too, to hold what the data fix best."""
    step = size * math.exp(rng.standard_normal()) * rng.standard_normal()
    follow = lag_moves and rng.random() < 0.5
    if variable == LAG:
        new[LAG] += step / new[DECAY]
        return 0.0
    if follow and variable == ONSET:
        return _reshape(priors, onset_width(priors, new) * math.exp(step), 1 / new[DECAY], new)
    old = new[variable]
    new[variable] *= math.exp(step)
    if follow and variable == DECAY:
        new[LAG] += 1 / old - 1 / new[DECAY]
    return step


@inner
def _half_rise(width: float, time: float) -> float:
    """When the kernel first reaches half its peak, counted from the lag."""
    return -time * math.log1p(math.expm1(-width / time) / 2) - width / 2


@inner
def _reshape(priors: Priors, width: float, time: float, new: Floats) -> float:
    """Give the kernel another box and decay time, with its rise in place.

    Returns the log ratio of a step that is symmetric in the logs of both.
    """
    old_lag, old_width, old_time = new[LAG], onset_width(priors, new), 1 / new[DECAY]
    new[LAG] += _half_rise(old_width, old_time) - _half_rise(width, time)
    new[ONSET], new[DECAY] = width / (2 * new[LAG]) if priors.relative_onset else width, 1 / time
    stretch = old_lag / new[LAG] if priors.relative_onset else 1.0
    return math.log(stretch * width / old_width * old_time / time) if stretch > 0 else -math.inf


@inner
def _propose_swap(rng: Generator, priors: Priors, new: Floats) -> float:
    """Swap the roles of the box and the decay: the shorter shapes the rise, the longer the fall.

    A few events fit a flat top as well as an exponential tail, and little lies between the two.
    """
    width, time = onset_width(priors, new), 1 / new[DECAY]
    was_flat = width > _BOX * time
    long, short = math.exp(0.3 * rng.standard_normal()), math.exp(0.7 * rng.standard_normal())
    new_width = _BOX * time * (short if was_flat else long)
    new_time = width / _BOX * (long if was_flat else short)
    if (new_width > _BOX * new_time) == was_flat:
        return -math.inf
    # A flat top leaves the tail's effects to the background.
    factor = (4 + width / (width + time)) / (4 + new_width / (new_width + new_time))
    new[BRANCHING] *= factor
    return _reshape(priors, new_width, new_time, new) + math.log(factor)


@inner
def _propose_along_ridge(
    rng: Generator, priors: Priors, source: int, target: int, size: float, new: Floats
) -> float:
    """Trade one part of the delay's variance for another, holding its total and the mean delay.

    The parts are the onset's box, the spread between sequences, and the decay's time.
    """
    has_box = not is_fixed(priors, ONSET, source, target)
    has_sd = not is_fixed(priors, LAG_SD, source, target)
    if not (has_box or has_sd):
        return math.nan
    if has_box and rng.random() < 0.55:
        return _propose_swap(rng, priors, new)
    idle = 1 if not has_sd else 0 if not has_box else pick(rng, 3)
    box, sd, time = onset_width(priors, new) / math.sqrt(12.0), new[LAG_SD], 1 / new[DECAY]
    x, y = sd if idle == 0 else box, sd if idle == 2 else time
    angle, stretch = size * math.exp(0.7 * rng.standard_normal()) * rng.standard_normal(), 1.0
    if rng.random() < 0.2:  # A leap, between modes that are mostly one part.
        angle = math.pi / 2 * rng.random() - math.atan2(x, y)
        stretch = math.exp(0.2 * rng.standard_normal())
    cos, sin = stretch * math.cos(angle), stretch * math.sin(angle)
    x, y = x * cos + y * sin, y * cos - x * sin
    old_lag, new_time = new[LAG], time if idle == 2 else y
    new[LAG_SD] = x if idle == 0 else y if idle == 2 else sd
    if idle != 2:
        new[LAG], new[DECAY] = old_lag + time - y, 1 / y
    log_slope = 2 * math.log(stretch * time / new_time)
    if has_box:
        new[ONSET] = (box if idle == 0 else x) * math.sqrt(12.0)
        if priors.relative_onset:
            new[ONSET] /= 2 * new[LAG]
            log_slope += math.log(old_lag / new[LAG])
    return log_slope if not math.isnan(log_slope) else -math.inf


@inner
def choose_kind(rng: Generator, tuning: Tuning, source: int, target: int, turn: int) -> int:
    """The first proposal of a sweep is a fresh draw if there is a fit; others are often local."""
    if tuning.fitted[source, target]:
        if turn == 0 or rng.random() < 0.3:
            return PROFILED if rng.random() < tuning.profile_share[source, target] else FITTED
        if rng.random() < 0.6:
            return WALK if rng.random() < 0.4 else RIDGE
    elif rng.random() < 0.25:
        return RIDGE
    kind = pick(rng, EDGE_VARIABLES + 2)
    return kind if kind < EDGE_VARIABLES else kind + RIDGE - EDGE_VARIABLES


@inner
def propose(
    rng: Generator,
    priors: Priors,
    births: Births,
    tuning: Tuning,
    kind: int,
    slot: int,
    source: int,
    target: int,
    old: Floats,
    buffers: Floats,
) -> float:
    """Write a proposal to ``buffers[0]``. Its log ratio includes the priors.

    That is NaN for a kind that the edge's fixed variables rule out. ``slot`` picks the step size.
    """
    new, size = buffers[0], math.exp(tuning.log_step[source, target, slot])
    copy(old[:EDGE_VARIABLES], new)
    lag_moves = not is_fixed(priors, LAG, source, target)
    if kind < EDGE_VARIABLES:
        if is_fixed(priors, kind, source, target):
            return math.nan
        log_ratio = _propose_step(rng, priors, kind, size, lag_moves, new)
    elif kind == RIDGE:
        log_ratio = _propose_along_ridge(rng, priors, source, target, size, new)
        if math.isnan(log_ratio):
            return log_ratio
    elif kind == JUMP:
        draw_birth(rng, priors, births, tuning, source, target, buffers)
        log_ratio = birth_log_density(priors, births, tuning, source, target, old, buffers[1])
        log_ratio -= birth_log_density(priors, births, tuning, source, target, new, buffers[1])
    else:
        log_ratio = _propose_jointly(rng, tuning, kind, size, source, target, old, new, buffers[1])
    log_ratio += edge_log_prior(priors, source, target, new)
    log_ratio -= edge_log_prior(priors, source, target, old)
    return log_ratio if log_ratio > -math.inf else -math.inf


@inner
def record(
    tuning: Tuning, source: int, target: int, kind: int, accepted: bool, gain: float
) -> None:
    """Count a proposal and, while ``gain`` is positive, steer its step towards 30% acceptance."""
    tuning.tally[source, target, kind, 0] += 1
    tuning.tally[source, target, kind, 1] += accepted
    log_step = tuning.log_step[source, target, kind] + gain * (accepted - 0.3)
    tuning.log_step[source, target, kind] = min(log_step, 3.0 if kind % CARRIED == LAG else 0.5)
