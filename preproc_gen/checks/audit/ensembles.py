"""This module finds the steps of an ensemble that preprocess its image, and runs only those.

A config alone cannot tell these steps, because a shape such as [-1, -1, -1] may be an image or a
detector's output. So one probe image is followed from step to step. The preprocessing ends at the
first step that takes an image and returns none, or that turns out to be a network.

A wire is the ensemble's name for a tensor that passes between steps.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from preproc_gen.checks.audit.model_configs import (
    ImageInput,
    backend_of,
    may_hold_pixels,
    refuse_other_inputs,
)
from preproc_gen.checks.audit.subject import (
    NotAPreprocessor,
    ServedStep,
    Size,
    Subject,
    as_png,
    image_layouts,
)
from preproc_gen.checks.audit.values import measure_normalization
from preproc_gen.client.connection import Connection
from preproc_gen.protocol.errors import InputError, suggest
from preproc_gen.protocol.transport import Tensors
from preproc_gen.reference.scene import scene

# These backends usually run a network, but they can also run exported preprocessing.
_NETWORK_BACKENDS = ("onnxruntime", "tensorrt", "pytorch", "tensorflow", "openvino")
# No usual network has this input size, so both resizing and padding change it.
_PROBE_SIZE = (427, 701)


@dataclass(frozen=True, eq=False)
class _Step:
    """Holds a step that is not itself an ensemble."""

    config: Any
    version: str
    # The wire of each of the model's inputs and outputs.
    input_wires: Mapping[str, str]
    output_wires: Mapping[str, str]

    @property
    def has_network_backend(self) -> bool:
        """Return whether this step's backend is one that usually runs a network."""
        return backend_of(self.config) in _NETWORK_BACKENDS

    @property
    def may_return_an_image(self) -> bool:
        """Return whether the config allows an image in any output that the ensemble uses."""
        outputs = [tensor for tensor in self.config.output if tensor.name in self.output_wires]
        return any(map(may_hold_pixels, outputs))

    def missing_inputs(self, wires: Tensors) -> list[Any]:
        """Return the required inputs that have no tensor yet."""
        return [
            tensor
            for tensor in self.config.input
            if not tensor.optional and self.input_wires.get(tensor.name) not in wires
        ]

    def run(self, connection: Connection, wires: Tensors) -> Tensors:
        """Call this model with the tensors on its input wires, and return its outputs by wire."""
        inputs = {}
        for tensor in self.config.input:
            if (array := wires.get(self.input_wires.get(tensor.name, ""))) is None:
                continue
            # Triton adds or drops the batch axis if only one of two linked models batches.
            rank = len(tensor.dims)
            if self.config.max_batch_size > 0:
                rank += 1
            if array.ndim < rank:
                array = array[None]
            elif array.ndim > rank:
                array = array[0]
            inputs[tensor.name] = array
        # All outputs are requested, because the DALI backend fails a request for fewer.
        outputs = connection.infer(self.config.name, inputs, version=self.version)
        return {wire: outputs[name] for name, wire in self.output_wires.items()}


def _flatten(
    connection: Connection, ensemble: Any, outer_wires: Mapping[str, str], prefix: str
) -> Iterator[_Step]:
    """Yield an ensemble's steps, with the steps of a nested ensemble in its place.

    `outer_wires` maps a nested ensemble's inputs and outputs to the wires around it. Its other
    wires get `prefix`, so that their names cannot clash with those outside.
    """

    def renamed(wires: Mapping[str, str]) -> dict[str, str]:
        return {name: outer_wires.get(wire, prefix + wire) for name, wire in wires.items()}

    for index, step in enumerate(ensemble.ensemble_scheduling.step):
        config = connection.config(step.model_name)
        inputs, outputs = renamed(step.input_map), renamed(step.output_map)
        if config.HasField("ensemble_scheduling"):
            inner_prefix = f"{prefix}{step.model_name}.{index}/"
            yield from _flatten(connection, config, inputs | outputs, inner_prefix)
        else:
            version = str(step.model_version) if step.model_version > 0 else ""
            yield _Step(config, version, inputs, outputs)


def _in_running_order(steps: Sequence[_Step], wires: Sequence[str]) -> list[_Step]:
    """Return the steps that are needed to compute some wires, each after those it depends on."""
    producers = {wire: step for step in steps for wire in step.output_wires.values()}
    ordered: list[_Step] = []

    def add_producer(wire: str) -> None:
        step = producers.get(wire)
        if step and step not in ordered:
            for input_wire in step.input_wires.values():
                add_producer(input_wire)
            ordered.append(step)

    for wire in wires:
        add_producer(wire)
    return ordered


def _image_size(array: np.ndarray) -> Size | None:
    """Return the height and width of a tensor that holds an image, and None for any other."""
    layouts = image_layouts(array.shape)
    if not layouts or array.dtype.kind not in "uif":
        return None
    height, width = array.shape[-2:] if layouts[0] == "chw" else array.shape[-3:-1]
    return height, width


