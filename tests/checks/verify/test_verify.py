import shutil

import pytest
from nvidia.dali import fn, math, pipeline_def, types

from preproc_gen.build.engines.dali.runner import DALI_VERSION, gpu_available
from preproc_gen.resolve.presets import preset_names
from preproc_gen.serving.server.local import LocalServer
from tests.support.commands import FEWER_CASES, cli, cli_json, generate, refusal
from tests.support.images import bad_uploads, photo

pytestmark = pytest.mark.slow

MODES = {name: ["--preset", name] for name in preset_names()} | {
    "rectangle": ["--stride=32", "--no-upscale", "--height=192", "--width=320", "--mask"],
    "stretched": ["--stretch", "--no-upscale", "--layout=hwc", "--dtype=uint8", "--size=300"],
    "unpadded": [
        "--pad=none",
        "--mask",
        "--input=raw",
        "--color=bgr",
        "--dtype=float16",
        "--size=256",
    ],
    "coloured": ["--pad=one-sided", "--fill=1,2,3", "--mean=.4,.5,.6", "--std=.2", "--size=321"],
    "tall_only": [
        "--set=pad.axes=height",
        "--set=pad.after_normalize=true",
        "--mean=.5",
        "--size=256",
    ],
    "margins": ["--set=pad.margins={top: 1, left: 70}", "--border=symmetric", "--size=200"],
    "requested": ["--set=per_request=fill,size", "--size=256"],
    "reflect": ["--border=reflect", "--layout=hwc", "--size=256"],
    "replicate": ["--border=replicate", "--size=256"],
    "circular": ["--border=circular", "--pad=one-sided", "--size=256"],
}
IN_FULL = ("ultralytics", "yolox", "imagenet")
# These cover every form of config. The other modes differ from them only inside the DALI graph.
SERVED = (*IN_FULL, "detr", "paddleocr", "videomae", "stretched", "unpadded", "requested")


def generate_mode(repository, name):
    # The upstream tests take every preset to its full size.
    smaller = ["--size=160"] if name in preset_names() else []
    generate(repository, name, *MODES[name], *([] if name in IN_FULL else [*smaller, FEWER_CASES]))


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    repository = tmp_path_factory.mktemp("modes") / "models"
    for name in SERVED:
        generate_mode(repository, name)
    with LocalServer(repository, no_driver=True) as server:
        yield server.url


@pytest.mark.parametrize("name", [name for name in MODES if name not in SERVED])
def test_a_preset_or_mode_verifies_in_process(name, here):
    generate_mode("model_repository", name)
    assert len(cli_json("verify")["cases"]) >= 10


@pytest.mark.parametrize("name", SERVED)
def test_a_preset_or_mode_verifies_through_triton_with_no_local_file(url, name, here):
    report = cli_json("verify", "--url", url, "--name", name)
    assert len(report["cases"]) >= (14 if name in IN_FULL else 10)
    assert report["executed"]["server_version"].startswith("2.51")
    assert report["executed"]["dali_version"] == (None if name == "videomae" else DALI_VERSION)


def test_the_public_photos_verify_in_process(data, here):
    # One of the 16-bit files is nearly black, and would be refused without this setting.
    cli("generate", "--set=decode.bits=16")
    report = cli_json("verify", "--images", data)
    assert len(report["cases"]) > 60
    assert report["executed"]["backend"] == "DALI in this process"


