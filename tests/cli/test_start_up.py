"""A command loads no slow library that its input does not need."""

import subprocess
import sys

import pytest

from tests.support.families import fitted, motors

SLOW = {"sklearn", "scipy.stats", "scipy.optimize", "bs4"}
SCRIPT = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); import edge_ml.__main__"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_a_classifier_answers_a_few_windows_with_no_slow_library(command, tmp_path):
    fitted("linear-svm").save(tmp_path / "m.edgeml")
    motors().head(300).to_csv(tmp_path / "few.csv", index=False)
    arguments = [sys.executable, "-c", SCRIPT, command, tmp_path / "m.edgeml", tmp_path / "few.csv"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert not SLOW.intersection(done.stderr.split())


def test_importing_a_network_starts_with_no_slow_library():
    script = "import sys, edge_ml; edge_ml.from_network; print(*sys.modules)"
    assert not SLOW.intersection(subprocess.check_output([sys.executable, "-c", script], text=True).split())
