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
BOXES = "boxes"
SCORES = "scores"
CLASSES = "classes"
COUNT = "count"
LABELS = "labels"

# Second inputs of a network that the preprocessing can feed.
PIXEL_MASK = "pixel_mask"
ORIG_TARGET_SIZES = "orig_target_sizes"
SCALE_FACTOR = "scale_factor"
IM_SHAPE = "im_shape"
SECOND_INPUTS = (PIXEL_MASK, ORIG_TARGET_SIZES, SCALE_FACTOR, IM_SHAPE)

SPEC_PARAMETER = "preproc_gen_spec"
DALI_PARAMETER = "preproc_gen_target_dali"
SPEC_FORMAT = 1
# How a server started by `serve` introduces itself, and how its DALI backend hears of --no-driver.
LOCAL_SERVER_NAME = "preproc-gen serve"
NO_DRIVER_VARIABLE = "PREPROC_GEN_NO_DRIVER"

# The values of `model.decoder` under which an ensemble returns no boxes.
WITHOUT_BOXES = (None, "none", "classifier")

# Each border's out_of_bounds_policy. DALI's "reflect" repeats the edge, as numpy's symmetric does.
DALI_BORDERS = {
    "constant": "pad",
    "reflect": "reflect_101",
    "symmetric": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}

# From numpy's name of a type to Triton's.
TRITON_TYPES = {
    "bool": "BOOL",
    "uint8": "UINT8",
    "int8": "INT8",
    "uint16": "UINT16",
    "int16": "INT16",
    "uint32": "UINT32",
    "int32": "INT32",
    "uint64": "UINT64",
    "int64": "INT64",
    "float16": "FP16",
    "float32": "FP32",
    "float64": "FP64",
    "object": "STRING",
}
NUMPY_TYPES = {triton: numpy for numpy, triton in TRITON_TYPES.items()}


@dataclass(frozen=True)
class Signature:
    """One tensor. `dims` leaves out the batch axis, and -1 is any length."""

    name: str
    dtype: str
    dims: tuple[int, ...]
    optional: bool = False


def preprocess_model(name: str) -> str:
    return f"{name}_preprocess"


def network_model(name: str) -> str:
    return f"{name}_model"


def postprocess_model(name: str) -> str:
    return f"{name}_postprocess"


def guard_model(name: str) -> str:
    return f"{name}_guard"
