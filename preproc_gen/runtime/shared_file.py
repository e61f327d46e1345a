"""This module shares a few counters among the processes of one server, in a memory-mapped file.

The last process to close a file deletes it. If a server is killed, the next one deletes its files.
"""

import ctypes
import hashlib
import mmap
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

# Windows has no fcntl. It runs pipelines only without a server, where nothing is shared.
if sys.platform != "win32":
    import fcntl

Fields = TypeVar("Fields", bound=ctypes.Structure)

_PREFIX, _SUFFIX = "preproc_gen_", ".counts"


def shared_path(name: str) -> Path:
    """Return the path of the shared file called `name`, which is the same throughout one server.

    The server is identified as the parent of this process.
    """
    folder = Path("/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir())
    # Two containers may share /dev/shm and have the same process ids, but not the same namespace.
    namespace = 0
    with suppress(OSError):
        namespace = Path("/proc/self/ns/pid").stat().st_ino
    key = hashlib.sha256(f"{os.getuid()} {namespace} {name}".encode()).hexdigest()[:16]
    return folder / f"{_PREFIX}{os.getppid()}_{key}{_SUFFIX}"


def _remove_unused_files(folder: Path) -> None:
    """Delete each shared file that no process has open."""
    for path in folder.glob(f"{_PREFIX}*{_SUFFIX}"):
        with suppress(OSError), path.open("rb") as file:
            # This raises OSError while any process holds the shared lock of `_open_in_use`.
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # If this file has no links left, the path may already name a new file that is in use.
            if os.fstat(file.fileno()).st_nlink:
                path.unlink()


def _open_in_use(path: Path) -> int:
    """Open or create the file, with a shared lock that marks it as in use."""
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        # Another process may have deleted the file as unused, just before it was locked.
        if os.fstat(descriptor).st_nlink:
            return descriptor
        os.close(descriptor)


class SharedFile(Generic[Fields]):
    """Maps a ctypes structure onto a file. All of its fields start at zero."""

    def __init__(self, path: Path, layout: type[Fields]) -> None:
        self._folder, self._thread_lock = path.parent, threading.Lock()
        _remove_unused_files(self._folder)
        self._descriptor = _open_in_use(path)
        os.ftruncate(self._descriptor, ctypes.sizeof(layout))
        self._fields = layout.from_buffer(mmap.mmap(self._descriptor, ctypes.sizeof(layout)))

    @contextmanager
    def locked(self) -> Iterator[Fields]:
        """Yield the fields, while no other process or thread can use them."""
        with self._thread_lock:
            # The kernel releases this lock if the process dies. It is separate from the `flock`.
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
            try:
                yield self._fields
            finally:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        """Close the file, and delete it if this was the last process that used it."""
        # The mapping holds a copy of the descriptor, so closing this one would not unlock it.
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        os.close(self._descriptor)
        _remove_unused_files(self._folder)
