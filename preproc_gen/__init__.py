"""Write, serve and verify exact preprocessing for NVIDIA Triton.

The public Python surface is `generate` and `preproc_gen.client`. Every other module is internal.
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
    """Writes a pipeline into a model repository, as the command does, and returns its name.

    `spec` is a spec file's path, or a mapping of the same shape. The errors are those of
    `preproc_gen.client`, and each warning is an InputWarning.
    """
    try:
        # Only now, so that importing the package stays light and the SDK installs alone.
        return import_module("preproc_gen.operations.generate").generate(
            spec, Path(output), new_version, force
        )
    except ModuleNotFoundError as error:
        raise SetupError(
            f"{error.name} is not installed. Install all of preproc-gen; DALI needs Linux."
        ) from error
