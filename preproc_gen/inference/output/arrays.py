"""Results as .npy files."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from preproc_gen.inference.output.mirror import Mirror
from preproc_gen.inference.output.whole_file import finish, side_path
from preproc_gen.protocol.errors import InputError


class Rows:
    """One array with a row for each image, and beside it their names."""

    def __init__(self, path: Path) -> None:
        if path.suffix != ".npy" or path.is_dir():
            raise InputError(f"--npy {path}: name a file that ends in .npy.")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._names: list[str] = []
        self._width = 0

    def __enter__(self) -> "Rows":
        # On disk, so that memory does not grow with the number of images.
        self._rows = tempfile.TemporaryFile(dir=self._path.parent)
        return self

    def add(self, file: Path, row: np.ndarray) -> None:
        self._rows.write(row.astype("<f4").tobytes())
        self._width = len(row)
        self._names.append(str(file))

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._rows:
            self._rows.flush()
            shape = (len(self._names), self._width)
            rows = (
                np.memmap(self._rows, "<f4", "r", shape=shape)
                if self._names
                else np.zeros(shape, "<f4")
            )
            np.save(side_path(self._path), rows)
        kept = finish(self._path, len(self._names), error_type)
        kept.with_suffix(".files.json").write_text(json.dumps(self._names, indent=0))


class Each:
    """A file for each image, in a folder that mirrors where they came from."""

    def __init__(self, folder: Path, files: Sequence[Path]) -> None:
        self._mirror = Mirror(folder, files)

    def add(self, file: Path, values: np.ndarray) -> None:
        path = self._mirror.path(file)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path.with_name(path.name + ".npy"), values)
