"""What --viterbi and --turn gain, by cross-validation on the training files alone.

EDGE_ML_DATA=path/to/data python -m benchmarks.states [viterbi] [turn]
"""

import logging
import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

import edge_ml
from benchmarks.search import SETS
from edge_ml.scoring.events import f1_of

MOTION = ("hapt", "watch_exercises", "xiao_gestures")


def trained(name, rows, **options):
    window, hop, _ = SETS[name]
    return edge_ml.train(rows, model="logistic", window=window, hop=hop, **options)


def event_counts(model, rows):
    scores = edge_ml.evaluate(model, rows, events=True)["events"]
    return scores["caught"], scores["missed"], scores["false"]


def viterbi(data):
    """Each fold holds out whole subjects, or else recordings."""
    print("| Set | Event F1, debounced | With --viterbi |")
    gains = []
    for name in MOTION:
        rows = pd.read_csv(data / name / "train.csv.gz")
        counts = []
        for train, held in StratifiedGroupKFold(4).split(rows, rows["label"], rows.get("subject", rows["recording"])):
            model = trained(name, rows.iloc[train], viterbi=True)
            counts.append([event_counts(each, rows.iloc[held]) for each in (replace(model, viterbi=None), model)])
        before, after = (f1_of(*each) for each in np.sum(counts, axis=0))
        print(f"| {name} | {before:.3f} | {after:.3f} |", flush=True)
        gains.append(after - before)
    return gains[0] > 0


def turn(data):
    print("| Set | Accuracy | With --turn 30 |")
    gains = []
    for name in MOTION:
        models = (trained(name, data / name / "train.csv.gz", turn=degrees) for degrees in (None, 30))
        before, after = (model.facts["validation"]["accuracy"] for model in models)
        print(f"| {name} | {before:.3f} | {after:.3f} |", flush=True)
        gains.append(after - before)
    return min(gains) > 0


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = [part for part in (viterbi, turn) if part.__name__ in sys.argv[1:] or not sys.argv[1:]]
    raise SystemExit(sum(not part(Path(os.environ["EDGE_ML_DATA"])) for part in parts))
