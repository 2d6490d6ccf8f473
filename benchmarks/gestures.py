"""Gestures amid real other movement.

EDGE_ML_DATA=path/to/data python -m benchmarks.gestures [--model FILE] [--hold-out]

It trains on data/daily_gestures with the default search, and scores the events in the rest of the session. It exits
with 1 if the limit is missed.
"""

import argparse
import os
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

import edge_ml
from benchmarks.words import Score
from edge_ml.data import examples_for
from edge_ml.data.events import events_in
from edge_ml.model import Model
from edge_ml.scoring.events import answers_of

OPTIONS = {"events": True, "stream": True, "background": "none", "chip": "cortex-m0", "flash": "16k", "ram": "8k"}
LEAST_F1 = 0.95
GRACE_SECONDS = 2


def score(model: Model, session: pd.DataFrame) -> Score:
    """A take is caught by its own label, up to 2 s after its end. All other events are false."""
    rate = model.contract.rate_hz or 0
    events = events_in(answers_of(model, examples_for(model, session).recordings), model.decision)
    labels = session["label"].to_numpy()
    edges = np.flatnonzero(np.r_[True, labels[1:] != labels[:-1], True])
    takes = [(first, end) for first, end in pairwise(edges) if labels[first] != "none"]
    unused = list(events)
    for first, end in takes:
        near = [event for event in unused if first <= event.row < end + GRACE_SECONDS * rate]
        if right := [event for event in near if model.labels[event.label] == labels[first]]:
            unused.remove(right[0])
    caught = len(events) - len(unused)
    return Score(caught, len(takes) - caught, len(unused), len(session) / rate / 3600)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="Score this model instead of training one.")
    parser.add_argument("--hold-out", action="store_true", help="Score the last third of the training part instead.")
    options = parser.parse_args()
    folder = Path(os.environ["EDGE_ML_DATA"]) / "daily_gestures"
    training = pd.read_csv(folder / "train.csv.gz")
    if options.hold_out:
        training, testing = training[: 2 * len(training) // 3], training[2 * len(training) // 3 :]
    else:
        testing = pd.read_csv(folder / "test.csv.gz")
    model = edge_ml.load(options.model) if options.model else edge_ml.train(training, **OPTIONS)
    found = score(model, testing)
    print(f"{model.facts['options']}\n{model.events}\n")
    print("| Caught | Missed | False | False an hour | F1 |\n" + "|---" * 5 + "|")
    print(f"| {found.caught} | {found.missed} | {found.false} | {found.false / found.hours:.0f} | {found.f1:.3f} |")
    return int(found.f1 < LEAST_F1)


if __name__ == "__main__":
    sys.exit(main())
