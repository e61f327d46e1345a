"""One deploy or removal of a pipeline at a time, each of which a later run can finish."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from preproc_gen.build.repository.manifest import check_inside
from preproc_gen.build.repository.swap import clear_scratch, delete, locked
from preproc_gen.spec.files import read_json, real_path


def removal_journal(name: str, paths: list[str]) -> dict[str, bytes]:
    """Once this file is in the repository, the removal is as good as done."""
    return {f".{name}.removing.json": json.dumps({"name": name, "paths": paths}).encode()}


def finish_removals(folder: Path) -> list[str]:
    """The caller holds the folder's lock. Returns the pipelines that they were of."""
    names = []
    for journal in sorted(folder.glob(".*.removing.json")):
        content = read_json(journal)
        check_inside(content["paths"], journal)
        delete(folder, content["paths"])
        journal.unlink()
        names.append(content["name"])
    return names


@contextmanager
def turn(repository: Path, name: str) -> Iterator[bool]:
    """Waits for others. Yields whether it has finished a removal from this pipeline."""
    folder = real_path(repository)
    # Opened under the lock, as a swap puts a copy of the folder in its place for a moment.
    with locked(folder):
        clear_scratch(folder)
        has_finished = name in finish_removals(folder)
        own = os.open(folder / name if (folder / name).is_dir() else folder, os.O_RDONLY)
    try:
        fcntl.flock(own, fcntl.LOCK_EX)
        yield has_finished
    finally:
        os.close(own)
