import os
from pathlib import Path

import pytest

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false"}


@pytest.fixture(scope="session")
def hub_file():
    from huggingface_hub import hf_hub_download

    def download(model, name):
        try:
            return Path(hf_hub_download(model, name))
        except Exception as error:
            pytest.skip(f"cannot download {name} of {model}: {type(error).__name__}")

    return download
