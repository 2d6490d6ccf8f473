"""How well the default detector, trained on one class with no labels, tells the other classes from it.

EDGE_ML_DATA=path/to/data python -m benchmarks.detectors
"""

import logging
import os
from pathlib import Path

import numpy as np
import pandas as pd

import edge_ml
from benchmarks.search import ARCHIVE, SETS
from edge_ml.stages.heads.detector import FEWEST_NORMAL

BUDGET = {"chip": "cortex-m0", "flash": "16k"}
KINDS = ("auto", "mahalanobis")
LEAST_ON_ARCHIVE, LEAST_ON_BEARINGS = 0.90, 0.99


def parts(folder):
    return [pd.read_csv(folder / f"{part}.csv.gz") for part in ("train", "test")]


def scored(train, test, normal, **options):
    """Returns each kind's AUROC on the test file, and then the flash and the instructions of the default."""
    rows = train[train["label"] == normal].drop(columns="label")
    models = [edge_ml.train(rows, task="anomaly", model=kind, **BUDGET, **options) for kind in KINDS]
    cost = models[0].facts["cost"]
    areas = [edge_ml.evaluate(model, test, normal=normal)["auc"] for model in models]
    return [*areas, cost["flash_bytes"], cost["instructions"]]


def largest_classes(folder):
    """Scores each of the three largest classes as normal, unless it has too few examples to train on."""
    train, test = parts(folder)
    takes = train.groupby("recording")["label"]
    sizes = takes.first().value_counts().sort_index().nlargest(3)
    window = int(takes.size().max())
    return [scored(train, test, label, window=window) for label in sizes[sizes >= FEWEST_NORMAL].index]


def row(name, found):
    """Prints the mean AUROCs and the greatest costs. Returns the default's AUROC."""
    (default, named), (flash, instructions) = np.mean(found, axis=0)[:2], np.max(found, axis=0)[2:]
    print(f"| {name} | {default:.3f} | {named:.3f} | {flash:,.0f} | {instructions:,.0f} |", flush=True)
    return default


def main(data):
    print("| Set | Default | `mahalanobis` | Flash | Instructions |")
    every_class = []
    for name in ARCHIVE:
        every_class += (found := largest_classes(data / "archive" / name))
        row(name, found)
    on_archive = row(f"all {len(every_class)} classes", every_class)
    window, hop, _ = SETS["cwru_bearing"]
    on_bearings = row("cwru_bearing", [scored(*parts(data / "cwru_bearing"), "normal", window=window, hop=hop)])
    return on_archive >= LEAST_ON_ARCHIVE and on_bearings >= LEAST_ON_BEARINGS


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    raise SystemExit(not main(Path(os.environ["EDGE_ML_DATA"])))
