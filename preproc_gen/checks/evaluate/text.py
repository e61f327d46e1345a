"""This module reads transcripts, and scores recognised text by its character error rate."""

import json
import unicodedata
from pathlib import Path

from rapidfuzz.distance import Levenshtein

from preproc_gen.checks.evaluate.dataset import Dataset, Photo, refuse_labels_without_photos
from preproc_gen.checks.evaluate.scoring import Scores
from preproc_gen.client import Text
from preproc_gen.client.folders import find_images
from preproc_gen.protocol.errors import InputError, listing
from preproc_gen.spec.files import read_text

# PaddleOCR's label files mark an illegible line with one of these.
_ILLEGIBLE = ("###", "*")


def read_transcripts(images: Path | None, annotations: Path | None) -> Dataset:
    """Read PaddleOCR's label file, or a .txt file for each photo."""
    if annotations and annotations.is_file():
        photos = _read_label_file(annotations, images or annotations.parent)
    elif images:
        photos = _read_text_files(images, annotations or images)
    else:
        raise InputError("Add --images, the folder of the photos.")
    if not any(_scored_characters(photo.text) for photo in photos):
        raise InputError(f"{annotations or images} has no text to score. Check the path.")
    return Dataset(photos, {})


def _read_text_files(images: Path, texts: Path) -> list[Photo]:
    text_files = {
        photo: (texts / photo.relative_to(images)).with_suffix(".txt")
        for photo in find_images([images])
    }
    if missing := [file for file in text_files.values() if not file.is_file()]:
        raise InputError(
            f"Each photo needs a file with its text, but these are missing: {listing(missing)}. "
            "Add them, or give PaddleOCR's label file as --annotations."
        )
    return [Photo(photo, text=read_text(file)) for photo, file in text_files.items()]


def _read_label_file(file: Path, images: Path) -> list[Photo]:
    photos = []
    for line_number, line in enumerate(read_text(file).splitlines(), 1):
        if line.strip():
            photos.append(_parse_label_line(line, images, f"{file}, line {line_number}"))
    refuse_labels_without_photos(
        [photo.path for photo in photos if not photo.path.is_file()], images
    )
    return photos


def _parse_label_line(line: str, images: Path, origin: str) -> Photo:
    """Parse a photo's name, a tab, and either its text or a JSON list of its lines."""
    name, tab, text = line.partition("\t")
    if not tab:
        raise InputError(f"{origin} has no tab. Write the photo's name, a tab, and its text.")
    if text.lstrip().startswith("[{") or text.strip() == "[]":
        try:
            transcriptions = [entry["transcription"] for entry in json.loads(text)]
            text = "".join(words for words in transcriptions if words not in _ILLEGIBLE)
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{origin} is not a JSON list of entries with a `transcription` ({error}). "
                "Export the labels again."
            ) from error
    relative_path = Path(name.strip().replace("\\", "/"))
    if (images / relative_path).exists():
        return Photo(images / relative_path, text=text)
    # PPOCRLabel begins each path with the name of the photos' folder.
    return Photo(images.parent / relative_path, text=text)


def _scored_characters(text: str) -> str:
    """Return the text without white space, and with full-width characters made ordinary."""
    return "".join(unicodedata.normalize("NFKC", text).split())


class TextScorer:
    """Scores recognised text. Call `add` for every photo, and then `scores`."""

    def __init__(self) -> None:
        self._edits = self._characters = 0

    def add(self, photo: Photo, result: Text) -> None:
        """Count the edits that turn one photo's result into its true text."""
        expected = _scored_characters(photo.text)
        self._edits += Levenshtein.distance(expected, _scored_characters("".join(result.texts)))
        self._characters += len(expected)

    def scores(self) -> Scores:
        """Return the character error rate, and 1 minus that rate as the accuracy."""
        rate = self._edits / self._characters
        note = (
            f"The character error rate (cer) is {self._edits} edits in {self._characters} "
            "characters, without white space and with the lines in reading order."
        )
        return Scores({"text": {"accuracy": max(1 - rate, 0), "cer": rate}}, {}, [note])
