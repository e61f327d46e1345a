"""Runs models and ensembles by their configs, as Triton does, but in the calling thread."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.runtime.operation import Host, Run, Tensors


class Runner:
    """Threads may share one. A bad request raises ValueError, and a failure RuntimeError."""

    def __init__(
        self, configs: Mapping[str, pb.ModelConfig], open_model: Callable[[str, Host], Run]
    ) -> None:
        self.configs = configs
        self.open_model = open_model
        self._numbers = itertools.count()
        # An instance serves one thread at a time, so each model has as many as have been needed.
        self._idle: dict[str, deque[Run]] = defaultdict(deque)

    def run(
        self, model: str, inputs: Mapping[str, np.ndarray], wanted: Collection[str] = ()
    ) -> Tensors:
        """Every output, unless some are named."""
        if model not in self.configs:
            raise RuntimeError(f"there is no model '{model}'")
        config = self.configs[model]
        wanted = wanted or [each.name for each in config.output]
        if config.HasField("ensemble_scheduling"):
            outputs = self._run_ensemble(config.ensemble_scheduling.step, inputs)
        else:
            outputs = self._run_model(model, config, inputs, wanted)
        return {name: outputs[name] for name in wanted}

    def _run_ensemble(
        self, steps: Sequence[pb.ModelEnsembling.Step], inputs: Mapping[str, np.ndarray]
    ) -> Tensors:
        wires = dict(inputs)
        for step in steps:
            # An optional input may be absent.
            given = {own: wires[wire] for own, wire in step.input_map.items() if wire in wires}
            outputs = self.run(step.model_name, given, list(step.output_map))
            wires |= {wire: outputs[own] for own, wire in step.output_map.items()}
        return wires

    def _run_model(
        self,
        model: str,
        config: pb.ModelConfig,
        inputs: Mapping[str, np.ndarray],
        wanted: Collection[str],
    ) -> Tensors:
        batch = (-1,) if config.max_batch_size else ()
        given = dict(inputs)
        for each in config.input:
            if each.HasField("reshape"):
                # The only reshape that is generated drops a batch of one.
                given[each.name] = given[each.name][0]
        try:
            instance = self._idle[model].pop()
        except IndexError:
            instance = self.open_model(model, Host(next(self._numbers), self.run))
        try:
            outputs = instance(given, wanted)
        finally:
            self._idle[model].append(instance)
        for each in config.output:
            if each.HasField("reshape") and each.name in outputs:
                outputs[each.name] = np.reshape(outputs[each.name], (*batch, *each.dims))
        return outputs
