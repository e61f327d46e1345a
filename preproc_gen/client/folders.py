"""This module finds the images in the files and folders that a user names."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from preproc_gen.protocol.errors import InputError, listing, warn

_PHOTO_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".webp", ".tif", ".tiff"),
    *(".gif", ".avif", ".heic", ".jp2", ".ppm", ".pgm", ".heif"),
}
# These hold a video stream with no container, so their frames have no timestamps.
BARE_VIDEO_SUFFIXES = {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
VIDEO_SUFFIXES = BARE_VIDEO_SUFFIXES | {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".flv", ".wmv", ".3gp", ".ogv", ".y4m", ".mxf", ".vob", ".asf", ".ivf"),
}
# A user may expect these pictures to be read, so leaving one out gets a warning.
_UNSUPPORTED_SUFFIXES = {
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
    *(".jxl", ".exr", ".hdr", ".psd", ".svg", ".pdf", ".dcm", ".tga"),
}


def find_images(paths: Iterable[str | os.PathLike], arrays: bool = False) -> list[Path]:
    """Return the named files, and the images at any depth of the named folders.

    Args:
        paths: Files and folders. A file is returned whatever its extension is.
        arrays: Whether to look for .npy files in a folder, and not for photos.

    Raises:
        InputError: A folder holds no image.
    """
    images = []
    for path in map(Path, paths):
        # This module uses os.path, because pathlib can raise on a name that is too long or on a
        # loop of links.
        if os.path.isdir(path):  # noqa: PTH112
            images += _images_in(path, arrays)
        else:
            images.append(path)
    return images


def files_in(folder: Path) -> list[Path]:
    """Return the files at any depth of a folder, sorted, without the hidden ones.

    Symbolic links are followed, and each file keeps the name by which it was reached. A broken
    link counts as a file, so that a missing photo fails instead of being skipped.
    """
    return sorted(_walk(folder, ()))


def _walk(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the files under a folder. `ancestors` are the real paths of the folders above it."""
    real_folder = Path(os.path.realpath(folder))
    if real_folder in ancestors:
        # This link closes a loop. The folder's files are already listed under their first name.
        return
    if ancestors and ancestors[0].is_relative_to(real_folder):
        warn(
            f"{folder} is left out, because it links to {real_folder}, which contains the folder "
            "that you named. To include it, name that folder instead."
        )
        return
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not entry.name.startswith(".")]
    except OSError as error:
        if not ancestors:
            raise InputError(f"Cannot read {folder}: {error.strerror}.") from error
        warn(f"{folder} is left out, because it cannot be read: {error.strerror}.")
        return
    for entry in entries:
        path = folder / entry.name
        if os.path.isdir(path):  # noqa: PTH112
            yield from _walk(path, (*ancestors, real_folder))
        elif os.path.isfile(path) or not os.path.exists(path):  # noqa: PTH110, PTH113
            yield path


def _images_in(folder: Path, arrays: bool) -> list[Path]:
    """Return a folder's images, and warn about other files that the user may expect to be read."""
    files = files_in(folder)
    suffixes = {".npy"} if arrays else _PHOTO_SUFFIXES
    expected = ".npy files" if arrays else "photos"
    if videos := _with_suffix(files, VIDEO_SUFFIXES):
        warn(f"Videos in a folder are left out: {listing(videos)}. Give `infer` each by name.")
    unsupported_suffixes = _PHOTO_SUFFIXES if arrays else _UNSUPPORTED_SUFFIXES
    if unsupported := _with_suffix(files, unsupported_suffixes):
        warn(
            f"Files in an unsupported format are left out: {listing(unsupported)}. Convert them "
            f"to {'.npy arrays' if arrays else 'JPEG or PNG'}."
        )
    other_files = [file for file in files if file.suffix.lower() not in suffixes]
    if broken := [file for file in other_files if not os.path.exists(file)]:  # noqa: PTH110
        warn(
            f"Broken links are left out: {listing(broken)}. If they should lead to {expected}, "
            "fix them or mount their disk."
        )
    images = _with_suffix(files, suffixes)
    if not images:
        raise InputError(f"{folder} holds no images. Name a folder of {expected}, or the files.")
    return images


def _with_suffix(files: list[Path], suffixes: set[str]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]
