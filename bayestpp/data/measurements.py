"""Turn series of measurements into events, and into the spells in which those can occur.

Every function takes a long table with the columns ``sequence, time, value``. A ``type`` column
tells several series apart. Rows may come in any order, and blank values are skipped.

An event has a ``time``, when the change began, and is ``known`` when the measurements so far first
showed it. Study lags with the first, and forecast only with the second.
"""

import numbers
from collections.abc import Hashable, Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayestpp.data.labels import column_position, encode, listing, matching_columns, require_choice
from bayestpp.data.times import is_numeric, parse_times, reject

Smoothing = Literal["centred", "trailing", "blocks"]


def threshold_crossings(
    table: pd.DataFrame,
    threshold: float,
    *,
    to: Literal["above", "below"] = "above",
    hold: int = 1,
    max_gap: Any = None,
    label: str | None = None,
    **columns: Hashable,
) -> pd.DataFrame:
    """Find where a series crosses a threshold.

    Parameters
    ----------
    table : pandas.DataFrame
        One row per measurement.
    threshold : float
        A value equal to it counts as above.
    to : {"above", "below"}
        The side that is crossed to. A series that starts there has not crossed.
    hold : int
        How many measurements in a row must lie on a side for it to count. The first gives ``time``
        and the last ``known``.
    max_gap : float or duration, optional
        After a longer gap between measurements, the series starts afresh.
    label : str, optional
        The events' type, with ``{}`` for the series' name. By default "{} high" or "{} low".
    **columns : str
        Other names for the columns ``sequence``, ``time``, ``type`` and ``value``.

    Returns
    -------
    pandas.DataFrame
        ``sequence, type, time, known``.

    Examples
    --------
    >>> table = pd.DataFrame({"time": [0, 1, 2, 3], "fever": [37, 37, 39, 39]})
    >>> threshold_crossings(table, 38, hold=2, value="fever")
       sequence        type  time  known
    0         0  fever high   2.0    3.0
    """
    require_choice("to", to, ("above", "below"))
    phases = _sides(_tidy(table, columns, max_gap), threshold, hold)
    return _entries(phases, to == "above", label or ("{} high" if to == "above" else "{} low"))


def threshold_spells(
    table: pd.DataFrame,
    threshold: float,
    *,
    side: Literal["below", "above"] = "below",
    hold: int = 1,
    max_gap: Any = None,
    label: str | None = None,
    **columns: Hashable,
) -> pd.DataFrame:
    """Find the spells on one side of a threshold: only in them can it be crossed to the other.

    Parameters
    ----------
    side : {"below", "above"}
        Where the series lies during a spell.
    label : str, optional
        The type of the crossing that ends a spell.
    table, threshold, hold, max_gap, **columns
        As for `threshold_crossings`.

    Returns
    -------
    pandas.DataFrame
        ``sequence, type, start, end``, as ``at_risk`` takes them, then ``known_start`` and
        ``known_end`` for use with the ``known`` times. A spell starts once it has held, and ends
        at the crossing or at its last measurement.
    """
    require_choice("side", side, ("below", "above"))
    phases = _sides(_tidy(table, columns, max_gap), threshold, hold)
    return _spells(phases, side == "above", label or ("{} low" if side == "above" else "{} high"))


def level_rises(
    table: pd.DataFrame, *, step: float = 0, label: str = "{} raised", **columns: Hashable
) -> pd.DataFrame:
    """Find where a level, such as a dose or a policy's strictness, is above the one before.

    Parameters
    ----------
    step : float
        The smallest rise that counts.
    table, label, **columns
        As for `threshold_crossings`.

    Returns
    -------
    pandas.DataFrame
        ``sequence, type, time, known``. A rise is known at once.
    """
    if not step >= 0:
        raise ValueError(f"step={step!r} must be 0 or more.")
    rows = _tidy(table, columns)
    rise = rows.groupby("series")["value"].diff()
    # 0.3 - 0.2 falls short of 0.1 by rounding.
    rows = rows[(rise > 0) & (rise >= step * (1 - 1e-9))]
    return _labelled(rows.assign(known=rows["time"]), label, ["time", "known"])


