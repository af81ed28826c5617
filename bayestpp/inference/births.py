"""Where to propose new edges, and how often."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayestpp.inference.interrupts import check_stop
from bayestpp.numerics import scan
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.density_table import CDF, HIGH, LOG_DENSITY, LOW, QUANTILE, look_up
from bayestpp.numerics.profile import lag_profile
from bayestpp.numerics.sampler.proposals import Births
from bayestpp.numerics.sampler.state import (
    BRANCHING,
    DECAY,
    EDGE_VARIABLES,
    INCLUSION,
    LAG,
    NOTHING,
    Priors,
    State,
    onset_width,
    prior_range,
    rate_without,
)
from bayestpp.numerics.streams import Streams

MOST_ATTEMPT = 0.9  # The highest chance that a birth is tried in one visit.
_LAG_CELLS, _DECAY_CELLS = 96, (12, 24)
_CANDIDATES = 4  # Decays whose best cell is tried in earnest as an edge's start.
_SECOND_MODE = 10.0  # Nats of evidence.
_OVERHEAD = 200  # A birth costs as much as a pass over this many effects, before it makes one.
_GAMMA_SHAPE = 1.3  # Of the stand-in for the branching's prior.


def _spread_bounds(top: float) -> Floats:
    """Cells that are even above a twentieth of ``top``, and shrink geometrically below."""
    small = np.geomspace(1e-5 * top, top / 20, _LAG_CELLS // 5, endpoint=False)
    return np.concatenate([[0.0], small, np.linspace(top / 20, top, _LAG_CELLS - len(small))])


class BirthPlanner:
    """Fills `Births` from scans of the pairs at a chain's current rates."""

    def __init__(self, streams: Streams, priors: Priors) -> None:
        self._streams, self._priors = streams, priors
        pair = priors.edge.shape
        decays = look_up(
            priors.tables, QUANTILE, priors.row[DECAY, ..., None], np.array([1e-3, 1 - 1e-4])
        )
        # Uneven margins keep a fixed decay off the cells' bounds.
        low, high = np.log(decays.min()) - 0.1, np.log(decays.max()) + 0.137
        log_decays = np.linspace(low, high, int(np.clip(high - low, *_DECAY_CELLS)) + 1)
        gaps = _spread_bounds(priors.max_lag or 20 * np.exp(-log_decays.mean()))
        lags = gaps if priors.max_lag else gaps[:2] * 1e-6
        gaps = np.append(gaps, gaps[-1] * np.geomspace(1.05, 2, 8))
        centres = (lags[1:] + lags[:-1]) / 2, np.exp((log_decays[1:] + log_decays[:-1]) / 2)
        self._scanner = scan.Scanner(streams, gaps, *centres)
        cells = (len(log_decays) - 1) * (len(lags) - 1)
        self.births = Births(
            lag_bounds=lags,
            log_decay_bounds=log_decays,
            cumulative=np.zeros((*pair, cells + 1), np.float32),
            log_branching=np.ones((*pair, 2, cells), np.float32),
            attempt=np.zeros(pair),
        )
        self.log_bayes_factor = np.full(pair, -np.inf)
        self._best_cells = np.zeros((*pair, _CANDIDATES), np.int64)

    def rescan(self, state: State, pairs: NDArray[np.bool_]) -> None:
        """Renew the proposals of the marked pairs."""
        for target in np.flatnonzero(pairs.any(axis=0)).tolist():
            whole = rate_without(self._streams, state, NOTHING, target)
            for source in np.flatnonzero(pairs[:, target]).tolist():
                check_stop()
                rate = (
                    rate_without(self._streams, state, source, target)
                    if state.edge[source, target]
                    else whole
                )
                self._plan(source, target, self._scanner(source, target, rate))

    def by_pair(self) -> tuple[np.ndarray, ...]:
        """The ``[source, target, ...]`` arrays that `rescan` writes."""
        births = self.births
        return births.cumulative, births.log_branching, self.log_bayes_factor, self._best_cells

    def log_odds(self, state: State) -> Floats:
        """Roughly, of each scanned edge, given the others."""
        prior = np.nan_to_num(self._priors.edge, nan=state.values[0, 0, INCLUSION])
        return self.log_bayes_factor + special.logit(prior)

    def schedule(self, state: State, seen: Floats | float = 0.0) -> None:
        """Try each birth about as often as the edge is likely, or has been ``seen``."""
        offsets, types = self._streams.effect_offsets, len(state.edge)
        likely = special.expit(self.log_odds(state))
        cheap = 2000 / (types * (_OVERHEAD + offsets[:, -1] - offsets[:, 0]))
        attempt = np.clip(np.fmax(np.fmax(likely**2, 5 * seen), cheap), 0.1 / types, MOST_ATTEMPT)
        self.births.attempt[:] = attempt * (self._priors.edge != 0)

    def start_edge(self, rng: np.random.Generator, state: State, source: int, target: int) -> None:
        """Give a scanned edge starting values, with a narrow onset at its lag profile's peak."""
        pair, rest = (source, target), rate_without(self._streams, state, source, target)
        state.values[*pair, :EDGE_VARIABLES] = self._best_start(rng, pair, rest)[1]

    def move_to_better_mode(
        self, rng: np.random.Generator, state: State, source: int, target: int
    ) -> bool:
        """Give an edge other values, if what it leaves unexplained would be worth more to it.

        A pair can have effects on two time scales, and no move crosses from one to the other.
        """
        streams, pair, births = self._streams, (source, target), self.births
        kept = births.cumulative[pair].copy(), births.log_branching[pair].copy()
        whole = rate_without(streams, state, NOTHING, target)
        self._plan(source, target, self._scanner(source, target, whole))
        better = False
        if self.log_bayes_factor[pair] > _SECOND_MODE:
            rest, values = rate_without(streams, state, *pair), state.values[pair]
            weight = streams.effect_weight[slice(*streams.effect_offsets[target, [0, -1]])]
            now = weight @ np.log(whole / rest) - values[BRANCHING] * state.mass[pair]
            gain, other = self._best_start(rng, pair, rest)
            if better := gain > now:
                values[:EDGE_VARIABLES] = other
        births.cumulative[pair], births.log_branching[pair] = kept
        return better

    def _best_start(
        self, rng: np.random.Generator, pair: tuple[int, int], rest: Floats
    ) -> tuple[float, Floats]:
        tried = [self._try_cell(rng, pair, cell, rest) for cell in self._best_cells[pair].tolist()]
        return max(tried, key=lambda result: result[0])

    def _try_cell(
        self, rng: np.random.Generator, pair: tuple[int, int], cell: int, rest: Floats
    ) -> tuple[float, Floats]:
        """Random values in a cell, with the lag at its profile's peak, and what they gain there."""
        priors, births = self._priors, self.births
        decay_cell, lag_cell = divmod(cell, len(births.lag_bounds) - 1)
        values = look_up(
            priors.tables, QUANTILE, priors.row[:EDGE_VARIABLES, *pair], rng.uniform(0.01, 0.05)
        )
        values[BRANCHING] = np.exp(rng.normal(*births.log_branching[*pair, :, cell]))
        values[DECAY] = np.exp(
            births.log_decay_bounds[decay_cell : decay_cell + 2] @ rng.dirichlet([3, 3])
        )
        values[LAG] = births.lag_bounds[lag_cell : lag_cell + 2].mean()
        low, high = prior_range(priors, priors.row[:EDGE_VARIABLES, *pair])
        values = np.clip(values, low, high)
        reach = 2 * np.ptp(births.lag_bounds[lag_cell : lag_cell + 2]) + 0.5 / values[DECAY]
        for _ in range(1 + (low[LAG] < high[LAG])):
            lags = np.unique(
                np.linspace(
                    max(values[LAG] - reach, low[LAG]), min(values[LAG] + reach, high[LAG]), 32
                )
            )
            kernel = values[BRANCHING], values[DECAY], onset_width(priors, values)
            gains = lag_profile(self._streams, *pair, *kernel, rest, lags, by_sequence=False)[0]
            values[LAG], reach = lags[gains.argmax()], reach / 12
        return gains.max(), values

    def _cell_masses(self, row: Ints, bounds: Floats) -> Floats:
        """The prior's mass in each cell. A constant goes where the proposal's density looks."""
        low, high = self._priors.tables.frame[row, [LOW, HIGH]]
        if low < high:
            return np.diff(look_up(self._priors.tables, CDF, row, bounds))
        return 1.0 * (np.arange(len(bounds) - 1) == np.searchsorted(bounds[1:-1], low))

    def _plan(self, source: int, target: int, found: scan.Scan) -> None:
        tables, rows, births = self._priors.tables, self._priors.row[:, source, target], self.births
        median = float(look_up(tables, QUANTILE, rows[BRANCHING], 0.5))
        branching, spread, gain = scan.best_branching(found, _GAMMA_SHAPE, _GAMMA_SHAPE / median)
        density = look_up(tables, LOG_DENSITY, rows[BRANCHING], branching)
        if np.isfinite(density).any():
            gain += np.maximum(density + np.log(2.5 * branching * spread), -50.0)
        by_decay = self._cell_masses(rows[DECAY], np.exp(births.log_decay_bounds))
        by_lag = self._cell_masses(rows[LAG], births.lag_bounds)
        with np.errstate(divide="ignore"):
            evidence = (gain + np.log(np.outer(by_decay, by_lag))).ravel()
        top, by_row = evidence.max(), evidence.reshape(gain.shape)
        best_rows = np.argsort(by_row.max(axis=1))[-_CANDIDATES:]
        self._best_cells[source, target] = (
            best_rows * gain.shape[1] + by_row.argmax(axis=1)[best_rows]
        )
        self.log_bayes_factor[source, target] = top + np.log(np.exp(evidence - top).sum())
        # The scan is rough, so a strong edge's proposal must not be as sharp as it says.
        weight = np.cumsum(np.exp((evidence - top) / max(1.0, top / 100)))
        births.cumulative[source, target, 1:] = weight / weight[-1]
        births.log_branching[source, target] = (
            np.log(branching).ravel(),
            np.hypot(1.2 * spread, 0.1).ravel(),
        )
