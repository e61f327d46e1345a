"""This module defines the command `preproc-gen bench`."""

import json
import os
import tempfile
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from preproc_gen.cli import options
from preproc_gen.protocol.errors import InputError

if TYPE_CHECKING:
    from preproc_gen.resolve.resolution import Resolved

_COUNT = click.IntRange(1, 1024)
# The summary describes the default settings on the standard images. A run with any of these flags
# measures something else, and so has no summary.
_NON_DEFAULT_FLAGS = (
    *("--images", "--size", "--preset", "--dtype", "--set", "--fuse", "--no-fuse", "--device"),
    *("--model", "--free", "--then", "--tile", "--overlap"),
)
_FLAGS_WITHOUT_LOCAL_SERVER = ("--url", "--no-server", "--write-rivals")
# Each entry holds some flags, the flags that they cannot be combined with, and the reason.
_CONTRADICTIONS = [
    (["--images"], ["--photo"], "both choose the images"),
    (["--url", "--bursts"], ["--no-server"], "it measures a server"),
    (["--model", "--free", "--summary"], _FLAGS_WITHOUT_LOCAL_SERVER, "it starts its own server"),
    (["--free"], ["--model", "--preset", "--size", "--dtype"], "it has its own network"),
    (["--summary"], _NON_DEFAULT_FLAGS, "it measures the default settings"),
    (
        ["--summary"],
        ["--chart", "--concurrency", "--cores", "--batch-size"],
        "it always takes the same measurements, and prints them only as tables",
    ),
]


