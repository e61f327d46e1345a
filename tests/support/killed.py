"""Runs commands, each in a fork of one warm interpreter that is killed at a chosen step.

Each line of input is JSON: a signal, a step, and the arguments. Each line of output is the exit
status. A step is a change to the file system, or a call that loads or unloads a model.
"""

import itertools
import json
import os
import sys

from preproc_gen.cli import main
from preproc_gen.operations import deploy  # noqa: F401

CHANGES = ("os.rename", "os.link", "os.remove", "os.mkdir", "os.rmdir")


def run(number, last, arguments):
    steps = itertools.count()

    def step():
        if next(steps) == last:
            os.kill(os.getpid(), number)

    def on_call(frame, event, _):
        code = frame.f_code
        if (
            event == "call"
            and code.co_name in ("load", "unload")
            and "transport" in code.co_filename
        ):
            step()

    # Temporary folders of the system's are no part of a repository.
    sys.addaudithook(lambda event, given: event in CHANGES and "models" in str(given) and step())
    sys.setprofile(on_call)
    os.dup2(2, 1)
    try:
        main(arguments)
    except SystemExit as ending:
        os._exit(ending.code)


for line in sys.stdin:
    if not (child := os.fork()):
        run(*json.loads(line))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
