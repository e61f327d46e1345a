"""Hands a request's threshold on to a fused network, whose inputs cannot be optional."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from .operation import Host, Operation, Run, Tensors


@dataclass(frozen=True)
class WithThreshold:
    operation: Operation
    default: float

    def open(self, host: Host) -> Run:
        inner = self.operation.open(host)

        def run(inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
            others = dict(inputs)
            threshold = others.pop("score_threshold", None)
            outputs = inner(others, [name for name in wanted if name != "cut_threshold"])
            if threshold is None:
                threshold = np.full((len(inputs["image"]), 1), self.default, np.float32)
            return outputs | {"cut_threshold": threshold}

        return run
