"""Draw each sequence's own lags and levels, with the population's values held."""

import numpy as np

from bayestpp.inference.chain import Position
from bayestpp.inference.draws import Arrays, Pair
from bayestpp.numerics import density_table, lag_law
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.sampler import lag_grid, sequence_moves
from bayestpp.numerics.sampler import state as slots
from bayestpp.numerics.streams import Streams, with_rhythm

_SLOTS = {
    "lag": slots.LAG,
    "lag_sd": slots.LAG_SD,
    "untruncated_lag": slots.LAG,
    "untruncated_lag_sd": slots.LAG_SD,
    "onset_width": slots.ONSET,
    "decay": slots.DECAY,
    "branching": slots.BRANCHING,
    "baseline": slots.BASELINE,
    "level_sd": slots.LEVEL_SD,
    "activity_sd": slots.ACTIVITY_SD,
}


class LocalChain(Position):
    """The exact sampler's moves on the sequences' own variables alone.

    It serves for new sequences, whose own variables a fit has never seen, and for minibatches.
    """

    def __init__(
        self,
        streams: Streams,
        family: str | None,
        max_lag: float,
        levels: bool,
        rng: np.random.Generator,
    ) -> None:
        types, steps = len(streams.phase), len(streams.knots)
        priors = slots.Priors(
            tables=density_table.constants(np.zeros(1)),
            row=np.zeros((slots.VARIABLES, types, types), np.int64),
            edge=np.zeros((types, types)),
            candidates=np.zeros((types, types), dtype=bool),
            relative_onset=False,
            levels=levels,
            time_shares=np.zeros(steps),
            pseudo_events=np.zeros((types, steps)),
            max_lag=float(max_lag),
            lag_family=lag_law.FAMILIES.index(family) if family else lag_law.SHARED,
        )
        super().__init__(streams, priors, rng)

    def hold(self, draw: Arrays, settle: bool = True) -> None:
        """Set the population's values to those of a posterior draw."""
        state = self.state
        for name, variable in _SLOTS.items():
            if name in draw:
                state.values[(0,) * (2 - draw[name].ndim)][..., variable] = draw[name]
        state.edge[:], state.trend[:] = draw["edge"], draw.get("trend", 1.0)
        state.shift[:] = draw.get("lag_shift", 0.0)
        self.streams = with_rhythm(self.streams, draw.get("rhythm"))
        self.place_all(settle)

    def sweep(self, power: float = 1.0, lags: bool = True) -> dict[Pair, Floats]:
        """Redraw the levels and, with the likelihood raised to ``power``, the ``lags``.

        Returns each edge's unshifted grid as ``[lag, chance or log cell size, sequence, point]``.
        """
        self.update_background()
        grids = {}
        for source, target in (
            np.argwhere(self.state.edge).tolist() if lags and self.varying else ()
        ):
            sequence_moves.update_lags(
                self.rng, self.streams, self.priors, self.state, self.work, source, target, power
            )
            grids[source, target] = self.work.grid[
                [lag_grid.LAGS, lag_grid.TRIAL_PROFILE, lag_grid.LOG_CELLS]
            ]
        return grids
