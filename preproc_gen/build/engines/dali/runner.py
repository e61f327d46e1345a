"""Running a model.dali in this process, the way Triton's backend does."""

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
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    # It fails when the driver sees no device.
    return driver.cuInit(0) == 0


def serialize_script(path: Path) -> bytes:
    """The pipeline that a hand-written dali.py marks with @autoserialize."""
    for value in runpy.run_path(str(path)).values():
        if getattr(value, "_is_autoserialize", False):
            # The backend, too, overrides the device that a script names.
            return value(device_id=None).serialize()
    raise RuntimeError(f"{path.name} has no pipeline marked with @autoserialize")


class Runner:
    """Raises RuntimeError with DALI's message, and stays usable afterwards."""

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
        self._pipeline = self._built()

    def _built(self) -> Any:
        pipeline = Pipeline.deserialize(self._model, **self._options)
        pipeline.build()
        return pipeline

    def run_in_place(self, inputs: Mapping[str, Sequence[np.ndarray]]) -> Sequence[Any]:
        """DALI's own output batches, on their device and valid until the next run."""
        try:
            for name, samples in inputs.items():
                self._pipeline.feed_input(name, list(samples))
            return self._pipeline.run()
        except RuntimeError:
            # An error leaves a DALI pipeline unusable.
            self._pipeline = self._built()
            raise

    def views(self, inputs: Mapping[str, Sequence[np.ndarray]]) -> list[list[np.ndarray]]:
        """Each output's samples, valid until the next run."""
        batches = [batch.as_cpu() for batch in self.run_in_place(inputs)]
        return [[np.asarray(sample) for sample in batch] for batch in batches]

    def run(self, inputs: Mapping[str, Sequence[np.ndarray]]) -> list[list[np.ndarray]]:
        return [[sample.copy() for sample in batch] for batch in self.views(inputs)]
