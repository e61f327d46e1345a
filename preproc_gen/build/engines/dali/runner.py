"""This module runs a model.dali in this process, in the same way as Triton's DALI backend."""

import ctypes
import runpy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import nvidia.dali
from nvidia.dali import Pipeline

from preproc_gen.build.engines.dali import serialized

DALI_VERSION: str = nvidia.dali.__version__


def gpu_available() -> bool:
    """Return whether this machine has an NVIDIA driver that sees a GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) == 0


def serialize_script(path: Path) -> bytes:
    """Serialise the pipeline that a hand-written dali.py marks with @autoserialize."""
    for value in runpy.run_path(str(path)).values():
        if getattr(value, "_is_autoserialize", False):
            # The backend also overrides the device that a script names.
            return value(device_id=None).serialize()
    raise RuntimeError(f"{path.name} has no pipeline marked with @autoserialize")


class Runner:
    """Runs one graph. A failed run raises RuntimeError, and the runner stays usable."""

    def __init__(self, model: bytes, batch_size: int, threads: int) -> None:
        self._model = model
        self._options = {
            "batch_size": batch_size,
            "num_threads": threads,
            "device_id": 0 if serialized.uses_gpu(model) else None,
            "exec_pipelined": False,
            "exec_async": False,
            "exec_dynamic": False,
            "prefetch_queue_depth": 1,
        }
        self._pipeline = self._build_pipeline()

    def _build_pipeline(self) -> Any:
        pipeline = Pipeline.deserialize(self._model, **self._options)
        pipeline.build()
        return pipeline

    def run_in_place(self, inputs: Mapping[str, Sequence[np.ndarray]]) -> Sequence[Any]:
        """Run a batch, and return DALI's outputs on their device, valid until the next run."""
        try:
            for name, samples in inputs.items():
                self._pipeline.feed_input(name, list(samples))
            return self._pipeline.run()
        except RuntimeError:
            # An error leaves a DALI pipeline unusable.
            self._pipeline = self._build_pipeline()
            raise

    def views(self, inputs: Mapping[str, Sequence[np.ndarray]]) -> list[list[np.ndarray]]:
        """Run a batch, and return each output's samples as arrays, valid until the next run."""
        batches = [batch.as_cpu() for batch in self.run_in_place(inputs)]
        return [[np.asarray(sample) for sample in batch] for batch in batches]

    def run(self, inputs: Mapping[str, Sequence[np.ndarray]]) -> list[list[np.ndarray]]:
        """Run a batch, and return copies of each output's samples."""
        return [[sample.copy() for sample in batch] for batch in self.views(inputs)]
