"""The names that a server, its configs and its clients agree on."""

from dataclasses import dataclass

IMAGE = "image"
FILL = "fill"
SIZE = "size"
SCORE_THRESHOLD = "score_threshold"
IOU_THRESHOLD = "iou_threshold"

PIXELS = "pixels"
GEOMETRY = "geometry"
MASK = "mask"
# The padded image as uint8, with its channels last, before it is normalised.
UINT8_CANVAS = "levels"
# The score that a fused network's candidates must pass.
CUT_THRESHOLD = "cut_threshold"
CHECKED_IMAGE = "checked_image"
# From a guard to DALI: only requests in which it has one length are merged.
LANE = "lane"
BOXES = "boxes"
SCORES = "scores"
CLASSES = "classes"
COUNT = "count"
# Whether a limit, such as model.max_detections, cut the result short.
TRUNCATED = "truncated"
LABELS = "labels"
KEYPOINTS = "keypoints"
CORNERS = "corners"
MASK_LOGITS = "mask_logits"
MASK_WINDOWS = "mask_windows"
MASK_GRID = "mask_grid"
MASK_VIEWS = "mask_views"
TEXTS = "texts"
PARENT = "parent"
VECTOR = "vector"
CLASS_MAP = "class_map"
DEPTH_MAP = "depth_map"

# Second inputs of a network that the preprocessing can feed.
PIXEL_MASK = "pixel_mask"
ORIG_TARGET_SIZES = "orig_target_sizes"
SCALE_FACTOR = "scale_factor"
IM_SHAPE = "im_shape"
SECOND_INPUTS = (PIXEL_MASK, ORIG_TARGET_SIZES, SCALE_FACTOR, IM_SHAPE)

# The folder in the container where TensorRT keeps the engines that it has built.
TENSORRT_CACHE = "/var/cache/tensorrt"

CONTRACT_PARAMETER = "preproc_gen_contract"
SETTINGS_PARAMETER = "settings"
SPEC_PARAMETER = "preproc_gen_spec"
DALI_PARAMETER = "preproc_gen_target_dali"
# How a server started by `serve` introduces itself, and how its DALI backend hears of --no-driver.
LOCAL_SERVER_NAME = "preproc-gen serve"
NO_DRIVER_VARIABLE = "PREPROC_GEN_NO_DRIVER"

# Each border's out_of_bounds_policy. DALI's "reflect" repeats the edge, as numpy's symmetric does.
DALI_BORDERS = {
    "constant": "pad",
    "reflect": "reflect_101",
    "symmetric": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


@dataclass(frozen=True)
class Signature:
    """One tensor. `dims` leaves out the batch axis, and -1 is any length."""

    name: str
    dtype: str
    dims: tuple[int, ...]
    optional: bool = False


@dataclass(frozen=True)
class InputKind:
    # A letter for each axis between the batch and the channels.
    axes: str
    # Whether it is one picture or several, which are resized each by itself.
    has_pictures: bool


INPUT_KINDS = {
    "encoded": InputKind("HW", has_pictures=True),
    "raw": InputKind("HW", has_pictures=True),
    "clip": InputKind("THW", has_pictures=True),
    "volume": InputKind("DHW", has_pictures=False),
    "signal": InputKind("L", has_pictures=False),
}


def channel_axis(layout: str, axes: int) -> int:
    """Where a sample has its channels, among so many other axes."""
    return {"chw": 0, "tchw": 1, "hwc": axes}[layout]


def versioned(name: str, version: int) -> str:
    return f"{name}_v{version}"


def preprocess_model(name: str) -> str:
    return f"{name}_preprocess"


def dali_model(name: str) -> str:
    return f"{name}_dali"


def network_model(name: str) -> str:
    return f"{name}_model"


def normalize_model(name: str) -> str:
    return f"{name}_normalize"


def candidates_model(name: str) -> str:
    return f"{name}_candidates"


def postprocess_model(name: str) -> str:
    return f"{name}_postprocess"


def stages_model(name: str) -> str:
    return f"{name}_stages"


def guard_model(name: str) -> str:
    return f"{name}_guard"


def base64_ensemble(name: str) -> str:
    return f"{name}_base64"
