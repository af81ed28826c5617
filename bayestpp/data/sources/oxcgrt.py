"""The Oxford COVID-19 Government Response Tracker: tightened policies and falling cases."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from bayestpp.data.events import Events
from bayestpp.data.labels import listing, plain_name, require_choice
from bayestpp.data.measurements import fall_starts, level_rises, rising_spells
from bayestpp.data.records import Records

OUTCOME = "cases falling"
# Arguments of `fall_starts`.
FALLS: dict[str, dict[str, Any]] = {
    "peak": {"smoothing": "centred", "drop": 0.2, "hold": 1, "floor": 10},
    "sustained": {"smoothing": "trailing", "drop": 0, "hold": 7, "floor": 10},
    "weekly": {"smoothing": "blocks", "drop": 0, "hold": 1, "floor": 10},
}
# The ordinal indicators. The others are sums of money or free text.
INDICATORS = {
    "C1": "school closing",
    "C2": "workplace closing",
    "C3": "public events",
    "C4": "gatherings",
    "C5": "public transport",
    "C6": "stay at home",
    "C7": "internal movement",
    "C8": "international travel",
    "E1": "income support",
    "E2": "debt relief",
    "H1": "information campaigns",
    "H2": "testing",
    "H3": "contact tracing",
    "H6": "facial coverings",
    "H7": "vaccination",
    "H8": "protection of the elderly",
    "V1": "vaccine prioritisation",
    "V2": "vaccine availability",
    "V3": "vaccine funding",
    "V4": "mandatory vaccination",
}
_GROUPS = {"C": "containment", "E": "economic", "H": "health", "V": "vaccination"}
# Where a policy differs by vaccination, M is the majority's; for travel, EV is the vaccinated's.
_POLICY = re.compile(r"([CEHV]\d)(M|EV|A)?_(?!flag|notes|combined$)", re.IGNORECASE)
_PLACES = ["citycode", "regioncode", "countrycode"]
_DAY = pd.Timedelta(days=1)


def read_oxcgrt(path: str | os.PathLike, **options: Any) -> Events:
    """Read the events of `oxcgrt_records`, which takes the same arguments."""
    return oxcgrt_records(path, **options).events()


def oxcgrt_records(
    path: str | os.PathLike,
    *,
    places: Iterable[str] | None = None,
    first_day: Any = None,
    last_day: Any = None,
    indicators: Iterable[str] | None = None,
    by: Literal["indicator", "group"] = "indicator",
    fall: str | Mapping[str, Any] | None = "peak",
) -> Records:
    """Read tightened policies and the starts of falls in cases, with one sequence for each place.

    Parameters
    ----------
    path : str or path-like
        A long file, with a row for each place and day; or a wide file, with a column for each
        day; or a folder of wide files.
    places : list of str, optional
        Codes of countries, regions or cities, such as "ITA" or "US_NY". By default all.
    first_day, last_day : date, optional
        The period to study, both days included. Earlier events are history.
    indicators : list of str, optional
        Codes such as "C1". By default all the ordinal indicators in the files.
    by : {"indicator", "group"}
        A type for each indicator, such as "C1 school closing", or for each group: "containment",
        "economic", "health" and "vaccination".
    fall : {"peak", "sustained", "weekly"}, mapping or None
        When daily cases start to fall: after a peak of the centred weekly mean from which it
        drops by a fifth; after a peak of the trailing mean that stands for a week; or with the
        first week whose total is below the last. Or keywords of `fall_starts`, or no outcome.

    Returns
    -------
    Records
        In days. The outcome is "cases falling", at risk while cases rise. The measurements hold
        each indicator's level and the daily "cases".
    """
    require_choice("by", by, ("indicator", "group"))
    if isinstance(fall, str):
        require_choice("fall", fall, FALLS)
        fall = FALLS[fall]
    levels = _read_levels(Path(path).expanduser(), places)
    windows = _windows(levels.index, first_day, last_day)
    policies = _chosen("indicators", indicators, levels.columns.drop("cases", errors="ignore"))
    series = [_long(levels[policies])]
    table = level_rises(series[0], label="{}")
    table["indicator"] = table["type"]
    table["type"] = table["type"].map({code: _type_of(code, by) for code in policies})
    table = table[table["time"] < windows["end"].max()]
    table = table.drop_duplicates(["sequence", "type", "time"])
    exogenous, at_risk = sorted(set(table["type"])), None
    resolution: Any = "1D"
    if fall is not None:
        if "cases" not in levels:
            raise ValueError(f"{path} has no confirmed cases. For policies alone, pass fall=None.")
        series.append(cases := _long(_daily(levels[["cases"]])))
        table = pd.concat([table, fall_starts(cases, **fall, label=OUTCOME)])
        at_risk = rising_spells(cases, **fall, label=OUTCOME)
        if fall.get("smoothing") == "blocks":  # Such a fall is dated only to its block.
            resolution = dict.fromkeys(exogenous, "1D") | {OUTCOME: fall.get("window", 7) * _DAY}
    return Records(
        table=table.sort_values(["sequence", "time"], ignore_index=True),
        windows=windows,
        measurements=pd.concat(series, ignore_index=True),
        at_risk=at_risk,
        exogenous=exogenous,
        resolution=resolution,
        unit="d",
    )


def _type_of(code: str, by: str) -> str:
    if code not in INDICATORS:
        return code
    return _GROUPS[code[0]] if by == "group" else f"{code} {INDICATORS[code]}"


def _chosen(keyword: str, wanted: Iterable[str] | None, present: Iterable[str]) -> list[str]:
    present = sorted(set(present))
    if wanted is None:
        return present
    wanted = [wanted] if isinstance(wanted, str) else list(dict.fromkeys(wanted))
    if missing := [name for name in wanted if name not in present]:
        raise ValueError(f"{keyword} names {listing(missing)}; the files have {listing(present)}.")
    return wanted


def _windows(days: pd.MultiIndex, first_day: Any, last_day: Any) -> pd.DataFrame:
    windows = days.to_frame(index=False).groupby("sequence")["time"].agg(start="min", end="max")
    covered = f"{windows['start'].min():%Y-%m-%d} to {windows['end'].max():%Y-%m-%d}"
    if first_day is not None:
        windows["start"] = windows["start"].clip(lower=pd.Timestamp(str(first_day)))
    if last_day is not None:
        windows["end"] = windows["end"].clip(upper=pd.Timestamp(str(last_day)))
    windows = windows[windows["start"] <= windows["end"]]
    if windows.empty:
        raise ValueError(f"No day lies from first_day to last_day. The files cover {covered}.")
    return windows.assign(end=windows["end"] + _DAY)


def _daily(cumulative: pd.DataFrame) -> pd.DataFrame:
    """Undo a running total. A day with no report, or a downward revision, has no new cases."""
    reported = cumulative.groupby("sequence").transform(lambda c: c.ffill(limit_area="inside"))
    return reported.groupby("sequence").diff().clip(lower=0)


def _long(levels: pd.DataFrame) -> pd.DataFrame:
    rows = levels.melt(var_name="type", ignore_index=False).dropna().reset_index()
    return rows[["sequence", "type", "time", "value"]]


def _series_name(name: str) -> str | None:
    """Return the indicator's code or "cases", from the name of a column or a file."""
    if (match := _POLICY.match(name)) and match[1].upper() in INDICATORS:
        return match[1].upper()
    return "cases" if plain_name(name).endswith("confirmedcases") else None


