"""The exact sampler as a Pyro MCMC kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel
from pyro.poutine import Trace
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import biject_to

from bayestpp.inference import sites, starts, warmup
from bayestpp.inference.chain import Chain
from bayestpp.numerics.twins import find_twins


class SetLatents(Messenger):
    """Give sample sites values. Unlike conditioning, it leaves them marked as latent."""

    def __init__(self, values: dict[str, Tensor]) -> None:
        self.values = values

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] in self.values:
            msg["value"] = self.values[msg["name"]]


class HawkesKernel(MCMCKernel):
    """Exact MCMC for a Pyro program that calls a `DelayedHawkes`.

    The priors are read from a trace, so conditioning and priors that depend on further sites are
    obeyed. Those further sites get random-walk Metropolis steps. ``pyro.set_rng_seed`` fixes
    the draws.

    Parameters
    ----------
    model : callable

    Examples
    --------
    >>> mcmc = pyro.infer.MCMC(HawkesKernel(model), 500, warmup_steps=200)  # doctest: +SKIP
    >>> mcmc.run(events)  # doctest: +SKIP
    """

    def __init__(self, model: Callable[..., Any]) -> None:
        self.model = model
        self.transforms: dict[str, Any] = {}  # Draws are already on the sites' own scales.

    def setup(self, warmup_steps: int, *args: Any, **kwargs: Any) -> None:
        """Trace the model on its arguments and start a chain."""
        self._arguments, self._warmup = (args, kwargs), warmup_steps
        trace = self._trace({})
        streams, found = sites.process_of(trace).streams(), sites.sample_sites(trace)
        latent = [name for name, site in found.items() if not site["is_observed"]]
        self._known = [name for name in latent if name in sites.KNOWN]
        self._extra = {
            name: found[name]["value"].detach() for name in latent if name not in sites.KNOWN
        }
        self._log_steps = dict.fromkeys(self._extra, -1.0)
        self._check_extra_sites(trace)
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        self.chain = Chain(streams, sites.read_priors(trace), find_twins(streams, 0.5), rng)
        starts.start(self.chain)
        starts.scatter(self.chain)
        self.chain.adapting = warmup_steps > 0

    @property
    def initial_params(self) -> dict[str, Tensor]:
        """The chain's position. The kernel chooses its own start, and ignores one that is set."""
        return self._values()

    @initial_params.setter
    def initial_params(self, params: dict[str, Tensor]) -> None:
        pass

    def sample(self, params: dict[str, Tensor]) -> dict[str, Tensor]:
        """Run one sweep and return every latent site's value."""
        chain, stages = self.chain, warmup.stages(self._warmup)
        chain.step()
        if chain.sweeps in stages:
            warmup.tune([chain], since=stages[chain.sweeps])
        chain.adapting = chain.sweeps < self._warmup
        if not chain.adapting:
            chain.forget()
        for name in self._extra:
            self._update_extra(name)
        return self._values()

    def logging(self) -> dict[str, str]:
        """What the progress bar shows."""
        return {"edges": str(self.chain.state.edge.sum())}

    def _values(self) -> dict[str, Tensor]:
        known = sites.site_values(self.chain, self._known)
        return {name: torch.from_numpy(value) for name, value in known.items()} | self._extra

    def _trace(self, values: dict[str, Tensor]) -> Trace:
        args, kwargs = self._arguments
        with torch.no_grad():
            return poutine.trace(SetLatents(values)(self.model)).get_trace(*args, **kwargs)

    def _check_extra_sites(self, trace: Trace) -> None:
        """Refuse a site that depends on what the compiled moves change, since they ignore it."""
        again, other = self._trace(self._extra), sites.sample_sites(self._trace({}))
        for name, site in sites.sample_sites(trace).items():
            held = name in (*sites.VARIABLES, *sites.FURTHER, "edge") and site["is_observed"]
            derived = name == "onset_width" and "onset_share" in trace.nodes
            if held and not derived and not torch.equal(site["value"], other[name]["value"]):
                raise ValueError(
                    f"{name!r} is fixed at a value that depends on another site, which this "
                    "kernel cannot take into account. Give it a prior that depends on that site "
                    "instead."
                )
        for name, site in sites.sample_sites(trace).items():
            if name not in sites.KNOWN and not torch.allclose(
                _log_prob(site), _log_prob(again.nodes[name])
            ):
                raise ValueError(
                    f"Site {name!r} depends on the variables of the DelayedHawkes, which this "
                    "kernel "
                    "cannot take into account. State it as a prior, or use NUTS or SVI."
                )
            if name in self._extra and site["fn"].support.is_discrete:
                raise ValueError(
                    f"Site {name!r} is discrete. This kernel takes only continuous extra sites."
                )

    def _update_extra(self, name: str) -> None:
        rng, values = self.chain.rng, self._values()
        current = self._trace(values)
        transform = biject_to(sites.sample_sites(current)[name]["fn"].support)
        old = transform.inv(values[name])
        new = old + np.exp(self._log_steps[name]) * torch.as_tensor(
            rng.standard_normal(old.shape), dtype=old.dtype
        )

        def log_density(trace: Trace, position: Tensor) -> float:
            # An extra site reaches the events only through the priors.
            terms = [
                _log_prob(site)
                for key, site in sites.sample_sites(trace).items()
                if key != "events"
            ]
            return float(
                sum(terms) + transform.log_abs_det_jacobian(position, transform(position)).sum()
            )

        try:
            proposed = self._trace(values | {name: transform(new)})
            gain = log_density(proposed, new) - log_density(current, old)
        except ValueError:  # A far step can give a prior that the model refuses.
            gain = -np.inf
        accepted = np.log(rng.random()) < gain
        if accepted:
            self._extra[name] = transform(new)
            self.chain.priors = sites.read_priors(proposed)
            if self.chain.shifts:  # Absent edges' shifts follow the new prior too.
                self.chain.shifts.take_guess(self.chain.shifts.guess)
        if self.chain.adapting:
            self._log_steps[name] += 0.3 * (accepted - 0.35)


def _log_prob(site: Any) -> Tensor:
    if not site["fn"].support.check(site["value"]).all():
        return torch.tensor(-torch.inf, dtype=torch.float64)
    return (site["fn"].log_prob(site["value"]).double() * site["scale"]).sum()
