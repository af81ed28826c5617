"""The files that the command line writes."""

import os
import tempfile
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from bayestpp.results.fit import Fit
from bayestpp.results.hawkes_fit import HawkesFit

FILES = ("edges.csv", "posterior.nc", "graph.png", "lags.csv")


def write_results(fit: Fit, folder: Path) -> list[str]:
    """Write `FILES`, the last only for sequence lags, and return the names written.

    Earlier files are replaced only once all the new ones are complete.
    """
    table = fit.edges()
    figure = Figure(
        figsize=(14, max(6.0, 1.5 + 0.3 * min((table["probability"] > 0.5).sum(), 40))),
        layout="constrained",
    )
    if "delay" in table:
        graph, lags = figure.subplots(1, 2, width_ratios=(1.2, 1))
        fit.plot_lags(ax=lags)
    else:
        graph = figure.subplots()
    fit.plot_graph(ax=graph)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        table_path, posterior_path, figure_path, lags_path = (Path(name, file) for file in FILES)
        as_spreadsheet_text(table).to_csv(table_path, index=False)
        fit.save(posterior_path)
        figure.savefig(figure_path, dpi=130)
        if isinstance(fit, HawkesFit) and fit.model.lags == "sequence":
            as_spreadsheet_text(fit.lags()).to_csv(lags_path, index=False)
        written = [file for file in FILES if Path(name, file).exists()]
        for file in written:
            os.replace(Path(name, file), folder / file)
    return written


def as_spreadsheet_text(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    return table.map(
        lambda cell: (
            f"'{cell}"
            if isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r"))
            else cell
        )
    )
