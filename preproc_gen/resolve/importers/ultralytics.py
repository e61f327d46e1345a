"""This module converts the metadata in an Ultralytics export to preprocessing settings."""

from pydantic import PositiveInt

from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.recognition.ultralytics import is_rtdetr
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.importers.record import ConfigReader, Imported
from preproc_gen.resolve.presets import load_preset
from preproc_gen.resolve.settings import NETWORK_HEIGHT, NETWORK_WIDTH


def from_ultralytics(file: NetworkFile) -> Imported:
    """Return the preprocessing that Ultralytics uses for the task and size of an export."""
    metadata = file.ultralytics
    if not metadata:
        raise InputError(
            f"{file.path} has no Ultralytics metadata, so it does not say how it was trained. "
            "Name its family with --preset."
        )
    config = ConfigReader(str(file.path), metadata, {"channels": 3})
    if config.get("channels", int) != 3:
        raise config.unsupported("channels", "the model should take three channels")
    height, width = config.get("imgsz", tuple[PositiveInt, PositiveInt])
    if config.get("task", str) == "classify":
        config.assumptions.append("Ultralytics' classification transform, with no mean or std")
        return config.result(
            {
                "resize.mode": "not_smaller" if height == width else "stretch",
                "resize.height": height,
                "resize.width": width,
                "resize.filter": "pillow_bilinear",
                "crop.height": height,
                "crop.width": width,
            }
        )
    values = dict(load_preset("ultralytics").layer().values)
    values |= {NETWORK_HEIGHT: height, NETWORK_WIDTH: width}
    if is_rtdetr(metadata):
        config.assumptions.append("a stretch, as Ultralytics does for RT-DETR")
        values["resize.mode"] = "stretch"
    else:
        config.assumptions.append("the letterbox to the full size, as predict(rect=False) does")
    return config.result(values)
