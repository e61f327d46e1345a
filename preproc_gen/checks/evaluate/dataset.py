"""This module defines a labelled set of photos, and matches its classes to the model's."""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from preproc_gen.protocol.errors import InputError, listing, suggest, warn

GIVE_LABELS_ADVICE = (
    "Give the model's class names, in the order of its outputs, with --labels when you generate "
    "or search"
)


@dataclass
class Photo:
    """Holds one photo with its ground truth."""

    path: Path
    # For a detector: COCO annotations without ids. `category_id` is the model's class number.
    objects: list[dict[str, Any]] = field(default_factory=list)
    # The height and width of the photo that was labelled, with 0 for a side that is not stated.
    # None if the objects' coordinates are fractions of the photo.
    size: tuple[int, int] | None = None
    # For a classifier: the model's number for the photo's class.
    class_number: int | None = None
    # For a text recogniser: all the text in the photo.
    text: str = ""


@dataclass(frozen=True)
class MatchByNumber:
    """Says why a set's classes were matched to the model's by number, and how to name them."""

    reason: str
    fix: str

    @property
    def note(self) -> str:
        """Return the sentences that a report shows beside the score."""
        return (
            f"Classes are matched by number, because {self.reason}. If the two orders differ, the "
            f"score is wrong. {self.fix}."
        )


@dataclass
class Dataset:
    """Holds labelled photos, whose classes are numbered as the model numbers them."""

    photos: list[Photo]
    # The name of each class that has labels, by the model's class number.
    names: dict[int, str]
    notes: list[str] = field(default_factory=list)
    # None if the classes were matched by name.
    matched_by_number: MatchByNumber | None = None

    def require_named_classes(self, flag: str) -> None:
        """Raise an error if classes were matched by number. `flag` is what needs their names."""
        if by_number := self.matched_by_number:
            raise InputError(
                f"{flag} needs classes that are matched by name, but these could only be matched "
                f"by number, because {by_number.reason}. {by_number.fix}. To see "
                f"the score by number, leave out {flag}."
            )


def refuse_labels_without_photos(labels: Sequence[object], images: Path) -> None:
    """Raise an error if there are labels whose photos are missing."""
    if labels:
        raise InputError(
            f"{images} has no image for {listing(labels)}. Add the images or remove their labels, "
            "because the score would not be that of the whole set."
        )


def _normalized(name: str) -> str:
    """Return a class name in lower case and without separators, since tools vary those."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name)).casefold()


@dataclass(frozen=True)
class ModelClasses:
    """Holds what is known of a model's classes. Their names and their count may be unknown."""

    labels: Sequence[str] | None
    count: int | None
    # From --class-map: the model's name for each class that has another name in the set.
    class_map: Mapping[str, str] = field(default_factory=dict)

    def _model_name(self, name: str) -> str:
        for set_name, model_name in self.class_map.items():
            if _normalized(set_name) == _normalized(name):
                return model_name
        return name

    def has_class(self, name: str) -> bool:
        """Return whether the model has the class that the set calls `name`."""
        return _normalized(self._model_name(name)) in map(_normalized, self.labels or ())

    def warn_of_unused(self, names: Iterable[str]) -> None:
        """Warn about each --class-map entry that names none of the set's classes."""
        set_names = set(map(_normalized, names))
        for name in self.class_map:
            if _normalized(name) not in set_names:
                warn(
                    f"--class-map {name} has no effect, because the set has no class of that name."
                )

    def by_name(self, names: Iterable[str], origin: object) -> dict[str, int]:
        """Return the model's class number for each name. `origin` is where the names come from."""
        if not self.labels:
            raise InputError(
                f"The model has no class names, so those of {origin} cannot be matched to it. "
                f"{GIVE_LABELS_ADVICE}."
            )
        model_names = [_normalized(label) for label in self.labels]
        numbers = {}
        for name in names:
            model_name = _normalized(self._model_name(name))
            if model_name not in model_names:
                raise InputError(
                    f"The class '{name}' of {origin} is not one of the model's classes. "
                    f"{suggest(model_name, self.labels)[:300]} Map it with --class-map "
                    f"{shlex.quote(f'{name}=NAME')}."
                )
            if model_names.count(model_name) > 1:
                raise InputError(
                    f"The class '{name}' of {origin} matches several of the model's classes. "
                    "Generate the pipeline with --labels in which every name is different."
                )
            numbers[name] = model_names.index(model_name)
        return numbers

    def by_number(self, number: int, origin: object) -> int:
        """Return a class number of the set unchanged, after checking that the model has it."""
        count = len(self.labels or ()) or self.count
        if count and number >= count:
            raise InputError(
                f"{origin} has class {number}, but the model's classes run from 0 to {count - 1}. "
                "Correct it, or evaluate the model that was trained on this set."
            )
        return number

    def name_of(self, number: int) -> str:
        """Return the model's name for a class, or the number as text if it has no names."""
        return self.labels[number] if self.labels else str(number)
