"""SIGINT, SIGTERM and SIGHUP, held back until the run is at a place where it can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from colorfast.errors import Interrupted

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Interruption(ExitStack):
    """Inside a `with`, a signal only sets `number`. A second Ctrl-C stops at once."""

    number = 0
    is_impatient = False  # Ctrl-C has come twice
    _immediate = False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may handle signals
            for number in STOP_SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self.callback(signal.signal, number, signal.signal(number, self._handle))
        return self

    def stop_if_asked(self) -> None:
        if self.number:
            raise Interrupted(self.number)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For long work that changes nothing, and so can be dropped at any moment."""
        self._immediate = True
        try:
            self.stop_if_asked()
            yield
        finally:
            self._immediate = False

    def _handle(self, number: int, frame: Any) -> None:
        self.is_impatient = number == self.number == signal.SIGINT
        is_urgent = self._immediate or self.is_impatient
        self.number, self._immediate = number, False
        if is_urgent:
            raise Interrupted(number)
