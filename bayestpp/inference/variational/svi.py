"""The variational engines: train a guide, then draw from it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyro
import torch

from bayestpp.data import Events
from bayestpp.inference.draws import (
    Arrays,
    Draws,
    complete,
    each_draw,
    spaced,
    stack,
    with_sequence_lags,
)
from bayestpp.inference.lag_posterior import follow_draws
from bayestpp.inference.run import Run
from bayestpp.inference.threads import one_thread
from bayestpp.inference.variational.encoders import Encoder
from bayestpp.inference.variational.guide import HawkesGuide
from bayestpp.inference.variational.shared_guide import SharedGuide
from bayestpp.inference.variational.training import Training
from bayestpp.inference.variational.transformer import EMBEDDINGS
from bayestpp.models.delayed_hawkes import DelayedHawkes

_SEQUENCE_DRAWS, _HURRIED_DRAWS = 50, 100


def run_svi(
    model: DelayedHawkes,
    events: Events,
    run: Run,
    *,
    beta: float = 1.0,
    anneal: int = 0,
    steps: int | None = None,
    batch_size: int | None = None,
    draws: int | None = 1000,
    valid: Events | None = None,
    guide: str = "grid",
    device: str | torch.device = "cpu",
    **encoding: Any,
) -> Draws:
    """Variational inference. Without ``steps``, it stops once the guide has settled.

    Without ``draws``, the result is the guide's centre.
    """
    if not (isinstance(beta, int | float) and 0 < beta < math.inf):
        raise ValueError(f"beta must be a positive number; got {beta!r}.")
    if valid is not None and not isinstance(valid, Events):
        raise ValueError(f"valid must be Events; got {type(valid).__name__}.")
    valid = None if valid is None else valid.like(events)
    rng, ranks = np.random.default_rng(run.seed), run.ranks
    settings = {"family": guide, "batch_size": batch_size, "device": device, **encoding}
    with (
        one_thread(not encoding),
        torch.random.fork_rng(devices=[]),
        pyro.get_param_store().scope(),
    ):
        torch.default_generator.manual_seed(int(rng.integers(2**62)))
        trained = (
            HawkesGuide(model, events, seed=run.seed, **settings)
            if ranks.size == 1
            else SharedGuide(model, events, run, **settings)
        )
        training = run.keep("svi", Training(trained, events, ranks, beta, anneal, steps, valid))
        try:
            _train(training, run, steps)
            population = ranks.lead(lambda: trained.sample_population(draws))
        except KeyboardInterrupt:
            if not (training.losses and run.in_step):
                raise
            run.wind_up()
            population = ranks.lead(
                lambda: trained.sample_population(draws and min(draws, _HURRIED_DRAWS))
            )
    result = Draws(
        posterior=complete(stack([population]), model),
        losses=np.array(training.losses),
        settled=training.settled or draws is None,
        encoder=trained.lags if isinstance(trained.lags, Encoder) else None,
    )
    if run.interrupted:
        return result
    kept = spaced(len(population), _SEQUENCE_DRAWS)
    try:
        by_sequence = _draw_sequences(model, events, result.posterior, kept, rng, run)
    except KeyboardInterrupt:
        run.wind_up()
        return result
    return replace(result, by_sequence=by_sequence, kept=kept)


def run_amortized(
    model: DelayedHawkes,
    events: Events,
    run: Run,
    *,
    encoder: str = "gaps",
    refine: bool = True,
    embeddings: Sequence[str] = EMBEDDINGS,
    **options: Any,
) -> Draws:
    """`run_svi`, with an encoder as the guide for the sequences' lags."""
    options |= {"encoder": encoder, "refine": refine, "embeddings": embeddings}
    return run_svi(model, events, run, **options)


def _train(training: Training, run: Run, steps: int | None) -> None:
    with run.bar("Training", "step", steps, len(training.losses)) as bar:
        while True:
            training.step()
            bar.set_postfix(loss=f"{training.recent_loss():.6g}", refresh=False)
            bar.update()
            if training.finished:
                return
            run.pause()


def _draw_sequences(
    model: DelayedHawkes,
    events: Events,
    posterior: Arrays,
    kept: np.ndarray,
    rng: np.random.Generator,
    run: Run,
) -> Arrays:
    """Each sequence's own variables, at the ``kept`` draws."""
    levels, lags = [], []
    for chain, _ in follow_draws(model, events, list(each_draw(posterior, len(kept))), rng):
        run.check()
        own_levels, own_lags = chain.own_values()
        levels.append(own_levels)
        lags.append(own_lags)
    return with_sequence_lags(stack([levels]), [lags], posterior, kept, model, events, rng)
