import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from xdist.scheduler import LoadFileScheduling

from preproc_gen.build.engines.dali.runner import gpu_available
from tests.support import ROOT

# `generate` uses the machine's cores by default, and no test may depend on their number.
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "2")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the exhaustive tests")


def pytest_collection_modifyitems(config, items):
    """Leave out the exhaustive tests, and start with the files that have slow ones.

    The quick files then fill the time at the end, when the workers would otherwise be idle.
    """
    if not config.getoption("exhaustive"):
        left_out = [item for item in items if item.get_closest_marker("exhaustive")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_files)


class _FilesThatShareServers(LoadFileScheduling):
    """Gives all of the SDK's tests to one worker, which then starts their large server once."""

    def _split_scope(self, nodeid):
        return (
            "tests/client" if nodeid.startswith("tests/client/") else super()._split_scope(nodeid)
        )


def pytest_xdist_make_scheduler(config, log):
    return _FilesThatShareServers(config, log) if config.getoption("dist") == "loadfile" else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def data():
    """Return the folder of public photos and real detectors, which are kept outside the project."""
    default = ROOT.parent / "shared" / "data"
    folder = Path(os.environ.get("PREPROC_GEN_TEST_DATA", default)).resolve()
    if not folder.is_dir():
        pytest.skip(f"the public test data is not in {folder}; see CONTRIBUTING.md")
    return folder


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Change into an empty working directory, and return it."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI, turn a skip into a failure, so that missing data or tools cannot hide a test.

    Only a skip that the test declares, with the `gpu` or `skipif` marker, stays one.
    """
    report = yield
    is_declared = any(map(item.get_closest_marker, ("gpu", "skipif", "skip", "xfail")))
    if os.environ.get("CI") and report.skipped and not is_declared:
        report.outcome = "failed"
        report.longrepr = f"CI must run this test, but it was skipped: {call.excinfo.value}"
    return report
