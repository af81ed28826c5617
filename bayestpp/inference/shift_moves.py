"""Moves on the shifts by which covariates and periods multiply an edge's lag.

The main one lays a grid through each group's current shift and draws a point by the lag profile,
which is exact and sees every mode in reach. The other groups' lags stay, so the edge's own lag,
which is their geometric mean, moves too. With sequence lags it takes turns with the same move on
the population law, in which every sequence's lag stays.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayestpp.inference import shift_law
from bayestpp.inference.shift_law import ShiftPrior
from bayestpp.numerics import lag_law, likelihood
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.density_table import LOG_DENSITY, look_up
from bayestpp.numerics.profile import lag_profile
from bayestpp.numerics.sampler import edge_moves
from bayestpp.numerics.sampler.state import (
    BRANCHING,
    DECAY,
    EDGE_VARIABLES,
    LAG,
    LAG_SD,
    ONSET,
    free_variables,
    onset_width,
    rate_without,
)
from bayestpp.numerics.shifts import centred, lag_factors
from bayestpp.numerics.streams import period_source

if TYPE_CHECKING:
    from bayestpp.inference.chain import Chain

Pair = tuple[int, int]

_POINTS, _FAR_POINTS = 16, 64
_FAR_SWEEPS, _FAR_SHARE = 10, 0.05  # The far grid serves a chain's first sweeps, and then a few.
_GAIN = 0.25
_CARRIED, _HELD, _RIDGE = range(3)  # Kinds of move, each with its own step.


class _Line(NamedTuple):
    """Shifts that can be drawn at once, since each sequence depends on only one of them."""

    columns: Ints
    member: Ints
    """By sequence, which of them."""
    slope: Floats
    """By sequence, how its log lag follows."""
    weights: Floats
    """How the log of the edge's own lag follows."""
    period: int | None = None


