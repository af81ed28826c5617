"""The beta-ELBO, with a gradient for the lags that misses none of the likelihood's jumps."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from pyro import poutine
from pyro.infer import ELBO
from torch import Tensor
from torch.distributions import kl_divergence

from bayestpp.inference import sites
from bayestpp.models.lag_laws import LagLaw
from bayestpp.models.priors import scalar_law
from bayestpp.models.process import HawkesProcess
from bayestpp.models.truncated import as_array

_SURE = 12.0  # A gate with a larger logit is not reconsidered.


class LagGuide(NamedTuple):
    """What a guide says of its lags, under the key ``"lags"`` of a site's ``infer``."""

    columns: np.ndarray
    """The candidate pairs that it covers."""
    points: Tensor
    """``[point, sequence, column]``, or ``[point, column]`` for shared lags."""
    weights: Tensor
    law: Any = None
    """Its law, if the site's own density does not stand for it."""
    slopes: Tensor | None = None
    """For shared lags, `log_slopes` of the guide's law at the points."""


def log_slopes(log_density: Callable[[Tensor], Tensor], lags: Tensor) -> Tensor:
    """The slope of the log density of a lag's log, from that of the lag itself."""
    with torch.enable_grad():
        logs = lags.detach().log().requires_grad_()
        return torch.autograd.grad((log_density(logs.exp()) + logs).sum(), logs)[0]


class Gates(NamedTuple):
    """What a guide says of its learned edges, under the key ``"gates"``."""

    columns: np.ndarray
    logits: Tensor
    shift: np.ndarray
    """How far the log baseline rises when the edge is off."""


class ProfileELBO(ELBO):
    """``E log p(events | latents) - beta * KL(guide || prior)``, for Pyro's `SVI`.

    The likelihood is never differentiated by a lag. The guide's mass is summed against the lag
    profile at random points instead, which is unbiased. That needs a `HawkesGuide`, or a guide of
    your own whose ``"lag"`` or ``"sequence_lag"`` site is a `LagLaw`.

    Parameters
    ----------
    beta : float
        The weight of the KL term. It may be changed between steps.
    """

    def __init__(self, beta: float = 1.0, num_particles: int = 1) -> None:
        super().__init__(num_particles=num_particles)
        self.beta = beta

    def _get_trace(
        self, model: Callable, guide: Callable, args: tuple, kwargs: dict
    ) -> tuple[Any, Any]:
        if hasattr(guide, "temper"):
            guide.temper(self.beta)
        guide_trace = poutine.trace(guide).get_trace(*args, **kwargs)
        return poutine.trace(poutine.replay(model, trace=guide_trace)).get_trace(
            *args, **kwargs
        ), guide_trace

    def differentiable_loss(
        self, model: Callable, guide: Callable, *args: Any, **kwargs: Any
    ) -> Tensor:
        """Minus the ELBO, whose gradient is the estimate to follow."""
        traces = self._get_traces(model, guide, args, kwargs)
        return -torch.stack([sum(self._terms(*pair), torch.zeros(())) for pair in traces]).mean()

    def loss(self, model: Callable, guide: Callable, *args: Any, **kwargs: Any) -> float:
        """Minus the ELBO."""
        with torch.no_grad():
            return self.differentiable_loss(model, guide, *args, **kwargs).item()

    def loss_and_grads(self, model: Callable, guide: Callable, *args: Any, **kwargs: Any) -> float:
        """Minus the ELBO, after adding its gradient to the parameters."""
        loss = self.differentiable_loss(model, guide, *args, **kwargs)
        if loss.requires_grad:
            loss.backward()
        return loss.item()

    def _terms(self, model_trace: Any, guide_trace: Any) -> Iterator[Tensor]:
        model, guide = sites.sample_sites(model_trace), sites.sample_sites(guide_trace)
        process = sites.process_of(model_trace)
        scale = model["events"]["scale"]
        edge = model["edge"]["value"]
        lag_site = "sequence_lag" if "sequence_lag" in model else "lag"
        lags = _lag_guide(guide.get(lag_site), process)
        yield scale * (process if lags is None else process.without_lag_gradient()).log_prob().sum()
        if lags is not None and lags.weights.requires_grad:
            yield scale * _gradient_only(_profile_term(process, lags))
        slab = torch.zeros_like(edge)  # Each edge's log prior less log guide, were it on.
        for name, site in (model | guide).items():
            infer = guide[name]["infer"] if name in guide else {}
            if name == "events" or (
                name not in guide
                and site["is_observed"]
                and name != "trend_floor"
                and sites.is_derived(site)
            ):
                continue
            if name == "sequence_lag" and lags is not None:
                on = process.parameters.edge[lags.columns]
                prior = scalar_law(model[name]["fn"]).select(lags.columns)
                yield (-self.beta * scale * (on * _lag_divergence(lags, prior)).sum())
                if process.lag_by:  # With the shifted lags held, a shift moves only their prior.
                    pulls = on * lags.weights * log_slopes(prior.log_prob, lags.points)
                    yield self.beta * scale * _shift_term(process, lags, pulls.sum(0))
            elif name == "lag" and name in guide and isinstance(scalar_law(site["fn"]), LagLaw):
                law = scalar_law(site["fn"])
                own = LagGuide(np.empty(0), *law.quadrature())._replace(law=law)
                yield -self.beta * _lag_divergence(own, scalar_law(model[name]["fn"])).sum()
            elif infer.get("gated"):
                ratio = _log_density(model[name], elements=True) - _log_density(site, elements=True)
                slab = slab + ratio.reshape(*slab.shape, -1).sum(-1)
            elif name not in guide:
                if not site["is_observed"]:
                    raise ValueError(f"The guide has no site {name!r}.")
                yield (self.beta if name == "trend_floor" else 1.0) * _log_density(site)
            else:
                if not (site["fn"].has_rsample or site["is_observed"]):
                    raise ValueError(
                        f"Site {name!r} is not reparameterised, which ProfileELBO needs."
                    )
                weight = 1.0 if infer.get("untempered") or site["is_observed"] else self.beta
                yield weight * (
                    (_log_density(model[name]) if name in model else 0) - _log_density(site)
                )
        yield self.beta * (edge * slab).sum()
        if "edge" in guide and "gates" in guide["edge"]["infer"]:
            yield _gradient_only(
                self._gate_term(guide["edge"]["infer"]["gates"], model, process, slab)
            )

    def _gate_term(
        self, gates: Gates, model: dict[str, Any], process: HawkesProcess, slab: Tensor
    ) -> Tensor:
        """A natural gradient: it pulls each logit to its optimum, found by trying both states."""
        unsure = np.flatnonzero(gates.logits.detach().numpy() < _SURE)
        columns, optimum = gates.columns[unsure], []
        rest, pair = process.rest(), (process.source[columns], process.target[columns])
        prior = as_array(scalar_law(model["edge"]["fn"]).logits + slab)[pair]
        for column, shift, odds in zip(columns, gates.shift[unsure], prior, strict=True):
            on, off = np.exp([0, shift] if process.parameters.edge[column] else [-shift, 0])
            if "sequence_lag" in model:
                points, weights = (
                    scalar_law(model["sequence_lag"]["fn"]).select(column).quadrature()
                )
                gains = torch.from_numpy(rest.profile(column, as_array(points), True, on))
                gain = (gains / self.beta + weights.log()).logsumexp(-1).sum().item()
            else:
                gain = (
                    rest.profile(column, as_array(process.parameters.lag[column]), False, on).item()
                    / self.beta
                )
            optimum.append(
                odds
                + model["events"]["scale"]
                * (gain + rest.background_gain(column, on, off) / self.beta)
            )
        return (
            -(gates.logits[unsure] - torch.tensor(optimum, dtype=torch.float64)).square().sum() / 2
        )


