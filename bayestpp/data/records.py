"""The tables of a study, which can be changed before they become `Events`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from bayestpp.data.events import Events
from bayestpp.data.labels import require_choice


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Records:
    """What a reader found, as tables of date-times. Change them with `dataclasses.replace`.

    Attributes
    ----------
    table : pandas.DataFrame
        One row per event: ``sequence, type, time, known``, and whatever else the source tells.
    windows : pandas.DataFrame
        ``start`` and ``end``, indexed by sequence.
    measurements : pandas.DataFrame
        The series behind the events: ``sequence, type, time, value``.
    at_risk : pandas.DataFrame or None
        The spells in which the outcome can occur, as `threshold_spells` gives them.
    covariates : pandas.DataFrame or None
        Indexed by sequence.
    exogenous : list of str
        The treatments or policies among the types, for a model's ``exogenous``.
    once, align, resolution, unit
        As for `Events.from_frame`.
    """

    table: pd.DataFrame
    windows: pd.DataFrame
    measurements: pd.DataFrame
    at_risk: pd.DataFrame | None = None
    covariates: pd.DataFrame | None = None
    exogenous: list[str] = field(default_factory=list)
    once: list[str] = field(default_factory=list)
    align: Mapping[str, str] = field(default_factory=dict)
    resolution: Any = None
    unit: str

    def events(self, time: Literal["time", "known"] = "time", **options: Any) -> Events:
        """Build the events of the sequences in `windows`, up to each one's end.

        Parameters
        ----------
        time : {"time", "known"}
            Date each event to when it began, for a study of lags, or to when it could first be
            known, for forecasts.
        **options
            Keywords of `Events.from_frame`, which override those stored here. Events of other
            types than ``types`` are left out.
        """
        require_choice("time", time, ("time", "known"))
        named = [] if self.at_risk is None else self.at_risk["type"]
        types = options.pop("types", sorted({*self.table["type"], *named}))
        if not len(types):
            raise ValueError("These records have no events. Widen the cohort or the period.")
        rows = self.table[self.table["type"].isin(types)]
        if rows[time].isna().any():
            raise ValueError(f"Row {rows[time].isna().idxmax()} of the table has no {time!r}.")
        end = self.windows["end"].reindex(rows["sequence"]).array
        looks_back = rows["type"].map(self.align) == "end"
        rows = rows[(rows[time] < end) | ((rows[time] == end) & looks_back)]

        def of_types(setting: Any) -> Any:
            if not isinstance(setting, Mapping):
                return setting
            return {label: value for label, value in setting.items() if label in types}

        stored = {
            "start": self.windows["start"],
            "end": self.windows["end"],
            "at_risk": self._spells(time, types),
            "covariates": self.covariates,
            "once": [label for label in self.once if label in types],
            "align": of_types(self.align),
            "resolution": of_types(self.resolution),
            "unit": self.unit,
        }
        return Events.from_frame(rows, time=time, types=types, **stored | options)

    def _spells(self, time: str, types: list) -> pd.DataFrame | None:
        if self.at_risk is None:
            return None
        spells = self.at_risk[self.at_risk["type"].isin(types)]
        if time == "known":
            return spells.assign(start=spells["known_start"], end=spells["known_end"])
        return spells

    def __repr__(self) -> str:
        counts = self.table["type"].value_counts().sort_index().to_string(header=False)
        return f"Records: {len(self.table):,} events in {len(self.windows):,} sequences\n{counts}"
