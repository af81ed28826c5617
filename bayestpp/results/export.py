"""The files that the command line writes."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from bayestpp.inference.storage.atomic import replacing
from bayestpp.results.fit import Fit
from bayestpp.results.hawkes_fit import HawkesFit
from bayestpp.results.plots.canvas import MOST_ROWS

FILES = ("report.html", "edges.csv", "posterior.nc", "graph.png", "lags.csv")


def write_results(fit: Fit, folder: Path) -> list[str]:
    """Write `FILES`, the last only for sequence lags, and return the names written.

    Earlier files are replaced only once all the new ones are complete.
    """
    writers: list[Callable[[Path], None]] = [
        fit.report,
        partial(write_table, fit.edges()),
        fit.save,
        partial(_write_figure, fit),
    ]
    if isinstance(fit, HawkesFit) and fit.model.lags == "sequence":
        writers.append(partial(write_table, fit.lags()))
    with ExitStack() as drafts:
        for name, write in zip(FILES, writers, strict=False):
            write(drafts.enter_context(replacing(folder / name)))
    return list(FILES[: len(writers)])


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
