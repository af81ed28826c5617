"""The axes that plots are drawn on, and the look that they share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayestpp.results.plots.words import PLAIN

INK, BLUE, ORANGE, GREY = "#33404d", "#1f77b4", "#d9730d", "#8a949e"
WIDTH = 7.0  # Inches: a page of a journal.
MOST_ROWS = 40

Target = Axes | Figure | None
Targets = Target | Sequence[Axes] | np.ndarray


def _figure(ax: Figure | None, width: float, height: float) -> Figure:
    if ax is None:
        import matplotlib.pyplot as plt  # Only a figure that nobody else holds needs pyplot.

        ax = plt.figure()
    if ax.axes:
        raise ValueError("ax may be a Figure only if that is empty. Pass its axes instead.")
    ax.set_size_inches(width, height)
    ax.set_layout_engine("constrained")
    return ax


def _styled(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=8)
    return ax


def one_panel(ax: Target, height: float, width: float = WIDTH) -> Axes:
    """The given axes, or new ones of this size."""
    if not (ax is None or isinstance(ax, Axes | Figure)):
        raise TypeError(f"ax must be one matplotlib Axes; got {type(ax).__name__}.")
    return _styled(ax if isinstance(ax, Axes) else _figure(ax, width, height).subplots())


def panels(ax: Targets, count: int, height: float, columns: int | None = None) -> np.ndarray:
    """A flat array of ``count`` axes, at least one, each about ``height`` inches high.

    They are the given ones, or they divide the space of a single one.
    """
    count = max(count, 1)
    columns = min(columns or (2 if count == 4 else 3 if count < 16 else 4), count)
    rows = math.ceil(count / columns)
    if ax is None or isinstance(ax, Figure):
        width = 4.2 if count == 1 and 1.5 < height < 2.5 else max(WIDTH, 2.55 * columns)
        figure = _figure(ax, width, 0.8 + rows * height)
        axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    elif isinstance(ax, Axes) and count > 1 and (space := ax.get_subplotspec()):
        grid, parent = space.subgridspec(rows, columns), ax.figure
        ax.remove()
        axes = [parent.add_subplot(grid[place]) for place in range(count)]
    else:
        axes = list(np.ravel(np.asarray(ax, dtype=object)))
        if len(axes) < count or not all(isinstance(each, Axes) for each in axes):
            raise ValueError(f"ax must be a subplot to divide, or {count} axes: one a panel.")
    return np.array([_styled(each) for each in axes[:count]], dtype=object)


def from_zero(ax: Axes, least_top: float = 0.0) -> None:
    """Start both axes at zero, and fit them to this panel and any that share them."""
    ax.autoscale()  # Setting a limit has turned it off for all the panels that share the axis.
    ax.set(xlim=(0, None), ylim=(0, max(ax.get_ylim()[1], least_top)))


def label_outer(axes: np.ndarray, x: str, y: str) -> None:
    """Name the axes of the panels at the bottom and at the left."""
    corners = np.array([ax.get_position(original=True).p0 for ax in axes]).round(6)
    for ax, (left, bottom) in zip(axes, corners, strict=True):
        if bottom == corners[corners[:, 0] == left, 1].min():
            ax.set_xlabel(x, fontsize=9)
        if left == corners[:, 0].min():
            ax.set_ylabel(y, fontsize=9)


def legend_above(ax: Axes, handles: Any = None) -> None:
    """A legend in a line above the axes."""
    ax.legend(
        handles=handles,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=4,
        frameon=False,
        fontsize=8,
        borderaxespad=0.2,
        borderpad=0.2,
    )


def legend_of_panels(axes: np.ndarray) -> None:
    """The first panel's legend: above all the panels if they fill a figure, or else inside it."""
    figure, (handles, _) = axes[0].figure, axes[0].get_legend_handles_labels()
    style: dict[str, Any] = {"handles": handles, "frameon": False, "fontsize": 8}
    if len(figure.axes) == len(axes) and figure.get_constrained_layout():
        columns = 4 if figure.bbox.width / figure.dpi > 6 else 2
        legend = figure.legend(loc="outside upper center", ncols=columns, **style)
    else:
        legend = axes[0].legend(**style)
    for text in legend.get_texts():
        text.set(**PLAIN)


def band(ax: Axes, x: Any, low: Any, high: Any, colour: str, label: str | None = None) -> None:
    """An interval, as a pale area."""
    ax.fill_between(x, low, high, color=colour, alpha=0.25, linewidth=0, label=label)


def say_nothing(ax: Axes, message: str = "No edge was found") -> Axes:
    """Put a message in the place of a plot."""
    ax.text(0.5, 0.5, message, ha="center", va="center", color=INK, transform=ax.transAxes)
    ax.set_axis_off()
    return ax
