"""What the methods reach on real data.

EDGE_ML_DATA=path/to/data python -m benchmarks.methods
"""

import logging
import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split

import edge_ml
from edge_ml.stages.heads.learners.kinds import KINDS
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify


def digits():
    X, y = load_digits(return_X_y=True)
    return train_test_split(X, y, test_size=0.3, random_state=0, stratify=y)


def digits_knn():
    X, unseen, y, truth = digits()
    model = edge_ml.train(X, y, model="knn")
    return model, edge_ml.evaluate(model, unseen, truth)["accuracy"]


def power_plant_boosting(data):
    model = edge_ml.train(data / "power_plant" / "train.csv.gz", model="boosting")
    return model, edge_ml.evaluate(model, data / "power_plant" / "test.csv.gz")["rmse"]


def parts(folder):
    return [pd.read_csv(folder / f"{part}.csv.gz") for part in ("train", "test")]


def pump_anomalies(data):
    """A model for each recording, as published; the scores are over all test rows together."""
    train, test = parts(data / "skab_pump")
    truth = test["label"] == "anomaly"
    print("\n| `--model` | F1 | False alarms |\n|---|---|---|")
    for kind in KINDS["anomaly"]:
        alarms = pd.Series(False, test.index)
        for recording, rows in test.groupby("recording"):
            normal = train[train["recording"] == recording].drop(columns="label")
            alarms[rows.index] = edge_ml.train(normal, task="anomaly", model=kind).predict(rows) == "anomaly"
        print(f"| `{kind}` | {f1_score(truth, alarms):.3f} | {alarms[~truth].mean():.1%} |", flush=True)


def few_labels(data):
    """Accuracy with 5% of the training rows labelled, as the mean over five draws of those rows."""
    X, unseen, y, truth = digits()
    sets = {"digits": [pd.DataFrame(a).add_prefix("p").assign(label=b) for a, b in ((X, y), (unseen, truth))]}
    sets |= {name: parts(data / name) for name in ("occupancy", "gas_drift")}
    ways = ("ignore", "self-training", "spreading")
    print(f"\n| Data | {' | '.join(f'`{way}`' for way in ways)} | All labels |\n|---|---|---|---|---|")
    for name, (train, test) in sets.items():

        def accuracy(share, way, seed, train=train, test=test):
            labels = train["label"].where(np.random.default_rng(seed).random(len(train)) < share)
            model = edge_ml.train(train.assign(label=labels), model="logistic", unlabelled=way)
            return edge_ml.evaluate(model, test)["accuracy"]

        means = [np.mean([accuracy(0.05, way, seed) for seed in range(5)]) for way in ways]
        print(f"| {name} | {' | '.join(f'{a:.3f}' for a in [*means, accuracy(1, 'ignore', 0)])} |", flush=True)


def main():
    logging.disable(logging.WARNING)
    data = Path(os.environ["EDGE_ML_DATA"])
    for what, (model, score) in {
        "digits accuracy": digits_knn(),
        "power_plant RMSE": power_plant_boosting(data),
    }.items():
        cost = verify(model, CHIPS["cortex-m0"])
        print(f"{model.facts['kind']}, {what} {score:.3f}, in {cost.flash_bytes:,} bytes ({cost.compiler})")
    pump_anomalies(data)
    few_labels(data)


if __name__ == "__main__":
    main()
