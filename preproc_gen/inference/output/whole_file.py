"""A file that is written beside its place, and moved there at the end."""

from pathlib import Path

from preproc_gen.protocol.errors import warn


def side_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}.partial{path.suffix}")


def finish(path: Path, photos: int, stopped_by: type[BaseException] | None) -> Path:
    """Moves the side file, unless the run failed or its part would replace an earlier whole."""
    side = side_path(path)
    was_interrupted = stopped_by in (KeyboardInterrupt, GeneratorExit)
    kept = side.replace(path) if not stopped_by or (was_interrupted and not path.exists()) else side
    if stopped_by:
        warn(f"The run did not finish. {kept} holds only the first {photos} photos.")
    return kept
