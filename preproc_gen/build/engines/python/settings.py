"""A spec as the Python engine's settings."""

from preproc_gen.runtime.pixels.settings import Crop, Output, Pad, Resize, Settings
from preproc_gen.spec import signatures
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec

_SMOOTHING = ("bilinear", "bicubic", "lanczos")


def settings_of(spec: Spec) -> Settings:
    tensor, margins, name = spec.tensor, spec.pad.margins, spec.resize.filter
    smooths = name == "torchvision_antialias" or (
        name.startswith("pillow") and name.endswith(_SMOOTHING)
    )
    pad = {key: value for key, value in spec.pad if key not in ("fill", "to_square")}
    pad["margins"] = margins and {
        "depth": (margins.front, margins.back),
        "height": (margins.top, margins.bottom),
        "width": (margins.left, margins.right),
    }
    return Settings(
        input=spec.input,
        input_dtype=spec.input_dtype,
        axes=spec.axes,
        per_request=spec.per_request,
        limits=upload_limits(spec),
        **spec.decode.model_dump(exclude={"alpha", "bits"}),
        **dict(spec.clip),
        resize=Resize(**dict(spec.resize)),
        smooths=smooths and spec.input_dtype == "uint8",
        crop=Crop(**dict(spec.crop)) if spec.crop else None,
        pads=spec.pads,
        pad=Pad(**pad),
        fill=spec.fill,
        fixed_extent=-1 not in spec.extent,
        color=tensor.color,
        gray_formula=spec.gray_formula,
        channels=spec.tensor_channels,
        layout=tensor.layout,
        dtype=tensor.dtype,
        # A default is an int, and the same value from a manifest a float.
        divide_by=float(tensor.divide_by),
        mean=[*map(float, spec.mean)],
        std=[*map(float, spec.std)],
        outputs={
            each.name: Output(each.dtype, each.dims) for each in signatures.preprocess_outputs(spec)
        },
    )
