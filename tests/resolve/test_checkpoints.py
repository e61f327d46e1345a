"""These tests give --model hub models, folders and weight files that need no export.

The hub is a small HTTP server on the loopback interface. tests/upstream tests the exporter.
"""

import hashlib
import json
import pickle
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import constants
from onnx import helper, numpy_helper
from PIL import Image

from preproc_gen.client import Client
from tests.support.commands import cli, refusal

COMMIT = "a" * 40
CLASSIFIER = {"architectures": ["ViTForImageClassification"], "id2label": {0: "a", 1: "b"}}
REGRESSOR = CLASSIFIER | {"problem_type": "regression", "id2label": {0: "age"}}
PROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": 32}
GENERATE = ("generate", "--engine=python", "--name=model")
PHOTO = Image.new("RGB", (48, 40), "red")


def constant_model(logits):
    """Return an ONNX model that gives these logits for any image."""
    constants = {"values": np.float32([logits]), "zero": np.float32(0)}
    graph = helper.make_graph(
        [
            helper.make_node("ReduceMean", ["pixel_values"], ["mean"], keepdims=0),
            helper.make_node("Mul", ["mean", "zero"], ["nothing"]),
            helper.make_node("Add", ["values", "nothing"], ["logits"]),
        ],
        "constant",
        [helper.make_tensor_value_info("pixel_values", onnx.TensorProto.FLOAT, [1, 3, 32, 32])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, len(logits)])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model.SerializeToString()


def checkpoint_files(config=CLASSIFIER, logits=(1, 2)):
    """Return the contents of a checkpoint that comes with an ONNX file, by file name."""
    return {
        "config.json": config,
        "preprocessor_config.json": PROCESSOR,
        "onnx/model.onnx": constant_model(logits),
    }


def as_bytes(content):
    """Return bytes as they are, and anything else as JSON."""
    return content if isinstance(content, bytes) else json.dumps(content).encode()


def write_folder(folder, files):
    """Write these files into a folder, and return the folder."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(as_bytes(content))
    return folder


def stored_spec():
    """Return the spec in the manifest that `generate` wrote."""
    return json.loads(Path("model_repository/model/manifest.json").read_text())["spec"]


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.files` as the model own/model. A number in place of a file is a status."""

    def do_GET(self):
        _, is_known_model, revision_and_name = self.path.partition("/own/model/resolve/")
        _, _, file_name = revision_and_name.partition("/")
        content = self.server.files.get(file_name, 404) if is_known_model else 401
        body = b"" if isinstance(content, int) else as_bytes(content)
        self.send_response(content if isinstance(content, int) else 200)
        if content == 404 and self.server.explains_missing_files:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def isolated(here, monkeypatch):
    """Give each test an empty cache, and hide the libraries that export."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(here / "cache"))
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", here / "assets")
    monkeypatch.setitem(sys.modules, "preproc_gen.models.hub.exporting", None)


@pytest.fixture
def hub(monkeypatch):
    """Yield a local stand-in for the hub, and point huggingface_hub at it."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    server.files, server.explains_missing_files = checkpoint_files(), True
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    # The library waits between its retries.
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("explains_missing_files", [True, False], ids=["hub", "mirror"])
def test_a_hub_model_gives_its_classes_and_records_its_commit(explains_missing_files, hub):
    hub.explains_missing_files = explains_missing_files
    cli(*GENERATE, "--model=hf:own/model")
    assert stored_spec()["model"]["source"] == f"hf:own/model@{COMMIT}"
    assert Client.local("model_repository").classify(PHOTO)[0].labels[0] == "b"


@pytest.mark.parametrize(
    "flag", ["--model=hf:own/model", "--from=own/model", "--model=folder", "--from=folder"]
)
def test_processor_config_overrides_preprocessor_config(flag, hub, here):
    hub.files["processor_config.json"] = {"image_processor": PROCESSOR | {"image_mean": 0.25}}
    write_folder(here / "folder", hub.files)
    cli(*GENERATE, flag)
    assert stored_spec()["tensor"]["mean"] == [0.25] * 3


def test_a_processor_config_without_an_image_section_is_skipped(hub):
    hub.files["processor_config.json"] = {"processor_class": "CLIPProcessor"}
    cli(*GENERATE, "--from=own/model")
    assert stored_spec()["tensor"]["mean"] == [0.5] * 3


@pytest.mark.parametrize("status", [403, 429, 500, 503])
@pytest.mark.parametrize(
    "name", ["config.json", "processor_config.json", "preprocessor_config.json", "onnx/model.onnx"]
)
def test_a_hub_error_is_never_taken_for_a_missing_file(name, status, hub, here):
    hub.files[name] = status
    message = refusal(*GENERATE, "--model=hf:own/model", status=3)
    assert name in message and f"HTTP {status}" in message
    assert not (here / "model_repository").exists()


def test_during_an_outage_the_cache_is_used_only_when_asked_for(hub, monkeypatch):
    cli(*GENERATE, "--model=hf:own/model")
    hub.files = dict.fromkeys([*hub.files, "processor_config.json"], 503)
    assert "HF_HUB_OFFLINE=1" in refusal(*GENERATE, "--model=hf:own/model", status=3)
    cli(*GENERATE, f"--model=hf:own/model@{COMMIT}")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    cli(*GENERATE, "--model=hf:own/model")
    assert "not in the hub's cache" in refusal(*GENERATE, "--model=hf:own/other", status=3)


