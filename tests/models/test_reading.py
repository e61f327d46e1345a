"""These tests check what `generate` reads from an ONNX file or a TensorRT plan."""

import json

import numpy as np
import pytest

from preproc_gen.serving.server.preflight import read_configs
from tests.support import networks
from tests.support.commands import cli, refusal

ULTRALYTICS = {"task": "detect", "imgsz": [64, 96], "names": {0: "cat", 1: "dog"}, "end2end": False}


def generated_spec(here, *flags):
    """Run `generate`, and return the spec in the manifest that it wrote."""
    cli("generate", *flags)
    return json.loads((here / "model_repository/letterbox/manifest.json").read_text())["spec"]


def refused(here, *flags):
    """Return the error of a `generate` that must fail and write nothing."""
    message = refusal("generate", *flags)
    assert not (here / "model_repository").exists()
    return message


@pytest.mark.parametrize(
    ("metadata", "shape", "decoder", "mode"),
    [
        ({}, (1, 6, 126), "yolov8", "not_larger"),
        ({"end2end": True}, (1, 300, 6), "end2end", "not_larger"),
        ({"args": {"nms": True}}, (1, 300, 6), "end2end", "not_larger"),
        ({"head": "RTDETRDecoder"}, (1, 300, 6), "rtdetr_ultralytics", "stretch"),
    ],
)
def test_an_ultralytics_export_needs_no_other_flag(metadata, shape, decoder, mode, here):
    networks.with_outputs("m.onnx", "float[1,3,64,96] images", ULTRALYTICS | metadata, out=shape)
    spec = generated_spec(here, "--model=m.onnx")
    assert (spec["model"]["decoder"], spec["model"]["labels"]) == (decoder, ["cat", "dog"])
    assert [spec["resize"][key] for key in ("mode", "height", "width")] == [mode, 64, 96]


def test_the_models_input_overrides_a_preset_and_a_contradicting_flag_is_refused(here):
    networks.with_outputs("m.onnx", "float16[1,48,80,3] x", out=(1, 7))
    for flag, shown in (("--size=640", "640"), ("--layout=chw", "chw"), ("--stride=32", "32")):
        message = refused(here, "--model=m.onnx", flag)
        assert shown in message and "[1, 48, 80, 3]" in message
    spec = generated_spec(here, "--model=m.onnx", "--preset=yolov5", "--decoder=none")
    assert (spec["resize"]["height"], spec["pad"]["stride"]) == (48, None)
    assert (spec["tensor"]["layout"], spec["tensor"]["dtype"]) == ("hwc", "float16")


@pytest.mark.parametrize(
    ("shape", "layout", "channels"),
    [
        ("N,C,48,80", "chw", None),
        ("N,48,80,C", "hwc", None),
        ("N,13,48,W", "chw", 13),
        ("N,200,H,W", "chw", 200),
    ],
)
def test_a_side_is_not_taken_for_the_channels_when_those_are_dynamic(shape, layout, channels, here):
    networks.with_outputs("m.onnx", f"float[{shape}] x", out=(1, 7))
    spec = generated_spec(here, "--model=m.onnx", "--stretch", "--decoder=none", "--engine=python")
    assert (spec["tensor"]["layout"], spec.get("channels")) == (layout, channels)
    assert spec["input"] == ("raw" if channels else "encoded")


def test_two_fitting_decoders_ask_for_a_choice(here):
    networks.with_outputs("m.onnx", out=(1, 300, 6))
    message = refused(here, "--model=m.onnx")
    assert all(word in message for word in ("end2end", "rtdetr_ultralytics", "--decoder"))
    assert "cannot read the outputs" in refused(here, "--model=m.onnx", "--decoder=detr")


@pytest.mark.parametrize(
    ("batch", "size", "dims"), [("1", 0, [1, 32, 32, 3]), ("N", 8, [32, 32, 3])]
)
def test_only_a_dynamic_batch_axis_goes_to_triton(batch, size, dims, here):
    cli(
        "generate",
        "--model",
        networks.colour_classifier("m.onnx", batch),
        "--device=gpu",
        "--stretch",
    )
    config = read_configs(here / "model_repository")["letterbox_model"]
    assert (config.max_batch_size, list(config.input[0].dims)) == (size, dims)
    assert bool(config.dynamic_batching.max_queue_delay_microseconds) == bool(size)


