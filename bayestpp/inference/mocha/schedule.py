"""The order of MOCHA's training: rounds of steps, and what happens between them."""

from collections.abc import Iterator

import numpy as np
from tqdm.auto import tqdm

from bayestpp.data import Events
from bayestpp.inference.mocha.attention import settle_attention
from bayestpp.inference.mocha.rescan import rescan
from bayestpp.inference.mocha.scores import held_out_score
from bayestpp.inference.mocha.training import Trainer
from bayestpp.numerics.compiled import Ints
from bayestpp.numerics.mocha.timeline import Timeline, piece_sizes

BATCH_SIZE = 1536
_ROUNDS = 10
_FIRST_SCALES, _FIRST_FLIPS = 1, 2  # The rounds from which prior scales and gates are learned.
_SETTLING = (4, 6)  # The rounds before which each route of attention is pruned.
_RESCANS = (2, 5)  # The rounds after which absent edges are looked at again.
_PATIENCE, _HURRY, _LEAST_GAIN = 2, 4, 2e-4
_EPOCHS, _LEAST_STEPS, _MOST_STEPS = 45, 300, 4000


def default_steps(events: Events, batch_size: int) -> int:
    """Enough for some dozens of epochs, within bounds."""
    return int(np.clip(_EPOCHS * len(events) / batch_size, _LEAST_STEPS, _MOST_STEPS))


def minibatches(
    rng: np.random.Generator, timeline: Timeline, size: int
) -> Iterator[tuple[Ints, float]]:
    """Random pieces without end, and the scale that makes their sum unbiased."""
    sizes = piece_sizes(timeline)
    count = int(np.clip(round(sizes.sum() / size), 1, len(sizes)))
    while True:
        for pieces in np.array_split(rng.permutation(len(sizes)), count):
            yield pieces, len(sizes) / len(pieces)


def train(trainer: Trainer, steps: int, batch_size: int, valid: Events | None, bar: tqdm) -> None:
    """Train for ``steps``, or until the score of ``valid`` has stopped rising.

    It then returns to the best weights, and hurries through any rounds that the graph still needs.
    """
    # Freeing a large block once stops glibc from handing a step's memory back after every step.
    np.empty(30_000_000, np.uint8)
    batches = minibatches(trainer.rng, trainer.timeline, batch_size)
    bounds = np.linspace(0, steps, _ROUNDS + 1).astype(int)
    trainer.refresh(flips=False, sweeps=18)
    # A peaked kernel that starts far from its delay might never reach it.
    if trainer.model().lags and rescan(trainer, trainer.allowed):
        trainer.refresh(flips=False)
    best, best_score, record, stale, stride = None, -np.inf, -np.inf, 0, 1
    for turn in range(_ROUNDS):
        if turn in _SETTLING:
            settle_attention(trainer, _SETTLING.index(turn))
            best, best_score, stale = None, -np.inf, 0  # There is no way back past this.
        for done, step in enumerate(range(bounds[turn], bounds[turn + 1], stride)):
            pace = min((step + 1) / 20, (1.02 - step / steps) / 0.6, 1.0)
            memory = min(done + 1, max(steps / 25, 1))
            trainer.step(*next(batches), pace, memory, turn >= _FIRST_SCALES)
            bar.update()
        draw = trainer.refresh(flips=turn + 1 >= _FIRST_FLIPS)
        if turn in _RESCANS and rescan(trainer, trainer.guide.probability < 0.5):
            draw = trainer.refresh(flips=True)
        if valid is None:
            continue
        score = held_out_score(trainer.model(), trainer.dynamics(), draw, valid)
        bar.set_postfix(valid=score)
        stale, record = 0 if score > record + _LEAST_GAIN else stale + 1, max(record, score)
        if score > best_score:
            best, best_score = trainer.snapshot(), score
        if best and (stale >= _PATIENCE or (turn + 1 == _ROUNDS and score < best_score)):
            trainer.restore(best)
            if turn >= _SETTLING[-1]:
                return
            stride = _HURRY
