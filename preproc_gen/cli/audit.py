import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli import options
from preproc_gen.cli.options import PATH
from preproc_gen.protocol.errors import MISMATCH_STATUS, InputError


@click.command("audit")
@click.argument("spec_file", metavar="[SPEC.yaml]", type=PATH, required=False)
@click.option("--url", metavar="URL", default=options.DEFAULT_URL, show_default=True)
@click.option(
    "--model",
    "model_name",
    metavar="MODEL",
    required=True,
    help="The preprocessing model on the server.",
)
@options.spec_options
@click.option("--input-name", help="The image input, where several could be.")
@click.option("--output-name", help="The image output, where several could be.")
@click.option(
    "--layout", "output_layout", type=click.Choice(["chw", "hwc"], False), help="The output's axes."
)
@click.option("--takes-bgr", is_flag=True, help="Its raw input is BGR, not RGB.")
@click.option("--write-spec", type=PATH, help="Save what the model does as a spec.")
@click.option("--pictures", type=PATH, help="A folder for expected, actual and a heat map.")
@options.json_option
@options.connection_options
def command(
    spec_file: Path | None,
    url: str,
    model_name: str,
    write_spec: Path | None,
    pictures: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Work out what any preprocessing model does, and name what is wrong with it.

    Without a preset or a spec, it names the presets that fit.
    """
    if write_spec and write_spec.exists():
        raise InputError(f"--write-spec {write_spec} exists already. Choose another name.")

    from preproc_gen.checks.audit.endpoint import subject_on_server
    from preproc_gen.checks.audit.run import audit
    from preproc_gen.client.connection import Connection

    layers = options.explicit_layers(spec_file, flags)
    # Refuse a bad spec before anything is sent.
    imported = options.resolved(spec_file, flags).imported
    if flags["from_file"] and imported:
        layers.insert(0, imported.layer)
    signature = [
        flags[name] for name in ("input_name", "output_name", "output_layout", "takes_bgr")
    ]
    with closing(Connection(url, **options.take_connection(flags))) as connection:
        report = audit(subject_on_server(connection, model_name, *signature), layers, pictures)
    click.echo(json.dumps(report.as_json(), indent=2) if as_json else report.as_text())
    if write_spec:
        write_spec.write_text(report.as_spec_file(), encoding="utf-8")
        click.echo(f"Wrote {write_spec}.", err=True)
    sys.exit(MISMATCH_STATUS if report.findings else 0)
