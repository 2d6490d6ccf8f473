"""How often --unknown tells a class that training never saw, and how often it rejects one that it did.

EDGE_ML_DATA=path/to/data python -m benchmarks.unknown [features] [kernels]
"""

import logging
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import edge_ml
from benchmarks.search import SETS
from edge_ml.data import examples_for

COMMON = 0.04
"""A class with more than this share of the rows is left out in its turn."""
HEADING = "| Set | New class answered unknown | Known classes answered unknown |"


def left_out_in_turn(folder, **options):
    """Prints and returns the mean shares of test windows that are unknown: of the new class, and of the others."""
    window, hop, _ = SETS[folder.name]
    known, unseen = (pd.read_csv(folder / f"{part}.csv.gz") for part in ("train", "test"))
    shares, rates = known["label"].value_counts(normalize=True), []
    for label in shares[shares > COMMON].index:
        rows = known[known["label"] != label]
        model = edge_ml.train(rows, window=window, hop=hop, unknown=True, false_rejections=0.05, **options)
        examples = examples_for(model, unseen)
        rejected = model.answers(examples.run(model.contract, model.graph.run)) == "unknown"
        new = examples.labels(model.labels)[0] >= len(model.labels)
        rates.append((rejected[new].mean(), rejected[~new].mean()))
    caught, lost = np.mean(rates, axis=0)
    print(f"| {folder.name} | {caught:.1%} | {lost:.1%} |", flush=True)
    return caught, lost


def features(data):
    print(HEADING)
    names = ("hapt", "watch_exercises", "xiao_gestures", "cwru_bearing")
    caught, lost = np.transpose([left_out_in_turn(data / name, model="logistic") for name in names])
    print(f"| mean | {caught.mean():.1%} | {lost.mean():.1%} |\n")
    return caught.mean() >= 0.55 and caught[0] >= 0.38 and lost.max() <= 0.06


def kernels(data):
    print(HEADING)
    caught, lost = left_out_in_turn(data / "watch_exercises", model="ridge", features="kernels")
    return caught >= 0.2 and lost <= 0.06


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = [part for part in (features, kernels) if part.__name__ in sys.argv[1:] or not sys.argv[1:]]
    raise SystemExit(sum(not part(Path(os.environ["EDGE_ML_DATA"])) for part in parts))
