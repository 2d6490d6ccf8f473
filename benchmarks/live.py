"""The CPU time that a route takes for a hop of live sound, with whole windows and with columns. No broker takes part.

EDGE_ML_DATA=path/to/data python -m benchmarks.live [WORD_MODEL]

Without a model, it trains one on data/keywords. It exits with 1 if a limit is missed or a result differs.
"""

import logging
import os
import struct
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import edge_ml
from benchmarks import words
from edge_ml.engines.runner import Declaration, open_runner
from gateway.config import RouteSettings
from gateway.streams.routes import Route

LEAST_GAINS = {("native", 1): 1.2, ("native", 20): 1.5, ("numpy", 1): 0.8, ("numpy", 20): 1.2}
"""On this engine, with this many devices in a batch, columns must be so many times faster than whole windows."""
HOPS = 300
ROUNDS = 3


def played(runner, settings, devices):
    """Returns the microseconds for a hop, and the results. Each message completes one window."""
    contract, hops = runner.interface.contract, HOPS // devices
    shape = devices, contract.window + hops * contract.hop, len(contract.channels)
    samples = np.random.default_rng(0).integers(-100, 100, shape, "<i2")
    route, rate = Route(settings, runner), contract.rate_hz or 100

    def send(first, end):
        for device in range(devices):
            payload = struct.pack("<Q", round(first * 1e6 / rate)) + samples[device, first:end].tobytes()
            route.take(f"sensors/{device}/data", str(device), payload, False, end / rate, 0)
        return route.finish()

    send(0, contract.window)
    started = time.process_time()
    results = [send(first, first + contract.hop) for first in range(contract.window, shape[1], contract.hop)]
    spent = time.process_time() - started
    assert route.counts["results"] + route.counts["unchanged"] == devices * (hops + 1)
    return 1e6 * spent / hops / devices, results


def holds(path, scale):
    passed = True
    for (engine, devices), least in LEAST_GAINS.items():
        settings = RouteSettings(model=str(path), decoder="int16", header=["time:u64"], time_unit="us", scale=scale)
        runner = open_runner(path, engine, Declaration())
        pair = runner, runner.live()
        rounds = [[played(each, settings, devices) for each in pair] for _ in range(ROUNDS)]
        (whole, wanted), (columns, found) = map(min, zip(*rounds, strict=True))
        print(f"| {path.stem} | {engine} | {devices} | {whole:,.0f} | {columns:,.0f} | {whole / columns:.1f} |")
        passed &= whole / columns >= least and found == wanted
    return passed


def main(folder):
    logging.disable(logging.WARNING)
    data = Path(os.environ["EDGE_ML_DATA"])
    spotter = (
        edge_ml.load(sys.argv[1]) if sys.argv[1:] else words.trained(words.split(data / "keywords", False)[0], None)
    )
    spotter.save(folder / "words.edgeml")
    edge_ml.from_tflite(data / "stateful" / "mlperf_wake_word.tflite", hop=1).save(folder / "mlperf_wake_word.edgeml")
    print("| Model | Engine | Devices | µs a hop, whole | With columns | Gain |\n" + "|---" * 6 + "|")
    return all([holds(folder / "words.edgeml", 30), holds(folder / "mlperf_wake_word.edgeml", 0.01)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        raise SystemExit(not main(Path(scratch)))
