"""A file of JSON lines that a killed run can go on with."""

import fcntl
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from preproc_gen.client.core import ServedPipeline
from preproc_gen.protocol.errors import InputError, ServerError, warn
from preproc_gen.spec.files import real_path

_KEY = "pipeline"


def stamp_of(served: ServedPipeline, options: object) -> str:
    """Changes with anything that may change an answer."""
    contract = served.contract
    # The first release has no fingerprint.
    content = json.dumps([contract.fingerprint or served.spec, options], sort_keys=True)
    return f"{contract.name}@{hashlib.sha256(content.encode()).hexdigest()[:12]}"


class ResultsFile:
    """Each line carries the stamp of the pipeline that answered."""

    def __init__(self, path: Path, stamp: str, resume: bool) -> None:
        self._path, self._stamp, self._resume = path, stamp, resume
        # Why each finished photo failed, or None.
        self.done: dict[Path, str | None] = {}

    def __enter__(self) -> "ResultsFile":
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._path.open("a+b")
        try:
            self._take_over()
        except BaseException:
            self._file.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _take_over(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another run is writing {self._path}. Let it end first.") from None
        if self._file.tell() and not self._resume:
            raise InputError(
                f"{self._path} exists. Add --resume to go on with it, or choose another name."
            )
        self._file.seek(0)
        whole, opening = 0, self._opening(self._stamp)
        for number, line in enumerate(self._file, 1):
            if not line.endswith(b"\n") and opening.startswith(line[: len(opening)]):
                break
            self._note(line, number)
            whole += len(line)
        # What follows is a line that a kill tore.
        self._file.truncate(whole)

    def _note(self, line: bytes, number: int) -> None:
        try:
            content = json.loads(line)
            stamp, photo = content[_KEY], real_path(Path(content["image"]))
        except (ValueError, LookupError, TypeError):
            raise InputError(
                f"Line {number} of {self._path} is not a photo's result from `infer --output`. "
                "Remove the line, or choose another name."
            ) from None
        if stamp != self._stamp:
            raise InputError(
                f"{self._path} was written by another pipeline, or with other options: {stamp}, "
                f"and this is {self._stamp}. Choose another name."
            )
        self.done[photo] = content.get("error")

    def remaining(self, files: Sequence[Path]) -> list[Path]:
        """Each once, however it is spelled."""
        by_place = {real_path(file): file for file in files}
        if others := len(self.done.keys() - by_place.keys()):
            warn(
                f"{self._path} has {others} photos that are not among these. If they are the same "
                "ones, stop, and run this from the folder of the first run."
            )
        return [file for place, file in by_place.items() if place not in self.done]

    @staticmethod
    def _opening(stamp: str) -> bytes:
        return f'{{"{_KEY}": "{stamp}", '.encode()

    def add(self, line: str, stamp: str) -> None:
        if stamp != self._stamp:
            raise ServerError(
                f"The pipeline has changed, and {self._path} must not mix two versions. Pin the "
                "first with --version and --resume, or choose another name."
            )
        self._file.write(self._opening(stamp) + line.removeprefix("{").encode() + b"\n")
        self._file.flush()
