"""This module presents the Python engine through the `Engine` protocol."""

from dataclasses import replace
from importlib.resources import files

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.engines.engine import Executed, ReadFile
from preproc_gen.build.engines.python.settings import settings_of
from preproc_gen.build.step import Step, by_name, python_step
from preproc_gen.protocol import configs, tensors
from preproc_gen.runtime.pixels.preprocess import Preprocess
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec


class PythonEngine:
    """Builds preprocessing as a Python-backend model, which can follow every spec on a CPU."""

    def describe(self, spec: Spec) -> str:
        """Return the engine's name for messages."""
        return "the Python engine"

    def hints(self, spec: Spec) -> list[str]:
        """Return no hints, since no other engine is faster on a CPU."""
        return []

    def loads_in(self, spec: Spec, tag: str) -> bool:
        """Return True, since the model does not depend on the container's version."""
        return True

    def serving(self, spec: Spec) -> dict[str, object]:
        """Return the serving defaults. The engine checks each request itself, so needs no guard."""
        return spec.serving.only_unset(dynamic_batching=False, guard=False)

    def unsupported_reason(self, spec: Spec) -> str | None:
        """Return None, since this engine has every feature."""
        return None

    def step(self, spec: Spec) -> Step:
        """Return the model NAME_preprocess."""
        serving, outputs = spec.serving, signatures.preprocess_outputs(spec)
        if spec.normalizes_later:
            outputs.append(signatures.uint8_canvas(spec))
        # Outputs of different sizes cannot share a response, so a request then holds one image.
        # Dynamic batching may still merge requests, because each gets its own response.
        takes_one_image = -1 in spec.extent and not serving.dynamic_batching
        step = python_step(
            tensors.preprocess_model(spec.stem),
            Preprocess(settings_of(spec)),
            by_name(signatures.preprocess_inputs(spec)),
            by_name(outputs),
            1 if takes_one_image else serving.max_batch_size,
            serving.instances,
        )
        if serving.dynamic_batching:
            step.config.input[0].allow_ragged_batch = True
            configs.enable_dynamic_batching(step.config, serving.queue_delay_microseconds)
        # The config may declare both `pixels` and the uint8 canvas. The next step gets only one.
        return replace(step, output_tensors=by_name(signatures.engine_outputs(spec)))

    def requirements(self) -> list[str]:
        """Return the pinned image libraries, which NVIDIA's stock image lacks."""
        return (files("model_repo_templates") / "requirements.txt").read_text("utf-8").splitlines()

    def executed_here(self, spec: Spec) -> Executed:
        """Describe a run of this engine in the current process."""
        return Executed("the Python engine in this process", "cpu", None, None)

    def cpu_twin(self, path: str, data: bytes) -> bytes:
        """Return the file unchanged, since nothing in it needs a GPU."""
        return data

    def known_faults(self, spec: Spec, read: ReadFile) -> list[str]:
        """Return no faults, since none is known in models from earlier releases."""
        return []

    def warnings(self, config: pb.ModelConfig) -> list[str]:
        """Return no warnings, since every config of this engine serves on any host."""
        return []

    def versions(self, spec: Spec) -> dict[str, str]:
        """Return no versions, since the requirements file already pins them."""
        return {}
