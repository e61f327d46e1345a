import os
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli.options import PATH, spec_options, typed_layers
from preproc_gen.errors import InputError


@click.command("preview")
@click.argument("image", type=PATH)
@click.argument("spec_file", metavar="[SPEC.yaml]", type=PATH, required=False)
@click.option(
    "-o", "--output", type=PATH, default="preview.png", show_default=True, help="The picture."
)
@spec_options
@click.option("--model", metavar="FILE", help="An ONNX file to take the size from.")
def command(
    image: Path, spec_file: Path | None, output: Path, from_file: Path | None, **flags: Any
) -> None:
    """Save a picture of what the network will see, made by the real DALI graph."""
    if output.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp", ".svg", ".pdf"):
        raise InputError(f"-o {output}: end the name with .png, .jpg, .webp, .svg or .pdf.")
    if os.path.realpath(output) == os.path.realpath(image):
        raise InputError(f"-o {output} would replace the image itself. Choose another name.")

    from preproc_gen.output.preview import caption, save_preview
    from preproc_gen.resolve.resolution import resolve
    from preproc_gen.verify.executors import network_view

    resolved = resolve(typed_layers(spec_file, flags), from_file)
    for note in resolved.notes:
        click.echo(note)
    levels, where = network_view(resolved.spec, image)
    output.parent.mkdir(parents=True, exist_ok=True)
    save_preview(levels, where, output)
    click.echo(f"Saved {output}: {' '.join(caption(where).splitlines())}.")
