"""This module warns about command-line flags that have no effect."""

from collections import Counter
from contextlib import suppress

import click

from preproc_gen.protocol.errors import warn

_CONNECTION = "--timeout --header --ssl --root-certificates --private-key --certificate-chain"
_IN_PROCESS = "--cores --batch-size"
_PIPELINE = "--size --preset --engine --dtype --fuse --set --device"
# For each command: flags, and the others of which they need one.
_NEEDS = {
    "infer": {"--font": "--draw", "--annotations --class-map": "--coco"},
    "eval": {"--sample": "--search"},
    "verify": {"--takes": "--against", "--start-timeout": "--serve", _CONNECTION: "--url"},
    "tune": {_CONNECTION: "--url"},
    "status": {_CONNECTION: "--url --watch"},
    "bench": {f"--name {_CONNECTION}": "--url"},
}
# The same, with the others beside which they do nothing.
_YIELDS_TO = {
    "eval": {f"--name {_CONNECTION}": "--search", _CONNECTION: "--repository"},
    "infer": {_CONNECTION.removeprefix("--timeout"): "--repository"},
    "deploy": {"--keep": "--rollback"},
    "bench": {
        _IN_PROCESS: "--url --model --free",
        _PIPELINE: "--url",
        "--concurrency": "--no-server",
        f"--images --photo --rounds --seconds --chart {_IN_PROCESS}": "--write-rivals",
    },
}


def warn_of_unused_flags(command: click.Command, arguments: list[str]) -> None:
    # The command's own parsing reports what is wrong with them.
    with suppress(click.UsageError):
        context = click.Context(command)
        order = command.make_parser(context).parse_args(list(arguments))[2]
        options = Counter(each for each in order if isinstance(each, click.Option))
        for option, count in options.items():
            if count > 1 and not (option.multiple or option.is_flag):
                warn(f"{option.opts[-1]} is given {count} times, and only the last has an effect.")
        _warn_of_pairs(str(command.name), {option.opts[-1] for option in options})


def _warn_of_pairs(command: str, explicit: set[str]) -> None:
    for flags, needed in _NEEDS.get(command, {}).items():
        if not explicit & {*needed.split()}:
            for flag in sorted(explicit & {*flags.split()}):
                warn(f"{flag} has no effect without {' or '.join(needed.split())}.")
    for flags, stronger in _YIELDS_TO.get(command, {}).items():
        for other in sorted(explicit & {*stronger.split()}):
            for flag in sorted(explicit & {*flags.split()}):
                warn(f"{flag} has no effect with {other}.")
