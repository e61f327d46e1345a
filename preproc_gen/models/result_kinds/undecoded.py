"""The answers that no decoder makes: a network's own outputs, and the preprocessed pixels."""

from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np

from preproc_gen.client import Preprocessed
from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.job import Job
from preproc_gen.models.result_kinds.kind import AnswerKind
from preproc_gen.protocol.results import NOT_FINITE
from preproc_gen.runtime.headers import Refused
from preproc_gen.runtime.operation import Tensors


class Outputs(AnswerKind[Tensors]):
    name = "outputs"

    def job(self, served: ServedPipeline, options: Mapping[str, float | None]) -> Job[Tensors]:
        return replace(served.outputs({}), result=_all_finite)

    def as_json(self, result: Tensors) -> dict[str, object]:
        return {"outputs": {name: _plain(values) for name, values in result.items()}}

    def as_text(self, result: Tensors) -> list[str]:
        return [f"{name} {list(values.shape)}" for name, values in result.items()]


def _all_finite(outputs: Tensors, options: Tensors) -> Tensors:
    if not all(each.dtype.kind != "f" or np.isfinite(each).all() for each in outputs.values()):
        raise Refused(NOT_FINITE)
    return outputs


def _plain(values: np.ndarray) -> object:
    return (np.char.decode(values.astype(bytes)) if values.dtype == object else values).tolist()


class Pixels(AnswerKind[Preprocessed]):
    name = "pixels"

    def job(self, served: ServedPipeline, options: Mapping[str, float | None]) -> Job[Preprocessed]:
        return served.preprocessing({})

    def as_json(self, result: Preprocessed) -> dict[str, object]:
        return {"shape": result.pixels.shape, "geometry": asdict(result.geometry)}

    def as_text(self, result: Preprocessed) -> list[str]:
        return [f"pixels {list(result.pixels.shape)}"]
