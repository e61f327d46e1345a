"""This module changes several files of a folder so that a reader sees all or none of the change."""

import ctypes
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# These are Linux's constants for renameat2, which Python does not wrap.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock. One process must not take it twice, or it would wait forever."""
    # The parent carries the lock because `folder` itself is swapped.
    lock = os.open(folder.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def clear_scratch(folder: Path) -> None:
    """Remove the scratch folder that a killed run has left."""
    for parent in (folder.parent, folder):
        if (scratch := parent / f".{folder.name}.preproc-gen").exists():
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def workspace(folder: Path) -> Iterator[Path]:
    """Lock the folder, and yield an empty scratch folder on the same file system."""
    # Files cannot be renamed across a mount point, so the scratch folder then goes inside.
    can_be_beside = not folder.exists() or (
        os.access(folder.parent, os.W_OK) and not _is_mount_point(folder)
    )
    scratch = (folder.parent if can_be_beside else folder) / f".{folder.name}.preproc-gen"
    with locked(folder):
        clear_scratch(folder)
        scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _is_mount_point(folder: Path) -> bool:
    # A bind mount keeps its device number, so only the kernel's table shows it.
    # That table writes a space as \040.
    escaped = str(folder).replace(" ", "\\040")
    return folder.is_mount() or f" {escaped} " in Path("/proc/self/mountinfo").read_text()


def swap_in(staged: Path, folder: Path, removed: list[str], journal: tuple[str, bytes]) -> None:
    """Put the files under `staged` into `folder`, and delete the files in `removed`.

    The change is first made in a hard-linked copy of the folder, which then takes the folder's
    place in one atomic exchange. The real folder is updated while it is out of sight, and is
    exchanged back, so that shells and bind mounts inside it stay valid.

    Where that is impossible, such as on a mount point, the files are replaced one by one. The
    folder then holds a journal file until the end, which tells a later run what an interrupted
    one wrote. `journal` is that file's name and content.
    """
    if not folder.exists():
        staged.rename(folder)
        return
    names = [path.relative_to(staged).as_posix() for path in staged.rglob("*") if path.is_file()]
    journal_name, journal_content = journal
    copy = staged.with_name("copy")
    if not copy.is_relative_to(folder) and _linked_copy(folder, copy):
        apply_in_place(staged, copy, names, [*removed, journal_name])
        if _exchange(folder, copy):
            # The path `copy` leads to the real folder until the second exchange.
            apply_in_place(staged, copy, names, [*removed, journal_name])
            _exchange(folder, copy)
            return
    (staged / journal_name).write_bytes(journal_content)
    apply_in_place(staged, folder, [journal_name, *names], removed)
    (folder / journal_name).unlink()


def _linked_copy(folder: Path, copy: Path) -> bool:
    """Copy a folder with hard links, and return whether the file system allowed that."""
    try:
        shutil.copytree(folder, copy, symlinks=True, copy_function=os.link)
    except OSError:
        return False
    return True


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders atomically, and return whether the file system allowed that."""
    renameat2 = ctypes.CDLL(None).renameat2
    status = renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)
    return bool(status == 0)


def delete(folder: Path, names: list[str]) -> None:
    """Delete files, and the folders that this leaves empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        # The last parent is ".", which is `folder` itself.
        for parent in list(Path(name).parents)[:-1]:
            # Python leaves this behind when a server imports the model.
            shutil.rmtree(folder / parent / "__pycache__", ignore_errors=True)
            with suppress(OSError):
                (folder / parent).rmdir()


def apply_in_place(staged: Path, folder: Path, names: list[str], removed: list[str]) -> None:
    """Delete `removed`, and replace each file in `names` atomically with its staged version."""
    delete(folder, removed)
    incoming = staged.with_name("incoming")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(staged / name, incoming)
        except OSError:
            shutil.copyfile(staged / name, incoming)
        incoming.replace(folder / name)
        # If both names were already hard links to one file, the rename has left both in place.
        incoming.unlink(missing_ok=True)
