"""Labelled photos, and their classes as the model numbers them."""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from preproc_gen.protocol.errors import InputError, listing, suggest, warn


@dataclass
class Photo:
    path: Path
    # COCO's annotations, less their ids. `category_id` is the model's class number.
    objects: list[dict[str, Any]] = field(default_factory=list)
    # The height and width that they were drawn at. None where they are fractions of the photo.
    size: tuple[int, int] | None = None
    # For a classifier.
    number: int | None = None
    text: str = ""


@dataclass
class Dataset:
    photos: list[Photo]
    names: dict[int, str]
    notes: list[str] = field(default_factory=list)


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
    # The model's name for each of the set's classes that has another.
    renamed: Mapping[str, str] = field(default_factory=dict)

    def _own_name(self, name: str) -> str:
        return {_plain(theirs): own for theirs, own in self.renamed.items()}.get(_plain(name), name)

    def knows(self, name: str) -> bool:
        return _plain(self._own_name(name)) in map(_plain, self.labels or ())

    def warn_of_unused(self, names: Iterable[str]) -> None:
        known = set(map(_plain, names))
        for name in self.renamed:
            if _plain(name) not in known:
                warn(f"--class-map {name}: the set names no such class, so it has no effect.")

    def by_name(self, names: Iterable[str], origin: object) -> dict[str, int]:
        if not self.labels:
            raise InputError(
                f"The model names no classes, so those of {origin} cannot be matched to its own. "
                "Give them with --labels, when you generate or search."
            )
        known, numbers = [_plain(label) for label in self.labels], {}
        for name in names:
            own = _plain(self._own_name(name))
            if (count := known.count(own)) != 1:
                problem = "names several of" if count else "is not one of"
                mapping = shlex.quote(f"{name}=NAME")
                advice = f"{suggest(own, self.labels)[:300]} Map it with --class-map {mapping}."
                raise InputError(
                    f"The class '{name}' of {origin} {problem} the model's classes. "
                    + ("Give each its own name." if count else advice)
                )
            numbers[name] = known.index(own)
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
