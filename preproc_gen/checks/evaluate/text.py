"""Text by its character error rate."""

import json
import unicodedata
from pathlib import Path

import numpy as np

from preproc_gen.checks.evaluate.dataset import Dataset, Photo, refuse_missing
from preproc_gen.checks.evaluate.scoring import Scores
from preproc_gen.client import Text
from preproc_gen.client.folders import find_images
from preproc_gen.protocol.errors import InputError, listing
from preproc_gen.spec.files import read_text

# PaddleOCR's marks for a line that cannot be read.
_ILLEGIBLE = ("###", "*")


def read_transcripts(images: Path | None, annotations: Path | None) -> Dataset:
    """A .txt for each photo, beside it or in a folder; or PaddleOCR's one label file."""
    if annotations and annotations.is_file():
        folder = images or annotations.parent
        lines = enumerate(read_text(annotations).splitlines(), 1)
        photos = [
            _listed(line, folder, f"{annotations}, line {number}")
            for number, line in lines
            if line.strip()
        ]
        refuse_missing([photo.path for photo in photos if not photo.path.is_file()], folder)
    elif images:
        places = {
            file: ((annotations or images) / file.relative_to(images)).with_suffix(".txt")
            for file in find_images([images])
        }
        if missing := [place for place in places.values() if not place.is_file()]:
            raise InputError(f"{listing(missing)}: missing. Give each photo a file with its text.")
        photos = [Photo(file, text=read_text(place)) for file, place in places.items()]
    else:
        raise InputError("Add --images, the folder of the photos.")
    if not any(_characters(photo.text) for photo in photos):
        raise InputError(f"{annotations or images} has no text to score. Check the path.")
    return Dataset(photos, {})


def _listed(line: str, folder: Path, origin: str) -> Photo:
    name, tab, text = line.partition("\t")
    if not tab:
        raise InputError(f"{origin} has no tab. Write the photo's name, a tab, and its text.")
    if text.lstrip().startswith("[{") or text.strip() == "[]":
        try:
            texts = [each["transcription"] for each in json.loads(text)]
            text = "".join(each for each in texts if each not in _ILLEGIBLE)
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{origin} is not a list of transcriptions ({error}).") from error
    path = Path(name.strip().replace("\\", "/"))
    # PPOCRLabel's paths begin with the photos' own folder.
    return Photo(folder / path if (folder / path).exists() else folder.parent / path, text=text)


def _characters(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).split())


def edit_distance(first: str, second: str) -> int:
    others, steps = np.array([*map(ord, second)]), np.arange(len(second) + 1)
    row = steps
    for count, letter in enumerate(first, 1):
        without_insertions = np.append(
            count, np.minimum(row[1:] + 1, row[:-1] + (others != ord(letter)))
        )
        row = np.minimum.accumulate(without_insertions - steps) + steps
    return int(row[-1])


class TextScorer:
    def __init__(self, dataset: Dataset) -> None:
        self._errors = self._length = 0

    def add(self, photo: Photo, found: Text) -> None:
        wanted = _characters(photo.text)
        self._errors += edit_distance(wanted, _characters("".join(found.texts)))
        self._length += len(wanted)

    def scores(self) -> Scores:
        rate = self._errors / self._length
        note = (
            f"The character error rate (cer) is {self._errors} edits in {self._length} characters, "
            "without white space and with the lines in reading order."
        )
        return Scores({"text": {"accuracy": max(1 - rate, 0), "cer": rate}}, {}, [note])
