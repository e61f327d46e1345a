import pytest

from preproc_gen.serving.server.local import LocalServer
from tests.support import networks
from tests.support.commands import cli, generate

# These turn on dynamic batching, as in a GPU repository. The long delay lets batches really form.
MERGING = ["--set=serving={dynamic_batching: true, queue_delay_microseconds: 20000}", "--size=96"]


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Serve one pipeline for each feature that the SDK's tests need."""
    repository = tmp_path_factory.mktemp("sdk") / "models"
    generate(repository, "letterbox")
    generate(repository, "raw", "--input=raw", "--size=96")
    generate(repository, "merging", *MERGING)
    generate(repository, "rectangle", *MERGING, "--stride=8", "--no-upscale", "--mask")
    generate(repository, "unpadded", *MERGING, "--pad=none", "--mask", "--mean=0.5")
    generate(repository, "requested", *MERGING, "--set=per_request=fill,size")
    generate(repository, "filled", *MERGING, "--set=per_request=fill", "--color=bgr")
    model = networks.colour_detector(repository.with_name("m.onnx"))
    generate(
        repository, "detector", "--model", model, "--set=model.labels=[red, 緑, blue]", "--base64"
    )
    generate(
        repository,
        "classifier",
        "--model",
        networks.colour_classifier(model),
        "--decoder=classifier",
        "--preset=ultralytics",
    )
    with LocalServer(repository) as running:
        yield running


@pytest.fixture(scope="session")
def driverless(tmp_path_factory):
    """Serve the default pipeline as on a machine that has no NVIDIA driver."""
    repository = tmp_path_factory.mktemp("driverless") / "models"
    cli("generate", "-o", repository, "--size=96")
    with LocalServer(repository, no_driver=True) as running:
        yield running
