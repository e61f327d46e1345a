"""These tests set every key on every kind of pipeline.

Each key must change something, be refused, or get a warning that it has no effect.
"""

import pytest

from preproc_gen.build.engines.registry import engine_for
from preproc_gen.build.graph.contents import pipeline_configs
from preproc_gen.build.graph.contract import contract_of
from preproc_gen.build.graph.steps import ensembles_of
from preproc_gen.build.repository.deployment import plan_files
from preproc_gen.protocol import configs
from preproc_gen.protocol.errors import InputError
from preproc_gen.reference.pixels import preprocess
from preproc_gen.reference.samples import sample
from preproc_gen.resolve.loading import assignment_layer
from preproc_gen.resolve.presets import preset_names
from preproc_gen.resolve.settings import KEYS
from preproc_gen.resolve.stages import resolve_pipeline
from tests.support import networks
from tests.support.commands import cli
from tests.support.images import noise

# This table has a value to try for each key.
VALUES = dict(
    pair.split("=")
    for pair in """
    name=other input_dtype=uint16 channels=4 engine=python per_request=size
    limits.megapixels=9 limits.megabytes=9 limits.request_size=999 limits.output_megapixels=9
    limits.batch_megapixels=999 decode.exif_orientation=false decode.reduced=true
    decode.gray=pillow clip.frames=3 clip.sampling=first resize.height=24 resize.width=24
    resize.max_size=40 resize.max_width=99 resize.upscale=false resize.rounding=ceil
    resize.filter=opencv_nearest resize.multiple=7 resize.depth=5 crop.height=9 crop.width=9
    crop.rounding=floor pad.sides=one-sided pad.axes=width pad.odd_pixel=start pad.stride=4
    pad.margins.top=1 pad.margins.bottom=1 pad.margins.left=1 pad.margins.right=1
    pad.margins.front=1 pad.margins.back=1 pad.border=reflect pad.fill=7 pad.after_normalize=true
    pad.depth_border=replicate tensor.color=bgr tensor.layout=hwc tensor.dtype=float16
    tensor.divide_by=2 tensor.mean=0.3 tensor.std=0.3 tensor.mask=true tensor.gray_formula=pillow
    model.labels=[a,b,c] model.score_threshold=0.6 model.iou_threshold=0.6
    model.class_agnostic=true model.max_detections=2 model.top_k=2 model.softmax=false
    model.boxes_in=source model.keypoints=3,3 model.multi_label=true model.channels_last=true
    decode.alpha=drop decode.bits=12 pad.to_square=true serving.cores=3 tiles.pages=true
    model.instances=2 model.accelerator=tensorrt model.precision=float16 model.blank=1
    model.swapped_axes=true kubernetes.name=n kubernetes.models_in_image=true
    model.batch_axis=false model.max_images=2 model.keep_outputs=true model.input_axes=3
    model.prefilter=true model.normalize_beside=true model.threads=3 model.fuse=true
    tiles.size=48 tiles.overlap=0.5 tiles.larger=false tiles.max_tiles=9 region.after=other
    region.classes=[1] region.cut=centered region.margin=0.3 region.max_regions=9
    region.template=[1,1,9,1,5,5,2,8,8,8] region.upside_down=0.5 serving.device=gpu
    serving.triton=26.03 serving.max_batch_size=3 serving.threads=3 serving.instances=3
    serving.dynamic_batching=true serving.queue_delay_microseconds=9 serving.guard=false
    serving.warmup=true serving.base64=true serving.model_control=true serving.max_queue=9
    serving.queue_seconds=9 kubernetes.repository=s3://a/b kubernetes.claim=c kubernetes.secret=s
    kubernetes.min_replicas=3 kubernetes.max_replicas=3 kubernetes.image=i
    kubernetes.storage_class=s kubernetes.sub_path=p kubernetes.queue_milliseconds=9
    """.split()  # noqa: SIM905
)
# These keys are not tried. They choose the kind of pipeline, describe the model's file, or
# only record something.
KIND_KEYS = ("format", "version", "preset", "input", "resize.mode", "model.path", "model.decoder")
KIND_KEYS += ("then",)
MODEL_FILE_KEYS = ("model.inputs", "model.outputs", "model.table", "model.source")
SIZED = "resize.height=32 resize.width=32"
KINDS = {
    "letterbox": SIZED,
    "corner": f"{SIZED} pad.sides=one-sided engine=python",
    "stretch": f"{SIZED} resize.mode=stretch",
    "unresized": "resize.mode=none",
    "margins": f"{SIZED} pad.margins.top=3",
    "crop": f"{SIZED} resize.mode=not_smaller crop.height=27 crop.width=27",
    "line": "preset=paddleocr resize.height=8 resize.width=32",
    "raw": f"{SIZED} input=raw",
    "clip": f"{SIZED} input=clip clip.frames=4",
    "volume": f"{SIZED} input=volume",
    "signal": "input=signal resize.width=64",
    "bucket": f"{SIZED} kubernetes.repository=s3://a/c",
    "detector": "model.path=detector.onnx model.decoder=yolov8",
    "tiled": "model.path=detector.onnx model.decoder=yolov8 tiles.size=64",
    "classifier": "model.path=classifier.onnx model.decoder=classifier resize.mode=not_larger",
    "embedder": "model.path=classifier.onnx model.decoder=embedding resize.mode=not_larger",
    "segmenter": "model.path=map.onnx model.decoder=semantic resize.mode=not_larger",
    "undecoded": "model.path=classifier.onnx model.decoder=none resize.mode=not_larger",
}