def test_bad_models_are_explained(here):
    (here / "text.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    assert "not an ONNX model" in refused(here, "--model=text.onnx")
    assert "Check the path" in refused(here, "--model=absent.onnx")
    networks.with_outputs("tokens.onnx", "int64[1,128] ids", out=(1, 2))
    assert "no image input" in refused(here, "--model=tokens.onnx")
    networks.with_outputs("two.onnx", "float[1,3,8,8] x, float[1,4] prompt", out=(1, 2))
    assert "'prompt'" in refused(here, "--model=two.onnx")
    networks.colour_classifier("m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    assert "80 names, but m.onnx scores 3" in refused(here, "--model=m.onnx", "--labels=coco")
    for names in ("names: [cat, null, dog]", "names:\n  0: cat\n  1:\n  2: dog"):
        (here / "data.yaml").write_text(names)
        assert "class 1 has no name" in refused(here, "--model=m.onnx", "--labels=data.yaml")
    (here / "w").unlink()
    assert "external data file 'w'" in refused(here, "--model=m.onnx")


def test_paths_in_a_spec_are_relative_to_it(here):
    folder = here / "mes modèles"
    folder.mkdir()
    networks.colour_classifier(folder / "色 v2.onnx")
    (folder / "names.txt").write_bytes("\ufeffred\r\ngreen \r\nblue\r\n\r\n".encode())
    (folder / "spec.yaml").write_bytes(
        "preset: vit\nmodel: {path: 色 v2.onnx, labels: names.txt}".encode()
    )
    model = generated_spec(here, folder / "spec.yaml")["model"]
    assert (model["path"], model["labels"]) == ("色 v2.onnx", ["red", "green", "blue"])


@pytest.mark.slow
def test_a_plan_gets_its_tensors_from_the_spec_and_loses_its_metadata_prefix(here):
    prefix, plan = json.dumps(ULTRALYTICS).encode(), b"ftrt" + np.random.default_rng(0).bytes(99)
    (here / "m.engine").write_bytes(len(prefix).to_bytes(4, "little") + prefix + plan)
    assert "model.inputs" in refused(here, "--model=m.engine")
    (here / "spec.yaml").write_text(
        "model:\n  path: m.engine\n"
        "  inputs: [{name: images, dtype: float16, shape: [1, 3, 64, 96]}]\n"
        "  outputs: [{name: output0, dtype: float16, shape: [1, 6, 126]}]\n"
    )
    spec = generated_spec(here, "spec.yaml")
    assert (spec["model"]["decoder"], spec["model"]["labels"]) == ("yolov8", ["cat", "dog"])
    assert (here / "model_repository/letterbox_model/1/model.plan").read_bytes() == plan
    assert read_configs(here / "model_repository")["letterbox_model"].backend == "tensorrt"
    assert (
        "nvidia"
        in (here / "model_repository/docker-compose.yml").read_text().partition("deploy")[2]
    )
    assert "docker compose up" in refusal("serve", status=3)
    assert "cannot run a TensorRT plan" in cli("verify").stdout


def test_a_section_may_be_completed_by_a_later_layer(here):
    networks.colour_detector("m.onnx")
    (here / "spec.yaml").write_text("model: {score_threshold: 0.5}")
    spec = generated_spec(here, "spec.yaml", "--size=32", "--model=m.onnx")
    assert (spec["model"]["score_threshold"], spec["resize"]["height"]) == (0.5, 32)


@pytest.mark.parametrize("preset", ["imagenet", "detr", "sam", "rtmdet"])
def test_imported_settings_replace_all_of_a_presets_preprocessing(preset, here):
    networks.with_outputs("m.onnx", "float[1,3,64,96] images", ULTRALYTICS, out=(1, 6, 126))
    alone = generated_spec(here, "--from=m.onnx")
    assert (
        "replaces that of the preset" in cli("generate", "--from=m.onnx", "--preset", preset).stderr
    )
    spec = generated_spec(here, "--from=m.onnx", "--preset", preset)
    spec["tensor"]["mask"] = False
    assert spec == alone | {"preset": preset}


def test_a_model_that_maps_its_own_boxes_cannot_follow_a_crop(here):
    networks.with_outputs("m.onnx", "float[1,3,64,64] x, int64[1,2] orig_target_sizes", out=(1, 2))
    assert "without the crop" in refused(here, "--model=m.onnx", "--preset=imagenet")