class Shifts:
    """A chain's shifts before centring, their spreads, and the moves on both."""

    CARRIED = ("shift", "spread", "guess", "log_step")

    def __init__(self, chain: Chain) -> None:
        self._chain, self._design = chain, chain.streams.design
        self.shift, self.spread = self.prior.draw(None)
        self.guess = shift_law.first_guess(len(self.shift), self._design)
        self.log_step = np.full((*self.shift.shape[:2], self._design.centring.shape[1], 3), -4.0)
        self._columns = [
            np.flatnonzero(self._design.covariate == k) for k in range(self.log_step.shape[2])
        ]
        self._fixed, self._free = self.prior.fixed, free_variables(chain.priors)
        self._publish()

    @property
    def prior(self) -> ShiftPrior:
        """The prior in force."""
        return ShiftPrior(self._chain.priors, self._design)

    def reset(self, pair: Pair) -> None:
        """Put an edge's shifts at their prior's median."""
        self.shift[pair], self.spread[pair] = (values[pair] for values in self.prior.draw(None))
        self._publish()

    def copy_from(self, other: Shifts) -> None:
        """Take another chain's values and steps."""
        self.shift[:], self.spread[:], self.log_step[:] = other.shift, other.spread, other.log_step
        self.take_guess(other.guess)

    def take_guess(self, guess: shift_law.Guess) -> None:
        """Change the law of absent edges' shifts, and draw them from it."""
        self.guess, edge = guess, self._chain.priors.edge
        if not (self._fixed or ((edge == 0) | (edge == 1)).all()):
            absent = ~self._chain.state.edge
            shift, spread = shift_law.draw_absent(self._chain.rng, self.prior, guess)
            self.shift[absent], self.spread[absent] = shift[absent], spread[absent]
        self._publish()

    def site_values(self) -> dict[str, Floats]:
        """The sites' values, with draws from the prior where there is no edge."""
        edge, (shift, spread) = self._chain.state.edge[..., None], self.prior.draw(self._chain.rng)
        return {
            "lag_shift": np.where(edge, self.shift, shift),
            "lag_shift_sd": np.where(edge, self.spread, spread),
        }

    def update(self) -> None:
        """Apply every move once."""
        if self._fixed:
            return
        chain = self._chain
        for source, target in np.argwhere(chain.state.edge).tolist():
            for covariate in range(len(self._columns)):
                self._update_covariate((source, target), covariate)
            self._walk_ridge((source, target))
        self._update_prior_parts()
        self.take_guess(self.guess)

    def _publish(self) -> None:
        """Give the compiled moves what they need."""
        state = self._chain.state
        state.shift[:] = centred(self._design, self.shift)
        if not self._fixed:
            state.shift_odds[:] = shift_law.log_odds(
                self.prior, self.guess, self.shift, self.spread
            )

    def _update_covariate(self, pair: Pair, covariate: int) -> None:
        chain, columns = self._chain, self._columns[covariate]
        rng, log_step = chain.rng, self.log_step[*pair, covariate]
        far = (chain.adapting and chain.sweeps < _FAR_SWEEPS) or rng.random() < _FAR_SHARE
        lines = self._lines(pair, covariate)
        for line in lines:
            if far:
                self._slide(pair, line, _FAR_POINTS, rng.uniform(0.01, 0.04), chain.varying)
            for kind in (_CARRIED, _HELD)[: 1 + chain.varying]:
                step = math.exp(log_step[kind] + 0.6 * rng.standard_normal())
                points = self._slide(pair, line, _POINTS, step, kind == _HELD)
                self._steer(log_step, kind, min(points / 2 - 1, 1.0) / len(lines))
        for column in () if lines else columns:
            shift = self.shift[pair].copy()
            shift[column] += math.exp(log_step[_CARRIED] + rng.standard_normal()) * rng.normal()
            self._steer(log_step, _CARRIED, self._try(pair, shift, 0.0) - 0.35)
        if self.prior.pooled and len(columns) > 3:
            self._stretch(pair, covariate)

    def _steer(self, log_step: Floats, kind: int, excess: float) -> None:
        log_step[kind] = min(log_step[kind] + _GAIN * self._chain.adapting * excess, -1.0)

    def _powers(self, pair: Pair) -> Floats:
        """How an edge's values scale with its lag, if the lags' law scales and the width stays."""
        chain, powers = self._chain, np.zeros(EDGE_VARIABLES)
        values = chain.state.values[pair]
        powers[LAG], powers[LAG_SD] = 1, values[LAG_SD] > 0
        powers[ONSET] = -int(chain.priors.relative_onset and values[ONSET] > 0)
        return powers

    def _lines(self, pair: Pair, covariate: int) -> list[_Line]:
        """A covariate's lines. Periods have none if a fixed value keeps the lag from following."""
        design, columns = self._design, self._columns[covariate]
        member, weights = (
            design.column[:, covariate] - columns[0],
            design.centring[columns, covariate],
        )
        follows = self._free[np.flatnonzero(self._powers(pair)), *pair].all()
        if columns[0] in design.periods:
            return [
                _Line(columns[[p]], member, np.ones(len(member)), weights[[p]], p)
                for p in range(len(columns) * follows)
            ]
        if follows or not weights.any():
            return [_Line(columns, member, design.value[:, covariate], weights)]
        return [
            _Line(columns[[k]], 0 * member, (member == k) - weights[k], np.zeros(1))
            for k in range(len(columns))
        ]

    def _slide(self, pair: Pair, line: _Line, points: int, step: float, held: bool) -> float:
        """Draw a line's shifts from grids, and return the mean number of points that they moved."""
        chain, count = self._chain, len(line.columns)
        grid = step * (np.arange(points)[:, None] - chain.rng.integers(points, size=count))
        logs = np.ascontiguousarray(grid.T[line.member]) * line.slope[:, None]
        gains = self._law_gains(pair, logs) if held else self._profile_gains(pair, line, logs)
        cell = line.member[:, None] + count * np.arange(points)
        sums = np.bincount(cell.ravel(), gains.ravel(), grid.size).reshape(grid.shape)
        index = (*pair, line.columns)
        total = sums + self.prior.log_density(self.shift[index] + grid, self.spread, index)
        change = grid[(total + chain.rng.gumbel(size=grid.shape)).argmax(axis=0), np.arange(count)]
        own = -change[line.member] * line.slope if held else 0.0
        if change.any() and self._rescale(pair, float(line.weights @ change), own):
            self.shift[index] += change
            chain.state.shift[pair] = centred(self._design, self.shift[pair])
            if not held:
                self._place(pair)
            return float(np.abs(change).mean() / step)
        return 0.0

    def _law(self, values: Floats) -> lag_law.Law:
        priors = self._chain.priors
        return lag_law.make_law(priors.lag_family, values[LAG], values[LAG_SD], priors.max_lag)

    def _law_gains(self, pair: Pair, logs: Floats) -> Floats:
        """The untruncated density of each sequence's log lag, when its shift grows by ``logs``."""
        state = self._chain.state
        gains = state.sequence_lag[pair][:, None] * np.exp(-logs)
        lag_law.to_log_densities(self._law(state.values[pair]), gains.reshape(-1))
        return gains - logs

    def _profile_gains(self, pair: Pair, line: _Line, logs: Floats) -> Floats:
        """What the edge adds to each sequence's likelihood, when its log lag grows by ``logs``."""
        chain, (source, target) = self._chain, pair
        streams, state = chain.streams, chain.state
        values, shift = state.values[pair], state.shift[pair]
        lags = lag_factors(self._design, shift) * (
            state.sequence_lag[pair] if chain.varying else values[LAG]
        )
        kernel = values[BRANCHING], values[DECAY], onset_width(chain.priors, values)
        rest, periods = rate_without(streams, state, *pair), self._design.periods
        if line.period is not None:
            source, lags = (
                period_source(streams, source, line.period),
                lags * np.exp(shift[periods[line.period]]),
            )
            columns = source, target, *kernel[:2], lags, kernel[2]
            part, _ = likelihood.edge_rate(
                streams, likelihood.Edges(*(np.array([x]) for x in columns)), 0
            )
            rest += np.maximum(kernel[0] * self._excitation(pair) - part, 0.0)
        elif len(periods):
            return self._direct_gains(pair, lags[:, None] * np.exp(logs), rest)
        falling = line.slope < 0  # The profile needs rising lags.
        grid = lags[:, None] * np.exp(logs)
        grid[falling] = grid[falling, ::-1]
        gains = lag_profile(streams, source, target, *kernel, rest, grid)
        gains[falling] = gains[falling, ::-1]
        return gains

    def _direct_gains(self, pair: Pair, grid: Floats, rest: Floats) -> Floats:
        """The same with a pass for each point, since no one profile covers several periods."""
        chain, (source, target) = self._chain, pair
        streams, values = chain.streams, chain.state.values[pair]
        offsets, gains = streams.effect_offsets[target], np.empty(grid.shape[::-1])
        for lags, out in zip(grid.T, gains, strict=True):
            columns = (
                source,
                target,
                values[BRANCHING],
                values[DECAY],
                lags,
                onset_width(chain.priors, values),
            )
            edge = likelihood.Edges(*(np.array([x]) for x in columns))
            edges = likelihood.shifted(streams, edge, chain.state.shift[pair][None], own_lags=True)
            parts = [likelihood.edge_rate(streams, edges, p) for p in range(len(edges.source))]
            rate, integral = map(sum, zip(*parts, strict=True))
            out[:] = -integral
            likelihood.add_by_sequence(
                offsets, streams.effect_weight[offsets[0] :], np.log1p(rate / rest), out
            )
        return gains.T

    def _rescale(self, pair: Pair, log_scale: float, own: Floats | float) -> bool:
        """Scale an edge's lag, and shift its sequences' logs by their ``own`` too, if that passes.

        The test covers what the grids left out: the edge's priors, and the law's truncation.
        """
        chain, powers = self._chain, self._powers(pair)
        old = chain.state.values[pair][:EDGE_VARIABLES]
        new = old * np.exp(powers * log_scale)
        log_ratio = self._prior_gain(pair, new) + powers.sum() * log_scale if log_scale else 0.0
        lags = chain.state.sequence_lag[pair] * np.exp(log_scale + own)
        if chain.varying and log_ratio > -np.inf:
            if lags.max() >= chain.priors.max_lag:
                return False
            log_ratio += len(lags) * (self._law(old).log_mass - self._law(new).log_mass)
        if not math.log(chain.rng.random()) < log_ratio:
            return False
        old[:], chain.state.sequence_lag[pair] = new, lags
        return True

    def _prior_gain(self, pair: Pair, new: Floats) -> float:
        priors, old = self._chain.priors, self._chain.state.values[pair][:EDGE_VARIABLES]
        logs = look_up(
            priors.tables, LOG_DENSITY, priors.row[:EDGE_VARIABLES, *pair], np.array([old, new])
        )
        return float(logs[1].sum() - logs[0].sum())

    def _stretch(self, pair: Pair, covariate: int) -> None:
        """Scale a spread along with its shifts, which frees a spread that is near zero."""
        index, columns = (*pair, covariate), self._columns[covariate]
        step = self._chain.rng.normal() * math.exp(self._chain.rng.uniform(-2.5, 0.0))
        spread, shift = self.spread[index] * np.exp([0.0, step]), self.shift[pair].copy()
        shift[columns] *= math.exp(step)
        before, after = self.prior.spread_log_density(spread, index)
        # `_try` counts the shifts' prior at the old spread, where in truth their scores stay.
        counted = np.square([shift[columns], self.shift[*pair, columns]] / spread[0]).sum(axis=1)
        if self._try(pair, shift, after - before + (counted[0] - counted[1]) / 2):
            self.spread[index] = spread[1]

    def _walk_ridge(self, pair: Pair) -> None:
        """Trade lag for decay time, holding the differences between lags, as the data do."""
        chain, log_step = self._chain, self.log_step[*pair, 0]
        if chain.varying or not self._free[[LAG, DECAY], *pair].all():
            return
        old = chain.state.values[pair][:EDGE_VARIABLES]
        new, step = old.copy(), math.exp(log_step[_RIDGE] + chain.rng.normal()) * chain.rng.normal()
        step = min(max(step, -1.0), 1.0)
        new[LAG] *= math.exp(step)
        time = 1 / old[DECAY] + old[LAG] - new[LAG]
        accepted = False
        if time > 0:
            new[DECAY], shift = 1 / time, self.shift[pair] * math.exp(-step)
            log_slope = (1 - len(shift)) * step + 2 * math.log(new[DECAY] / old[DECAY])
            accepted = self._try(pair, shift, log_slope + self._prior_gain(pair, new), new)
        self._steer(log_step, _RIDGE, accepted - 0.35)

    def _try(
        self, pair: Pair, shift: Floats, log_ratio: float, values: Floats | None = None
    ) -> bool:
        """A Metropolis step to an edge's new shifts, and perhaps new values."""
        chain, state = self._chain, self._chain.state
        before, after = self.prior.log_density(
            np.array([self.shift[pair], shift]), self.spread, pair
        )
        log_ratio += after.sum() - before.sum()
        if not log_ratio > -np.inf:
            return False
        rest, excitation = rate_without(chain.streams, state, *pair), self._excitation(pair)
        weight = chain.streams.effect_weight[slice(*chain.streams.effect_offsets[pair[1], [0, -1]])]

        def fit() -> float:
            branching = state.values[pair][BRANCHING]
            return (weight * np.log(rest + branching * excitation)).sum() - branching * state.mass[
                pair
            ]

        log_ratio -= fit()
        kept = (
            excitation.copy(),
            state.mass[pair],
            state.shift[pair].copy(),
            state.values[pair].copy(),
        )
        state.shift[pair] = centred(self._design, shift)
        if values is not None:
            state.values[pair][:EDGE_VARIABLES] = values
        self._place(pair)
        if math.log(chain.rng.random()) < log_ratio + fit():
            self.shift[pair] = shift
            return True
        excitation[:], state.mass[pair], state.shift[pair], state.values[pair] = kept
        return False

    def _update_prior_parts(self) -> None:
        """Update what no event depends on: the spreads, and the offsets that centring removes."""
        prior, design, rng = self.prior, self._design, self._chain.rng
        sizes, offsets = np.bincount(design.covariate), design.centring.any(axis=0)
        member = design.covariate[:, None] == np.arange(len(sizes))
        shape = (*self.shift.shape[:2], len(sizes))
        if not prior.pooled:
            step = offsets * rng.standard_normal(shape) * np.exp(rng.uniform(-3, 0.5, shape))
            moved = self.shift + step[..., design.covariate]
            before, after = np.maximum(
                prior.log_density(np.array([self.shift, moved]), self.spread), -1e100
            )
            accepted = np.log(rng.random(shape)) < (after - before) @ member
            self.shift[:] = np.where(accepted[..., design.covariate], moved, self.shift)
            return
        self.shift -= (offsets * (self.shift @ member) / sizes)[..., design.covariate]
        squares, freedom = np.square(self.shift) @ member, sizes - offsets
        spreads = self.spread * np.exp(
            np.multiply.outer([0, 1.6], rng.standard_normal(shape) / np.sqrt(freedom))
        )
        before, after = (
            prior.spread_log_density(spreads) - freedom * np.log(spreads) - squares / spreads**2 / 2
        )
        self.spread[:] = np.where(np.log(rng.random(shape)) < after - before, *spreads[::-1])
        offset = offsets * self.spread / np.sqrt(sizes) * rng.standard_normal(shape)
        self.shift += offset[..., design.covariate]

    def _excitation(self, pair: Pair) -> Floats:
        rows = slice(*self._chain.streams.effect_offsets[pair[1], [0, -1]])
        return self._chain.state.excitation[pair[0], rows]

    def _place(self, pair: Pair) -> None:
        chain = self._chain
        edge_moves.place_edge(chain.streams, chain.priors, chain.state, chain.work, *pair)
