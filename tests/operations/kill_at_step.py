"""This script runs commands, each in a fork of one warm interpreter, and kills them part-way.

Each line of input is JSON: a signal, the number of the step to send it at, and the arguments. A
step is a change to the file system, or a call that loads or unloads a model. Each line of output
holds the exit status, and the number of steps that the command began.
"""

import json
import multiprocessing
import os
import sys

from preproc_gen.cli import main
from preproc_gen.client.grpc_transport import GrpcTransport

# This slow import is done once here, so that no fork has to repeat it.
from preproc_gen.operations import deploy  # noqa: F401

FILE_EVENTS = ("os.rename", "os.link", "os.remove", "os.mkdir", "os.rmdir")
# The parent reads this after the fork has been killed.
steps = multiprocessing.RawValue("i")


def run(signal_number, fatal_step, arguments):
    """Run a command in this fork, and send it the signal as it begins step `fatal_step`."""

    def count_step():
        steps.value += 1
        if steps.value - 1 == fatal_step:
            os.kill(os.getpid(), signal_number)

    def counted(method):
        def call(*call_arguments):
            count_step()
            return method(*call_arguments)

        return call

    def on_event(event, details):
        # The system's temporary folders are no part of a repository.
        if event in FILE_EVENTS and "models" in str(details):
            count_step()

    GrpcTransport.load = counted(GrpcTransport.load)
    GrpcTransport.unload = counted(GrpcTransport.unload)
    sys.addaudithook(on_event)
    # The command's output goes to stderr, because stdout carries this script's replies.
    os.dup2(2, 1)
    try:
        main(arguments)
    except SystemExit as ending:
        os._exit(ending.code)


for line in sys.stdin:
    steps.value = 0
    if not (child := os.fork()):
        run(*json.loads(line))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(status, steps.value, flush=True)
