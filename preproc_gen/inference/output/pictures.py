"""Photos with their results drawn, in a folder that mirrors where they came from."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFont

from preproc_gen.client.uploads import Uploader
from preproc_gen.inference.output.boxes import DEFAULT_FONT
from preproc_gen.inference.output.mirror import Mirror
from preproc_gen.protocol.errors import InputError
from preproc_gen.spec.files import real_path

Painter = Callable[[np.ndarray, Any, Path], Image.Image]


def checked_font(font: Path | None) -> Path:
    try:
        ImageFont.truetype(font or DEFAULT_FONT)
    except OSError as error:
        raise InputError(f"--font {font} is not a TrueType or OpenType font.") from error
    return font or DEFAULT_FONT


class Pictures:
    def __init__(
        self,
        folder: Path,
        files: Sequence[Path],
        reader: Uploader,
        paint: Painter,
        font: Path | None,
    ) -> None:
        self._mirror, self._reader, self._paint = Mirror(folder, files), reader, paint
        originals = set(map(real_path, files))
        self._font = checked_font(font)
        if any(real_path(self._path(file)) in originals for file in files):
            raise InputError(f"--draw {folder} would replace the photos. Choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)

    def _path(self, file: Path) -> Path:
        path = self._mirror.path(file)
        keeps_format = path.suffix.lower() in (".jpg", ".jpeg", ".png")
        return path if keeps_format else path.with_name(path.name + ".jpg")

    def add(self, file: Path, result: Any) -> None:
        """Raises Refused for a file that the server decoded and Pillow cannot."""
        rgb = self._reader.decode(self._reader.read(file))
        path = self._path(file)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._paint(rgb, result, self._font).save(path, quality=92)
