import shutil
import subprocess

import pytest

from tests.support import ROOT


@pytest.fixture
def checkout(tmp_path):
    """What a newcomer clones: the project's files, with nothing installed."""
    folder = tmp_path / "checkout"
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder
