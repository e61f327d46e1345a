"""Photos and videos through a pipeline, to the terminal or to a file."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import lru_cache
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from preproc_gen.client import Client
from preproc_gen.client.client import pipeline_of
from preproc_gen.client.folders import find_images
from preproc_gen.client.uploads import Uploader
from preproc_gen.inference.options import InferOptions
from preproc_gen.inference.photos import infer
from preproc_gen.inference.results_file import ResultsFile, stamp_of
from preproc_gen.inference.videos import infer_video


def run_all(
    client: Client,
    photos: Sequence[str],
    videos: Sequence[str],
    asked: InferOptions,
    timeout: float,
) -> tuple[int, list[str]]:
    """How many images and frames there were, and why some failed."""
    files: Sequence[Path] = find_images(
        photos, Uploader.of(pipeline_of(client).contract).takes_arrays
    )
    options = [asked.score_threshold, asked.iou_threshold, asked.normalize]
    stamp = lru_cache(1)(lambda served: stamp_of(served, options))
    count, failures, output = 0, [], None
    with ExitStack() as stack:
        if asked.output:
            output = ResultsFile(asked.output, stamp(pipeline_of(client)), asked.resume)
            files = stack.enter_context(output).remaining(files)
            count = len(output.done)
            failures = [f"{file}: {why}" for file, why in output.done.items() if why]
        runs = [infer(client, files, asked)] if files else []
        runs += [infer_video(client, each, asked, asked.stride, timeout) for each in videos]
        for line, failure in chain(*(stack.enter_context(closing(run)) for run in runs)):
            if output:
                output.add(line, stamp(pipeline_of(client)))
            else:
                # Through tqdm, so that lines and the progress bar do not overwrite each other.
                tqdm.write(line)
                sys.stdout.flush()
            count += 1
            failures += [failure] if failure else []
    return count, failures
