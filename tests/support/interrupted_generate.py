"""This program runs `generate` many times, and kills it a little later each time.

Usage: interrupted_generate.py FOLDER [FLAG...]. Run N works on FOLDER/N/models, which is a copy of
FOLDER/old. It is killed after N * CHANGES_PER_RUN changes to the file system. Every run is a fork
of one warm interpreter. The program stops after the first run that was not killed.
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
# Each run gets this many changes further than the one before. Trying every change would be slow.
CHANGES_PER_RUN = 19
folder = Path(sys.argv[1])
for run_number in itertools.count():
    repository = shutil.copytree(folder / "old", folder / str(run_number) / "models")
    if not (child := os.fork()):
        changes = itertools.count()

        def die(event, _, changes=changes, run_number=run_number):
            if event in CHANGES and next(changes) == CHANGES_PER_RUN * run_number:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(die)
        main(["generate", "-o", str(repository), *sys.argv[2:]], standalone_mode=False)
        os._exit(0)
    if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
        break
