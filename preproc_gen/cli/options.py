"""This module defines the options and the helpers that several commands share."""

import glob
import logging
import math
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from preproc_gen.protocol.errors import InputError, Reasoning, WarningNote

if TYPE_CHECKING:
    from preproc_gen.client import Client
    from preproc_gen.resolve.resolution import Resolved
    from preproc_gen.resolve.settings import Layer

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_log = logging.getLogger(__name__)

PATH = click.Path(path_type=Path)
DEFAULT_REPOSITORY = "model_repository"
DEFAULT_URL = "localhost:8001"


class NumberRange(click.FloatRange):
    """Accepts a float in a range. Unlike click's class it refuses NaN, which passes any limit."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail("expected a number, but found nan", param, ctx)
        return number


repository_argument = click.argument(
    "repository", metavar="[DIR]", type=PATH, default=DEFAULT_REPOSITORY
)
repository_option = click.option(
    "--repository",
    metavar="DIR",
    type=PATH,
    help="Run this repository in this process, with no server.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
start_timeout_option = click.option(
    "--start-timeout",
    type=NumberRange(0, min_open=True),
    default=120,
    show_default=True,
    help="Seconds that a local Triton may take to load its models.",
)


def _check_chart_path(_context: object, _parameter: object, path: Path | None) -> Path | None:
    if path is None:
        return None
    if path.suffix.lower() not in (".png", ".svg") or not path.parent.is_dir():
        raise InputError(f"--chart {path}: name a .png or .svg file in a folder that exists.")
    return path


chart_option = click.option(
    "--chart", type=PATH, callback=_check_chart_path, help="Save a chart, as PNG or SVG."
)


def _parse_class_map(
    _context: object, _parameter: object, pairs: tuple[str, ...]
) -> dict[str, str]:
    """Return the model's name for each class, by that class's name in the annotations."""
    class_map = {}
    for pair in pairs:
        annotated_name, _, model_name = pair.rpartition("=")
        if not annotated_name or not model_name:
            raise click.BadParameter(
                f"expected ANNOTATED=MODEL, but found '{pair}'. Write it as aeroplane=airplane, "
                "with the model's name last."
            )
        class_map[annotated_name] = model_name
    return class_map


class_map_option = click.option(
    "--class-map",
    metavar="ANNOTATED=MODEL",
    multiple=True,
    callback=_parse_class_map,
    help="Match a class of the annotations to the model's name for it.",
)
takes_option = click.option(
    "--takes",
    type=click.Choice(["pillow", "rgb", "bgr", "tensor", "float-tensor"], False),
    help="What your transform is given: a Pillow image, an array in this order, or a CHW tensor.",
)


class CommandWithImageList(click.Command):
    """Lets one --images flag take every path that follows it.

    A shell expands `--images *.jpg` into one flag and many paths, but click would give the flag
    only the first path. A model repository among the paths is left as the command's argument.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Rewrite `--images a b` as `--images a --images b`, and then parse as usual."""
        expanded: list[str] = []
        for word in args:
            if _ends_with_image(expanded) and not word.startswith("-") and not _is_repository(word):
                expanded.append("--images")
            expanded.append(word)
        return super().parse_args(ctx, expanded)


def _ends_with_image(words: list[str]) -> bool:
    """Return whether a command line ends with `--images PATH` or with `--images=PATH`."""
    if len(words) >= 2 and words[-2] == "--images":
        return True
    return bool(words) and words[-1].startswith("--images=")


def _is_repository(path: str) -> bool:
    return bool(glob.glob(f"{glob.escape(path)}/*/config.pbtxt"))  # noqa: PTH207


