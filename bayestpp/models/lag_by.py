"""The setting ``lag_by``: which covariates shift the lags, and how their values are coded."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestpp.data import Events
from bayestpp.data.labels import as_index, listing, locate, sort_labels
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.ragged import cells_of
from bayestpp.numerics.shifts import NO_DESIGN, Design

MAX_GROUPS = 500


class Covariate(NamedTuple):
    """One entry of ``lag_by``. A model's ``resolve`` fills in what the events decide."""

    name: Hashable
    kind: str | None = None
    """``"group"``, ``"number"`` or ``"period"``."""
    levels: tuple = ()
    """The groups; a number's mean and deviation; or the cuts between periods."""
    shares: tuple[float, ...] = ()
    """Each group's share of the sequences, or each period's of the events; 0 for a number."""

    @property
    def labels(self) -> list:
        """What each of its shifts stands for."""
        if self.kind == "group":
            return list(self.levels)
        if self.kind == "number":
            return [f"+{self.levels[1]:.4g}"]
        cuts = [str(cut).removesuffix(" 00:00:00") for cut in self.levels]
        return [f"before {cuts[0]}", *(f"from {cut}" for cut in cuts)]

    def __repr__(self) -> str:
        return f"{self.kind or 'covariate'} {self.name!r}"


def read_lag_by(given: Any) -> tuple[Covariate, ...]:
    """Check a name, a list of names, or a mapping from names to kinds or cuts."""
    if isinstance(given, Mapping):
        entries = [_read_entry(name, kind) for name, kind in given.items()]
    else:
        names = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        entries = [
            name if isinstance(name, Covariate) else _read_entry(name, None)
            for name in names
            if name is not None
        ]
    if len({entry.name for entry in entries}) < len(entries):
        raise ValueError(f"lag_by names a covariate twice: {given!r}.")
    if sum(entry.kind == "period" for entry in entries) > 1:
        raise ValueError("lag_by takes one list of cuts between periods. Merge the lists.")
    return tuple(entries)


def _read_entry(name: Any, kind: Any) -> Covariate:
    if np.isscalar(name):
        if kind is None or (isinstance(kind, str) and kind in ("group", "number")):
            return Covariate(name, kind)
        if np.ndim(kind) == 1 and len(kind):
            return Covariate(name, "period", tuple(pd.Index(kind).tolist()))
    raise ValueError(
        "lag_by takes names of covariates, or a dict from each name to 'group', 'number' or a list "
        f"of the cuts between periods; got {name if kind is None else {name: kind}!r}."
    )


def resolve_lag_by(lag_by: tuple[Covariate, ...], events: Events) -> tuple[Covariate, ...]:
    """Take the groups and scales from ``events``, where they are not yet set."""
    return tuple(entry if entry.shares else _resolve(entry, events) for entry in lag_by)


def _resolve(entry: Covariate, events: Events) -> Covariate:
    if entry.kind == "period":
        counts = np.bincount(event_periods((entry,), events), minlength=len(entry.levels) + 1)
        if np.count_nonzero(counts) == 1:
            raise ValueError(
                f"lag_by: all events fall in one of the periods of {entry.name!r}, "
                f"{entry.labels[counts.argmax()]!r}. The cuts are times on the events' own clock."
            )
        counts = counts if counts.any() else counts + 1
        return entry._replace(shares=tuple((counts / counts.sum()).tolist()))
    values = _column(entry, events)
    distinct = as_index(values.drop_duplicates())
    if len(distinct) < 2:
        raise ValueError(
            f"lag_by: {entry.name!r} is {listing(distinct)} in every sequence, so there is nothing "
            "to compare."
        )
    numeric = pd.api.types.is_numeric_dtype(values) and len(distinct) > 2
    if entry.kind == "number" or (entry.kind is None and numeric):
        numbers = _numbers(entry, values)
        return Covariate(
            entry.name, "number", (numbers.mean().item(), numbers.std().item()), (0.0,)
        )
    if len(distinct) > MAX_GROUPS:
        raise ValueError(
            f"lag_by: {entry.name!r} has {len(distinct):,} groups, and the most is {MAX_GROUPS}. "
            "For a lag in each sequence, use lags='sequence'."
        )
    ordered = isinstance(values.dtype, pd.CategoricalDtype)
    groups = as_index(values.sort_values().unique()) if ordered else sort_labels(distinct)
    shares = np.bincount(locate(values, groups)) / len(values)
    return Covariate(entry.name, "group", tuple(groups.tolist()), tuple(shares.tolist()))


