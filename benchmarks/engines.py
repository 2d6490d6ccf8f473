"""Microseconds for a window on each engine, alone and in a batch, from counts to all outputs.

python -m benchmarks.engines
"""

import logging
import timeit

import numpy as np

import edge_ml
from edge_ml.data import examples_for
from edge_ml.engines.runner import ENGINES, open_engine
from sensors_sim.scenarios.motor import motor

BATCH = 256
MODELS = {
    "mlp on 3 × 128 samples": {"model": "mlp", "window": 128},
    "forest on 3 × 128 samples": {"model": "forest", "window": 128},
    "mlp on a row of 3": {"model": "mlp", "window": 1, "hop": 20},
}


def microseconds(engine, counts):
    timer = timeit.Timer(lambda: engine(counts))
    calls = timer.autorange()[0]
    return 1e6 * min(timer.repeat(3, calls)) / calls / len(counts)


def main():
    logging.disable(logging.WARNING)
    recordings = motor(machines=6)
    print(f"| Model | Windows a call | {' | '.join(ENGINES)} |\n|{'---|' * (len(ENGINES) + 2)}")
    for name, options in MODELS.items():
        model = edge_ml.train(recordings, **options)
        counts = np.concatenate(list(examples_for(model, recordings).counts(model.contract)))
        engines = [open_engine(model, engine)[1] for engine in ENGINES]
        for size in (1, BATCH):
            times = (microseconds(engine, counts[:: len(counts) // size][:size]) for engine in engines)
            print(f"| {name} | {size} | {' | '.join(f'{time:,.1f}' for time in times)} |", flush=True)


if __name__ == "__main__":
    main()
