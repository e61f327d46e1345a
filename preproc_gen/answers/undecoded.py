"""The answers that no decoder makes: a network's own outputs, and the preprocessed pixels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from model_repo_templates.postprocess.decoding.decoder import Tensors
from preproc_gen.answers.head import Head
from preproc_gen.client import Client, ImageError, Preprocessed
from preproc_gen.client.results import NOT_FINITE


class Outputs(Head):
    name = "outputs"

    def results(
        self, client: Client, files: Sequence[Path], options: Mapping[str, Any]
    ) -> Iterator:
        for index, outputs in enumerate(client.iter_outputs(files)):
            if not isinstance(outputs, ImageError) and not all(map(_is_finite, outputs.values())):
                yield ImageError(index, str(files[index]), NOT_FINITE)
            else:
                yield outputs

    def as_json(self, result: Tensors) -> dict[str, Any]:
        return {"outputs": {name: _plain(values) for name, values in result.items()}}

    def as_text(self, result: Tensors) -> list[str]:
        return [f"{name} {list(values.shape)}" for name, values in result.items()]


def _is_finite(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool(np.isfinite(values).all())


def _plain(values: np.ndarray) -> Any:
    return (np.char.decode(values.astype(bytes)) if values.dtype == object else values).tolist()


class Pixels(Head):
    name = "pixels"

    def results(
        self, client: Client, files: Sequence[Path], options: Mapping[str, Any]
    ) -> Iterator:
        return client.iter_preprocess(files)

    def as_json(self, result: Preprocessed) -> dict[str, Any]:
        return {"shape": result.pixels.shape, "geometry": asdict(result.geometry)}

    def as_text(self, result: Preprocessed) -> list[str]:
        return [f"pixels {list(result.pixels.shape)}"]
