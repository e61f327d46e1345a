"""This module defines the command `preproc-gen tune`."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli import options

_POSITIVE = options.NumberRange(0, min_open=True)


@click.command("tune", cls=options.CommandWithImageList)
@options.repository_argument
@click.option("--name", help="The pipeline to tune, if the repository has several.")
@click.option("--images", type=options.PATH, multiple=True, help="Photos like those in production.")
@click.option("--p99", metavar="MS", type=_POSITIVE, help="The highest p99 latency to accept.")
@click.option("--budget", type=_POSITIVE, default=120, show_default=True, help="Seconds to spend.")
@click.option("--url", metavar="URL", help="Use this server, which serves DIR under model control.")
@click.option(
    "--cores",
    type=click.IntRange(1),
    help="The number of cores on the server.  [default: this machine's]",
)
@click.option(
    "--no-fuse", is_flag=True, help="Measure the pipeline unfused. --write then unfuses it."
)
@click.option("--write", is_flag=True, help="Regenerate with the best settings, and verify.")
@options.chart_option
@options.json_option
@options.connection_options
def command(
    repository: Path,
    name: str | None,
    images: tuple[Path, ...],
    p99: float | None,
    budget: float,
    url: str | None,
    cores: int | None,
    no_fuse: bool,
    write: bool,
    chart: Path | None,
    as_json: bool,
    **connection: Any,
) -> None:
    """Find the cores, instances, threads and batch size that serve the most images."""
    from preproc_gen.build.repository.manifest import find_manifest
    from preproc_gen.build.repository.writing import refuse_edited
    from preproc_gen.checks.verify.run import verify_files
    from preproc_gen.performance.tuning.candidates import unfused
    from preproc_gen.performance.tuning.run import tune, write_choice
    from preproc_gen.protocol.errors import warn

    manifest = find_manifest(repository, name)
    spec = unfused(manifest.spec) if no_fuse else manifest.spec
    if no_fuse and spec == manifest.spec:
        warn(f"--no-fuse has no effect, because '{spec.name}' is not fused.")
    if write:
        # Edited files are refused before the measuring, which takes minutes.
        refuse_edited(manifest.edited(repository), repository, False, "`regenerate` would replace")
    if not images:
        warn("A synthetic 1280x720 photo is sent. For realistic results, give --images.")
    with options.sigterm_as_keyboard_interrupt():
        report = tune(repository, spec, images, url, connection if url else {}, cores, budget, p99)
    if chart:
        report.save_chart(chart)
    content = report.as_json()
    lines = [report.as_text()]
    status = report.exit_status
    was_unfused = spec != manifest.spec
    if write and report.best and (report.best.settings != report.present or was_unfused):
        written, notes = write_choice(repository, spec, report.best.settings)
        verification = verify_files(repository, written.ensemble, images)
        content |= {"written": written.ensemble, "verified": verification.verdict}
        lines += [*notes, verification.verdict]
        status = verification.exit_status
    click.echo(json.dumps(content, indent=2) if as_json else "\n".join(lines))
    sys.exit(status)
