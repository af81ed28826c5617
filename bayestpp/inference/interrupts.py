"""Ctrl-C: held back until an engine is between two steps, and passed on to its threads."""

import _thread
import signal
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, Self

_GRACE = 1.0  # Seconds.
_THREAD = threading.local()


class Interrupts:
    """Within this context the first Ctrl-C only sets ``asked``, and a second raises at once.

    If nothing has called `answer` after a second, it raises anyway, unless it is ``patient``.
    A handler that the caller has installed is left alone.
    """

    def __init__(self, patient: bool = False) -> None:
        self.asked = self._installed = False
        self._patient = patient
        self._timer = threading.Timer(_GRACE, _thread.interrupt_main)

    def __enter__(self) -> Self:
        self._installed = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self._installed:
            signal.signal(signal.SIGINT, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.answer()
        finally:
            if self._installed:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    def answer(self) -> None:
        """Say that the engine is winding up, and is not to be forced from now on."""
        self._timer.cancel()

    def _handle(self, *_: object) -> None:
        if self.asked:
            self.answer()
            raise KeyboardInterrupt
        self.asked = True
        if not self._patient:
            self._timer.start()


def stoppable(stop: threading.Event, task: Callable[[], Any]) -> Any:
    """Run a task on this thread, whose `check_stop` calls raise once ``stop`` is set."""
    _THREAD.stop = stop
    try:
        return task()
    finally:
        _THREAD.stop = None


def check_stop() -> None:
    """End a `stoppable` task whose result is no longer wanted."""
    stop = getattr(_THREAD, "stop", None)
    if stop is not None and stop.is_set():
        raise CancelledError
