"""One vector of features for each image."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from model_repo_templates.postprocess.decoding.decoder import Tensors
from preproc_gen import tensors
from preproc_gen.answers.head import Agreement, Head
from preproc_gen.client import Client
from preproc_gen.spec.model import Network
from preproc_gen.tensors import Signature


class Vectors(Head):
    name = "vectors"
    saves = "rows"

    def outputs(self, network: Network) -> list[Signature]:
        return [Signature(tensors.VECTOR, "float32", (-1,))]

    def agreement(
        self, expected: Tensors, actual: Tensors, floor: float, leeway: float
    ) -> Agreement:
        return Agreement.of(expected[tensors.VECTOR], actual[tensors.VECTOR], leeway)

    def results(
        self, client: Client, files: Sequence[Path], options: Mapping[str, Any]
    ) -> Iterator:
        return client.iter_embed(files, normalize=options.get("normalize", False))

    def as_json(self, result: np.ndarray) -> dict[str, Any]:
        return {"vector": result.tolist()}

    def as_text(self, result: np.ndarray) -> list[str]:
        return [f"{len(result)} values, of length {np.linalg.norm(result):.3g}"]

    def array(self, result: np.ndarray) -> np.ndarray:
        return result
