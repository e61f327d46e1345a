"""This module counts a pipeline's requests in flight, across the processes of one server.

Triton can bound a queue only with a queue policy, and any such policy can stall a request for
500 ms in an idle server. So the steps do the counting. The first step numbers each request that it
admits, and the last step reports that number. The counts live in a small shared file.

Triton's queues are first in, first out. When one request finishes, every earlier request has
finished too, is about to, or has failed in a step that cannot report it. All of those stop
counting then, so a lost request never holds its place for long.
"""

import ctypes
import hashlib
import mmap
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

# Windows has no fcntl. It runs pipelines only without a server, where nothing is counted.
if sys.platform != "win32":
    import fcntl

_FILE_PREFIX, _FILE_SUFFIX = "preproc_gen_", ".ledger"
# This is more than the largest serving.max_queue. Only the pages in use take memory.
_SLOTS = 1 << 20
_TIMED_REQUESTS = 16
_MIN_PROBE_SECONDS = 1.0


@dataclass(frozen=True)
class QueueLimits:
    """Holds the limits on a pipeline's waiting requests. A limit of 0 means no limit."""

    # The steps that share this name share one count.
    pipeline: str
    max_waiting: int
    max_wait_seconds: float
    # So many requests run at once, and do not count as waiting.
    running: int
    # Triton skips a last step whose outputs the client does not ask for.
    may_skip_last_step: bool = False


class _Counts(ctypes.Structure):
    """Holds the contents of the shared file. Times are those of `time.monotonic`."""

    _fields_ = (
        ("last_admitted", ctypes.c_int64),
        ("last_finished", ctypes.c_int64),
        ("in_flight", ctypes.c_int64),
        ("in_flight_at_last_finish", ctypes.c_int64),
        ("last_finish_time", ctypes.c_double),
        ("last_admission_time", ctypes.c_double),
        # The time that one request adds to the wait of those behind it, and its latest samples.
        ("seconds_per_request", ctypes.c_double),
        ("sample_count", ctypes.c_int64),
        ("samples", ctypes.c_double * _TIMED_REQUESTS),
        # For each request number, modulo _SLOTS, whether that request is in flight.
        ("is_in_flight", ctypes.c_bool * _SLOTS),
    )


def ledger_path(pipeline: str) -> Path:
    """Return the file for a pipeline in the server that started this process."""
    folder = Path("/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir())
    server_pid = os.getppid()
    # Two containers may share /dev/shm and have the same process ids, but not the same namespace.
    namespace = 0
    with suppress(OSError):
        namespace = Path("/proc/self/ns/pid").stat().st_ino
    key = hashlib.sha256(f"{os.getuid()} {namespace} {pipeline}".encode()).hexdigest()[:16]
    return folder / f"{_FILE_PREFIX}{server_pid}_{key}{_FILE_SUFFIX}"


def _remove_unused_files(folder: Path) -> None:
    """Delete each ledger that no process has open, such as that of a server that was killed."""
    for path in folder.glob(f"{_FILE_PREFIX}*{_FILE_SUFFIX}"):
        with suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(file.fileno()).st_nlink:
                path.unlink()


def _open_shared(path: Path) -> int:
    """Open or create the file, with a shared lock that marks it as in use."""
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        # Another process may have deleted the file as unused, just before it was locked.
        if os.fstat(descriptor).st_nlink:
            os.ftruncate(descriptor, ctypes.sizeof(_Counts))
            return descriptor
        os.close(descriptor)


class Ledger:
    """Gives one process access to the counts of a pipeline."""

    def __init__(
        self, path: Path, limits: QueueLimits, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._path, self._limits, self._clock = path, limits, clock
        _remove_unused_files(path.parent)
        self._descriptor = _open_shared(path)
        self._memory = mmap.mmap(self._descriptor, ctypes.sizeof(_Counts))
        self._counts = _Counts.from_buffer(self._memory)

    def close(self) -> None:
        """Close the file, and delete it if this was the last process that used it."""
        del self._counts
        self._memory.close()
        os.close(self._descriptor)
        _remove_unused_files(self._path.parent)

    @contextmanager
    def _locked(self) -> Iterator[_Counts]:
        # The kernel releases this lock if the process dies. It is separate from `flock` above.
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        try:
            yield self._counts
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)

    def admit(self, max_wait_seconds: float) -> int | None:
        """Count a new request and return its number, or return None if it must be shed."""
        with self._locked() as counts:
            now = self._clock()
            if self._is_full(now, max_wait_seconds):
                return None
            counts.last_admitted += 1
            counts.last_admission_time = now
            self._set_in_flight(counts.last_admitted, True)
            return counts.last_admitted

    def _is_full(self, now: float, max_wait_seconds: float) -> bool:
        counts, limits = self._counts, self._limits
        probe_seconds = max(_MIN_PROBE_SECONDS, 2 * counts.seconds_per_request)
        has_recent_finish = now - counts.last_finish_time < probe_seconds
        if not has_recent_finish and now - counts.last_admission_time >= probe_seconds:
            # Every request in flight may have failed unreported. Let one in, to find out.
            return False
        in_flight = counts.in_flight
        if limits.may_skip_last_step:
            # Requests that skip the last step seem to stay in flight. But those that were behind
            # a request when it finished really were waiting, so trust only a count of that size.
            confirmed = counts.in_flight_at_last_finish if has_recent_finish else 0
            in_flight = min(in_flight, 2 * confirmed)
        place_in_queue = in_flight - limits.running + 1
        if 0 < limits.max_waiting < place_in_queue:
            return True
        return 0 < max_wait_seconds < place_in_queue * counts.seconds_per_request

    def finish(self, number: int, admission_time: float) -> None:
        """Record that a request has passed the last step."""
        with self._locked() as counts:
            if not 0 < number <= counts.last_admitted:
                return
            now = self._clock()
            self._record_pace(now - max(admission_time, counts.last_finish_time))
            for earlier in range(max(counts.last_finished, number - _SLOTS) + 1, number + 1):
                self._set_in_flight(earlier, False)
            counts.last_finished = max(counts.last_finished, number)
            counts.last_finish_time = now
            counts.in_flight_at_last_finish = counts.in_flight

    def drop(self, number: int) -> None:
        """Record that a request has ended early. That says nothing of the requests ahead of it."""
        with self._locked() as counts:
            if counts.last_finished < number <= counts.last_admitted:
                self._set_in_flight(number, False)

    def _set_in_flight(self, number: int, is_in_flight: bool) -> None:
        counts, slot = self._counts, number % _SLOTS
        counts.in_flight += is_in_flight - counts.is_in_flight[slot]
        counts.is_in_flight[slot] = is_in_flight

    def _record_pace(self, seconds: float) -> None:
        """Update `seconds_per_request`, given the time since the previous request finished."""
        counts, running = self._counts, self._limits.running
        # With some instances idle, requests finish less often than they would under full load.
        busy_share = min(max(counts.in_flight, 1), running) / running
        counts.samples[counts.sample_count % _TIMED_REQUESTS] = seconds * busy_share
        counts.sample_count += 1
        samples = counts.samples[: min(counts.sample_count, _TIMED_REQUESTS)]
        # The slowest is left out, so that a cold start or one huge image sheds nothing.
        counts.seconds_per_request = (sum(samples) - max(samples)) / max(len(samples) - 1, 1)
