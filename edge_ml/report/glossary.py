"""Features and stages in plain words."""

import re

MEANINGS = {
    "mean": "average level",
    "min": "lowest value",
    "max": "highest value",
    "p2p": "peak to peak",
    "std": "size of the swings",
    "rms": "root mean square",
    "energy": "sum of squares",
    "crossings": "crossings of the mean",
    "crest": "peak over typical swing",
    "kurtosis": "how spiky it is",
    "parts": "shape over time",
    "haar": "coarse frequency bands",
    "fft": "frequency bands",
    "fine": "narrow frequency bands",
    "corr": "how channels move together",
    "states": "time in each state",
    "sweep": "one pass over the window",
    "unpair": "part of the FFT",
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
