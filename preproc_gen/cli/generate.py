import shlex
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli.options import DEFAULT_REPOSITORY, PATH, spec_options, typed_layers


@click.command("generate")
@click.argument("spec_file", metavar="[SPEC.yaml]", type=PATH, required=False)
@click.option(
    "-o",
    "--output",
    type=PATH,
    default=DEFAULT_REPOSITORY,
    show_default=True,
    help="The model repository.",
)
@click.option("--name", help="The ensemble's name.  [default: letterbox]")
@spec_options
@click.option("--mask", is_flag=True, help="Also return the pixel mask.")
@click.option("--input", metavar="encoded|raw", help="Image files, or RGB pixels.")
@click.option("--color", metavar="rgb|bgr", help="The tensor's channel order.")
@click.option("--mean", metavar="V|A,B,C", help="Subtracted after dividing by 255.")
@click.option("--std", metavar="V|A,B,C", help="Divides what is left.")
@click.option("--layout", metavar="chw|hwc", help="The tensor's axes.")
@click.option("--dtype", metavar="float32|float16|uint8", help="The tensor's type.")
@click.option("--model", metavar="FILE", help="An ONNX file or a TensorRT plan to serve.")
@click.option("--decoder", metavar="NAME", help="How to read the model's outputs.")
@click.option("--labels", metavar="FILE|SET", help="Class names: a file, coco, coco91 or imagenet.")
@click.option("--multi-label", is_flag=True, help="Score each class by itself, with a sigmoid.")
@click.option("--device", metavar="cpu|gpu", help="Where it runs.  [default: cpu]")
@click.option("--triton", metavar="TAG", help="The container to write for.  [default: 26.06]")
@click.option("--kubernetes", is_flag=True, help="Also write kubernetes.yaml.")
@click.option("--base64", is_flag=True, help="Also write NAME_base64, which takes text.")
@click.option("--force", is_flag=True, help="Replace generated files that you have edited.")
def command(
    spec_file: Path | None, output: Path, force: bool, from_file: Path | None, **flags: Any
) -> None:
    """Write a pipeline into a Triton model repository."""
    from preproc_gen.network import is_plan
    from preproc_gen.resolve.resolution import resolve

    resolved = resolve(typed_layers(spec_file, flags), from_file)
    spec = resolved.spec

    from preproc_gen.repository.writing import write_pipeline
    from preproc_gen.spec import signatures, targets

    for note in [*resolved.notes, *write_pipeline(spec, output, resolved.network, force)]:
        click.echo(note, err=note.startswith("Warning"))
    pixels, tag = signatures.preprocess_outputs(spec)[0], spec.serving.triton
    click.echo(
        f"Wrote '{spec.name}' to {output}: {spec.input} images to {spec.tensor.color.upper()} "
        f"{pixels.dtype} {list(pixels.dims)} on the {spec.serving.device.upper()}, "
        f"for Triton {tag} (DALI {targets.dali_version(tag)})."
    )
    folder = shlex.quote(str(output))
    in_container = spec.serving.device == "gpu" or (spec.model and is_plan(spec.model.path))
    serve = f"cd {folder} && docker compose up" if in_container else f"preproc-gen serve {folder}"
    click.echo(f"Check it:  preproc-gen verify {folder} --name {spec.name}\nServe it:  {serve}")
