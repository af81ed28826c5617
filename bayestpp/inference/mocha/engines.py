"""MOCHA's engines. Each trains the networks, and then infers the graph given them."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from bayestpp.data import Events
from bayestpp.inference import sites
from bayestpp.inference.carried import Marks
from bayestpp.inference.crew import Crew
from bayestpp.inference.diagnostics import Convergence, check_convergence
from bayestpp.inference.draws import Arrays, Draws, stack
from bayestpp.inference.mocha.chain import GraphChain
from bayestpp.inference.mocha.exact import ExactChain
from bayestpp.inference.mocha.point import climb
from bayestpp.inference.mocha.schedule import BATCH_SIZE, Schedule, default_steps
from bayestpp.inference.mocha.training import Trainer
from bayestpp.inference.recorder import Recorded, Recorder, collect, common_length
from bayestpp.inference.run import Run
from bayestpp.models.mocha.mocha import Mocha
from bayestpp.models.mocha.network import DELAY_SITES
from bayestpp.models.priors import double
from bayestpp.models.truncated import as_array
from bayestpp.numerics.compiled import Floats
from bayestpp.numerics.mocha.frozen import freeze
from bayestpp.numerics.mocha.kernels import delayed_mixture
from bayestpp.numerics.mocha.passes import points_for

_WARMUP, _FIRST_DRAWS, _MOST_DRAWS = 40, 250, 1000
_LEVEL_DRAWS = 100  # The most to keep, for each chain.


def plan_training(
    model: Mocha,
    events: Events,
    run: Run,
    point: bool = False,
    *,
    steps: int | None = None,
    batch_size: int = BATCH_SIZE,
    valid: Events | None = None,
    device: str = "cpu",
) -> Schedule:
    """The training that every engine begins with, at its start or where a checkpoint left it."""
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
    trainer = Trainer(model, events, np.random.default_rng(run.seed), point, device, run.ranks)
    steps = steps or default_steps(run.ranks.total(len(events)), batch_size)
    valid = valid.like(events) if valid is not None else None
    return run.keep("training", Schedule(trainer, steps, batch_size, valid))


def _record(trainer: Trainer, chains: list[GraphChain], run: Run) -> list[Recorder]:
    return [
        run.keep(f"chain {index}", Recorder(chain, trainer.names, most=_LEVEL_DRAWS))
        for index, chain in enumerate(chains)
    ]


def _extend(crew: Crew, recorders: list[Recorder], warmup: int, length: int) -> None:
    crew.plan(recorders, warmup + length)
    crew.advance(recorders, warmup)
    for recorder in recorders:
        recorder.chain.adapting = False
    crew.advance(recorders, warmup + length)


def _draw_graphs(trainer: Trainer, run: Run, warmup: int, draws: int) -> Recorded:
    """Run the trainer's own chain, until it has the draws or is interrupted after some."""
    recorders = _record(trainer, [trainer.whole.chain], run)
    try:
        with Crew(run, name="Drawing graphs") as crew:
            _extend(crew, recorders, warmup, draws)
    except KeyboardInterrupt:
        if not common_length(recorders):
            raise
        run.wind_up()
    return collect(recorders)


def _draw_guide(trainer: Trainer, draws: int) -> Arrays:
    """Draws of the guide, with all that it leaves to the chain at the chain's position."""
    guide, rng = trainer.guide, trainer.rng
    posterior = stack([[sites.posterior_values(trainer.chain, trainer.names)] * draws])
    edge = rng.random(posterior["edge"].shape) < guide.probability
    drawn = guide.sample(rng, (1, draws), ("baseline", "branching"))
    return posterior | drawn | {"edge": edge.astype(np.int8)}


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


