"""Noticing that a repository has changed, and has stopped changing."""

import time
from contextlib import suppress
from pathlib import Path

_QUIET_SECONDS = 0.7


class Watcher:
    def __init__(self, repository: Path) -> None:
        self._repository = repository
        self._seen = self._state()

    def _state(self) -> dict[Path, tuple[int, int]]:
        state = {}
        # A file may go while the folder is read, which the next look then shows.
        with suppress(OSError):
            for path in self._repository.glob("*/**/*"):
                if path.is_file() and not path.name.startswith(".") and path.suffix != ".pyc":
                    state[path] = path.stat().st_mtime_ns, path.stat().st_size
        return state

    def has_changed(self) -> bool:
        before = self._seen
        while (state := self._state()) != self._seen:
            self._seen = state
            time.sleep(_QUIET_SECONDS)
        return self._seen != before
