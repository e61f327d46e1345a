"""One vector of features for each image."""

from collections.abc import Mapping

import numpy as np

from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.job import Job
from preproc_gen.models.result_kinds.kind import Agreement, AnswerKind
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.operation import Tensors
from preproc_gen.spec.network import Network


class Vectors(AnswerKind[np.ndarray]):
    name = "vectors"
    saves = "rows"
    in_regions = True

    def outputs(self, network: Network) -> list[Signature]:
        return [Signature(tensors.VECTOR, "float32", (-1,))]

    def agreement(
        self, expected: Tensors, actual: Tensors, floor: float, leeway: float
    ) -> Agreement:
        return Agreement.of(expected[tensors.VECTOR], actual[tensors.VECTOR], leeway)

    def job(self, served: ServedPipeline, options: Mapping[str, float | None]) -> Job[np.ndarray]:
        return served.embedding(bool(options.get("normalize")))

    def as_json(self, result: np.ndarray) -> dict[str, object]:
        return {"vector": result.tolist()}

    def as_text(self, result: np.ndarray) -> list[str]:
        return [f"{len(result)} values, of length {np.linalg.norm(result):.3g}"]

    def array(self, result: np.ndarray) -> np.ndarray:
        return result
