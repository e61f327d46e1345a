"""A model on a server as a Subject, from its config."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from preproc_gen.checks.audit.subject import NotAPreprocessor, Subject
from preproc_gen.client.connection import Connection
from preproc_gen.protocol.configs import numpy_type
from preproc_gen.protocol.errors import InputError, suggest


def _describe(tensors: Sequence[Any]) -> str:
    return ", ".join(f"'{each.name}' {numpy_type(each)} {list(each.dims)}" for each in tensors)


def _holds_pixels(tensor: Any) -> bool:
    dims = list(tensor.dims)
    numeric = numpy_type(tensor) not in ("object", "bool", "unknown")
    return numeric and len(dims) in (3, 4) and bool({3, -1} & {dims[-3], dims[-1]})


def _holds_file(tensor: Any) -> bool:
    dims = list(tensor.dims)
    return len(dims) <= 2 and (
        numpy_type(tensor) == "object" or (numpy_type(tensor), dims[-1]) == ("uint8", -1)
    )


def _pick(
    model: str, kind: str, tensors: Sequence[Any], fitting: list[Any], name: str | None
) -> Any:
    if name:
        if name not in (names := [tensor.name for tensor in tensors]):
            raise InputError(f"'{model}' has no {kind} '{name}'. {suggest(name, names)}")
        fitting = [tensor for tensor in fitting if tensor.name == name]
    if not fitting:
        raise NotAPreprocessor(model, f"no {kind} holds an image; it has {_describe(tensors)}")
    if len(fitting) > 1:
        raise InputError(
            f"Several {kind}s of '{model}' could hold the image: {_describe(fitting)}. "
            f"Choose one with --{kind}-name."
        )
    return fitting[0]


def subject_on_server(
    connection: Connection,
    model: str,
    input_name: str | None = None,
    output_name: str | None = None,
    layout: str | None = None,
    takes_bgr: bool = False,
) -> Subject:
    config = connection.config(model)
    inputs = [each for each in config.input if _holds_file(each) or _holds_pixels(each)]
    source = _pick(model, "input", config.input, inputs, input_name)
    outputs = [each for each in config.output if _holds_pixels(each)]
    result = _pick(model, "output", config.output, outputs, output_name)
    if others := [each for each in config.input if each.name != source.name and not each.optional]:
        raise InputError(
            f"'{model}' also needs {_describe(others)}, and an audit sends only an image. Audit "
            "an ensemble that supplies those, or use `verify` if preproc-gen wrote this model."
        )
    shape = ([-1] if config.max_batch_size > 0 else []) + list(source.dims)
    raw = _holds_pixels(source)
    channels_first = raw and shape[-3] == 3 and shape[-1] != 3

    def send(image: bytes | np.ndarray) -> np.ndarray:
        if isinstance(image, np.ndarray):
            sample = (image[..., ::-1] if takes_bgr else image).astype(numpy_type(source))
            sample = sample.transpose(2, 0, 1) if channels_first else sample
        elif numpy_type(source) == "object":
            sample = np.array([image], object)
        else:
            sample = np.frombuffer(image, np.uint8)
        batch_axes = [max(length, 1) for length in shape[: len(shape) - sample.ndim]]
        batch = np.ascontiguousarray(np.broadcast_to(sample, (*batch_axes, *sample.shape)))
        # Every output, since the DALI backend fails a request for fewer.
        return connection.infer(model, {source.name: batch})[result.name]

    size = tuple(shape[-2:] if channels_first else shape[-3:-1]) if raw else (-1,)
    return Subject(model, send, raw, layout, None if -1 in size else (size[0], size[1]))
