"""Each photo's result, to every place that was asked for."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from preproc_gen.checks.evaluate.coco_format import SCORE_THRESHOLD
from preproc_gen.checks.evaluate.dataset import ModelClasses
from preproc_gen.client import Client, ImageError
from preproc_gen.client.client import pipeline_of, results_of
from preproc_gen.client.uploads import Uploader
from preproc_gen.inference.coco_ids import coco_ids
from preproc_gen.inference.formats import ResultFormat, as_json, kind_named
from preproc_gen.inference.options import InferOptions
from preproc_gen.inference.output import arrays, coco, lines
from preproc_gen.protocol.contract import Contract
from preproc_gen.protocol.errors import InputError, ServerError
from preproc_gen.runtime.refusals import Refused
from preproc_gen.spec.files import real_path

Writer = Callable[[Path, Any], None]


def infer(
    client: Client, files: Sequence[Path], asked: InferOptions
) -> Generator[tuple[str, str | None], None, None]:
    """Each file's line and, if it failed, why."""
    contract = pipeline_of(client).contract
    kind = kind_named(contract.result)
    asked.check(kind, contract)
    threshold, shown_from = asked.score_threshold, None
    if asked.coco and threshold is None:
        (shown_from,) = contract.options["score_threshold"].default
        threshold = min(shown_from, SCORE_THRESHOLD)
    results = results_of(client, partial(kind.job, options=asked.options(kind, threshold)), files)
    with ExitStack() as stack:
        writers = list(_writers(stack, kind, contract, files, asked))
        for_coco = _coco_file(stack, contract, files, asked)
        for file, result in zip(files, results, strict=True):
            try:
                if isinstance(result, ImageError):
                    raise Refused(result.reason)
                if (for_coco or asked.npy) and pipeline_of(client).contract != contract:
                    raise ServerError(
                        f"'{contract.name}' has changed, and one file must not mix two "
                        "versions. Run the command again."
                    )
                if for_coco:
                    for_coco.add(file, result)
                shown = result if shown_from is None else kind.above(result, shown_from)
                for write in writers:
                    write(file, shown)
            except Refused as reason:
                yield lines.failure(file, str(reason), asked.as_json), f"{file}: {reason}"
            else:
                if asked.as_json:
                    yield (
                        lines.as_json(file, as_json(kind, shown, pipeline_of(client).contract)),
                        None,
                    )
                else:
                    yield lines.as_text(file, kind.as_text(shown)), None


def _coco_file(
    stack: ExitStack, contract: Contract, files: Sequence[Path], asked: InferOptions
) -> coco.CocoResults | None:
    if not asked.coco:
        return None
    if asked.annotations and real_path(asked.annotations) == real_path(asked.coco):
        raise InputError(f"--coco {asked.coco} would replace the annotations. Choose another name.")
    ids = coco_ids(files, ModelClasses(contract.labels, None, asked.class_map), asked.annotations)
    return stack.enter_context(coco.CocoResults(asked.coco, ids))


def _writers(
    stack: ExitStack,
    kind: ResultFormat,
    contract: Contract,
    files: Sequence[Path],
    asked: InferOptions,
) -> Iterator[Writer]:
    if asked.draw:
        is_photo = (contract.input_dtype, contract.channels) == ("uint8", 3)
        if contract.input not in ("encoded", "raw") or not is_photo:
            raise InputError(f"--draw needs photos of 8 bits, and '{contract.name}' takes others.")

        from preproc_gen.inference.output.pictures import Pictures

        yield Pictures(asked.draw, files, Uploader(contract.limits), kind.draw, asked.font).add
    if asked.npy:
        rows = kind.saves == "rows"
        saved = (
            stack.enter_context(arrays.Rows(asked.npy)) if rows else arrays.Each(asked.npy, files)
        )
        yield lambda file, result: saved.add(file, kind.array(result))
