"""The population's lags, and each sequence's beside them."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from bayestpp.data import Events
from bayestpp.inference.draws import Arrays, spaced
from bayestpp.results.edge_table import interval_shares
from bayestpp.results.lag_table import LagPosterior, as_densities, as_table
from bayestpp.results.plots import canvas, words
from bayestpp.results.plots.canvas import BLUE, GREY, INK, ORANGE, Target, Targets

_MOST_SEQUENCES, _MOST_NAMED, _MOST_CURVES = 150, 8, 30
_MEANINGS = {"lag": "lag: the effect begins", "delay": "delay: mean time to the effect"}


def plot_lags(edges: pd.DataFrame, posterior: Arrays, events: Events, target: Target) -> Axes:
    """A row per edge, with each time's density above its median and interval."""
    shown = edges.head(canvas.MOST_ROWS)
    names = words.edge_names(shown[["source", "target"]].to_numpy(), events.types)
    width = max(canvas.WIDTH, 4.5 + 0.06 * max(map(len, names), default=0))
    ax = canvas.one_panel(target, 1.3 + 0.3 * len(shown), width)
    if edges.empty:
        return canvas.say_nothing(ax)
    colours = {
        name: colour
        for name, colour in (("lag", BLUE), ("delay", ORANGE))
        if name in edges and edges[name].any()
    }
    for height, row in enumerate(shown.to_dict("records")):
        pair = events.types.index(row["source"]), events.types.index(row["target"])
        exists = posterior["edge"][..., *pair] > 0
        for name, colour in colours.items():
            draws = posterior[name][..., *pair][exists]
            low, high = np.quantile(draws, [0.005, 0.995])
            if high - low > 1e-9 * high:
                density, bounds = np.histogram(draws, 24, (low, high))
                outline = height - 0.7 * density / density.max()
                ax.stairs(outline, bounds, baseline=height, fill=True, color=colour, alpha=0.45)
            ends = row[f"{name}_low"], row[f"{name}_high"]
            ax.plot(ends, [height, height], color=colour, linewidth=2)
            ax.plot(row[name], height, "o", color=colour, markersize=4)
    words.name_rows(ax, names, len(edges))
    ax.set_ylim(top=-1)
    if shown["delay"].max() > 100 * shown["delay"].min():
        ax.set_xscale("symlog", linthresh=shown["delay"].min())
    ax.set_xlim(0, 1.15 * min(shown["delay_high"].max(), 3 * shown["delay"].max()))
    ax.set_xlabel(words.with_unit("Time after the cause", events.unit), fontsize=9)
    canvas.legend_above(ax, [Patch(color=x, label=_MEANINGS[name]) for name, x in colours.items()])
    ax.grid(axis="y", alpha=0.25)
    return ax


def _edge_panels(lags: LagPosterior, events: Events, pairs: list, target: Targets) -> np.ndarray:
    axes = canvas.panels(target, len(pairs), 1.9)
    labels = [[events.types[end] for end in pair] for pair in pairs]
    for ax, pair, name in zip(
        axes, pairs, words.edge_names(labels, events.types, "\n→ "), strict=False
    ):
        if pair not in lags.pairs:
            raise ValueError(f"edges: {name!r} has no lags, since its probability is 0.5 or less.")
        words.title(ax, name)
    if not pairs:
        canvas.say_nothing(axes[0])
    return axes


def plot_sequence_lags(
    lags: LagPosterior, events: Events, pairs: list, interval: float, target: Targets
) -> np.ndarray:
    """A panel per edge: sequences in the order of their lags, over the population's range."""
    table, shares = as_table(lags, events, interval), interval_shares(interval)
    axes, width = _edge_panels(lags, events, pairs, target), words.percent(interval)
    for ax, pair in zip(axes, pairs, strict=False):
        column = lags.pairs.index(pair)
        below = np.r_[0, lags.population[column].cumsum()]
        middle, low, high = np.interp(shares, below, lags.bounds[column])
        ax.axvspan(low, high, color=ORANGE, alpha=0.18, lw=0, label=f"{width} of the population")
        ax.axvline(middle, color=ORANGE, linewidth=1, label="its median")
        own = table.iloc[column :: len(lags.pairs)].sort_values("lag")
        own = own[~own["population"]]
        rank = spaced(len(own), _MOST_SEQUENCES) if len(own) else np.arange(0)
        own, few = own.iloc[rank], len(own) <= _MOST_NAMED
        ax.hlines(rank + 1, own["lag_low"], own["lag_high"], BLUE, linewidth=0.7, alpha=0.6)
        label = f"a sequence, with its {width} interval"
        ax.plot(own["lag"], rank + 1, "o", color=BLUE, markersize=3 if few else 1.5, label=label)
        if few:
            names = list(words.short_names(own["sequence"], 14).values())
            ax.set_yticks(rank + 1, names, **words.PLAIN)
    if pairs:
        canvas.label_outer(axes, words.with_unit("Lag", events.unit), "Sequences, by lag")
        canvas.legend_of_panels(axes)
    return axes


def plot_lag_densities(
    lags: LagPosterior, events: Events, pairs: list, target: Targets
) -> np.ndarray:
    """A panel per edge: the posterior density of some sequences' lags, and the population's."""
    chosen = spaced(len(events.sequences), _MOST_CURVES)
    densities: xr.DataArray = as_densities(lags, events).isel(sequence=chosen)
    names = words.short_names(events.sequences[chosen], 20).values()
    axes, few = _edge_panels(lags, events, pairs, target), len(chosen) <= _MOST_NAMED
    for ax, pair in zip(axes, pairs, strict=False):
        own = densities.isel(pair=lags.pairs.index(pair))
        ax.fill_between(own["lag"], own["population"], color=GREY, alpha=0.35, lw=0)
        ax.plot(own["lag"], own["population"], color=INK, label="the population", zorder=3)
        for place, (name, curve) in enumerate(zip(names, own.values, strict=True)):
            together = f"{len(chosen)} of {len(events.sequences):,} sequences" * (place == 0)
            style = {"color": f"C{place}"} if few else {"color": BLUE, "alpha": 0.4}
            label = f"sequence {name}" if few else together
            ax.plot(own["lag"], curve, linewidth=0.9, label=label, **style)
        ax.autoscale()
        ax.set_ylim(bottom=0)
    if pairs:
        unit = events.unit
        canvas.label_outer(axes, words.with_unit("Lag", unit), words.per_unit("Density", unit))
        canvas.legend_of_panels(axes)
    return axes
