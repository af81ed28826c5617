"""Train a guide with Pyro's SVI until it stops moving, then draw from it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer import SVI
from tqdm.auto import tqdm

from bayestpp.data import Events
from bayestpp.inference.draws import Draws, complete, each_draw, spaced, stack, with_sequence_lags
from bayestpp.inference.lag_posterior import follow_draws
from bayestpp.inference.scores import predictive_scores
from bayestpp.inference.variational.elbo import ProfileELBO
from bayestpp.inference.variational.encoders import Encoder
from bayestpp.inference.variational.guide import HawkesGuide
from bayestpp.inference.variational.transformer import EMBEDDINGS
from bayestpp.models.delayed_hawkes import DelayedHawkes

MOST_STEPS = 5000
_WINDOW = 150  # Steps over which parameters are averaged.
_RATES = {"population": 0.06, "table": 0.05, "network": 0.01}
# Between windows: the root mean square change of the means, in deviations, and of log deviations.
_MEAN_TOLERANCE, _SPREAD_TOLERANCE = 0.25, 0.08
_PATIENCE = 2
_SEQUENCE_DRAWS = 50


def run_svi(
    model: DelayedHawkes,
    events: Events,
    seed: np.random.SeedSequence,
    progress: bool,
    *,
    beta: float = 1.0,
    anneal: int = 0,
    steps: int | None = None,
    batch_size: int | None = None,
    draws: int = 1000,
    valid: Events | None = None,
    guide: str = "grid",
    device: str | torch.device = "cpu",
) -> Draws:
    """Variational inference. Without ``steps``, it stops once the guide has settled."""
    settings: dict[str, Any] = {"family": guide, "batch_size": batch_size, "device": device}
    return _run(model, events, seed, progress, settings, beta, anneal, steps, draws, valid)


def run_amortized(
    model: DelayedHawkes,
    events: Events,
    seed: np.random.SeedSequence,
    progress: bool,
    *,
    beta: float = 1.0,
    anneal: int = 0,
    steps: int | None = None,
    batch_size: int | None = None,
    draws: int = 1000,
    valid: Events | None = None,
    guide: str = "grid",
    device: str | torch.device = "cpu",
    encoder: str = "gaps",
    refine: bool = True,
    embeddings: Sequence[str] = EMBEDDINGS,
) -> Draws:
    """`run_svi`, with an encoder as the guide for the sequences' lags."""
    settings: dict[str, Any] = {"family": guide, "batch_size": batch_size, "device": device}
    settings |= {"encoder": encoder, "refine": refine, "embeddings": embeddings}
    return _run(model, events, seed, progress, settings, beta, anneal, steps, draws, valid)


def run_centre(
    model: DelayedHawkes, events: Events, seed: np.random.SeedSequence, progress: bool, steps: int
) -> Draws:
    """The centre of a briefly trained guide, as a point estimate."""
    return _run(model, events, seed, progress, {}, 1.0, 0, steps, None, None)


def _run(
    model: DelayedHawkes,
    events: Events,
    seed: np.random.SeedSequence,
    progress: bool,
    settings: dict[str, Any],
    beta: float,
    anneal: int,
    steps: int | None,
    draws: int | None,
    valid: Events | None,
) -> Draws:
    if not (isinstance(beta, int | float) and 0 < beta < math.inf):
        raise ValueError(f"beta must be a positive number; got {beta!r}.")
    if valid is not None and not isinstance(valid, Events):
        raise ValueError(f"valid must be Events; got {type(valid).__name__}.")
    valid = None if valid is None else valid.like(events)
    rng = np.random.default_rng(seed)
    with torch.random.fork_rng(devices=[]), pyro.get_param_store().scope():
        torch.default_generator.manual_seed(int(rng.integers(2**62)))
        guide = HawkesGuide(model, events, seed=seed, **settings)
        losses, settled = _train(guide, events, beta, anneal, steps, valid, progress)
        posterior = complete(stack([guide.sample_population(draws)]), model)
    kept, levels, lags = spaced(draws or 1, _SEQUENCE_DRAWS), [], []
    for chain, _ in follow_draws(model, events, list(each_draw(posterior, _SEQUENCE_DRAWS)), rng):
        own_levels, own_lags = chain.own_values()
        levels.append(own_levels)
        lags.append(own_lags)
    return Draws(
        posterior=posterior,
        by_sequence=with_sequence_lags(
            stack([levels]), [lags], posterior, kept, model, events, rng
        ),
        kept=kept,
        losses=np.array(losses),
        settled=settled or draws is None,
        encoder=guide.lags if isinstance(guide.lags, Encoder) else None,
    )


