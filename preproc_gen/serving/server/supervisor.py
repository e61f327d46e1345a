"""Runs tritonserver, and clears up after it however its owner ends.

The owner holds this process's standard input. The kernel closes that even on SIGKILL.
Usage: supervisor.py SCRATCH_FOLDER COMMAND...
"""

import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

# It runs isolated, so the package beside it may not be on the path.
sys.path.insert(0, str(Path(__file__).parents[2]))
from model_repo_templates.triton_watchdog import Watchdog, make_room_for_forms

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 8


def main(scratch: Path, command: list[str]) -> None:
    prctl = ctypes.CDLL(None).prctl
    # Stubs that outlive the server become children here, so that they can be waited for.
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    stopping = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.append(True))
    make_room_for_forms()
    server = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGINT),
    )
    is_sound = Watchdog(server, command).watch(
        lambda: any([stopping, *select.select([0], [], [], 0)])
    )
    server.send_signal(signal.SIGINT if is_sound else signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):
        server.wait(_GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-server.pid, 0)
    for region in Path("/dev/shm").glob(f"{scratch.name}*"):
        region.unlink(missing_ok=True)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
