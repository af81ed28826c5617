"""One Markov chain: its state, and the order of the moves in a sweep."""

from typing import Any

import numpy as np

from bayestpp.inference.carried import capture, restore
from bayestpp.inference.interrupts import check_stop
from bayestpp.inference.rhythm_moves import Rhythms
from bayestpp.inference.shift_moves import Shifts
from bayestpp.inference.tuning import make_tuning
from bayestpp.numerics import lag_law
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.density_table import QUANTILE, look_up
from bayestpp.numerics.sampler import background_moves, edge_moves, sequence_moves, trend_moves
from bayestpp.numerics.sampler.proposals import Births
from bayestpp.numerics.sampler.state import (
    BASELINE,
    EDGE_VARIABLES,
    LAG,
    LAG_SD,
    Priors,
    edge_buffers,
    make_state,
    make_work,
)
from bayestpp.numerics.streams import Streams, with_rhythm

_GAIN = 0.3
_MANY_EFFECTS = 100_000
# The parts of a `State` that are as long as the effects, and follow from the others.
_BUFFERS = ("background", "excitation", "older", "newer", "place")


class Position:
    """A state with its buffers, and the moves that need no tuning."""

    rhythms: Rhythms | None = None
    shifts: Shifts | None = None

    def __init__(self, streams: Streams, priors: Priors, rng: np.random.Generator) -> None:
        self.streams, self.priors, self.rng = streams, priors, rng
        self.varying = priors.lag_family != lag_law.SHARED
        self.state, self.work = make_state(streams, self.varying), make_work(streams, self.varying)
        self._exposure = np.empty(self.state.level.shape)
        self._by_sequence = np.empty(self.state.level.shape)
        self._by_step = np.empty(self.state.trend.shape)
        self._by_cell = np.empty((len(priors.edge), streams.rhythm.phases.shape[1]))
        self._tally = np.empty(int(streams.effect_weight.sum()) + 1)

    def place_background(self) -> None:
        """Compute the background's part of the rate from the state's values."""
        background_moves.trend_exposures(self.streams, self.state, self.work, self._exposure)
        background_moves.refresh_background(self.streams, self.state, self._exposure)

    def place_all(self, settle: bool = True) -> None:
        """Compute every part of the rate from the state's values."""
        streams, state = self.streams, self.state
        self.place_background()
        for source, target in np.argwhere(state.edge).tolist():
            if self.varying and settle:
                self._settle_lags(source, target)
            edge_moves.place_edge(streams, self.priors, state, self.work, source, target)

    def update_background(self) -> None:
        """Draw which events are background, and given that the flexible baseline."""
        rng, streams, priors = self.rng, self.streams, self.priors
        state, work = self.state, self.work
        if len(streams.knots) == 1 and not (priors.levels or self.rhythms):
            return
        background_moves.allocate(
            rng, streams, state, work, self._by_sequence, self._by_step, self._by_cell
        )
        self._update_trend()
        if priors.levels:
            background_moves.update_levels(
                rng, priors, state, work, self._by_sequence, self._exposure, self._tally
            )
        background_moves.refresh_background(self.streams, state, self._exposure)

    def own_values(self) -> tuple[dict[str, np.ndarray], dict[tuple[int, int], np.ndarray]]:
        """Compact copies of the sequences' levels, and of their unshifted lags by edge."""
        state = self.state
        levels = {"level": state.level.T.astype(np.float32)} if self.priors.levels else {}
        pairs = np.argwhere(state.edge).tolist() if self.varying else []
        return levels, {(u, v): state.sequence_lag[u, v].astype(np.float32) for u, v in pairs}

    def _update_trend(self) -> None:
        """A bare position holds its trend."""

    def _settle_lags(self, source: int, target: int) -> None:
        """Start afresh those lags that are unset, or that the population law has left behind."""
        lags = self.state.sequence_lag[source, target]
        values = self.state.values[source, target]
        top = self.priors.max_lag
        sd = min(values[LAG if self.priors.lag_family == lag_law.EXPONENTIAL else LAG_SD], top)
        stray = (lags == 0) | (
            np.abs(lags - values[LAG])
            > (6 if self.priors.lag_family == lag_law.NORMAL else 12) * sd
        )
        lags[stray] = self.rng.uniform(
            max(values[LAG] - sd, 0), min(values[LAG] + sd, top), np.count_nonzero(stray)
        )


