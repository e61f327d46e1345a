"""This package writes, serves and verifies exact preprocessing for NVIDIA Triton.

The public Python API is `generate` and `preproc_gen.client`. Every other module is internal.
"""

from collections.abc import Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path

from preproc_gen.protocol.errors import SetupError

__all__ = ["generate"]
__version__ = "0.4.0"


def generate(
    spec: Mapping[str, object] | str | PathLike[str],
    output: str | PathLike[str] = "model_repository",
    *,
    new_version: bool = False,
    force: bool = False,
) -> str:
    """Write a pipeline into a model repository, as the `generate` command does.

    Each warning of the command is issued as an `InputWarning`.

    Args:
        spec: The path of a spec file, or a mapping of the same shape.
        output: The model repository. It is created if it does not exist.
        new_version: Add a version beside the live one, for `deploy`.
        force: Replace generated files that were edited, or another model of the default name.

    Returns:
        The name of the ensemble that was written, such as "cars" or "cars_v2".

    Raises:
        InputError: The spec is wrong, nothing says how its model was trained, or writing it
            would lose something. The repository is then unchanged.
        SetupError: A package is missing, the disk is full, or the hub cannot be reached.

    Example:
        preproc_gen.generate({"name": "cars", "model": {"path": "yolo11n.onnx"}})
    """
    try:
        # This is imported late, so that the SDK can be imported and installed without it.
        return import_module("preproc_gen.operations.generate").generate(
            spec, Path(output), new_version, force
        )
    except ModuleNotFoundError as error:
        raise SetupError(
            f"{error.name} is not installed. Install all of preproc-gen; DALI needs Linux."
        ) from error
