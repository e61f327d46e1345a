"""This module runs a real model.dali under Triton's Python backend.

It stands in for NVIDIA's DALI backend. `config_rules` checks the config when the model loads, and
this module fails the requests that NVIDIA's backend is known to fail or corrupt.
"""

import json
import os
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from preproc_gen.build.engines.dali import serialized
from preproc_gen.protocol.tensors import DALI_PARAMETER, NO_DRIVER_VARIABLE
from preproc_gen.runtime.outcomes import Outcomes
from preproc_gen.serving.server.backends.dali import config_rules


def _read_model(config: config_rules.Config) -> bytes:
    """Return the serialized pipeline, from model.dali or from a dali.py script."""
    folder = Path(pb_utils.get_model_dir())
    path = folder / (config.get("default_model_filename") or "model.dali")
    if not path.exists() and (folder / "dali.py").exists():
        path = folder / "dali.py"
    if path.suffix != ".py":
        return path.read_bytes()
    from preproc_gen.build.engines.dali.runner import serialize_script

    return serialize_script(path)


class TritonPythonModel:
    """Serves one instance of a model whose backend is "dali"."""

    @staticmethod
    def auto_complete_config(draft: Any) -> Any:
        """Fill in what the model's config leaves out."""
        config_file = Path(pb_utils.get_model_dir()).parent / "config.pbtxt"
        text = config_file.read_text("utf-8") if config_file.exists() else ""
        # Triton returns its own dictionary, so changes to it reach the draft.
        config = draft.as_dict()
        config_rules.complete(config, text, _read_model(config))
        return draft

    def initialize(self, args: dict[str, str]) -> None:
        """Check the config, and build the pipeline."""
        self._outcomes = Outcomes(args["model_name"])
        # Importing DALI is slow, and auto-completion, which has its own process, does not need it.
        from preproc_gen.build.engines.dali.runner import DALI_VERSION, Runner

        config = json.loads(args["model_config"])
        model = _read_model(config)
        config_rules.check(config, model)
        if config.get("model_warmup") and os.environ.get(NO_DRIVER_VARIABLE):
            raise ValueError(
                "without an NVIDIA driver, NVIDIA's backend fails a warm-up; remove model_warmup"
            )
        if serialized.uses_gpu(model):
            raise ValueError("the pipeline has GPU operators; serve it with `docker compose up`")
        if config_rules.parameter(config, DALI_PARAMETER, "").startswith("1."):
            # DALI 2.0 renamed some operators of a graph that was written for an older container.
            model = serialized.for_dali(model, DALI_VERSION)
        self._output_names = [output["name"] for output in config["output"]]
        self._split_outputs = config_rules.split_outputs(config)
        self._merges_requests = config["max_batch_size"] > 0
        pipeline = serialized.parse(model)
        threads = int(config_rules.parameter(config, "num_threads", "-1"))
        if threads <= 0:
            threads = max(pipeline.threads, 1)
        self._runner = Runner(model, config["max_batch_size"] or pipeline.batch_size, threads)

    def execute(self, requests: list[Any]) -> list[Any]:
        """Return a response for each request. One bad request fails its whole batch."""
        batches = [requests] if self._merges_requests else [[request] for request in requests]
        responses = []
        for batch in batches:
            try:
                responses += self._run_batch(batch)
            except (RuntimeError, ValueError, TypeError) as problem:
                # NVIDIA's backend uses this code too. Over HTTP it becomes status 400.
                code = pb_utils.TritonError.UNKNOWN
                responses += [self._outcomes.failure(f"DALI error: {problem}", code) for _ in batch]
        return responses

    def _run_batch(self, requests: list[Any]) -> list[Any]:
        if len(requests) > 1 and os.environ.get(NO_DRIVER_VARIABLE):
            raise ValueError(
                "without an NVIDIA driver, NVIDIA's backend fails a batch merged from several "
                "requests; set dynamic_batching { preferred_batch_size: [1] }"
            )
        inputs: dict[str, list[np.ndarray]] = {}
        # The samples of request i lie between boundaries[i] and boundaries[i + 1].
        boundaries = [0]
        for request in requests:
            if len(request.requested_output_names()) != len(self._output_names):
                raise ValueError(
                    f"a request must ask for every output: {', '.join(self._output_names)}"
                )
            for tensor in request.inputs():
                inputs.setdefault(tensor.name(), []).extend(tensor.as_numpy())
            first_input = next(iter(inputs.values()))
            boundaries.append(len(first_input))
        outputs = dict(zip(self._output_names, self._runner.views(inputs), strict=True))
        return [
            pb_utils.InferenceResponse(
                [self._output_tensor(name, samples[start:end]) for name, samples in outputs.items()]
            )
            for start, end in pairwise(boundaries)
        ]

    def _output_tensor(self, name: str, samples: list[np.ndarray]) -> Any:
        """Stack one request's samples of an output into a tensor."""
        if name in self._split_outputs:
            samples = [frame for sample in samples for frame in sample]
        if len({sample.shape for sample in samples}) > 1:
            raise ValueError(
                f"the samples of '{name}' differ in shape within one request, which NVIDIA's "
                "backend silently corrupts; send one image in each request"
            )
        # A single sample needs only a batch axis, which saves a copy.
        return pb_utils.Tensor(name, samples[0][None] if len(samples) == 1 else np.stack(samples))