def fall_starts(
    table: pd.DataFrame,
    *,
    window: int = 7,
    smoothing: Smoothing = "centred",
    drop: float = 0.2,
    hold: int = 1,
    floor: float | None = None,
    label: str = "{} falling",
    **columns: Hashable,
) -> pd.DataFrame:
    """Find where a smoothed series starts to fall after a rise.

    A fall counts once ``hold`` smoothed values in a row lie more than ``drop`` below the peak. It
    is dated to the first value after that peak. A rise from the trough counts in the same way.

    Parameters
    ----------
    window : int
        How many measurements, which should be evenly spaced, each mean covers.
    smoothing : {"centred", "trailing", "blocks"}
        A moving mean dated to its middle or to its end, or means of separate blocks dated to
        their beginnings.
    drop : float
        A share of the peak, from 0 to below 1.
    hold : int
        How many smoothed values in a row confirm a turn.
    floor : float, optional
        Smoothed values below it count as equal to it, which hides the noise of small counts.
    table, label, **columns
        As for `threshold_crossings`.

    Returns
    -------
    pandas.DataFrame
        ``sequence, type, time, known``.
    """
    phases = _slopes(_tidy(table, columns), window, smoothing, drop, hold, floor)
    return _entries(phases, False, label)


def rising_spells(
    table: pd.DataFrame,
    *,
    window: int = 7,
    smoothing: Smoothing = "centred",
    drop: float = 0.2,
    hold: int = 1,
    floor: float | None = None,
    label: str = "{} falling",
    **columns: Hashable,
) -> pd.DataFrame:
    """Find the spells in which a smoothed series rises: only in them can it start to fall.

    The arguments are those of `fall_starts`, and the columns those of `threshold_spells`. A spell
    with no confirmed fall ends at its peak, since a fall may have begun after that.
    """
    phases = _slopes(_tidy(table, columns), window, smoothing, drop, hold, floor)
    return _spells(phases, True, label)


def _tidy(table: pd.DataFrame, names: dict[str, Hashable], max_gap: Any = None) -> pd.DataFrame:
    """Check and sort the measurements, and number each unbroken ``series``."""
    for keyword in names:
        require_choice("column", keyword, ("sequence", "time", "type", "value"))
    header = list(table.columns)

    def column(keyword: str) -> pd.Series:
        return table.iloc[:, column_position(header, names.get(keyword, keyword), keyword)]

    table = table[column("value").notna().to_numpy()]
    values = pd.to_numeric(column("value"), errors="coerce").to_numpy(float, na_value=np.nan)
    reject(column("value"), ~np.isfinite(values), "is not a finite number")
    times = parse_times(column("time"))
    rows = pd.DataFrame(
        {"sequence": 0, "type": column("value").name, "time": times, "value": values}
    )
    for keyword in ("sequence", "type"):
        if keyword in names or matching_columns(header, keyword):
            codes, labels = encode(column(keyword), keyword)
            rows[keyword] = labels[codes]
    rows["series"] = rows.groupby(["sequence", "type"]).ngroup()
    rows = rows.sort_values(["series", "time"])
    gap = rows.groupby("series")["time"].diff()
    if (tied := rows.duplicated(["series", "time"])).any():
        raise ValueError(
            f"Row {table.index[tied.idxmax()]} repeats a time in sequence "
            f"{listing(rows['sequence'][tied][:1])}. Add or average such measurements first."
        )
    if max_gap is not None and len(rows):
        if isinstance(max_gap, numbers.Real) != is_numeric(times):
            wanted = "a number" if is_numeric(times) else "a duration such as '4h'"
            raise ValueError(f"For these times, max_gap={max_gap!r} must be {wanted}.")
        longest = max_gap if is_numeric(times) else pd.Timedelta(max_gap)
        rows["series"] = (~(gap <= longest)).cumsum()
    return rows.reset_index(drop=True)


def _require_count(name: str, count: int) -> None:
    if not isinstance(count, numbers.Integral) or count < 1:
        raise ValueError(f"{name}={count!r} must be a whole number of measurements, 1 or more.")


def _phases(rows: pd.DataFrame, up: np.ndarray, **positions: np.ndarray) -> pd.DataFrame:
    """Tabulate the alternating phases of each series, from positions in ``rows``.

    A phase began at ``time``, had held long enough by ``start``, was ``known`` then or later, and
    surely lasted until ``last``. Its series was measured until ``last_known``.
    """
    times = {name: rows["time"].array[position] for name, position in positions.items()}
    final = rows.groupby("series")["time"].transform("last")
    phases = rows.assign(last_known=final).iloc[positions["time"]]
    return phases.assign(up=up, **times).reset_index(drop=True)