def _train(
    guide: HawkesGuide,
    events: Events,
    beta: float,
    anneal: int,
    steps: int | None,
    valid: Events | None,
    progress: bool,
) -> tuple[list[float], bool]:
    """Returns the losses, and whether training came to rest."""
    elbo, optimiser = ProfileELBO(beta), _optimiser()
    svi, population = SVI(guide.model, guide, optimiser, elbo), guide.population
    losses: list[float] = []
    averages: list[torch.Tensor] = []
    scores, settled, before = [], False, None
    with tqdm(total=steps, desc="Training", unit="step", disable=not progress) as bar:
        for window in _windows(steps or MOST_STEPS + anneal):
            total = torch.zeros_like(torch.nn.utils.parameters_to_vector(population.parameters()))
            for step in window:
                elbo.beta = beta * min(0.1 + 0.9 * step / anneal, 1) if anneal else beta
                losses.append(svi.step(events))
                optimiser.step()
                total += torch.nn.utils.parameters_to_vector(population.parameters()).detach()
                bar.update()
            averages.append(total / len(window))
            _load(population, averages[-1])
            guide.settle_encoder()
            now = population.standardised()
            settled = (
                before is not None
                and window.start >= anneal + 2 * _WINDOW
                and _has_settled(before, now)
            )
            before = now
            bar.set_postfix(loss=f"{np.mean(losses[window.start :]):.6g}")
            if valid is not None and window.start >= anneal:
                centre = complete(stack([guide.sample_population()]), guide.model)
                scores.append(predictive_scores(guide.model, valid, centre, 1).sum())
                if len(scores) - 1 - np.argmax(scores) >= _PATIENCE:
                    _load(population, averages[np.argmax(scores) - len(scores)])
                    return losses, True
            if settled and not steps:
                break
    if settled:
        _load(population, (averages[-1] + averages[-2]) / 2)
    return losses, settled


def _optimiser() -> Any:
    def settings(name: str) -> dict[str, Any]:
        kind = (
            "population"
            if ".population." in name
            else "table"
            if name.endswith(".table")
            else "network"
        )
        return {"lr": _RATES[kind], "betas": (0.9, 0.99)}

    schedule = {
        "optimizer": torch.optim.Adam,
        "optim_args": settings,
        "lr_lambda": lambda step: 1 / (1 + step / _WINDOW),
    }
    return pyro.optim.PyroLRScheduler(torch.optim.lr_scheduler.LambdaLR, schedule)


def _windows(steps: int) -> Iterator[range]:
    """Windows of steps, of which the first takes the remainder."""
    ends = range(steps % _WINDOW or _WINDOW, steps + 1, _WINDOW)
    return (range(max(end - _WINDOW, 0), end) for end in ends)


def _load(module: torch.nn.Module, vector: torch.Tensor) -> None:
    torch.nn.utils.vector_to_parameters(vector.clone(), module.parameters())


def _has_settled(
    before: tuple[torch.Tensor, torch.Tensor], now: tuple[torch.Tensor, torch.Tensor]
) -> bool:
    shift = (now[0] - before[0]) / now[1]
    watched = shift.isfinite()
    changes = shift[watched], (now[1] / before[1]).log()[watched]
    return not any(
        change.square().mean().sqrt() > limit
        for change, limit in zip(changes, (_MEAN_TOLERANCE, _SPREAD_TOLERANCE), strict=True)
    )
