"""Units of time and conversion between them."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

SECONDS = {
    "ms": Fraction(1, 1000),
    "s": Fraction(1),
    "min": Fraction(60),
    "h": Fraction(3600),
    "d": Fraction(86400),
    "w": Fraction(604800),
}
_SPELLINGS = {
    "ms": ("msec", "millisecond"),
    "s": ("sec", "second"),
    "min": ("min", "minute"),
    "h": ("hr", "hour"),
    "d": ("day",),
    "w": ("wk", "week"),
}


def standard_unit(unit: str | None) -> str | None:
    """Return the short name of a unit, such as ``"h"`` for ``"Hours"``."""
    if unit is None:
        return None
    word = str(unit).strip().lower()
    for name, spellings in _SPELLINGS.items():
        if word == name or word.removesuffix("s") in spellings:
            return name
    raise ValueError(f"unit={unit!r} is unknown; choose from {list(SECONDS)}.")


def convert(values: Any, old: str, new: str) -> Any:
    """Express times in another unit, with a single rounding."""
    ratio = SECONDS[old] / SECONDS[new]
    return values * float(ratio) if ratio >= 1 else values / float(1 / ratio)


def describe(length: float, unit: str | None) -> str:
    """Write a positive length in the longest unit that it fills a whole number of times."""
    if unit is None:
        return f"{length:.6g}"
    for other in reversed(SECONDS):
        count = convert(length, unit, other)
        if math.isclose(count, round(count), rel_tol=1e-9) and count < 100:
            return f"{round(count)} {other}"
    return f"{length:.6g} {unit}"


def natural_unit(gaps: np.ndarray) -> str:
    """Choose the longest unit, from seconds to days, within the median gap (given in seconds)."""
    if len(gaps) == 0:
        return "h"
    typical = np.median(gaps)
    return next((unit for unit in ("d", "h", "min") if typical >= float(SECONDS[unit])), "s")
