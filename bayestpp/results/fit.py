"""The result of fitting a model, whatever the engine."""

from __future__ import annotations  # Or `inspect.signature` would look up the names imported late.

import os
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayestpp.data import Events
from bayestpp.data.units import convert
from bayestpp.inference.draws import Pair, spaced
from bayestpp.models.graph import Pairs
from bayestpp.results.kernels import kernel_table
from bayestpp.results.predictor import Predictor, _horizons
from bayestpp.results.selection import (
    EDITS,
    chosen_edges,
    chosen_types,
    first_panels,
    one_forecast,
    one_sequence,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bayestpp.results.lag_table import LagPosterior
    from bayestpp.results.plots.canvas import Target, Targets

_GRAPH_TIMES, _GRAPH_SEQUENCES, _GRAPH_VALUES, _HORIZONS = 100, 100, 10_000_000, 40


class Fit(Predictor):
    """A posterior over edges and lags, with its tables, predictions, plots and files.

    Each ``plot_`` method draws on ``ax``, or on a new figure, and returns its axes. Those that have
    a panel for each edge, type or statistic return a flat array of axes, and take either one for
    each panel or a single one to divide. An empty ``Figure`` as ``ax`` is sized and filled.

    Attributes
    ----------
    model : DelayedHawkes or Mocha
        With the ``max_lag`` and ``knots`` that were used.
    events : Events
    method : str
    """

    def kernels(
        self, edges: Pairs | None = None, at: Any = None, *, interval: float = 0.9
    ) -> pd.DataFrame:
        """The rate that one cause adds to its target, by the time since the cause.

        A kernel's area is its edge's branching. It is given that the edge exists, in true time
        and not on a rounded clock, and averaged over the population's lags where those vary. Any
        covariates of ``lag_by`` are at their average.

        Parameters
        ----------
        edges : iterable of (source, target), optional
            By default those with probability over 0.5.
        at : float or array, optional
            Times since the cause. By default each edge has about 200 of its own.
        interval : float

        Returns
        -------
        pandas.DataFrame
            ``source, target, time``, and the ``kernel``'s mean with ``_low`` and ``_high`` ends.
        """
        pairs, posterior = self._pairs(edges), self._draws.posterior
        return kernel_table(self.model, posterior, self.events.types, pairs, at, interval)

    def plot_graph(self, probability: float = 0.5, ax: Target = None) -> Axes:
        """Draw the edges above a ``probability``, with their lags and probabilities."""
        from bayestpp.results.plots.graph import plot_graph

        return plot_graph(self._above(probability), self.events, ax)

    def plot_matrix(
        self, value: str = "probability", probability: float = 0.5, ax: Target = None
    ) -> Axes:
        """Draw a column of `edges` by source and target.

        Any ``value`` but the probability itself is shown only for edges above a ``probability``.
        """
        from bayestpp.results.plots.graph import plot_matrix

        return plot_matrix(self.edges(), self.events, value, _checked(probability), ax)

    def plot_lags(self, probability: float = 0.5, ax: Target = None) -> Axes:
        """Draw the posteriors of the lag and the delay of the edges above a ``probability``."""
        from bayestpp.results.plots.lags import plot_lags

        if "delay" not in self._draws.posterior:
            raise ValueError("This fit has no delays. Fit a Mocha with lags=True.")
        return plot_lags(self._above(probability), self._draws.posterior, self.events, ax)

    def plot_sequence_lags(
        self,
        events: Events | None = None,
        *,
        edges: Pairs | None = None,
        interval: float = 0.9,
        ax: Targets = None,
    ) -> np.ndarray:
        """Draw each sequence's lag and interval over the population's range, a panel per edge."""
        from bayestpp.results.plots.lags import plot_sequence_lags

        return plot_sequence_lags(*self._lag_panels(events, edges), interval, ax)

    def plot_lag_densities(
        self, events: Events | None = None, *, edges: Pairs | None = None, ax: Targets = None
    ) -> np.ndarray:
        """Draw up to 30 sequences' lag densities and the population's, a panel per edge."""
        from bayestpp.results.plots.lags import plot_lag_densities

        return plot_lag_densities(*self._lag_panels(events, edges), ax)

    def plot_kernels(
        self, edges: Pairs | None = None, *, interval: float = 0.9, ax: Targets = None
    ) -> np.ndarray:
        """Draw `kernels` with their bands, a panel per edge."""
        from bayestpp.results.plots.kernels import plot_kernels

        pairs, posterior = first_panels(self._pairs(edges), "edges"), self._draws.posterior
        table = kernel_table(self.model, posterior, self.events.types, pairs, None, interval)
        return plot_kernels(table, self.events, interval, ax)

    def plot_graph_over_time(
        self,
        events: Events | None = None,
        *,
        sequence: Hashable | None = None,
        edges: Pairs | None = None,
        value: str = "weight",
        ax: Target = None,
    ) -> Axes:
        """Draw each edge's ``"weight"`` or ``"probability"`` in `graph`, by time since the start.

        Without a ``sequence``, it is the mean over up to 100 of them.
        """
        from bayestpp.results.plots.dynamics import plot_graph_over_time

        events, pairs = self._like_fitted(events), self._pairs(edges)
        most = np.clip(
            _GRAPH_VALUES // (_GRAPH_TIMES * len(events.types) ** 2), 1, _GRAPH_SEQUENCES
        )
        if sequence is None:
            events = events.take(spaced(len(events.sequences), most))
        else:
            events = one_sequence(events, sequence)
        at = (np.arange(_GRAPH_TIMES) + 0.5) / _GRAPH_TIMES * events.duration.max()
        graphs = self.graph(events, at, since_start=True)
        return plot_graph_over_time(graphs, events, pairs, value, ax)

    def plot_paths(
        self, target: Hashable, events: Events | None = None, *, ax: Target = None, **options: Any
    ) -> Axes:
        """Draw the 20 likeliest `paths` into a type, which takes the ``options``."""
        from bayestpp.results.plots.dynamics import plot_paths

        return plot_paths(self.paths(target, events, **options), self.events, ax)

    def plot_rates(
        self,
        events: Events | None = None,
        *,
        sequence: Hashable | None = None,
        types: Iterable[Hashable] | None = None,
        interval: float = 0.9,
        ax: Targets = None,
    ) -> np.ndarray:
        """Draw the events and `rates` of a ``sequence``, by default the first; a panel per type."""
        from bayestpp.results.plots.rates import plot_rates, rate_times

        events = one_sequence(self._like_fitted(events), sequence)
        shown = chosen_types(types, events.types, events.types)
        rates = self.rates(events, rate_times(events), since_start=True, interval=interval)
        return plot_rates(rates, events, shown, interval, ax)

    def plot_forecast(
        self,
        events: Events | None,
        horizon: Any,
        *,
        sequence: Hashable | None = None,
        types: Iterable[Hashable] | None = None,
        interval: float = 0.9,
        ax: Targets = None,
        **options: Any,
    ) -> np.ndarray:
        """Draw the `forecast` of a ``sequence``, by default the first; a panel per type.

        With ``add``, ``remove`` or ``move`` among the ``options``, it draws both fans of `what_if`,
        by default for the first sequence that they name.
        """
        from bayestpp.results.plots.rates import plot_forecast

        longest = _horizons(self._reader(events), horizon, one=True)[0]
        events, options = one_forecast(self.events if events is None else events, sequence, options)
        # Numbers are read in the given events' unit, and `longest` is in the fit's.
        longest = (
            convert(longest, self.events.unit, events.unit)
            if self.events.unit and events.unit
            else longest
        )
        call: Any = self.what_if if options.keys() & EDITS else self.forecast
        horizons = np.linspace(0, longest, _HORIZONS + 1)[1:]
        table = call(events, horizons, interval=interval, **options)
        shown = chosen_types(types, self.events.types, table["type"])
        return plot_forecast(table, self.events, shown, interval, ax)

    def plot_residuals(
        self,
        events: Events | None = None,
        *,
        types: Iterable[Hashable] | None = None,
        interval: float = 0.95,
        ax: Targets = None,
    ) -> np.ndarray:
        """Draw `residuals` against the unit exponential's quantiles, a panel per type."""
        from bayestpp.results.plots.checks import plot_residuals

        table = self.residuals(events)
        shown = chosen_types(types, self.events.types, table["type"])
        return plot_residuals(table, self.events, shown, interval, ax)

    def plot_predictive_check(
        self,
        events: Events | None = None,
        *,
        interval: float = 0.9,
        ax: Targets = None,
        **options: Any,
    ) -> np.ndarray:
        """Draw `predictive_check`, which takes the ``options``; a panel per statistic."""
        from bayestpp.results.plots.checks import plot_predictive_check

        table = self.predictive_check(events, interval=interval, **options)
        return plot_predictive_check(table, self.events.unit, interval, ax)

    def report(self, path: str | os.PathLike) -> None:
        """Write one self-contained HTML page: the findings in plain words, then the diagnostics.

        Its checks use a sample of about 20,000 events, if there are more.
        """
        from bayestpp.results.report.page import write_report

        write_report(self, path)

    def save(self, path: str | os.PathLike, log_likelihood: bool = True) -> None:
        """Write the fit to one netCDF file, which `load` and ``arviz.from_netcdf`` open.

        Parameters
        ----------
        path : str or path
            A file that is there already is replaced only once the new one is complete.
        log_likelihood : bool
            Whether to compute and store that group of `idata`. If not, a loaded fit computes it
            when it is first read.
        """
        from bayestpp.results.storage.files import save

        save(self, path, log_likelihood)

    def _above(self, probability: float) -> pd.DataFrame:
        return self._found(_checked(probability))

    def _pairs(self, edges: Pairs | None) -> list[Pair]:
        return chosen_edges(edges, self.edges(), self.events.types)

    def _lag_panels(
        self, events: Events | None, edges: Pairs | None
    ) -> tuple[LagPosterior, Events, list[Pair]]:
        fit: Any = self
        if fit.model.lags != "sequence":
            raise ValueError(
                "No sequence has its own lag in this fit. See plot_lags, or fit a DelayedHawkes "
                "with lags='sequence'."
            )
        pairs = first_panels(self._pairs(edges), "edges")
        lags, shown = fit._lags_of(None if events is None else self._like_fitted(events), True)
        return lags, shown, pairs


def _checked(probability: float) -> float:
    if not (isinstance(probability, int | float | np.floating) and 0 <= probability <= 1):
        raise ValueError(f"probability must be between 0 and 1; got {probability!r}.")
    return probability