def combine_options(*options: Decorator) -> Decorator:
    """Combine several click options into one decorator."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


# These flags have no click types. The spec checks their values, so that a flag and a YAML key give
# the same message.
spec_options = combine_options(
    click.option(
        "--preset", metavar="NAME", help="Use a model family's preprocessing. `presets` lists them."
    ),
    click.option(
        "--from",
        "from_file",
        metavar="FILE|FOLDER|MODULE:NAME|HUB_ID",
        help="Take the preprocessing from a processor's config, a checkpoint folder, an "
        "Ultralytics export, a hub model, or your own transform, whose code is then run.",
    ),
    takes_option,
    click.option("--size", metavar="N", help="The network's height and width.  [default: 640]"),
    click.option("--height", metavar="H", help="The network's height."),
    click.option("--width", metavar="W", help="The network's width."),
    click.option("--pad", metavar="two-sided|one-sided|none", help="Where the padding goes."),
    click.option(
        "--stride",
        metavar="N",
        help="Pad only up to a multiple of N, as YOLO's minimum rectangle does.",
    ),
    click.option("--stretch", is_flag=True, help="Ignore the aspect ratio."),
    click.option("--filter", metavar="NAME", help="How to resize.  [default: opencv_linear]"),
    click.option("--no-upscale", is_flag=True, help="Never enlarge an image."),
    click.option("--fill", metavar="V|R,G,B", help="The padding's colour.  [default: 114]"),
    click.option(
        "--border",
        metavar="MODE",
        help="How to pad: constant, reflect, symmetric, replicate or circular.",
    ),
    click.option(
        "--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Set any spec key."
    ),
)

stage_options = combine_options(
    click.option(
        "--then",
        metavar="SPEC|MODEL",
        multiple=True,
        help="Run another network on each box that is found.",
    ),
    click.option("--tile", metavar="N", help="Run the detector on tiles of N pixels."),
    click.option(
        "--overlap", metavar="FRACTION", help="How much neighbouring tiles overlap.  [default: 0.2]"
    ),
)

input_options = combine_options(
    click.option(
        "--input",
        metavar="encoded|raw|clip|volume|signal",
        help="What a request holds: image files, or a kind of array.",
    ),
    click.option(
        "--input-dtype", metavar="uint8|uint16|float32", help="The data type of the input's values."
    ),
    click.option("--channels", metavar="N", help="Take raw arrays with N channels."),
    click.option("--frames", metavar="N", help="Sample or pad a clip to this length."),
    click.option("--depth", metavar="D", help="Resize a volume to this depth."),
    click.option("--color", metavar="rgb|bgr|gray", help="The tensor's channels and their order."),
    click.option(
        "--engine",
        metavar="dali|python",
        help="The library that does the preprocessing.  [default: dali]",
    ),
)


def explicit_layers(spec_file: Path | None, flags: dict[str, Any]) -> list["Layer"]:
    """Return the user's settings, lowest priority first: the spec file, the flags, then --set.

    A layer holds the spec keys that one source sets, and the name of that source for messages.
    """
    from preproc_gen.resolve.flags import SWITCHES, VALUE_FLAGS
    from preproc_gen.resolve.loading import assignment_layer, file_layer, user_layer
    from preproc_gen.resolve.settings import NETWORK_HEIGHT, NETWORK_WIDTH, Layer, Settings

    layers = [file_layer(spec_file)] if spec_file else []
    if flags.get("fuse") and flags.get("no_fuse"):
        raise InputError("--fuse contradicts --no-fuse. Give only one of them.")
    if flags["size"] is not None and (flags["height"] is not None or flags["width"] is not None):
        raise InputError("--size contradicts --height and --width. Give only one of them.")
    for side, key in (("height", NETWORK_HEIGHT), ("width", NETWORK_WIDTH)):
        flag = side if flags["size"] is None else "size"
        if flags[flag] is not None:
            # The network's size is not a key of the spec, because it may become the size of the
            # resize or of the crop. So its text is parsed and checked as `resize` would do it.
            parsed = Settings([user_layer({f"resize.{side}": flags[flag]}, f"--{flag}")])
            length = getattr(parsed.spec.resize, side)
            layers.append(Layer(f"--{flag}", {key: length}))
    for flag, value in sorted(flags.items()):
        origin = "--" + flag.replace("_", "-")
        if flag in VALUE_FLAGS and value is not None:
            layers.append(user_layer({VALUE_FLAGS[flag]: value}, origin))
        elif flag in SWITCHES and value:
            layers.append(user_layer(SWITCHES[flag], origin))
    if flags.get("then"):
        layers.append(user_layer({"then": flags["then"]}, "--then"))
    return layers + [assignment_layer(assignment) for assignment in flags["assignments"]]


def resolve_spec(spec_file: Path | None, flags: dict[str, Any]) -> "Resolved":
    """Resolve a command's spec file and flags into a complete pipeline."""
    from preproc_gen.checks.training.origins import import_preprocessing, recover_processor
    from preproc_gen.resolve.stages import resolve_pipeline

    layers = explicit_layers(spec_file, flags)
    imported = import_preprocessing(flags["from_file"], flags["takes"])
    return resolve_pipeline(layers, imported, recover=recover_processor)


def _parse_headers(_context: object, _parameter: object, lines: tuple[str, ...]) -> dict[str, str]:
    headers = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if not colon:
            # The message leaves the header out, because it may hold a secret.
            raise click.BadParameter("the header has no colon. Write it as 'Name: value'.")
        headers[name.strip()] = value.strip()
    return headers


# These options have the same names as the arguments of Client.
connection_options = combine_options(
    click.option(
        "--timeout",
        type=NumberRange(0, min_open=True),
        default=60,
        show_default=True,
        help="Seconds to wait for the server.",
    ),
    click.option(
        "--header",
        "headers",
        multiple=True,
        callback=_parse_headers,
        metavar="'NAME: VALUE'",
        help="Send this header with every request.",
    ),
    click.option("--ssl", is_flag=True, help="Use TLS."),
    click.option("--root-certificates", type=PATH, help="A PEM file of the certificates to trust."),
    click.option("--private-key", type=PATH, help="The client's PEM key."),
    click.option("--certificate-chain", type=PATH, help="The client's PEM certificates."),
)


def pop_connection_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Remove the connection flags from `flags`, and return them as arguments for Client."""
    names = ("timeout", "headers", "ssl", "root_certificates", "private_key", "certificate_chain")
    return {name: flags.pop(name) for name in names}


def print_note(note: str) -> None:
    """Print a note. A WarningNote goes to stderr, and Reasoning is shown only with --verbose."""
    if isinstance(note, WarningNote):
        click.echo(f"Warning: {note}", err=True)
    elif not isinstance(note, Reasoning) or _log.isEnabledFor(logging.DEBUG):
        click.echo(note)


def open_client(
    url: str | None,
    repository: Path | None,
    name: str | None,
    connection: dict[str, Any],
    concurrency: int | None = None,
    version: int | None = None,
) -> "Client":
    """Return a client of a server or, with --repository, one that runs in this process."""
    from preproc_gen.client import Client

    if url and repository:
        raise InputError("--repository contradicts --url. Give only one of them.")
    if repository:
        return Client.local(repository, name, concurrency=concurrency, version=version)
    return Client(
        url or DEFAULT_URL, name, concurrency=concurrency or 4, version=version, **connection
    )


@contextmanager
def sigterm_as_keyboard_interrupt() -> Iterator[None]:
    """Turn SIGTERM into KeyboardInterrupt, so that a job finishes its files when stopped."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
