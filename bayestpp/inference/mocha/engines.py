"""MOCHA's engines. Each trains the networks, and then infers the graph given them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from tqdm.auto import tqdm

from bayestpp.data import Events
from bayestpp.inference import sites
from bayestpp.inference.diagnostics import check_convergence
from bayestpp.inference.draws import Arrays, Draws, stack
from bayestpp.inference.mocha.chain import GraphChain
from bayestpp.inference.mocha.exact import ExactChain
from bayestpp.inference.mocha.point import climb
from bayestpp.inference.mocha.schedule import BATCH_SIZE, default_steps, train
from bayestpp.inference.mocha.training import Trainer
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.models.mocha.network import DELAY_SITES
from bayestpp.models.priors import double
from bayestpp.models.truncated import as_array
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.mocha.frozen import freeze
from bayestpp.numerics.mocha.kernels import delayed_mixture
from bayestpp.numerics.mocha.passes import points_for

_WARMUP, _FIRST_DRAWS, _MOST_DRAWS = 40, 250, 1000
_LEVEL_DRAWS, _LEVEL_VALUES = 100, 10_000_000  # The most to keep, for each chain.


def _train(
    model: Mocha,
    events: Events,
    seed: np.random.SeedSequence,
    progress: bool,
    steps: int | None,
    batch_size: int,
    valid: Events | None,
    device: str,
    point: bool = False,
) -> Trainer:
    if not (events.counts.sum() and events.exposure):
        raise ValueError(
            "Mocha needs at least one scored event and some observed time. Give start= and end=."
        )
    if valid is not None and not isinstance(valid, Events):
        raise TypeError(f"valid must be Events, not {type(valid).__name__}.")
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"device={device!r} cannot be used here: {error}") from error
    trainer = Trainer(model, events, np.random.default_rng(seed), point, device)
    steps, valid = (
        steps or default_steps(events, batch_size),
        valid.like(events) if valid is not None else None,
    )
    with tqdm(total=steps, desc="Training", unit="step", disable=not progress) as bar:
        train(trainer, steps, batch_size, valid, bar)
    trainer.linearise(points_for(trainer.timeline, 100_000, 2))
    return trainer


class _Record:
    """A chain's draws, with its levels thinned."""

    def __init__(self, chain: GraphChain, names: list[str], expected_length: int) -> None:
        room = int(np.clip(_LEVEL_VALUES // chain.state.level.size, 2, _LEVEL_DRAWS))
        self.chain, self.names, self.stride = chain, names, -(-expected_length // room)
        self.draws: list[Arrays] = []
        self.levels: list[Arrays] = []

    def extend(self, warmup: int, length: int, tick: Callable[[], object]) -> None:
        for _ in range(warmup * self.chain.adapting):
            self.chain.sweep()
            tick()
        self.chain.adapting = False
        while len(self.draws) < length:
            self.chain.sweep()
            if len(self.draws) % self.stride == 0:
                self.levels.append(self.chain.own_values()[0])
            self.draws.append(sites.posterior_values(self.chain, self.names))
            tick()


def _delays(trainer: Trainer, values: Arrays) -> Floats:
    """Each kernel's mean, stretched as its dynamic weight stretches it along the histories."""
    rates = double(trainer.scales.rates)
    weighed, plain = (trainer.first_order * as_array(trainer.dynamics().mixture)).sum(-1)
    with np.errstate(all="ignore"):
        stretch = weighed[1] / weighed[0] / (plain[1] / plain[0])
    centre, spread, peak = (double(values[name]) for name in DELAY_SITES)
    means = np.empty(centre.shape)
    for draw in np.ndindex(centre.shape[:-2]):
        mixture = delayed_mixture(
            rates, centre[draw] / trainer.scales.unit, spread[draw], peak[draw]
        )
        means[draw] = (mixture @ rates**-2).numpy()
    return means * trainer.scales.unit * np.where((stretch > 0) & (stretch < np.inf), stretch, 1.0)


def _finish(trainer: Trainer, posterior: Arrays, by_sequence: Arrays, stride: int) -> Draws:
    model, shape = trainer.model(), posterior["edge"].shape[:2]
    assert model.network is not None
    posterior["branching"] = posterior["branching"] * posterior["edge"]
    if model.lags:
        posterior |= trainer.guide.delay_draws(trainer.rng, shape)
        posterior["delay"] = _delays(trainer, posterior)
    weights = {
        name: value.detach().cpu().clone() for name, value in trainer.weights.named(True).items()
    }
    network = model.network._replace(weights=weights)
    return Draws(
        posterior=posterior,
        by_sequence=by_sequence,
        kept=np.arange(0, shape[1], stride),
        sample_stats={"edges": posterior["edge"].sum(axis=(2, 3))},
        losses=np.array(trainer.losses),
        model=replace(model, network=network),
    )


def run_svi(
    model: Mocha,
    events: Events,
    seed: np.random.SeedSequence,
    progress: bool,
    *,
    steps: int | None = None,
    batch_size: int = BATCH_SIZE,
    valid: Events | None = None,
    device: str = "cpu",
    draws: int = 400,
) -> Draws:
    """Draw the graph from its conditional law, with the messages at their mean."""
    trainer = _train(model, events, seed, progress, steps, batch_size, valid, device)
    record = _Record(trainer.chain, trainer.names, draws)
    with tqdm(
        total=_WARMUP + draws, desc="Drawing graphs", unit="sweep", disable=not progress
    ) as bar:
        record.extend(_WARMUP, draws, bar.update)
    return _finish(trainer, stack([record.draws]), stack([record.levels]), record.stride)


def run_map(
    model: Mocha,
    events: Events,
    seed: np.random.SeedSequence,
    progress: bool,
    *,
    steps: int | None = None,
    batch_size: int = BATCH_SIZE,
    valid: Events | None = None,
    device: str = "cpu",
) -> Draws:
    """Keep the edges that are likelier than not, and climb to the mode of their strengths."""
    trainer = _train(model, events, seed, progress, steps, batch_size, valid, device, True)
    record = _Record(trainer.chain, trainer.names, _WARMUP)
    record.extend(_WARMUP // 2, _WARMUP, lambda: None)
    point, levels = (
        {name: values.mean(axis=(0, 1)) for name, values in stack([part]).items()}
        for part in (record.draws, record.levels)
    )
    point["edge"] = (point["edge"] > 0.5).astype(np.int8)
    point |= climb(trainer, point | levels)
    return _finish(trainer, stack([[point]]), stack([[levels]]), 1)


def run_mcmc(
    model: Mocha,
    events: Events,
    seed: np.random.SeedSequence,
    progress: bool,
    *,
    steps: int | None = None,
    batch_size: int = BATCH_SIZE,
    valid: Events | None = None,
    device: str = "cpu",
    chains: int = 4,
    warmup: int = 100,
    draws: int | None = None,
) -> Draws:
    """Sample the graph exactly, given the networks. Without ``draws``, until it has converged."""
    trainer = _train(model, events, seed, progress, steps, batch_size, valid, device)
    trainer.weights.move_to("cpu")
    sampling = trainer.sampling(points_for(trainer.timeline, 100_000, 8))
    frozen, records = freeze(trainer.dynamics(), trainer.timeline, sampling), []
    for own in seed.spawn(chains):
        chain = ExactChain(
            model, trainer.chain, frozen, trainer.effects, np.random.default_rng(own)
        )
        records.append(_Record(chain, trainer.names, draws or _MOST_DRAWS // 2))
    length = draws or _FIRST_DRAWS
    with tqdm(desc="Sampling", unit="sweep", disable=not progress) as bar:
        while True:
            bar.total = chains * (warmup + length)
            for record in records:
                record.extend(warmup, length, bar.update)
            posterior = stack([record.draws for record in records])
            posterior["branching"] *= posterior["edge"]
            convergence = check_convergence(posterior, events.types)
            if draws or convergence.converged or length >= _MOST_DRAWS:
                break
            length += _FIRST_DRAWS
    levels = stack([record.levels for record in records])
    return replace(_finish(trainer, posterior, levels, records[0].stride), convergence=convergence)
