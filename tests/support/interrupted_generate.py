"""Runs `generate`, and is killed just before its Nth change to the file system.

Usage: interrupted_generate.py FOLDER. For each N it forks from one warm interpreter, works on
FOLDER/N/models, a copy of FOLDER/old, and stops after the first run that was not killed.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from preproc_gen.checks.training import origins  # noqa: F401
from preproc_gen.cli import main
from preproc_gen.operations import generate  # noqa: F401

CHANGES = ("os.rename", "os.link", "os.remove", "os.mkdir", "os.rmdir", "ctypes.dlsym")
folder = Path(sys.argv[1])
for last in itertools.count():
    repository = shutil.copytree(folder / "old", folder / str(last) / "models")
    if not (child := os.fork()):
        changes = itertools.count()

        def die(event, _, changes=changes, last=last):
            if event in CHANGES and next(changes) == 19 * last:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(die)
        main(["generate", "-o", str(repository), *sys.argv[2:]], standalone_mode=False)
        os._exit(0)
    if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
        break
