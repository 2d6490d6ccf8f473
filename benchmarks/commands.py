"""The CPU time and the peak memory of each command, on small and on large input. It needs Linux.

EDGE_ML_DATA=path/to/data python -m benchmarks.commands

Times include a command's children, and start from an empty cache of native libraries. Their limits are multiples of
what Python takes to import pandas in the same run. It exits with 1 if one is missed.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIMITS = {
    "-c 'import edge_ml'": 0.2,
    "--help": 1,
    "train data/xiao_gestures/train.csv.gz --model forest -o forest.edgeml": 10,
    "train large.csv --task anomaly --normal idle --adaptive -o detector.edgeml": 22,
    "import data/networks/keywords.tflite -o keywords.edgeml": 5,
    "-c 'import edge_ml; edge_ml.load(\"keywords.edgeml\")'": 1.5,
    "inspect keywords.edgeml": 2,
    "export keywords.edgeml -o firmware": 4,
    "predict forest.edgeml small.csv": 3.5,
    "predict forest.edgeml large.csv": 12,
    "predict keywords.edgeml word.csv": 3.5,
    "predict keywords.edgeml words.csv": 12,
    "evaluate forest.edgeml small.csv": 3.5,
    "evaluate forest.edgeml large.csv": 12,
    "report forest.edgeml large.csv -o report.html": 25,
    "tune detector.edgeml large.csv --false-alarms 0.01 -o tuned.edgeml": 12,
    "learn detector.edgeml large.csv -o taught.edgeml": 22,
    "simulate motor -o motor.csv": 10,
    "verify forest.edgeml --chip cortex-m4": 6,
    "verify keywords.edgeml words.csv --chip cortex-m4": 90,
}
"""`small.csv` and `word.csv` hold one window, `large.csv` 1.9 million rows, and `words.csv` 1,000 windows."""
WRITE_INPUTS = """
import numpy as np, pandas as pd, edge_ml
rows = pd.read_csv("data/xiao_gestures/train.csv.gz")
rows.head(300).to_csv("small.csv", index=False)
pd.concat(rows.assign(recording=rows.recording + str(copy)) for copy in range(25)).to_csv("large.csv", index=False)
contract = edge_ml.from_tflite("data/networks/keywords.tflite").contract
counts = np.load("data/networks/keywords_inputs.npz")["x"].reshape(-1, len(contract.channels))
words = pd.DataFrame(contract.reals(counts), columns=contract.names)
words.to_csv("words.csv", index=False)
words.head(contract.window).to_csv("word.csv", index=False)
"""
"""Another process runs this, since a child's peak memory starts from its parent's."""


def measured(arguments, folder):
    """Runs Python, and returns its CPU seconds, its seconds on the clock, and its peak megabytes."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache, tempfile.TemporaryFile("w+") as output:
        environment = os.environ | {"XDG_CACHE_HOME": cache, "PYTHONPATH": str(Path(__file__).parents[1])}
        started = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=environment, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            output.seek(0)
            raise SystemExit(output.read())
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss / 1024


def main(folder):
    (folder / "data").symlink_to(Path(os.environ["EDGE_ML_DATA"]).resolve())
    measured(["-c", WRITE_INPUTS], folder)
    unit = min(measured(["-c", "import pandas"], folder)[0] for _ in range(3))
    print(f"Importing pandas takes {unit:.2f} s.\n")
    print("| Command | CPU s | × pandas | Limit | Clock s | MB |\n" + "|---" * 6 + "|")
    passed = True
    for command, limit in LIMITS.items():
        arguments = shlex.split(command if command.startswith("-c") else f"-m edge_ml {command}")
        cpu, clock, peak = measured(arguments, folder)
        print(f"| `{command}` | {cpu:.2f} | {cpu / unit:.1f} | {limit} | {clock:.1f} | {peak:.0f} |", flush=True)
        passed &= cpu / unit <= limit
    return passed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        raise SystemExit(not main(Path(scratch)))
