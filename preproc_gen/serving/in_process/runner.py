"""This module runs models and ensembles by their configs, like Triton but in one process."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.runtime.operation import Host, Run, Tensors


class Runner:
    """Runs a pipeline's models. Threads may share a runner.

    A bad request raises ValueError, and a failure raises RuntimeError.
    """

    def __init__(
        self,
        configs: Mapping[str, pb.ModelConfig],
        open_model: Callable[[str, Host], Run],
        unload_models: Callable[[], None] | None = None,
    ) -> None:
        self.configs = configs
        self._open_model = open_model
        self._unload_models = unload_models
        self._instance_numbers = itertools.count()
        # An instance serves one thread at a time. A thread that finds none free opens another.
        self._free_instances: dict[str, deque[Run]] = defaultdict(deque)

    def without_instances(self) -> "Runner":
        """Return a runner of the same models that has not opened any of them yet."""
        return Runner(self.configs, self._open_model, self._unload_models)

    def close(self) -> None:
        """Drop every instance and every loaded model, so that their memory is freed."""
        self._free_instances.clear()
        if self._unload_models:
            self._unload_models()

    def run(
        self, model: str, inputs: Mapping[str, np.ndarray], wanted: Collection[str] = ()
    ) -> Tensors:
        """Run a model, and return the `wanted` outputs or, if none is named, all of them."""
        if model not in self.configs:
            raise RuntimeError(f"there is no model '{model}'")
        config = self.configs[model]
        wanted = wanted or [output.name for output in config.output]
        if config.HasField("ensemble_scheduling"):
            outputs = self._run_ensemble(config.ensemble_scheduling.step, inputs)
        else:
            outputs = self._run_model(model, config, inputs, wanted)
        return {name: outputs[name] for name in wanted}

    def _run_ensemble(
        self, steps: Sequence[pb.ModelEnsembling.Step], inputs: Mapping[str, np.ndarray]
    ) -> Tensors:
        """Run the steps in order, and return every tensor by the ensemble's name for it."""
        ensemble_tensors = dict(inputs)
        for step in steps:
            # An optional input may be absent.
            step_inputs = {
                name: ensemble_tensors[ensemble_name]
                for name, ensemble_name in step.input_map.items()
                if ensemble_name in ensemble_tensors
            }
            outputs = self.run(step.model_name, step_inputs, list(step.output_map))
            for name, ensemble_name in step.output_map.items():
                ensemble_tensors[ensemble_name] = outputs[name]
        return ensemble_tensors

    def _run_model(
        self,
        model: str,
        config: pb.ModelConfig,
        inputs: Mapping[str, np.ndarray],
        wanted: Collection[str],
    ) -> Tensors:
        """Run one model on a free instance, and apply its config's reshapes as Triton does."""
        batch_dims = (-1,) if config.max_batch_size else ()
        model_inputs = dict(inputs)
        for tensor in config.input:
            if tensor.HasField("reshape"):
                # `generate` reshapes an input only to drop a batch axis of length 1.
                model_inputs[tensor.name] = model_inputs[tensor.name][0]
        try:
            instance = self._free_instances[model].pop()
        except IndexError:
            instance = self._open_model(model, Host(next(self._instance_numbers), self.run))
        try:
            outputs = instance(model_inputs, wanted)
        finally:
            self._free_instances[model].append(instance)
        for tensor in config.output:
            if tensor.HasField("reshape") and tensor.name in outputs:
                outputs[tensor.name] = np.reshape(outputs[tensor.name], (*batch_dims, *tensor.dims))
        return outputs
