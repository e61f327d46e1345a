"""This module defines `preproc-gen preview`."""

import os
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli import options
from preproc_gen.cli.options import PATH, spec_options
from preproc_gen.protocol.errors import InputError


@click.command("preview")
@click.argument("image", type=PATH)
@click.argument("spec_file", metavar="[SPEC.yaml]", type=PATH, required=False)
@click.option(
    "-o",
    "--output",
    type=PATH,
    default="preview.png",
    show_default=True,
    help="The picture to write.",
)
@spec_options
@options.input_options
@click.option("--model", metavar="FILE", help="An ONNX file whose input gives the size.")
def command(image: Path, spec_file: Path | None, output: Path, **flags: Any) -> None:
    """Save a picture of the network's input for IMAGE, as the pipeline's engine computes it."""
    if output.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp", ".svg", ".pdf"):
        raise InputError(
            f"-o {output} has an unsupported extension. Use .png, .jpg, .webp, .svg or .pdf."
        )
    if os.path.realpath(output) == os.path.realpath(image):
        raise InputError(f"-o {output} would replace the image itself. Choose another name.")

    from preproc_gen.checks.verify.executors import network_view
    from preproc_gen.inference.output.preview import save_preview

    resolved = options.resolve_spec(spec_file, flags)
    for note in resolved.notes:
        options.print_note(note)
    grey_levels, geometry = network_view(resolved.spec, image)
    output.parent.mkdir(parents=True, exist_ok=True)
    caption = save_preview(resolved.spec, grey_levels, geometry, output)
    click.echo(f"Saved {output}: {' '.join(caption.splitlines())}.")
