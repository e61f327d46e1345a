"""This module rewrites a network for serving, and checks that its outputs stay the same.

The copy is fused, or converted to an opset that stays on the GPU, or both. It lies beside the
user's untouched file, and shares any external weights with it.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from preproc_gen.build.graph.cuda_placement import BEST_OPSET, cpu_operators, opset_of
from preproc_gen.build.graph.fragments import TABLE
from preproc_gen.build.graph.fusing import fuse_model, fusion_of, served_network
from preproc_gen.models.feeding import run_network
from preproc_gen.models.network_file import NetworkFile, is_plan, open_session, read_port
from preproc_gen.models.result_kinds.registry import decoded_outputs
from preproc_gen.models.similar_outputs import Tolerance, are_similar
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.reference.pixels import preprocess, reference_inputs
from preproc_gen.reference.samples import sample, usual_depth
from preproc_gen.reference.scene import scene
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network
from preproc_gen.spec.targets import onnx_runtime

if TYPE_CHECKING:
    from onnx import ModelProto

FUSED_FILE = "fused.onnx"
GPU_FILE = "gpu.onnx"
REWRITTEN_FILES = (FUSED_FILE, GPU_FILE)

# Fused normalising differs in the last bit of a float32, and a quantised or float16 network
# magnifies that.
_TOLERANCE = Tolerance(whole_output=1e-3, per_value=1e-2)
_LOW_PRECISION_TOLERANCE = Tolerance(whole_output=0.05, per_value=0.1)


class RewriteError(InputError):
    """The network cannot be rewritten, or the copy's outputs differ from the original's."""


@dataclass(frozen=True)
class ServedCopy:
    """Describes the ONNX file that Triton loads."""

    # None where Triton loads the user's own file.
    data: bytes | None
    # The opset that the network was converted to, if it was.
    converted_opset: int | None = None
    # For a network on a GPU: the operators that still run on the CPU.
    cpu_operators: tuple[str, ...] = ()


def served_copy(spec: Spec, network: Network, file: NetworkFile) -> ServedCopy:
    """Return the copy to serve. Raises RewriteError if the spec asks for fusing and that fails."""
    on_gpu = spec.serving.device == "gpu"
    if is_plan(file.path) or not (network.fuse or on_gpu):
        return ServedCopy(None)
    # The copy is cached, because several steps ask for it and making it runs the network twice.
    sections = {"resize", "crop", "pad", "tensor", "model", "serving"}
    key = spec.model_dump_json(include=sections)
    if key not in file.served_copies:
        make_copy = _copy_for_gpu if on_gpu else _rewrite
        file.served_copies[key] = make_copy(spec, network, file)
    copy = file.served_copies[key]
    assert isinstance(copy, ServedCopy)
    return copy


def _copy_for_gpu(spec: Spec, network: Network, file: NetworkFile) -> ServedCopy:
    """Return the copy for a GPU, in an older opset if fewer operators then run on the CPU."""
    unconverted = _rewrite(spec, network, file)
    if not unconverted.cpu_operators:
        return unconverted
    for opset in range(BEST_OPSET, opset_of(_load(file))):
        try:
            converted = _rewrite(spec, network, file, opset)
        except RewriteError:
            # An operator that is newer than the opset cannot be converted, so try the next opset.
            continue
        if len(converted.cpu_operators) < len(unconverted.cpu_operators):
            return converted
        # Only the oldest opset that the network converts to is tried.
        break
    return unconverted


def _load(file: NetworkFile) -> "ModelProto":
    import onnx

    return onnx.load(file.path, format="protobuf", load_external_data=False)


def _rewrite(
    spec: Spec, network: Network, file: NetworkFile, opset: int | None = None
) -> ServedCopy:
    """Convert the network to `opset`, if one is given, and fuse it, if the spec says so."""
    from onnx.version_converter import ConvertError, convert_version

    model = _load(file)
    if not opset and not network.fuse:
        return ServedCopy(None, None, tuple(cpu_operators(model)))
    try:
        if opset:
            model = convert_version(model, opset)
        if network.fuse:
            model = fuse_model(spec, network, model)
        # Lowering the IR version is safe, because later ones add only types that these opsets
        # do not use.
        model.ir_version = min(model.ir_version, onnx_runtime(spec.serving.triton).ir_version)
        data = model.SerializeToString()
        _check_outputs(spec, network, file, data)
    except (ConvertError, RuntimeError, InputError) as error:
        raise RewriteError(
            f"Cannot fuse {file.path.name}: {str(error).strip()[:300]} Use --no-fuse."
        ) from error
    return ServedCopy(data, opset, tuple(cpu_operators(model)))


def _check_outputs(spec: Spec, network: Network, file: NetworkFile, data: bytes) -> None:
    """Run the original and the copy on one image. Raises RuntimeError if an output differs."""
    image = sample(spec, scene(spec.resize.height, spec.resize.width), usual_depth(spec))
    inputs = reference_inputs(spec, preprocess(spec, image))
    expected = run_network(file.session, network, [inputs])

    fusion = fusion_of(spec, network)
    if fusion.front:
        inputs[tensors.PIXELS] = preprocess(spec.as_uint8_canvas(), image).pixels
    # With a threshold of 0 the prefilter keeps every row, so the whole table is compared.
    inputs[tensors.CUT_THRESHOLD] = np.zeros(1, np.float32)
    session = open_session(data, folder=file.path.parent)
    served = served_network(spec, network)
    # Triton's backend does not load a model whose output shapes differ from the config's.
    shapes = {output.name: read_port(file.path, output).shape for output in session.get_outputs()}
    for port in served.outputs:
        if shapes[port.name] != port.shape:
            raise RuntimeError(
                f"the copy's output '{port.name}' has the shape {list(shapes[port.name])}, where "
                f"{list(port.shape)} was expected."
            )
    actual = run_network(session, served, [inputs])
    if fusion.back:
        # Fusing renames this output, so give it back the name that it has in `expected`.
        actual[decoded_outputs(network)[TABLE].name] = actual[TABLE]

    is_quantized = any("Quantize" in name or "Integer" in name for name in file.operators)
    is_float16 = any(port.dtype == "float16" for port in (*network.inputs, *network.outputs))
    tolerance = _LOW_PRECISION_TOLERANCE if is_quantized or is_float16 else _TOLERANCE
    # A network that picks its best rows may put rows with nearly equal scores in another order.
    selects_rows = bool({"TopK", "NonMaxSuppression"} & set(file.operators))
    for name, values in expected.items():
        if not are_similar(actual[name], values, tolerance, selects_rows):
            raise RuntimeError(f"on a test image, the copy's output '{name}' is different.")
