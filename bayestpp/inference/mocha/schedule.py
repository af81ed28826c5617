"""The order of MOCHA's training: rounds of steps, and what happens between them."""

import numpy as np
from tqdm.auto import tqdm

from bayestpp.data import Events
from bayestpp.inference.draws import Arrays
from bayestpp.inference.mocha.attention import settle_attention
from bayestpp.inference.mocha.parsimony import drop_unsupported
from bayestpp.inference.mocha.rescan import rescan
from bayestpp.inference.mocha.scores import held_out_score
from bayestpp.inference.mocha.training import Snapshot, Trainer
from bayestpp.inference.run import Run
from bayestpp.numerics.compiled import Ints
from bayestpp.numerics.mocha.passes import points_for
from bayestpp.numerics.mocha.timeline import piece_sizes

BATCH_SIZE = 1536
_ROUNDS = 10
_FIRST_SCALES, _FIRST_FLIPS = 1, 2  # The rounds from which prior scales and gates are learned.
_SETTLING = (4, 6)  # The rounds before which each route of attention is pruned.
_RESCANS = (2, 5)  # The rounds after which absent edges are looked at again.
_PATIENCE, _HURRY, _LEAST_GAIN = 2, 4, 2e-4
_EPOCHS, _LEAST_STEPS, _MOST_STEPS = 45, 300, 4000


def default_steps(events: int, batch_size: int) -> int:
    """Enough for some dozens of epochs, within bounds."""
    return int(np.clip(_EPOCHS * events / batch_size, _LEAST_STEPS, _MOST_STEPS))


class Schedule:
    """Trains for ``steps``, or until the score of ``valid`` has stopped rising.

    It then returns to the best weights, and hurries through any rounds that the graph still needs.
    """

    CARRIED = (
        *("trainer", "_turn", "_done", "_stride", "_batches"),
        *("_best", "_best_score", "_record", "_stale"),
    )

    def __init__(self, trainer: Trainer, steps: int, batch_size: int, valid: Events | None) -> None:
        self.trainer, self._steps, self._valid = trainer, steps, valid
        sizes = piece_sizes(trainer.timeline)
        self._pieces = len(sizes)
        per_epoch = round(trainer.ranks.total(sizes.sum()) / batch_size)
        self._per_epoch = int(np.clip(per_epoch, 1, len(sizes)))
        self._batches: list[Ints] = []  # The rest of this epoch's, last first.
        self._turn, self._done, self._stride = -1, 0, 1
        self._best: Snapshot | None = None
        self._best_score, self._record, self._stale = -np.inf, -np.inf, 0

    def train(self, run: Run) -> None:
        """Go on from wherever it is, and end with the chain ready to draw."""
        # Freeing a large block once stops glibc from handing a step's memory back after every step.
        np.empty(30_000_000, np.uint8)
        trainer, steps = self.trainer, self._steps
        bounds = np.linspace(0, steps, _ROUNDS + 1).astype(int)
        if self._turn < 0:
            self._begin()
        with run.bar("Training", "step", steps, len(trainer.losses)) as bar:
            while self._turn < _ROUNDS:
                first, end = bounds[self._turn : self._turn + 2]
                for step in range(first, end, self._stride)[self._done :]:
                    self._done += 1
                    pace = min((step + 1) / 20, (1.02 - step / steps) / 0.6, 1.0)
                    memory = min(self._done, max(steps / 25, 1))
                    trainer.step(*self._minibatch(), pace, memory, self._turn >= _FIRST_SCALES)
                    bar.update()
                    run.pause()
                self._end_round(bar)

    def _minibatch(self) -> tuple[Ints, float]:
        """Random pieces, and the scale that makes their sum unbiased."""
        if not self._batches:
            order = self.trainer.rng.permutation(self._pieces)
            self._batches = np.array_split(order, self._per_epoch)[::-1]
        pieces = self._batches.pop()
        return pieces, self._pieces / len(pieces)

    def _begin(self) -> None:
        trainer = self.trainer
        trainer.refresh(flips=False, sweeps=18)
        # A peaked kernel that starts far from its delay might never reach it.
        if trainer.model().lags and rescan(trainer, trainer.allowed):
            trainer.refresh(flips=False)
        self._turn = 0

    def _end_round(self, bar: tqdm) -> None:
        trainer, turn = self.trainer, self._turn
        draw = trainer.refresh(flips=turn + 1 >= _FIRST_FLIPS)
        if turn in _RESCANS and rescan(trainer, trainer.guide.probability < 0.5):
            draw = trainer.refresh(flips=True)
        self._turn, self._done = turn + 1, 0
        if self._valid is not None and self._goes_back(self._valid, draw, bar):
            self._stride = _HURRY
            if turn >= _SETTLING[-1]:
                self._turn = _ROUNDS
        if self._turn == _SETTLING[-1]:
            drop_unsupported(trainer)
        if self._turn in _SETTLING:
            settle_attention(trainer, _SETTLING.index(self._turn))
            self._best, self._best_score, self._stale = None, -np.inf, 0  # No way back past this.
        if self._turn == _ROUNDS:
            trainer.linearise(points_for(trainer.timeline, 100_000, 2))

    def _goes_back(self, valid: Events, draw: Arrays, bar: tqdm) -> bool:
        """Score the held-out events, and return to the best weights if that has stopped rising."""
        trainer, count = self.trainer, int(valid.counts.sum())
        score = held_out_score(trainer.model(), trainer.dynamics(), draw, valid)
        score = float(trainer.ranks.total(score * count) / max(trainer.ranks.total(count), 1))
        bar.set_postfix(valid=score)
        self._stale = 0 if score > self._record + _LEAST_GAIN else self._stale + 1
        self._record = max(self._record, score)
        if score > self._best_score:
            self._best, self._best_score = trainer.snapshot(), score
        worse = self._turn == _ROUNDS and score < self._best_score
        if not (self._best and (self._stale >= _PATIENCE or worse)):
            return False
        trainer.restore(self._best)
        return True
