"""A folder with the same structure as that of the photos."""

import os
from collections.abc import Sequence
from pathlib import Path

from preproc_gen.spec.files import real_path


class Mirror:
    def __init__(self, folder: Path, files: Sequence[Path]) -> None:
        self._folder = folder
        self._root = Path(os.path.commonpath([real_path(file).parent for file in files]))

    def path(self, file: Path) -> Path:
        return self._folder / real_path(file).relative_to(self._root)
