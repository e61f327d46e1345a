"""This module defines the names of tensors and models that the server and its clients share."""

from dataclasses import dataclass

# These are a pipeline's inputs. docs/reference/tensors.md gives the public tensors' shapes.
IMAGE = "image"
FILL = "fill"
SIZE = "size"
SCORE_THRESHOLD = "score_threshold"
IOU_THRESHOLD = "iou_threshold"

# These are the outputs of the preprocessing.
PIXELS = "pixels"
GEOMETRY = "geometry"
MASK = "mask"

# These tensors pass only between a pipeline's steps.
# The padded image as uint8, with its channels last, before it is normalised.
UINT8_CANVAS = "levels"
# The score threshold of a prefilter, which drops boxes before they leave the network's device.
CUT_THRESHOLD = "cut_threshold"
# The upload after it has passed the guard, which is the step that refuses bad files before DALI.
CHECKED_IMAGE = "checked_image"
# A guard sends this to DALI to keep large requests out of shared batches. See runtime/guard.py.
LANE = "lane"

# These are the outputs that make up a result.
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
# For each row of a later stage's outputs, the box of the earlier stage that it belongs to.
PARENT = "parent"
VECTOR = "vector"
CLASS_MAP = "class_map"
DEPTH_MAP = "depth_map"

# Some networks have inputs of these names beside the image. The preprocessing can feed them too.
PIXEL_MASK = "pixel_mask"
ORIG_TARGET_SIZES = "orig_target_sizes"
SCALE_FACTOR = "scale_factor"
IM_SHAPE = "im_shape"
SECOND_INPUTS = (PIXEL_MASK, ORIG_TARGET_SIZES, SCALE_FACTOR, IM_SHAPE)

# The folder in the container where TensorRT keeps the engines that it has built.
TENSORRT_CACHE = "/var/cache/tensorrt"

# These are keys under `parameters` in a model's config. They hold the pipeline's contract, a
# Python step's settings, the pipeline's spec, and the DALI version that a graph was written for.
CONTRACT_PARAMETER = "preproc_gen_contract"
SETTINGS_PARAMETER = "settings"
SPEC_PARAMETER = "preproc_gen_spec"
DALI_PARAMETER = "preproc_gen_target_dali"

# A server that `serve` started reports this name.
LOCAL_SERVER_NAME = "preproc-gen serve"
# This environment variable passes `serve --no-driver` on to that server's DALI backend.
NO_DRIVER_VARIABLE = "PREPROC_GEN_NO_DRIVER"

# This maps each border to DALI's out_of_bounds_policy. DALI's "reflect" repeats the edge pixel.
DALI_BORDERS = {
    "constant": "pad",
    "reflect": "reflect_101",
    "symmetric": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


@dataclass(frozen=True)
class Signature:
    """Describes one tensor. `dims` leaves out the batch axis, and -1 means any length."""

    name: str
    dtype: str
    dims: tuple[int, ...]
    optional: bool = False


@dataclass(frozen=True)
class InputKind:
    """Describes the axes of one kind of input, such as a video clip or a volume."""

    # One letter for each axis between the batch and the channels: Time, Depth, Height, Width, or
    # the Length of a signal.
    axes: str
    # Whether the input holds one or more images, each of which is resized on its own.
    has_pictures: bool


INPUT_KINDS = {
    "encoded": InputKind("HW", has_pictures=True),
    "raw": InputKind("HW", has_pictures=True),
    "clip": InputKind("THW", has_pictures=True),
    "volume": InputKind("DHW", has_pictures=False),
    "signal": InputKind("L", has_pictures=False),
}


def channel_axis(layout: str, axes: int) -> int:
    """Return the index of a sample's channel axis, given how many other axes it has."""
    return {"chw": 0, "tchw": 1, "hwc": axes}[layout]


def versioned(name: str, version: int) -> str:
    """Return the name of the ensemble for one version of a pipeline."""
    return f"{name}_v{version}"


def preprocess_model(name: str) -> str:
    """Return the name of the model that turns `image` into `pixels`."""
    return f"{name}_preprocess"


def dali_model(name: str) -> str:
    """Return the name of the model that runs the DALI graph behind a guard."""
    return f"{name}_dali"


def network_model(name: str) -> str:
    """Return the name of the model that runs the user's network."""
    return f"{name}_model"


def normalize_model(name: str) -> str:
    """Return the name of the model that normalises a uint8 canvas."""
    return f"{name}_normalize"


def candidates_model(name: str) -> str:
    """Return the name of the model that drops boxes under the score threshold."""
    return f"{name}_candidates"


def postprocess_model(name: str) -> str:
    """Return the name of the model that decodes the network's outputs."""
    return f"{name}_postprocess"


def stages_model(name: str) -> str:
    """Return the name of the model that runs a pipeline with tiles or later stages."""
    return f"{name}_stages"


def guard_model(name: str) -> str:
    """Return the name of the model that screens uploads."""
    return f"{name}_guard"


def gate_model(name: str) -> str:
    """Return the name of the model that admits or sheds requests, if DALI has no guard to do so."""
    return f"{name}_gate"


def exit_model(name: str) -> str:
    """Return the name of the model that tells load shedding when a request has finished.

    A pipeline has this model only if its last step does not run in Python.
    """
    return f"{name}_exit"


def base64_ensemble(name: str) -> str:
    """Return the name of the ensemble that takes a file as base64 text."""
    return f"{name}_base64"
