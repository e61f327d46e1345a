"""This module lets a slow first step measure the queue in front of itself.

Triton does not tell a model how long its queue is, or when a request arrived. A quick step in
front could count the requests, but it would cost each of them about 8% of their time.

So a step that stays busy sends a marker request to its own model, from time to time. The queue is
first in, first out. Every request that the step gets before the marker was therefore waiting when
the marker was sent. If there are too many of them, or the marker takes too long, the step sheds
all that are left in front of the marker.
"""

import ctypes
import threading
import time
from collections.abc import Callable
from pathlib import Path

from .ledger import QueueLimits
from .shared_file import SharedFile

# A step that waits longer than this for its next request has found its queue empty. A
# shorter wait may only mean that the cores are busy, or that the request is large.
_IDLE_SECONDS = 0.25
# A marker counts as lost if it has not arrived after this long, although the queue was empty.
_LOST_MARKER_SECONDS = 1.0
_MAX_REQUESTS_BETWEEN_MARKERS = 32


class _Marker(ctypes.Structure):
    """Holds what the instances of one model know of their marker."""

    _fields_ = (
        # This is 0 while no marker is in the queue.
        ("sent_time", ctypes.c_double),
        # How many requests have arrived since the marker was sent, and whether any was shed.
        ("requests_ahead", ctypes.c_int64),
        ("has_shed", ctypes.c_bool),
        # Whether any request in front of the previous marker was shed.
        ("is_overloaded", ctypes.c_bool),
    )


class Backlog:
    """Decides, for one instance, whether its model's queue is too long."""

    def __init__(
        self, path: Path, limits: QueueLimits, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._file = SharedFile(path, _Marker)
        self._limits, self._clock = limits, clock
        self._sender: threading.Thread | None = None
        self._last_end_time = 0.0
        # These describe this instance's work since it was last idle, or last sent a marker.
        self._busy_since, self._busy_requests = 0.0, 0

    def close(self) -> None:
        """Close the shared file, after the last marker has come back."""
        if self._sender:
            self._sender.join(_LOST_MARKER_SECONDS)
        self._file.close()

    def admits(
        self, max_wait_seconds: float, make_sender: Callable[[], Callable[[], None]]
    ) -> bool:
        """Return whether to run the request that has just left the queue.

        `make_sender` is called only when a marker is due. It must return a function that sends the
        marker and waits for its response.
        """
        now = self._clock()
        was_idle = now - self._last_end_time > _IDLE_SECONDS
        if was_idle:
            self._busy_since, self._busy_requests = now, 0
        self._busy_requests += 1
        with self._file.locked() as marker:
            if was_idle and now - marker.sent_time > _LOST_MARKER_SECONDS:
                # The queue has been empty, so any marker would have arrived by now. If one is
                # still expected, the process that was to send it has died.
                marker.sent_time = 0
            if marker.sent_time:
                # A marker is in the queue, so this request was waiting when the marker was sent.
                marker.requests_ahead += 1
                is_too_late = self._is_over_limit(marker, now, max_wait_seconds)
                marker.has_shed |= is_too_late
                return not is_too_late
            if not marker.is_overloaded and not self._is_marker_due(now, max_wait_seconds):
                return True
            marker.sent_time = now
            marker.requests_ahead = 0
            marker.has_shed = False
        self._busy_since, self._busy_requests = now, 0
        self._sender = threading.Thread(target=self._send, args=(make_sender(), now), daemon=True)
        self._sender.start()
        return True

    def _send(self, send_marker: Callable[[], None], sent_time: float) -> None:
        """Send the marker, and stop waiting for it if it fails without arriving."""
        try:
            send_marker()
        finally:
            with self._file.locked() as marker:
                if marker.sent_time == sent_time:
                    marker.sent_time = 0

    def _is_over_limit(self, marker: _Marker, now: float, max_wait_seconds: float) -> bool:
        """Return whether the queue in front of the marker is too long or too slow."""
        # Here and below, a limit of 0 means no limit.
        if 0 < self._limits.max_waiting < marker.requests_ahead:
            return True
        # Under a lasting overload, a request has already waited behind the previous marker too.
        allowed_seconds = max_wait_seconds / 2 if marker.is_overloaded else max_wait_seconds
        return 0 < allowed_seconds < now - marker.sent_time

    def _is_marker_due(self, now: float, max_wait_seconds: float) -> bool:
        """Return whether this instance has been busy for long enough to measure the queue.

        That is after its share of a full queue, or after a quarter of the longest allowed wait.
        """
        limits = self._limits
        share_of_queue = (limits.max_waiting or _MAX_REQUESTS_BETWEEN_MARKERS) // limits.running
        requests_between_markers = max(min(share_of_queue, _MAX_REQUESTS_BETWEEN_MARKERS), 1)
        if self._busy_requests > requests_between_markers:
            return True
        return 0 < max_wait_seconds / 4 < now - self._busy_since

    def marker_arrived(self) -> None:
        """Record that the marker has reached the front of the queue."""
        with self._file.locked() as marker:
            marker.sent_time, marker.is_overloaded = 0, marker.has_shed

    def request_ended(self) -> None:
        """Record that this instance is ready for its next request."""
        self._last_end_time = self._clock()
