"""The graph over time, and the paths through it."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bayestpp.data import Events
from bayestpp.results.plots import canvas, words
from bayestpp.results.plots.canvas import BLUE, INK, Target

_MEANINGS = {"weight": "Weight (effects per cause)", "probability": "Probability of the edge"}
_MOST_PATHS, _LINE = 20, 64


def plot_graph_over_time(
    graphs: xr.Dataset, events: Events, pairs: list, value: str, target: Target
) -> Axes:
    """A row per edge of `Fit.graph`, averaged over the sequences that are observed at each time."""
    if value not in _MEANINGS:
        raise ValueError(f"value must be 'weight' or 'probability'; got {value!r}.")
    shown = pairs[: canvas.MOST_ROWS]
    names = words.edge_names([[events.types[end] for end in pair] for pair in shown], events.types)
    width = max(canvas.WIDTH, 5.2 + 0.06 * max(map(len, names), default=0))
    ax = canvas.one_panel(target, max(1.2 + 0.24 * len(shown), 2.4), width)
    if not pairs:
        return canvas.say_nothing(ax)
    seen = graphs["observed"].values[..., None]
    values = graphs[value].values[:, :, *np.transpose(shown)]
    mean = np.ma.divide((values * seen).sum(axis=0), seen.sum(axis=0))
    top = 1.0 if value == "probability" else None
    mesh = ax.pcolormesh(
        graphs["time"], range(len(shown)), mean.T, cmap="Blues", vmin=0, vmax=top, rasterized=True
    )
    ax.hlines(np.arange(1, len(shown)) - 0.5, *ax.get_xlim(), color="white", linewidth=1.5)
    words.name_rows(ax, names, len(pairs))
    ax.set_xlabel(words.with_unit("Time since start", events.unit), fontsize=9)
    first, count = words.short_names(events.sequences[:1]).popitem()[1], len(events.sequences)
    words.title(ax, f"Sequence {first}" if count == 1 else f"Mean of {count} sequences")
    bar = ax.figure.colorbar(mesh, ax=ax)
    bar.set_label(_MEANINGS[value], fontsize=9)
    bar.ax.tick_params(labelsize=8)
    return ax


def _path_name(path: tuple, names: dict) -> str:
    """The types in order, on lines that break only at arrows."""
    lines = [names[path[0]]]
    for label in path[1:]:
        step = f"→ {names[label]}"
        if len(lines[-1]) + len(step) < _LINE:
            lines[-1] += f" {step}"
        else:
            lines.append(step)
    return "\n".join(lines)


def plot_paths(table: pd.DataFrame, events: Events, target: Target) -> Axes:
    """A bar for each row of `Fit.paths`, beside its strength and delay."""
    shown, short = table.head(_MOST_PATHS), words.short_names(events.types)
    names = [_path_name(path, short) for path in shown["path"]]
    lines = max((name.count("\n") + 1 for name in names), default=1)
    ax = canvas.one_panel(target, 1.1 + (0.17 + 0.13 * lines) * len(shown), 8.5)
    if table.empty:
        return canvas.say_nothing(ax, "No path was found")
    ax.barh(range(len(shown)), shown["probability"], 0.6, color=BLUE)
    for height, row in enumerate(shown.to_dict("records")):
        text = f"strength {row['strength']:.2g}"
        if "delay" in row:
            text += f", delay {row['delay']:.3g} {events.unit or ''}".rstrip()
        ax.text(1.03, height, text, va="center", fontsize=8, color=INK)
    words.name_rows(ax, names, len(table), "paths")
    ax.set_xlim(0, 1)
    ax.set_xlabel("Probability that the path is in the graph", fontsize=9)
    return ax
