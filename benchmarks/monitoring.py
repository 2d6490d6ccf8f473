"""What the status page costs, and how drift behaves on real recordings. Linux; mosquitto; EDGE_ML_DATA.

python -m benchmarks.monitoring
"""

import logging
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd

import edge_ml
from benchmarks.gateway import Receiver, messages, write_models
from benchmarks.receivers import HOP
from edge_ml.data import examples_for
from edge_ml.model.ranges import measured
from gateway.mqtt import topics
from gateway.mqtt.connection import connection
from sensors_sim.broker import Broker, free_port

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


def cost(model, *options, count=10_000):
    """CPU µs for each block of a backlog from 1,000 devices, and MB at the peak."""
    online = Event()
    with TemporaryDirectory() as scratch, Broker(Path(scratch)) as broker:
        words = ["-m", "edge_ml", "gateway", model, "--broker", str(broker.address), "--state", scratch, *options]
        with (
            connection(broker.address, topics.STATUS.format("+"), lambda _: online.set()),
            subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process,
        ):
            try:
                assert online.wait(120)
                running = Receiver(process, broker.address)
                spent = [running.cpu_for(messages(n * count, count, 1000, HOP)) for n in range(4)]
                for path in ("status.json", "metrics") * bool(options):
                    build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{options[1]}/{path}").read()
                return np.median(spent[1:]), running.figure("status", "VmHWM") / 1024
            finally:
                process.terminate()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    drift(Path(os.environ["EDGE_ML_DATA"]))
    with TemporaryDirectory() as models:
        write_models(Path(models))
        off, on = (cost(Path(models, "windows.edgeml"), *more) for more in ([], ["--status", str(free_port())]))
    print(f"With --status: {on[0] / off[0]:.2f} × the CPU of {off[0]:.0f} µs; {on[1]:.1f} MB against {off[1]:.1f} MB.")
