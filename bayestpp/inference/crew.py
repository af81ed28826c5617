"""Run chains side by side: in place on threads, or as tasks on the caller's executor."""

import math
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, Self

from bayestpp.inference.carried import capture, restore
from bayestpp.inference.interrupts import stoppable
from bayestpp.inference.recorder import Recorder
from bayestpp.inference.run import Run

# Seconds: between looks for Ctrl-C, of a chain's turn on a thread, and of its shortest task.
_POLL, _TURN, _TASK = 0.1, 0.2, 1.0
_WORK_PER_TRANSFER = 10


class Crew:
    """The workers of one run. How the sweeps are divided among tasks does not change the draws."""

    def __init__(self, run: Run | None = None, threads: int = 1, name: str = "Sampling") -> None:
        self.run, self._threads = run or Run(), threads
        self.remote = self.run.executor is not None
        self._executor = self.run.executor or ThreadPoolExecutor(threads)
        self._stop = threading.Event()
        self._pending: dict[Future, Any] = {}
        self._sweeps, self._transfer = 1, math.inf
        self._bar = self.run.bar(name, "sweep")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._stop.set()
        if error is not None:
            self.run.interrupts.answer()
        for future in self._pending:
            future.cancel()
        if not self.remote:
            self._executor.shutdown(wait=False)
            wait([future for future in self._pending if future.running()], 3 * _POLL)
        self._bar.close()

    def plan(self, recorders: Sequence[Recorder], sweeps: int) -> None:
        """Tell the progress bar how far each chain is to go."""
        self._bar.total = len(recorders) * sweeps
        self._bar.n = sum(recorder.chain.sweeps for recorder in recorders)

    def map(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """The tasks' results, in order."""
        self._pending = {self._submit(task): index for index, task in enumerate(tasks)}
        results: dict[int, Any] = {}
        while self._pending:
            self.run.check()
            results |= dict(self._finished())
        return [results[index] for index in range(len(tasks))]

    def share(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Run tasks that write to this process's memory, on its threads if it has several."""
        if self._threads > 1 and not self.remote:
            self.map(tasks)
            return
        for task in tasks:
            task()

    def apply(self, change: Callable[[Any], None], chains: Sequence[Any]) -> None:
        """Let a function change each chain."""
        states = self.map([partial(_changed, change, chain) for chain in chains])
        for chain, state in zip(chains, states, strict=True) if self.remote else ():
            restore(chain, state)

    def advance(self, recorders: Sequence[Recorder], sweeps: int) -> None:
        """Run each chain up to a number of sweeps. They take turns, so none falls far behind."""
        waiting = deque(recorder for recorder in recorders if recorder.chain.sweeps < sweeps)
        while waiting or self._pending:
            while waiting and (self.remote or len(self._pending) < self._threads):
                if self._pending and not self.remote and self.run.wants_pause:
                    break
                recorder = waiting.popleft()
                count = min(self._sweeps, sweeps - recorder.chain.sweeps)
                sent = recorder.sequel() if self.remote else recorder
                future = self._submit(partial(_sweep, sent, count, self.remote))
                self._pending[future] = recorder, count, time.monotonic()
            for (recorder, count, began), (report, seconds) in self._finished():
                if self.remote:
                    recorder.absorb(report)
                self._pace(seconds / count, time.monotonic() - began - seconds)
                self._bar.update(count)
                if recorder.chain.sweeps < sweeps:
                    waiting.append(recorder)
            if self.remote or not self._pending:  # Only then is no chain here in mid-sweep.
                self.run.pause()

    def _pace(self, per_sweep: float, transfer: float) -> None:
        """Size the next tasks, so that sending them costs little."""
        # The quickest transfer is the one that did not wait for a worker.
        self._transfer = min(self._transfer, transfer)
        seconds = max(_TASK, _WORK_PER_TRANSFER * self._transfer) if self.remote else _TURN
        self._sweeps = max(min(int(seconds / (per_sweep + 1e-6)), 8 * self._sweeps), 1)

    def _submit(self, task: Callable[[], Any]) -> Future:
        if not self.remote:
            return self._executor.submit(stoppable, self._stop, task)
        # As bytes, a task shares nothing with its caller, whatever the executor.
        return self._executor.submit(_unpacked, pickle.dumps(task, pickle.HIGHEST_PROTOCOL))

    def _finished(self) -> list[tuple[Any, Any]]:
        """The labels and results of the tasks that end within a moment."""
        done = wait(self._pending, _POLL, FIRST_COMPLETED).done
        unpack = pickle.loads if self.remote else lambda result: result
        return [(self._pending.pop(future), unpack(future.result())) for future in done]


def _unpacked(task: bytes) -> bytes:
    return pickle.dumps(pickle.loads(task)(), pickle.HIGHEST_PROTOCOL)


def _changed(change: Callable[[Any], None], chain: Any) -> Any:
    change(chain)
    return capture(chain)


def _sweep(recorder: Recorder, count: int, remote: bool) -> tuple[Any, float]:
    began = time.monotonic()
    recorder.run(count)
    return recorder.report() if remote else None, time.monotonic() - began
