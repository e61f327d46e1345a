import shlex
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli import options
from preproc_gen.cli.options import (
    DEFAULT_REPOSITORY,
    PATH,
    input_options,
    say,
    spec_options,
)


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
@input_options
@click.option("--mean", metavar="V|A,B,C", help="Subtracted after dividing by 255.")
@click.option("--std", metavar="V|A,B,C", help="Divides what is left.")
@click.option("--layout", metavar="chw|hwc|tchw", help="Channels first, last, or after time.")
@click.option("--dtype", metavar="float32|float16|uint8", help="The tensor's type.")
@click.option(
    "--model", metavar="FILE|hf:ID", help="An ONNX file, a TensorRT plan, or a hub model."
)
@click.option("--decoder", metavar="NAME", help="How to read the model's outputs.")
@click.option("--labels", metavar="FILE|SET", help="Class names: a file, coco, coco91 or imagenet.")
@click.option("--multi-label", is_flag=True, help="Score each class by itself, with a sigmoid.")
@options.stage_options
@click.option(
    "--fuse", is_flag=True, help="Put normalising and the candidate cut into the network."
)
@click.option("--no-fuse", is_flag=True, help="Serve the network with its own inputs and outputs.")
@click.option("--cores", metavar="N", help="The CPU cores to use.  [default: this machine's]")
@click.option("--accelerator", metavar="tensorrt", help="Run an ONNX network with TensorRT.")
@click.option("--precision", metavar="float32|float16", help="TensorRT's.  [default: float32]")
@click.option("--device", metavar="cpu|gpu", help="Where it runs.  [default: cpu]")
@click.option("--triton", metavar="TAG", help="The container to write for.  [default: 26.06]")
@click.option("--kubernetes", is_flag=True, help="Also write kubernetes.yaml.")
@click.option("--base64", is_flag=True, help="Also write NAME_base64, which takes text.")
@click.option(
    "--new-version", is_flag=True, help="Add a version for `deploy`, beside the live one."
)
@click.option("--model-control", is_flag=True, help="Let `deploy` load models in the container.")
@click.option("--force", is_flag=True, help="Replace generated files that you have edited.")
def command(
    spec_file: Path | None, output: Path, force: bool, new_version: bool, **flags: Any
) -> None:
    """Write a pipeline into a Triton model repository."""
    resolved = options.resolved(spec_file, flags)

    from preproc_gen.build.engines.registry import engine_for
    from preproc_gen.models.network_file import is_plan
    from preproc_gen.operations.generate import write
    from preproc_gen.spec import signatures

    spec, notes = write(resolved, output, new_version, force)
    for note in notes:
        say(note)
    pixels, tag = signatures.preprocess_outputs(spec)[0], spec.serving.triton
    source = f"{spec.input} images" if spec.axes == 2 else f"{spec.input}s"
    colours = f"{spec.channels} channels of" if spec.channels else spec.tensor.color.upper()
    click.echo(
        f"Wrote '{spec.ensemble}' to {output}: {source} to {colours} {pixels.dtype} "
        f"{list(pixels.dims)} on the {'GPU' if spec.preprocesses_on_gpu else 'CPU'}, for Triton "
        f"{tag} ({engine_for(spec).describe(spec)})."
    )
    for hint in engine_for(spec).hints(spec):
        click.echo(hint)
    folder = shlex.quote(str(output))
    if spec.model and spec.serving.device == "cpu" and not spec.model.threads:
        click.echo(f"It uses {spec.serving.instances} cores. For more, run `preproc-gen tune`.")
    in_container = spec.serving.device == "gpu" or (spec.model and is_plan(spec.model.path))
    serve = f"cd {folder} && docker compose up" if in_container else f"preproc-gen serve {folder}"
    serve = f"preproc-gen deploy {folder} --name {spec.name}" if spec.version else serve
    click.echo(f"Check it:  preproc-gen verify {folder} --name {spec.ensemble}\nServe it:  {serve}")
