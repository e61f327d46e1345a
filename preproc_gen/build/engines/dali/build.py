"""This module builds the DALI graph for a spec, and serialises it as a model.dali.

The graph has no conditionals, because of the bug that stale_reads.py describes. Whatever differs
between images is computed in the graph and passed to the operators as an argument.
"""

import warnings
from collections.abc import Callable, Sequence

from nvidia.dali import Pipeline, fn
from nvidia.dali._utils import dali_trace

from preproc_gen.build.engines.dali import canvas, geometry, intake, serialized
from preproc_gen.build.engines.dali.inputs import graph_inputs
from preproc_gen.build.engines.dali.nodes import DALI_TYPES, Node, cast, constant
from preproc_gen.build.engines.dali.resize import resize
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec import signatures, targets
from preproc_gen.spec.model import Spec


def build_model(spec: Spec) -> bytes:
    """Return the model.dali for the DALI version in the spec's container."""
    if spec.normalizes_later:
        spec = spec.as_uint8_canvas()
    outputs = signatures.preprocess_outputs(spec)
    model = serialize(
        lambda inputs: _build_graph(spec, inputs, outputs),
        graph_inputs(spec),
        outputs,
        spec.serving.max_batch_size,
        spec.serving.threads,
    )
    model = serialized.with_messages(model, intake.refusals(spec))
    return serialized.for_dali(model, targets.dali_version(spec.serving.triton))


def serialize(
    graph: Callable[[dict[str, Node]], Sequence[Node]],
    inputs: Sequence[Signature],
    outputs: Sequence[Signature],
    batch_size: int = 8,
    threads: int = 1,
) -> bytes:
    """Serialise a graph, which is a function from the input nodes by name to the output nodes."""
    pipeline = Pipeline(
        batch_size,
        threads,
        # Without a device, a GPU graph can be serialised on a machine that has no GPU.
        device_id=None,
        seed=0,
        # Triton's backend uses DALI's older executor. This rejects a graph that it cannot run.
        exec_dynamic=False,
        output_dtype=[DALI_TYPES[output.dtype] for output in outputs],
        output_ndim=[len(output.dims) for output in outputs],
    )
    # Traces would put local paths into the file, and Triton sends them to clients in errors.
    was_tracing = dali_trace.is_tracing_enabled()
    dali_trace.set_tracing(enabled=False)
    try:
        # Hide DALI's deprecation warnings. They concern operators that older containers need.
        with pipeline, warnings.catch_warnings(record=True):
            sources = {tensor.name: _input_node(tensor) for tensor in inputs}
            if tensors.LANE in sources:
                # Only Triton's batcher needs this input, but DALI drops one that nothing reads.
                fn.shapes(sources[tensors.LANE], preserve=True)
            pipeline.set_outputs(*graph(sources))
            return pipeline.serialize()
    finally:
        dali_trace.set_tracing(enabled=was_tracing)


def _input_node(tensor: Signature) -> Node:
    return fn.external_source(
        name=tensor.name,
        dtype=DALI_TYPES[tensor.dtype],
        ndim=len(tensor.dims),
        layout="HWC" if len(tensor.dims) == 3 else None,
        # A request's buffer outlives the run that reads it.
        no_copy=True,
    )


def _build_graph(spec: Spec, inputs: dict[str, Node], outputs: Sequence[Signature]) -> list[Node]:
    if spec.input == "raw":
        image, source = intake.take_raw(spec, inputs[tensors.IMAGE])
    else:
        image, source = intake.take_encoded(spec, inputs[tensors.IMAGE])
    if tensors.SIZE in inputs:
        target = intake.requested_size(spec, inputs[tensors.SIZE])
    else:
        target = constant([spec.resize.height, spec.resize.width])
    source = intake.within_output_limit(spec, source, target)
    sizes = geometry.sizes_of(spec, source, target)
    if spec.tensor.color == "gray" or spec.decode.gray:
        image = canvas.as_gray(image, spec.decode.gray or spec.gray_formula)
    image = resize(spec, image, sizes)
    if spec.decode.gray:
        image = fn.cat(image, image, image, axis=2)
    elif spec.input == "raw" and spec.tensor.color == "bgr":
        image = canvas.as_bgr(image)
    pixels = canvas.to_tensor(spec, image, sizes, inputs.get(tensors.FILL))
    return [pixels, sizes.packed, *(_extra_output(spec, sizes, output) for output in outputs[2:])]


def _extra_output(spec: Spec, sizes: geometry.Sizes, output: Signature) -> Node:
    """Return the mask, or a value that the network takes beside the image."""
    if output.name == tensors.MASK:
        return canvas.mask(spec, sizes)
    if output.name == tensors.PIXEL_MASK:
        # Some exports have a mask of a small fixed size. Without padding, that is all ones.
        has_canvas_size = output.dims == spec.canvas
        value = canvas.mask(spec, sizes) if has_canvas_size else canvas.ones(spec, output.dims)
    elif output.name == tensors.ORIG_TARGET_SIZES:
        value = sizes.source[::-1]
    elif output.name == tensors.SCALE_FACTOR:
        value = sizes.resized / sizes.source
    else:
        value = sizes.resized
    return cast(value, output.dtype)
