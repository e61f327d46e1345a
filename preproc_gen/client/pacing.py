"""This module slows a client down while its server sheds requests.

Each request that is sent and shed costs the server work that could have gone into a result. So
after a request is shed, the client's other requests wait here, where waiting costs nothing. The
number that may be in flight then grows slowly again, as in TCP's congestion control.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter

from preproc_gen.protocol.transport import Unavailable

_SHRINK_FACTOR = 0.75
_by_late_time = attrgetter("late_time")


class Shed(Unavailable):
    """The server is overloaded, and did not run the request."""


@dataclass(eq=False)
class _Waiter:
    """Holds one request that waits for its turn."""

    # After this time, the request has used a quarter of its timeout.
    late_time: float
    turn: threading.Event = field(default_factory=threading.Event)


class Window:
    """Limits one connection's requests in flight. It has no limit until a request is shed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limit = math.inf
        self._in_flight = 0
        self._waiters: list[_Waiter] = []

    @contextmanager
    def slot(self, start: float, timeout: float) -> Iterator[None]:
        """Wait until a request may be sent, and learn from how it ends.

        `start` is the `time.monotonic` of the request's first attempt. This raises Shed if no
        turn comes within `timeout` seconds of that.
        """
        self._acquire(start, timeout)
        try:
            yield
        except Shed:
            with self._lock:
                self._limit = max(min(self._limit, self._in_flight * _SHRINK_FACTOR), 1)
            raise
        else:
            with self._lock:
                # This adds one for each full window of results.
                self._limit += 1 / self._limit
        finally:
            with self._lock:
                self._in_flight -= 1
                self._hand_out_turns()

    def _acquire(self, start: float, timeout: float) -> None:
        with self._lock:
            if not self._waiters and self._in_flight + 1 <= self._limit:
                self._in_flight += 1
                return
            waiter = _Waiter(start + timeout / 4)
            self._waiters.append(waiter)
        try:
            if not waiter.turn.wait(start + timeout - time.monotonic()):
                raise Shed("it shed this client's earlier requests, so this one was held back")
        except BaseException:
            with self._lock:
                if waiter.turn.is_set():
                    self._in_flight -= 1
                    self._hand_out_turns()
                else:
                    self._waiters.remove(waiter)
            raise

    def _hand_out_turns(self) -> None:
        """Wake as many waiters as fit. The caller holds the lock."""
        while self._waiters and self._in_flight + 1 <= self._limit:
            waiter = min(self._waiters, key=_by_late_time)
            if waiter.late_time < time.monotonic():
                # Under a lasting overload, serving the oldest first would make every result late.
                waiter = max(self._waiters, key=_by_late_time)
            self._waiters.remove(waiter)
            self._in_flight += 1
            waiter.turn.set()
