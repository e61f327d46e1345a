"""The images in files and folders."""

import os
from collections.abc import Iterable
from pathlib import Path

from preproc_gen.protocol.errors import InputError, listing, warn

_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".webp", ".tif", ".tiff"),
    *(".gif", ".avif", ".heic", ".jp2", ".ppm", ".pgm", ".heif"),
}
BARE_VIDEO_SUFFIXES = {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
VIDEO_SUFFIXES = BARE_VIDEO_SUFFIXES | {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".flv", ".wmv", ".3gp", ".ogv", ".y4m", ".mxf", ".vob", ".asf", ".ivf"),
}
# Pictures that nothing here reads. Labels and the like are passed over without a word.
_UNREAD_SUFFIXES = {
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
    *(".jxl", ".exr", ".hdr", ".psd", ".svg", ".pdf", ".dcm", ".tga"),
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
        files = sorted(
            file
            for file in path.rglob("*")
            if not any(part.startswith(".") for part in file.relative_to(path).parts)
            # A broken link is an image that fails, not one to pass over.
            and (file.is_file() or not file.exists())
        )
        inside = _ending_in(files, {".npy"} if arrays else _SUFFIXES)
        if videos := _ending_in(files, VIDEO_SUFFIXES):
            warn(f"Videos in a folder are left out: {listing(videos)}. Give `infer` each by name.")
        if unread := _ending_in(files, _SUFFIXES if arrays else _UNREAD_SUFFIXES):
            warn(f"Left out, as files of a kind that is not read: {listing(unread)}.")
        if not inside:
            wanted = ".npy files" if arrays else "photos"
            raise InputError(f"{path} holds no images. Name a folder of {wanted}, or the files.")
        found += inside
    return found


def _ending_in(files: list[Path], suffixes: set[str]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]
