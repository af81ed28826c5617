"""Each edge's kernel, with its band."""

import numpy as np
import pandas as pd

from bayestpp.data import Events
from bayestpp.results.plots import canvas, words
from bayestpp.results.plots.canvas import BLUE, Targets


def plot_kernels(
    table: pd.DataFrame, events: Events, interval: float, target: Targets
) -> np.ndarray:
    """A panel for each edge of `Fit.kernels`."""
    edges = list(table.groupby(["source", "target"], sort=False))
    axes = canvas.panels(target, len(edges), 1.8)
    if not edges:
        canvas.say_nothing(axes[0])
        return axes
    names = words.edge_names([pair for pair, _ in edges], events.types, "\n→ ")
    for ax, name, (_, own) in zip(axes, names, edges, strict=True):
        ax.plot(own["time"], own["kernel"], color=BLUE, linewidth=1.3, label="posterior mean")
        label = f"{words.percent(interval)} interval"
        canvas.band(ax, own["time"], own["kernel_low"], own["kernel_high"], BLUE, label)
        ax.margins(x=0)
        canvas.from_zero(ax)
        words.title(ax, name)
    canvas.label_outer(
        axes,
        words.with_unit("Time after the cause", events.unit),
        words.per_unit("Added rate", events.unit),
    )
    if (table["kernel_high"] > table["kernel_low"]).any():
        canvas.legend_of_panels(axes)
    return axes
