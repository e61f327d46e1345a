import json
import sys
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli import options

_POSITIVE = click.FloatRange(0, min_open=True)


@click.command("tune", cls=options.TakesImages)
@options.repository_argument
@click.option("--name", help="The pipeline, where there are several.")
@click.option("--images", type=options.PATH, multiple=True, help="Photos like those it will get.")
@click.option("--p99", metavar="MS", type=_POSITIVE, help="The highest latency to accept.")
@click.option("--budget", type=_POSITIVE, default=120, show_default=True, help="Seconds to spend.")
@click.option("--url", metavar="URL", help="A server of DIR that is under model control.")
@click.option("--cores", type=click.IntRange(1), help="The server's.  [default: this machine's]")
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
    write: bool,
    chart: Path | None,
    as_json: bool,
    **connection: Any,
) -> None:
    """Find the instances, threads and batch size with which the whole endpoint serves most."""
    from preproc_gen.build.repository.manifest import find_manifest
    from preproc_gen.build.repository.writing import refuse_edited
    from preproc_gen.checks.verify.run import verify_files
    from preproc_gen.performance.tuning.run import tune, write_choice
    from preproc_gen.protocol.errors import warn

    manifest = find_manifest(repository, name)
    if write:
        refuse_edited(manifest.edited(repository), repository, False, "`regenerate` would replace")
    if not images:
        warn("With no --images, a made-up photo of 1280x720 is sent.")
    with options.stopped_like_ctrl_c():
        report = tune(
            repository, manifest, images, url, connection if url else {}, cores, budget, p99
        )
    if chart:
        report.save_chart(chart)
    content, lines, status = report.as_json(), [report.as_text()], report.exit_status
    if write and report.best and report.best.settings != report.present:
        written, notes = write_choice(repository, manifest.spec, report.best.settings)
        checked = verify_files(repository, written.ensemble, images)
        content |= {"written": written.ensemble, "verified": checked.verdict}
        lines, status = [*lines, *notes, checked.verdict], checked.exit_status
    click.echo(json.dumps(content, indent=2) if as_json else "\n".join(lines))
    sys.exit(status)
