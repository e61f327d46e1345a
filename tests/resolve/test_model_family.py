"""These tests check that `generate` guesses no preprocessing, and replaces no model unasked."""

import numpy as np
import pytest

import preproc_gen
from preproc_gen.build.repository.manifest import find_manifest
from preproc_gen.client import InputError
from tests.support import networks
from tests.support.commands import cli, refusal, snapshot


def resnet(output="output"):
    """Save a model that has the tensors of an ImageNet classifier and no metadata."""
    logits = np.random.default_rng(0).normal(size=(1, 1000)).astype(np.float32)
    return networks.constant("resnet18.onnx", {output: logits}, "float[1,3,224,224] input")


@pytest.mark.parametrize("output", ["output", "logits", "embedding"])
@pytest.mark.parametrize(
    "flags",
    [[], ["--size=224", "--layout=chw", "--dtype=float32", "--engine=python"], ["--decoder=none"]],
)
def test_a_model_of_unknown_preprocessing_is_refused_with_the_ways_to_give_it(output, flags, here):
    message = refusal("generate", "--model", resnet(output), *flags)
    assert message.index("imagenet:") < message.index("vit:")
    assert "--from" in message and "eval --search" in message and "yolo" not in message
    assert not (here / "model_repository").exists()


def test_the_python_function_refuses_too(here):
    with pytest.raises(InputError, match="does not say how it was trained"):
        preproc_gen.generate({"model": {"path": resnet(), "labels": "imagenet"}})


def test_a_classifier_is_not_letterboxed_because_only_its_mean_was_given(here):
    flags = ["--model", resnet(), "--labels=imagenet", "--mean=0.5", "--engine=python"]
    assert "how training resized" in refusal("generate", *flags)
    cli("generate", *flags, "--stretch")


@pytest.mark.parametrize("flags", [[], ["--decoder=yolox"]])
def test_a_recognised_family_brings_its_own_preprocessing(flags, data, here):
    cli("generate", "--model", data / "yolox_nano/yolox_nano.onnx", "--engine=python", *flags)
    tensor = find_manifest(here / "model_repository", None).spec.tensor
    assert (tensor.color, tensor.divide_by) == ("bgr", 1)


@pytest.mark.parametrize("consent", ["--force", "--name=letterbox"])
def test_another_model_replaces_the_first_only_when_asked(consent, here):
    first = networks.colour_detector("a.onnx")
    second = networks.colour_detector("b.onnx", gain=0.5)
    cli("generate", "--engine=python", "--model", first)
    cli("generate", "--engine=python", "--model", first, "--fill=0", "--no-fuse")
    before = snapshot("model_repository")
    for flags in (["--model", second], []):
        assert "another model (a.onnx)" in refusal("generate", "--engine=python", *flags)
    with pytest.raises(InputError, match="another model"):
        preproc_gen.generate({"engine": "python", "model": {"path": second}})
    assert snapshot("model_repository") == before
    assert "Replaced" in cli("generate", "--engine=python", "--model", second, consent).stdout


def test_the_reasoning_is_printed_only_under_verbose(data, here):
    flags = ["--model", data / "yolox_nano/yolox_nano.onnx", "--engine=python", "--labels=coco"]
    summary = cli("generate", *flags).stdout
    assert "preset yolox" in summary and "has the outputs of" not in summary
    assert len(summary.splitlines()) <= 8
    assert "has the outputs of yolox" in cli("generate", *flags, "--verbose").stdout
    assert cli("generate", *flags).stdout == summary
