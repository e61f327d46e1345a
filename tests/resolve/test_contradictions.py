"""These tests check that settings for TensorRT are refused where they cannot take effect."""

import pytest

from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.loading import spec_from

TENSORRT = {"path": "model.onnx", "accelerator": "tensorrt"}


@pytest.mark.parametrize(
    ("model", "device", "advice"),
    [
        (TENSORRT, "cpu", "model.accelerator.*--device gpu"),
        (TENSORRT | {"path": "model.plan"}, "gpu", "applies to an ONNX model"),
        ({"path": "model.onnx", "precision": "float16"}, "cpu", "model.precision.*--device gpu"),
        ({"path": "model.onnx", "precision": "float16"}, "gpu", "--accelerator tensorrt"),
    ],
)
def test_tensorrt_settings_need_a_gpu_an_onnx_model_and_the_accelerator(model, device, advice):
    with pytest.raises(InputError, match=advice):
        spec_from({"model": model, "serving": {"device": device}})


def test_float16_is_accepted_with_tensorrt_on_a_gpu():
    settings = {"model": TENSORRT | {"precision": "float16"}, "serving": {"device": "gpu"}}
    assert spec_from(settings).model.precision == "float16"
