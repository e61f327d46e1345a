import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from preproc_gen.build.engines.dali.runner import gpu_available
from tests.support import ROOT

# `generate` uses the machine's cores by default, and no test may depend on their number.
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "2")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def data():
    """Public photos and a real detector, which are kept outside the project."""
    folder = Path(
        os.environ.get("PREPROC_GEN_TEST_DATA", ROOT.parent / "shared" / "data")
    ).resolve()
    if not folder.is_dir():
        pytest.skip(f"the public test data is not in {folder}; see CONTRIBUTING.md")
    return folder


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    count = sum("public test data" in str(each.longrepr) for each in skipped)
    advice = ' "Test data" in CONTRIBUTING.md says how to get it.' if count else ""
    terminalreporter.write_line(f"{count} tests were skipped for want of data.{advice}")
