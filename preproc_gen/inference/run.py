"""This module runs a whole `infer` job, and sends its records to the terminal or to a file."""

import sys
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from preproc_gen.checks.evaluate.truncation import describe_limits
from preproc_gen.client import Client
from preproc_gen.client.client import pipeline_of
from preproc_gen.client.folders import find_images
from preproc_gen.client.uploads import Uploader
from preproc_gen.inference.formats import format_named
from preproc_gen.inference.options import InferOptions
from preproc_gen.inference.output.mirror import common_root
from preproc_gen.inference.photos import infer_photos, output_folders
from preproc_gen.inference.records import Record, printable
from preproc_gen.inference.results_file import stamps
from preproc_gen.inference.results_file.csv_table import CsvTable
from preproc_gen.inference.results_file.entries import Entry
from preproc_gen.inference.results_file.file import ResultsFile, is_csv
from preproc_gen.inference.results_file.json_lines import JsonLines
from preproc_gen.inference.results_file.resuming import Progress, check_same_results, find_progress
from preproc_gen.inference.videos import infer_video
from preproc_gen.protocol.errors import ServerError, listing, warn


@dataclass
class Summary:
    """Counts the records of a job, including those of the run that it resumes."""

    count: int = 0
    # A line for each record that failed, with the reason.
    failures: list[str] = field(default_factory=list)
    # The photos and videos that have a truncated result. A dict keeps them unique and in order.
    truncated: dict[str, None] = field(default_factory=dict)

    def add(self, record: Record | Entry) -> None:
        """Count one new or stored record."""
        self.count += 1
        source = printable(record.source)
        if record.error is not None:
            frame = "" if record.frame is None else f", frame {record.frame}"
            self.failures.append(f"{source}{frame}: {record.error}")
        if record.truncated:
            self.truncated[source] = None


class _RecordWriter:
    """Writes records to the `--output` file, each with the checksum of its photo or video."""

    def __init__(self, client: Client, options: InferOptions, repository: Path | None) -> None:
        self._client, self._started_ns = client, time.time_ns()
        edits = stamps.edited_files(repository, pipeline_of(client)) if repository else {}
        self._stamp_of = lru_cache(maxsize=1)(
            lambda served: stamps.pipeline_stamp(served, options, edits)
        )
        # The frames of a video come one after another, so its checksum is computed only once.
        self._checksum_of = lru_cache(maxsize=1)(self._checksum)

    @property
    def stamp(self) -> str:
        """Return the stamp, which identifies the pipeline's current version and the options."""
        return self._stamp_of(pipeline_of(self._client))

    def _checksum(self, source: str) -> str:
        checksum = stamps.file_checksum(Path(source))
        # The checksum reads the file a second time, and it may have changed since it was sent.
        if stamps.changed_since(Path(source), self._started_ns):
            return stamps.CHANGED_DURING_RUN
        return checksum

    def write(self, results: ResultsFile, record: Record) -> None:
        """Append a record, unless the pipeline has changed since the file was opened."""
        if self.stamp != results.stamp:
            raise ServerError(
                f"The pipeline has changed during the run, and {results.path} must not mix two "
                "versions. Pin the first with --version and --resume, or choose another name."
            )
        results.add(record, self._checksum_of(record.source))


def run_all(
    client: Client,
    photo_paths: Sequence[str],
    videos: Sequence[str],
    options: InferOptions,
    timeout: float,
    repository: Path | None = None,
) -> Summary:
    """Run photos and then videos through the pipeline, and print or save a record for each.

    Args:
        client: The client of the pipeline.
        photo_paths: The photos and the folders of photos that the user named.
        videos: Video files, cameras and streams.
        options: The command's flags.
        timeout: How many seconds to wait for a stream.
        repository: The repository of a local client, or None if the client uses a server.

    Returns:
        The number of records, and which of them failed or were truncated.
    """
    contract = pipeline_of(client).contract
    options.check(contract)
    photos = find_images(photo_paths, Uploader.of(contract).takes_arrays)
    if options.output or options.coco:
        # These files hold each photo once. COCO would score a repeated box as a false positive.
        photos = _without_repeats(photos)
    summary, progress = Summary(), Progress()
    with ExitStack() as stack:
        results = None
        if options.output:
            videos = list(dict.fromkeys(videos))
            writer = _RecordWriter(client, options, repository)
            encoding: JsonLines | CsvTable = JsonLines()
            if is_csv(options.output, options.resume):
                encoding = CsvTable(
                    format_named(contract.result), has_photos=bool(photos), has_videos=bool(videos)
                )
            results = ResultsFile(options.output, encoding, writer.stamp, options.resume)
            stack.enter_context(results)
            progress = find_progress(results, [*photos, *map(Path, videos)])
            check_same_results(
                results, progress, lambda paths: infer_photos(client, paths, options)
            )

        # Each of these generators does its work only when the last loop below reads from it.
        runs = [_photo_records(client, photo_paths, photos, options, progress)] if photos else []
        for video in videos:
            finished_frames = {entry.frame for entry in progress.finished.get(Path(video), ())}
            runs.append(infer_video(client, video, options, timeout, finished_frames))
        if results:
            results.start_writing(progress.outdated)
            summary = _summary_of_earlier_run(results, progress)
        for record in chain.from_iterable(stack.enter_context(closing(run)) for run in runs):
            if results:
                writer.write(results, record)
            else:
                # tqdm.write keeps the lines and the progress bar from overwriting each other.
                tqdm.write(record.as_json() if options.as_json else record.as_text())
                sys.stdout.flush()
            summary.add(record)
    if summary.truncated:
        sources = listing(list(summary.truncated))
        warn(f"A limit cut short the results of {sources}. {describe_limits(client.spec)}")
    return summary


def _summary_of_earlier_run(results: ResultsFile, progress: Progress) -> Summary:
    """Count the stored records that are still valid."""
    summary = Summary()
    for entry in results.entries:
        if entry not in progress.outdated:
            summary.add(entry)
    return summary


def _without_repeats(photos: Sequence[Path]) -> list[Path]:
    """Return each path once. Two links to one file have different paths, so both are kept."""
    unique: dict[Path, Path] = {}
    for photo in photos:
        unique.setdefault(photo.absolute(), photo)
    return list(unique.values())


def _photo_records(
    client: Client,
    photo_paths: Sequence[str],
    photos: Sequence[Path],
    options: InferOptions,
    progress: Progress,
) -> Generator[Record, None, None]:
    """Yield the records of the unfinished photos, and save any missing pictures or arrays."""
    # Output paths are relative to this root. It also covers the photos of earlier runs, so that a
    # photo's picture keeps its path when the job is resumed.
    root = common_root([*map(Path, photo_paths), *progress.other_sources])
    folders = output_folders(pipeline_of(client).contract, photos, root, options)
    finished = progress.finished
    # A finished photo is run again if its picture or array is missing, but gets no second record.
    succeeded = [photo for photo in photos if photo in finished and not finished[photo][0].error]
    unsaved = {photo for folder in folders for photo in folder.mirror.unsaved(succeeded)}
    pending = [photo for photo in photos if photo not in finished or photo in unsaved]
    if not pending:
        return
    with closing(infer_photos(client, pending, options, folders)) as records:
        for record in records:
            if Path(record.source) not in finished:
                yield record
            elif record.error:
                warn(f"The picture or array of {record.source} was not saved: {record.error}.")
