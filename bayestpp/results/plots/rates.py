"""One sequence's events with their rates, and the fans of its forecast."""

import numpy as np
import pandas as pd
import xarray as xr

from bayestpp.data import Events
from bayestpp.results.plots import canvas, words
from bayestpp.results.plots.canvas import BLUE, GREY, ORANGE, Targets

_TIMES, _AFTER_EVENTS = 400, 1000


def rate_times(events: Events) -> np.ndarray:
    """Times since the start that show one sequence's rates, and the jumps at its events."""
    end = events.duration[0]
    jumps = events.time[events.time >= 0] if len(events) <= _AFTER_EVENTS else np.empty(0)
    times = np.r_[
        np.linspace(0, end, _TIMES + min(4 * len(events), 1600)), jumps, jumps + 1e-6 * end
    ]
    return np.unique(times[times <= end])


def plot_rates(
    rates: xr.Dataset, events: Events, types: list, interval: float, target: Targets
) -> np.ndarray:
    """A strip for each type of one sequence's `Fit.rates`, with its events beneath."""
    axes = canvas.panels(
        target, len(types), 2.6 if len(types) == 1 else max(4 / len(types), 0.6), 1
    )
    names, time = words.short_names(events.types, 40), rates["time"].values
    for ax, label in zip(axes, types, strict=True):
        kind = events.types.index(label)
        own, times = rates.isel(sequence=0, type=kind), events.time[slice(*events.offsets[kind])]
        ax.plot(
            time, own["rate"], color=BLUE, linewidth=0.9, label=words.per_unit("rate", events.unit)
        )
        width = f"{words.percent(interval)} interval"
        canvas.band(ax, time, own["rate_low"], own["rate_high"], BLUE, width)
        ax.plot(time, own["background"], "--", color=GREY, linewidth=0.9, label="background")
        modelled = not events.exogenous[kind]
        top = np.nanmax(own["rate_high"].values, initial=0) or 1.0
        below = np.full(len(times), -0.13 * top)
        ax.plot(times, below, "|", color=ORANGE, markersize=6, markeredgewidth=1.2, label="events")
        ax.set(xlim=(0, time[-1] or None), ylim=(-0.26 * top, 1.05 * top))
        ax.locator_params(axis="y", nbins=3)
        ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= 1.05 * top and modelled])
        level = {"rotation": 0, "ha": "right", "va": "center", "fontsize": 8}
        ax.set_ylabel(words.wrapped(names[label], 22), **level, **words.PLAIN)
        ax.tick_params(labelbottom=ax is axes[-1])
    axes[0].figure.align_ylabels(axes)
    axes[-1].set_xlabel(words.with_unit("Time since start", events.unit), fontsize=9)
    words.title(axes[0], f"Sequence {words.printable(events.sequences[0])}")
    canvas.legend_of_panels(axes)
    return axes


def plot_forecast(
    table: pd.DataFrame, events: Events, types: list, interval: float, target: Targets
) -> np.ndarray:
    """A panel for each type of one sequence's `Fit.forecast` or `Fit.what_if`."""
    axes, names = canvas.panels(target, len(types), 1.8), words.short_names(events.types, 50)
    fans = {"count": ("expected", BLUE)}
    if "edited" in table:
        fans = {"count": ("as recorded", BLUE), "edited": ("with the edits", ORANGE)}
    for ax, label in zip(axes, types, strict=True):
        own = table[table["type"].map(lambda each, label=label: each == label)].sort_values(
            "horizon"
        )
        for column, (meaning, colour) in fans.items():
            ax.plot(own["horizon"], own[column], color=colour, linewidth=1.4, label=meaning)
            ends = own[f"{column}_low"], own[f"{column}_high"]
            canvas.band(ax, own["horizon"], *ends, colour, f"{words.percent(interval)} interval")
        ax.margins(x=0)
        canvas.from_zero(ax, least_top=1.05)
        ax.locator_params(axis="y", integer=True, nbins=5)
        words.title(ax, words.wrapped(names[label], 28))
    counted = "Events since the first edit" if "edited" in table else "Events so far"
    canvas.label_outer(axes, words.with_unit("Time after the window", events.unit), counted)
    canvas.legend_of_panels(axes)
    return axes
