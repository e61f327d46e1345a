"""This module identifies the pipeline and the input file that produced a result."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from preproc_gen.build.repository.manifest import find_manifest, sha256
from preproc_gen.client.core import ServedPipeline
from preproc_gen.inference.options import InferOptions

# These stand in for the checksum of a file that has none.
UNREADABLE = "unreadable"
CHANGED_DURING_RUN = "changed"


def _digest(content: object, length: int) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:length]


def edited_files(repository: Path, served: ServedPipeline) -> dict[str, str | None]:
    """Return the hashes of the pipeline's files that were changed after it was generated."""
    manifest = find_manifest(repository, served.name)
    return {name: sha256(repository / name) for name in manifest.edited(repository)}


def pipeline_stamp(
    served: ServedPipeline, options: InferOptions, edits: Mapping[str, str | None]
) -> str:
    """Return the stamp: a short text that identifies everything that affects the results.

    Its form is NAME@FIRST.SECOND, where FIRST and SECOND are hashes. Earlier releases wrote only
    NAME@FIRST, so the way that FIRST is computed must never change, or their files could not be
    resumed. `edits` is the result of `edited_files`.
    """
    contract = served.contract
    request = [options.score_threshold, options.iou_threshold, options.normalize]
    first = _digest([contract.fingerprint, request], 12)
    labels = [contract.labels, *(stage.labels for stage in contract.stages)]
    second = _digest([labels, options.stride, edits], 6)
    return f"{contract.name}@{first}.{second}"


def is_same_pipeline(stored_stamp: str, stamp: str) -> bool:
    """Return whether a stamp from a file, which any release may have written, matches `stamp`."""
    short_stamp_of_earlier_releases = stamp.rpartition(".")[0]
    return stored_stamp in (stamp, short_stamp_of_earlier_releases)


def file_checksum(path: Path) -> str:
    """Return the start of a file's SHA-256, or UNREADABLE."""
    try:
        digest = sha256(path)
    except (OSError, ValueError):
        digest = None
    return f"sha256:{digest[:16]}" if digest else UNREADABLE


def changed_since(path: Path, time_ns: int) -> bool:
    """Return whether a file, or the link to it, was written or moved after the given time."""
    try:
        # Unlike the modification time, the status change time also moves with `mv` and `cp -p`.
        return max(os.stat(path).st_ctime_ns, os.lstat(path).st_ctime_ns) > time_ns  # noqa: PTH116
    except (OSError, ValueError):
        return False
