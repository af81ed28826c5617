"""One Markov chain: its start, and the order of the moves in a sweep."""

import numpy as np

from bayestpp.inference.births import BirthPlanner
from bayestpp.inference.tuning import make_tuning
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.density_table import QUANTILE, look_up
from bayestpp.numerics.sampler import background_moves, edge_moves, trend_moves
from bayestpp.numerics.sampler.proposals import Births
from bayestpp.numerics.sampler.state import BASELINE, EDGE_VARIABLES, Priors, make_state, make_work
from bayestpp.numerics.streams import Streams

_SWEEPS_PER_ROUND = 3
_CLEAR_EVIDENCE = 5.0  # Nats.
_GAIN = 0.3


class Chain:
    """A chain from a random start. Its sweeps are exact once ``adapting`` is switched off."""

    births: Births

    def __init__(
        self, streams: Streams, priors: Priors, twins: Ints, rng: np.random.Generator
    ) -> None:
        self.streams, self.priors, self.rng, self._twins = streams, priors, rng, twins
        self.state, self._work = make_state(streams, sequence_lags=False), make_work(streams)
        self.tuning = make_tuning(len(priors.edge))
        self.sweeps, self.adapting = 0, True
        self.history: list[tuple[Ints, Floats, Floats]] = []
        """For each sweep, the flat indices of its edges, their values, and their baselines."""
        self._exposure = np.empty(self.state.level.shape)
        self._by_sequence, self._by_step = (
            np.empty(self.state.level.shape),
            np.empty(self.state.trend.shape),
        )
        self._tally = np.empty(int(streams.effect_weight.sum()) + 1)
        self._leapfrog = np.full(len(priors.edge), -1.0)
        shares = rng.uniform(0.15, 0.85, priors.row.shape)
        self.state.values[:] = np.moveaxis(
            look_up(priors.tables, QUANTILE, priors.row, shares), 0, -1
        )
        self.refresh_background()

    def step(self) -> None:
        """Run one sweep, and add it to the history."""
        if self.sweeps == 0:
            self._grow_graph()
        self.sweep()
        self.sweeps += 1
        state = self.state
        live = np.flatnonzero(state.edge)
        values = state.values[state.edge][:, :EDGE_VARIABLES]
        self.history.append((live, values, state.values[0, live % len(state.edge), BASELINE]))

    def refresh_background(self) -> None:
        """Bring the background rate in step with the trend and the levels."""
        background_moves.trend_exposures(self.streams, self.state, self._work, self._exposure)
        background_moves.refresh_background(self.streams, self.state, self._exposure)

    def sweep(self) -> None:
        """Apply every move once."""
        rng, streams, priors, state, work = (
            self.rng,
            self.streams,
            self.priors,
            self.state,
            self._work,
        )
        edge_moves.update_edges(
            rng, streams, priors, self.births, self.tuning, state, work, _GAIN * self.adapting
        )
        if len(self._twins):
            edge_moves.swap_twins(rng, streams, priors, state, work, self._twins)
        edge_moves.update_strengths(rng, streams, priors, state, work)
        edge_moves.update_inclusion(rng, priors, state)
        self._update_background()

    def _update_background(self) -> None:
        rng, streams, priors, state, work = (
            self.rng,
            self.streams,
            self.priors,
            self.state,
            self._work,
        )
        has_trend = len(streams.knots) > 1
        if not (has_trend or priors.levels):
            return
        background_moves.allocate(rng, streams, state, work, self._by_sequence, self._by_step)
        if has_trend:
            events, gain = self._by_step + priors.pseudo_events, _GAIN / 3 * self.adapting
            trend_moves.update_trends(
                rng, streams, priors, state, work, events, self._leapfrog, gain
            )
            background_moves.trend_exposures(streams, state, work, self._exposure)
        if priors.levels:
            background_moves.update_levels(
                rng, priors, state, work, self._by_sequence, self._exposure, self._tally
            )
        background_moves.refresh_background(streams, state, self._exposure)

    def _grow_graph(self) -> None:
        """Add each target's likeliest missing edge in rounds, so that no chain starts crowded."""
        state, planner = self.state, BirthPlanner(self.streams, self.priors)
        self.births, known = planner.births, self.priors.edge == 1
        for _ in range(2 * _SWEEPS_PER_ROUND):
            edge_moves.update_strengths(self.rng, self.streams, self.priors, state, self._work)
            self._update_background()
        waiting = self.priors.edge != 0
        while waiting.any():
            planner.rescan(state, waiting)
            waiting &= known | (planner.log_bayes_factor > _CLEAR_EVIDENCE)
            self.tuning.visits[:] = waiting.any(axis=0)
            for target in np.flatnonzero(waiting.any(axis=0)).tolist():
                source = int(
                    np.where(waiting, planner.log_bayes_factor, -np.inf)[:, target].argmax()
                )
                planner.start_edge(self.rng, state, source, target)
                edge_moves.place_edge(self.streams, self.priors, state, self._work, source, target)
                waiting[source, target] = False
            for _ in range(_SWEEPS_PER_ROUND):
                self.sweep()
        self.tuning.visits[:] = 1.0
        planner.rescan(state, (planner.log_bayes_factor > 0) | known)
        planner.schedule(state)