def test_an_unknown_model_is_bad_input(hub):
    assert "Check the name" in refusal(*GENERATE, "--model=hf:own/other")
    assert "hf:OWNER/NAME" in refusal(*GENERATE, "--model=hf:a/b/c")


def test_a_checkpoint_without_preprocessing_is_refused_until_it_is_named(hub):
    del hub.files["preprocessor_config.json"]
    for flags in (
        ["--model=hf:own/model"],
        ["--model=hf:own/model", "--fill=0"],
        ["--from=own/model"],
    ):
        assert "does not say how its images are preprocessed" in refusal(*GENERATE, *flags)
    cli(*GENERATE, "--model=hf:own/model", "--preset=vit")
    cli(*GENERATE, "--model=hf:own/model", "--stretch", "--mean=0.25", "--std=0.5")
    assert stored_spec()["tensor"]["mean"] == [0.25] * 3


@pytest.mark.parametrize(
    "flags", [["--model=folder"], ["--model=folder/onnx/model.onnx", "--from=folder"]]
)
@pytest.mark.parametrize("values", [[34.5], [0.5, 1.5]])
def test_a_regression_head_returns_its_values(values, flags, here):
    config = REGRESSOR | {"id2label": dict(enumerate(["age", "height"][: len(values)]))}
    write_folder(here / "folder", checkpoint_files(config, values))
    cli(*GENERATE, *flags)
    assert stored_spec()["model"]["decoder"] == "none"
    (result,) = Client.local("model_repository").iter_outputs(PHOTO)
    assert result["logits"].tolist() == values


def test_one_large_output_of_unknown_meaning_does_not_become_a_class(here):
    write_folder(here / "folder", checkpoint_files(REGRESSOR | {"problem_type": None}, [34.5]))
    assert "--decoder" in refusal(*GENERATE, "--model=folder")


@pytest.mark.parametrize(
    "flags", [["--model=folder"], ["--model=folder/onnx/model.onnx", "--from=folder"]]
)
def test_a_multi_label_classifier_gets_a_sigmoid(flags, here):
    config = CLASSIFIER | {"problem_type": "multi_label_classification"}
    write_folder(here / "folder", checkpoint_files(config, [0, 2]))
    cli(*GENERATE, *flags)
    (result,) = Client.local("model_repository").classify(PHOTO)
    assert result.scores == pytest.approx([0.8808, 0.5], abs=1e-4)


def test_a_folders_onnx_file_is_not_trusted_beside_weights(here):
    write_folder(here / "folder", checkpoint_files() | {"model.safetensors": b"newer weights"})
    message = refusal(*GENERATE, "--model=folder", status=3)
    assert "7.4 GB" in message and "whl/cpu" in message and "'.[export]'" in message


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"config.json": {"auto_map": {"AutoModel": "mine.Model"}}}, "never runs"),
        ({"config.json": {"architectures": ["BertForMaskedLM"]}}, "no decoder reads"),
        ({"config.json": {"hidden_size": 8}}, "under 'architectures'"),
        ({"notes.txt": b""}, "it has no config.json"),
        ({"checkpoint-500/config.json": CLASSIFIER}, "instead: folder/checkpoint-500"),
        ({"adapter_config.json": {}}, "merge_and_unload"),
        ({"weights/best.pt": b"", "args.yaml": b"imgsz: 640"}, "model=folder/weights/best.pt"),
    ],
)
def test_a_folder_that_cannot_be_served_is_explained(files, expected, here):
    write_folder(here / "folder", files)
    assert expected in refusal(*GENERATE, "--model=folder")


class CreatesFile:
    """Creates a file when it is unpickled."""

    def __reduce__(self):
        return open, ("unpickled", "w")


TIMM_ARGUMENTS = b"model: resnet18\nnum_classes: 7\nimg_size: 160\ncrop_pct: null\nmean: null\n"


@pytest.mark.parametrize(
    ("name", "text", "neighbours", "expected"),
    [
        ("my best.pt", "ultralytics.nn.tasks", {}, "yolo export 'model=my best.pt' format=onnx"),
        ("yolo11n.pt", "", {}, "preproc-gen generate --model yolo11n.onnx"),
        ("best.pt", "models.yolo", {}, "python export.py --weights best.pt --include onnx"),
        ("resnet50-0676ba61.pth", "", {}, "torchvision.models.get_model('resnet50')"),
        (
            "last.pth.tar",
            "",
            {"args.yaml": TIMM_ARGUMENTS},
            "num_classes=7, pretrained_cfg_overlay={'input_size': (3, 160, 160)}",
        ),
        ("model.safetensors", "", {"config.json": CLASSIFIER}, "preproc-gen generate --model ."),
        (
            "vit.safetensors",
            "vit.embeddings.patch_embeddings.bias",
            {},
            "load_file('vit.safetensors')",
        ),
        ("unknown.pth", "", {}, "Nothing shows which library saved it"),
    ],
)
def test_bare_weights_get_export_steps_and_are_never_unpickled(
    name, text, neighbours, expected, here
):
    with zipfile.ZipFile(write_folder(here, neighbours) / name, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps([CreatesFile(), text]))
    assert expected in refusal(*GENERATE, "--model", name)
    assert not (here / "unpickled").exists()
