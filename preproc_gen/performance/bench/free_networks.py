"""Networks with real models' tensors that cost almost nothing, as on a GPU."""

from pathlib import Path

import numpy as np

# The side of the input, the output's shape for one image, and the decoder.
FREE_NETWORKS = {
    "detector": (640, (84, 8400), "yolov8"),
    "classifier": (224, (1000,), "classifier"),
    "segmenter": (512, (21, 128, 128), "semantic"),
}


def _output(kind: str) -> np.ndarray:
    chance, shape = np.random.default_rng(0), FREE_NETWORKS[kind][1]
    if kind == "classifier":
        return chance.normal(0, 3, shape)
    if kind == "segmenter":
        # A few large regions, as a scene has.
        return np.kron(chance.normal(0, 3, (shape[0], 4, 4)), np.ones((32, 32)))
    table = np.vstack([chance.uniform(40, 600, (4, shape[1])), chance.uniform(0, 0.01, (80, 8400))])
    # Ten objects, each found eight times.
    for column in range(80):
        table[:4, column] = 60 + 55 * (column // 8) + column % 8, 320, 50, 120
        table[4 + column // 8, column] = chance.uniform(0.4, 0.9)
    return table


def save_free_network(kind: str, path: Path) -> Path:
    """It reads one value of its input, and writes all of its output."""
    import onnx

    side, shape, _ = FREE_NETWORKS[kind]
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        free (float[N,3,{side},{side}] images) => (float[N,{",".join(map(str, shape))}] logits) {{
            corner = Slice(images, starts, ends, axes)
            faint = Mul(corner, tiny)
            offset = Reshape(faint, one_each)
            logits = Add(offset, table)
        }}""")
    constants = {"starts": [0] * 3, "ends": [1] * 3, "axes": [1, 2, 3], "tiny": np.float32(1e-4)}
    constants |= {"one_each": [-1, *[1] * len(shape)], "table": _output(kind).astype(np.float32)}
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    onnx.save(model, path)
    return path
