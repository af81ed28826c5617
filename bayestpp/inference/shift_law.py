"""The shifts' prior, and the law that they follow while their edge is off.

Shifts from the prior would spoil most births of a sharp edge. An absent edge's shifts touch no
event, so they may follow any law, if births and deaths count the ratio (Carlin and Chib's device).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.density_table import HIGH, LOG_DENSITY, LOW, QUANTILE, look_up
from bayestpp.numerics.sampler.state import Priors
from bayestpp.numerics.shifts import Design

_PRIOR_SHARE = 0.4
_NARROW, _OFFSET = 0.04, 0.25
_LOG_ROOT = math.log(2 * math.pi) / 2


class ShiftPrior(NamedTuple):
    """The prior of shifts before centring: normal given a covariate's spread, or the user's."""

    priors: Priors
    design: Design

    @property
    def pooled(self) -> bool:
        """Whether the shifts have spreads."""
        return self.priors.spread_row.size > 0

    @property
    def fixed(self) -> bool:
        """Whether the shifts are constants."""
        frame = self.priors.tables.frame[self.priors.shift_row]
        return not self.pooled and bool((frame[..., LOW] == frame[..., HIGH]).all())

    def log_density(self, shift: Floats, spread: Floats, index: Any = ...) -> Floats:
        """Each element's, for the shifts at a ``[source, target, shift]`` index."""
        if self.pooled:
            scale = spread[..., self.design.covariate][index]
            return -np.square(shift / scale) / 2 - np.log(scale) - _LOG_ROOT
        rows = self.priors.shift_row[index]
        return look_up(self.priors.tables, LOG_DENSITY, rows, np.exp(shift)) + shift

    def spread_log_density(self, spread: Floats, index: Any = ...) -> Floats:
        """The density of the spreads' logs."""
        rows = self.priors.spread_row[index]
        return look_up(self.priors.tables, LOG_DENSITY, rows, spread) + np.log(spread)

    def draw(self, rng: np.random.Generator | None) -> tuple[Floats, Floats]:
        """Every pair's shifts and spreads; without ``rng``, their medians."""
        rows = self.priors.spread_row if self.pooled else self.priors.shift_row
        values = look_up(self.priors.tables, QUANTILE, rows, rng.random(rows.shape) if rng else 0.5)
        if not self.pooled:
            return np.log(values), values[..., :0]
        scale = values[..., self.design.covariate]
        return scale * (rng.standard_normal(scale.shape) if rng else 0.0), values


class Guess(NamedTuple):
    """A normal law for ``[source, target, shift]``, plus an offset common to each covariate's."""

    mean: Floats
    scale: Floats


def first_guess(types: int, design: Design) -> Guess:
    """Shifts near 0, which suit a lag that was found by pooling all sequences."""
    shape = (types, types, len(design.covariate))
    return Guess(np.zeros(shape), np.full(shape, _NARROW))


def fit_guess(guess: Guess, pair: tuple[int, int], twins: Ints, draws: Floats) -> None:
    """Fit an edge's guess to its centred shifts. Twin sources share it, to let them swap."""
    sources = np.append(twins[(twins == pair[0]).any(axis=1)], pair[0])
    guess.mean[sources, pair[1]] = draws.mean(axis=0)
    guess.scale[sources, pair[1]] = 1.3 * draws.std(axis=0) + 1e-4


def _offset_scales(design: Design) -> Floats:
    return _OFFSET * design.centring.sum(axis=0) / np.sqrt(np.bincount(design.covariate))


def draw_absent(rng: np.random.Generator, prior: ShiftPrior, guess: Guess) -> tuple[Floats, Floats]:
    """Shifts and spreads for every pair, from a mixture of the prior and the guess."""
    (shift, spread), pair = prior.draw(rng), guess.mean.shape[:2]
    scales = _offset_scales(prior.design)
    offset = (scales * rng.standard_normal((*pair, len(scales))))[..., prior.design.covariate]
    guessed = guess.mean + offset + guess.scale * rng.standard_normal(shift.shape)
    return np.where(rng.random((*pair, 1)) < _PRIOR_SHARE, shift, guessed), spread


def log_odds(prior: ShiftPrior, guess: Guess, shift: Floats, spread: Floats) -> Floats:
    """By pair, the log of the prior over the density of `draw_absent`."""
    variance = _offset_scales(prior.design) ** 2
    member = prior.design.covariate[:, None] == np.arange(len(variance))
    score = (shift - guess.mean) / guess.scale
    pull, widening = (score / guess.scale) @ member, 1 + variance * (guess.scale**-2 @ member)
    guessed = (variance * pull**2 / widening - np.log(widening)).sum(axis=-1) / 2
    guessed -= (score**2 / 2 + np.log(guess.scale) + _LOG_ROOT).sum(axis=-1)
    ratio = guessed - prior.log_density(shift, spread).sum(axis=-1)
    return -np.logaddexp(math.log(_PRIOR_SHARE), math.log(1 - _PRIOR_SHARE) + ratio)
