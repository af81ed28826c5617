"""Pyro's NUTS on a known graph."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer import NUTS

from bayestpp.data import Events
from bayestpp.inference import mcmc, sites
from bayestpp.inference.carried import capture, restore
from bayestpp.inference.chain import Chain
from bayestpp.inference.crew import Crew
from bayestpp.inference.draws import Arrays, Draws, Pair
from bayestpp.inference.interrupts import check_stop
from bayestpp.inference.potential import Potential, free_entries
from bayestpp.inference.recorder import Recorder, common_length
from bayestpp.inference.run import Run
from bayestpp.inference.threads import one_thread
from bayestpp.models.delayed_hawkes import DelayedHawkes
from bayestpp.models.process import SHARP_LAG_MESSAGE, has_jumps
from bayestpp.numerics.sampler.edge_moves import update_inclusion
from bayestpp.numerics.sampler.state import LAG, free_variables, onset_width

_START_SWEEPS = 40
_PYRO = threading.Lock()  # Its handlers and torch's generator belong to the whole process.
# What Pyro's kernel carries from one draw to the next, by the part that holds it.
_KERNEL = {
    "_kernel": "_t _z_last _potential_energy_last _z_grads_last",
    "_kernel._adapter": "step_size _current_window",
    "_kernel._adapter._step_size_adapt_scheme": "prox_center _x_avg _g_avg _t",
    "_kernel.mass_matrix_adapter": "inverse_mass_matrix",
    "_variance": "_mean _m2 n_samples",
}


def run_nuts(
    model: DelayedHawkes,
    events: Events,
    run: Run,
    *,
    chains: int = 2,
    warmup: int = 300,
    draws: int = 500,
) -> Draws:
    """Sample with NUTS. A lag has many modes, so each chain starts after a few exact sweeps."""
    if model.graph is None:
        raise ValueError(
            "method='nuts' needs graph=, because a gradient cannot switch an edge on or off. "
            "Give the known (source, target) pairs, or use method='mcmc'."
        )
    starts = mcmc.start_chains(model, events, run.seed, chains)
    _refuse_jumps(starts[0].chain, events)
    with Crew(run, name="Starting") as crew:
        crew.plan(starts, _START_SWEEPS)
        mcmc.warm_up(starts, _START_SWEEPS, crew)
    recorders: list[Recorder] = []
    for index, start in enumerate(starts):
        start.chain.forget()
        nearby = []
        for _ in range(_START_SWEEPS):
            start.chain.step()
            nearby.append(sites.site_values(start.chain, start.latent))
        chain = NutsChain(model, events, start.chain, nearby, warmup)
        recorders.append(run.keep(f"chain {index}", _NutsRecorder(chain, start.names)))
    try:
        with Crew(run) as crew:
            crew.plan(recorders, warmup + draws)
            crew.advance(recorders, warmup + draws)
    except KeyboardInterrupt:
        if not common_length(recorders):
            raise
        run.wind_up()
    run.interrupts.answer()
    return mcmc.finish(model, events, recorders)


def _refuse_jumps(chain: Chain, events: Events) -> None:
    priors, state = chain.priors, chain.state
    source, target = np.nonzero((priors.edge == 1) & (free_variables(priors)[LAG] | chain.varying))
    width = np.array([onset_width(priors, values) for values in state.values[source, target]])
    if has_jumps(events.resolution, source, target, width).any():
        raise ValueError(f"method='nuts' cannot fit this model. {SHARP_LAG_MESSAGE}")


class NutsChain:
    """Pyro's kernel with a generator of its own, from the last of some ``nearby`` draws.

    The ``exact`` chain that made them supplies the graph, and the prior draws for absent edges.
    """

    CARRIED = (
        "exact",
        "_generator",
        *(f"{part}.{name}" for part, names in _KERNEL.items() for name in names.split()),
    )

    def __init__(
        self, model: DelayedHawkes, events: Events, exact: Chain, nearby: list[Arrays], warmup: int
    ) -> None:
        self._arguments = model, events, exact, nearby, warmup
        self.exact, self.state, self.rng = exact, exact.state, exact.rng
        self.varying, self._warmup = exact.varying, warmup
        self.history: list = []
        self._generator = torch.Generator().manual_seed(int(self.rng.integers(2**62))).get_state()
        with self._turn():
            free = free_entries(nearby[-1], self.state.edge)
            self._potential = Potential(model, events, nearby[-1], free, nearby[:-1])
            if not len(self._potential.start):
                raise ValueError(
                    "method='nuts' has nothing to sample, since the priors fix every variable."
                )
            self._kernel: Any = NUTS(potential_fn=self._energy, max_tree_depth=7)
            self._kernel.initial_params = {"position": self._potential.start}
            self._kernel.setup(warmup)
        (self._variance,) = self._kernel.mass_matrix_adapter._adapt_scheme.values()

    def __reduce__(self) -> tuple:
        return type(self), self._arguments, capture(self)

    def __setstate__(self, state: Any) -> None:
        restore(self, state)

    @property
    def sweeps(self) -> int:
        """How many steps it has taken."""
        return self._kernel._t

    @property
    def adapting(self) -> bool:
        """Whether the last step was warm-up."""
        return self.sweeps <= self._warmup

    def step(self) -> None:
        """Follow one trajectory, and set ``values`` and ``diverging``."""
        with self._turn():
            self._kernel._divergences.clear()
            position = self._kernel.sample(self._kernel.initial_params)["position"]
            self.diverging = bool(self._kernel._divergences)
            if not self.adapting:
                self.values = self._potential.values(position)

    def own_values(self) -> tuple[Arrays, dict[Pair, np.ndarray]]:
        """See `Position.own_values`."""
        values, pairs = self.values, [(u, v) for u, v in np.argwhere(self.state.edge).tolist()]
        levels = {"level": values["level"].astype(np.float32)} if "level" in values else {}
        return levels, dict(zip(pairs, values.get("sequence_lag", np.empty(0)).T, strict=False))

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with _PYRO, one_thread(), torch.random.fork_rng(devices=[]), pyro.validation_enabled(False):
            torch.set_rng_state(self._generator)
            yield
            self._generator = torch.get_rng_state()

    def _energy(self, params: dict[str, torch.Tensor]) -> torch.Tensor:
        check_stop()
        try:
            return -self._potential.log_density(params["position"])
        except ValueError:  # A step so long that a value rounds onto its support's edge.
            return params["position"].sum() * 0 + torch.inf


class _NutsRecorder(Recorder):
    def observe(self) -> tuple[Arrays, Arrays]:
        exact, values = self.chain.exact, self.chain.values
        update_inclusion(exact.rng, exact.priors, exact.state)
        draw = {
            name: np.where(sites.over(exact.state.edge, absent), values[name], absent)
            if sites.is_by_pair(name)
            else values[name]
            for name, absent in sites.posterior_values(exact, self.names).items()
        }
        return draw, {"diverging": np.array(self.chain.diverging)}
