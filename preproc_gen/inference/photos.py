"""This module runs photos through a pipeline, and saves their pictures, arrays and COCO results."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from preproc_gen.checks.evaluate.coco_format import SCORE_THRESHOLD
from preproc_gen.checks.evaluate.dataset import ModelClasses
from preproc_gen.checks.evaluate.truncation import describe_limits
from preproc_gen.client import Client, ImageError
from preproc_gen.client.client import pipeline_of, results_of
from preproc_gen.client.uploads import Uploader
from preproc_gen.inference.coco_ids import coco_ids
from preproc_gen.inference.formats import above_threshold, format_named
from preproc_gen.inference.options import InferOptions
from preproc_gen.inference.output.arrays import EmbeddingsFile, MapFolder
from preproc_gen.inference.output.coco import CocoResults
from preproc_gen.inference.records import Record
from preproc_gen.protocol.contract import Contract
from preproc_gen.protocol.errors import InputError, ServerError, listing, warn
from preproc_gen.runtime.refusals import Refused

if TYPE_CHECKING:
    from preproc_gen.inference.output.pictures import PictureFolder

    OutputFolder = PictureFolder | MapFolder


def output_folders(
    contract: Contract, photos: Sequence[Path], root: Path, options: InferOptions
) -> list["OutputFolder"]:
    """Return the writers for `--draw` and `--npy DIR`, which save a file for each photo."""
    result_format = format_named(contract.result)
    folders: list[OutputFolder] = []
    if options.draw:
        is_8_bit_rgb = (contract.input_dtype, contract.channels) == ("uint8", 3)
        if contract.input not in ("encoded", "raw") or not is_8_bit_rgb:
            raise InputError(
                f"--draw needs 8-bit RGB photos, but '{contract.name}' takes {contract.input} "
                f"input with {contract.channels} channels of {contract.input_dtype}. Leave it out."
            )

        from preproc_gen.inference.output.pictures import PictureFolder

        uploader = Uploader(contract.limits)
        folders.append(
            PictureFolder(options.draw, root, photos, uploader, result_format.draw, options.font)
        )
    if options.npy and result_format.npy_layout == "files":
        folders.append(MapFolder(options.npy, root, photos, result_format.as_array))
    return folders


def infer_photos(
    client: Client,
    photos: Sequence[Path],
    options: InferOptions,
    folders: Sequence["OutputFolder"] = (),
) -> Generator[Record, None, None]:
    """Yield each photo's record in order, after saving its picture, array or COCO entries."""
    contract = pipeline_of(client).contract
    result_format = format_named(contract.result)
    request_options, display_threshold = options.request_options(), None
    if options.coco and options.score_threshold is None:
        # mAP counts low-scoring detections, so request them for the COCO file. Records and
        # pictures still show only those above the pipeline's usual threshold.
        (display_threshold,) = contract.options["score_threshold"].default
        request_options["score_threshold"] = min(display_threshold, SCORE_THRESHOLD)
    truncated_in_coco = []
    with ExitStack() as stack:
        combined_file = _open_combined_file(stack, contract, photos, options)
        results = results_of(
            client, lambda served: served.job_for(result_format.name, request_options), photos
        )
        for photo, result in zip(photos, results, strict=True):
            if isinstance(result, ImageError):
                yield Record(str(photo), error=result.reason)
                continue
            if (options.coco or options.npy) and pipeline_of(client).contract != contract:
                raise ServerError(
                    f"'{contract.name}' has changed during the run, and "
                    f"{options.coco or options.npy} must not mix two versions. Run the command "
                    "again, with --version to pin one."
                )
            if combined_file:
                combined_file.add(photo, result)
            shown = result
            if display_threshold is not None:
                shown = above_threshold(result, display_threshold)
                if result.truncated and not shown.truncated:
                    truncated_in_coco.append(photo)
            error = _save_in_folders(folders, photo, shown)
            yield Record(str(photo), error=error, **options.record_attributes(result_format, shown))
    if truncated_in_coco:
        warn(
            f"{options.coco} lacks the weakest detections of {listing(truncated_in_coco)}, all "
            f"with scores under {display_threshold:g}. {describe_limits(client.spec)}"
        )


def _open_combined_file(
    stack: ExitStack, contract: Contract, photos: Sequence[Path], options: InferOptions
) -> CocoResults | EmbeddingsFile | None:
    """Open the writer for `--coco` or `--npy FILE`, which put all photos in one file."""
    if options.coco:
        classes = ModelClasses(contract.labels, None, options.class_map or {})
        ids = coco_ids(photos, classes, options.annotations)
        return stack.enter_context(CocoResults(options.coco, ids))
    if options.npy and format_named(contract.result).npy_layout == "rows":
        return stack.enter_context(EmbeddingsFile(options.npy))
    return None


def _save_in_folders(folders: Sequence["OutputFolder"], photo: Path, result: object) -> str | None:
    """Save a photo's picture and array. If that fails, return the reason."""
    try:
        for folder in folders:
            folder.add(photo, result)
    except Refused as reason:
        return str(reason)
    return None
