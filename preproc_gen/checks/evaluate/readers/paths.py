"""Matching files with the paths that a labelling tool wrote from its own root."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath


def _parts(name: str) -> tuple[str, ...]:
    """With either kind of slash."""
    return tuple(part for part in PureWindowsPath(name).parts if part != ".." and "\\" not in part)


def found_in(folder: Path, name: str) -> Path | None:
    """By the longest ending of the name that exists there."""
    parts = _parts(name)
    endings = (folder.joinpath(*parts[start:]) for start in range(len(parts)))
    return next((each for each in endings if each.exists()), None)


class Listed:
    def __init__(self, names: Iterable[str]) -> None:
        self._by_base_name = defaultdict(list)
        for name in names:
            self._by_base_name[_parts(name)[-1:]].append(name)

    def best_for(self, file: Path) -> list[str]:
        """Those that end most as the file's own path does. Several leave it open."""
        own = file.absolute().parts[::-1]

        def likeness(name: str) -> tuple[bool, int]:
            same = [ours == theirs for ours, theirs in zip(own, _parts(name)[::-1], strict=False)]
            return all(same), [*same, False].index(False)

        names = self._by_base_name.get(own[:1], [])
        best = max(map(likeness, names), default=None)
        return [name for name in names if likeness(name) == best]
