"""One line for each image, as text or as JSON."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.client import Classification, Detections, ImageError, Preprocessed

Result = Detections | Classification | Preprocessed | dict[str, np.ndarray] | ImageError


def _printable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def as_json(file: Path, result: Result) -> str:
    line: dict[str, Any] = {"image": str(file)}
    if isinstance(result, ImageError):
        line["error"] = result.reason
    elif isinstance(result, Preprocessed):
        line |= {"shape": result.pixels.shape, "geometry": asdict(result.geometry)}
    elif isinstance(result, dict):
        line["outputs"] = {name: values.tolist() for name, values in result.items()}
    else:
        if isinstance(result, Detections):
            line |= {"width": result.geometry.source_width, "height": result.geometry.source_height}
            line["boxes"] = result.boxes.astype(float).round(2).tolist()
        line["scores"] = result.scores.astype(float).round(5).tolist()
        line |= {"classes": result.classes.tolist(), "labels": result.labels}
    return _printable(json.dumps(line, ensure_ascii=False))


def as_text(file: Path, result: Result) -> str:
    if isinstance(result, ImageError):
        parts = [f"FAILED: {result.reason}"]
    elif isinstance(result, Preprocessed):
        parts = [f"pixels {list(result.pixels.shape)}"]
    elif isinstance(result, dict):
        parts = [f"{name} {list(values.shape)}" for name, values in result.items()]
    elif isinstance(result, Classification):
        parts = [
            f"{label} {score:.2f}"
            for label, score in zip(result.labels, result.scores, strict=True)
        ]
    else:
        parts = [f"{label} x{count}" for label, count in Counter(result.labels).items()]
    return _printable(f"{file}: {'; '.join(parts) or 'nothing found'}")
