"""Changing several files of a folder so that a reader sees all of the change or none."""

import ctypes
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Held by one process at a time, and never twice by one."""
    # The parent carries the lock because `folder` itself is swapped.
    lock = os.open(folder.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def clear_scratch(folder: Path) -> None:
    """What a killed run left."""
    for place in (folder.parent, folder):
        if (scratch := place / f".{folder.name}.preproc-gen").exists():
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def workspace(folder: Path) -> Iterator[Path]:
    """An empty scratch folder on the file system of `folder`, held by one process at a time."""
    beside = not folder.exists() or (
        os.access(folder.parent, os.W_OK) and not _is_mount_point(folder)
    )
    scratch = (folder.parent if beside else folder) / f".{folder.name}.preproc-gen"
    with locked(folder):
        clear_scratch(folder)
        scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _is_mount_point(folder: Path) -> bool:
    # A bind mount keeps its device number, so only the kernel's table shows it.
    escaped = str(folder).replace(" ", "\\040")
    return folder.is_mount() or f" {escaped} " in Path("/proc/self/mountinfo").read_text()


def swap_in(staged: Path, folder: Path, removed: list[str], journal: tuple[str, bytes]) -> None:
    """Put the files under `staged` into `folder`, and delete `removed`.

    A linked copy in the new state takes the folder's place in one step. The folder is updated
    out of sight and comes back, so that shells and bind mounts inside it stay valid.

    Where that is impossible, files are replaced one by one, and meanwhile the folder holds the
    `journal` file, by which a later run can tell what an interrupted one wrote.
    """
    if not folder.exists():
        staged.rename(folder)
        return
    names = [path.relative_to(staged).as_posix() for path in staged.rglob("*") if path.is_file()]
    journal_name, journal_content = journal
    double = staged.with_name("double")
    if not double.is_relative_to(folder) and _linked_copy(folder, double):
        apply_in_place(staged, double, names, [*removed, journal_name])
        if _exchange(folder, double):
            apply_in_place(staged, double, names, [*removed, journal_name])
            _exchange(folder, double)
            return
    (staged / journal_name).write_bytes(journal_content)
    apply_in_place(staged, folder, [], removed)
    apply_in_place(staged, folder, [journal_name, *names], [])
    (folder / journal_name).unlink()


def _linked_copy(folder: Path, copy: Path) -> bool:
    try:
        shutil.copytree(folder, copy, symlinks=True, copy_function=os.link)
    except OSError:
        return False
    return True


def _exchange(first: Path, second: Path) -> bool:
    rename = ctypes.CDLL(None).renameat2
    return not rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)


def delete(folder: Path, names: list[str]) -> None:
    """With the folders that this leaves empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        for parent in list(Path(name).parents)[:-1]:
            # Python leaves this behind when a server imports the model.
            shutil.rmtree(folder / parent / "__pycache__", ignore_errors=True)
            with suppress(OSError):
                (folder / parent).rmdir()


def apply_in_place(staged: Path, folder: Path, names: list[str], removed: list[str]) -> None:
    delete(folder, removed)
    incoming = staged.with_name("incoming")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(staged / name, incoming)
        except OSError:
            shutil.copyfile(staged / name, incoming)
        incoming.replace(folder / name)
        # Renaming one link of a file onto another leaves both.
        incoming.unlink(missing_ok=True)
