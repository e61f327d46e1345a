"""NAME_base64, as any language calls it: plain JSON over HTTP."""

import base64

import numpy as np
import pytest
import urllib3

from preproc_gen.client import Client
from tests.support.commands import cli_json, refusal
from tests.support.images import encoded, noise

pytestmark = pytest.mark.slow

FILE = encoded(np.maximum(noise(64, 64) // 8, np.uint8([0, 255, 0])))
TEXT = base64.b64encode(FILE).decode()
BLUE = base64.b64encode(encoded(np.full((32, 32, 3), (0, 0, 255), np.uint8))).decode()


def post(server, *texts):
    image = {"name": "image", "shape": [len(texts), 1], "datatype": "BYTES", "data": texts}
    url = f"http://127.0.0.1:{server.ports.http}/v2/models/detector_base64/infer"
    reply = urllib3.request("POST", url, json={"inputs": [image]}, timeout=60).json()
    return reply.get("error") or {each["name"]: each["data"] for each in reply["outputs"]}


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
def test_each_way_of_writing_it_gives_boxes_and_names(server, text):
    reply = post(server, text)
    assert (reply["boxes"], reply["labels"], reply["count"]) == ([32, 0, 64, 32], ["緑"], [1])


def test_files_of_different_lengths_share_a_request(server):
    assert post(server, BLUE, TEXT)["labels"] == ["blue", "緑"]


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
def test_bad_text_gets_its_cause_and_the_server_goes_on(server, text, words):
    assert words in post(server, text)
    assert post(server, BLUE)["labels"] == ["blue"]


def test_the_sdk_and_verify_know_it(server, here):
    with Client(server.url, "detector_base64") as client:
        assert client.detect(FILE)[0].labels == ["緑"]
    assert cli_json("verify", "--url", server.url, "--name=detector")["problems"] == []
    assert "base64 carries a file" in refusal("generate", "--base64", "--input=raw")
