"""Runs a real model.dali under Triton's Python backend, as strictly as NVIDIA's backend."""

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
    folder = Path(pb_utils.get_model_dir())
    path = folder / (config.get("default_model_filename") or "model.dali")
    if not path.exists() and (folder / "dali.py").exists():
        path = folder / "dali.py"
    if path.suffix != ".py":
        return path.read_bytes()
    from preproc_gen.build.engines.dali.runner import serialize_script

    return serialize_script(path)


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(draft: Any) -> Any:
        config_file = Path(pb_utils.get_model_dir()).parent / "config.pbtxt"
        text = config_file.read_text("utf-8") if config_file.exists() else ""
        config_rules.complete(draft.as_dict(), text, _read_model(draft.as_dict()))
        return draft

    def initialize(self, args: dict[str, str]) -> None:
        self._outcomes = Outcomes(args["model_name"])
        # Imported here, because auto-completion runs in a process of its own and needs no DALI.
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
            model = serialized.for_dali(model, DALI_VERSION)
        self._outputs = [output["name"] for output in config["output"]]
        self._split = config_rules.split_outputs(config)
        self._batched = config["max_batch_size"] > 0
        stored = serialized.parse(model)
        threads = int(config_rules.parameter(config, "num_threads", "-1"))
        self._runner = Runner(
            model,
            config["max_batch_size"] or stored.batch_size,
            threads if threads > 0 else max(stored.threads, 1),
        )

    def execute(self, requests: list[Any]) -> list[Any]:
        batches = [requests] if self._batched else [[request] for request in requests]
        responses = []
        for batch in batches:
            try:
                responses += self._run(batch)
            except (RuntimeError, ValueError, TypeError) as problem:
                # As in NVIDIA's backend, one bad request fails its whole batch.
                # The code is that backend's too: over HTTP it is status 400.
                code = pb_utils.TritonError.UNKNOWN
                responses += [self._outcomes.failure(f"DALI error: {problem}", code) for _ in batch]
        return responses

    def _run(self, requests: list[Any]) -> list[Any]:
        if len(requests) > 1 and os.environ.get(NO_DRIVER_VARIABLE):
            raise ValueError(
                "without an NVIDIA driver, NVIDIA's backend fails a batch merged from several "
                "requests; set dynamic_batching { preferred_batch_size: [1] }"
            )
        inputs: dict[str, list[np.ndarray]] = {}
        ends = [0]
        for request in requests:
            if len(request.requested_output_names()) != len(self._outputs):
                raise ValueError(f"a request must ask for every output: {', '.join(self._outputs)}")
            for tensor in request.inputs():
                inputs.setdefault(tensor.name(), []).extend(tensor.as_numpy())
            ends.append(len(next(iter(inputs.values()))))
        outputs = dict(zip(self._outputs, self._runner.views(inputs), strict=True))
        return [
            pb_utils.InferenceResponse(
                [self._tensor(name, samples[start:end]) for name, samples in outputs.items()]
            )
            for start, end in pairwise(ends)
        ]

    def _tensor(self, name: str, samples: list[np.ndarray]) -> Any:
        if name in self._split:
            samples = [frame for sample in samples for frame in sample]
        if len({sample.shape for sample in samples}) > 1:
            raise ValueError(
                f"the samples of '{name}' differ in shape within one request, which NVIDIA's "
                "backend silently corrupts; send one image a request"
            )
        return pb_utils.Tensor(name, samples[0][None] if len(samples) == 1 else np.stack(samples))
