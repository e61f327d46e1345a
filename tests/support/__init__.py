"""This package holds the helpers that tests in several folders share."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def exhaustive(*values):
    """Return parameters that only `scripts/test --exhaustive` runs, to keep CI short."""
    return pytest.param(*values, marks=pytest.mark.exhaustive)
