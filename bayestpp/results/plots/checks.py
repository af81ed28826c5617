"""Residuals against their law, and the data against the model's simulations."""

import numpy as np
import pandas as pd
from scipy import stats

from bayestpp.data import Events
from bayestpp.data.labels import locate
from bayestpp.results.edge_table import interval_shares
from bayestpp.results.plots import canvas, words
from bayestpp.results.plots.canvas import BLUE, GREY, INK, ORANGE, Targets

_POINTS = 300


def plot_residuals(
    table: pd.DataFrame, events: Events, types: list, interval: float, target: Targets
) -> np.ndarray:
    """A QQ plot for each type of `Fit.residuals`, with the interval of each order statistic."""
    shares, kinds = np.array(interval_shares(interval)), locate(table["type"], events.types)
    axes, names = canvas.panels(target, len(types), 2.0), words.short_names(events.types, 50)
    if not types:
        canvas.say_nothing(axes[0], "No event is scored")
        return axes
    for ax, label in zip(axes, types, strict=True):
        residuals = np.sort(table["residual"].to_numpy()[kinds == events.types.index(label)])
        count = len(residuals)
        # Ranks from the top, spaced so that the tail keeps every point.
        above = np.unique(np.geomspace(1, count, _POINTS).round().astype(int))[::-1]
        above = np.arange(count, 0, -1) if count <= _POINTS else above
        middle, low, high = -np.log(stats.beta.isf(shares[:, None], above, count + 1 - above))
        canvas.band(ax, middle, low, high, GREY, f"{words.percent(interval)} band, point by point")
        ax.axline((0, 0), slope=1, color=INK, linewidth=0.7)
        ax.plot(middle, residuals[count - above], "o", color=BLUE, markersize=2, label="residuals")
        canvas.from_zero(ax)
        words.title(ax, words.wrapped(f"{names[label]} (n={count:,})", 28))
    canvas.label_outer(axes, "Exponential quantile", "Residual")
    canvas.legend_of_panels(axes)
    return axes


def plot_predictive_check(
    table: pd.DataFrame, unit: str | None, interval: float, target: Targets
) -> np.ndarray:
    """A panel for each statistic of `Fit.predictive_check`, with a row for each type."""
    statistics, names = (
        list(table.groupby("statistic", sort=False)),
        words.short_names(table["type"]),
    )
    meanings = {
        "count": "Events",
        "count_sd": "Their spread between sequences",
        "gap": words.with_unit("Median time since the same type", unit),
        "wait": words.with_unit("Median time since another type", unit),
    }
    rows = list(names)[: canvas.MOST_ROWS]
    columns = min(len(statistics), 4)
    axes = canvas.panels(target, len(statistics), 1.0 + 0.19 * len(rows), columns)
    if not statistics:
        canvas.say_nothing(axes[0], "No event is scored")
        return axes
    for place, (ax, (statistic, own)) in enumerate(zip(axes, statistics, strict=True)):
        height = locate(own["type"], rows)
        own, height = own[height >= 0], height[height >= 0]
        label = f"{words.percent(interval)} of simulations"
        ax.hlines(
            height, own["predicted_low"], own["predicted_high"], BLUE, lw=5, alpha=0.3, label=label
        )
        ax.plot(own["predicted"], height, "|", color=BLUE, markersize=7)
        outside = ~own["observed"].between(own["predicted_low"], own["predicted_high"]).to_numpy()
        for chosen, marker, colour, meaning in (
            (~outside, "o", INK, "observed"),
            (outside, "D", ORANGE, "observed, outside"),
        ):
            observed = own["observed"][chosen]
            ax.plot(observed, height[chosen], marker, color=colour, markersize=3.5, label=meaning)
        words.name_rows(ax, [names[row] for row in rows], len(names) * (place == 0), "types")
        ax.tick_params(labelleft=place % columns == 0)
        ax.locator_params(axis="x", nbins=4)
        ax.grid(axis="y", alpha=0.25)
        ax.set_xlabel(words.wrapped(meanings.get(statistic, str(statistic)), 24), fontsize=9)
    canvas.legend_of_panels(axes)
    return axes
