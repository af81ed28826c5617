"""The delayed Hawkes model: an immutable description that is also a Pyro program."""

from __future__ import annotations  # Or `inspect.signature` would look up the names imported late.

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from bayestpp import limits
from bayestpp.data import Events
from bayestpp.models import layout, program
from bayestpp.models.graph import Pairs, candidate_pairs
from bayestpp.models.lag_by import coding, design_of, read_lag_by
from bayestpp.models.lag_laws import matching_law
from bayestpp.models.model import Model, empty_events, filled
from bayestpp.models.parameters import check_parameters, count_types, spread
from bayestpp.models.point_process import MAX_EVENTS
from bayestpp.models.priors import Distribution, double, scalar_law
from bayestpp.models.process import HawkesProcess, Parameters
from bayestpp.models.truncated import as_array
from bayestpp.numerics import likelihood, profile, simulate
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.lag_law import FAMILIES
from bayestpp.numerics.shifts import lag_factors

if TYPE_CHECKING:
    from bayestpp.results.hawkes_fit import HawkesFit


@dataclass(frozen=True, repr=False)
class DelayedHawkes(Model):
    """Events trigger others after a lag, at a rate that then decays exponentially.

    The rate of a type is its baseline plus, for each earlier event of a source at time ``s``,
    ``branching * decay * exp(-decay * (t - s - lag))`` once ``t - s > lag``.

    Parameters
    ----------
    max_lag : float, optional
        The longest lag considered, in the data's unit. By default it follows the data's time
        scale, and a fit prints it.
    lags : {"shared", "sequence", "none"}
        One lag per edge; each sequence's own, drawn from a population law; or none, which is the
        classical Hawkes process.
    lag_family : {"normal", "lognormal", "exponential"}
        The population law of sequence lags, truncated to [0, ``max_lag``].
    onset : {"smooth", "sharp"}
        Whether the lag also varies from event to event, by a learned amount.
    lag_by : str, list or dict, optional
        Covariates of the events that shift each edge's lag; see `HawkesFit.contrasts`. A column
        with over two distinct numbers is a number, and any other a group. A dict from each name to
        ``"group"`` or ``"number"`` says which. There, a list of times makes an entry the periods
        between them, as in ``{"arm": "group", "period": ["2020-07-01"]}``.
    graph : iterable of (source, target), optional
        The known edges, which are then on. By default the graph is learned.
    forbid : iterable of (source, target)
        Pairs to rule out.
    exogenous : iterable of labels
        Types that act but are not modelled, such as treatments and policies.
    baseline : {"flexible", "constant"}
        A flexible baseline has a trend in time since the window's start, and a level for each
        sequence.
    knots : int or sequence of float, optional
        The number of steps in the trend, or the times at which they start, from 0.
    periodic : {"day", "week", "hour"}, float, list or dict, optional
        Periods with which the baseline repeats on the events' own clock, by name or in the data's
        unit. A dict gives the number of steps in each.
    priors : mapping, optional
        Pyro distributions by variable name, each scalar or by type or ``[source, target]``. They
        are cut to the variable's range, and a ``Delta`` fixes the variable.

    Examples
    --------
    >>> model = DelayedHawkes(max_lag=6)
    >>> truth = {"baseline": 0.2, "branching": [[0, 0.6], [0, 0]], "decay": 2.0, "lag": 1.5}
    >>> events = model.simulate(truth, types=["dose", "relief"], sequences=50, end=50, seed=0)
    >>> model.fit(events, seed=0, progress=False).edges().loc[0, ["source", "target"]].tolist()
    ['dose', 'relief']
    """

    max_lag: float | None = None
    _: KW_ONLY
    lags: Literal["shared", "sequence", "none"] = "shared"
    lag_family: Literal["normal", "lognormal", "exponential"] = "normal"
    onset: Literal["smooth", "sharp"] = "smooth"
    lag_by: Any = ()
    graph: Pairs | None = None
    forbid: Pairs = ()
    exogenous: Iterable[Hashable] = ()
    baseline: Literal["flexible", "constant"] = "flexible"
    knots: int | Sequence[float] | None = None
    periodic: Any = ()
    priors: Mapping[str, Distribution] = field(default_factory=dict, hash=False)

    _CHOICES: ClassVar = {
        "lags": ("shared", "sequence", "none"),
        "lag_family": FAMILIES,
        "onset": ("smooth", "sharp"),
        "baseline": ("flexible", "constant"),
    }

    def __post_init__(self) -> None:
        object.__setattr__(self, "lag_by", read_lag_by(self.lag_by))
        super().__post_init__()
        if self.lag_by and self.lags == "none":
            raise ValueError("lag_by shifts the lags, so it needs lags='shared' or 'sequence'.")
        if self.lags == "sequence" and any(entry.kind == "period" for entry in self.lag_by):
            raise ValueError(
                "Periods in lag_by need lags='shared'. To let sequences differ too, give them a "
                "covariate of their own labels, and list it in lag_by as a group."
            )
        fixed_lag = getattr(scalar_law(self.priors.get("lag")), "v", None)
        if self.lags == "sequence" and fixed_lag is not None and not (fixed_lag > 0).all():
            raise ValueError(
                "priors['lag'] must be positive with lags='sequence'; or use lags='none'."
            )

    def __call__(self, events: Events) -> Tensor:
        """Run the Pyro program, and return the value of its ``"events"`` site."""
        return program.run(self.resolve(events), self.prepare(events))

    def fit(self, events: Events, method: str = "mcmc", **options: Any) -> HawkesFit:
        """Fit the model.

        Parameters
        ----------
        events : Events
        method : {"mcmc", "svi", "amortized", "map", "nuts"}
            The exact sampler; variational inference; the same with a Transformer as the guide for
            sequence lags; a quick point estimate; or Pyro's NUTS, on a known graph.
        seed : int, optional
            The same seed gives the same draws.
        progress : bool, default True
            Whether to print the settings and a progress bar.
        chains, warmup, draws, threads : int, optional
            For the samplers. By default the exact one draws until it has converged.
        beta : float, default 1
            For the variational engines, the weight of the KL term.
        anneal : int, default 0
            Steps over which that weight rises from a tenth of ``beta``.
        steps : int, optional
            By default training goes on until the guide has settled.
        valid : Events, optional
            Held-out events. Training stops when their likelihood no longer rises.
        guide, encoder, refine, embeddings, batch_size, device
            See `HawkesGuide`, whose ``family`` is ``guide`` here.
        checkpoint : path, optional
            A file in which progress is kept, and from which the same call resumes.
        executor : concurrent.futures.Executor, optional
            Where the samplers' chains run. It does not change the draws.
        distributed : bool, default False
            For the variational engines under ``torchrun``: ``events`` is this rank's share.

        Returns
        -------
        Fit
        """
        from bayestpp.fitting import fit  # The one import that reaches forward.

        return fit(self, events, method, **options)

    def from_samples(self, events: Events, chains: Sequence[Mapping[str, Tensor]]) -> HawkesFit:
        """Turn the draws of your own ``pyro.infer.MCMC`` into a `Fit`.

        The sampled program must call a model with these settings, though its priors may differ.
        The fit leaves out that program's further sites, and does not diagnose them.

        Parameters
        ----------
        events : Events
            Those that the chains ran on.
        chains : list of dict
            Each chain's ``mcmc.get_samples()``.
        """
        from bayestpp.fitting import from_samples  # Like `fit`, it reaches forward.

        return from_samples(self, events, chains)

    def simulate(
        self,
        parameters: Mapping[str, Any],
        *,
        types: Iterable[Hashable] | int | None = None,
        sequences: int = 1,
        end: ArrayLike,
        seed: int | np.random.Generator | None = None,
        resolution: ArrayLike = 0,
        unit: str | None = None,
        origin: Any = 0.0,
        covariates: Any = None,
        max_events: int = MAX_EVENTS,
    ) -> Events:
        """Draw events on windows ``[0, end]``.

        Parameters
        ----------
        parameters : mapping
            As for `log_likelihood`.
        types : iterable or int, optional
            The types' labels, or their number. By default they are numbered from 0.
        sequences : int
        end : float or array by sequence
        seed : int or numpy.random.Generator, optional
        resolution : float or array by type
            The clock's tick, to which times are floored. 0 keeps them exact.
        unit : str, optional
        origin : float, date-time or array by sequence
            Where time 0 of each window lies on the events' clock, which periods follow.
        covariates : pandas.DataFrame or dict, optional
            A row for each sequence, in order.
        max_events : int
            Past this many events the simulation stops with a ``ValueError``.
        """
        types = count_types(parameters) if types is None else types
        empty = empty_events(types, sequences, end, resolution, unit, origin, covariates)
        values, knots, codings = self._check(parameters, empty)
        rng = np.random.default_rng(seed)
        if self.lags == "sequence" and "sequence_lag" not in values:
            lags = self.draw_lags(parameters, sequences, rng, types=len(empty.types))
            if self.lag_by:
                factors = lag_factors(
                    design_of(codings["lag_by"], empty), as_array(values["lag_shift"])
                )
                lags *= np.moveaxis(factors, -1, 0)
            values["sequence_lag"] = torch.from_numpy(lags)
        if codings:
            exact = replace(empty, resolution=0 * empty.resolution)
            live = as_array(values["edge"] * values["branching"]) > 0
            return filled(
                empty, *_process(exact, values, knots, codings, live).simulate(rng, max_events)
            )
        edges, level, trend = likelihood.from_matrices(**_arrays(values))
        time, offsets = simulate.simulate(
            rng, edges, level, knots, trend, empty.duration, max_events
        )
        return filled(empty, time, offsets)

    def draw_lags(
        self,
        parameters: Mapping[str, Any],
        sequences: int,
        seed: int | np.random.Generator | None = None,
        *,
        types: int | None = None,
    ) -> Floats:
        """Draw ``sequence_lag``, as ``[sequence, source, target]``, to simulate with known lags.

        The lags have the ``lag`` and ``lag_sd`` of ``parameters`` as their mean and deviation,
        with no shift.
        """
        parameters = {
            name: parameters[name] for name in parameters if name not in ("lag_shift", "rhythm")
        }
        types = types or count_types(parameters)
        limits.check_values(sequences * types**2, "Draw the lags of fewer sequences at a time.")
        values, _ = check_parameters(parameters, types, np.ones(sequences), self.knots, "sequence")
        lag = as_array(values["lag"])
        lag_sd = as_array(values["lag_sd"])
        rng = np.random.default_rng(seed)
        varies = (lag > 0) & ((lag_sd > 0) | (self.lag_family == "exponential"))
        lags = np.repeat(lag[None], sequences, axis=0)
        for pair in map(tuple, np.argwhere(varies & (as_array(values["branching"]) > 0))):
            law = matching_law(
                self.lag_family,
                lag[pair],
                lag_sd[pair],
                self.max_lag or 1e3 * (lag[pair] + lag_sd[pair]),
            )
            lags[:, *pair] = law.icdf(torch.from_numpy(rng.random(sequences))).numpy()
        return lags

    def log_likelihood(self, parameters: Mapping[str, Any], events: Events) -> Any:
        """The log-likelihood of the scored events, in nats.

        Parameters
        ----------
        parameters : mapping
            ``baseline`` by type; ``branching``, ``decay`` and ``lag`` as ``[source, target]``; a
            number stands for a whole array. Optional: ``edge``, ``onset_width``, ``level`` as
            ``[sequence, type]``, ``sequence_lag`` as ``[sequence, source, target]``, and ``trend``
            as ``[type, step]`` with its ``knots`` (by default the model's, or else even steps).
            With ``lag_by``, ``lag_shift`` as ``[source, target, shift]`` or ``[shift]``; with
            ``periodic``, ``rhythm`` as ``[type, phase]``.
        events : Events

        Returns
        -------
        float or torch.Tensor
            A differentiable tensor if any parameter is a tensor that requires a gradient.
        """
        events = self.prepare(events)
        values, knots, codings = self._check(parameters, events)
        live = as_array(values["edge"] * values["branching"]) > 0
        varying = self.lags == "sequence" and (
            self.lag_family == "exponential" or values["lag_sd"].any()
        )
        if varying and "sequence_lag" not in values:
            raise ValueError(
                "parameters must include 'sequence_lag', since the lags differ between sequences."
            )
        if values["branching"].requires_grad:  # A candidate at zero still has a slope.
            live |= self.candidates(events.types) & (as_array(values["edge"] * values["decay"]) > 0)
        total = _process(events, values, knots, codings, live).log_prob().sum()
        return total if total.requires_grad else total.item()

    def lag_profile(
        self,
        parameters: Mapping[str, Any],
        events: Events,
        source: Hashable,
        target: Hashable,
        lags: ArrayLike,
    ) -> Floats:
        """Each sequence's log-likelihood at each of one edge's ``lags``, as ``[sequence, lag]``.

        All else is held at ``parameters``, which are as for `log_likelihood`. No shift applies to
        these ``lags``.
        """
        events = self.prepare(events)
        values, knots, codings = self._check(parameters, events)
        grid = spread("lags", lags, np.size(lags))
        pair = tuple(
            np.argwhere(
                candidate_pairs(events.types, ((source, target),), (), "source and target")
            )[0]
        )
        branching, decay, width = (
            float(values[name][pair]) for name in ("branching", "decay", "onset_width")
        )
        values["edge"] = values["edge"].clone()
        values["edge"][pair] = 0
        streams = layout.streams_of(events, knots, **codings)
        rates = likelihood.compute_rates(*likelihood.from_draw(streams, **_arrays(values)))
        rest = (rates.background + rates.excited)[slice(*streams.effect_offsets[pair[1], [0, -1]])]
        gain = profile.lag_profile(
            streams, pair[0], pair[1], branching, decay, width, rest, np.sort(grid)
        )
        without = likelihood.sequence_totals(streams, rates).sum(axis=0)
        return without[:, None] + gain[:, grid.argsort().argsort()]

    def _check(
        self, parameters: Mapping[str, Any], events: Events
    ) -> tuple[dict[str, Tensor], Floats, dict[str, Any]]:
        """`check_parameters` for some events, and the `codings` that it used."""
        codings, shape = self.codings(events), (len(events.types), events.duration)
        return *check_parameters(parameters, *shape, self.knots, self.lags, **codings), codings

    def _prior_names(self) -> list[str]:
        names = [*super()._prior_names(), "decay"]
        if self.lags != "none":
            names += ["lag", *(["onset_share", "onset_width"] if self.onset == "smooth" else [])]
        if self.lags == "sequence" and self.lag_family != "exponential":
            names += ["lag_sd"]
        return names + ["lag_shift", "lag_shift_sd"] * bool(self.lag_by)


def _arrays(values: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: value.detach().numpy() for name, value in values.items()}


def _process(
    events: Events, values: dict[str, Tensor], knots: Floats, codings: dict, live: np.ndarray
) -> HawkesProcess:
    """The process at checked ``values``, with the ``live`` pairs as its candidates."""
    source, target = np.nonzero(live)
    values = values | {"lag": values.get("sequence_lag", values["lag"])}
    given = {name: values[name][..., source, target] for name in Parameters._fields[:5]}
    given |= {name: values[name] for name in ("trend", "rhythm") if name in values}
    if "lag_by" in codings:
        shift = given["lag_shift"] = values["lag_shift"][source, target]
        if "sequence_lag" in values:  # These have taken the covariates into account.
            periods = np.isin(range(shift.shape[1]), coding(codings["lag_by"]).periods)
            given["lag_shift"] = shift * double(periods)
    parameters = Parameters(**given, background=values["baseline"] * values["level"])
    return HawkesProcess(events, knots, source, target, parameters, **codings)
