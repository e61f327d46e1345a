"""Nearly equal sizes through one live pipeline. test_dali_versions.py runs this under each DALI."""

from functools import cache

import numpy as np
import pytest

from preproc_gen.build.engines.dali.runner import DALI_VERSION
from preproc_gen.build.repository.manifest import find_manifest
from preproc_gen.checks.verify.cases import long_run
from preproc_gen.checks.verify.comparison import Output, compare
from preproc_gen.checks.verify.executors import Executor
from preproc_gen.client import Client
from preproc_gen.reference.decode import decode
from preproc_gen.serving.in_process.transport import of_repository
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.serving.server.twin import write_cpu_twin
from preproc_gen.spec.model import Spec
from tests.support.commands import generate
from tests.support.environments import generate_released
from tests.support.images import encoded, noise

pytestmark = pytest.mark.slow

TAG = "--triton=26.02" if DALI_VERSION.startswith("1.") else "--triton=26.06"
SMALL = {
    "centred": ["--size=128"],
    "corner": ["--size=128", "--preset=yolox"],
    "bicubic": ["--size=64", "--preset=clip"],
    "cubic": ["--size=64", "--preset=ppyoloe"],
    "rectangle": ["--size=128", "--stride=8", "--mask"],
    "raw": ["--size=128", "--input=raw", "--pad=one-sided"],
}
PIPELINES = {
    f"{name}_{device}": [*flags, f"--device={device}", TAG]
    for name, flags in SMALL.items()
    for device in ("cpu", "gpu")[: 2 if name in ("centred", "corner", "raw") else 1]
}
PIPELINES |= {f"{name}_python": [*flags, "--engine=python"] for name, flags in SMALL.items()}
SERVED = {"dali": ["corner_cpu", "corner_gpu"], "python": ["corner_python"]}


@cache
def near_sizes():
    chance = np.random.default_rng(0)
    kinds = chance.choice(["JPEG", "JPEG", "PNG", "BMP", "WEBP"], 150)
    sizes = chance.integers((100, 150), (125, 160), (150, 2))
    files = [encoded(noise(*sizes[seed], seed), kind) for seed, kind in enumerate(kinds)]
    return files, list(map(decode, files))


@cache
def camera_photos():
    files = long_run(Spec())[-6:]
    return files, list(map(decode, files))


def count_wrong(spec, outputs, images):
    return sum(not compare(spec, *pair).ok for pair in zip(images, outputs, strict=True))


def wrong_in_process(repository, name, files, images):
    """Alone, and in batches of changing length."""
    spec = find_manifest(repository, name).spec
    pipeline = Executor(of_repository(repository, name).pipeline(), spec)
    alone = [pipeline.run(file) for file in files]
    chunks = np.split(np.arange(len(files)), np.cumsum([8, 8, 3, 8, 1, 5] * 5))
    batches = [pipeline.batch([files[index] for index in chunk]) for chunk in chunks]
    batched = [Output.of(outputs) for batch in batches for outputs in batch]
    return count_wrong(spec, alone, images), count_wrong(spec, batched, images)


def wrong_when_served(repository, names, folder):
    files, images = near_sizes()
    specs = {name: find_manifest(repository, name) for name in names}
    for manifest in specs.values():
        write_cpu_twin(repository, manifest, folder)
    wrong = {}
    with LocalServer(folder) as server:
        for name, manifest in specs.items():
            with Client(server.url, name) as client:
                alone = [next(client.iter_outputs(file)) for file in files]
                runs = (alone, client.iter_outputs(files))
                wrong[name] = [
                    count_wrong(manifest.spec, map(Output.of, run), images) for run in runs
                ]
    return wrong


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    repository = tmp_path_factory.mktemp("runs") / "models"
    for name, flags in (
        PIPELINES | {"camera": [TAG], "camera_python": ["--engine=python"]}
    ).items():
        generate(repository, name, *flags)
    return repository


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    pipelines = {"corner": [*PIPELINES["corner_cpu"], "--set=serving.instances=1"], "camera": [TAG]}
    return generate_released(tmp_path_factory.mktemp("released") / "models", pipelines)


@pytest.mark.parametrize("name", PIPELINES)
def test_in_process(current, name):
    assert wrong_in_process(current, name, *near_sizes()) == (0, 0)


@pytest.mark.parametrize("kind", SERVED)
def test_served(current, kind, tmp_path):
    names = SERVED[kind]
    assert wrong_when_served(current, names, tmp_path) == {name: [0, 0] for name in names}


def test_the_released_graph_fails_them(released, tmp_path):
    assert wrong_in_process(released, "corner", *near_sizes())[0] > 0
    assert wrong_when_served(released, ["corner"], tmp_path)["corner"][0] > 0
    assert wrong_in_process(released, "camera", *camera_photos())[0] > 0


@pytest.mark.parametrize("name", ["camera", "camera_python"])
def test_camera_photos(current, name):
    assert wrong_in_process(current, name, *camera_photos()) == (0, 0)


def test_a_python_engine_that_trusts_its_buffer_fails_them(tmp_path):
    generate(tmp_path, "planted", *PIPELINES["corner_python"])
    path = tmp_path / "planted_preprocess" / "1" / "runtime" / "pixels" / "decode.py"
    # The last rows of a JPEG come from whatever was decoded before it.
    fault = """
_decode_jpeg = simplejpeg.decode_jpeg
class simplejpeg:
    decode_jpeg_header = simplejpeg.decode_jpeg_header
    def decode_jpeg(data, *arguments, buffer, **options):
        fresh = _decode_jpeg(data, *arguments, **options)
        kept = buffer[: fresh.size].reshape(fresh.shape)
        kept[:123] = fresh[:123]
        return kept
"""
    path.write_text(path.read_text() + fault)
    assert wrong_in_process(tmp_path, "planted", *near_sizes())[0] > 0