def _parse_counts(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> list[int]:
    """Return the sorted numbers of an option such as `--cores 1,4`."""
    parts: list[Any] = text.split(",") if text else []
    return sorted({_COUNT.convert(part, parameter, context) for part in parts})


def _explicit_flags(context: click.Context) -> set[str]:
    """Return the flags that the user gave on the command line."""
    return {
        parameter.opts[0]
        for parameter in context.command.params
        if context.get_parameter_source(parameter.name or "") is ParameterSource.COMMANDLINE
    }


def _check_contradictions(explicit: Collection[str]) -> None:
    for flags, other_flags, reason in _CONTRADICTIONS:
        flag = next((name for name in flags if name in explicit), None)
        other_flag = next((name for name in other_flags if name in explicit), None)
        if flag and other_flag:
            raise InputError(
                f"{flag} contradicts {other_flag}, because {reason}. Give only one of them."
            )


def _resolve(flags: dict[str, Any], free: str | None) -> "Resolved":
    """Return the pipeline to measure, as `generate` would write it."""
    from preproc_gen.performance.bench.summary import free_pipeline
    from preproc_gen.performance.bench.whole_model import as_generated
    from preproc_gen.resolve.resolution import resolve
    from preproc_gen.resolve.stages import resolve_pipeline

    # `explicit_layers` also reads --height and --width, which this command does not have.
    layers = options.explicit_layers(None, flags | {"height": None, "width": None})
    if free:
        scratch = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
        return free_pipeline(free, Path(scratch), layers)
    keys = [key for layer in layers for key in layer.values]
    has_stages_or_tiles = any(key.startswith(("then", "tiles")) for key in keys)
    if has_stages_or_tiles:
        resolved = resolve_pipeline(layers)
    else:
        # The speed can be measured even if nothing says how the model was trained.
        resolved = resolve(layers, allow_guess=True)
    spec = resolved.spec
    is_colour_jpeg = spec.input == "encoded" and spec.takes_photos and not spec.decode.gray
    if not is_colour_jpeg or spec.tensor_channels != 3 or spec.per_request:
        raise InputError(
            "bench measures only pipelines from a JPEG file to a colour tensor, with no values "
            "for each request. Remove the settings for grey, raw or per_request input."
        )
    return as_generated(resolved) if spec.model else resolved


@click.command("bench", cls=options.CommandWithImageList)
@click.option("--images", type=options.PATH, multiple=True, help="Measure on your own JPEG files.")
@click.option("--photo", type=options.PATH, help="Scale this photo to the four standard sizes.")
@click.option("--size", metavar="N", help="The network's height and width.  [default: 640]")
@click.option("--preset", metavar="NAME", help="Measure this model family's preprocessing.")
@click.option("--engine", metavar="dali|python", help="The preprocessing engine.  [default: dali]")
@click.option("--dtype", metavar="float32|float16|uint8", help="The type of the tensor.")
@click.option("--model", metavar="FILE", help="Measure a whole ONNX model, step by step.")
@click.option(
    "--free",
    type=click.Choice(["detector", "classifier", "segmenter"]),
    help="Measure a network that costs almost nothing, against hand-written ensembles.",
)
@click.option(
    "--summary",
    is_flag=True,
    help="Measure only the summary of the default settings. A run with no flags ends with it too.",
)
@options.stage_options
@click.option("--fuse", is_flag=True, help="Fuse the network as `generate --fuse` does, or fail.")
@click.option("--no-fuse", is_flag=True, help="Measure the network unfused.")
@click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Set any spec key.")
@click.option(
    "--device", metavar="cpu|gpu", default="cpu", show_default=True, help="Where DALI runs."
)
@click.option(
    "--cores",
    metavar="N,N",
    callback=_parse_counts,
    help="The numbers of cores to measure on, in process.  [default: 1 and all]",
)
@click.option(
    "--batch-size", type=_COUNT, default=1, show_default=True, help="The batch size in process."
)
@click.option(
    "--concurrency",
    metavar="N,N",
    default="1,4,16",
    show_default=True,
    callback=_parse_counts,
    help="The numbers of requests in flight to measure with.",
)
@click.option(
    "--bursts",
    type=click.IntRange(0),
    default=100,
    show_default=True,
    help="How many bursts of four requests to send to the idle server.",
)
@click.option("--rounds", type=_COUNT, default=5, show_default=True, help="The number of rounds.")
@click.option(
    "--seconds",
    type=options.NumberRange(0, 60),
    default=0.3,
    show_default=True,
    help="How long the pipeline and each baseline run in each round.",
)
@click.option("--no-server", is_flag=True, help="Measure only in process.")
@click.option("--url", metavar="URL", help="Measure only this running Triton.")
@click.option("--name", help="The pipeline at --url, if the server has several.")
@click.option(
    "--write-rivals",
    "baselines_repository",
    metavar="DIR",
    type=options.PATH,
    help="Add the baseline models to this repository for a later --url, and measure nothing.",
)
@options.chart_option
@options.json_option
@options.connection_options
def command(
    images: tuple[Path, ...],
    photo: Path | None,
    cores: list[int],
    batch_size: int,
    concurrency: list[int],
    bursts: int,
    rounds: int,
    seconds: float,
    no_server: bool,
    free: str | None,
    summary: bool,
    url: str | None,
    name: str | None,
    baselines_repository: Path | None,
    chart: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Measure a generated pipeline against hand-written baselines."""
    explicit = _explicit_flags(click.get_current_context())
    _check_contradictions(explicit)

    from preproc_gen.client.folders import find_images
    from preproc_gen.performance.bench import baselines, run
    from preproc_gen.performance.bench.measurement import Schedule, keep_freed_memory
    from preproc_gen.performance.bench.workloads import workloads

    connection = options.pop_connection_options(flags)
    resolved = _resolve(flags, free)
    spec = resolved.spec
    show_progress = partial(click.echo, err=True)
    if baselines_repository:
        baselines.write_baselines(spec, baselines_repository)
        click.echo(
            f"Added the baselines to {baselines_repository}. The model {baselines.OPENCV_MODEL} "
            "needs OpenCV on the server."
        )
        return
    keep_freed_memory()
    cores = cores or sorted({1, len(os.sched_getaffinity(0))})
    image_sets = workloads(find_images(images), photo)
    schedule = Schedule(image_sets, cores, concurrency, batch_size, rounds, seconds, bursts)
    if url:
        report = run.bench_url(url, name, connection, schedule)
    elif summary:
        report = run.bench_summary(spec, schedule, show_progress)
    elif spec.model:
        report = run.bench_model(resolved, schedule, is_free=bool(free))
    else:
        with_summary = explicit.isdisjoint(_NON_DEFAULT_FLAGS)
        report = run.bench_here(spec, schedule, not no_server, with_summary, show_progress)
    click.echo(json.dumps(report.as_json(), indent=2) if as_json else report.as_text())
    if chart:
        report.save_chart(chart)
