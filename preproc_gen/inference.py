"""A whole run of `infer`: each photo's result, to every place that was asked for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from preproc_gen.client import Client, ImageError
from preproc_gen.client.client import pipeline_of
from preproc_gen.client.contract import Contract
from preproc_gen.client.uploads import Uploader
from preproc_gen.errors import InputError
from preproc_gen.headers import Refused
from preproc_gen.heads.head import Head
from preproc_gen.heads.registry import head_named
from preproc_gen.output import arrays, coco, lines

Writer = Callable[[Path, Any], None]


@dataclass(frozen=True)
class Wishes:
    """Named as the command's flags."""

    score_threshold: float | None
    iou_threshold: float | None
    as_json: bool
    draw: Path | None
    font: Path | None
    coco: Path | None
    annotations: Path | None
    npy: Path | None
    normalize: bool

    def check(self, head: Head, contract: Contract) -> None:
        flags = {
            "--draw": (self.draw, head.draws),
            "--coco": (self.coco, head.locates),
            "--score-threshold": (self.score_threshold, head.locates),
            "--iou-threshold": (self.iou_threshold, head.locates),
            "--npy": (self.npy, head.saves),
            "--normalize": (self.normalize or None, head.saves == "rows"),
        }
        for flag, (value, applies) in flags.items():
            if value is not None and not applies:
                raise InputError(
                    f"{flag} does not apply to '{contract.name}', which has no detector and "
                    f"returns {contract.result}. Generate it with another --model or --decoder."
                    if not head.locates
                    else f"{flag} does not apply to a detector. Leave it out."
                )


def infer(
    client: Client, files: Sequence[Path], wishes: Wishes
) -> Iterator[tuple[str, str | None]]:
    """Each file's line and, if it failed, why."""
    contract = pipeline_of(client).contract
    head = head_named(contract.result)
    wishes.check(head, contract)
    threshold, shown_from = wishes.score_threshold, None
    if wishes.coco and threshold is None:
        (shown_from,) = contract.options["score_threshold"].default
        threshold = min(shown_from, coco.SCORE_THRESHOLD)
    thresholds = {"score_threshold": threshold, "iou_threshold": wishes.iou_threshold}
    options = thresholds if head.locates else {"normalize": wishes.normalize}
    with ExitStack() as stack:
        writers = list(_writers(stack, head, contract, files, wishes))
        results_file = None
        if wishes.coco:
            results_file = coco.CocoResults(wishes.coco, files, contract.labels, wishes.annotations)
            stack.enter_context(results_file)
        for file, result in zip(files, head.results(client, files, options), strict=True):
            try:
                if isinstance(result, ImageError):
                    raise Refused(result.reason)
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
