"""Predictions, attributions and checks, written once for both models."""

from collections.abc import Hashable
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayestpp.data import Events
from bayestpp.numerics.compiled import Floats
from bayestpp.prediction.edits import Reader
from bayestpp.prediction.outlook import Particles
from bayestpp.results import causes, checks, forecasts, waits
from bayestpp.results.edge_table import interval_shares
from bayestpp.results.posterior import Posterior

_LEAST_PARENT = 1e-4


class Predictor(Posterior):
    """The part of a `Fit` that is put to work on events, by default on the fitted ones."""

    def predict_next(
        self,
        events: Events | None = None,
        *,
        type: Hashable | None = None,
        after: Literal["events", "end"] = "events",
        interval: float = 0.9,
        horizon: Any = None,
        scheduled: bool = False,
        paths: int | None = None,
        seed: int | None = 0,
    ) -> pd.DataFrame:
        """When the next event comes, and which it is, given only the past.

        Parameters
        ----------
        events : Events, optional
        type : label, optional
            Wait for this type alone. Other events may come first, and their effects count.
        after : {"events", "end"}
            Predict after each event, or at each window's end.
        interval : float
        horizon : number or duration, optional
            How far ahead to look. By default, a hundred windows or a hundred mean gaps.
        scheduled : bool
            Whether later exogenous events were known in advance.
        paths, seed : int, optional
            The futures for each row, if the wait for a ``type`` has to be simulated.

        Returns
        -------
        pandas.DataFrame
            ``sequence, time, type`` of the event before; the mean ``next_time`` and the likeliest
            ``next_type``; the mean ``wait``, with ``wait_median``, ``wait_low`` and ``wait_high``;
            the ``probability`` of an event within the horizon; the ``observed_wait`` and
            ``observed_type``; and ``p_<type>`` for each type. Means and types are given that an
            event comes.
        """
        if after not in ("events", "end"):
            raise ValueError(f"after must be 'events' or 'end'; got {after!r}.")
        reader = self._reader(events)
        events, at_end = reader.events, after == "end"
        longest = None if horizon is None else _horizons(reader, horizon, one=True)[0]
        origins = len(events.sequences) if at_end else len(events)
        question = waits.ask(self._particles, origins, type, interval, longest, scheduled, paths)
        return waits.next_table(self._particles, events, question, at_end, seed)

    def score_next(self, events: Events | None = None, **options: Any) -> pd.Series:
        """Score `predict_next`, whose ``options`` these are, where the next event was observed.

        Returns
        -------
        pandas.Series
            The number of ``events``, the mean's ``rmse``, the median's ``mae``, the likeliest
            type's ``accuracy`` and the interval's ``coverage``.
        """
        table, horizon = (
            self.predict_next(events, after="events", **options),
            options.get("horizon"),
        )
        return waits.scores(table, horizon and _horizons(self._reader(events), horizon)[0])

    def forecast(
        self,
        events: Events | None,
        horizon: Any,
        *,
        interval: float = 0.9,
        schedule: Any = None,
        paths: int | None = None,
        seed: int | None = 0,
    ) -> pd.DataFrame:
        """How many events come after each window's end, with the effects that are still pending.

        Parameters
        ----------
        events : Events or None
        horizon : number, duration or list of them
        interval : float
        schedule : pandas.DataFrame, optional
            The exogenous events to come, as ``sequence, time, type``. Without it there are none.
        paths : int, optional
            Futures for each sequence. By default 100 to 4000, as their cost allows.
        seed : int, optional

        Returns
        -------
        pandas.DataFrame
            By ``sequence, horizon, type``: the mean ``count``, with ``count_median``, ``count_low``
            and ``count_high``, and the ``probability`` of at least one event.
        """
        reader, shares = self._reader(events), interval_shares(interval)
        given, horizons = reader.schedule(schedule), _horizons(reader, horizon)
        events = reader.events.unsplit
        return forecasts.forecast_table(
            self._particles, events, given, horizons, shares, paths, seed
        )

    def futures(
        self,
        events: Events | None,
        horizon: Any,
        *,
        schedule: Any = None,
        paths: int = 100,
        seed: int | None = 0,
    ) -> pd.DataFrame:
        """Futures like those behind `forecast`, as rows of ``sequence, path, time, type``."""
        reader, paths = self._reader(events), _count("paths", paths)
        given, longest = reader.schedule(schedule), _horizons(reader, horizon, one=True)
        events = reader.events.unsplit
        return forecasts.futures_table(self._particles, events, given, longest, paths, seed)

    def what_if(
        self,
        events: Events | None,
        horizon: Any,
        *,
        add: Any = None,
        remove: Any = None,
        move: Any = None,
        interval: float = 0.9,
        schedule: Any = None,
        paths: int | None = None,
        seed: int | None = 0,
    ) -> pd.DataFrame:
        """Forecast the edited sequences twice: as they were, and with the edits.

        Both are simulated from the earliest edit to ``horizon`` past the window's end, with levels
        and lags from the unedited history. Exogenous events stay as they were.

        Parameters
        ----------
        events, horizon, interval, schedule, paths, seed
            As for `forecast`.
        add, remove, move : pandas.DataFrame or dict
            Rows of ``sequence, time, type``, on the events' own clock. A row with no sequence goes
            for all. A row of ``move`` also has a new time ``to``, or a shift ``by``.

        Returns
        -------
        pandas.DataFrame
            By ``sequence, horizon, type``, the events since ``start``, less the edited ones: the
            mean ``count`` without the edits and ``edited`` with them, each with a predictive
            interval; the expected ``difference``, with its posterior interval; and the
            ``probability`` and ``edited_probability`` of at least one event.
        """
        reader, shares = self._reader(events), interval_shares(interval)
        given = reader.edits(reader.schedule(schedule), add, remove, move)
        events, horizons = reader.events.unsplit, _horizons(reader, horizon)
        return forecasts.what_if_table(
            self._particles, events, given, horizons, shares, paths, seed
        )

    def attribute(
        self, events: Events | None = None, *, least: float = _LEAST_PARENT, seed: int | None = 0
    ) -> pd.DataFrame:
        """For each scored event, the probability that it was background, or due to an earlier one.

        Parameters
        ----------
        events : Events, optional
        least : float
            Parents that are no likelier than this are pooled in the remainder.
        seed : int, optional

        Returns
        -------
        pandas.DataFrame
            Rows of ``sequence, event, time, type``, likeliest first within each event; the
            ``cause``, which is ``"event"``, ``"background"`` or ``"remainder"``; any ``parent``
            with its ``parent_time`` and ``parent_type``; and the ``probability``. Events are
            numbered as the rows of ``events.to_frame()``.
        """
        if not (isinstance(least, Real) and 1e-8 <= least < 1):
            raise ValueError(f"least must be a probability from 1e-8 on; got {least!r}.")
        return causes.parent_table(self._particles, self._like_fitted(events), least, seed)

    def root_causes(
        self, events: Events | None = None, *, interval: float = 0.9, seed: int | None = 0
    ) -> pd.DataFrame:
        """Follow each scored event's parents back to an event that has none, within each draw.

        Returns
        -------
        pandas.DataFrame
            By ``event``: the likeliest ``root``, which may be the event itself, with its
            ``root_time``, ``root_type`` and ``probability``; the likeliest ``chain`` from there,
            with its ``chain_types`` and ``chain_probability``; and over all roots, the median
            ``delay`` since the root, with its interval.
        """
        events, shares = self._like_fitted(events), interval_shares(interval)
        return causes.root_table(self._particles, events, _LEAST_PARENT, shares, seed)

    def rates(
        self,
        events: Events | None = None,
        at: Any = None,
        *,
        since_start: bool = False,
        interval: float = 0.9,
    ) -> xr.Dataset:
        """Each type's rate just before some times, given only the past, if it is at risk then.

        ``at`` and ``since_start`` are as for `graph`.

        Returns
        -------
        xarray.Dataset
            ``rate``, ``rate_low``, ``rate_high`` and the ``background``'s part of the rate, by
            ``[sequence, time, type]``.
        """
        events, grid = self._grid(events, at, since_start, 4 * len(self.events.types))
        return checks.rate_arrays(self._particles, events, grid, interval_shares(interval))

    def residuals(self, events: Events | None = None, *, seed: int | None = 0) -> pd.DataFrame:
        """Time-rescaling residuals, which are independent unit exponentials if the model holds.

        Returns
        -------
        pandas.DataFrame
            For each scored event, its ``sequence, time, type``, the ``rate`` that it met, and its
            ``residual``: the integral of that rate since the type's last event, with the sequences
            laid end to end.
        """
        return checks.residual_table(self._particles, self._like_fitted(events), seed)

    def residual_tests(self, events: Events | None = None, *, seed: int | None = 0) -> pd.DataFrame:
        """Test each type's `residuals`, in two ways.

        Returns
        -------
        pandas.DataFrame
            By type, the ``events`` and the ``p_value`` of both tests together. The residuals'
            ``mean``, Kolmogorov-Smirnov ``distance`` and its ``distance_p``. The type and the time
            after which there are most clearly too many events, as a wrong lag or a missed edge
            would leave: ``excess_after``, ``excess_gap`` and ``excess_p``.
        """
        events = self._like_fitted(events)
        return checks.tests_by_type(self.residuals(events, seed=seed), events, self.model)

    def predictive_check(
        self,
        events: Events | None = None,
        *,
        replicas: int = 100,
        interval: float = 0.9,
        seed: int | None = 0,
    ) -> pd.DataFrame:
        """Compare the events with replicas on the same windows, which get new levels and lags.

        On large data it takes a random sample of the sequences.

        Returns
        -------
        pandas.DataFrame
            By ``statistic`` and ``type``: the ``observed`` value, the replicas' median
            ``predicted`` with its interval, and a two-sided ``p_value``. The statistics are the
            ``count``; ``count_sd``, its spread between sequences; the median ``gap`` since the same
            type; and the median ``wait`` since any other type.
        """
        events, count = self._like_fitted(events), _count("replicas", replicas)
        return checks.check_table(self._particles, events, count, interval_shares(interval), seed)

    @cached_property
    def _particles(self) -> Particles:
        raise NotImplementedError

    def _reader(self, events: Events | None) -> Reader:
        like = self._like_fitted(events)
        return Reader(like if events is None else events, like)


def _horizons(reader: Reader, horizon: Any, one: bool = False) -> Floats:
    lengths = np.unique(reader.lengths(horizon, "horizon"))
    if lengths[0] <= 0 or (one and len(lengths) > 1):
        kind = "one positive time" if one else "positive"
        raise ValueError(f"horizon must be {kind}; got {horizon!r}.")
    return lengths


def _count(name: str, value: int) -> int:
    if not (isinstance(value, Integral) and value >= 1):
        raise ValueError(f"{name} must be a positive count; got {value!r}.")
    return value
