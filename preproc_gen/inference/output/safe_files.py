"""This module writes files so that neither an interruption nor a second run can damage them."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from preproc_gen.protocol.errors import InputError, warn


def open_locked(path: Path, shown_name: Path | None = None) -> BinaryIO:
    """Open a file for reading and appending, and lock it until it is closed.

    Raises:
        InputError: Another process holds the lock. The message names `shown_name`, if given.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        file = path.open("a+b")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise InputError(
                f"Another run is writing {shown_name or path}. Wait until it ends, or choose "
                "another name."
            ) from None
        # The lock's previous holder may have renamed or replaced the file after we opened it.
        if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return file
        file.close()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(8)}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


class PartialFile:
    """Holds a file that is written as NAME.partial.EXT, and is renamed to NAME.EXT at the end."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise InputError(f"{path} is a folder, but a file name is expected. Choose another.")
        self._path = path
        self._partial_path = path.with_name(f"{path.stem}.partial{path.suffix}")
        self.file = open_locked(self._partial_path, path)
        self.file.truncate(0)
        self.file.seek(0)

    def destination(self, error_type: type[BaseException] | None) -> Path:
        """Return the name that the file will keep, given the error that ended the run, if any.

        After an interruption, the file is still renamed unless it would replace an earlier file.
        After any other error, it keeps its partial name.
        """
        was_interrupted = error_type in (KeyboardInterrupt, GeneratorExit)
        if error_type is None or (was_interrupted and not self._path.exists()):
            return self._path
        return self._partial_path

    def finish(self, photo_count: int, error_type: type[BaseException] | None) -> None:
        """Give the file its final name, release the lock, and warn if the file is incomplete."""
        with self.file:
            self.file.flush()
            if error_type and not photo_count:
                self._partial_path.unlink()
                return
            destination = self._partial_path.replace(self.destination(error_type))
        if error_type:
            warn(
                f"The run did not finish. {destination} holds only the first {photo_count} photos."
            )
