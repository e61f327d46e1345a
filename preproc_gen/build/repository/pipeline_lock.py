"""This module lets only one deploy or removal work on a pipeline at a time.

A command holds the pipeline's lock for its whole run. That is not the repository's lock in swap.py,
which a command holds only while it changes files.

A removal first writes a journal that lists the files to delete. If it is killed after that, the
next command that takes the pipeline's lock finishes it.
"""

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
    """Return the path and the content of the journal for a removal from this pipeline."""
    return {f".{name}.removing.json": json.dumps({"name": name, "paths": paths}).encode()}


def finish_removals(folder: Path) -> list[str]:
    """Delete the files that any journal lists, and return the names of their pipelines.

    The caller must hold the repository's lock.
    """
    names = []
    for journal in sorted(folder.glob(".*.removing.json")):
        content = read_json(journal)
        check_inside(content["paths"], journal)
        delete(folder, content["paths"])
        journal.unlink()
        names.append(content["name"])
    return names


@contextmanager
def pipeline_lock(repository: Path, name: str) -> Iterator[bool]:
    """Wait until no other command works on this pipeline, and keep others waiting.

    Yields whether an interrupted removal from this pipeline had to be finished first.
    """
    folder = real_path(repository)
    # `generate` puts a copy of the repository in its place for a moment. Opening the folder under
    # the repository's lock ensures that this is the real one.
    with locked(folder):
        clear_scratch(folder)
        finished_removal = name in finish_removals(folder)
        folder_to_lock = folder / name if (folder / name).is_dir() else folder
        descriptor = os.open(folder_to_lock, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield finished_removal
    finally:
        os.close(descriptor)
