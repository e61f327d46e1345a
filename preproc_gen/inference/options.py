"""This module holds the options of `infer`, and checks that they fit the pipeline."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from preproc_gen.checks.evaluate.truncation import is_truncated
from preproc_gen.inference.formats import DetectionsFormat, ResultFormat, format_named
from preproc_gen.protocol.contract import Contract
from preproc_gen.protocol.errors import InputError
from preproc_gen.spec.files import real_path


@dataclass(frozen=True)
class InferOptions:
    """Holds the flags of `infer`. Each field has its flag's name, and `as_json` is `--json`."""

    score_threshold: float | None = None
    iou_threshold: float | None = None
    as_json: bool = False
    draw: Path | None = None
    font: Path | None = None
    coco: Path | None = None
    annotations: Path | None = None
    class_map: dict[str, str] | None = None
    npy: Path | None = None
    normalize: bool = False
    stride: int = 1
    output: Path | None = None
    resume: bool = False

    def check(self, contract: Contract) -> None:
        """Refuse flags that do not apply to this pipeline, or that contradict one another."""
        result_format = format_named(contract.result)
        is_detector = isinstance(result_format, DetectionsFormat)
        is_embedding = result_format.npy_layout == "rows"
        # For each flag: whether it was given, whether it applies, and what it is for.
        flags = {
            "--draw": (self.draw, result_format.can_draw, "boxes, text, keypoints or maps"),
            "--coco": (self.coco, is_detector, "a detector"),
            "--score-threshold": (self.score_threshold is not None, is_detector, "a detector"),
            "--iou-threshold": (self.iou_threshold is not None, is_detector, "a detector"),
            "--npy": (self.npy, result_format.npy_layout, "embeddings or maps"),
            "--normalize": (self.normalize, is_embedding, "embeddings"),
        }
        for flag, (is_given, applies, purpose) in flags.items():
            if is_given and not applies:
                raise InputError(
                    f"{flag} does not apply to '{contract.name}', which returns "
                    f"{contract.result}. It is for {purpose}. Leave it out, or generate the "
                    "pipeline with another --model or --decoder."
                )
        if self.resume and (self.coco or (self.npy and is_embedding)):
            raise InputError(
                f"--resume cannot continue {self.coco or self.npy}, which is written in one run. "
                f"Leave out --resume or {'--coco' if self.coco else '--npy'}."
            )
        for flag, path in (("--annotations", self.annotations), ("--output", self.output)):
            if self.coco and path and real_path(path) == real_path(self.coco):
                raise InputError(
                    f"--coco {self.coco} would replace the file of {flag}. Choose another name."
                )

    def request_options(self) -> dict[str, Any]:
        """Return the options that the SDK sends with each request, or applies to its result."""
        if self.normalize:
            # This flag is for embeddings, which have no thresholds.
            return {"normalize": True}
        thresholds = {"score_threshold": self.score_threshold, "iou_threshold": self.iou_threshold}
        return {name: value for name, value in thresholds.items() if value is not None}

    def record_attributes(self, result_format: ResultFormat, result: object) -> dict[str, Any]:
        """Return the attributes of a `Record` that show this result in the requested form."""
        truncated = is_truncated(result)
        if self.as_json or self.output:
            return {"fields": result_format.as_json(result), "truncated": truncated}
        return {"summary": result_format.summary(result), "truncated": truncated}