def _sides(rows: pd.DataFrame, threshold: float, hold: int) -> pd.DataFrame:
    """Split each series into phases above (up) and below a threshold."""
    _require_count("hold", hold)
    if not isinstance(threshold, numbers.Real) or not np.isfinite(threshold):
        raise ValueError(f"threshold={threshold!r} must be a finite number.")
    up = rows["value"].to_numpy() >= threshold
    state = 2 * rows["series"].to_numpy() + up
    runs = np.flatnonzero(np.diff(state, prepend=-1))
    held = runs[np.diff(runs, append=len(rows)) >= hold]
    first = held[np.diff(state[held], prepend=-1) != 0]
    last = pd.Series(np.arange(len(rows))).groupby(state).transform("last").to_numpy(int)
    sure = first + hold - 1
    return _phases(rows, up[first], time=first, start=sure, known=sure, last=last[first])


def _slopes(
    rows: pd.DataFrame, window: int, smoothing: str, drop: float, hold: int, floor: float | None
) -> pd.DataFrame:
    """Split each smoothed series into rising (up) and falling phases."""
    _require_count("window", window)
    _require_count("hold", hold)
    dated_to = {"centred": window // 2, "trailing": window - 1, "blocks": 0}
    require_choice("smoothing", smoothing, dated_to)
    if not 0 <= drop < 1:
        raise ValueError(f"drop={drop!r} must be a share of the peak, from 0 to below 1.")
    values, found = rows["value"].to_numpy(), []
    for members in rows.groupby("series").indices.values():
        opening = members[: max(len(members) - window + 1, 0)]
        opening = opening[::window] if smoothing == "blocks" else opening
        # Sorted, so that the same values give the same mean to the last bit.
        means = np.sort(values[opening[:, None] + np.arange(window)]).mean(axis=1)
        means = means if floor is None else np.maximum(means, floor)
        found += [(up, *opening[at]) for up, at in _turns(means.tolist(), drop, hold)]
    up, began, sure, last = np.array(found, dtype=int).reshape(-1, 4).T
    date = dated_to[smoothing]
    return _phases(
        rows,
        up > 0,
        time=began + date,
        start=sure + date,
        known=sure + window - 1,
        last=last + date,
    )


def _turns(values: list[float], drop: float, hold: int) -> Iterator[tuple[bool, list[int]]]:
    """Yield whether each phase rises, and where it began, was confirmed and reached its extreme.

    A series counts as falling until its first rise.
    """
    up, began, sure, extreme, streak = False, 0, 0, 0, 0
    for i, value in enumerate(values):
        if (value >= values[extreme]) if up else (value <= values[extreme]):
            extreme = i
        low, high = sorted((value, values[extreme]))
        streak = streak + 1 if high - low > drop * abs(high) else 0
        if streak == hold:
            yield up, [began, sure, extreme]
            up, began, sure, extreme, streak = not up, extreme + 1, i, i, 0
    if values:
        yield up, [began, sure, extreme]


def _entries(phases: pd.DataFrame, up: bool, label: str) -> pd.DataFrame:
    """Return the changes to one kind of phase."""
    entered = phases.duplicated("series") & (phases["up"] == up)
    return _labelled(phases[entered], label, ["time", "known"])


def _spells(phases: pd.DataFrame, up: bool, label: str) -> pd.DataFrame:
    """Return the extent of one kind of phase."""
    following = phases.groupby("series")[["time", "known"]].shift(-1)
    spells = phases.assign(
        end=following["time"].fillna(phases["last"]),
        known_start=phases["known"],
        known_end=following["known"].fillna(phases["last_known"]),
    )
    spells = spells[(spells["up"] == up) & (spells["known_start"] < spells["known_end"])]
    return _labelled(spells, label, ["start", "end", "known_start", "known_end"])


def _labelled(rows: pd.DataFrame, label: str, times: list[str]) -> pd.DataFrame:
    types = [label.replace("{}", str(name)) for name in rows["type"]]
    return rows[["sequence", "type", *times]].assign(type=types).reset_index(drop=True)