def _read_levels(path: Path, places: Iterable[str] | None) -> pd.DataFrame:
    """Read any layout into one column for each series, indexed by sequence and time."""
    files = [path]
    if path.is_dir():
        files = [file for file in sorted(path.glob("*.csv*")) if _series_name(_stem(file))]
        if not files:
            raise ValueError(
                f"{path} has no wide OxCGRT files, such as c1_school_closing.csv and "
                "confirmed_cases.csv. Give their folder, or one long file."
            )
    levels = pd.concat([_read_file(file) for file in files], axis=1)
    if not levels.columns.is_unique:
        twice = listing(levels.columns[levels.columns.duplicated()].unique())
        raise ValueError(f"{path} has more than one series for {twice}.")
    chosen = _chosen("places", places, levels.index.unique("sequence"))
    return levels[levels.index.isin(chosen, level="sequence")].sort_index()


def _stem(file: Path) -> str:
    return file.name.split(".")[0]


def _read_file(file: Path) -> pd.DataFrame:
    def wanted(name: str) -> bool:
        return plain_name(name) in [*_PLACES, "date"] or bool(_series_name(name) or _is_day(name))

    # Only the notes, which are not read, go beyond ASCII; their encoding varies.
    rows = pd.read_csv(file, usecols=wanted, encoding_errors="replace", low_memory=False)
    header = {plain_name(name): name for name in rows.columns}
    days = [name for name in rows.columns if _is_day(name)]
    if "countrycode" not in header or not (days or "date" in header):
        raise ValueError(
            f"{file} is not in a layout of OxCGRT: it needs a column CountryCode, and a column "
            "Date or columns such as 01Jan2020."
        )
    codes = rows[[header[name] for name in _PLACES if name in header]].astype("string")
    place = pd.Index(codes.bfill(axis=1).iloc[:, 0].tolist())
    if days:
        index = pd.MultiIndex.from_product([place, pd.to_datetime(days, format="%d%b%Y")])
        name = _series_name(_stem(file)) or _stem(file)
        levels = pd.DataFrame({name: rows[days].to_numpy(float).ravel()}, index=index)
    else:
        dates = pd.to_datetime(rows[header["date"]].astype(str), format="ISO8601")
        levels = rows[[name for name in rows.columns if _series_name(name)]].astype(float)
        levels = levels.rename(columns=_series_name).set_axis([place, dates])
    if not levels.index.is_unique:
        place, day = levels.index[levels.index.duplicated()][0]
        raise ValueError(
            f"{file} has {place} twice on {day:%Y-%m-%d}. Keep one Jurisdiction for each place."
        )
    return levels.rename_axis(["sequence", "time"])


def _is_day(name: str) -> bool:
    return bool(re.fullmatch(r"\d\d[A-Za-z]{3}\d{4}", name))
