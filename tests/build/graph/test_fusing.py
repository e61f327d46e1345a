"""Fusing changes how much data passes between steps, and never the result."""

import base64

import numpy as np
import onnx
import onnxruntime
import pytest
import tritonclient.grpc
from onnxruntime.quantization import quantize_dynamic

from preproc_gen.build.graph.fragments import normalize_fragment
from preproc_gen.build.repository.manifest import find_manifest
from preproc_gen.client import Client
from preproc_gen.protocol.configs import read_config
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.serving.server.twin import write_cpu_twin
from tests.support import networks
from tests.support.commands import FEWER_CASES, cli, cli_json, generate, refusal, snapshot
from tests.support.images import photo
from tests.support.servers import stock_infer

DETECTOR = ["--decoder=yolov8", "--mean=0.1,0.2,0.3", "--std=0.9", FEWER_CASES]
PHOTOS = [photo(40 + 9 * index, 70) for index in range(5)]


def detector_behind(path, nodes, dtype, shape):
    """Return the colour detector, with extra nodes in front that turn `image` into its input."""
    model = onnx.load(networks.colour_detector(path, batch=1))
    front = onnx.parser.parse_graph(f"g () => () {{ {nodes} }}")
    all_nodes = [*front.node, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(all_nodes)
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("image", dtype, shape))
    return model


def save_float16_detector(path):
    model = detector_behind(path, "x = Cast <to = 1> (image)", 10, [1, 3, 32, 32])
    model.graph.node.append(onnx.helper.make_node("Cast", ["out"], ["halved"], to=10))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("halved", 10, [1, 7, 21]))
    onnx.save(model, path)


def with_opset(version):
    def make(path):
        model = onnx.load(networks.colour_detector(path))
        if version < 18:
            del model.graph.node[0].input[1]
            model.graph.node[0].attribute.append(onnx.helper.make_attribute("axes", [2, 3]))
        model.opset_import[0].version = version
        onnx.save(model, path)

    return make


FORMS = {
    "dynamic batch": networks.colour_detector,
    "batch of 3": lambda path: networks.colour_detector(path, batch=3),
    "float16": save_float16_detector,
    "channels last": lambda path: onnx.save(
        detector_behind(path, "x = Transpose <perm = [0, 3, 1, 2]> (image)", 1, [1, 32, 32, 3]),
        path,
    ),
    "no batch axis": lambda path: onnx.save(
        detector_behind(
            path, "z = Constant <value_ints = [0]> () x = Unsqueeze(image, z)", 1, [3, 32, 32]
        ),
        path,
    ),
    "quantised": lambda path: quantize_dynamic(networks.colour_detector(path), path),
    "external data": lambda path: onnx.save(
        onnx.load(networks.colour_detector(path)),
        path,
        save_as_external_data=True,
        location="weights",
        size_threshold=200,
    ),
    **{f"opset {version}": with_opset(version) for version in (9, 11, 13, 22)},
}


@pytest.mark.parametrize("engine", ["dali", "python"])
@pytest.mark.parametrize("form", FORMS)
def test_the_results_stay_the_same_at_every_threshold(form, engine, here):
    FORMS[form](here / "m.onnx")
    flags = ["--model=m.onnx", "--engine", engine, *DETECTOR]
    assert "fused" not in generate("models", "plain", *flags, "--no-fuse").stdout
    assert "yolov8, fused" in generate("models", "fused", *flags).stdout
    plain, fused = Client.local("models", "plain"), Client.local("models", "fused")
    for threshold in (None, 0, 0.3, 1):
        pairs = zip(
            *(client.detect(PHOTOS, score_threshold=threshold) for client in (plain, fused)),
            strict=True,
        )
        for expected, actual in pairs:
            assert np.array_equal(expected.boxes, actual.boxes) and (
                len(expected) or threshold != 0
            )
            assert actual.scores == pytest.approx(expected.scores, abs=1e-3)
    assert (here / "models/fused_model/1/model.onnx").read_bytes() == (here / "m.onnx").read_bytes()