class EnsembleTracer:
    """Follows a probe image through an ensemble, to find the image that its network receives."""

    def __init__(self, connection: Connection, config: Any, image_input: ImageInput) -> None:
        self._connection, self._config, self._input = connection, config, image_input
        self._steps = list(_flatten(connection, config, {}, ""))
        self._probe_size = image_input.fixed_size or _PROBE_SIZE
        # The size of each image that a preprocessing step returned, by its wire.
        self._image_sizes: dict[str, Size] = {}
        self._preprocessing_steps: list[_Step] = []

    def find_preprocessing(self, output_name: str | None, layout: str | None) -> Subject:
        """Return the preprocessing steps as one subject. `output_name` chooses among branches."""
        self._trace()
        if not self._image_sizes:
            names = ", ".join(f"'{step.config.name}'" for step in self._steps)
            reason = f"none of its steps ({names}) turns its input into a three-channel image"
            raise NotAPreprocessor(self._config.name, reason)
        wire = self._choose_wire(output_name)
        subject = self._subject_up_to(wire)
        subject.layout, subject.steps = layout, self._describe_steps(wire)
        return subject

    def _trace(self) -> None:
        """Run the probe through the steps, and record those that preprocess it."""
        rgb = scene(*self._probe_size)
        wires = {self._input.name: self._input.tensor(rgb if self._input.raw else as_png(rgb))}
        possible_images = [
            wire
            for step in self._steps
            if step.may_return_an_image
            for wire in step.output_wires.values()
        ]
        for step in _in_running_order(self._steps, possible_images):
            takes_an_image = bool(self._images_into(step))
            if takes_an_image and not step.may_return_an_image:
                continue
            if step.missing_inputs(wires):
                self._refuse_if_client_inputs_are_needed(step, wires)
                continue
            outputs = step.run(self._connection, wires)
            sizes = {wire: size for wire, array in outputs.items() if (size := _image_size(array))}
            if takes_an_image and (not sizes or self._is_network(step, next(iter(sizes)))):
                continue
            wires |= outputs
            self._image_sizes |= sizes
            self._preprocessing_steps.append(step)

    def _refuse_if_client_inputs_are_needed(self, step: _Step, wires: Tensors) -> None:
        """Raise an error if a preprocessing step lacks inputs that only a client could send."""
        missing = step.missing_inputs(wires)
        missing_wires = {step.input_wires.get(tensor.name) for tensor in missing}
        client_inputs = {tensor.name for tensor in self._config.input}
        depends_on_probe = any(wire in wires for wire in step.input_wires.values())
        is_network = bool(self._images_into(step)) and step.has_network_backend
        if depends_on_probe and missing_wires <= client_inputs and not is_network:
            refuse_other_inputs(step.config.name, missing)

    def _images_into(self, step: _Step) -> list[str]:
        """Return the step's input wires that are known to carry a preprocessed image."""
        return [wire for wire in step.input_wires.values() if wire in self._image_sizes]

    def _is_network(self, step: _Step, image_wire: str) -> bool:
        """Return whether a step that returns an image is a network, as in super-resolution.

        Preprocessing only scales and shifts a flat colour, and a trained network never does.
        """
        if not step.has_network_backend:
            return False
        try:
            _, counterexample = measure_normalization(
                self._subject_up_to(image_wire), self._probe_size
            )
        except NotAPreprocessor:
            return True
        return counterexample is not None

    def _choose_wire(self, output_name: str | None) -> str:
        """Return the wire that the user named, or else the one that feeds the network."""
        images, name = list(self._image_sizes), self._config.name
        if output_name:
            if output_name not in images:
                raise InputError(
                    f"No step of '{name}' returns an image as '{output_name}'. "
                    f"{suggest(output_name, images)}"
                )
            return output_name
        later_steps = [step for step in self._steps if step not in self._preprocessing_steps]
        intermediate = {
            wire for step in self._preprocessing_steps for wire in self._images_into(step)
        }
        final = [wire for wire in images if wire not in intermediate]
        into_networks: set[str] = set()
        into_later_steps: set[str] = set()
        for step in later_steps:
            into_later_steps.update(wire for wire in self._images_into(step) if wire in final)
            if step.has_network_backend:
                into_networks.update(self._images_into(step))
        # The best evidence is that a network takes the image, and then that any later step does.
        candidates = sorted(into_networks or into_later_steps or final)
        if len(candidates) > 1:
            raise InputError(
                f"'{name}' prepares several images, and an audit examines one: "
                f"{', '.join(candidates)}. Choose one with --output-name."
            )
        return candidates[0]

    def _subject_up_to(self, wire: str) -> Subject:
        """Return a subject that runs, one by one, the steps that compute a wire."""
        steps = _in_running_order(self._steps, [wire])

        def send(image: bytes | np.ndarray) -> np.ndarray:
            wires = {self._input.name: self._input.tensor(image)}
            for step in steps:
                # A step that feeds only an optional input may need data that an audit lacks.
                if not step.missing_inputs(wires):
                    wires |= step.run(self._connection, wires)
            return wires[wire]

        return Subject(self._config.name, send, self._input.raw, fixed_size=self._input.fixed_size)

    def _describe_steps(self, wire: str) -> list[ServedStep]:
        """Return the steps on the way to a wire that return an image, in order."""
        needed_steps = _in_running_order(self._steps, [wire])
        used_wires = {wire}.union(*(step.input_wires.values() for step in needed_steps))
        described, size = [], self._probe_size
        for step in needed_steps:
            for output in step.output_wires.values():
                if output in used_wires and output in self._image_sizes:
                    new_size = self._image_sizes[output]
                    backend = backend_of(step.config)
                    described.append(ServedStep(step.config.name, backend, new_size != size))
                    size = new_size
                    break
        return described
