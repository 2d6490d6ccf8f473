"""Finds the programs that the rules in tests/real/*.mk install."""

from pathlib import Path

import pytest

ENVIRONMENTS = Path(__file__).parents[2] / ".venv"


def installed(path):
    program = ENVIRONMENTS / path
    return program if program.exists() else pytest.skip(f"there is no .venv/{path}, which make test-real installs")
