"""The result of fitting a `DelayedHawkes`."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayestpp import limits
from bayestpp.data import Events
from bayestpp.inference import scores
from bayestpp.inference.draws import Arrays, found_pairs
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.numerics.clock import hidden_share
from bayestpp.numerics.compiled import Floats
from bayestpp.prediction.hawkes import HawkesOutlook
from bayestpp.prediction.outlook import Particles
from bayestpp.results import edge_table, lag_table
from bayestpp.results.contrasts import contrast_table
from bayestpp.results.fit import Fit

_SCORED_EVENTS = 100_000_000  # Times draws, in `idata`.
_CELLS_AT_ONCE = 20_000_000  # Of the densities behind a table of lags.
_FEWER = "Ask for fewer sequences at a time, with events.select."


class HawkesFit(Fit):
    """A `Fit` that also has each sequence's lags."""

    model: DelayedHawkes

    def lags(
        self, events: Events | None = None, interval: float = 0.9, *, exact: bool = True
    ) -> pd.DataFrame:
        """Each sequence's lags, for the edges with probability over 0.5.

        Parameters
        ----------
        events : Events, optional
            New sequences, which need no refit. By default the fitted ones.
        interval : float
        exact : bool
            If false, an amortized fit's encoder answers alone, which is faster and less precise.

        Returns
        -------
        pandas.DataFrame
            ``sequence, source, target``; the ``lag``'s mean and its ``_low`` and ``_high`` ends;
            the number of cause-effect ``pairs`` in reach of the lag; and ``population``, true
            where the row is the population's law: the cause never occurred, or lags are shared.
            Each sequence's covariates apply, and so do the periods of its causes, on average.
        """
        edge_table.interval_shares(interval)
        like = self._like_fitted(events)
        sequences, rows = len(like.sequences), self._lag_rows(like)
        limits.check_values(rows * lag_table.COLUMNS, _FEWER)
        count = min(1 + rows * lag_table.CELLS // _CELLS_AT_ONCE, sequences)
        parts = [events]
        if count > 1:
            parts = [like.take(some) for some in np.array_split(np.arange(sequences), count)]
        tables = [lag_table.as_table(*self._lags_of(part, exact), interval) for part in parts]
        return pd.concat(tables, ignore_index=True)

    def lag_densities(self, events: Events | None = None, *, exact: bool = True) -> xr.DataArray:
        """The full densities behind `lags`, as ``[sequence, pair, point]``.

        Its coordinates give each pair's ``source`` and ``target``, and at each point the ``lag``
        and the ``population``'s density.
        """
        return lag_table.as_densities(*self._lags_of(events, exact))

    def contrasts(
        self, interval: float = 0.9, reference: Mapping[Hashable, Any] | None = None
    ) -> pd.DataFrame:
        """How lags and delays differ by what ``lag_by`` names, for edges with probability over 0.5.

        Each group or period is set against a reference, and a number one deviation above its mean
        against the mean. The other covariates are at their average.

        Parameters
        ----------
        interval : float
        reference : dict, optional
            A level by covariate, such as ``{"arm": "placebo"}``. By default the first.

        Returns
        -------
        pandas.DataFrame
            ``source, target, covariate, level, reference``; the ``probability`` that the level's
            lag and delay are the longer; ``lag_ratio``, ``lag_difference``, ``delay_ratio`` and
            ``delay_difference``; and both sides' own ``lag``, ``reference_lag``, ``delay`` and
            ``reference_delay``. Each is a median given the edge, with ``_low`` and ``_high`` ends.
        """
        if not self.model.lag_by:
            raise ValueError("There are no contrasts, since the model has no lag_by.")
        posterior, types = self._draws.posterior, self.events.types
        return contrast_table(posterior, self.model.lag_by, types, interval, reference or {})

    def _lags_of(self, events: Events | None, exact: bool) -> tuple[lag_table.LagPosterior, Events]:
        if not exact and self.method != "amortized":
            raise ValueError("exact=False needs the encoder of a fit with method='amortized'.")
        like = self._like_fitted(events)
        limits.check_values(self._lag_rows(like) * lag_table.CELLS, _FEWER)
        if events is None and exact:
            return self._own_lags, like
        return lag_table.infer_lags(self.model, like, self._draws, exact), like

    def _lag_rows(self, events: Events) -> int:
        return len(events.sequences) * len(found_pairs(self._draws.posterior))

    @cached_property
    def _own_lags(self) -> lag_table.LagPosterior:
        return lag_table.infer_lags(self.model, self.events, self._draws, exact=True)

    @cached_property
    def _particles(self) -> Particles:
        return Particles(HawkesOutlook, self.model, self.events, self._draws.posterior)

    def _scoring_draws(self) -> tuple[int, int]:
        if self.model.lags == "sequence":
            return 100, 400
        return 400, max(400, _SCORED_EVENTS // (1000 + len(self.events)))

    def _sequence_scores(
        self, events: Events, posterior: Arrays, most: int | None = None
    ) -> Floats:
        return scores.sequence_scores(self.model, events, posterior, most)

    def _edge_notes(self, row: Any, source: int, target: int) -> list[str]:
        ticks = self.events.resolution[[source, target]]
        shape = row.decay, row.lag, getattr(row, "onset_width", 0.0)
        if self.events.exogenous[source] or not ticks.any():
            return []
        return edge_table.hidden_note(hidden_share(*shape, *ticks))

    def _settings(self) -> str:
        model, unit = self.model, f" {self.events.unit}" if self.events.unit else ""
        if model.lags == "none":
            return "no lags"
        by = " and ".join(str(entry.name) for entry in model.lag_by)
        lags = f"{model.lags} lags up to {model.max_lag:.4g}{unit}" + (by and f" by {by}")
        return f"{lags}, {model.onset} onset"
