"""This module defines `preproc-gen audit`."""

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
@click.option(
    "--url", metavar="URL", default=options.DEFAULT_URL, show_default=True, help="The server."
)
@click.option(
    "--model",
    "model_name",
    metavar="MODEL",
    required=True,
    help="The preprocessing model on the server, or an ensemble that contains it.",
)
@options.spec_options
@click.option("--input-name", help="The input that takes the image, if several could.")
@click.option(
    "--output-name",
    help="The output, or the tensor between an ensemble's steps, that holds the image, if "
    "several could.",
)
@click.option(
    "--layout",
    "output_layout",
    type=click.Choice(["chw", "hwc"], False),
    help="The order of the output's axes, if its shape could be either.",
)
@click.option("--takes-bgr", is_flag=True, help="The model's raw input expects BGR, not RGB.")
@click.option(
    "--library",
    type=click.Choice(["dali", "opencv", "pillow", "torchvision", "onnx"], False),
    help="The library to write the fixes for.  [default: by the backend and the resize filter]",
)
@click.option("--write-spec", type=PATH, help="Save what the model does in this spec file.")
@click.option("--pictures", type=PATH, help="Save a picture of each finding in this folder.")
@options.json_option
@options.connection_options
def command(
    spec_file: Path | None,
    url: str,
    model_name: str,
    library: str | None,
    write_spec: Path | None,
    pictures: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Work out what a served model's or ensemble's preprocessing does, and how to fix it.

    It compares the preprocessing with a preset or a spec. Without one, it names the presets
    that fit.
    """
    if write_spec and write_spec.exists():
        raise InputError(f"--write-spec {write_spec} exists already. Choose another name.")

    from preproc_gen.checks.audit.endpoint import subject_on_server
    from preproc_gen.checks.audit.run import audit
    from preproc_gen.client.connection import Connection

    layers = options.explicit_layers(spec_file, flags)
    # Resolving the spec here refuses a bad one before anything is sent.
    imported = options.resolve_spec(spec_file, flags).imported
    if flags["from_file"] and imported:
        # The first layer has the lowest priority, so the user's own settings override it.
        layers.insert(0, imported.layer)
    with closing(Connection(url, **options.pop_connection_options(flags))) as connection:
        subject = subject_on_server(
            connection,
            model_name,
            flags["input_name"],
            flags["output_name"],
            flags["output_layout"],
            flags["takes_bgr"],
        )
        subject.library = library or subject.library
        report = audit(subject, layers, pictures)
    click.echo(json.dumps(report.as_json(), indent=2) if as_json else report.as_text())
    if write_spec:
        write_spec.write_text(report.as_spec_file(), encoding="utf-8")
        click.echo(f"Wrote {write_spec}.", err=True)
    sys.exit(MISMATCH_STATUS if report.findings else 0)
