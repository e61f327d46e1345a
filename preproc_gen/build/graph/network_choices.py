"""This module decides whether to fuse each network, and says what will limit its speed on a GPU.

To fuse a network is to add normalising and the score prefilter to its ONNX graph. See fusing.py.
"""

from preproc_gen.build.graph.cuda_placement import BEST_OPSET
from preproc_gen.build.graph.fusing import fusion_of
from preproc_gen.build.graph.served_copy import RewriteError, served_copy
from preproc_gen.models.network_file import NetworkFile, is_plan
from preproc_gen.protocol.errors import InputError, Reasoning, WarningNote
from preproc_gen.spec.model import Spec


def choose_fusing(spec: Spec, file: NetworkFile | None) -> tuple[Spec, list[str]]:
    """Return the spec with `model.fuse` settled for every stage, and notes for the user.

    Raises InputError if fusing was asked for and is not possible.
    """
    if spec.model is None or file is None:
        return spec, []
    first, notes = _choose_for_stage(spec, file, fuse_by_default=not spec.is_staged)
    later_stages = []
    for stage, stage_file in zip(spec.then, file.later, strict=True):
        settled, stage_notes = _choose_for_stage(stage, stage_file, fuse_by_default=False)
        later_stages.append(settled)
        notes += stage_notes
    return first.model_copy(update={"then": tuple(later_stages)}), notes


def _choose_for_stage(
    spec: Spec, file: NetworkFile, fuse_by_default: bool
) -> tuple[Spec, list[str]]:
    """Settle `model.fuse` for one stage. If it is unset and fusing fails, it becomes False."""
    assert spec.model
    if spec.model.fuse:
        return spec, [_describe_fusion(spec)]
    fused, unfused = spec.changed("model", fuse=True), spec.changed("model", fuse=False)
    if spec.model.fuse is False or not fuse_by_default or not _gains_from_fusing(fused):
        return unfused, []
    assert fused.model
    try:
        served_copy(fused, fused.model, file)
    except RewriteError as error:
        reason = str(error.__cause__).strip()[:300]
        return unfused, [f"{file.path.name} is served unfused, because fusing failed: {reason}"]
    return fused, [Reasoning(_describe_fusion(fused))]


def _gains_from_fusing(fused: Spec) -> bool:
    """Return whether fusing is possible, and whether no setting asks for something else."""
    network = fused.model
    assert network
    if is_plan(network.path) or network.accelerator:
        # TensorRT runs on a GPU, where normalising and the prefilter cost little outside it.
        return False
    if network.normalize_beside or network.prefilter:
        # These keys ask for the same work as separate steps.
        return False
    if fused.engine == "dali" and not fused.serving.guard:
        # A fused network gets its threshold from the guard, and adding one costs a copy.
        return False
    fusion = fusion_of(fused, network)
    return bool(fusion.front or fusion.back)


def _describe_fusion(spec: Spec) -> str:
    """Say what is fused. Raises InputError if there is nothing to fuse."""
    assert spec.model
    if is_plan(spec.model.path):
        raise InputError(
            f"--fuse needs an ONNX file, but {spec.model.path} is a TensorRT plan. "
            "Leave --fuse out."
        )
    fusion = fusion_of(spec, spec.model)
    if fusion.front and fusion.back:
        return f"Fused normalising and the score prefilter into {spec.model.path}."
    if fusion.front:
        return f"Fused normalising into {spec.model.path}."
    if spec.pad.after_normalize:
        reason = "the padding is added after it"
    elif spec.tensor.dtype == "uint8":
        reason = "the network takes uint8"
    else:
        reason = "the input is not an 8-bit RGB image"
    if fusion.back:
        return (
            f"Fused the score prefilter into {spec.model.path}. Normalising stays in the "
            f"preprocessing, because {reason}."
        )
    raise InputError(
        f"--fuse has nothing to fuse. Normalising cannot move into the network, because {reason}, "
        "and the network has no table of candidate boxes to prefilter. Leave --fuse out."
    )


def gpu_notes(spec: Spec, file: NetworkFile | None) -> list[str]:
    """Return notes and warnings on the speed and accuracy of each ONNX network on a GPU."""
    if file is None or spec.serving.device != "gpu":
        return []
    notes = []
    for stage, stage_file in zip(spec.stages, (file, *file.later), strict=True):
        if not is_plan(stage_file.path):
            notes += _gpu_notes_for_stage(stage, stage_file)
    return notes


def _gpu_notes_for_stage(spec: Spec, file: NetworkFile) -> list[str]:
    network = spec.model
    assert network
    copy = served_copy(spec, network, file)
    notes = []
    if copy.converted_opset:
        notes.append(
            f"Triton serves a copy of {network.path} at opset {copy.converted_opset}, whose "
            "outputs were checked to be equal. At its own opset, more of it would run on the CPU."
        )
    if copy.cpu_operators and not network.accelerator:
        notes.append(
            WarningNote(
                f"ONNX Runtime has no GPU kernel for these operators of {network.path}: "
                f"{', '.join(copy.cpu_operators)}. Each runs on the CPU, with a copy to the host "
                f"and back. Export the model with opset {BEST_OPSET} or lower and without "
                "quantisation, or try --accelerator tensorrt."
            )
        )
    max_batch_size = spec.serving.max_batch_size
    if max_batch_size > 1 and network.batching.max_images_per_run(max_batch_size) == 1:
        notes.append(
            WarningNote(
                f"{network.path} takes one image at a time, so Triton cannot batch requests, and "
                "the GPU will be mostly idle. Export it with a dynamic batch axis (dynamic=True "
                "in Ultralytics), or run several copies with --set model.instances=N."
            )
        )
    if network.accelerator:
        notes.append(
            f"TensorRT in {network.precision} changes the results slightly. Check the accuracy on "
            "your images with `preproc-gen compare`, against a server that does not use TensorRT. "
            "The first start builds an engine, which can take many minutes."
        )
    return notes