@pipeline_def(batch_size=8, num_threads=1, device_id=None, exec_dynamic=False)
def faulty(fault):
    """The default letterbox, reporting the right geometry whatever it does to the pixels."""
    colours = types.BGR if fault == "channels" else types.RGB
    image = fn.decoders.image(fn.external_source(name="image"), output_type=colours)
    source = fn.cast(fn.shapes(image)[:2], dtype=types.FLOAT64)
    exact = source * (640 / math.max(source, source[::-1]))
    size = math.max(exact + 2.0**52 - 2.0**52, 1)
    offset = math.floor((640 - size) / 2)
    geometry = fn.cast(fn.cat(source, size, offset, size * 0 + 640), dtype=types.INT32)
    image = fn.resize(image, size=fn.cast(size, dtype=types.FLOAT), antialias=fault == "antialias")
    image = fn.slice(
        image,
        start=-geometry[4:6] - (fault == "shift") * 1,
        shape=geometry[6:],
        axes=[0, 1],
        out_of_bounds_policy="pad",
        fill_values=115 if fault == "fill" else 114,
    )
    return fn.crop_mirror_normalize(image, std=255.0), geometry + (fault == "geometry") * 1


def plant(fault):
    # Large enough for the diagnosis's probes.
    cli("generate", "--set=limits.megapixels=2.5")
    faulty(fault).serialize(filename="model_repository/letterbox_dali/1/model.dali")


def test_the_graph_for_planting_faults_passes_without_one(here):
    plant("none")
    assert "Changed since it was generated" in cli("verify").stdout


@pytest.mark.parametrize(
    ("fault", "parts", "causes"),
    [
        ("shift", {"padding", "content"}, ["unexplained"]),
        ("channels", {"content"}, ["channel_order"]),
        ("fill", {"padding"}, ["fill"]),
        ("antialias", {"content"}, ["antialias"]),
        ("geometry", {"geometry"}, []),
    ],
)
def test_a_planted_fault_fails_in_its_own_part_and_is_diagnosed(fault, parts, causes, here):
    plant(fault)
    report = cli_json("verify", status=1)
    every = ("geometry", "padding", "content")
    assert {part for case in report["cases"] for part in every if not case[part]["ok"]} == parts
    assert sorted({finding["cause"] for finding in report["findings"]}) == causes


def test_a_planted_fault_fails_through_a_server_too(here):
    plant("antialias")
    text = cli("verify", "--serve", status=1).stdout
    assert "FAIL" in text and "antialias" in text


@pytest.mark.skipif(gpu_available(), reason="with a GPU there is no twin")
@pytest.mark.parametrize("flags", [[], ["--serve"]])
def test_a_gpu_repository_is_reported_as_a_cpu_twin(flags, here):
    cli("generate", "--device=gpu", "--size=96", FEWER_CASES)
    assert "CPU, as a copy of a GPU repository" in cli("verify", *flags).stdout


def test_it_goes_on_past_bad_images_and_lists_them(here):
    cli("generate", "--size=64")
    (here / "photos").mkdir()
    for index, (data, _) in enumerate(bad_uploads().values()):
        (here / "photos" / f"{index}.jpg").write_bytes(data)
    (here / "photos" / "Z.PNG").write_bytes(photo())
    report = cli_json("verify", "--images=photos", "--images=absent.jpg", status=2)
    assert report["cases"][-1]["name"] == "photos/Z.PNG" and report["cases"][-1]["ok"]
    causes = [cause for _, cause in bad_uploads().values()] + ["No such file"]
    for failure, cause in zip(report["failures"], causes, strict=True):
        assert cause in failure["error"]


def test_a_missing_or_broken_repository_is_explained(here):
    assert "generate" in refusal("verify")
    cli("generate")
    assert "'letterbox'" in refusal("verify", "--name=leterbox")
    (here / "model_repository/letterbox_dali/1/model.dali").write_bytes(b"junk")
    assert "Generate it again" in refusal("verify")
    shutil.rmtree(here / "model_repository" / "letterbox_dali")
    assert "model.dali" in refusal("verify")


def test_a_repositorys_only_pipeline_is_the_one_to_ask_for(here):
    generate("models", "birds", "--size=16", "--engine=python", "--set=limits.megapixels=0.01")
    with LocalServer(here / "models") as server:
        assert cli_json("verify", "models", "--url", server.url)["pipeline"] == "birds"