def _gradient_only(term: Tensor) -> Tensor:
    return term - term.detach()


def _log_density(site: sites.Site, elements: bool = False) -> Tensor:
    if elements:
        return scalar_law(site["fn"]).log_prob(site["value"])
    return site["scale"] * site["fn"].log_prob(site["value"]).sum()


def _lag_guide(site: sites.Site | None, process: HawkesProcess) -> LagGuide | None:
    if site is None or "lags" in site["infer"]:
        return None if site is None else site["infer"]["lags"]
    law = scalar_law(site["fn"])
    if not isinstance(law, LagLaw):
        return None
    if process.lag_by:
        raise ValueError(
            "With lag_by, ProfileELBO needs a HawkesGuide to give the shifts' gradient."
        )
    points, weights = law.quadrature()
    columns = np.arange(len(process.source))
    if site["name"] == "lag":
        return LagGuide(
            columns,
            points[:, process.source, process.target],
            weights[:, process.source, process.target],
        )
    return LagGuide(columns, points, weights, law)


def _profile_term(process: HawkesProcess, lags: LagGuide) -> Tensor:
    """The weights times the profile, centred on a point that is independent of the others."""
    points, weights = lags.points, lags.weights
    if lags.slopes is not None:  # Each sequence's profile has its own pull on the shifts.
        points = points[:, None].expand(-1, len(process.events.sequences), -1)
        weights = weights[:, None]
    rest, by_sequence = process.rest(), points.dim() == 3
    drawn = process.parameters.lag.detach()[..., lags.columns].expand(points.shape[1:])
    points, order = torch.cat([points, drawn[None]]).sort(0)
    gains = torch.zeros_like(points)
    for index, column in enumerate(lags.columns):
        if process.parameters.edge[column]:
            profile = rest.profile(column, points[..., index].numpy().T, by_sequence)
            gains[..., index] = torch.from_numpy(profile.T if by_sequence else profile[0])
    gains = gains.gather(0, order.argsort(0))
    terms = weights * (gains[:-1] - gains[-1])
    if lags.slopes is None:
        return terms.sum()
    return terms.sum() + _shift_term(process, lags, (terms * lags.slopes[:, None]).sum(0))


def _shift_term(process: HawkesProcess, lags: LagGuide, pulls: Tensor) -> Tensor:
    """The shifts' gradient, from ``[sequence, column]`` sums over `log_slopes`.

    A shift slides the law of a log lag along, so no likelihood need be differentiated.
    """
    logs = process.log_factors(process.parameters.lag_shift[lags.columns])
    return _gradient_only(-(pulls.detach() * logs.T).sum())


def _lag_divergence(lags: LagGuide, prior: Any) -> Tensor:
    """Each element's KL: in closed form within a family, and else by the points."""
    if type(lags.law) is type(prior):
        return kl_divergence(lags.law, prior)
    own = lags.law.log_prob(lags.points)
    return (lags.weights * (own - prior.log_prob(lags.points))).sum(0)
