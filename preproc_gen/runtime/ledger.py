"""This module counts the requests that are between a pipeline's first step and its last.

The first step numbers each request that it admits, and the last step reports that number.

Triton's queues are first in, first out. When one request finishes, every earlier request has
finished too, is about to, or has failed in a step that cannot report it. All of those stop
counting then, so a lost request never holds its place for long.
"""

import ctypes
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .shared_file import SharedFile

# The number of requests that can be tracked at once, which is more than the largest
# serving.max_queue. Only the memory pages that are in use take up space.
_SLOTS = 1 << 20
# The pipeline's pace is estimated from this many of the latest requests.
_PACE_SAMPLES = 16
# A pipeline that seems full, but finishes nothing, admits one probe request at most this often.
_MIN_PROBE_SECONDS = 1.0


@dataclass(frozen=True)
class QueueLimits:
    """Holds the limits on a pipeline's waiting requests. A limit of 0 means no limit."""

    # The steps that share this name share one count.
    pipeline: str
    max_waiting: int
    max_wait_seconds: float
    # The number of requests that run at once. They do not count as waiting.
    running: int
    # Whether a request may end unreported. Triton skips a step whose outputs nobody asks for.
    may_skip_last_step: bool = False


class _Counts(ctypes.Structure):
    """Holds the contents of the shared file. Times are those of `time.monotonic`."""

    _fields_ = (
        # These two are request numbers.
        ("last_admitted", ctypes.c_int64),
        ("last_finished", ctypes.c_int64),
        # A request is in flight from its admission until it ends.
        ("in_flight", ctypes.c_int64),
        ("in_flight_at_last_finish", ctypes.c_int64),
        ("last_finish_time", ctypes.c_double),
        ("last_admission_time", ctypes.c_double),
        # The time that one request adds to the wait of those behind it, and its latest samples.
        ("seconds_per_request", ctypes.c_double),
        ("sample_count", ctypes.c_int64),
        ("samples", ctypes.c_double * _PACE_SAMPLES),
        # For each request number, modulo _SLOTS, whether that request is in flight.
        ("is_in_flight", ctypes.c_bool * _SLOTS),
    )

    def set_in_flight(self, number: int, is_in_flight: bool) -> None:
        """Mark whether one request is in flight, and update the total if that is a change."""
        slot = number % _SLOTS
        if self.is_in_flight[slot] == is_in_flight:
            return
        self.in_flight += 1 if is_in_flight else -1
        self.is_in_flight[slot] = is_in_flight

    def record_pace(self, seconds: float, running: int) -> None:
        """Update `seconds_per_request`, given the time since the previous request finished."""
        # With some instances idle, requests finish less often than they would under full load.
        busy_share = min(max(self.in_flight, 1), running) / running
        self.samples[self.sample_count % _PACE_SAMPLES] = seconds * busy_share
        self.sample_count += 1
        samples = self.samples[: min(self.sample_count, _PACE_SAMPLES)]
        # The slowest is left out, so that a cold start or one huge image sheds nothing.
        self.seconds_per_request = (sum(samples) - max(samples)) / max(len(samples) - 1, 1)


class Ledger:
    """Gives one process access to the counts of a pipeline."""

    def __init__(
        self, path: Path, limits: QueueLimits, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._file = SharedFile(path, _Counts)
        self._limits, self._clock = limits, clock

    def close(self) -> None:
        """Close the shared file."""
        self._file.close()

    def admit(self, max_wait_seconds: float) -> int | None:
        """Count a new request and return its number, or return None if it must be shed."""
        with self._file.locked() as counts:
            now = self._clock()
            if self._is_full(counts, now, max_wait_seconds):
                return None
            counts.last_admitted += 1
            counts.last_admission_time = now
            counts.set_in_flight(counts.last_admitted, True)
            return counts.last_admitted

    def _is_full(self, counts: _Counts, now: float, max_wait_seconds: float) -> bool:
        """Return whether a new request would exceed the queue's length or its longest wait."""
        limits = self._limits
        probe_seconds = max(_MIN_PROBE_SECONDS, 2 * counts.seconds_per_request)
        has_recent_finish = now - counts.last_finish_time < probe_seconds
        if not has_recent_finish and now - counts.last_admission_time >= probe_seconds:
            # Every request in flight may have failed unreported. Let one in, to find out.
            return False
        in_flight = counts.in_flight
        if limits.may_skip_last_step:
            # A request that skips the last step seems to stay in flight, so the count may be too
            # high. The requests that were behind the last finished one really were waiting. So
            # the count is trusted up to twice their number.
            confirmed = counts.in_flight_at_last_finish if has_recent_finish else 0
            in_flight = min(in_flight, 2 * confirmed)
        place_in_queue = in_flight - limits.running + 1
        if 0 < limits.max_waiting < place_in_queue:
            return True
        return 0 < max_wait_seconds < place_in_queue * counts.seconds_per_request

    def finish(self, number: int, admission_time: float) -> None:
        """Record that a request has passed the last step. All earlier ones stop counting too."""
        with self._file.locked() as counts:
            if not 0 < number <= counts.last_admitted:
                return
            now = self._clock()
            seconds = now - max(admission_time, counts.last_finish_time)
            counts.record_pace(seconds, self._limits.running)
            oldest_unfinished = max(counts.last_finished, number - _SLOTS) + 1
            for earlier in range(oldest_unfinished, number + 1):
                counts.set_in_flight(earlier, False)
            counts.last_finished = max(counts.last_finished, number)
            counts.last_finish_time = now
            counts.in_flight_at_last_finish = counts.in_flight

    def drop(self, number: int) -> None:
        """Record that a request has ended early. The requests ahead of it stay in flight."""
        with self._file.locked() as counts:
            if counts.last_finished < number <= counts.last_admitted:
                counts.set_in_flight(number, False)
