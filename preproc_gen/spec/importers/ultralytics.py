"""The metadata that Ultralytics writes into its exports."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from preproc_gen.errors import InputError
from preproc_gen.spec.importers.record import PLAIN, Imported, Record
from preproc_gen.spec.layers import NETWORK_HEIGHT, NETWORK_WIDTH
from preproc_gen.spec.presets import load_preset


def is_ultralytics(metadata: Mapping[str, Any]) -> bool:
    return "task" in metadata and "imgsz" in metadata


def is_rtdetr(metadata: Mapping[str, Any]) -> bool:
    # Exports from before `head` was recorded name the model in their description.
    described = f"{metadata.get('head')} {metadata.get('description')}".lower()
    return "rtdetr" in described.replace("-", "")


def from_ultralytics(metadata: Mapping[str, Any], path: Path) -> Imported:
    if not is_ultralytics(metadata):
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
    values = {**load_preset("ultralytics").layer().values}
    values |= {NETWORK_HEIGHT: height, NETWORK_WIDTH: width}
    if is_rtdetr(metadata):
        record.assumed.append("a stretch, as Ultralytics does for RT-DETR")
        values["resize.mode"] = "stretch"
    else:
        record.assumed.append("the letterbox to the full size, as predict(rect=False) does")
    return record.result(values)
