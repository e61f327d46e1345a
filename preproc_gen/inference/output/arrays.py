"""This module saves embeddings and maps as .npy files."""

import json
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.inference.output.mirror import Mirror
from preproc_gen.inference.output.safe_files import PartialFile, replacing
from preproc_gen.protocol.errors import InputError

_DTYPE = "<f4"


class EmbeddingsFile:
    """Writes one array with a row for each photo, and the photos' names in NAME.files.json."""

    def __init__(self, path: Path) -> None:
        if path.suffix != ".npy":
            raise InputError(f"--npy {path}: embeddings go in one file. End its name with .npy.")
        self._path = path
        self._names: list[str] = []
        self._vector_length = 0

    def __enter__(self) -> "EmbeddingsFile":
        self._output = PartialFile(self._path)
        # The array's header needs the number of rows, so the rows wait on disk until the end.
        self._rows = tempfile.TemporaryFile(dir=self._path.parent)
        return self

    def add(self, photo: Path, vector: np.ndarray) -> None:
        """Append one photo's embedding."""
        if self._names and len(vector) != self._vector_length:
            raise InputError(
                f"The embedding of {photo} has {len(vector)} values, but the earlier ones have "
                f"{self._vector_length}, so they do not fit in one array. Use --output instead of "
                "--npy."
            )
        self._rows.write(vector.astype(_DTYPE).tobytes())
        self._vector_length = len(vector)
        self._names.append(str(photo))

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        shape = (len(self._names), self._vector_length)
        header = {"descr": _DTYPE, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self._output.file, header)
        with self._rows:
            # An interruption may have come between writing a row and noting its name.
            self._rows.truncate(shape[0] * shape[1] * np.dtype(_DTYPE).itemsize)
            self._rows.seek(0)
            shutil.copyfileobj(self._rows, self._output.file)
        # A run that failed before its first photo leaves no files.
        if self._names or error_type is None:
            names_path = self._output.destination(error_type).with_suffix(".files.json")
            with replacing(names_path) as temporary:
                temporary.write_text(json.dumps(self._names, indent=0))
        self._output.finish(len(self._names), error_type)


class MapFolder:
    """Writes a .npy file for each photo, in a folder that mirrors the photos' folders."""

    def __init__(
        self,
        folder: Path,
        root: Path,
        photos: Sequence[Path],
        as_array: Callable[[Any], np.ndarray],
    ) -> None:
        self.mirror = Mirror(folder, root, photos, lambda photo: f"{photo.name}.npy")
        self._as_array = as_array

    def add(self, photo: Path, result: Any) -> None:
        """Save one photo's class map or depth map."""
        with replacing(self.mirror.path(photo)) as temporary:
            np.save(temporary, self._as_array(result))
