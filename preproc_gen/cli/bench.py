import json
import os
import tempfile
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli.options import (
    PATH,
    TakesImages,
    chart_option,
    connection_options,
    explicit_layers,
    json_option,
    stage_options,
    take_connection,
)
from preproc_gen.protocol.errors import InputError

_COUNT = click.IntRange(1, 1024)


def _counts(context: click.Context, parameter: click.Parameter, text: str | None) -> list[int]:
    parts: list[Any] = text.split(",") if text else []
    return sorted({_COUNT.convert(part, parameter, context) for part in parts})


@click.command("bench", cls=TakesImages)
@click.option("--images", type=PATH, multiple=True, help="Your own JPEGs, as they are.")
@click.option("--photo", type=PATH, help="A photo to scale to the four standard sizes.")
@click.option("--size", metavar="N", help="The network's height and width.  [default: 640]")
@click.option("--preset", metavar="NAME", help="Measure this family's preprocessing.")
@click.option("--engine", metavar="dali|python", help="What preprocesses.  [default: dali]")
@click.option("--dtype", metavar="float32|float16|uint8", help="The tensor's type.")
@click.option("--model", metavar="FILE", help="Measure a whole ONNX model, step by step.")
@click.option(
    "--free",
    type=click.Choice(["detector", "classifier", "segmenter"]),
    help="Measure a network that costs almost nothing, against a hand-written ensemble.",
)
@stage_options
@click.option("--fuse", is_flag=True, help="As for `generate`.")
@click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Any spec key.")
@click.option("--device", metavar="cpu|gpu", default="cpu", show_default=True)
@click.option("--cores", metavar="N,N", callback=_counts, help="In process.  [default: 1 and all]")
@click.option("--batch-size", type=_COUNT, default=1, show_default=True, help="In process.")
@click.option(
    "--concurrency",
    metavar="N,N",
    default="1,4,16",
    show_default=True,
    callback=_counts,
    help="Requests in flight.",
)
@click.option("--rounds", type=_COUNT, default=5, show_default=True)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 60),
    default=0.3,
    show_default=True,
    help="For each turn in a round.",
)
@click.option("--no-server", is_flag=True, help="Measure only in process.")
@click.option("--url", metavar="URL", help="Measure only this running Triton.")
@click.option("--name", default="letterbox", show_default=True, help="The pipeline at --url.")
@click.option(
    "--write-rivals", metavar="DIR", type=PATH, help="Only add the rival models to a repository."
)
@chart_option
@json_option
@connection_options
def command(
    images: tuple[Path, ...],
    photo: Path | None,
    cores: list[int],
    batch_size: int,
    concurrency: list[int],
    rounds: int,
    seconds: float,
    no_server: bool,
    free: str | None,
    url: str | None,
    name: str,
    write_rivals: Path | None,
    chart: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Measure a generated pipeline against the other ways to do it."""
    if (images and photo) or (url and no_server):
        pair = (
            "--images contradicts --photo" if images and photo else "--url contradicts --no-server"
        )
        raise InputError(f"{pair}. Give one or the other.")
    if (flags["model"] or free) and (url or no_server or write_rivals):
        raise InputError("--model and --free start a server. Leave out --url and --no-server.")
    if free and any(flags[key] for key in ("model", "preset", "size", "dtype")):
        raise InputError(
            "--free has its own network. Leave out --model, --preset, --size, --dtype."
        )

    from preproc_gen.client.folders import find_images
    from preproc_gen.performance.bench import baselines, run
    from preproc_gen.performance.bench.free_networks import FREE_NETWORKS, save_free_network
    from preproc_gen.performance.bench.measurement import Schedule, keep_freed_memory
    from preproc_gen.performance.bench.workloads import workloads
    from preproc_gen.resolve.stages import resolve_pipeline

    connection = take_connection(flags)
    if free:
        scratch = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
        flags["model"] = save_free_network(free, Path(scratch) / f"{free}.onnx")
        flags["decoder"] = FREE_NETWORKS[free][2]
    resolved = resolve_pipeline(explicit_layers(None, flags | {"height": None, "width": None}))
    spec = resolved.spec
    if (
        spec.input != "encoded"
        or not spec.takes_photos
        or spec.tensor_channels != 3
        or spec.per_request
        or spec.decode.gray
    ):
        raise InputError("bench measures JPEGs to colour tensors, with no per-request values.")
    keep_freed_memory()
    if write_rivals:
        baselines.write_rivals(spec, write_rivals)
        click.echo(f"Added the rivals to {write_rivals}. {baselines.OPENCV_MODEL} needs OpenCV there.")
        return
    cores = cores or sorted({1, len(os.sched_getaffinity(0))})
    schedule = Schedule(
        workloads(find_images(images), photo), cores, concurrency, batch_size, rounds, seconds
    )
    if url:
        report = run.bench_url(url, name, connection, schedule)
    elif spec.model:
        report = run.bench_model(resolved, schedule, bool(free))
    else:
        report = run.bench_here(
            spec, schedule, not no_server, lambda text: click.echo(text, err=True)
        )
    click.echo(json.dumps(report.as_json(), indent=2) if as_json else report.as_text())
    if chart:
        report.save_chart(chart)
