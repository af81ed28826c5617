"""The result of fitting a model, whatever the engine."""

import os
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayestpp.data import Events
from bayestpp.inference import scores
from bayestpp.inference.diagnostics import Convergence
from bayestpp.inference.draws import Draws, spaced
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.numerics.simulate import spectral_radius
from bayestpp.results import edge_table, inference_data, lag_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SCORED_DRAWS = 400
_EDGES_SHOWN = 20


class Fit:
    """A posterior over edges and lags.

    Attributes
    ----------
    model : DelayedHawkes
        With the ``max_lag`` and ``knots`` that were used.
    events : Events
    method : str
    """

    def __init__(self, model: DelayedHawkes, events: Events, method: str, draws: Draws) -> None:
        self.model, self.events, self.method, self._draws = model, events, method, draws

    @property
    def convergence(self) -> Convergence | None:
        """The worst R-hat and ESS among the baselines and the edges found, if there are chains."""
        return self._draws.convergence

    @property
    def losses(self) -> np.ndarray | None:
        """Minus the ELBO at each step, if the engine was a variational one."""
        return self._draws.losses

    @cached_property
    def idata(self) -> Any:
        """The draws for ArviZ: an ``InferenceData`` on 0.x, and a ``DataTree`` on 1.x.

        The ``log_likelihood`` group is by sequence, with each sequence's own variables integrated
        out. It is computed when it is first read.
        """
        return inference_data.to_arviz(self._groups)

    @cached_property
    def stationary_probability(self) -> float:
        """The probability that the process cannot explode: a spectral radius below 1."""
        branching = self._draws.posterior["branching"]
        draws = branching.reshape(-1, *branching.shape[2:])
        unclear = np.minimum(draws.sum(axis=1).max(axis=1), draws.sum(axis=2).max(axis=1)) >= 1
        return 1 - np.count_nonzero(spectral_radius(draws[unclear]) >= 1) / len(draws)

    def edges(self, interval: float = 0.9) -> pd.DataFrame:
        """What triggers what, how strongly, how much later, and how sure that is.

        Returns
        -------
        pandas.DataFrame
            One row per candidate pair, likeliest and then strongest first: ``source``, ``target``,
            ``probability``, each variable's median and ``_low`` and ``_high`` ends given that the
            edge exists (NaN if no draw has it), and a ``note`` on what limits the row.
        """
        candidates = self.model.candidates(self.events.types)
        table = edge_table.summarise_edges(
            self._draws.posterior, self.events.types, candidates, interval
        )
        table["note"] = edge_table.caveats(self.model, self.events, table)
        return table.iloc[
            np.lexsort((-table["branching"], -table["probability"].round(2)))
        ].reset_index(drop=True)

    def lags(
        self, events: Events | None = None, interval: float = 0.9, *, exact: bool = True
    ) -> pd.DataFrame:
        """Each sequence's lags, for the edges with probability over 0.5.

        Parameters
        ----------
        events : Events, optional
            New sequences, which need no refit. By default the fitted ones.
        interval : float
        exact : bool
            If false, an amortized fit's encoder answers alone, which is faster and less precise.

        Returns
        -------
        pandas.DataFrame
            ``sequence, source, target``; the ``lag``'s mean and its ``_low`` and ``_high`` ends;
            the number of cause-effect ``pairs`` in reach of the lag; and ``population``, true
            where the row is the population's law: the cause never occurred, or lags are shared.
        """
        edge_table.interval_shares(interval)
        return lag_table.as_table(*self._lags_of(events, exact), interval)

    def lag_densities(self, events: Events | None = None, *, exact: bool = True) -> xr.DataArray:
        """The full densities behind `lags`, as ``[sequence, pair, point]``.

        Its coordinates give each pair's ``source`` and ``target``, and at each point the ``lag``
        and the ``population``'s density.
        """
        return lag_table.as_densities(*self._lags_of(events, exact))

    def log_likelihood(self, events: Events) -> pd.DataFrame:
        """The posterior predictive log density of each sequence, for held-out events.

        A sequence's own variables are integrated out, never fitted to the events being scored.

        Returns
        -------
        pandas.DataFrame
            By sequence, ``log_likelihood`` in nats and the number of ``events`` scored.
        """
        events = events.like(self.events)
        most = _SCORED_DRAWS // 4 if self.model.lags == "sequence" else _SCORED_DRAWS
        total = scores.predictive_scores(self.model, events, self._draws.posterior, most)
        scored = np.diff(np.concatenate([[0], np.cumsum(events.scored)])[events.offsets]).sum(
            axis=0
        )
        return pd.DataFrame(
            {"log_likelihood": total, "events": scored}, index=events.sequences.rename("sequence")
        )

    def plot_graph(self, probability: float = 0.5, ax: "Axes | None" = None) -> "Axes":
        """Draw the edges above a ``probability``, with their delays."""
        from bayestpp.results import plots  # matplotlib is slow to import.

        return plots.plot_graph(self._found(probability), self.events, ax)

    def plot_lags(self, probability: float = 0.5, ax: "Axes | None" = None) -> "Axes":
        """Draw the posteriors of the lag and the delay of the edges above a ``probability``."""
        from bayestpp.results import plots

        return plots.plot_lags(self._found(probability), self._groups["posterior"], self.events, ax)

    def to_netcdf(self, path: str | os.PathLike, log_likelihood: bool = True) -> None:
        """Write `idata` to a file that ``arviz.from_netcdf`` opens."""
        groups = {
            name: group
            for name, group in self._groups.items()
            if log_likelihood or name != "log_likelihood"
        }
        xr.DataTree.from_dict(groups).to_netcdf(path, engine="h5netcdf")

    def __repr__(self) -> str:
        chains, length = self._draws.posterior["edge"].shape[:2]
        events, found = self.events, self._found(0.5)
        unit = f" {events.unit}" if events.unit else ""
        model = self.model
        baseline = (
            f"trend in {len(model.knots)} steps"
            if isinstance(model.knots, tuple)
            else "constant baseline"
        )
        lags = (
            "no lags"
            if model.lags == "none"
            else f"{model.lags} lags up to {model.max_lag:.4g}{unit}, {model.onset} onset"
        )
        engine = "a point estimate" if chains * length == 1 else f"{chains} x {length} draws"
        lines = [
            f"Fit of DelayedHawkes ({lags}, {baseline})",
            f"{len(events):,} events, {len(events.types)} types, {len(events.sequences):,} "
            f"sequences; method={self.method!r}, {engine}",
            *(
                [
                    f"{'Converged' if self.convergence.converged else 'NOT converged'}: "
                    f"{self.convergence}"
                ]
                if self.convergence
                else []
            ),
            f"Probability that the process is stationary: {self.stationary_probability:.2f}",
            f"Edges with probability over 0.5: {len(found)}"
            + (", with medians and 90% intervals" if len(found) else ""),
        ]
        if len(found):
            lines.append(edge_table.as_text(found.head(_EDGES_SHOWN), events.unit))
        if len(found) > _EDGES_SHOWN:
            lines.append(f"and {len(found) - _EDGES_SHOWN} more in .edges()")
        return "\n".join(lines)

    def _lags_of(self, events: Events | None, exact: bool) -> tuple[lag_table.LagPosterior, Events]:
        if not exact and self.method != "amortized":
            raise ValueError("exact=False needs the encoder of a fit with method='amortized'.")
        if events is None and exact:
            return self._own_lags, self.events
        events = self.events if events is None else events.like(self.events)
        return lag_table.infer_lags(self.model, events, self._draws, exact), events

    @cached_property
    def _own_lags(self) -> lag_table.LagPosterior:
        return lag_table.infer_lags(self.model, self.events, self._draws, exact=True)

    def _found(self, probability: float) -> pd.DataFrame:
        table = self.edges()
        return table[table["probability"] > probability]

    @cached_property
    def _groups(self) -> dict[str, xr.Dataset]:
        attributes = {
            "method": self.method,
            "max_lag": self.model.max_lag,
            "unit": self.events.unit or "",
        }
        posterior = self._draws.posterior
        scored = np.arange(posterior["edge"].shape[1])
        if self.model.lags == "sequence":  # Integrating the lags out costs too much for all draws.
            scored = spaced(len(scored), _SCORED_DRAWS // len(posterior["edge"]))
            posterior = {name: values[:, scored] for name, values in posterior.items()}
        score = partial(scores.sequence_scores, self.model, self.events, posterior)
        return inference_data.groups(
            self.events, self._draws, self.model.knots, attributes, score, scored
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("model", "events", "method", "_draws")}
