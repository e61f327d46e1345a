"""The network's served copy, with normalising in front and the candidate cut behind."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from preproc_gen.build.graph.fragments import (
    OPSET,
    ROWS,
    TABLE,
    Fragment,
    normalizing,
    score_prefilter,
)
from preproc_gen.models.feeding import alike, run_network
from preproc_gen.models.network_file import NetworkFile, is_plan, open_session
from preproc_gen.models.result_kinds.registry import decoded_outputs
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.protocol.tensors import Signature
from preproc_gen.reference.pixels import preprocess, reference_inputs
from preproc_gen.reference.samples import sample, usual_depth
from preproc_gen.reference.scene import scene
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network, Port
from preproc_gen.spec.targets import onnx_runtime

if TYPE_CHECKING:
    from onnx import ModelProto

FUSED_FILE = "fused.onnx"
GPU_FILE = "gpu.onnx"
REWRITTEN_FILES = (FUSED_FILE, GPU_FILE)
# What the names of the added tensors begin with, so that they meet none of the network's own.
_ADDED = "preproc_gen/"


@dataclass(frozen=True)
class Fusion:
    front: Fragment | None
    back: Fragment | None


def fusion_of(spec: Spec, network: Network) -> Fusion:
    if not network.fuse:
        return Fusion(None, None)
    batch = network.image_input.shape[:1] if network.batching.has_axis else ()
    cuts = spec.decoder and network.prefilter is not False
    return Fusion(
        normalizing(spec, batch) if spec.normalizes_later else None,
        score_prefilter(network) if cuts else None,
    )


def fusing_notes(spec: Spec) -> list[str]:
    """What --fuse does to this pipeline, or would do. Refuses one that it can do nothing for."""
    if not spec.model or (is_plan(spec.model.path) and not spec.model.fuse):
        return []
    fused = spec.changed("model", fuse=True)
    assert fused.model
    fusion = fusion_of(fused, fused.model)
    parts = {"normalising": fusion.front, "the candidate cut": fusion.back}
    done = " and ".join(name for name, fragment in parts.items() if fragment)
    if not spec.model.fuse:
        # For a canvas as small as a classifier's, the gain is within the noise.
        is_large = fusion.back or -1 in spec.extent or math.prod(spec.extent) > 256**2
        is_faster = is_large and fusion.front and not spec.model.normalize_beside
        return [f"--fuse is faster: it puts {done} into the network."] if is_faster else []
    if is_plan(spec.model.path):
        raise InputError("--fuse rewrites an ONNX file, and this is a TensorRT plan. Leave it out.")
    why = (
        "the network takes uint8" if spec.tensor.dtype == "uint8" else "the input is no 8-bit photo"
    )
    why = "the padding comes after it" if spec.pad.after_normalize else why
    if not done:
        raise InputError(
            f"--fuse has nothing to fuse. Normalising cannot move, as {why}, and the model has no "
            "table of candidates to cut. Leave it out."
        )
    note = f"Fused {done} into '{tensors.network_model(spec.stem)}'."
    return [note if fusion.front else f"{note} Normalising stays where it was, as {why}."]


def _port(tensor: Signature, name: str) -> Port:
    return Port.model_validate({"name": name, "dtype": tensor.dtype, "shape": tensor.dims})


def served_network(spec: Spec, network: Network) -> Network:
    """With the tensors that NAME_model has."""
    fusion = fusion_of(spec, network)
    inputs, outputs = list(network.inputs), list(network.outputs)
    if fusion.front:
        inputs[inputs.index(network.image_input)] = _port(
            fusion.front.inputs[0], tensors.UINT8_CANVAS
        )
    if fusion.back:
        inputs.append(_port(fusion.back.inputs[1], tensors.CUT_THRESHOLD))
        outputs.remove(decoded_outputs(network)[TABLE])
        outputs += [_port(each, each.name) for each in fusion.back.outputs]
    return network.model_copy(update={"inputs": tuple(inputs), "outputs": tuple(outputs)})


def fused_file(spec: Spec, network: Network, file: NetworkFile) -> bytes:
    """It lies beside the untouched file, and shares any external weights with it."""
    import onnx
    from onnx.version_converter import ConvertError

    try:
        data = _fused(spec, network, onnx.load(file.path, "protobuf", False)).SerializeToString()
        _check(spec, network, file, data)
    except (ConvertError, RuntimeError, InputError) as error:
        raise InputError(
            f"--fuse cannot rewrite {file.path.name}: {str(error).strip()[:300]} Leave it out, or "
            f"export the model with opset {OPSET} or later."
        ) from error
    return data


def _fused(spec: Spec, network: Network, model: "ModelProto") -> "ModelProto":
    from onnx.version_converter import convert_version

    opset = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    if opset < OPSET:
        model, opset = convert_version(model, OPSET), OPSET
    graph, fusion, own = model.graph, fusion_of(spec, network), list(model.graph.node)
    # A file of a later IR version holds only what its opset needs; see `for_container`.
    model.ir_version = min(model.ir_version, onnx_runtime(spec.serving.triton).ir_version)
    del graph.node[:]

    def add(fragment: Fragment, names: dict[str, str]) -> "ModelProto":
        part = convert_version(fragment.model(), opset)
        for tensor in (*part.graph.input, *part.graph.output):
            tensor.name = names[tensor.name]
        for constant in part.graph.initializer:
            constant.name = _ADDED + constant.name
        for node in part.graph.node:
            for side in (node.input, node.output):
                side[:] = [names.get(name, _ADDED + name) for name in side]
        graph.node.extend(part.graph.node)
        graph.initializer.extend(part.graph.initializer)
        return part

    if fusion.front:
        image = network.image_input.name
        names = {tensors.UINT8_CANVAS: tensors.UINT8_CANVAS, tensors.PIXELS: image}
        # One pass in place of two. In a quantised model, ONNX Runtime would merge it with others.
        is_plain = not any("Quantize" in node.op_type or "Integer" in node.op_type for node in own)
        front = normalizing(spec, fusion.front.inputs[0].dims[:-3], may_dequantize=is_plain)
        (canvas,) = add(front, names).graph.input
        next(each for each in graph.input if each.name == image).CopyFrom(canvas)
    graph.node.extend(own)
    if fusion.back:
        table = decoded_outputs(network)[TABLE].name
        names = {"predictions": table, tensors.SCORE_THRESHOLD: tensors.CUT_THRESHOLD}
        part = add(fusion.back, names | {TABLE: TABLE, ROWS: ROWS}).graph
        graph.input.append(part.input[1])
        graph.output.remove(next(each for each in graph.output if each.name == table))
        graph.output.extend(part.output)
    return model


def _check(spec: Spec, network: Network, file: NetworkFile, data: bytes) -> None:
    """Both files on one picture, with a threshold that cuts nothing."""
    picture = sample(spec, scene(spec.resize.height, spec.resize.width), usual_depth(spec))
    inputs = reference_inputs(spec, preprocess(spec, picture))
    wanted = run_network(file.session, network, [inputs])
    served = served_network(spec, network)
    if spec.normalizes_later:
        inputs[tensors.PIXELS] = preprocess(spec.as_uint8_canvas(), picture).pixels
    inputs[tensors.CUT_THRESHOLD] = np.zeros(1, np.float32)
    actual = run_network(open_session(data, folder=file.path.parent), served, [inputs])
    table = decoded_outputs(network).get(TABLE) if spec.decoder else None
    for name, values in wanted.items():
        theirs = actual[TABLE] if table and name == table.name and TABLE in actual else actual[name]
        if not alike(theirs, values):
            raise RuntimeError(f"on a probe image, '{name}' is no longer the same.")
