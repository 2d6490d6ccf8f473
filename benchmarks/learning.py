"""What learning on the device gains on real recordings, and what it costs on emulated chips, against their limits.

EDGE_ML_DATA=path/to/data python -m benchmarks.learning
"""

import logging
import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

import edge_ml
from edge_ml.data import examples_for
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify

LEAST_F1, MOST_FALSE_ALARMS = 0.70, 0.30
LEAST_RECALL = 0.80
MOST_MEMORY, MOST_PREDICTIONS = 512, 2
COMMON_CLASSES, TAUGHT_WINDOWS, DRAWS = 6, 10, 5
CLASSIFIERS = {"logistic": {"model": "logistic"}, "ridge on kernels": {"model": "ridge", "features": "kernels"}}


def parts(folder):
    return [pd.read_csv(folder / f"{part}.csv.gz") for part in ("train", "test")]


def pump(data):
    train, test = parts(data / "skab_pump")
    model = edge_ml.train(train, task="anomaly", adaptive=True)
    truth = test["label"] == "anomaly"
    alarms = {"as trained": model.predict(test) == "anomaly", "each has learned": pd.Series(False, test.index)}
    for recording, rows in test.groupby("recording"):
        learned = model.learn(train[train["recording"] == recording])
        alarms["each has learned"][rows.index] = learned.predict(rows) == "anomaly"
    print("| One model for 34 recordings | F1 | False alarms |\n|---|---|---|")
    for name, raised in alarms.items():
        f1, false_alarms = f1_score(truth, raised), raised[~truth].mean()
        print(f"| {name} | {f1:.3f} | {false_alarms:.1%} |", flush=True)
    return f1 >= LEAST_F1 and false_alarms <= MOST_FALSE_ALARMS


def windows_of(model, frame):
    examples = examples_for(model, frame)
    y, labels = examples.labels()
    return np.concatenate(list(examples.batches())), np.array(labels, object)[y]


def left_out(train, test, label, options):
    """For windows from all over and for windows in a row: the taught class's recall, and the others' accuracy lost."""
    model = edge_ml.train(train[train["label"] != label], window=128, hop=64, adaptive=True, **options)
    X, y = windows_of(model, train)
    unseen, truth = windows_of(model, test)
    pool, others = X[y == label], truth != label
    before = (model.predict(unseen) == truth)[others].mean()
    found = []
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        start = rng.integers(len(pool) - TAUGHT_WINDOWS)
        row = []
        for shown in (rng.choice(pool, TAUGHT_WINDOWS, replace=False), pool[start : start + TAUGHT_WINDOWS]):
            right = model.learn(shown, label, force=True).predict(unseen) == truth
            row += [right[~others].mean(), before - right[others].mean()]
        found.append(row)
    return np.mean(found, axis=0)


def activities(data):
    train, test = parts(data / "hapt")
    common = train["label"].value_counts().index[:COMMON_CLASSES]
    passed = True
    for name, options in CLASSIFIERS.items():
        print(f"\n| {name} | Recall | The others lose | Recall, in a row | The others lose |\n|---|---|---|---|---|")
        rows = {label: left_out(train, test, label, options) for label in common}
        rows["mean"] = np.mean(list(rows.values()), axis=0)
        for label, row in rows.items():
            print(f"| {label} | {' | '.join(f'{figure:.3f}' for figure in row)} |", flush=True)
        passed &= rows["mean"][0] >= LEAST_RECALL
    return passed


def costs(data):
    hapt, gas = (pd.read_csv(data / name / "train.csv.gz") for name in ("hapt", "gas_drift"))
    walking = hapt[hapt["label"] == hapt["label"].value_counts().index[0]]
    channels = [name for name in walking if name not in ("recording", "subject", "t", "label")]
    detector = {"task": "anomaly", "slots": 1}
    cases = {
        "detector, 40 features of 128 × 5": (
            walking,
            detector | {"window": 128, "channels": channels[:5], "features": "mean,std,haar"},
        ),
        "detector, rows of 40": (gas.select_dtypes("float").iloc[:, -40:], detector | {"window": 1}),
        "classifier, 72 features of 128 × 6": (hapt, {"window": 128, "model": "logistic"}),
    }
    for name in [name for name in cases if name.startswith("detector")]:
        frame, options = cases[name]
        cases[f"{name}, --watch score"] = frame, options | {"watch": "score"}
    print("\n| Model | Chip | Memory | Flash | RAM | `learn` | `predict_with` | `predict` |\n|" + "---|" * 8)
    passed = True
    for name, (frame, options) in cases.items():
        model = edge_ml.train(frame, adaptive=True, **options)
        for chip in ("cortex-m0", "cortex-m4"):
            report = verify(model, CHIPS[chip], examples_for(model, frame).counts(model.contract), most_compared=50)
            cost = report.learning
            figures = cost.memory_bytes, cost.flash_bytes, cost.ram_bytes
            figures += cost.learn_instructions, cost.answer_instructions, cost.trained_instructions
            print(f"| {name} | {chip} | {' | '.join(f'{figure:,}' for figure in figures)} |", flush=True)
            is_small = model.task != "anomaly" or (
                model.learning.head.space.size == 40 and cost.memory_bytes <= MOST_MEMORY
            )
            is_cheap = cost.learn_instructions <= MOST_PREDICTIONS * cost.trained_instructions
            has_a_watch = bool(model.alarm.channels)  # benchmarks.machines holds the limit for its larger memory
            passed &= (has_a_watch or (is_small and is_cheap)) and not report.mismatches
    return passed


def main(data):
    passed = all([pump(data), activities(data), costs(data)])
    print(f"\nThe limits {'hold' if passed else 'do NOT hold'}.")
    return passed


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    raise SystemExit(not main(Path(os.environ["EDGE_ML_DATA"])))
