"""The Python engine. Its code is in runtime/pixels."""

from dataclasses import replace
from importlib.resources import files

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.engines.engine import Executed, Reader
from preproc_gen.build.engines.python.settings import settings_of
from preproc_gen.build.step import Step, by_name, python_step
from preproc_gen.protocol import configs, tensors
from preproc_gen.runtime.pixels.preprocess import Preprocess
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec


class PythonEngine:
    def describe(self, spec: Spec) -> str:
        return "the Python engine"

    def hints(self, spec: Spec) -> list[str]:
        return []

    def loads_in(self, spec: Spec, tag: str) -> bool:
        return True

    def serving(self, spec: Spec) -> dict[str, object]:
        return spec.serving.where_open(dynamic_batching=False, guard=False)

    def lacks(self, spec: Spec) -> str | None:
        return None

    def step(self, spec: Spec) -> Step:
        serving, outputs = spec.serving, signatures.preprocess_outputs(spec)
        step = python_step(
            tensors.preprocess_model(spec.stem),
            Preprocess(settings_of(spec)),
            by_name(signatures.preprocess_inputs(spec)),
            by_name(
                [*outputs, signatures.uint8_canvas(spec)] if spec.normalizes_later else outputs
            ),
            1 if -1 in spec.extent and not serving.dynamic_batching else serving.max_batch_size,
            serving.instances,
        )
        if serving.dynamic_batching:
            step.config.input[0].allow_ragged_batch = True
            configs.merge_requests(step.config, serving.queue_delay_microseconds)
        return replace(step, output_tensors=by_name(signatures.engine_outputs(spec)))

    def requirements(self) -> list[str]:
        return (files("model_repo_templates") / "requirements.txt").read_text("utf-8").splitlines()

    def executed_here(self, spec: Spec) -> Executed:
        return Executed("the Python engine in this process", "cpu", None, None)

    def cpu_twin(self, path: str, data: bytes) -> bytes:
        return data

    def known_faults(self, spec: Spec, read: Reader) -> list[str]:
        return []

    def warnings(self, config: pb.ModelConfig) -> list[str]:
        return []

    def versions(self, spec: Spec) -> dict[str, str]:
        return {}
