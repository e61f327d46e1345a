"""This module builds the graphs that people usually write by hand, as baselines for benchmarks."""

from nvidia.dali import fn

from preproc_gen.build.engines.dali.build import serialize
from preproc_gen.build.engines.dali.nodes import Node
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.model import Spec
from preproc_gen.spec.signatures import preprocess_inputs


def _decoded(spec: Spec, inputs: dict[str, Node]) -> Node:
    device = "mixed" if spec.serving.device == "gpu" else "cpu"
    return fn.decoders.image(inputs[tensors.IMAGE], device=device)


def usual_recipe(spec: Spec, antialias: bool) -> bytes:
    """Return the letterbox as it is commonly written: resize, pad with a crop, and normalise."""

    def graph(inputs: dict[str, Node]) -> list[Node]:
        image = fn.resize(
            _decoded(spec, inputs), mode="not_larger", size=spec.canvas, antialias=antialias
        )
        image = fn.crop(image, crop=spec.canvas, out_of_bounds_policy="pad", fill_values=114)
        return [fn.crop_mirror_normalize(image, std=255.0, output_layout="CHW")]

    output = Signature(tensors.PIXELS, "float32", (3, *spec.canvas))
    return serialize(graph, preprocess_inputs(spec), [output])


def centre_crop_recipe(spec: Spec) -> bytes:
    """Return a classifier's graph as it is commonly written: resize the short side, then crop."""

    def graph(inputs: dict[str, Node]) -> list[Node]:
        image = fn.resize(_decoded(spec, inputs), resize_shorter=spec.resize.height)
        mean, std = ([255 * value for value in values] for values in (spec.mean, spec.std))
        return [fn.crop_mirror_normalize(image, crop=spec.canvas, mean=mean, std=std)]

    output = Signature(tensors.PIXELS, "float32", (3, *spec.canvas))
    return serialize(graph, preprocess_inputs(spec), [output])
