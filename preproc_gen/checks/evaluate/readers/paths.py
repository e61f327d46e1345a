"""This module matches files on disk to the paths and URLs that a labelling tool wrote for them."""

import base64
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

# Label Studio puts eight hexadecimal digits before the name of a file that it copies.
_UPLOAD_PREFIX = re.compile(r"([0-9a-f]{8})(?:-|__)(?=.)")

# A path as its folders and its file name.
Parts = tuple[str, ...]


def _split_path(name: str) -> Parts:
    """Split a path at either kind of slash, and drop its root, its drive and any `..`."""
    return tuple(part for part in PureWindowsPath(name).parts if part != ".." and "\\" not in part)


def _path_in_url(name: str) -> str:
    """Return the path that a URL stands for. A plain path only has its %XX escapes decoded."""
    # Label Studio serves a local file as /data/local-files/?d=PATH.
    if local_file := re.search(r"\?d=(.*)", name):
        return unquote(local_file[1])
    # It serves a file in a bucket as /tasks/1/resolve/?fileuri=BASE64.
    if bucket_file := re.search(r"[?&]fileuri=([^&]*)", name):
        with suppress(ValueError):
            return base64.urlsafe_b64decode(unquote(bucket_file[1])).decode().rpartition("://")[2]
    if url := re.match(r"\w+://([^?]*)", name):
        return unquote(url[1])
    return unquote(name)


def _find_ending(folder: Path, parts: Parts) -> Path | None:
    for start in range(len(parts)):
        path = folder.joinpath(*parts[start:])
        # Unlike Path.exists, this raises nothing on a name that is too long.
        if os.path.exists(path):  # noqa: PTH110
            return path
    return None


def find_in(folder: Path, name: str) -> Path | None:
    """Find a path under a folder, by dropping its leading folders until the rest exists there.

    For example, `data/obj/a.jpg` finds `folder/obj/a.jpg`. Return None if no ending exists.
    """
    return _find_ending(folder, _split_path(name))


class ListedPaths:
    """Holds the names that an annotation file gives its photos, and matches files to them."""

    def __init__(self, names: Iterable[str]) -> None:
        decoded = {name: _split_path(_path_in_url(name)) for name in names}
        prefixes = [_UPLOAD_PREFIX.match(parts[-1]) for parts in decoded.values() if parts]
        # A date such as 20240131 looks like an upload prefix, so some prefix must have a letter.
        has_upload_prefixes = any(prefix and not prefix[1].isdecimal() for prefix in prefixes)
        # The paths that each name may stand for, the most literal first.
        self._spellings: dict[str, list[Parts]] = {}
        # A key is a path's last part, as a tuple that is empty for an empty path.
        self._names_by_file_name: dict[Parts, list[str]] = defaultdict(list)
        for name, parts in decoded.items():
            spellings = [_split_path(name), parts]
            prefix = _UPLOAD_PREFIX.match(parts[-1]) if parts else None
            if prefix and (has_upload_prefixes or "upload" in parts):
                original = parts[-1][prefix.end() :]
                # An upload also has the spaces in its name replaced by underscores.
                spellings += [(*parts[:-1], original), (*parts[:-1], original.replace("_", " "))]
            self._spellings[name] = list(dict.fromkeys(spellings))
            for file_name in {spelling[-1:] for spelling in spellings}:
                self._names_by_file_name[file_name].append(name)

    def file_for(self, name: str, folder: Path) -> Path | None:
        """Return the file under the folder that a listed name stands for, or None."""
        for spelling in self._spellings[name]:
            file = _find_ending(folder, spelling)
            if file and not file.is_dir():
                return file
        return None

    def names_for(self, file: Path) -> list[str]:
        """Return the listed names that fit a file best. Several names mean that it is ambiguous."""
        file_parts = file.absolute().parts

        def similarity(name: str) -> tuple[bool, int]:
            return max(_common_ending(file_parts, spelling) for spelling in self._spellings[name])

        names = self._names_by_file_name.get(file_parts[-1:], [])
        # A name that is the file's own wins over one that fits only without its upload prefix.
        exact_names = [
            name for name in names if _split_path(_path_in_url(name))[-1:] == file_parts[-1:]
        ]
        names = exact_names or names
        best = max(map(similarity, names), default=None)
        return [name for name in names if similarity(name) == best]


def _common_ending(file_parts: Parts, listed_parts: Parts) -> tuple[bool, int]:
    """Return whether one path is an ending of the other, and how many last parts they share."""
    shared = 0
    for file_part, listed_part in zip(reversed(file_parts), reversed(listed_parts), strict=False):
        if file_part != listed_part:
            return False, shared
        shared += 1
    return True, shared
