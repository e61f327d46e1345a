"""What `infer` was asked for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from preproc_gen.inference.formats import ResultFormat
from preproc_gen.protocol.contract import Contract
from preproc_gen.protocol.errors import InputError


@dataclass(frozen=True)
class InferOptions:
    """Named as the command's flags."""

    score_threshold: float | None
    iou_threshold: float | None
    as_json: bool
    draw: Path | None
    font: Path | None
    coco: Path | None
    annotations: Path | None
    class_map: dict[str, str]
    npy: Path | None
    normalize: bool
    stride: int
    output: Path | None
    resume: bool

    def check(self, kind: ResultFormat, contract: Contract) -> None:
        flags = {
            "--draw": (self.draw, kind.draws),
            "--coco": (self.coco, kind.locates),
            "--score-threshold": (self.score_threshold, kind.locates),
            "--iou-threshold": (self.iou_threshold, kind.locates),
            "--npy": (self.npy, kind.saves),
            "--normalize": (self.normalize or None, kind.saves == "rows"),
        }
        for flag, (value, applies) in flags.items():
            if value is not None and not applies:
                raise InputError(
                    f"{flag} does not apply to '{contract.name}', which has no detector and "
                    f"returns {contract.result}. Generate it with another --model or --decoder."
                    if not kind.locates
                    else f"{flag} does not apply to a detector. Leave it out."
                )

    def options(self, kind: ResultFormat, threshold: float | None = None) -> dict[str, Any]:
        """For the SDK's method."""
        if not kind.locates:
            return {"normalize": self.normalize}
        score = self.score_threshold if threshold is None else threshold
        return {"score_threshold": score, "iou_threshold": self.iou_threshold}
