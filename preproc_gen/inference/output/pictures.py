"""This module saves photos with their results drawn on them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFont

from preproc_gen.client.uploads import Uploader
from preproc_gen.inference.output.boxes import DEFAULT_FONT
from preproc_gen.inference.output.mirror import Mirror
from preproc_gen.inference.output.safe_files import replacing
from preproc_gen.protocol.errors import InputError

# Takes a photo's RGB pixels, its result and a font file, and returns the picture.
DrawFunction = Callable[[np.ndarray, Any, Path], Image.Image]


def checked_font(font: Path | None) -> Path:
    """Return the user's font file if it can be loaded, or the default font if none was given."""
    try:
        ImageFont.truetype(font or DEFAULT_FONT)
    except OSError as error:
        raise InputError(
            f"--font {font} is not a TrueType or OpenType font. Name a .ttf or .otf file."
        ) from error
    return font or DEFAULT_FONT


def _picture_name(photo: Path) -> str:
    """Keep the name of a JPEG or PNG. Any other photo is saved as a JPEG, with .jpg added."""
    keeps_format = photo.suffix.lower() in (".jpg", ".jpeg", ".png")
    return photo.name if keeps_format else f"{photo.name}.jpg"


class PictureFolder:
    """Writes a picture for each photo, in a folder that mirrors the photos' folders."""

    def __init__(
        self,
        folder: Path,
        root: Path,
        photos: Sequence[Path],
        uploader: Uploader,
        draw: DrawFunction,
        font: Path | None,
    ) -> None:
        self.mirror = Mirror(folder, root, photos, _picture_name)
        self._uploader, self._draw = uploader, draw
        self._font = checked_font(font)
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, photo: Path, result: Any) -> None:
        """Draw and save one photo.

        Raises:
            Refused: The server decoded this photo, but Pillow cannot.
        """
        rgb = self._uploader.decode(self._uploader.read(photo))
        with replacing(self.mirror.path(photo)) as temporary:
            self._draw(rgb, result, self._font).save(temporary, quality=92)
