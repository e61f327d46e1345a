"""This module configures the ONNX Runtime backend to run a network with TensorRT.

The backend accepts each of these parameters from Triton 25.01 to 26.06, and refuses to load a
model with one that it does not know (onnxruntime_backend, src/onnxruntime.cc).
"""

import hashlib
import json
from collections.abc import Iterable, Mapping

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.graph.fusing import served_network
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network


def add_tensorrt(
    config: pb.ModelConfig,
    spec: Spec,
    network: Network,
    input_tensors: Mapping[str, Signature],
    model_bytes: Iterable[bytes],
) -> None:
    """Add the accelerator to a network's config.

    `input_tensors` has the pipeline's tensor for each input of the served network. `model_bytes`
    yields the content of the network's files, whose hash names the folder of the engine cache.
    """
    parameters = {
        "precision_mode": "FP16" if network.precision == "float16" else "FP32",
        "trt_engine_cache_enable": "true",
        "trt_timing_cache_enable": "true",
        "trt_timing_cache_path": tensors.TENSORRT_CACHE,
        **_shape_profiles(spec, network, input_tensors),
    }
    if network.precision == "float16":
        # The variance in a layer normalisation overflows float16.
        parameters["trt_layer_norm_fp32_fallback"] = "true"
    # The cache outlives the repository, and ONNX Runtime names an engine by the graph's structure.
    # Without a folder of their own, retrained weights would be served by the old engine.
    digest = hashlib.sha256(json.dumps([spec.serving.triton, parameters]).encode())
    for chunk in model_bytes:
        digest.update(chunk)
    parameters["trt_engine_cache_path"] = f"{tensors.TENSORRT_CACHE}/{digest.hexdigest()[:16]}"
    accelerators = config.optimization.execution_accelerators
    accelerators.gpu_execution_accelerator.add(name="tensorrt", parameters=parameters)


def _shape_profiles(
    spec: Spec, network: Network, input_tensors: Mapping[str, Signature]
) -> dict[str, str]:
    """Return the range of each dynamic input. Without it, a new shape would rebuild the engine."""
    smallest_extent, largest_extent = _extent_range(spec)
    largest_batch = network.batching.max_images_per_run(spec.serving.max_batch_size)
    smallest, largest = [], []
    for port in served_network(spec, network).inputs:
        if -1 not in port.shape:
            continue
        dims = input_tensors[port.name].dims
        smallest_shape = _with_extent(dims, spec.extent, smallest_extent)
        largest_shape = _with_extent(dims, spec.extent, largest_extent)
        if len(port.shape) > len(dims):
            smallest_shape.insert(0, network.batching.static_size or 1)
            largest_shape.insert(0, largest_batch)
        smallest.append(f"{port.name}:{'x'.join(map(str, smallest_shape))}")
        largest.append(f"{port.name}:{'x'.join(map(str, largest_shape))}")
    if not largest:
        return {}
    return {
        "trt_profile_min_shapes": ",".join(smallest),
        # Speed matters most under load, when the batches are full.
        "trt_profile_opt_shapes": ",".join(largest),
        "trt_profile_max_shapes": ",".join(largest),
    }


def _extent_range(spec: Spec) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the smallest and the largest canvas that the preprocessing can produce."""
    if -1 not in spec.extent:
        return spec.extent, spec.extent
    stride = spec.pad.stride
    is_minimum_rectangle = spec.resize.mode == "not_larger" and spec.pad.axes == "both"
    if not stride or not is_minimum_rectangle or spec.axes != 2 or "size" in spec.per_request:
        raise InputError(
            "--accelerator tensorrt needs a known range of input sizes, but with these settings "
            "the size follows each image. Export the model with a fixed height and width, add "
            "--stretch, or leave --accelerator out."
        )
    largest = (spec.resize.height, spec.resize.width)
    # The padding shrinks only by whole strides. So the shortest that a side can be is its remainder
    # after dividing by the stride, or one stride if that remainder is 0.
    smallest = tuple(side % stride or stride for side in largest)
    return smallest, largest


def _with_extent(
    dims: tuple[int, ...], declared_extent: tuple[int, ...], actual_extent: tuple[int, ...]
) -> list[int]:
    """Replace each -1 in `dims` with the actual length of the canvas's next dynamic side."""
    sides = zip(declared_extent, actual_extent, strict=True)
    dynamic_lengths = (actual for declared, actual in sides if declared == -1)
    return [next(dynamic_lengths) if length == -1 else length for length in dims]
