"""Motors with turned sensors, and detectors that can learn them."""

import json
import zlib
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import edge_ml
from edge_ml.model.learning.memory import Status
from gateway.storage.intake import Message
from sensors_sim.scenarios.motor import RATE_HZ, Machine, motor, vibration

WINDOW = 64
HOP = 32
LEARN = 40
FAULT_HOP = 150
"""Each motor is healthy until this hop."""


@cache
def detector(seed=0, slots=1):
    normal = motor(seed, machines=4, seconds=1).query("label == 'normal'")
    options = {"model": "mahalanobis", "features": "mean,std", "window": WINDOW, "hop": HOP}
    return edge_ml.train(normal, task="anomaly", adaptive=True, slots=slots, **options)


@cache
def samples(device):
    rng = np.random.default_rng(zlib.crc32(device.encode()))
    return vibration(Machine.drawn(rng), "imbalance", 200 * HOP, rng, FAULT_HOP * HOP)[:, [1, 2, 0]].round(4)


def windows(device):
    return sliding_window_view(samples(device), WINDOW, axis=0)[::HOP].swapaxes(1, 2)


def hops(device, first, end, scale=1.0):
    """A message for each hop. Window n is complete with hop n + 1."""
    messages = []
    for hop in range(first, end):
        rows = samples(device)[hop * HOP : (hop + 1) * HOP] * scale
        payload = {"t": hop * HOP / RATE_HZ} | dict(zip(["ax", "ay", "az"], rows.T.tolist(), strict=True))
        messages.append(Message(f"sensors/{device}/data", json.dumps(payload).encode()))
    return messages


def said(results, device):
    """A device's predictions with their scores, in the order of time."""
    own = sorted((result for result in results if result["device"] == device), key=lambda result: result["t"])
    return [(result["prediction"], result.get("score")) for result in own]


def answers(model, of):
    return list(zip(model.predict(of).tolist(), model.scores(of)[:, 0].tolist(), strict=True))


def after_learning(model, of):
    """What a device says that learns the first of these windows, until it has enough, and answers the rest."""
    statuses = model.learning.learn(model.learning.memory.empty(), model.quantize(of))
    count = max(LEARN, statuses.tolist().index(Status.ENOUGH) + 1)
    return [("learning", None)] * count + answers(model.learn(of[:count]), of[count:])