def _column(entry: Covariate, events: Events) -> pd.Series:
    table = events.covariates
    if entry.name not in table.columns:
        known = f"the covariates {listing(table.columns)}" if table.shape[1] else "no covariates"
        raise ValueError(
            f"lag_by names {entry.name!r}, but the events have {known}. Give it in covariates= "
            "when you make them."
        )
    values = table[entry.name]
    if values.isna().any():
        raise ValueError(
            f"lag_by: {entry.name!r} is missing for the sequences "
            f"{listing(values.index[values.isna()], 5)}. Fill it in, or leave them out with "
            "events.select."
        )
    return values


def _numbers(entry: Covariate, values: pd.Series) -> Floats:
    numbers = pd.to_numeric(values.astype(object), errors="coerce").to_numpy(float)
    if not np.isfinite(numbers).all():
        wrong = values[~np.isfinite(numbers)]
        raise ValueError(
            f"lag_by: {entry.name!r} must be a finite number, but sequence "
            f"{listing(wrong.index[:1])} has {listing(wrong.iloc[:1])}."
        )
    return numbers


def _cuts(lag_by: tuple[Covariate, ...], events: Events) -> Floats:
    for entry in (entry for entry in lag_by if entry.kind == "period"):
        argument = f"lag_by: the cuts of {entry.name!r}"
        cuts = events.since_start(list(entry.levels), argument=argument)[1]
        if not (np.diff(cuts) > 0).all():
            raise ValueError(f"{argument} must rise; got {entry.levels}.")
        return np.array(cuts, order="C")
    return np.zeros((len(events.sequences), 0))


def event_periods(lag_by: tuple[Covariate, ...], events: Events) -> Ints:
    """The period in which the middle of each event's tick lies."""
    kind, sequence = cells_of(events.offsets)
    middle, period = events.time + events.resolution[kind] / 2, np.zeros(len(events), np.int64)
    for cut in _cuts(lag_by, events).T:
        period += middle >= cut[sequence]
    return period


def shift_labels(lag_by: tuple[Covariate, ...]) -> list[str]:
    """A name for each shift of a resolved setting."""
    return [f"{entry.name}: {label}" for entry in lag_by for label in entry.labels]


def coding(lag_by: tuple[Covariate, ...]) -> Design:
    """The design of a resolved setting, with no sequences."""
    sizes = np.array([len(entry.shares) for entry in lag_by], dtype=np.int64)
    covariate = np.repeat(np.arange(len(lag_by)), sizes)
    centring = np.zeros((len(covariate), len(lag_by)))
    centring[np.arange(len(covariate)), covariate] = [x for entry in lag_by for x in entry.shares]
    periods = np.flatnonzero([lag_by[index].kind == "period" for index in covariate])
    return NO_DESIGN._replace(periods=periods, covariate=covariate, centring=centring)


def design_of(lag_by: tuple[Covariate, ...], events: Events) -> Design:
    """The design of a resolved setting for any events."""
    design, shape = coding(lag_by), (len(events.sequences), len(lag_by))
    column = np.tile(np.searchsorted(design.covariate, np.arange(len(lag_by))), (shape[0], 1))
    value = np.zeros(shape)
    for index, entry in enumerate(lag_by):
        if entry.kind == "number":
            mean, deviation = entry.levels
            value[:, index] = (_numbers(entry, _column(entry, events)) - mean) / deviation
        elif entry.kind == "group":
            values = _column(entry, events)
            group = locate(values, entry.levels)
            if (group < 0).any():
                raise ValueError(
                    f"lag_by: {entry.name!r} has the group {listing(values[group < 0].unique(), 5)}"
                    f", which the fit has not seen. Its groups are {listing(entry.levels, 20)}."
                )
            column[:, index] += group
            value[:, index] = 1.0
    return design._replace(column=column, value=value, cuts=_cuts(lag_by, events))
