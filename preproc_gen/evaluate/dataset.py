"""Labelled photos, and their classes as the model numbers them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from preproc_gen.errors import InputError, suggest


@dataclass
class Photo:
    path: Path
    # COCO's annotations, less their ids. `category_id` is the model's class number.
    objects: list[dict[str, Any]] = field(default_factory=list)
    # The height and width that they were drawn at. None where they are fractions of the photo.
    size: tuple[int, int] | None = None
    # For a classifier.
    number: int | None = None


@dataclass
class Dataset:
    photos: list[Photo]
    names: dict[int, str]
    notes: list[str] = field(default_factory=list)


def listing(items: Sequence[object]) -> str:
    shown = ", ".join(map(str, items[:5]))
    return f"{shown} and {len(items) - 5} more" if items[5:] else shown


def refuse_missing(labels: Sequence[object], images: Path) -> None:
    if labels:
        raise InputError(
            f"{images} has no image for {listing(labels)}. Add the images, or remove their labels: "
            "a score without them would be another set's."
        )


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name)).casefold()


@dataclass(frozen=True)
class ModelClasses:
    """Either may be unknown."""

    labels: Sequence[str] | None
    count: int | None

    def by_name(self, names: Iterable[str], origin: object) -> dict[str, int]:
        if not self.labels:
            raise InputError(
                f"The model names no classes, so those of {origin} cannot be matched to its own. "
                "Give them with --labels, when you generate or search."
            )
        known, numbers = [_plain(label) for label in self.labels], {}
        for name in names:
            if (count := known.count(_plain(name))) != 1:
                problem = "names several of" if count else "is not one of"
                advice = "Give each its own name." if count else suggest(name, self.labels)[:300]
                raise InputError(
                    f"The class '{name}' of {origin} {problem} the model's classes. {advice}"
                )
            numbers[name] = known.index(_plain(name))
        return numbers

    def by_number(self, number: int, origin: object) -> int:
        count = len(self.labels or ()) or self.count
        if number < 0 or (count and number >= count):
            raise InputError(
                f"{origin} has class {number}, and the model's run from 0 to {(count or 0) - 1}. "
                "Correct it, or evaluate the model that was trained on this set."
            )
        return number

    def name_of(self, number: int) -> str:
        return self.labels[number] if self.labels else str(number)
