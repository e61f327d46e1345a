"""This module slows a client down while its server sheds requests.

To shed a request is to turn it away at once, because the server is overloaded. Even that costs the
server work that could have gone into a result. So after a request is shed, the client allows fewer
requests in flight, and the others wait in the client. The limit then grows slowly again, as the
window does in TCP's congestion control.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter

from preproc_gen.protocol.transport import Unavailable

# After a request is shed, the limit falls to this share of the requests in flight.
_SHRINK_FACTOR = 0.75
# A request counts as late once it has used this share of its timeout.
_LATE_SHARE_OF_TIMEOUT = 0.25
_by_late_time = attrgetter("late_time")


class Shed(Unavailable):
    """The server is overloaded, and did not run the request."""


@dataclass(eq=False)
class _Waiter:
    """Holds one request that waits for its turn."""

    # The `time.monotonic` at which the request counts as late.
    late_time: float
    turn: threading.Event = field(default_factory=threading.Event)


class CongestionWindow:
    """Limits one connection's requests in flight. It has no limit until a request is shed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limit = math.inf
        self._in_flight = 0
        self._waiters: list[_Waiter] = []

    @contextmanager
    def slot(self, start: float, timeout: float) -> Iterator[None]:
        """Wait until a request may be sent, and afterwards adjust the limit by its outcome.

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
                # The limit grows by one after as many successes as the limit itself.
                self._limit += 1 / self._limit
        finally:
            with self._lock:
                self._in_flight -= 1
                self._hand_out_turns()

    def _acquire(self, start: float, timeout: float) -> None:
        """Count this request as in flight, after waiting for a turn if the window is full."""
        with self._lock:
            if not self._waiters and self._in_flight + 1 <= self._limit:
                self._in_flight += 1
                return
            waiter = _Waiter(start + timeout * _LATE_SHARE_OF_TIMEOUT)
            self._waiters.append(waiter)
        try:
            if not waiter.turn.wait(start + timeout - time.monotonic()):
                raise Shed("it shed this client's earlier requests, so this one was held back")
        except BaseException:
            with self._lock:
                if waiter.turn.is_set():
                    # The turn came just as the wait ended, so pass it on.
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
                # The oldest request is already late, so the overload is a lasting one. Serve the
                # newest first, because serving in order would make every result late.
                waiter = max(self._waiters, key=_by_late_time)
            self._waiters.remove(waiter)
            self._in_flight += 1
            waiter.turn.set()