def behaviour(spec, folder):
    """Return everything about a spec that a client or a server could notice, the pixels first."""
    pixels = []
    sizes = [(1, 21, 1), (1, 50, 1)] if spec.axes == 1 else [(11, 50, 9), (67, 45, 2), (13, 9, 3)]
    for height, width, depth in sizes:
        if spec.axes > 1 or width <= spec.resize.width:
            expected = preprocess(spec, sample(spec, noise(height, width), depth))
            pixels.append((expected.pixels.tobytes(), expected.geometry))
    files = [configs.as_text(config) for config in pipeline_configs(spec).values()]
    contract = contract_of(spec, ensembles_of(spec)[spec.ensemble])
    return (
        pixels,
        files,
        contract,
        plan_files(folder, [spec]).contents,
        spec.decode,
        engine_for(spec),
    )


def value_as_text(spec, key):
    """Return a key's value as `VALUES` would spell it, or "" if the spec lacks its section."""
    section_name, _, name = key.rpartition(".")
    section = getattr(spec, section_name, spec)
    return str(getattr(section, name, "")).lower()


def test_the_table_of_values_has_every_key():
    leaves = {key for key in KEYS if not any(child.startswith(f"{key}.") for child in KEYS)}
    untried = leaves - {*VALUES, *KIND_KEYS}
    assert {key for key in untried if not key.startswith(MODEL_FILE_KEYS)} == set()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_ignored_key_gets_a_warning_and_no_key_that_changes_pixels_does(kind, here):
    networks.colour_detector("detector.onnx")
    networks.colour_classifier("classifier.onnx")
    networks.save(
        "map.onnx", "(float[N,3,32,32] x) => (float[N,3,32,32] logits) { logits = Neg(x) }"
    )
    layers = list(map(assignment_layer, KINDS[kind].split()))
    base = resolve_pipeline(layers)
    base_behaviour = behaviour(base.spec, here)
    silently_ignored, wrongly_warned = [], []
    assert not [note for note in base.notes if "no effect" in note]
    for key, value in VALUES.items():
        try:
            changed = resolve_pipeline([*layers, assignment_layer(f"{key}={value}")])
        except InputError:
            continue
        # A first spec's region is warned of as a whole.
        named = "region" if key.startswith("region.") else key
        is_warned = any(named in note and "no effect" in note for note in changed.notes)
        changed_behaviour = behaviour(changed.spec, here)
        if key == "serving.guard":
            needs_no_warning = base.spec.engine == "python"
        else:
            needs_no_warning = changed.spec == base.spec and value_as_text(base.spec, key) == value
        if changed_behaviour == base_behaviour and not is_warned and not needs_no_warning:
            silently_ignored.append(key)
        changes_pixels = changed_behaviour[0] != base_behaviour[0]
        if is_warned and changes_pixels:
            wrongly_warned.append(key)
    assert (silently_ignored, wrongly_warned) == ([], [])


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        (["--stretch", "--fill=0"], "pad.fill (from --fill) has no effect"),
        (["--set=resize.mode=none", "--size=640"], "resize.height and resize.width (from --size)"),
        (
            ["--input=raw", "--set=limits.megabytes=3"],
            "limits.megabytes (from --set) has no effect",
        ),
        (["--set=limits.request_size=800"], "limits.request_size"),
        (["--model=absent.onnx", "--model=m.onnx"], "--model is given 2 times"),
        (["--model=m.onnx", "--multi-label"], "model.multi_label (from --multi-label) has no"),
    ],
)
def test_the_command_warns_and_goes_on(flags, warning, here):
    networks.colour_detector("m.onnx")
    assert warning in cli("generate", "--engine=python", *flags).stderr


def test_a_flag_that_depends_on_a_missing_flag_gets_a_warning(here):
    warnings = cli("infer", "a.jpg", "--font=a.ttf", "--url=bad", status=2).stderr
    assert "--font has no effect without --draw" in warnings


@pytest.mark.parametrize("name", preset_names())
def test_a_printed_preset_gets_no_warning(name, here):
    (here / "spec.yaml").write_text(cli("presets", name).stdout)
    assert "no effect" not in cli("generate", "spec.yaml", "--engine=python").stderr
