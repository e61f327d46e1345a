"""This module finds the pipelines among a server's models."""

from contextlib import suppress
from typing import Any, Protocol

from preproc_gen.protocol import tensors
from preproc_gen.protocol.contract import read_contract
from preproc_gen.protocol.errors import InputError, ServerError
from preproc_gen.protocol.transport import TransportError

# The name that `generate` gives a pipeline when it is given none.
DEFAULT_NAME = "letterbox"


class Server(Protocol):
    """Lists a server's models and returns their configs. Both methods raise TransportError."""

    url: str

    def model_names(self) -> list[str]:
        """Return the names of the models that are ready."""

    def model_config(self, model: str) -> Any:
        """Return a model's config, as Triton's protobuf message."""


def pipeline_names(server: Server) -> list[str]:
    """Return the ready pipelines, without their steps, versions and base64 endpoints.

    Raises TransportError if the server does not list its models.
    """
    names = []
    for model in sorted(set(server.model_names())):
        # A model may be unloaded after the server has listed it.
        with suppress(TransportError):
            if _is_pipeline(server.model_config(model)):
                names.append(model)
    return names


def _is_pipeline(config: Any) -> bool:
    """Return whether this is a pipeline's main ensemble, and not NAME_vN or a base64 endpoint."""
    if tensors.CONTRACT_PARAMETER not in config.parameters:
        # Version 0.1 stored only the spec.
        return tensors.SPEC_PARAMETER in config.parameters
    try:
        contract = read_contract(config)
    except InputError:
        # The client explains what is wrong with the pipeline if it is chosen.
        return True
    version_name = tensors.versioned(contract.name, contract.release or 1)
    base64_names = map(tensors.base64_ensemble, (contract.name, version_name))
    return config.name not in (version_name, *base64_names)


def default_pipeline(server: Server) -> str:
    """Return the server's only pipeline or, among several, the one with the default name."""
    url = server.url
    with suppress(TransportError):
        if _is_pipeline(server.model_config(DEFAULT_NAME)):
            return DEFAULT_NAME
    try:
        names = pipeline_names(server)
    except TransportError as error:
        raise ServerError(
            f"No pipeline was named, and the server at {url} does not list its models: {error}. "
            "Give the pipeline's name, with --name or name=."
        ) from error
    if not names:
        raise ServerError(
            f"The server at {url} has no ready pipeline that preproc-gen wrote. Check the address, "
            "and look in the server's log for a model that failed to load."
        )
    if len(names) > 1:
        raise InputError(
            f"The server at {url} has several pipelines: {', '.join(names)}. Choose one, with "
            "--name or name=."
        )
    return names[0]
