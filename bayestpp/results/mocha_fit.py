"""The result of fitting a `Mocha`."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayestpp.data import Events
from bayestpp.inference.draws import Arrays
from bayestpp.inference.mocha import scores
from bayestpp.models.layout import timeline_of
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha import passes
from bayestpp.numerics.mocha.penalties import LEAST_WEIGHT
from bayestpp.results.fit import Fit
from bayestpp.results.graphs import Graphs
from bayestpp.results.inference_data import coordinate
from bayestpp.results.moments import time_grid


class MochaFit(Fit):
    """A `Fit` whose ``model`` holds the trained networks."""

    model: Mocha

    def intensity(
        self, events: Events | None = None, at: Any = None, *, since_start: bool = False
    ) -> xr.DataArray:
        """The rate of each type just before some times, split by order.

        Order 0 is the baseline of a typical sequence. The others are at the edges' mean strengths.
        The arguments are as for `graph`.

        Returns
        -------
        xarray.DataArray
            ``[sequence, time, type, order]``.
        """
        events, orders, posterior = (
            self._like_fitted(events),
            self.model.max_order + 1,
            self._draws.posterior,
        )
        grid = time_grid(events, at, since_start, len(events.types) * orders)
        dynamics = scores.mean_dynamics(self.model, posterior)
        excited = passes.rates_by_order(dynamics, timeline_of(events), grid.sequence, grid.time)
        shape = (posterior["baseline"][..., None] * posterior.get("trend", 1.0)).mean(axis=(0, 1))
        step = np.searchsorted(self.model.trend_knots[1:], grid.time, side="right")
        rates = np.concatenate([shape[:, step].T[..., None], excited], axis=2)
        return grid.labelled(rates, type=coordinate(events.types), order=np.arange(orders)).rename(
            "intensity"
        )

    def simulate(
        self, sequences: int = 1, *, end: ArrayLike, seed: int | np.random.Generator | None = None
    ) -> Events:
        """Draw new sequences on windows ``[0, end]``, all from one random draw of the posterior."""
        rng, posterior = np.random.default_rng(seed), self._draws.posterior
        index = tuple(rng.integers(posterior["edge"].shape[:2]))
        draw = {name: values[index] for name, values in posterior.items()}
        if "level_sd" in draw:
            shape, loading = draw["level_sd"] ** -2, draw["activity_sd"]
            own = rng.gamma(shape, 1 / shape, (sequences, len(shape)))
            draw["level"] = own * np.exp(
                loading * (rng.standard_normal((sequences, 1)) - loading / 2)
            )
        clock = {"resolution": self.events.resolution, "unit": self.events.unit}
        return self.model.simulate(draw, sequences=sequences, end=end, seed=rng, **clock)  # type: ignore[arg-type]

    def _scoring_draws(self) -> tuple[int, int | None]:
        return 50, 200

    def _sequence_scores(
        self, events: Events, posterior: Arrays, most: int | None = None
    ) -> Floats:
        dynamics = scores.mean_dynamics(self.model, self._draws.posterior)
        return scores.sequence_scores(self.model, dynamics, events, posterior, most)

    def _graphs(self, events: Events, sequence: Ints, time: Floats) -> Graphs:
        assert self.model.network is not None
        static, dynamics = (
            super()._graphs(events, sequence, time),
            scores.mean_dynamics(self.model, self._draws.posterior),
        )
        pair = static.source, static.target
        return static._replace(
            factor=passes.weights_at(dynamics, timeline_of(events), sequence, time, pair),
            relative=self.model.network.scales.relative[pair],
            least=LEAST_WEIGHT,
            acyclic=self.model.acyclicity > 0,
        )

    def _settings(self) -> str:
        model = self.model
        weights = f"{model.scorer} dynamic" if model.dynamic else "static"
        return f"order {model.max_order}, {weights} weights, {'with' if model.lags else 'no'} lags"
