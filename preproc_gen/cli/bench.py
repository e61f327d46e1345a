import json
import os
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli.options import PATH, TakesImages, connection_options, json_option
from preproc_gen.errors import InputError

_COUNT = click.IntRange(1, 1024)


def _counts(context: click.Context, parameter: click.Parameter, text: str | None) -> list[int]:
    parts: list[Any] = text.split(",") if text else []
    return sorted({_COUNT.convert(part, parameter, context) for part in parts})


@click.command("bench", cls=TakesImages)
@click.option("--images", type=PATH, multiple=True, help="Your own JPEGs, as they are.")
@click.option("--photo", type=PATH, help="A photo to scale to the four standard sizes.")
@click.option("--size", default="640", show_default=True, help="The letterbox's size.")
@click.option("--device", metavar="cpu|gpu", default="cpu", show_default=True)
@click.option("--cores", metavar="N,N", callback=_counts, help="In process.  [default: 1 and all]")
@click.option("--batch-size", type=_COUNT, default=8, show_default=True, help="In process.")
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
@click.option("--chart", type=PATH, help="Save a chart, as PNG or SVG.")
@json_option
@connection_options
def command(
    images: tuple[Path, ...],
    photo: Path | None,
    size: str,
    device: str,
    cores: list[int],
    batch_size: int,
    concurrency: list[int],
    rounds: int,
    seconds: float,
    no_server: bool,
    url: str | None,
    name: str,
    write_rivals: Path | None,
    chart: Path | None,
    as_json: bool,
    **connection: Any,
) -> None:
    """Measure the generated letterbox against the other ways to do it."""
    if (images and photo) or (url and no_server):
        pair = (
            "--images contradicts --photo" if images and photo else "--url contradicts --no-server"
        )
        raise InputError(f"{pair}. Give one or the other.")
    if chart and (chart.suffix.lower() not in (".png", ".svg") or not chart.parent.is_dir()):
        raise InputError(f"--chart {chart}: name a .png or .svg file in a folder that exists.")

    from preproc_gen.bench import rivals, run
    from preproc_gen.bench.workloads import workloads
    from preproc_gen.client.folders import find_images
    from preproc_gen.resolve.loading import spec_from

    spec = spec_from({"resize": {"height": size, "width": size}, "serving": {"device": device}})
    if write_rivals:
        rivals.write_rivals(spec, write_rivals)
        click.echo(f"Added the rivals to {write_rivals}. {rivals.OPENCV_MODEL} needs OpenCV there.")
        return
    cores = cores or sorted({1, len(os.sched_getaffinity(0))})
    schedule = run.Schedule(
        workloads(find_images(images), photo), cores, concurrency, batch_size, rounds, seconds
    )
    if url:
        report = run.bench_url(url, name, connection, schedule)
    else:
        report = run.bench_here(
            spec, schedule, not no_server, lambda text: click.echo(text, err=True)
        )
    click.echo(json.dumps(report.as_json(), indent=2) if as_json else report.as_text())
    if chart:
        report.save_chart(chart)
