"""This module holds the fixtures of the tests on the project as a whole."""

import shutil
import subprocess

import pytest

from tests.support import ROOT


@pytest.fixture
def checkout(tmp_path):
    """Return a copy of the project's files with nothing installed, as a fresh clone has them."""
    folder = tmp_path / "checkout"
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder
