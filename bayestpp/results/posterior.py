"""The tables and scores of a fit, whatever the model and the engine."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from bayestpp import limits
from bayestpp.data import Events
from bayestpp.data.risk import type_positions
from bayestpp.inference.diagnostics import Convergence
from bayestpp.inference.draws import Arrays, Draws, spaced
from bayestpp.models.model import Model
from bayestpp.numerics.compiled import Floats, Ints
from bayestpp.numerics.simulate import spectral_radius
from bayestpp.results import edge_table, graphs, inference_data
from bayestpp.results.inference_data import coordinate
from bayestpp.results.moments import Grid, time_grid

_GRAPH_DRAWS, _PATH_MOMENTS = 200, 2000
_EDGES_SHOWN = 20


class Posterior:
    """The part of a `Fit` that sums up the draws."""

    def __init__(self, model: Model, events: Events, method: str, draws: Draws) -> None:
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
    def idata(self) -> xr.DataTree:
        """The draws, as ArviZ takes them.

        The ``log_likelihood`` group is by sequence, with each sequence's own variables integrated
        out. It is computed when it is first read.
        """
        return xr.DataTree.from_dict(self._groups)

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
        table["note"] = edge_table.caveats(self.model, self.events, table, self._edge_notes)
        return table.iloc[
            np.lexsort((-table["branching"], -table["probability"].round(2)))
        ].reset_index(drop=True)

    def total_effects(self, interval: float = 0.9, *, probability: float = 0.5) -> pd.DataFrame:
        """What an event leads to along all paths, direct or not, and how much later.

        Paths follow the edges above a ``probability``, since a doubtful edge with a very long delay
        would swamp the mean. A `Mocha`'s edges count at their mean weights, with no higher orders.

        Returns
        -------
        pandas.DataFrame
            One row per pair that a path may join: ``source``, ``target`` and the ``probability`` of
            a path. Given one, the ``effect``, which is the expected number of descendants, and any
            mean ``delay`` to them, each with ``_low`` and ``_high`` ends.
        """
        posterior, types = self._draws.posterior, self.events.types
        return edge_table.summarise_totals(posterior, types, probability, interval)

    def graph(
        self, events: Events | None = None, at: Any = None, *, since_start: bool = False
    ) -> xr.Dataset:
        """Each sequence's graph just before some times.

        With a `Mocha`, each draw keeps the edges whose weight passes the paper's threshold. Unless
        ``acyclicity=0``, it then drops the lightest edges that close a cycle.

        Parameters
        ----------
        events : Events, optional
            By default the fitted ones.
        at : number, date-time, duration or array of them, optional
            Times on the events' own clock. Durations, and numbers where that clock has dates, count
            from each window's start. By default there are 25 times, across the longest window.
        since_start : bool
            Whether numbers count from each window's start in any case.

        Returns
        -------
        xarray.Dataset
            ``probability`` and mean ``weight`` by ``[sequence, time, source, target]``, and the
            mean weight ``removed`` to break cycles. ``observed`` marks the times inside a window.
        """
        types = coordinate(self.events.types)
        events, grid = self._grid(events, at, since_start, len(types) ** 2)
        found = self._graphs(events, grid.sequence, grid.time)
        probability, weight, removed = graphs.summarise_graphs(found, len(types))
        by_pair = partial(grid.labelled, source=types, target=types)
        return xr.Dataset(
            {
                "probability": by_pair(probability),
                "weight": by_pair(weight),
                "removed": grid.labelled(removed),
            }
        )

    def paths(
        self,
        target: Hashable,
        events: Events | None = None,
        *,
        max_order: int = 4,
        probability: float = 0.05,
        interval: float = 0.9,
    ) -> pd.DataFrame:
        """The paths that lead to a type, in the `graph` just before each of its events.

        Parameters
        ----------
        target : label
        events : Events, optional
        max_order : int
            The most edges in a path. None has a type twice.
        probability : float
            Paths that are no likelier than this are left out.
        interval : float

        Returns
        -------
        pandas.DataFrame
            The ``path`` as a tuple, its ``source``, ``target`` and ``order``; the ``probability``
            that it is in the graph at one of the target's events, and the ``edge_probability`` that
            all its edges exist at all; given those, its ``strength``, the product of their
            branching, and any ``delay``, the sum of theirs, each with ``_low`` and ``_high`` ends.
        """
        if not (isinstance(max_order, Integral) and max_order >= 1 and 0 <= probability <= 1):
            raise ValueError(
                f"max_order must be a positive count, and probability between 0 and 1; got "
                f"{max_order!r} and {probability!r}."
            )
        events = self._like_fitted(events)
        (end,) = type_positions([target], events.types, "target").tolist()
        found = self._graphs_before(events, end)
        return graphs.path_table(found, events.types, end, max_order, probability, interval)

    def match_paths(
        self, paths: Iterable[Sequence[Hashable]], events: Events | None = None
    ) -> graphs.PathMatch:
        """Compare known paths, each a list of types, with the graphs behind `paths`.

        Returns
        -------
        PathMatch
            The MOCHA paper's matching ``rate``, which a complete graph would maximise; the
            ``precision``, which it would not; and a table of the ``paths``.
        """
        events = self._like_fitted(events)
        reference = graphs.reference_paths(paths, events.types)
        found = {end: self._graphs_before(events, end) for end in {path[-1] for path in reference}}
        return graphs.match_paths(found, reference, events.types)

    def log_likelihood(self, events: Events) -> pd.DataFrame:
        """The posterior predictive log density of each sequence, for held-out events.

        A sequence's own variables are integrated out, never fitted to the events being scored.
        In the later part of a `Events.split`, they are given the earlier part.

        Returns
        -------
        pandas.DataFrame
            By sequence, ``log_likelihood`` in nats and the number of ``events`` scored.
        """
        events = self._like_fitted(events)
        score = partial(
            self._sequence_scores, posterior=self._draws.posterior, most=self._scoring_draws()[0]
        )
        by_draw = score(events.unsplit)
        if events.opens.any():
            by_draw = by_draw - score(events.unsplit.until(events.opens))
        total = logsumexp(by_draw, axis=0) - np.log(len(by_draw))
        scored = np.diff(np.concatenate([[0], np.cumsum(events.scored)])[events.offsets]).sum(
            axis=0
        )
        return pd.DataFrame(
            {"log_likelihood": total, "events": scored}, index=events.sequences.rename("sequence")
        )

    def __repr__(self) -> str:
        chains, length = self._draws.posterior["edge"].shape[:2]
        events, found = self.events, self._found(0.5)
        model, stationary = self.model, float(self.stationary_probability)
        baseline = (
            f"trend in {len(model.knots)} steps"
            if isinstance(model.knots, tuple)
            else "constant baseline"
        )
        baseline += "".join(f", period {period!r}" for period in model.periodic)
        engine = "a point estimate" if chains * length == 1 else f"{chains} x {length} draws"
        lines = [
            f"Fit of {type(model).__name__} ({self._settings()}, {baseline})",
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
            *[f"Probability that the process is stationary: {stationary:.2f}"] * (stationary >= 0),
            f"Edges with probability over 0.5: {len(found)}"
            + (", with medians and 90% intervals" if len(found) else ""),
        ]
        if len(found):
            lines.append(edge_table.as_text(found.head(_EDGES_SHOWN), events.unit))
        if len(found) > _EDGES_SHOWN:
            lines.append(f"and {len(found) - _EDGES_SHOWN} more in .edges()")
        return "\n".join(lines)

    def _settings(self) -> str:
        """The model's own settings, in a few words."""
        raise NotImplementedError

    def _scoring_draws(self) -> tuple[int, int]:
        """The most draws to score held-out events with, and to keep the scores of in `idata`."""
        raise NotImplementedError

    def _sequence_scores(
        self, events: Events, posterior: Arrays, most: int | None = None
    ) -> Floats:
        """The ``[draw, sequence]`` log-likelihood, with own variables integrated out."""
        raise NotImplementedError

    def _graphs(self, events: Events, sequence: Ints, time: Floats) -> graphs.Graphs:
        """The graphs at some moments. These are the same at all of them, and may have cycles."""
        posterior = self._draws.posterior
        source, target = (index.copy() for index in np.nonzero(posterior["edge"].any(axis=(0, 1))))
        kept = spaced(posterior["edge"][..., 0, 0].size, _GRAPH_DRAWS)
        draws: Arrays = {
            name: posterior[name].reshape(-1, *posterior[name].shape[2:])[kept][:, source, target]
            for name in ("branching", "delay")
            if name in posterior
        }
        ones = np.ones(len(source))
        return graphs.Graphs(source, target, draws, np.tile(ones, (len(time), 1)), ones, 0.0, False)

    def _graphs_before(self, events: Events, kind: int) -> graphs.Graphs:
        time, sequence = events.of_type(kind)
        if len(time) == 0:
            raise ValueError(f"Type {events.types[kind]!r} never occurs, so no path leads to it.")
        kept = spaced(len(time), _PATH_MOMENTS)
        return self._graphs(events, sequence[kept], time[kept])

    def _grid(
        self, events: Events | None, at: Any, since_start: bool, each: int
    ) -> tuple[Events, Grid]:
        like = self._like_fitted(events)
        return like, time_grid(like if events is None else events, like.unit, at, since_start, each)

    def _edge_notes(self, row: Any, source: int, target: int) -> list[str]:
        """What limits the row of an edge that was found."""
        raise NotImplementedError

    def _like_fitted(self, events: Events | None) -> Events:
        if events is not None and not isinstance(events, Events):
            raise TypeError(f"Expected Events, not {type(events).__name__}.")
        return self.events if events is None else events.like(self.events)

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
        chains, length = posterior["edge"].shape[:2]
        most = min(self._scoring_draws()[1], limits.MAX_VALUES // len(self.events.sequences))
        scored = spaced(length, max(most // chains, 1))
        if len(scored) < length:
            posterior = {name: values[:, scored] for name, values in posterior.items()}
        score = partial(self._sequence_scores, self.events, posterior)
        return inference_data.groups(
            self.events, self._draws, self.model, attributes, score, scored
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("model", "events", "method", "_draws")}