@pytest.mark.slow
def test_a_fused_network_is_served_on_both_engines_and_as_a_gpu_pipelines_cpu_twin(here):
    flags = ["--model", networks.colour_detector("m.onnx"), "--fuse", "--base64", *DETECTOR]
    for engine in ("dali", "python"):
        generate("models", engine, *flags, "--engine", engine)
    generate("gpu", "twin", *flags, "--device=gpu", "--set=serving.threads=1")
    write_cpu_twin(here / "gpu", find_manifest(here / "gpu", None), here / "models")
    with LocalServer(here / "models") as server:
        stock = tritonclient.grpc.InferenceServerClient(server.url)
        for name in ("dali", "python", "twin"):
            folder = "gpu" if name == "twin" else "models"
            assert cli_json("verify", folder, "--name", name, "--url", server.url)["ok"]
            text = np.array([[base64.b64encode(PHOTOS[0])]], object)
            for threshold, count in ((0, 3), (1, 0)):
                reply = stock_infer(
                    stock, f"{name}_base64", image=text, score_threshold=np.float32([[threshold]])
                )
                assert reply.as_numpy("count") >= count and reply.as_numpy("count") <= 9 * count
            reply = stock_infer(stock, f"{name}_preprocess", ["geometry"], image=PHOTOS[0])
            assert reply.as_numpy("geometry")[0, 0] == 40


@pytest.mark.slow
def test_verify_fails_a_prefilter_that_drops_faint_boxes(here):
    generate(
        "models",
        "a",
        "--model",
        networks.colour_detector("m.onnx", gain=0.3),
        "--fuse",
        "--engine=python",
        *DETECTOR,
    )
    before = snapshot("models")
    cli("regenerate", "models")
    assert snapshot("models") == before and cli_json("verify", "models")["ok"]
    code = here / "models/a_preprocess/1/runtime/admission.py"
    code.write_text(
        code.read_text().replace('thresholds.get("score_threshold", from_tensor)', "default")
    )
    assert cli_json("verify", "models", status=1)["problems"][0]["cause"] == "fused"


def test_generate_explains_what_it_cannot_fuse(here):
    after = ["--fuse", "--set=pad.after_normalize=true", "--std=2", "--pad=two-sided"]
    text = cli(
        "generate", "--model", networks.colour_detector("d.onnx"), "--decoder=yolov8", *after
    ).stdout
    assert "Normalising stays in the preprocessing, because the padding is added after it" in text
    assert "nothing to fuse" in refusal(
        "generate", "--model", networks.colour_classifier("c.onnx"), *after
    )


def test_a_copy_whose_outputs_differ_is_not_served(here, monkeypatch):
    def with_wrong_scale(spec, *arguments, **options):
        return normalize_fragment(spec.changed("tensor", divide_by=250), *arguments, **options)

    monkeypatch.setattr("preproc_gen.build.graph.fusing.normalize_fragment", with_wrong_scale)
    flags = ["--model", networks.colour_classifier("m.onnx"), "--preset=vit"]
    assert "'logits' is different" in refusal("generate", *flags, "--fuse")
    assert "served unfused" in cli("generate", *flags).stdout
    assert find_manifest(here / "model_repository", None).spec.model.fuse is False
    assert "contradicts" in refusal("generate", *flags, "--fuse", "--no-fuse")


def test_a_network_with_dynamic_sides_keeps_the_output_shapes_of_its_config(here):
    graph = "(float[N,3,H,W] x) => (float[N,3,H,W] out) { out = Relu(x) }"
    flags = ["--decoder=none", "--stretch", "--size=64"]
    cli("generate", "--model", networks.save("m.onnx", graph), *flags)
    folder = here / "model_repository/letterbox_model"
    (output,) = onnxruntime.InferenceSession(folder / "1/fused.onnx").get_outputs()
    assert output.shape == ["N", 3, "H", "W"]
    assert list(read_config(folder).output[0].dims) == [3, -1, -1]
