"""This module converts a spec to the Python engine's settings."""

from preproc_gen.runtime.pixels.settings import Crop, Output, Pad, Resize, Settings
from preproc_gen.spec import signatures
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec


def settings_of(spec: Spec) -> Settings:
    """Return the settings with which the Python engine follows this spec."""
    tensor = spec.tensor
    return Settings(
        input=spec.input,
        input_dtype=spec.input_dtype,
        axes=spec.axes,
        per_request=spec.per_request,
        limits=upload_limits(spec),
        exif_orientation=spec.decode.exif_orientation,
        reduced=spec.decode.reduced,
        gray=spec.decode.gray,
        frames=spec.clip.frames,
        sampling=spec.clip.sampling,
        resize=Resize(**dict(spec.resize)),
        smooths=_is_antialiasing(spec.resize.filter) and spec.input_dtype == "uint8",
        crop=Crop(**dict(spec.crop)) if spec.crop else None,
        pads=spec.pads and not spec.pad.to_square,
        pad=_pad_of(spec),
        fill=spec.fill,
        fixed_extent=-1 not in spec.extent,
        color=tensor.color,
        gray_formula=spec.gray_formula,
        channels=spec.tensor_channels,
        layout=tensor.layout,
        dtype=tensor.dtype,
        # These may be ints here, but are floats once read from a manifest. Converting them makes
        # `generate` and `regenerate` write the same JSON.
        divide_by=float(tensor.divide_by),
        mean=[*map(float, spec.mean)],
        std=[*map(float, spec.std)],
        outputs={
            output.name: Output(output.dtype, output.dims)
            for output in signatures.preprocess_outputs(spec)
        },
    )


def _is_antialiasing(filter_name: str) -> bool:
    is_from_pillow = filter_name.startswith("pillow") and filter_name != "pillow_nearest"
    return is_from_pillow or filter_name == "torchvision_antialias"


def _pad_of(spec: Spec) -> Pad:
    values = spec.pad.model_dump(exclude={"fill"})
    if margins := spec.pad.margins:
        values["margins"] = {
            "depth": (margins.front, margins.back),
            "height": (margins.top, margins.bottom),
            "width": (margins.left, margins.right),
        }
    return Pad(**values)
