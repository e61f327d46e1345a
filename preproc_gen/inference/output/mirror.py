"""This module chooses where the picture or the array of each photo is saved."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from preproc_gen.protocol.errors import InputError
from preproc_gen.spec.files import real_path


def _absolute(path: Path) -> Path:
    """Return a normalised absolute path in which links keep their own names."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def common_root(paths: Iterable[Path]) -> Path:
    """Return the deepest folder that contains all of these files and folders."""
    folders = {path if os.path.isdir(path) else path.parent for path in paths}  # noqa: PTH112
    return Path(os.path.commonpath([_absolute(folder) for folder in folders]))


class Mirror:
    """Maps each photo to a file in an output folder that has the structure of the photos' folders.

    Args:
        folder: The output folder.
        root: The folder of photos that the output folder stands for.
        photos: All the photos of the job, including those that an earlier run finished.
        output_name: A function that returns the output's file name for a photo.
    """

    def __init__(
        self, folder: Path, root: Path, photos: Sequence[Path], output_name: Callable[[Path], str]
    ) -> None:
        self._folder, self._root, self._output_name = folder, root, output_name
        originals = set(map(real_path, photos))
        photo_by_output: dict[Path, Path] = {}
        for photo in photos:
            output = self.path(photo)
            if real_path(output) in originals:
                raise InputError(
                    f"Saving to {folder} would replace the photos, such as {output}. Choose a "
                    "folder outside them."
                )
            first_photo = photo_by_output.setdefault(output, photo)
            if first_photo != photo and real_path(first_photo) != real_path(photo):
                raise InputError(
                    f"The results of {first_photo} and {photo} would both be saved as {output}. "
                    "Rename one of them."
                )

    def path(self, photo: Path) -> Path:
        """Return the path of a photo's output file."""
        subfolder = _absolute(photo).parent.relative_to(self._root)
        return self._folder / subfolder / self._output_name(photo)

    def unsaved(self, photos: Sequence[Path]) -> set[Path]:
        """Return the photos, among finished ones, whose output must be saved again."""
        missing_names = {photo.name for photo in photos if not self.path(photo).is_file()}
        # Other photos with the same file name are saved again too, because their outputs may be
        # wrong. For example, a run on photos/z saves photos/z/1.png as out/1.png. In a later run
        # on photos, that output would seem to belong to photos/1.png.
        return {photo for photo in photos if photo.name in missing_names}
