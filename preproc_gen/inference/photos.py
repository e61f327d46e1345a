"""Each photo's result, to every place that was asked for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from preproc_gen.answers.head import Head
from preproc_gen.answers.registry import head_named
from preproc_gen.client import Client, ImageError
from preproc_gen.client.client import pipeline_of
from preproc_gen.client.contract import Contract
from preproc_gen.client.uploads import Uploader
from preproc_gen.errors import InputError, ServerError
from preproc_gen.evaluate.dataset import ModelClasses
from preproc_gen.files import real_path
from preproc_gen.headers import Refused
from preproc_gen.inference.coco_ids import coco_ids
from preproc_gen.inference.options import Wishes
from preproc_gen.output import arrays, coco, lines

Writer = Callable[[Path, Any], None]


def infer(
    client: Client, files: Sequence[Path], wishes: Wishes
) -> Iterator[tuple[str, str | None]]:
    """Each file's line and, if it failed, why."""
    contract = pipeline_of(client).contract
    head = head_named(contract.result)
    wishes.check(head, contract)
    if wishes.draw and (
        contract.input not in ("encoded", "raw")
        or contract.input_dtype != "uint8"
        or contract.channels != 3
    ):
        raise InputError(f"--draw needs photos of 8 bits, and '{contract.name}' takes others.")
    threshold, shown_from = wishes.score_threshold, None
    if wishes.coco and threshold is None:
        (shown_from,) = contract.options["score_threshold"].default
        threshold = min(shown_from, coco.SCORE_THRESHOLD)
    options = wishes.options(head, threshold)
    with ExitStack() as stack:
        writers = list(_writers(stack, head, contract, files, wishes))
        results_file = None
        if wishes.coco:
            if wishes.annotations and real_path(wishes.annotations) == real_path(wishes.coco):
                raise InputError(
                    f"--coco {wishes.coco} would replace the annotations. Choose another name."
                )
            classes = ModelClasses(contract.labels, None, wishes.class_map)
            results_file = coco.CocoResults(
                wishes.coco, coco_ids(files, classes, wishes.annotations)
            )
            stack.enter_context(results_file)
        for file, result in zip(files, head.results(client, files, options), strict=True):
            try:
                if isinstance(result, ImageError):
                    raise Refused(result.reason)
                if (results_file or wishes.npy) and pipeline_of(client).contract != contract:
                    raise ServerError(
                        f"'{contract.name}' has changed, and one file must not mix two "
                        "versions. Run the command again."
                    )
                if results_file:
                    results_file.add(file, result)
                shown = result if shown_from is None else head.above(result, shown_from)
                for write in writers:
                    write(file, shown)
            except Refused as reason:
                yield lines.failure(file, str(reason), wishes.as_json), f"{file}: {reason}"
            else:
                if wishes.as_json:
                    yield lines.as_json(file, head.as_json(shown)), None
                else:
                    yield lines.as_text(file, head.as_text(shown)), None


def _writers(
    stack: ExitStack, head: Head, contract: Contract, files: Sequence[Path], wishes: Wishes
) -> Iterator[Writer]:
    if wishes.draw:
        from preproc_gen.output.pictures import Pictures

        yield Pictures(wishes.draw, files, Uploader(contract.limits), head.draw, wishes.font).add
    if wishes.npy:
        rows = head.saves == "rows"
        saved = (
            stack.enter_context(arrays.Rows(wishes.npy)) if rows else arrays.Each(wishes.npy, files)
        )
        yield lambda file, result: saved.add(file, head.array(result))
