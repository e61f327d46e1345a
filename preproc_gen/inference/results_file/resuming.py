"""This module decides which records of a results file are still valid, so that a job can resume."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from preproc_gen.inference.records import Record, printable
from preproc_gen.inference.results_file.entries import Entry
from preproc_gen.inference.results_file.file import ResultsFile
from preproc_gen.inference.results_file.stamps import changed_since, file_checksum
from preproc_gen.protocol.errors import InputError, listing, warn
from preproc_gen.spec.files import real_path

# How many finished photos are run again, to check that the pipeline still gives their results.
_SAMPLE_SIZE = 5
# Two runs of one network differ a little on a GPU, and most in the weak detections that come
# last. So only the first values under each key are compared, and only to 1% of their range.
_COMPARED_VALUES = 8
_TOLERANCE = 0.01
# The number of values under a key may differ by this share, since weak detections come and go.
_LENGTH_TOLERANCE = 0.1
# These keys are not part of the result, or change with a single pixel, as a mask's `counts` do.
_UNCOMPARED_KEYS = {"pipeline", "checksum", "image", "truncated", "count", "counts"}


@dataclass
class Progress:
    """Holds what an earlier run has done of this job."""

    # The valid records of each of this job's photos and videos.
    finished: dict[Path, list[Entry]] = field(default_factory=dict)
    # The records to remove and compute again.
    outdated: set[Entry] = field(default_factory=set)
    # The photos and videos that have records, but are not part of this run.
    other_sources: list[Path] = field(default_factory=list)


def find_progress(results: ResultsFile, sources: Sequence[Path]) -> Progress:
    """Sort the file's records into valid and outdated ones, and warn about the outdated."""
    entries_by_source, other_sources = _match_sources(results.entries, sources)
    progress = Progress(other_sources=other_sources)
    changed_sources = []
    for source, entries in entries_by_source.items():
        if _has_changed(source, entries, results.last_written_ns):
            changed_sources.append(source)
            progress.outdated.update(entries)
            continue
        # A video's record without a frame holds the error of a video that broke off. Drop it,
        # because the video is read again, and reports the error again if it is still broken.
        video_errors = {entry for entry in entries if entry.is_video and entry.frame is None}
        progress.outdated |= video_errors
        progress.finished[source] = [entry for entry in entries if entry not in video_errors]
    if changed_sources:
        warn(
            f"These files have changed since their results were written to {results.path}, so they "
            f"are run again: {listing(changed_sources)}."
        )
    if other_sources:
        warn(
            f"{results.path} keeps its results for {len(other_sources)} files that are not part of "
            f"this run: {listing(other_sources)}. If they are the same files under other paths, "
            "stop, and run this command from the folder of the first run."
        )
    return progress


def _match_sources(
    entries: Iterable[Entry], sources: Sequence[Path]
) -> tuple[dict[Path, list[Entry]], list[Path]]:
    """Return the records of each source, and the names in the file that match no source."""
    entries_by_name: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        entries_by_name[entry.source].append(entry)
    unmatched_sources = {printable(str(source.absolute())): source for source in sources}
    matches: dict[Path, list[Entry]] = {}
    unmatched_names = []
    for name in entries_by_name:
        if source := unmatched_sources.pop(printable(str(Path(name).absolute())), None):
            matches[source] = entries_by_name[name]
        else:
            unmatched_names.append(name)
    if not unmatched_names:
        return matches, []

    # The first run may have reached the same file by another path, such as through a link.
    sources_by_target: dict[Path, list[Path]] = defaultdict(list)
    for source in unmatched_sources.values():
        sources_by_target[real_path(source)].append(source)
    other_sources = []
    for name in unmatched_names:
        if candidates := sources_by_target.get(real_path(Path(name))):
            # Among several links to one file, prefer the one with the same file name.
            source = max(candidates, key=lambda candidate: candidate.name == Path(name).name)
            candidates.remove(source)
            matches[source] = entries_by_name[name]
        else:
            other_sources.append(Path(name))
    return matches, other_sources


def _has_changed(source: Path, entries: Sequence[Entry], last_written_ns: int) -> bool:
    """Return whether a photo or video is no longer the one that its records came from."""
    if not source.exists() and not any(entry.error for entry in entries):
        # The file was removed after it was processed. Its result is all that is left of it.
        return False
    checksums = {entry.checksum for entry in entries}
    # A record from an earlier release has no checksum, so the file's time has to decide.
    if None in checksums and changed_since(source, last_written_ns):
        return True
    checksums.discard(None)
    return bool(checksums) and checksums != {file_checksum(source)}


def check_same_results(
    results: ResultsFile,
    progress: Progress,
    run_photos: Callable[[Sequence[Path]], Iterable[Record]],
) -> None:
    """Run a few finished photos again, and refuse to resume if at least half of them differ.

    A stamp cannot show that someone replaced a network or edited a config on the server.
    """
    finished_photos = {
        photo: entries[0]
        for photo, entries in progress.finished.items()
        if entries and not entries[0].is_video and entries[0].error is None
    }

    def record_length(photo: Path) -> int:
        return finished_photos[photo].end - finished_photos[photo].start

    # The longest records are the best test, because any two detectors agree on an empty photo.
    sample = heapq.nlargest(_SAMPLE_SIZE, finished_photos, key=record_length)
    if not sample:
        return
    differing = []
    for photo, record in zip(sample, run_photos(sample), strict=True):
        stored = results.stored_values(finished_photos[photo])
        if record.error is None and not _are_close(stored, results.values_if_stored(record)):
            differing.append(photo)
    if 2 * len(differing) >= len(sample):
        raise InputError(
            f"The pipeline no longer gives the results that {results.path} holds for "
            f"{listing(differing)}, so its network or a setting has been replaced. Restore it, or "
            "choose another name for --output."
        )


def _scalars(value: Any) -> Iterator[Any]:
    """Yield the numbers and strings in nested JSON values."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in _UNCOMPARED_KEYS]
    if isinstance(value, list):
        for item in value:
            yield from _scalars(item)
    else:
        yield value


def _with_vector_joined(values: Mapping[str, Any]) -> dict[str, Any]:
    """Join a table's columns vector_0, vector_1 and so on into one vector."""
    return {"vector": [value for key, value in values.items() if key.startswith("vector_")]}


def _are_close(stored: Mapping[str, Any], fresh: Mapping[str, Any]) -> bool:
    """Return whether two results are the same, apart from the noise of floating point."""
    if "vector_0" in stored:
        # A table has a column for each value, but the tolerance is relative to the whole vector.
        stored, fresh = _with_vector_joined(stored), _with_vector_joined(fresh)
    for key in (stored.keys() | fresh.keys()) - _UNCOMPARED_KEYS:
        old_values, new_values = list(_scalars(stored.get(key))), list(_scalars(fresh.get(key)))
        if not math.isclose(len(old_values), len(new_values), rel_tol=_LENGTH_TOLERANCE):
            return False
        largest = max((abs(value) for value in old_values if isinstance(value, float)), default=0)
        for old, new in zip(old_values[:_COMPARED_VALUES], new_values, strict=False):
            if isinstance(old, int | float) and isinstance(new, int | float):
                if not math.isclose(old, new, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE * largest):
                    return False
            elif old != new:
                return False
    return True
