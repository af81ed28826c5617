"""The result of fitting a model, whatever the engine."""

import os
from typing import TYPE_CHECKING

import xarray as xr

from bayestpp.results.predictor import Predictor

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Fit(Predictor):
    """A posterior over edges and lags, with its tables, predictions, plots and files.

    Attributes
    ----------
    model : DelayedHawkes or Mocha
        With the ``max_lag`` and ``knots`` that were used.
    events : Events
    method : str
    """

    def plot_graph(self, probability: float = 0.5, ax: "Axes | None" = None) -> "Axes":
        """Draw the edges above a ``probability``, with their delays."""
        from bayestpp.results import plots  # matplotlib is slow to import.

        return plots.plot_graph(self._found(probability), self.events, ax)

    def plot_lags(self, probability: float = 0.5, ax: "Axes | None" = None) -> "Axes":
        """Draw the posteriors of the lag and the delay of the edges above a ``probability``."""
        from bayestpp.results import plots

        if "delay" not in self._draws.posterior:
            raise ValueError("This fit has no delays. Fit a Mocha with lags=True.")
        return plots.plot_lags(self._found(probability), self._groups["posterior"], self.events, ax)

    def to_netcdf(self, path: str | os.PathLike, log_likelihood: bool = True) -> None:
        """Write `idata` to a file that ``arviz.from_netcdf`` opens."""
        groups = {
            name: group
            for name, group in self._groups.items()
            if log_likelihood or name != "log_likelihood"
        }
        xr.DataTree.from_dict(groups).to_netcdf(path, engine="h5netcdf")
