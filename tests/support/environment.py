"""What the tests find around them."""

import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")
