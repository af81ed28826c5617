"""Labels that fit, stay distinct, and are drawn as plain text and never as mathematics."""

import os
import textwrap
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

from matplotlib.axes import Axes

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def printable(label: object) -> str:
    """A label on one line, with no control characters."""
    return "".join(x if x.isprintable() else "\ufffd" for x in " ".join(str(label).split()))


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1].rstrip() + "…"


def short_names(labels: Iterable[Hashable], width: int = 30) -> dict[Hashable, str]:
    """Each label in about ``width`` characters. Those that start alike lose their middle."""
    labels = list(labels)
    alike: dict[str, dict[Hashable, str]] = defaultdict(dict)
    for label in labels:
        text = printable(label)
        alike[_cut(text, width)][label] = text
    names = dict.fromkeys(labels, "")
    for start, group in alike.items():
        if len(group) == 1:
            names |= dict.fromkeys(group, start)
            continue
        shared, head = os.path.commonprefix(list(group.values())), width // 2  # noqa: RUF071
        skip = max(shared.rfind(" ") + 1, len(shared) - width // 4)
        for label, text in group.items():
            long = len(text) > width
            names[label] = f"{_cut(text, head)} {_cut(text[skip:], head)}" if long else text
    taken = list(names.values())
    return {
        label: name if taken.count(name) == 1 else f"{name} [{place}]"
        for place, (label, name) in enumerate(names.items())
    }


def wrapped(text: str, width: int) -> str:
    """Text on lines of at most ``width`` characters."""
    return textwrap.fill(text, width, break_on_hyphens=False)


def edge_names(pairs: Iterable, types: Iterable[Hashable], joint: str = " → ") -> list[str]:
    """A name for each ``(source, target)``."""
    names = short_names(types)
    return [f"{names[source]}{joint}{names[target]}" for source, target in pairs]


def title(ax: Axes, text: str) -> None:
    """A panel's title."""
    ax.set_title(text, fontsize=7.5, loc="left", **PLAIN)


def name_rows(ax: Axes, names: list[str], total: int = 0, noun: str = "edges") -> None:
    """Label rows from the top down, and say so if they are only the first of a ``total``."""
    ax.set_yticks(range(len(names)), names, fontsize=8, **PLAIN)
    ax.set_ylim(len(names) - 0.5, -0.5)
    if total > len(names):
        ax.set_ylabel(f"The first {len(names)} of {total} {noun}", fontsize=9)


def with_unit(text: str, unit: str | None) -> str:
    """The name of a time, with its unit if that is known."""
    return f"{text} ({unit})" if unit else text


def per_unit(text: str, unit: str | None) -> str:
    """The name of a rate, with its unit."""
    return f"{text} (per {unit or 'unit time'})"


def chance(probability: float) -> str:
    """A probability in whole percent. A finite number of draws never shows certainty."""
    return ">99%" if probability > 0.99 else "<1%" if probability < 0.01 else f"{probability:.0%}"


def percent(share: float) -> str:
    """The width of an interval, such as ``90%``."""
    return f"{100 * share:.4g}%"
