"""This module holds the fixtures of the tests that compare with other libraries."""

import os
from pathlib import Path

import pytest

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false"}


@pytest.fixture(scope="session")
def hub_file():
    """Return a function that downloads a file. A hub error fails in CI, and skips elsewhere."""
    from huggingface_hub import hf_hub_download

    def download(model, name):
        try:
            return Path(hf_hub_download(model, name))
        except Exception as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(f"cannot download {name} of {model}: {type(error).__name__}")

    return download
