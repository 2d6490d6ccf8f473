"""What the search finds on real recordings, and how well its confidence holds.

EDGE_ML_DATA=path/to/data python -m benchmarks.search [archive] [budget] [large]
"""

import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import edge_ml
from edge_ml.data import examples_for
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify

SETS = {  # window, hop, and the better of an unlimited float forest and logistic regression
    "hapt": (128, 64, 0.921),
    "watch_exercises": (200, 50, 0.883),
    "xiao_gestures": (208, 52, 0.980),
    "cwru_bearing": (1024, 512, 0.940),
    "occupancy": (1, 1, 0.983),
}
ARCHIVE = {  # MiniRocket in float, with 10,000 features
    "CricketX": 0.821,
    "DodgerLoopDay": 0.662,
    "ECG200": 0.910,
    "Epilepsy": 1.000,
    "GestureMidAirD1": 0.731,
    "GesturePebbleZ1": 0.907,
    "ItalyPowerDemand": 0.963,
    "Lightning7": 0.795,
    "PowerCons": 0.994,
    "SonyAIBORobotSurface1": 0.887,
    "ToeSegmentation1": 0.961,
    "Trace": 1.000,
}
HEADING = "| Set | Winner | Reported | Test | Baseline | Mean confidence | Flash | RAM | Instructions | Seconds |"
BUDGET = {"flash": "16k", "ram": "8k"}


def searched(folder, baseline, **options):
    """Prints a row, and gives the test accuracy."""
    started = time.monotonic()
    model = edge_ml.train(folder / "train.csv.gz", chip="cortex-m0", **options)
    seconds, examples = time.monotonic() - started, examples_for(model, folder / "test.csv.gz")
    outputs = examples.run(model.contract, model.graph.run)
    right = outputs["prediction"][:, 0] == examples.labels(model.labels)[0]
    cost = verify(
        model, CHIPS["cortex-m0"], examples[:: 1 + len(examples) // 200].counts(model.contract), most_compared=20
    )
    assert not cost.mismatches and cost.instructions <= options.get("instructions", np.inf)
    scores = model.facts["validation"]["accuracy"], right.mean(), baseline, outputs["confidence"].mean() / 100
    cells = [f"{s:.3f}" for s in scores] + [f"{n:,}" for n in (cost.flash_bytes, cost.ram_bytes, cost.instructions)]
    print(f"| {folder.name} | {model.facts['kind']} | {' | '.join(cells)} | {seconds:.0f} |", flush=True)
    return right.mean()


def archive(data):
    print(HEADING)
    found = [searched(data / "archive" / name, baseline, **BUDGET) for name, baseline in ARCHIVE.items()]
    print(f"\nThe mean is {np.mean(found):.4f}, and MiniRocket's {np.mean(list(ARCHIVE.values())):.4f}.\n")
    return np.mean(found) >= 0.865


def budget(data):
    def on(name, **limits):
        window, hop, baseline = SETS[name]
        return searched(data / name, baseline, window=window, hop=hop, **limits)

    print(HEADING)
    found = [on(name, **BUDGET) for name in SETS]
    gains = np.subtract(found, [baseline for *_, baseline in SETS.values()])
    tight = on("hapt", flash="4k", instructions=18_000)
    print(f"\nThe mean is {np.mean(found):.4f}. Against the baselines: {min(gains):+.3f} at worst.\n")
    return np.mean(found) >= 0.948 and min(gains) >= -0.03 and tight >= 0.905


def large(data):
    """Ten times hapt's rows. The peak is that of the largest process, which is the one that reads them."""
    rows = pd.read_csv(data / "hapt" / "train.csv.gz", dtype=str)
    options = "--window 128 --hop 64 --chip cortex-m0 --flash 16k --ram 8k"
    with tempfile.TemporaryDirectory() as folder:
        table, output = Path(folder, "large.csv"), Path(folder, "large.edgeml")
        for copy in range(10):
            renamed = rows.assign(recording=rows["recording"] + f"_{copy}")
            renamed.to_csv(table, mode="a", header=not copy, index=False)
        command = [Path(sys.executable).with_name("edge-ml"), "train", table, "-o", output, *options.split()]
        started = time.monotonic()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
        assert status == 0
        tried = edge_ml.load(output).facts["search"]["tried"]
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(f"{10 * len(rows):,} rows: {megabytes:.0f} MB at the peak, and {tried} candidates in {seconds:.0f} s.\n")
    return megabytes < 900 and tried >= 10


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = [part for part in (archive, budget, large) if part.__name__ in sys.argv[1:] or not sys.argv[1:]]
    raise SystemExit(sum(not part(Path(os.environ["EDGE_ML_DATA"])) for part in parts))
