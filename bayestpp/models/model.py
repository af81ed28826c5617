"""What the two models' descriptions share: their checks, priors and candidate edges."""

from __future__ import annotations  # Or `inspect.signature` would look up the names imported late.

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bayestpp import limits
from bayestpp.data import Events
from bayestpp.data.risk import type_positions
from bayestpp.models import layout, time_scales
from bayestpp.models.graph import Pairs, candidate_pairs, check_pairs
from bayestpp.models.lag_by import resolve_lag_by
from bayestpp.models.parameters import check_knots, spread
from bayestpp.models.periodic import read_periodic, resolve_periodic
from bayestpp.models.priors import (
    REPLACES,
    Distribution,
    check_priors,
    default_priors,
    prepare_prior,
    site_shapes,
)
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.simulate import floor_to_ticks

if TYPE_CHECKING:
    from bayestpp.results.fit import Fit


class Model:
    """The base of a frozen dataclass that has these fields."""

    max_lag: float | None
    lags: str | bool
    graph: Pairs | None
    forbid: Pairs
    exogenous: Iterable[Hashable]
    baseline: str
    knots: int | Sequence[float] | None
    periodic: Any
    priors: Mapping[str, Distribution]
    lag_by: Any = ()
    _CHOICES: ClassVar[dict[str, tuple]]

    def __post_init__(self) -> None:
        for name, choices in self._CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(
                    f"{name} must be one of {', '.join(map(repr, choices))}; got "
                    f"{getattr(self, name)!r}."
                )
        if self.max_lag is not None and not (
            isinstance(self.max_lag, Real) and 0 < self.max_lag < math.inf
        ):
            raise ValueError(
                f"max_lag must be a positive number in the data's unit; got {self.max_lag!r}."
            )
        knots = self.knots
        if knots is not None and self.baseline == "constant":
            raise ValueError("knots need baseline='flexible'.")
        if isinstance(knots, Integral) and int(knots) >= 1:
            knots = int(knots)
        elif knots is not None:
            knots = tuple(check_knots(knots, "knots, if not a positive count,").tolist())
        steps = len(knots) if isinstance(knots, tuple) else knots
        if isinstance(steps, int) and steps > limits.MAX_KNOTS:
            raise ValueError(
                f"knots gives {steps:,} steps, and the limit is {limits.MAX_KNOTS:,}. Use fewer, "
                "with periodic= for detail that repeats."
            )
        graph, forbid = check_pairs(self.graph, self.forbid)
        exogenous = [self.exogenous] if np.isscalar(self.exogenous) else self.exogenous
        exogenous = tuple(() if exogenous is None else exogenous)
        for pair in (pair for pair in graph or () if pair[1] in exogenous):
            raise ValueError(f"graph has {pair!r}, but nothing acts on an exogenous type.")
        for name, value in {
            "exogenous": exogenous,
            "graph": graph,
            "forbid": forbid,
            "knots": knots,
            "periodic": read_periodic(self.periodic),
            "priors": dict(self.priors or {}),
        }.items():
            object.__setattr__(self, name, value)
        check_priors(self.priors, self._prior_names())

    def __repr__(self) -> str:
        changed = [
            f"{item.name}={getattr(self, item.name)!r}"
            for item in fields(self)  # type: ignore[arg-type]
            if item.repr and getattr(self, item.name) not in (item.default, {})
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    @property
    def trend_knots(self) -> Floats:
        """Where the steps of a resolved model's trend begin."""
        return layout.FLAT if self.knots is None else np.array(self.knots)

    def prepare(self, events: Events) -> Events:
        """The events as the model sees them, with its exogenous types marked and not scored."""
        if not isinstance(events, Events):
            raise TypeError(
                f"Expected Events, not {type(events).__name__}. Make them with Events.from_frame "
                "or read_events."
            )
        marked = self._marked(events.types)
        if marked.all():
            raise ValueError("Every type is exogenous, so there is nothing to model.")
        return layout.with_exogenous(events, marked)

    def resolve(self, events: Events) -> Self:
        """Return the model with the ``max_lag``, ``knots`` and `codings` for ``events``."""
        events = self.prepare(events)
        knots = None if self.baseline == "constant" else time_scales.place_knots(events, self.knots)
        max_lag = self.max_lag or time_scales.default_max_lag(events)
        return replace(self, max_lag=max_lag, knots=knots, **self.codings(events))  # type: ignore[type-var]

    def codings(self, events: Events) -> dict[str, Any]:
        """The resolved ``periodic`` and ``lag_by``, where the model has them."""
        found = {
            "periodic": resolve_periodic(self.periodic, events),
            "lag_by": resolve_lag_by(self.lag_by, events),
        }
        return {name: value for name, value in found.items() if value}

    def priors_for(self, events: Events) -> dict[str, Distribution]:
        """The priors in force for ``events``: the defaults, overridden by the user's."""
        events = self.prepare(events)
        max_lag = self.max_lag or time_scales.default_max_lag(events)
        defaults = self._default_priors(events, max_lag)
        priors = {name: law for name, law in defaults.items() if name in self._prior_names()}
        shapes = site_shapes(len(events.types), **self.codings(events))
        for name, law in self.priors.items():
            typical = defaults[name if name in defaults else "lag"].mean.nan_to_num(posinf=1.0)
            priors[name] = prepare_prior(name, law, shapes[name], max_lag, typical)
            priors.pop(REPLACES.get(name, ""), None)
        return priors

    def prior(self, events: Events, draws: int = 200, seed: int | None = None) -> Fit:
        """A `Fit` whose draws come from the priors that the model has for ``events``.

        Its ``predictive_check`` is the prior predictive check.
        """
        from bayestpp.fitting import prior  # Like `fit`, it reaches forward.

        return prior(self, events, draws, seed)  # type: ignore[arg-type]

    def candidates(self, types: Sequence[Hashable]) -> NDArray[np.bool_]:
        """The ``[source, target]`` pairs that may have an edge."""
        return candidate_pairs(types, self.graph, self.forbid) & ~self._marked(types)

    def _marked(self, types: Sequence[Hashable]) -> NDArray[np.bool_]:
        exogenous = type_positions(self.exogenous, tuple(types), "exogenous")
        return np.isin(np.arange(len(types)), exogenous)

    def _default_priors(self, events: Events, max_lag: float) -> dict[str, Distribution]:
        return default_priors(events, max_lag)

    def _prior_names(self) -> list[str]:
        names = ["baseline", "branching"]
        if self.graph is None:
            names += ["edge", "inclusion"]
        if self.baseline == "flexible":
            names += ["level_sd", "activity_sd", "trend_roughness"]
        return names + ["rhythm_roughness"] * bool(self.periodic)


def empty_events(
    types: Iterable[Hashable] | int,
    sequences: int,
    end: ArrayLike,
    resolution: ArrayLike,
    unit: str | None,
    origin: Any = 0.0,
    covariates: Any = None,
) -> Events:
    """The windows and clocks that a simulation's arguments ask for."""
    labels = range(types) if isinstance(types, Integral) else tuple(types)  # type: ignore[arg-type]
    if not isinstance(sequences, Integral) or sequences < 1:
        raise ValueError(f"sequences must be a positive count; got {sequences!r}.")
    limits.check_labels(len(labels), int(sequences))
    if len(set(labels)) < max(len(labels), 1):
        raise ValueError(f"types must be distinct labels, at least one; got {tuple(labels)!r}.")
    duration = spread("end", end, sequences)
    tick = spread("resolution", resolution, len(labels))
    offsets = np.zeros((len(labels), sequences + 1))
    events = Events.from_arrays([], offsets, duration, labels, resolution=tick, unit=unit)
    if covariates is not None:
        table = pd.DataFrame(covariates)
        if len(table) != sequences:
            raise ValueError(
                f"covariates must have a row for each of the {sequences} sequences; it has "
                f"{len(table)}."
            )
        events = replace(events, covariates=table.set_axis(events.sequences))
    return _started_at(events, origin)


def _started_at(events: Events, origin: Any) -> Events:
    """Move the windows' starts. Each type's ticks count from there."""
    starts = pd.Index(origin if np.ndim(origin) else [origin] * len(events.sequences))
    try:
        numeric = pd.api.types.is_numeric_dtype(starts)
        starts = starts.astype(float) if numeric else pd.DatetimeIndex(starts)
    except TypeError, ValueError:
        starts = starts[:0]
    if len(starts) != len(events.sequences) or starts.hasnans or not (numeric or events.unit):
        raise ValueError(
            "origin must be a number, or a date-time along with unit=, for all sequences or for "
            f"each; got {origin!r}."
        )
    return replace(events, origin=starts)


def filled(empty: Events, time: Floats, offsets: Ints) -> Events:
    """`empty_events` with these true times, recorded on its clocks."""
    time = floor_to_ticks(time, offsets, empty.resolution, empty.phase)
    return replace(empty, time=time, offsets=offsets)
