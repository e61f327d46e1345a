"""The metadata that Ultralytics writes into its exports."""

from pydantic import PositiveInt

from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.recognition.ultralytics import is_rtdetr
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.importers.record import PLAIN, Imported, Record
from preproc_gen.resolve.presets import load_preset
from preproc_gen.resolve.settings import NETWORK_HEIGHT, NETWORK_WIDTH


def from_ultralytics(file: NetworkFile) -> Imported:
    metadata, path = file.ultralytics, file.path
    if not metadata:
        raise InputError(
            f"{path} has no Ultralytics metadata, so it does not say how it was trained. "
            "Name its family with --preset."
        )
    record = Record(path, metadata, {"channels": 3})
    if record.get("channels", int) != 3:
        raise record.refuse("channels", "only three channels are supported")
    height, width = record.get("imgsz", tuple[PositiveInt, PositiveInt])
    if record.get("task", str) == "classify":
        record.assumed.append("Ultralytics' classification transform, with no mean or std")
        return record.result(
            PLAIN
            | {
                "resize.mode": "not_smaller" if height == width else "stretch",
                "resize.height": height,
                "resize.width": width,
                "resize.filter": "pillow_bilinear",
                "crop.height": height,
                "crop.width": width,
            }
        )
    values = PLAIN | dict(load_preset("ultralytics").layer().values)
    values |= {NETWORK_HEIGHT: height, NETWORK_WIDTH: width}
    if is_rtdetr(metadata):
        record.assumed.append("a stretch, as Ultralytics does for RT-DETR")
        values["resize.mode"] = "stretch"
    else:
        record.assumed.append("the letterbox to the full size, as predict(rect=False) does")
    return record.result(values)
