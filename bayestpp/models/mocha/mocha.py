"""MOCHA: an immutable description that is also a Pyro program."""

from __future__ import annotations  # Or `inspect.signature` would look up the names imported late.

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pyro.distributions as dist
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from bayestpp.data import Events
from bayestpp.models.graph import Pairs
from bayestpp.models.mocha import program
from bayestpp.models.mocha.network import DELAY_SITES, Form, Network, form_of
from bayestpp.models.mocha.scales import measure_scales
from bayestpp.models.mocha.specified import specified_process
from bayestpp.models.model import Model, empty_events, filled
from bayestpp.models.parameters import count_types
from bayestpp.models.point_process import MAX_EVENTS
from bayestpp.models.priors import Distribution, double
from bayestpp.numerics.mocha.timeline import rows_and_gaps, runs_of_pieces

if TYPE_CHECKING:
    from bayestpp.results.mocha_fit import MochaFit

MAX_ORDER, MAX_TYPES = 10, 120


@dataclass(frozen=True, repr=False)
class Mocha(Model):
    """Influence that travels along paths, through a graph whose weights change over time.

    The rate of a type is its baseline plus a term for each order. Order 1 sums
    ``weight(t) * kernel(t - s)`` over earlier events. In each higher order, an earlier event
    counts in proportion to the rate of the order below that it met on arrival.

    Parameters
    ----------
    max_order : int
        The most edges in a path that has a term of its own.
    dynamic : bool
        Whether a network makes the weights depend on the time and on recent events. A fit drops
        it, and then the higher orders, unless the data call for them; see `form`.
    lags : bool
        Whether each edge's kernel can peak after a delay, which is then reported.
    scorer : {"pairwise", "gat"}
        The network for the weights. ``"gat"`` is the paper's.
    kernel : {"mixture", "paper"}
        Each edge's own mixture of exponentials, or the paper's network, which all edges share.
    acyclicity : float
        The weight in nats of the mean of Eq. 17. A full cycle of two edges costs about this much,
        and 0 allows feedback.
    sparsity : float
        The weight in nats of the mean sum of the edges' weights.
    max_lag : float, optional
        The mean of the slowest part of a kernel. By default it follows the data's time scale.
    graph, forbid, exogenous, baseline, knots, periodic, priors
        As for `DelayedHawkes`.
    network : Network, optional
        Set by `resolve`. The model of a fit has its trained weights here.

    Examples
    --------
    >>> truth = {"baseline": 0.2, "branching": [[0, 0.6], [0, 0]], "decay": 2.0}
    >>> events = Mocha().simulate(truth, types=["fault", "alarm"], sequences=50, end=50, seed=0)
    >>> fit = Mocha().fit(events, seed=0, steps=100, progress=False)
    >>> fit.edges().loc[0, ["source", "target"]].tolist()
    ['fault', 'alarm']
    """

    max_order: int = 2
    _: KW_ONLY
    dynamic: bool = True
    lags: bool = False
    scorer: Literal["pairwise", "gat"] = "pairwise"
    kernel: Literal["mixture", "paper"] = "mixture"
    acyclicity: float = 10.0
    sparsity: float = 1.0
    max_lag: float | None = None
    graph: Pairs | None = None
    forbid: Pairs = ()
    exogenous: Iterable[Hashable] = ()
    baseline: Literal["flexible", "constant"] = "flexible"
    knots: int | Sequence[float] | None = None
    periodic: Any = ()
    priors: Mapping[str, Distribution] = field(default_factory=dict, hash=False)
    network: Network | None = field(default=None, compare=False, repr=False)

    _CHOICES: ClassVar = {
        "dynamic": (True, False),
        "lags": (False, True),
        "scorer": ("pairwise", "gat"),
        "kernel": ("mixture", "paper"),
        "baseline": ("flexible", "constant"),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.max_order, Integral) and 1 <= self.max_order <= MAX_ORDER):
            raise ValueError(
                f"max_order must be a whole number from 1 to {MAX_ORDER}; got {self.max_order!r}."
            )
        for name in ("acyclicity", "sparsity"):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise ValueError(f"{name} must be a number of nats, at least 0; got {value!r}.")
        if self.lags and self.kernel == "paper":
            raise ValueError("lags=True needs a kernel for each edge, so use kernel='mixture'.")

    @property
    def form(self) -> Form:
        """Whether the weights are dynamic, and the number of orders, as training left them."""
        weights = self.network and self.network.weights
        dynamic, orders = form_of(weights) if weights else (True, self.max_order)
        return Form(dynamic and self.dynamic, orders)

    def resolve(self, events: Events) -> Self:
        """Return the model with the ``max_lag``, ``knots`` and scales for ``events``."""
        model, events = super().resolve(events), self.prepare(events)
        if len(events.types) > MAX_TYPES:
            raise ValueError(
                f"There are {len(events.types):,} types, and Mocha takes at most {MAX_TYPES}. "
                "Check that the type column is the right one, and merge or drop the rare types."
            )
        if self.network is not None:
            self._check_match(events)
            return model
        scales = measure_scales(events, model.max_lag or 1.0, self.lags, self.kernel != "paper")
        return replace(model, network=Network(events.types, events.unit, scales))

    def __call__(self, events: Events) -> Tensor:
        """Run the Pyro program, and return the value of its ``"events"`` site."""
        return program.run(self.resolve(events), self.prepare(events))

    def trained(self) -> Self:
        """A resolved model, with the weights that your own loop left in Pyro's parameter store."""
        if self.network is None:
            raise ValueError(
                "Train the model that model.resolve(events) returns, and call this on it."
            )
        weights = {
            name: value.detach().clone() for name, value in program.stored_weights(self).items()
        }
        return replace(self, network=self.network._replace(weights=weights))

    def fit(self, events: Events, method: str = "svi", **options: Any) -> MochaFit:
        """Train the networks, and infer the graph.

        Parameters
        ----------
        events : Events
        method : {"svi", "mcmc", "map"}
            Variational inference on minibatches; the same, and then exact chains over the graph
            given the trained networks; or a point estimate.
        seed : int, optional
            The same seed gives the same draws.
        progress : bool, default True
        valid : Events, optional
            Held-out events. Training stops when their likelihood no longer rises.
        steps : int, optional
            The most steps of training. By default they grow with the data.
        batch_size : int, optional
            About how many events each step sees.
        draws, chains, warmup : int, optional
            For the draws of the graph.
        device : str, optional
            Where the networks train, such as ``"cuda"``.
        checkpoint, executor, distributed
            As for `DelayedHawkes.fit`.
        """
        from bayestpp.fitting import fit  # The one import that reaches forward.

        return fit(self, events, method, **options)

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
        max_events: int = MAX_EVENTS // 10,
    ) -> Events:
        """Draw events on windows ``[0, end]``, by thinning.

        See `log_likelihood` for the ``parameters``, and `DelayedHawkes.simulate` for the rest.
        """
        if types is None:
            types = self.network.types if self.network else count_types(parameters)
        empty = empty_events(types, sequences, end, resolution, unit, origin)
        rng = np.random.default_rng(seed)
        self._check_match(empty)
        # Trained networks describe the rate tick by tick. Other models run in true time.
        clock = (
            empty
            if self.network and self.network.weights
            else replace(empty, resolution=0 * empty.resolution)
        )
        model = replace(self, **self.codings(empty))
        return filled(
            empty, *specified_process(model, parameters, clock, rng).simulate(rng, max_events)
        )

    def log_likelihood(self, parameters: Mapping[str, Any], events: Events, seed: int = 0) -> float:
        """The log-likelihood of the scored events, in nats.

        Parameters
        ----------
        parameters : mapping
            ``baseline``, ``branching`` and, if wanted, ``edge``, ``level``, ``trend`` and
            ``rhythm``, as for `DelayedHawkes`. With ``lags=True``, ``delay_centre``, and if wanted
            ``delay_spread`` and ``peak``. The model of a fit supplies the rest from its networks.
            Any other has static weights, and takes a ``decay`` for each edge unless ``lags=True``,
            and ``order_weight``: alpha from order 2 on, as ``[order, target]``.
        events : Events
        seed : int
            For the points at which a dynamic rate is integrated.
        """
        events = self.prepare(events)
        self._check_match(events)
        process = specified_process(self, parameters, events, np.random.default_rng(seed))
        whole, total = process.batch, 0.0
        with torch.no_grad():
            size = min(2**23 // process.dynamics.mixture[0].numel(), 4096)
            for pieces in runs_of_pieces(whole.timeline, size):
                rows, gaps = rows_and_gaps(whole.timeline, pieces)
                process.batch = whole._replace(rows=rows, gaps=gaps)
                total += float(process.log_prob().sum())
        return total

    def _check_match(self, events: Events) -> None:
        if self.network is None:
            return
        types, unit = self.network.types, self.network.unit
        if events.types != types or (unit and events.unit and events.unit != unit):
            raise ValueError(
                f"This model's networks are for the types {types} and unit={unit!r}. Match the "
                "events to them with events.conform."
            )

    def _default_priors(self, events: Events, max_lag: float) -> dict[str, Distribution]:
        priors = super()._default_priors(events, max_lag)
        return priors | {
            # Wide, since quick effects can be both rare and plain, and a source may act only
            # through what its target attends to.
            "branching": dist.LogNormal(priors["branching"].loc - math.log(3), double(1.8)),
            "delay_centre": dist.LogNormal(double(math.log(max_lag / 15)), double(2.0)),
            "delay_spread": dist.LogNormal(double(math.log(0.3)), double(0.8)),
            "peak": dist.Beta(double(1.0), double(1.0)),
        }

    def _prior_names(self) -> list[str]:
        return [*super()._prior_names(), *DELAY_SITES * self.lags]
