"""Small adaptive models, and rows for them."""

from functools import cache

import numpy as np

import edge_ml
from edge_ml.data import examples_for
from tests.support.families import annotated_motors

CENTRES = {"idle": (0, 0, 0), "run": (8, 0, 0), "jam": (0, 8, 0), "leak": (0, 0, 8), "far": (90, -70, 40)}
ON_MOTORS = {
    "detector": {"task": "anomaly", "features": "mean,std,haar", "slots": 1},
    "detector of states": {"task": "anomaly", "features": "p2p,parts,fft", "slots": 3, "window": 48, "hop": 16},
    "classifier": {"model": "lda", "features": "std,haar", "unknown": True, "slots": 3},
    "trees": {"model": "tree", "features": "std,max", "states": "gear", "channels": "ax,gear", "slots": 1},
    "kernels": {"model": "ridge", "features": "kernels", "keep": 40},
    "rows": {"model": "logistic", "window": 1},
}


def noise(count, centre=0, spread=1, width=3, seed=0):
    return np.random.default_rng(seed).normal(centre, spread, (count, width))


def rows_of(label, count, seed=1):
    return noise(count, CENTRES[label], seed=seed)


@cache
def detector(width=3, **options):
    return edge_ml.train(noise(300, width=width, seed=9), task="anomaly", window=1, adaptive=True, **options)


@cache
def classifier(**options):
    known = ["idle", "run", "jam"]
    X = np.concatenate([rows_of(label, 80, seed=at + 10) for at, label in enumerate(known)])
    return edge_ml.train(X, np.repeat(known, 80), model="logistic", window=1, adaptive=True, **options)


@cache
def on_motors(kind):
    if kind == "wide rows":
        X = np.exp(noise(300, spread=4))
        return edge_ml.train(X, task="anomaly", window=1, adaptive=True)
    options = {"window": 32, "channels": "ax,ay,az"} | ON_MOTORS[kind]
    return edge_ml.train(annotated_motors(), adaptive=True, **options)


def counts_for(kind):
    model = on_motors(kind)
    if kind == "wide rows":
        return model.quantize(np.exp(noise(100, spread=4, seed=3)))[:, None]
    return next(examples_for(model, annotated_motors()).counts(model.contract))


def alarms(model, X):
    return (model.predict(X) == "anomaly").mean()
