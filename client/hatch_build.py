"""Takes the SDK's modules from the full package's source."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_PARTS = (
    "__init__.py",
    "client",
    "protocol",
    "py.typed",
    "runtime/__init__.py",
    "runtime/batches.py",
    "runtime/formats",
    "runtime/headers.py",
    "runtime/refusals.py",
)


class SdkModules(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        # An sdist carries its own copy.
        source = here if (here / "PKG-INFO").exists() else here.parent
        target = "_preproc_gen_client/" if self.target_name == "wheel" else ""
        for path in (*(f"preproc_gen/{part}" for part in _PARTS), "LICENSE"):
            build_data["force_include"][str(source / path)] = target + path
