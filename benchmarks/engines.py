"""Microseconds for a window on each engine, alone and in a batch, from counts to all outputs; and in `predict`.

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
    print(f"| Model | Windows a call | {' | '.join(ENGINES)} | `predict` |\n|{'---|' * (len(ENGINES) + 3)}")
    for name, options in MODELS.items():
        model = edge_ml.train(recordings, **options)
        windows = np.concatenate(list(examples_for(model, recordings).batches()))
        engines = [open_engine(model, engine)[1] for engine in ENGINES]
        for size in (1, BATCH):
            some = windows[:: len(windows) // size][:size].copy()
            times = [microseconds(engine, model.quantize(some)) for engine in engines]
            times.append(microseconds(model.predict, some))
            print(f"| {name} | {size} | {' | '.join(f'{time:,.1f}' for time in times)} |", flush=True)


if __name__ == "__main__":
    main()
