"""This module makes the networks of `bench --free`.

They have the tensors of real models but cost almost nothing, as a real network does on a GPU. So
they show the cost of everything around the network.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np


class FreeNetwork(NamedTuple):
    """Holds the side of a network's input, the shape of one image's output, and its decoder."""

    side: int
    output_shape: tuple[int, ...]
    decoder: str


FREE_NETWORKS = {
    "detector": FreeNetwork(640, (84, 8400), "yolov8"),
    "classifier": FreeNetwork(224, (1000,), "classifier"),
    "segmenter": FreeNetwork(512, (21, 128, 128), "semantic"),
}


def _output(kind: str) -> np.ndarray:
    """Return what the network outputs for every image."""
    generator, shape = np.random.default_rng(0), FREE_NETWORKS[kind].output_shape
    if kind == "classifier":
        return generator.normal(0, 3, shape)
    if kind == "segmenter":
        # Each random value fills a block of 32x32, which gives a few large regions, as in a scene.
        return np.kron(generator.normal(0, 3, (shape[0], 4, 4)), np.ones((32, 32)))
    boxes = generator.uniform(40, 600, (4, shape[1]))
    scores = generator.uniform(0, 0.01, (shape[0] - 4, shape[1]))
    # There are ten objects, and eight overlapping boxes find each.
    for column in range(80):
        object_number, duplicate = divmod(column, 8)
        boxes[:, column] = 60 + 55 * object_number + duplicate, 320, 50, 120
        scores[object_number, column] = generator.uniform(0.4, 0.9)
    return np.vstack([boxes, scores])


def save_free_network(kind: str, path: Path, matrix_side: int = 0) -> Path:
    """Write a network that reads one value of its input, and writes all of its output.

    The output is a constant plus a tiny amount that depends on the input, so that ONNX Runtime
    cannot optimise the input away. With `matrix_side`, the network also multiplies two matrices of
    that size, which makes it as slow as a real one.
    """
    import onnx

    side, shape, _ = FREE_NETWORKS[kind]
    constants: dict[str, object] = {
        "starts": [0, 0, 0],
        "ends": [1, 1, 1],
        "axes": [1, 2, 3],
        "tiny": np.float32(1e-4),
        "offset_shape": [-1, *[1] * len(shape)],
        "table": _output(kind).astype(np.float32),
    }
    work = "tiny_offset = Mul(corner, tiny)"
    if matrix_side:
        constants["matrix_shape"] = [matrix_side, matrix_side]
        work = """positive = Exp(corner)
            matrix = Expand(positive, matrix_shape)
            product = MatMul(matrix, matrix)
            highest = ReduceMax <axes = [2, 3]> (product)
            tiny_offset = Min(highest, tiny)"""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        free (float[N,3,{side},{side}] images) => (float[N,{",".join(map(str, shape))}] logits) {{
            corner = Slice(images, starts, ends, axes)
            {work}
            offset = Reshape(tiny_offset, offset_shape)
            logits = Add(offset, table)
        }}""")
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    onnx.save(model, path)
    return path
