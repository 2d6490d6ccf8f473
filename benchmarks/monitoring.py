"""What the status page costs, and how drift behaves on real recordings. Linux; mosquitto; EDGE_ML_DATA.

python -m benchmarks.monitoring
"""

import logging
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd

import edge_ml
from benchmarks.gateway import gateway_command, messages, started, write_models
from benchmarks.receivers import HOP
from edge_ml.data import examples_for
from edge_ml.model.ranges import measured
from sensors_sim.broker import free_port

HELD_OUT = {
    "hapt": "subject",
    "watch_exercises": "subject",
    "xiao_gestures": "recording",
    "cwru_bearing": "recording",
    "power_plant": None,
    "occupancy": None,
}


def drift(folder):
    print("| Data | Held out | As it is | × 9.81 | ÷ 9.81 |")
    for name, key in HELD_OUT.items():
        frame = pd.read_csv(folder / name / "train.csv.gz")
        held = frame[key].isin(frame[key].unique()[1::4]) if key else frame.index >= 0.75 * len(frame)
        model = edge_ml.train(frame[~held], model="tree", features="std,mean")
        windows = np.concatenate(list(examples_for(model, frame[held]).batches()))
        low, high = np.transpose(model.facts["ranges"])
        values = [measured(model.contract, windows * scale) for scale in (1, 9.81, 1 / 9.81)]
        shares = " | ".join(f"{((v < low) | (v > high)).any(axis=1).mean():.1%}" for v in values)
        print(f"| {name} | {f'{key}s' if key else 'last rows'} | {shares} |", flush=True)


def cost(model, status_port=None, count=10_000):
    """Returns the CPU µs for each block of a backlog from 1,000 devices, and the MB at the peak."""
    options = ["--status", str(status_port)] if status_port else []
    with started(gateway_command(model, *options)) as running:
        spent = [running.cpu_for(messages(n * count, count, 1000, HOP)) for n in range(4)]
        if status_port:
            for path in ("status.json", "metrics"):
                build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{status_port}/{path}").read()
        return np.median(spent[1:]), running.figure("status", "VmHWM") / 1024


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    drift(Path(os.environ["EDGE_ML_DATA"]))
    with TemporaryDirectory() as models:
        write_models(Path(models))
        model = Path(models, "windows.edgeml")
        cpu_off, memory_off = cost(model)
        cpu_on, memory_on = cost(model, free_port())
    print(
        f"With --status: {cpu_on / cpu_off:.2f} × the CPU of {cpu_off:.0f} µs; "
        f"{memory_on:.1f} MB against {memory_off:.1f} MB."
    )
