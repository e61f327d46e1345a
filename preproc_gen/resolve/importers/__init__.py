"""Preprocessing settings read from a model's own files."""

from pathlib import Path

from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.importers.huggingface import from_huggingface
from preproc_gen.resolve.importers.record import Imported
from preproc_gen.resolve.importers.timm import from_timm
from preproc_gen.spec.files import read_json


def import_json(path: Path) -> Imported:
    content = read_json(path)
    if "pretrained_cfg" in content or "input_size" in content:
        return from_timm(content, path)
    if "architectures" in content or "hidden_size" in content:
        raise InputError(
            f"{path} describes the network, not its preprocessing. "
            "Pass the preprocessor_config.json beside it."
        )
    return from_huggingface(content, path)
