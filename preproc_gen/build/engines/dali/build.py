"""A spec as the bytes of a model.dali.

The graph has no conditional: see stale_reads.py. What differs between images is an argument.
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
    if spec.normalizes_later:
        spec = spec.as_uint8_canvas()
    outputs = signatures.preprocess_outputs(spec)
    model = serialize(
        lambda inputs: _nodes(spec, inputs, outputs),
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
    pipeline = Pipeline(
        batch_size,
        threads,
        # No device, so that a GPU graph serializes on any machine.
        device_id=None,
        seed=0,
        # Triton's backend runs the older executor; this rejects what that one cannot run.
        exec_dynamic=False,
        output_dtype=[DALI_TYPES[output.dtype] for output in outputs],
        output_ndim=[len(output.dims) for output in outputs],
    )
    # Traces would put local paths into the file, and Triton sends them to clients in errors.
    was_tracing = dali_trace.is_tracing_enabled()
    dali_trace.set_tracing(enabled=False)
    try:
        # DALI forces its deprecation warnings on; they concern operators that targets need.
        with pipeline, warnings.catch_warnings(record=True):
            sources = {tensor.name: _source(tensor) for tensor in inputs}
            if tensors.LANE in sources:
                # Only Triton's batcher needs it, and DALI would drop an input that nothing reads.
                fn.shapes(sources[tensors.LANE], preserve=True)
            pipeline.set_outputs(*graph(sources))
            return pipeline.serialize()
    finally:
        dali_trace.set_tracing(enabled=was_tracing)


def _source(tensor: Signature) -> Node:
    return fn.external_source(
        name=tensor.name,
        dtype=DALI_TYPES[tensor.dtype],
        ndim=len(tensor.dims),
        layout="HWC" if len(tensor.dims) == 3 else None,
        # A request's buffer outlives the run that reads it.
        no_copy=True,
    )


def _nodes(spec: Spec, inputs: dict[str, Node], outputs: Sequence[Signature]) -> list[Node]:
    take = intake.take_raw if spec.input == "raw" else intake.take_encoded
    image, source = take(spec, inputs[tensors.IMAGE])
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
    return [pixels, sizes.packed, *(_extra(spec, sizes, output) for output in outputs[2:])]


def _extra(spec: Spec, sizes: geometry.Sizes, output: Signature) -> Node:
    if output.name == tensors.MASK:
        return canvas.mask(spec, sizes)
    if output.name == tensors.PIXEL_MASK:
        # Some exports fix a small mask; without padding it is all ones at any size.
        fits = output.dims == spec.canvas
        value = canvas.mask(spec, sizes) if fits else canvas.ones(spec, output.dims)
    elif output.name == tensors.ORIG_TARGET_SIZES:
        value = sizes.source[::-1]
    elif output.name == tensors.SCALE_FACTOR:
        value = sizes.resized / sizes.source
    else:
        value = sizes.resized
    return cast(value, output.dtype)
