"""These tests send many images of nearly equal size through one live pipeline.

A buffer that is reused wrongly shows only when an image is slightly larger than the one before.
test_dali_versions.py repeats the in-process tests under each older DALI.
"""

from functools import cache

import numpy as np
import pytest
from nvidia.dali import fn

from preproc_gen.build.engines.dali import build
from preproc_gen.build.engines.dali.runner import DALI_VERSION
from preproc_gen.build.repository.manifest import find_manifest
from preproc_gen.checks.verify.cases import long_run
from preproc_gen.checks.verify.comparison import Output, compare
from preproc_gen.checks.verify.executors import Executor
from preproc_gen.client import Client
from preproc_gen.reference.decode import decode
from preproc_gen.serving.in_process.transport import open_repository
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.serving.server.twin import write_cpu_twin
from preproc_gen.spec.model import Spec
from tests.support.commands import generate
from tests.support.images import encoded, noise

pytestmark = pytest.mark.slow

TAG = "--triton=26.02" if DALI_VERSION.startswith("1.") else "--triton=26.06"
SMALL = {
    "centred": ["--size=128"],
    "corner": ["--size=128", "--preset=yolox"],
    "bicubic": ["--size=64", "--preset=clip"],
    "bilinear": ["--size=64", "--preset=vit"],
    "bytes": ["--size=128", "--dtype=uint8", "--layout=hwc"],
    "cubic": ["--size=64", "--preset=ppyoloe"],
    "rectangle": ["--size=128", "--stride=8", "--mask"],
    "raw": ["--size=128", "--input=raw", "--pad=one-sided"],
}
PIPELINES = {f"{name}_cpu": [*flags, TAG] for name, flags in SMALL.items()}
PIPELINES |= {
    f"{name}_gpu": [*SMALL[name], "--device=gpu", TAG] for name in ("centred", "corner", "raw")
}
PIPELINES |= {f"{name}_python": [*flags, "--engine=python"] for name, flags in SMALL.items()}
SERVED = ["corner_cpu", "corner_gpu", "corner_python"]
FILE_COUNT = 60


@cache
def similar_sized_files():
    """Return small files of several formats, and their decoded images."""
    random = np.random.default_rng(0)
    formats = random.choice(["JPEG", "JPEG", "PNG", "BMP", "WEBP"], FILE_COUNT)
    sizes = random.integers((100, 150), (125, 160), (FILE_COUNT, 2))
    files = [encoded(noise(*sizes[seed], seed), name) for seed, name in enumerate(formats)]
    return files, list(map(decode, files))


@cache
def camera_photos():
    """Return three growing JPEGs of 12 megapixels, whose buffers are allocated in another way."""
    files = long_run(Spec())[-3:]
    return files, list(map(decode, files))


def count_wrong(spec, outputs, images):
    return sum(not compare(spec, *pair).ok for pair in zip(images, outputs, strict=True))


def count_wrong_and_different(spec, alone, batched, images):
    """Return how many single outputs are wrong, and how many batched outputs differ from them."""
    different = sum(not first.equals(second) for first, second in zip(alone, batched, strict=True))
    return count_wrong(spec, alone, images), different


def wrong_in_process(repository, name, files, images):
    """Run the files alone and then in batches, and count the wrong and the different outputs."""
    spec = find_manifest(repository, name).spec
    pipeline = Executor(open_repository(repository, name).pipeline(), spec)
    alone = [pipeline.run(file) for file in files]
    chunks = np.split(np.arange(len(files)), np.cumsum([8, 8, 3, 8, 1, 5, 8, 3, 8]))
    batches = [pipeline.batch([files[index] for index in chunk]) for chunk in chunks if len(chunk)]
    batched = [Output.of(outputs) for batch in batches for outputs in batch]
    return count_wrong_and_different(spec, alone, batched, images)


def generate_with_stale_read(repository, name, *flags):
    """Generate a graph that has the bug of DALI which stale_reads.py describes."""
    resize = build.resize

    def resize_after_conditional(spec, image, sizes):
        is_true = sizes.source[0] > 0
        branches = fn._conditional.split(image, predicate=is_true)
        merged = fn._conditional.merge(*map(fn.copy, branches), predicate=is_true)
        return resize(spec, fn.reshape(merged, rel_shape=[1, 1, 1], layout="HWC"), sizes)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "resize", resize_after_conditional)
        generate(repository, name, *flags)


@pytest.mark.parametrize("name", PIPELINES)
def test_every_image_is_right_in_process(name, tmp_path):
    generate(tmp_path, name, *PIPELINES[name])
    assert wrong_in_process(tmp_path, name, *similar_sized_files()) == (0, 0)


@pytest.mark.parametrize("engine_name", ["dali", "python"])
def test_camera_photos_are_right_in_process(engine_name, tmp_path):
    generate(tmp_path, "camera", f"--engine={engine_name}", TAG)
    assert wrong_in_process(tmp_path, "camera", *camera_photos()) == (0, 0)


def test_every_served_image_is_right_except_under_a_planted_stale_read(tmp_path):
    repository, twin = tmp_path / "models", tmp_path / "twin"
    for name in SERVED:
        generate(repository, name, *PIPELINES[name])
    generate_with_stale_read(repository, "planted", *PIPELINES["corner_cpu"])
    manifests = {name: find_manifest(repository, name) for name in (*SERVED, "planted")}
    twin.mkdir()
    for manifest in manifests.values():
        write_cpu_twin(repository, manifest, twin)

    (files, images), wrong = similar_sized_files(), {}
    with LocalServer(twin) as server:
        for name, manifest in manifests.items():
            with Client(server.url, name) as client:
                alone = [Output.of(next(client.iter_outputs(file))) for file in files]
                batched = list(map(Output.of, client.iter_outputs(files)))
            wrong[name] = count_wrong_and_different(manifest.spec, alone, batched, images)
    assert wrong.pop("planted")[0] > 0
    assert wrong == dict.fromkeys(SERVED, (0, 0))


@pytest.mark.parametrize("images", [similar_sized_files, camera_photos])
def test_a_dali_graph_with_a_planted_stale_read_is_caught(images, tmp_path):
    generate_with_stale_read(tmp_path, "planted", *PIPELINES["corner_cpu"])
    assert wrong_in_process(tmp_path, "planted", *images())[0] > 0


def test_a_python_engine_with_a_planted_stale_buffer_is_caught(tmp_path):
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
    assert wrong_in_process(tmp_path, "planted", *similar_sized_files())[0] > 0
