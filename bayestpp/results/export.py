"""The files that the command line writes."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from bayestpp.exceptions import BayestppWarning
from bayestpp.inference.storage.atomic import replacing
from bayestpp.results.fit import Fit
from bayestpp.results.hawkes_fit import HawkesFit
from bayestpp.results.plots.canvas import MOST_ROWS

FILES = ("report.html", "edges.csv", "posterior.nc", "graph.png", "lags.csv", "contrasts.csv")


def write_results(fit: Fit, folder: Path) -> list[str]:
    """Write those of `FILES` that the fit has, and return their names.

    Earlier files are replaced only once all the new ones are complete.
    """
    jobs = fit.report, partial(write_table, fit.edges()), fit.save, partial(_write_figure, fit)
    writers: dict[str, Callable[[Path], None]] = dict(zip(FILES, jobs, strict=False))
    if isinstance(fit, HawkesFit) and fit.model.lags == "sequence":
        try:
            writers["lags.csv"] = partial(write_table, fit.lags())
        except ValueError as error:  # Too large a table must not cost the fit.
            warnings.warn(f"lags.csv is left out. {error}", BayestppWarning, stacklevel=2)
    if isinstance(fit, HawkesFit) and fit.model.lag_by:
        writers["contrasts.csv"] = partial(write_table, fit.contrasts())
    with ExitStack() as drafts:
        for name, write in writers.items():
            write(drafts.enter_context(replacing(folder / name)))
    return list(writers)


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a CSV file, with an apostrophe before text that a spreadsheet would run."""
    table.map(_as_text).rename(columns=_as_text).to_csv(path, index=False)


def _as_text(cell: object) -> object:
    runs = isinstance(cell, str) and cell.lstrip(" \n").startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if runs else cell


def _write_figure(fit: Fit, path: Path) -> None:
    """The graph, beside the lags if there are any."""
    table, figure = fit.edges(), Figure()
    if "delay" in table:
        rows = min((table["probability"] > 0.5).sum(), MOST_ROWS)
        side = max(6.0, 1.5 + 0.3 * rows, min(0.4 * len(fit.events.types), 10.0))
        figure = Figure(figsize=(side + 9, side), layout="constrained")
        grid = figure.add_gridspec(1, 2, width_ratios=(side + 2, 7))
        graph, lags = (figure.add_subfigure(grid[place]) for place in range(2))
        fit.plot_graph(ax=graph.subplots())
        fit.plot_lags(ax=lags.subplots())
    else:
        fit.plot_graph(ax=figure)
    figure.savefig(path, format="png", dpi=130)
