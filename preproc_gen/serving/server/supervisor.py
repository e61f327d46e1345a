"""This program runs tritonserver for `LocalServer`, and cleans up however its owner ends.

Usage: supervisor.py SCRATCH_FOLDER COMMAND...

The owner is the process that started this one, and it holds the other end of standard input. The
kernel closes that pipe even when the owner gets SIGKILL, which is the sign to stop.
"""

import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

# Python runs this file in isolated mode, so the project's root may not be on the path.
sys.path.insert(0, str(Path(__file__).parents[3]))
from model_repo_templates.triton_watchdog import Watchdog, raise_stack_limit

# These two are options of prctl(2).
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 8


def main(scratch: Path, command: list[str]) -> None:
    """Run Triton under the watchdog, then remove its processes, shared memory and scratch."""
    prctl = ctypes.CDLL(None).prctl
    # Workers that outlive Triton become children of this process, so that it can wait for them.
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signalled = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: signalled.set())

    def is_stopping() -> bool:
        # Standard input becomes readable when the owner closes it.
        readable, _, _ = select.select([sys.stdin], [], [], 0)
        return signalled.is_set() or bool(readable)

    raise_stack_limit()
    server = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        # Triton gets SIGINT if this process is killed.
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGINT),
    )
    is_healthy = Watchdog(server, command).watch(is_stopping)
    server.send_signal(signal.SIGINT if is_healthy else signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):
        server.wait(_GRACE_SECONDS)
    _kill_process_group(server.pid)
    # `LocalServer` makes Triton name its shared memory regions after the scratch folder. The files
    # in which pipelines count their requests in flight are named after Triton's process ID.
    for pattern in (f"{scratch.name}*", f"preproc_gen_{server.pid}_*"):
        for path in Path("/dev/shm").glob(pattern):
            path.unlink(missing_ok=True)
    shutil.rmtree(scratch, ignore_errors=True)


def _kill_process_group(group: int) -> None:
    """Kill every process in the group, and wait until none is left."""
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-group, 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
