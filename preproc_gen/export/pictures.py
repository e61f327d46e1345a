"""Photos with their boxes, in a folder that mirrors where they came from."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import ImageFont

from preproc_gen.client import Detections
from preproc_gen.client.uploads import Uploader
from preproc_gen.drawing.boxes import DEFAULT_FONT, draw_detections
from preproc_gen.errors import InputError


class Pictures:
    def __init__(
        self, folder: Path, files: Sequence[Path], spec: Mapping[str, Any], font: Path | None
    ) -> None:
        self._folder = folder
        self._root = Path(os.path.commonpath([file.resolve().parent for file in files]))
        self._reader = Uploader.for_spec(spec)
        self._font = font or DEFAULT_FONT
        try:
            ImageFont.truetype(self._font)
        except OSError as error:
            raise InputError(f"--font {font} is not a TrueType or OpenType font.") from error
        originals = {file.resolve() for file in files}
        if any(self._path(file).resolve() in originals for file in files):
            raise InputError(f"--draw {folder} would replace the photos. Choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)

    def _path(self, file: Path) -> Path:
        path = self._folder / file.resolve().relative_to(self._root)
        keeps_format = path.suffix.lower() in (".jpg", ".jpeg", ".png")
        return path if keeps_format else path.with_name(path.name + ".jpg")

    def add(self, file: Path, found: Detections) -> None:
        path = self._path(file)
        path.parent.mkdir(parents=True, exist_ok=True)
        rgb = self._reader.decode(self._reader.read(file))
        draw_detections(rgb, found, self._font).save(path, quality=92)
