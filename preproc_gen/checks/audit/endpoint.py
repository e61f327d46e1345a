"""This module turns a model or an ensemble on a Triton server into the subject of an audit."""

from typing import Any

import numpy as np

from preproc_gen.checks.audit.ensembles import EnsembleTracer
from preproc_gen.checks.audit.model_configs import (
    ImageInput,
    backend_of,
    image_output_name,
    refuse_other_inputs,
)
from preproc_gen.checks.audit.subject import ServedStep, Subject
from preproc_gen.client.connection import Connection
from preproc_gen.protocol import tensors
from preproc_gen.protocol.contract import read_contract


def subject_on_server(
    connection: Connection,
    model: str,
    input_name: str | None = None,
    output_name: str | None = None,
    layout: str | None = None,
    takes_bgr: bool = False,
) -> Subject:
    """Return a preprocessing model, or the preprocessing steps of an ensemble, as a subject.

    Args:
        connection: The connection to the server.
        model: The name of the model or the ensemble.
        input_name: The input that takes the image, if several could.
        output_name: The output that holds the image, if several could. For an ensemble, this is
            the name that its config gives to the tensor between two steps.
        layout: "chw" or "hwc", if the output's shape could be either.
        takes_bgr: Whether a raw input expects BGR pixels.
    """
    config = connection.config(model)
    is_generated = tensors.CONTRACT_PARAMETER in config.parameters
    if is_generated:
        config = connection.config(_generated_preprocessing(config))
    image_input = ImageInput.of(config, input_name, takes_bgr)
    if config.HasField("ensemble_scheduling") and not is_generated:
        tracer = EnsembleTracer(connection, config, image_input)
        return tracer.find_preprocessing(output_name, layout)

    image_output = image_output_name(config, output_name)
    other_inputs = [tensor for tensor in config.input if tensor.name != image_input.name]
    refuse_other_inputs(config.name, [tensor for tensor in other_inputs if not tensor.optional])

    def send(image: bytes | np.ndarray) -> np.ndarray:
        # All outputs are requested, because the DALI backend fails a request for fewer.
        outputs = connection.infer(config.name, {image_input.name: image_input.tensor(image)})
        return outputs[image_output]

    return Subject(
        model,
        send,
        image_input.raw,
        layout,
        image_input.fixed_size,
        steps=[ServedStep(config.name, backend_of(config))],
        library="preproc-gen" if is_generated else None,
    )


def _generated_preprocessing(ensemble: Any) -> str:
    """Return the model that does all the preprocessing of a pipeline that preproc-gen wrote.

    The ensemble's own steps would not do, because a fused network does the normalising itself.
    """
    contract = read_contract(ensemble)
    # A pipeline's first version keeps the plain names.
    if contract.release is None or contract.release == 1:
        return tensors.preprocess_model(contract.name)
    return tensors.preprocess_model(tensors.versioned(contract.name, contract.release))
