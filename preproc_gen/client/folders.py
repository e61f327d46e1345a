"""The images in files and folders."""

import os
from collections.abc import Iterable
from pathlib import Path

from preproc_gen.errors import InputError

_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".webp", ".tif", ".tiff"),
    *(".gif", ".avif", ".heic", ".jp2", ".ppm", ".pgm", ".heif"),
}


def find_images(paths: Iterable[str | os.PathLike], arrays: bool = False) -> list[Path]:
    """A file counts whatever its name. A folder gives its images at any depth, sorted.

    With `arrays`, its .npy files are the images.
    """
    found = []
    for path in map(Path, paths):
        # Unlike Path.is_dir, this raises nothing on a name that is too long or a loop of links.
        if not os.path.isdir(path):  # noqa: PTH112
            found.append(path)
            continue
        inside = sorted(
            file
            for file in path.rglob("*")
            if file.suffix.lower() in ({".npy"} if arrays else _SUFFIXES)
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
            # A broken link is an image that fails, not one to pass over.
            and (file.is_file() or not file.exists())
        )
        if not inside:
            wanted = ".npy files" if arrays else "photos"
            raise InputError(f"{path} holds no images. Name a folder of {wanted}, or the files.")
        found += inside
    return found
