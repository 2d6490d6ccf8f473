"""The made-up history of a smart plug that reports on change."""

import numpy as np
import pandas as pd

HEARTBEAT = 300
START = 1_772_409_600
APPLIANCES = {"kettle": (2000, 240), "fridge": (90, 900), "washer": (400, 1800)}
"""Each has its usual watts and seconds."""


def history(seed=0, runs=24):
    """One appliance after another runs, with an idle time between them. A washer's power swings."""
    rng = np.random.default_rng(seed)
    seconds = []
    for name in list(APPLIANCES) * (runs // len(APPLIANCES)):
        watts, length = (int(usual * rng.uniform(0.8, 1.2)) for usual in APPLIANCES[name])
        swings = rng.uniform(0.2, 1.8, length).repeat(15)[:length] if name == "washer" else np.ones(length)
        seconds += [(0, "idle")] * rng.integers(1200, 3600) + [(int(watts * swing), name) for swing in swings]
    rows = [(0, 0, "idle")]
    for t, (power, label) in enumerate([*seconds, (0, "idle")]):
        if power != rows[-1][1] or t - rows[-1][0] >= HEARTBEAT:
            rows.append((t, power, label))
    frame = pd.DataFrame(rows, columns=["time", "power", "label"])
    return frame.assign(time=pd.to_datetime(START + frame["time"], unit="s", utc=True).map(pd.Timestamp.isoformat))
