"""The result of fitting a `Mocha`."""

from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayestpp.data import Events
from bayestpp.inference.draws import Arrays
from bayestpp.inference.mocha import scores
from bayestpp.inference.scores import model_streams
from bayestpp.models.layout import timeline_of
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.models.truncated import as_array
from bayestpp.numerics.clock import hidden_share
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.mocha import passes
from bayestpp.numerics.mocha.intensity import Dynamics
from bayestpp.numerics.mocha.kernels import Exponentials
from bayestpp.numerics.mocha.penalties import LEAST_WEIGHT
from bayestpp.numerics.rhythm import make_spans, span_means, with_heights
from bayestpp.prediction.mocha import outlook_class
from bayestpp.prediction.outlook import Particles
from bayestpp.results.edge_table import hidden_note
from bayestpp.results.fit import Fit
from bayestpp.results.graphs import Graphs
from bayestpp.results.inference_data import coordinate


class MochaFit(Fit):
    """A `Fit` whose ``model`` holds the trained networks."""

    model: Mocha

    @cached_property
    def stationary_probability(self) -> float:
        """NaN, unless the model is static and of order 1: other feedback is not linear."""
        return super().stationary_probability if self.model.form.linear else np.nan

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
        orders, posterior = self.model.max_order + 1, self._draws.posterior
        events, grid = self._grid(events, at, since_start, len(self.events.types) * orders)
        excited = passes.rates_by_order(
            self._dynamics, timeline_of(events), grid.sequence, grid.time
        )
        shape = (posterior["baseline"][..., None] * posterior.get("trend", 1.0)).mean(axis=(0, 1))
        step = np.searchsorted(self.model.trend_knots[1:], grid.time, side="right")
        background = shape[:, step]
        if self.model.periodic:
            rhythm = with_heights(
                model_streams(self.model, events).rhythm, posterior["rhythm"].mean(axis=(0, 1))
            )
            spans = make_spans(
                np.arange(len(shape))[:, None], grid.sequence, grid.time, np.zeros(1)
            )
            background = span_means(rhythm, self.model.trend_knots, shape, spans).reshape(
                len(shape), -1
            )
        dropped = np.zeros((*excited.shape[:2], self.model.max_order - excited.shape[2]))
        rates = np.concatenate([background.T[..., None], excited, dropped], axis=2)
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

    @cached_property
    def _particles(self) -> Particles:
        kind, posterior = outlook_class(self.model), self._draws.posterior
        return Particles(kind, self.model, self.events, posterior, self._dynamics)

    def _scoring_draws(self) -> tuple[int, int]:
        return 50, 200

    def _sequence_scores(
        self, events: Events, posterior: Arrays, most: int | None = None
    ) -> Floats:
        return scores.sequence_scores(self.model, self._dynamics, events, posterior, most)

    def _graphs(self, events: Events, sequence: Ints, time: Floats) -> Graphs:
        assert self.model.network is not None
        static = super()._graphs(events, sequence, time)
        pair = static.source, static.target
        return static._replace(
            factor=passes.weights_at(self._dynamics, timeline_of(events), sequence, time, pair),
            relative=self.model.network.scales.relative[pair],
            least=LEAST_WEIGHT,
            acyclic=self.model.acyclicity > 0,
        )

    @cached_property
    def _dynamics(self) -> Dynamics:
        return scores.mean_dynamics(self.model, self._draws.posterior)

    def _edge_notes(self, row: Any, source: int, target: int) -> list[str]:
        network, dynamics, notes = self.model.network, self._dynamics, []
        assert network is not None
        weights = network.weights or {}
        ticks = self.events.resolution[[source, target]]
        if ticks.any() and isinstance(dynamics.kernel, Exponentials):
            rates = network.scales.rates
            hidden = [hidden_share(rate / dynamics.unit, 0.0, 0.0, *ticks) for rate in rates]
            notes += hidden_note(float(as_array(dynamics.mixture[source, target]) / rates @ hidden))
        attended = "value" in weights and not weights["closed"][:, source, target].all()
        learned = source != target and self.model.graph is None
        if attended and learned and row.branching_low < row.branching / 2:
            notes.append(
                "the source mainly changes other edges' weights, and a test opened this gate"
            )
        return notes

    def _settings(self) -> str:
        model, (dynamic, orders) = self.model, self.model.form
        weights = f"{model.scorer} dynamic" if dynamic else "static"
        why = "" if model.form == (model.dynamic, model.max_order) else " as the data need no more"
        return f"order {orders}, {weights} weights{why}, {'with' if model.lags else 'no'} lags"
