"""This module notices when a repository has changed, for `serve --watch`."""

import time
from contextlib import suppress
from pathlib import Path

_QUIET_SECONDS = 0.7


class Watcher:
    """Compares the files of a repository's models with their state at the previous check."""

    def __init__(self, repository: Path) -> None:
        self._repository = repository
        self._last_state = self._read_state()

    def has_changed(self) -> bool:
        """Return whether any file has changed. If so, wait until the changes have stopped."""
        previous_state = self._last_state
        while (state := self._read_state()) != self._last_state:
            self._last_state = state
            time.sleep(_QUIET_SECONDS)
        return self._last_state != previous_state

    def _read_state(self) -> dict[Path, tuple[int, int]]:
        """Return the modification time and the size of each file."""
        state = {}
        # A file may be deleted while the folder is read. The next check then sees the change.
        with suppress(OSError):
            for path in self._repository.glob("*/**/*"):
                if path.is_file() and not path.name.startswith(".") and path.suffix != ".pyc":
                    status = path.stat()
                    state[path] = (status.st_mtime_ns, status.st_size)
        return state
