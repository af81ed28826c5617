"""What every engine is given besides the model: its seed, its workers, and where it may stop."""

import os
import time
from concurrent.futures import Executor
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from bayestpp.inference.carried import capture, restore
from bayestpp.inference.checkpoint import Checkpoint, Identity, describe
from bayestpp.inference.interrupts import Interrupts
from bayestpp.inference.ranks import Ranks

_LEAST_SECONDS, _WORK_PER_WRITE = 5.0, 40


class Run:
    """One call of an engine.

    The engine hands its changing objects to `keep`, and calls `pause` whenever they are whole.
    """

    _checkpoint: Checkpoint
    """On the leader, after `resume`."""

    def __init__(
        self,
        seed: int | None = None,
        progress: bool = False,
        executor: Executor | None = None,
        ranks: Ranks | None = None,
    ) -> None:
        self.ranks, self.executor = ranks or Ranks(), executor
        self.seed = self.ranks.lead(lambda: np.random.SeedSequence(seed))
        self.progress = progress and not self.ranks.rank
        # A rank that stopped in mid-step would leave the others waiting.
        self.interrupts = Interrupts(patient=self.ranks.size > 1)
        self.interrupted = self._paused = False
        self._kept: dict[str, Any] = {}
        self._saved: dict[str, Any] = {}
        self._next_write = np.inf

    def resume(self, path: str | os.PathLike, settings: Identity, data: Any) -> None:
        """Take up the checkpoint at ``path`` if there is one, and write there from now on."""
        shares = self.ranks.gather(describe(data))
        states: list[dict] = []

        def read() -> Any:
            identity = settings | {"ranks": describe(len(shares)), "data": describe(shares)}
            self._checkpoint = Checkpoint(path, identity)
            entropy, saved = self._checkpoint.read() or (self.seed.entropy, [{}] * len(shares))
            states.extend(saved)
            return entropy

        self.seed = np.random.SeedSequence(self.ranks.lead(read))
        self._saved = dict(self.ranks.deal(states))
        self._next_write = 0.0

    def alone(self) -> Run:
        """The run for work that the leader does by itself. With other ranks waiting, it goes on."""
        return self if self.ranks.size == 1 else Run(progress=self.progress)

    def keep[Kept](self, name: str, value: Kept) -> Kept:
        """Put an object in the checkpoints, after giving it any state that was saved for it."""
        self._kept[name] = value
        return restore(value, self._saved.pop(name)) if name in self._saved else value

    @property
    def wants_pause(self) -> bool:
        """Whether `pause` has something to do."""
        return self.interrupts.asked or self._is_due()

    def pause(self) -> None:
        """Write the checkpoint if it is due. After Ctrl-C, write it and raise."""
        stop, due = self.ranks.total([self.interrupts.asked + 0, self._is_due() + 0])
        if stop:
            self.interrupts.answer()
        if (stop or due) and self._kept and self._next_write < np.inf:
            self._write()
        if stop:
            self._paused = True
            raise KeyboardInterrupt

    @property
    def in_step(self) -> bool:
        """Whether, after an interrupt, all ranks are at the same place."""
        return self._paused or self.ranks.size == 1

    def check(self) -> None:
        """Raise after Ctrl-C, at a place where there is nothing to save."""
        if self.interrupts.asked and self.ranks.size == 1:
            raise KeyboardInterrupt

    def wind_up(self) -> None:
        """Say that the engine has caught an interrupt, and will return what it has."""
        self.interrupts.answer()
        self.interrupted = True

    def bar(self, name: str, unit: str, total: int | None = None, done: int = 0) -> tqdm:
        """A progress bar, if one is wanted."""
        return tqdm(desc=name, unit=unit, total=total, initial=done, disable=not self.progress)

    def _is_due(self) -> bool:
        return bool(self._kept) and time.monotonic() >= self._next_write

    def _write(self) -> None:
        began = time.monotonic()
        own = self._saved | {name: capture(value) for name, value in self._kept.items()}
        states = self.ranks.gather(own)
        self.ranks.lead(lambda: self._checkpoint.write((self.seed.entropy, states)))
        now = time.monotonic()
        self._next_write = now + max(_LEAST_SECONDS, _WORK_PER_WRITE * (now - began))
