"""This module defines the `generate` command."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from preproc_gen.cli import options
from preproc_gen.cli.options import DEFAULT_REPOSITORY, PATH, input_options, spec_options

if TYPE_CHECKING:
    from preproc_gen.spec.model import Spec


@click.command("generate")
@click.argument("spec_file", metavar="[SPEC.yaml]", type=PATH, required=False)
@click.option(
    "-o",
    "--output",
    type=PATH,
    default=DEFAULT_REPOSITORY,
    show_default=True,
    help="The model repository to write into.",
)
@click.option("--name", help="The pipeline's name.  [default: letterbox]")
@click.option(
    "--model",
    metavar="FILE|FOLDER|hf:ID",
    help="An ONNX file, a TensorRT plan, a checkpoint folder from transformers or timm, or a "
    "model on the Hugging Face hub.",
)
@spec_options
@click.option("--mask", is_flag=True, help="Also return a mask that is 0 on the padding.")
@input_options
@click.option("--mean", metavar="V|A,B,C", help="The mean to subtract, after dividing by 255.")
@click.option("--std", metavar="V|A,B,C", help="The standard deviation to divide by, after that.")
@click.option(
    "--layout", metavar="chw|hwc|tchw", help="Put the channels first, last, or after the time axis."
)
@click.option("--dtype", metavar="float32|float16|uint8", help="The data type of the tensor.")
@click.option("--decoder", metavar="NAME", help="How to turn the model's outputs into results.")
@click.option(
    "--labels",
    metavar="FILE|SET",
    help="The class names: a file, coco, coco91 or imagenet. For CLIP and SigLIP, the prompts to "
    "classify by.",
)
@click.option("--multi-label", is_flag=True, help="Score each class by itself, with a sigmoid.")
@options.stage_options
@click.option(
    "--fuse",
    is_flag=True,
    help="Fuse normalising and the score prefilter into the network, or fail. By default they are "
    "fused wherever that is possible and faster.",
)
@click.option(
    "--no-fuse",
    is_flag=True,
    help="Keep the network's own inputs and outputs, for programs that call NAME_model directly.",
)
@click.option("--device", metavar="cpu|gpu", help="Where the pipeline runs.  [default: cpu]")
@click.option(
    "--cores", metavar="N", help="How many CPU cores the server has.  [default: this machine's]"
)
@click.option("--accelerator", metavar="tensorrt", help="Run the ONNX network with TensorRT.")
@click.option(
    "--precision",
    metavar="float32|float16",
    help="The precision that TensorRT computes in.  [default: float32]",
)
@click.option("--triton", metavar="TAG", help="The Triton container to target.  [default: 26.06]")
@click.option("--kubernetes", is_flag=True, help="Also write the files for Kubernetes.")
@click.option(
    "--base64", is_flag=True, help="Also write NAME_base64, which takes an image in plain JSON."
)
@click.option(
    "--new-version", is_flag=True, help="Add a version beside the live one, for `deploy`."
)
@click.option("--model-control", is_flag=True, help="Let `deploy` load models in the container.")
@click.option(
    "--force",
    is_flag=True,
    help="Replace generated files that you have edited, or another model of the same name.",
)
def command(
    spec_file: Path | None, output: Path, force: bool, new_version: bool, **flags: Any
) -> None:
    """Write a pipeline into a Triton model repository.

    Add --verbose to see why each setting was chosen.
    """
    resolved = options.resolve_spec(spec_file, flags)

    from preproc_gen.build.engines.registry import engine_for
    from preproc_gen.operations.generate import write

    spec, notes = write(resolved, output, new_version, force)
    source = resolved.imported.layer.origin if resolved.imported else None
    click.echo(f"Wrote '{spec.ensemble}' to {output}.")
    for label, text in _summary(spec, source):
        click.echo(f"  {label:<15}{text}")
    for note in (*notes, *engine_for(spec).hints(spec)):
        options.print_note(note)
    for line in _next_steps(spec, output):
        click.echo(line)


def _summary(spec: "Spec", source: str | None) -> list[tuple[str, str]]:
    """Return a label and a text for each line that describes the written pipeline.

    `source` names the file or the code that the preprocessing was imported from, if any.
    """
    from preproc_gen.build.engines.registry import engine_for
    from preproc_gen.spec import signatures

    pixels = signatures.preprocess_outputs(spec)[0]
    # This gives "encoded images" and "raw images", but "volumes" and "signals".
    inputs = f"{spec.input} images" if spec.axes == 2 else f"{spec.input}s"
    colours = f"{spec.channels} channels of" if spec.channels else spec.tensor.color.upper()
    preprocessing = f"{inputs} to {colours} {pixels.dtype} {list(pixels.dims)}"
    if source:
        preprocessing += f", from {source}"
    elif spec.preset:
        preprocessing += f", preset {spec.preset}"
    device = "GPU" if spec.preprocesses_on_gpu else "CPU"
    rows = [
        ("Preprocessing", preprocessing),
        ("Engine", f"{engine_for(spec).describe(spec)}, on the {device}"),
    ]
    for stage in spec.stages:
        if network := stage.model:
            decoder = f"decoder {stage.decoder}" if stage.decoder else "no decoder"
            fused = ", fused" if network.fuse else ""
            rows.append(("Network", f"{network.path}, {decoder}{fused}"))
    server = f"Triton {spec.serving.triton}"
    if spec.serving.cores:
        server += f", {spec.serving.cores} {'core' if spec.serving.cores == 1 else 'cores'}"
    return [*rows, ("Server", server)]


def _next_steps(spec: "Spec", output: Path) -> list[str]:
    """Return the commands that check and serve what was written."""
    from preproc_gen.models.network_file import is_plan

    folder = shlex.quote(str(output))
    if spec.version:
        serve = f"preproc-gen deploy {folder} --name {spec.name} --images PHOTOS"
    elif spec.serving.device == "gpu" or (spec.model and is_plan(spec.model.path)):
        serve = f"cd {folder} && docker compose up"
    else:
        serve = f"preproc-gen serve {folder}"
    return [f"Check it:  preproc-gen verify {folder} --name {spec.ensemble}", f"Serve it:  {serve}"]
