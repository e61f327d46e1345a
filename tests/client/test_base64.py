"""These tests call NAME_base64 as a program in any language would, with plain JSON over HTTP."""

import base64
import json
import shutil
import subprocess

import numpy as np
import pytest
import tritonclient.grpc
import urllib3

from preproc_gen.client import Client
from tests.support import ROOT
from tests.support.commands import cli_json, refusal
from tests.support.images import encoded, noise
from tests.support.manual import blocks

pytestmark = pytest.mark.slow

FILE = encoded(np.maximum(noise(64, 64) // 8, np.uint8([0, 255, 0])))
TEXT = base64.b64encode(FILE).decode()
BLUE = base64.b64encode(encoded(np.full((32, 32, 3), (0, 0, 255), np.uint8))).decode()
BLACK = encoded(np.zeros((32, 32, 3), np.uint8))
# Its one detection scores 0.18, which is under the pipeline's threshold.
DIM = encoded(np.full((32, 32, 3), (51, 0, 0), np.uint8))
PAGE = (ROOT / "docs/guides/http.md").read_text()


def text_of(file):
    return base64.b64encode(file).decode()


def send(server, body, path="detector_base64/generate"):
    url = f"http://127.0.0.1:{server.ports.http}/v2/models/{path}"
    return urllib3.request("POST", url, json=body, timeout=60, retries=False)


def post(server, image, **keys):
    """Return the result, or the message of a refusal."""
    response = send(server, {"image": image, **keys})
    assert response.status in (200, 400)
    return response.json() if response.status == 200 else response.json()["error"]


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        f"data:image/png;base64,{TEXT}",
        base64.encodebytes(FILE).decode().replace("\n", "\r\n"),
        base64.urlsafe_b64encode(FILE).decode().rstrip("="),
    ],
    ids=["plain", "data URL", "lines", "URL-safe"],
)
def test_every_form_of_base64_gives_boxes_and_names(server, text):
    result = post(server, text)
    assert (result["boxes"], result["labels"], result["count"]) == ([32, 0, 64, 32], "緑", 1)


def test_files_of_different_lengths_share_a_request(server):
    assert post(server, [BLUE, TEXT])["labels"] == ["blue", "緑"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("photo.jpg", "not valid base64"),
        ("é" + TEXT, "not valid base64"),
        (TEXT[:1001], "not valid base64"),
        (TEXT[:1000], "truncated"),
        ("", "empty"),
        (base64.b64encode(TEXT.encode()).decode(), "text, not an image"),
    ],
    ids=range(6),
)
def test_bad_text_is_refused_with_the_reason_and_the_next_request_works(server, text, words):
    assert words in post(server, text)
    assert post(server, BLUE)["labels"] == "blue"


def test_the_sdk_and_verify_work_with_a_base64_endpoint(server, here):
    with Client(server.url, "detector_base64") as client:
        assert client.detect(FILE)[0].labels == ["緑"]
    assert cli_json("verify", "--url", server.url, "--name=detector")["problems"] == []
    assert "base64 carries a file" in refusal("generate", "--base64", "--input=raw")


def test_only_the_base64_endpoint_gives_empty_lists_for_an_image_with_no_objects(server):
    result = post(server, text_of(BLACK))
    assert [result[key] for key in ("boxes", "scores", "classes", "labels")] == [[]] * 4
    assert result["count"] == 0
    image = {"name": "image", "shape": [1, len(BLACK)], "datatype": "UINT8", "data": list(BLACK)}
    outputs = send(server, {"inputs": [image]}, "detector/infer").json()["outputs"]
    assert {output["name"]: output["data"] for output in outputs}["classes"] == [-1]


@pytest.mark.parametrize("threshold", [0.1, "0.1"])
def test_a_threshold_under_parameters_reaches_the_prefilter_and_the_decoder(server, threshold):
    assert post(server, text_of(DIM))["count"] == 0
    assert post(server, text_of(DIM), score_threshold=0.1)["count"] == 1
    assert post(server, text_of(DIM), parameters={"score_threshold": 0.1})["count"] == 1
    parameters = {"score_threshold": threshold, "iou_threshold": 0.99}
    image = {"name": "image", "shape": [1, 1], "datatype": "BYTES", "data": [text_of(DIM)]}
    result = send(server, {"inputs": [image], "parameters": parameters}, "detector_base64/infer")
    assert {output["name"]: output["data"] for output in result.json()["outputs"]}["count"] == [2]

    image = tritonclient.grpc.InferInput("image", [1, len(DIM)], "UINT8")
    image.set_data_from_numpy(np.frombuffer(DIM, np.uint8)[None])
    stock = tritonclient.grpc.InferenceServerClient(server.url)
    assert stock.infer("detector", [image], parameters=parameters).as_numpy("count") == 2


@pytest.mark.parametrize(
    ("model", "parameters", "words"),
    [
        ("detector", {"conf": 0.5}, "send score_threshold or iou_threshold"),
        ("detector", {"scoreThreshold": 0.5}, "'scoreThreshold'"),
        ("detector", {"score_threshold": "high"}, "must be a number"),
        ("detector", {"score_threshold": 50}, "from 0 to 1"),
        ("classifier", {"score_threshold": 0.5}, "takes no thresholds"),
    ],
)
def test_a_threshold_that_cannot_be_used_is_refused(server, model, parameters, words):
    image = {"name": "image", "shape": [1, len(DIM)], "datatype": "UINT8", "data": list(DIM)}
    response = send(server, {"inputs": [image], "parameters": parameters}, f"{model}/infer")
    assert response.status == 400 and words in response.json()["error"]


def test_the_curl_example_in_the_docs_works(server, here):
    (here / "photo.jpg").write_bytes(FILE)
    (script,) = [block for block in blocks(PAGE, "sh") if "curl" in block]
    script = script.replace("localhost:8000", f"127.0.0.1:{server.ports.http}")
    result = json.loads(subprocess.check_output(["sh", "-c", script]))
    assert result.keys() == json.loads(blocks(PAGE, "json")[0]).keys()
    assert (result["boxes"], result["labels"]) == ([32, 0, 64, 32], "緑")


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.parametrize(
    ("colour", "labels"), [((0, 0, 0), []), ((0, 255, 0), ["緑"]), ((255, 0, 200), ["red", "blue"])]
)
def test_the_javascript_example_in_the_docs_works(server, here, colour, labels):
    (here / "photo.jpg").write_bytes(encoded(np.full((32, 32, 3), colour, np.uint8)))
    script = blocks(PAGE, "js")[0].replace("localhost:8000", f"127.0.0.1:{server.ports.http}")
    (here / "detect.mjs").write_text(script)
    detections = json.loads(subprocess.check_output(["node", "detect.mjs", "photo.jpg"]))
    assert [detection["label"] for detection in detections] == labels
    assert all(len(row["box"]) == 4 and row["score"] > 0.5 for row in detections)
