"""This module warns about command-line flags that have no effect."""

from collections import Counter
from contextlib import suppress

import click

from preproc_gen.protocol.errors import warn

# In this file, each string is a list of flags that are separated by spaces.
_CONNECTION = "--timeout --header --ssl --root-certificates --private-key --certificate-chain"
_IN_PROCESS = "--cores --batch-size"
_PIPELINE = "--size --preset --engine --dtype --fuse --set --device"
_COMPARISON = "--images --annotations --class-map --max-drop --min-agreement --accept-changes"

# By command: the flags on the left have no effect without one of the flags on the right.
_NEEDS = {
    "infer": {"--font": "--draw", "--annotations --class-map": "--coco"},
    "eval": {"--sample": "--search"},
    "verify": {"--takes": "--against", "--start-timeout": "--serve", _CONNECTION: "--url"},
    "tune": {_CONNECTION: "--url"},
    "status": {_CONNECTION: "--url --watch"},
    "bench": {f"--name {_CONNECTION}": "--url"},
    "compare": {"--max-drop --class-map": "--annotations"},
    "deploy": {
        "--max-drop --class-map": "--annotations",
        "--min-agreement": "--images --annotations",
    },
}
# By command: the flags on the left have no effect together with any of the flags on the right.
_OVERRIDDEN_BY = {
    "eval": {f"--name {_CONNECTION}": "--search", _CONNECTION: "--repository"},
    # `infer` also uses --timeout for cameras and streams, so that flag keeps its effect.
    "infer": {_CONNECTION.removeprefix("--timeout"): "--repository"},
    "deploy": {f"--keep {_COMPARISON}": "--rollback"},
    "bench": {
        _IN_PROCESS: "--url --model --free",
        _PIPELINE: "--url",
        "--concurrency": "--no-server",
        f"--images --photo --rounds --seconds --chart {_IN_PROCESS}": "--write-rivals",
    },
}


def warn_of_unused_flags(command: click.Command, arguments: list[str]) -> None:
    """Warn about each flag that is repeated, lacks another flag, or is overridden by one."""
    # The command reports wrong arguments itself, when it parses them.
    with suppress(click.UsageError):
        parser = command.make_parser(click.Context(command))
        _, _, parameters = parser.parse_args(list(arguments))
        counts = Counter(option for option in parameters if isinstance(option, click.Option))
        for option, count in counts.items():
            if count > 1 and not (option.multiple or option.is_flag):
                warn(f"{option.opts[-1]} is given {count} times, and only the last has an effect.")
        _warn_of_combinations(str(command.name), {option.opts[-1] for option in counts})


def _warn_of_combinations(command: str, explicit_flags: set[str]) -> None:
    def explicit_among(flags: str) -> list[str]:
        return sorted(explicit_flags.intersection(flags.split()))

    for flags, needed in _NEEDS.get(command, {}).items():
        if not explicit_among(needed):
            for flag in explicit_among(flags):
                warn(f"{flag} has no effect without {' or '.join(needed.split())}.")
    for flags, overriding in _OVERRIDDEN_BY.get(command, {}).items():
        for overriding_flag in explicit_among(overriding):
            for flag in explicit_among(flags):
                warn(f"{flag} has no effect with {overriding_flag}.")
