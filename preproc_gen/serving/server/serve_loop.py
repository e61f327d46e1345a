"""This module keeps a local server running for `serve`, and starts it again when asked to."""

import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from preproc_gen.protocol.errors import PreprocGenError
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.serving.server.preflight import Ports, check_servable, refuse_known_faults
from preproc_gen.serving.server.watching import Watcher

_LONGEST_PAUSE_SECONDS = 30
# After a server has run for this long, its next restart is quick again.
_STABLE_SECONDS = 60


class Echo(Protocol):
    """Shows a line to the user, on standard error if `err` is set."""

    def __call__(self, message: str, *, err: bool = False) -> None: ...


class ServeLoop:
    """Serves a repository until the parent process ends or an error cannot be recovered from.

    Args:
        repository: The model repository.
        watch: Whether to start again when the repository changes.
        restart: Whether to start again when Triton or a worker dies.
        parent: The ID of the process whose end stops the server, or None to outlive it.
        echo: The function that shows messages.
    """

    def __init__(
        self, repository: Path, *, watch: bool, restart: bool, parent: int | None, echo: Echo
    ) -> None:
        self._repository = repository
        self._watcher = Watcher(repository) if watch else None
        self._restart = restart
        self._parent = parent
        self._echo = echo

    def run(
        self,
        new_server: Callable[[Ports], LocalServer],
        ports: Ports,
        on_ready: Callable[[LocalServer], None],
    ) -> None:
        """Run one server after another, all on the ports that the first one got.

        A change restarts the whole server, so that no request meets old and new steps together.
        An error before the first server is ready is always raised.
        """
        has_served = False
        pause = 0
        while self._has_parent():
            start_time = time.monotonic()
            try:
                refuse_known_faults(self._repository)
                with new_server(ports) as server:
                    ports = server.ports
                    has_served = True
                    on_ready(server)
                    self._wait(server)
            except PreprocGenError as error:
                if has_served and self._restart:
                    pause = _next_pause(pause, time.monotonic() - start_time)
                    self._echo(f"Error: {error}\nRestarting in {pause} s.", err=True)
                    self._wait(seconds=pause)
                elif has_served and self._watcher:
                    self._echo(f"Error: {error}\nWaiting for the next change.", err=True)
                    self._wait()
                else:
                    raise

    def _has_parent(self) -> bool:
        # When a process's parent ends, the kernel gives it another one.
        return self._parent is None or self._parent == os.getppid()

    def _wait(self, server: LocalServer | None = None, seconds: float = math.inf) -> None:
        """Wait until the time is up, the repository changes, or the parent process ends.

        Raises:
            ServerError: The server ended meanwhile.
        """
        deadline = time.monotonic() + seconds
        while self._has_parent() and time.monotonic() < deadline:
            if server:
                server.check_health()
                self._show_notices(server)
            if self._has_servable_change():
                self._echo("The repository has changed. Reloading.")
                return
            time.sleep(0.2)

    def _has_servable_change(self) -> bool:
        if not self._watcher or not self._watcher.has_changed():
            return False
        try:
            check_servable(self._repository)
            refuse_known_faults(self._repository)
        except PreprocGenError as error:
            self._echo(f"Not reloaded: {error}", err=True)
            return False
        return True

    def _show_notices(self, server: LocalServer) -> None:
        for notice in server.notices():
            # A worker's death is shown once, in the error that follows it.
            if not notice.startswith("A worker of"):
                self._echo(f"{time.strftime('%H:%M:%S')} {notice}", err=True)


def _next_pause(previous_pause: int, seconds_running: float) -> int:
    """Return the seconds to wait before a restart. They double while the server keeps failing."""
    if previous_pause == 0 or seconds_running > _STABLE_SECONDS:
        return 1
    return min(2 * previous_pause, _LONGEST_PAUSE_SECONDS)
