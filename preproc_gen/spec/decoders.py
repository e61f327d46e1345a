"""This module reads the list of decoders from model_repo_templates/decoders.yaml."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def decoder_definitions() -> dict[str, dict[str, Any]]:
    """Return the definition of every decoder, by its name, in alphabetical order."""
    text = (files("model_repo_templates") / "decoders.yaml").read_bytes()
    # Every command reads this file, and the C loader is ten times as fast where it is installed.
    definitions = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return dict(sorted(definitions.items()))
