"""Options that several commands share."""

import glob
import logging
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

repository_argument = click.argument(
    "repository", metavar="[DIR]", type=PATH, default=DEFAULT_REPOSITORY
)
repository_option = click.option(
    "--repository", metavar="DIR", type=PATH, help="Run this repository here, with no server."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
start_timeout_option = click.option(
    "--start-timeout",
    type=click.FloatRange(0, min_open=True),
    default=120,
    show_default=True,
    help="Seconds that a local Triton may take to load its models.",
)


def _chart_path(_context: object, _parameter: object, path: Path | None) -> Path | None:
    if path and (path.suffix.lower() not in (".png", ".svg") or not path.parent.is_dir()):
        raise InputError(f"--chart {path}: name a .png or .svg file in a folder that exists.")
    return path


chart_option = click.option(
    "--chart", type=PATH, callback=_chart_path, help="Save a chart, as PNG or SVG."
)


def _class_map(_context: object, _parameter: object, pairs: tuple[str, ...]) -> dict[str, str]:
    parts = [pair.rpartition("=") for pair in pairs]
    if not all(theirs and own for theirs, _, own in parts):
        raise click.BadParameter("write it as aeroplane=airplane, with the model's name last")
    return {theirs: own for theirs, _, own in parts}


class_map_option = click.option(
    "--class-map",
    metavar="THEIRS=MODEL'S",
    multiple=True,
    callback=_class_map,
    help="The model's name for a class of the annotations.",
)
takes_option = click.option(
    "--takes",
    type=click.Choice(["pillow", "rgb", "bgr", "tensor", "float-tensor"], False),
    help="What your transform is given: a Pillow image, an array in this order, or a CHW tensor.",
)


class TakesImages(click.Command):
    """Lets one --images take every path after it, as a shell's `*.jpg` gives them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled: list[str] = []
        for word in args:
            follows_an_image = spelled[-2:-1] == ["--images"] or "".join(spelled[-1:]).startswith(
                "--images="
            )
            if follows_an_image and not word.startswith("-") and not _is_repository(word):
                spelled.append("--images")
            spelled.append(word)
        return super().parse_args(ctx, spelled)


def _is_repository(path: str) -> bool:
    return bool(glob.glob(f"{glob.escape(path)}/*/config.pbtxt"))  # noqa: PTH207


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


# The spec checks these values, so that a flag and a YAML key give the same message.
spec_options = _together(
    click.option("--preset", metavar="NAME", help="A model family; see `presets`."),
    click.option(
        "--from",
        "from_file",
        metavar="FILE|FOLDER|MODULE:NAME|HUB_ID",
        help="A processor's config, an Ultralytics export, your own transform (which is run), or "
        "a Hugging Face or timm model.",
    ),
    takes_option,
    click.option("--size", metavar="N", help="The network's height and width.  [default: 640]"),
    click.option("--height", metavar="H", help="The network's height."),
    click.option("--width", metavar="W", help="The network's width."),
    click.option("--pad", metavar="two-sided|one-sided|none", help="Where the padding goes."),
    click.option("--stride", metavar="N", help="Pad only to the minimum rectangle."),
    click.option("--stretch", is_flag=True, help="Ignore the aspect ratio."),
    click.option("--filter", metavar="NAME", help="How to resize.  [default: opencv_linear]"),
    click.option("--no-upscale", is_flag=True, help="Never enlarge an image."),
    click.option("--fill", metavar="V|R,G,B", help="The padding's colour.  [default: 114]"),
    click.option(
        "--border", metavar="MODE", help="constant, reflect, symmetric, replicate or circular."
    ),
    click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Any spec key."),
)

stage_options = _together(
    click.option(
        "--then", metavar="SPEC|MODEL", multiple=True, help="A later stage, for each box found."
    ),
    click.option("--tile", metavar="N", help="Detect in tiles of this size."),
    click.option("--overlap", metavar="FRACTION", help="Of neighbouring tiles.  [default: 0.2]"),
)

input_options = _together(
    click.option(
        "--input", metavar="encoded|raw|clip|volume|signal", help="Image files, or a kind of array."
    ),
    click.option("--input-dtype", metavar="uint8|uint16|float32", help="The source's type."),
    click.option("--channels", metavar="N", help="Take raw arrays of so many channels."),
    click.option("--frames", metavar="N", help="Sample or pad a clip to this length."),
    click.option("--depth", metavar="D", help="A volume's depth."),
    click.option("--color", metavar="rgb|bgr|gray", help="The tensor's channels."),
    click.option("--engine", metavar="dali|python", help="What preprocesses.  [default: dali]"),
)


def explicit_layers(spec_file: Path | None, flags: dict[str, Any]) -> list["Layer"]:
    """The YAML file, then each flag, then each --set."""
    from preproc_gen.resolve.flags import SWITCHES, VALUE_FLAGS
    from preproc_gen.resolve.loading import assignment_layer, file_layer, user_layer
    from preproc_gen.resolve.settings import NETWORK_HEIGHT, NETWORK_WIDTH, Layer, Settings

    layers = [file_layer(spec_file)] if spec_file else []
    if flags.get("fuse") and flags.get("no_fuse"):
        raise InputError("--fuse contradicts --no-fuse. Give only one of them.")
    if flags["size"] is not None and (flags["height"], flags["width"]) != (None, None):
        raise InputError("--size contradicts --height and --width. Give one or the other.")
    for side, key in (("height", NETWORK_HEIGHT), ("width", NETWORK_WIDTH)):
        flag = side if flags["size"] is None else "size"
        if flags[flag] is not None:
            checked = Settings([user_layer({f"resize.{side}": flags[flag]}, f"--{flag}")])
            layers.append(Layer(f"--{flag}", {key: getattr(checked.spec.resize, side)}))
    for flag, value in sorted(flags.items()):
        origin = "--" + flag.replace("_", "-")
        if flag in VALUE_FLAGS and value is not None:
            layers.append(user_layer({VALUE_FLAGS[flag]: value}, origin))
        elif flag in SWITCHES and value:
            layers.append(user_layer(SWITCHES[flag], origin))
    if flags.get("then"):
        layers.append(user_layer({"then": flags["then"]}, "--then"))
    return layers + [assignment_layer(assignment) for assignment in flags["assignments"]]


def resolved(spec_file: Path | None, flags: dict[str, Any]) -> "Resolved":
    from preproc_gen.checks.training.origins import imported_from, recover_processor
    from preproc_gen.resolve.stages import resolve_pipeline

    layers = explicit_layers(spec_file, flags)
    imported = imported_from(flags["from_file"], flags["takes"])
    return resolve_pipeline(layers, imported, recover=recover_processor)


def _headers(_context: object, _parameter: object, lines: tuple[str, ...]) -> dict[str, str]:
    pairs = [line.partition(":") for line in lines]
    if not all(colon for _, colon, _ in pairs):
        raise click.BadParameter("write it as 'Name: value'")
    return {name.strip(): value.strip() for name, _, value in pairs}


# Named as the arguments of Client.
connection_options = _together(
    click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        default=60,
        show_default=True,
        help="Seconds to wait for the server.",
    ),
    click.option(
        "--header",
        "headers",
        multiple=True,
        callback=_headers,
        metavar="'NAME: VALUE'",
        help="Send with every request.",
    ),
    click.option("--ssl", is_flag=True, help="Use TLS."),
    click.option("--root-certificates", type=PATH, help="The PEM file to trust."),
    click.option("--private-key", type=PATH, help="The client's PEM key."),
    click.option("--certificate-chain", type=PATH, help="The client's PEM certificates."),
)


def take_connection(flags: dict[str, Any]) -> dict[str, Any]:
    names = ("timeout", "headers", "ssl", "root_certificates", "private_key", "certificate_chain")
    return {name: flags.pop(name) for name in names}


def say(note: str) -> None:
    """Print a note. A warning goes to stderr, and reasoning is shown only under --verbose."""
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
    from preproc_gen.client import Client

    if url and repository:
        raise InputError("--repository contradicts --url. Give one or the other.")
    if repository:
        return Client.local(repository, name, concurrency=concurrency, version=version)
    return Client(
        url or DEFAULT_URL, name, concurrency=concurrency or 4, version=version, **connection
    )


@contextmanager
def stopped_like_ctrl_c() -> Iterator[None]:
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)