def _finish(trainer: Trainer, posterior: Arrays, **more: Any) -> Draws:
    model, shape = trainer.model(), posterior["edge"].shape[:2]
    assert model.network is not None
    posterior["branching"] = posterior["branching"] * posterior["edge"]
    if model.lags:
        posterior |= trainer.guide.sample(trainer.rng, shape, DELAY_SITES)
        posterior["delay"] = _delays(trainer, posterior)
    posterior = trainer.ranks.lead(lambda: posterior)
    weights = {
        name: value.detach().cpu().clone() for name, value in trainer.weights.named(True).items()
    }
    return Draws(
        posterior=posterior,
        sample_stats={"edges": posterior["edge"].sum(axis=(2, 3))},
        losses=np.array(trainer.losses),
        model=replace(model, network=model.network._replace(weights=weights)),
        **more,
    )


def run_svi(model: Mocha, events: Events, run: Run, *, draws: int = 400, **training: Any) -> Draws:
    """Draw the graph from its conditional law, with the messages at their mean."""
    schedule = plan_training(model, events, run, **training)
    trainer, levels = schedule.trainer, {}

    def draw() -> Recorded:
        drawn = _draw_graphs(trainer, run.alone(), _WARMUP, draws)
        levels.update(drawn.levels)
        return drawn._replace(levels=dict.fromkeys(levels, np.empty(0)), lags=[])

    try:
        schedule.train(run)
        drawn = run.ranks.lead(draw)
    except KeyboardInterrupt:
        if not (trainer.losses and run.in_step):
            raise
        run.wind_up()
        return _finish(trainer, _draw_guide(trainer, draws))
    own = {name: trainer.whole.deal(levels.get(name), 2) for name in drawn.levels}
    return _finish(trainer, drawn.posterior, by_sequence=own, kept=drawn.kept)


def run_map(model: Mocha, events: Events, run: Run, **training: Any) -> Draws:
    """Keep the edges that are likelier than not, and climb to the mode of their strengths."""
    schedule = plan_training(model, events, run, True, **training)
    schedule.train(run)
    trainer = schedule.trainer
    drawn = _draw_graphs(trainer, run, _WARMUP // 2, _WARMUP)
    point, levels = (
        {name: values.mean(axis=(0, 1)) for name, values in part.items()}
        for part in (drawn.posterior, drawn.levels)
    )
    point["edge"] = (point["edge"] > 0.5).astype(np.int8)
    if not run.interrupted:
        point |= climb(trainer, point | levels)
    return _finish(trainer, stack([[point]]), by_sequence=stack([[levels]]))


def run_mcmc(
    model: Mocha,
    events: Events,
    run: Run,
    *,
    chains: int = 4,
    warmup: int = 100,
    draws: int | None = None,
    **training: Any,
) -> Draws:
    """Sample the graph exactly, given the networks. Without ``draws``, until it has converged."""
    schedule = plan_training(model, events, run, **training)
    schedule.train(run)
    trainer = schedule.trainer
    trainer.weights.move_to("cpu")
    # A copy of the generator, so that a resumed fit integrates at the same points.
    sampling = copy.deepcopy(trainer.sampling(points_for(trainer.timeline, 100_000, 8)))
    frozen = freeze(trainer.dynamics(), trainer.timeline, sampling)
    rngs = map(np.random.default_rng, run.seed.spawn(chains))
    recorders = _record(
        trainer,
        [ExactChain(model, trainer.chain, frozen, trainer.effects, rng) for rng in rngs],
        run,
    )

    def diagnose() -> tuple[Recorded, Convergence]:
        drawn = collect(recorders)
        drawn.posterior["branching"] *= drawn.posterior["edge"]
        return drawn, check_convergence(drawn.posterior, events.types)

    marks = run.keep("marks", Marks(length=draws or _FIRST_DRAWS))
    try:
        with Crew(run) as crew:
            while True:
                _extend(crew, recorders, warmup, marks.length)
                drawn, convergence = diagnose()
                if draws or convergence.converged or marks.length >= _MOST_DRAWS:
                    break
                marks.length += _FIRST_DRAWS
    except KeyboardInterrupt:
        if not common_length(recorders):
            raise
        run.wind_up()
        drawn, convergence = diagnose()
    run.interrupts.answer()
    return _finish(
        trainer, drawn.posterior, by_sequence=drawn.levels, kept=drawn.kept, convergence=convergence
    )