class Walker(Position):
    """A position that starts at random and moves its trend too, tuning that while ``adapting``.

    It is pickled and checkpointed without its buffers, which the next `step` rebuilds.
    """

    CARRIED: tuple[str, ...] = (
        "rng",
        "_compact",
        "adapting",
        "sweeps",
        "_leapfrog",
        "rhythms",
        "shifts",
    )

    def __init__(self, streams: Streams, priors: Priors, rng: np.random.Generator) -> None:
        super().__init__(streams, priors, rng)
        self.adapting, self._leapfrog = True, np.full(len(priors.edge), -1.0)
        shares = rng.uniform(0.15, 0.85, priors.row.shape)
        self.state.values[:] = np.moveaxis(
            look_up(priors.tables, QUANTILE, priors.row, shares), 0, -1
        )
        self.rhythms = Rhythms(self) if priors.rhythm_row.size else None
        self.sweeps, self._stale = 0, False
        self.history: list[tuple[Ints, Floats, Floats, Floats]] = []
        """For each sweep, the flat indices of its edges, and their values, baselines and shifts."""
        self.place_all()

    def __reduce__(self) -> tuple:
        return type(self), self._arguments(), capture(self)

    def __setstate__(self, state: Any) -> None:
        restore(self, state)

    def step(self) -> None:
        """Run one sweep, and count it."""
        if self._stale:
            self.rebuild()
        self.sweep()
        self.sweeps += 1

    def sweep(self) -> None:
        """Apply every move once."""
        raise NotImplementedError

    def resumed(self) -> None:
        """Note that the buffers are out of date."""
        self._stale = True
        if self.rhythms:
            self.streams = with_rhythm(self.streams, self.rhythms.heights)

    def rebuild(self) -> None:
        """Compute the buffers afresh, and change nothing else."""
        compact = {name: values.copy() for name, values in self._compact.items()}
        self.place_all(settle=False)
        self._compact, self._stale = compact, False

    def _arguments(self) -> tuple:
        return self.streams, self.priors, np.random.default_rng(0)

    @property
    def _compact(self) -> dict[str, np.ndarray]:
        """The state less its buffers, with the lags of only the edges that have existed."""
        parts = {name: part for name, part in self.state._asdict().items() if name not in _BUFFERS}
        used = np.asarray(self.state.sequence_lag.any(axis=-1))
        return parts | {"used": used, "sequence_lag": self.state.sequence_lag[used]}

    @_compact.setter
    def _compact(self, parts: dict[str, np.ndarray]) -> None:
        lags = self.state.sequence_lag
        lags[lags.any(axis=-1)] = 0.0
        lags[parts["used"]] = parts["sequence_lag"]
        for name in parts.keys() - {"used", "sequence_lag"}:
            getattr(self.state, name)[:] = parts[name]

    def copy_from(self, other: Walker) -> None:
        """Take another chain's values but its sequences' lags. `place_all` must follow."""
        for name in ("edge", "values", "log_trend", "trend", "activity", "own_level"):
            getattr(self.state, name)[:] = getattr(other.state, name)
        if self.rhythms and other.rhythms:
            self.rhythms.copy_from(other.rhythms)
        if self.shifts and other.shifts:
            self.shifts.copy_from(other.shifts)

    def _update_trend(self) -> None:
        streams, priors, state = self.streams, self.priors, self.state
        events, gain = self._by_step + priors.pseudo_events, _GAIN / 3 * self.adapting
        if self.rhythms:
            self.rhythms.update(events, self._by_cell, gain)
        elif len(streams.knots) > 1:
            trend_moves.update_trends(
                self.rng, streams, priors, state, self.work, events, self._leapfrog, gain
            )
        else:
            return
        background_moves.trend_exposures(self.streams, state, self.work, self._exposure)


class Chain(Walker):
    """A chain for `starts.start` to start. Its sweeps are exact once ``adapting`` is off."""

    CARRIED = (*Walker.CARRIED, "tuning", "births", "remembers", "alternates", "_turn")
    births: Births = None  # type: ignore[assignment]

    def __init__(
        self, streams: Streams, priors: Priors, twins: Ints, rng: np.random.Generator
    ) -> None:
        super().__init__(streams, priors, rng)
        self.tuning, self.twins = make_tuning(len(priors.edge)), twins
        self.shifts = Shifts(self) if len(streams.design.covariate) else None
        self.remembers, self._turn = True, False
        self._touched = np.zeros_like(self.state.edge)
        self.alternates = priors.levels and len(streams.effect_time) > _MANY_EFFECTS

    def step(self) -> None:
        """Run one sweep, and add it to the history if the chain still ``remembers``."""
        super().step()
        self._release()
        if not self.remembers:
            return
        state = self.state
        live = np.flatnonzero(state.edge)
        values = state.values[state.edge][:, :EDGE_VARIABLES]
        baselines = state.values[0, live % len(state.edge), BASELINE]
        self.history.append((live, values, baselines, state.shift[state.edge]))

    def _release(self) -> None:
        """Give back the memory of edges that have come and gone, once they hold much of it."""
        edge, effects = self.state.edge, np.ptp(self.streams.effect_offsets, axis=1)
        dead, live = ((pairs @ effects).sum() for pairs in (self._touched & ~edge, edge))
        if dead > live / 5 + _MANY_EFFECTS:
            self.state = self.state._replace(**edge_buffers(len(edge), int(effects.sum())))
            self._touched = edge.copy()
            self.rebuild()

    def forget(self) -> None:
        """Drop the history and keep no more, once the chain will not be tuned again."""
        self.history, self.remembers = [], False

    def _arguments(self) -> tuple:
        return self.streams, self.priors, self.twins, np.random.default_rng(0)

    def sweep(self) -> None:
        """Apply every move once."""
        check_stop()
        rng, streams, priors = self.rng, self.streams, self.priors
        state, work = self.state, self.work
        update_edges = sequence_moves.update_edges if self.varying else edge_moves.update_edges
        update_edges(
            rng, streams, priors, self.births, self.tuning, state, work, _GAIN * self.adapting
        )
        if len(self.twins):
            edge_moves.swap_twins(rng, streams, priors, state, work, self.twins)
        if self.shifts:
            self.shifts.update()
        self._touched |= state.edge
        edge_moves.update_inclusion(rng, priors, state)
        # Both of these move the baseline, so on large data they take turns.
        self._turn = not self._turn
        if self._turn or not self.alternates:
            edge_moves.update_strengths(rng, streams, priors, state, work)
        if not (self._turn and self.alternates):
            self.update_background()
