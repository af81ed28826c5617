"""Figures of the graph and of its lags. Labels are drawn as plain text, never as mathematics."""

import textwrap

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch, Patch

from bayestpp.data import Events

_INK, _LAG, _DELAY = "#33404d", "#1f77b4", "#e08214"
_MOST_LABELLED, _MOST_ROWS = 24, 40


def _plain(label: object, width: int = 18) -> str:
    return "\n".join(textwrap.wrap(str(label), width, max_lines=2, placeholder="…")).replace(
        "$", r"\$"
    )


def _ring_order(edges: pd.DataFrame, types: tuple) -> list:
    """The types in an order that puts strongly linked ones side by side."""
    chains = {label: [label] for label in types}
    for row in edges.sort_values("branching", ascending=False).itertuples():
        first, second = chains[row.source], chains[row.target]
        if first is not second:
            first.extend(second)
            chains.update(dict.fromkeys(second, first))
    return [
        label
        for chain in {id(chain): chain for chain in chains.values()}.values()
        for label in chain
    ]


def plot_graph(edges: pd.DataFrame, events: Events, ax: Axes | None) -> Axes:
    """Types on a ring, joined by arrows."""
    ax = ax or plt.subplots(figsize=(7, 7), layout="constrained")[1]
    order = _ring_order(edges, events.types)
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(order)) + 0.5) / len(order)
    place = dict(zip(order, np.column_stack([np.cos(angles), np.sin(angles)]), strict=True))
    size = float(np.clip(260 / len(order), 5, 10))
    looped = set(edges.loc[edges["source"] == edges["target"], "source"])
    for label, (x, y) in place.items():
        reach = 1.24 if label in looped else 1.08
        ax.plot(x, y, "o", color=_INK, markersize=size, zorder=3)
        tilt = np.degrees(np.arctan2(y, x)) + 180 * (x < 0) if len(order) > 14 else 0
        ax.text(
            reach * x,
            reach * y,
            _plain(label),
            ha="left" if x >= 0 else "right",
            va="center",
            fontsize=size,
            rotation=tilt,
            rotation_mode="anchor",
        )
    strongest = max(edges["branching"].max(), 1e-12) if len(edges) else 1.0
    for rank, row in enumerate(edges.itertuples()):
        start, end = place[row.source], place[row.target]
        style = {
            "color": _LAG,
            "linewidth": 0.6 + 3 * row.branching / strongest,
            "alpha": 0.25 + 0.65 * row.probability,
        }
        if row.source == row.target:
            ax.add_patch(Circle(tuple(1.09 * start), 0.09, fill=False, **style))
            middle = 1.13 * start
        else:
            across = np.array([end[1] - start[1], start[0] - end[0]])
            middle = (start + end) / 2 + 0.1 * across
            ax.add_patch(
                FancyArrowPatch(
                    start,
                    end,
                    connectionstyle="arc3,rad=0.2",
                    arrowstyle="-|>",
                    mutation_scale=14,
                    shrinkA=7,
                    shrinkB=7,
                    **style,
                )
            )
        if rank < _MOST_LABELLED and "delay" in edges:
            box = {"facecolor": "white", "edgecolor": "none", "pad": 0.8, "alpha": 0.85}
            ax.text(
                middle[0],
                middle[1],
                f"{row.delay:.3g}",
                ha="center",
                va="center",
                fontsize=8,
                bbox=box,
                zorder=4,
            )
    unit = f" in {events.unit}" if events.unit else ""
    labelled = f", labelled by mean delay{unit}" if "delay" in edges else ""
    ax.set_title(
        f"Arrows: width by branching{labelled}" if len(edges) else "No edge was found", fontsize=10
    )
    ax.set(
        xlim=(-1.7, 1.7), ylim=(-1.45, 1.45) if len(order) <= 14 else (-1.7, 1.7), aspect="equal"
    )
    ax.set_axis_off()
    return ax


def plot_lags(edges: pd.DataFrame, posterior: xr.Dataset, events: Events, ax: Axes | None) -> Axes:
    """A row per edge, with each time's density above its median and interval."""
    shown = edges.head(_MOST_ROWS)
    ax = ax or plt.subplots(figsize=(7, 1.5 + 0.35 * len(shown)), layout="constrained")[1]
    colours = {
        name: colour
        for name, colour in (("lag", _LAG), ("delay", _DELAY))
        if name in edges and edges[name].any()
    }
    for height, row in enumerate(shown.to_dict("records")):
        pair = events.types.index(row["source"]), events.types.index(row["target"])
        exists = posterior["edge"].values[..., *pair] > 0
        for name, colour in colours.items():
            draws = posterior[name].values[..., *pair][exists]
            low, high = np.quantile(draws, [0.005, 0.995])
            if high > low:
                density, bounds = np.histogram(draws, 24, (low, high))
                ax.stairs(
                    height - 0.7 * density / density.max(),
                    bounds,
                    baseline=height,
                    fill=True,
                    color=colour,
                    alpha=0.45,
                )
            ax.plot(
                [row[f"{name}_low"], row[f"{name}_high"]],
                [height, height],
                color=colour,
                linewidth=2,
            )
            ax.plot(row[name], height, "o", color=colour, markersize=4)
    labels = [
        f"{_plain(row.source, 24)} → {_plain(row.target, 24)}".replace("\n", " ")
        for row in shown.itertuples()
    ]
    ax.set_yticks(range(len(shown)), labels, fontsize=9)
    ax.set_ylim(max(len(shown), 1) - 0.5, -1)
    if colours and shown["delay"].max() > 100 * shown["delay"].min():
        ax.set_xscale("symlog", linthresh=shown["delay"].min())
    ax.set_xlim(
        0, 1.15 * min(shown["delay_high"].max(), 3 * shown["delay"].max()) if colours else 1
    )
    ax.set_xlabel("Time after the cause" + (f" ({events.unit})" if events.unit else ""))
    meaning = {"lag": "lag: the effect begins", "delay": "delay: mean time to the effect"}
    ax.legend(
        handles=[Patch(color=colour, label=meaning[name]) for name, colour in colours.items()],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=2,
        frameon=False,
        fontsize=9,
    )
    if len(edges) > len(shown):
        ax.set_ylabel(f"The first {len(shown)} of {len(edges)} edges")
    ax.grid(axis="y", alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
