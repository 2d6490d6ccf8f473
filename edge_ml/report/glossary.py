"""Explains features and stages in plain words."""

import re

from edge_ml.features.catalogue import CATALOGUE

MEANINGS = {
    **{name: feature.meaning for name, feature in CATALOGUE.items()},
    "energy": "sum of squares",
    "sweep": "one pass over the window",
    "unpair": "part of the FFT",
    "mel": "the spectrum of each frame of sound, in mel bands",
    "mfcc": "cepstral coefficients of each frame of sound",
    "log2": "logarithm",
    "gain": "amplifies quiet signals",
    "features": "the remaining features",
    "feature": "gathers the features",
    "scale": "weighting and rescaling",
    "pca": "compresses the features",
    "linear": "weighted sums",
    "hidden": "a layer of the network",
    "trees": "decision trees",
    "strangeness": "distance from the usual",
    "decision": "scores the labels and picks one",
}


def meaning(name: str) -> str:
    return next((MEANINGS[word] for word in re.findall(r"[a-z0-9]+", name) if word in MEANINGS), "")
