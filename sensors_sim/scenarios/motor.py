"""Simulates the vibration of electric motors, as a three-axis accelerometer on the bearing housing feels it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from edge_ml.ir import Floats
from sensors_sim.scenarios.speeds import Speed, speed_at_samples

RATE_HZ = 2000
STATES = ("normal", "imbalance", "misalignment", "inner_race", "outer_race")
DEFECT_ORDERS = {"inner_race": 5.415, "outer_race": 3.585}
"""A defect makes this many impacts for each turn of the shaft, in a bearing with nine balls."""


@dataclass(frozen=True)
class Machine:
    shaft_hz: float
    resonance_hz: float
    mounting: Floats
    """This matrix maps radial, tangential and axial vibration to the sensor's axes."""
    noise: float

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> "Machine":
        tilt = np.linalg.qr(np.eye(3) + rng.normal(0, 0.12, (3, 3)))[0]
        mounting = tilt * np.sign(tilt.diagonal()) * rng.uniform(0.8, 1.25)
        return cls(rng.uniform(24, 30), rng.uniform(550, 750), mounting, rng.uniform(0.02, 0.04))


def vibration(
    machine: Machine, state: str, samples: int, rng: np.random.Generator, onset: int = 0, speed: Speed = 1
) -> Floats:
    """Returns samples × 3, in g, at a random load and severity. The machine is healthy before the sample `onset`.

    The shaft's tones grow with the square of the speed, and a defect's impacts in proportion to it.
    """
    pace = speed_at_samples(speed, samples)
    load = rng.uniform(0.4, 1)
    severity = rng.uniform(0.6, 1.4)
    wander = np.arcsin(np.sin(np.cumsum(rng.normal(0, 0.002, samples))))  # a random walk between two walls
    shaft_hz = pace * (machine.shaft_hz * (1 - 0.04 * load) + wander)
    turns = np.cumsum(shaft_hz) / RATE_HZ + rng.random()
    # These are in g. The rows are 1, 2 and 3 times the shaft's speed; the columns are radial, tangential and axial.
    harmonics = np.array([[0.06, 0.05, 0.02], [0.02, 0.02, 0.01], [0.01, 0.01, 0.01]]) * rng.uniform(0.6, 1.6, (3, 3))
    healthy = harmonics.copy()
    faulty = np.arange(samples) >= onset
    if state == "imbalance":
        harmonics[0] += severity * np.array([0.2, 0.17, 0.02]) * (machine.shaft_hz / 27) ** 2
    if state == "misalignment":
        harmonics += severity * load**0.5 * np.array([[0.02, 0.02, 0.08], [0.12, 0.08, 0.1], [0.04, 0.03, 0.04]])
    signal = np.zeros((samples, 3))
    for order, (before, since, phase) in enumerate(zip(healthy, harmonics, rng.random((3, 3)), strict=True), 1):
        signal += np.where(faulty[:, None], since, before) * np.sin(2 * np.pi * (turns[:, None] * order + phase))
    signal *= pace[:, None] ** 2
    if state in DEFECT_ORDERS:
        impacts = np.diff(np.floor(turns * DEFECT_ORDERS[state]), prepend=np.floor(turns[0] * DEFECT_ORDERS[state]))
        # An inner defect turns with the shaft, in and out of the loaded zone; an outer one stays in it.
        angle = 2 * np.pi * turns if state == "inner_race" else np.zeros(samples)
        force = impacts * severity * load**0.5 * rng.uniform(0.7, 1.3, samples) * (0.3 + 0.2 * np.cos(angle))
        after = np.arange(40) / RATE_HZ  # each impact rings the housing, which dies away in these 20 ms
        ring = np.exp(-350 * after) * np.sin(2 * np.pi * machine.resonance_hz * after)
        for axis, share in enumerate((np.cos(angle), np.sin(angle), 0.2)):
            signal[:, axis] += np.convolve(faulty * pace * force * share, ring)[:samples]
    gravity = np.array([1.0, 0, 0])
    felt: Floats = (signal + gravity) @ machine.mounting + rng.normal(0, machine.noise, (samples, 3))
    return felt


def motor(seed: int = 0, machines: int = 16, seconds: float = 1.5, speed: Speed = 1) -> pd.DataFrame:
    """Returns a labelled recording of each machine in each state. Each recording goes through all of `speed`."""
    rng = np.random.default_rng(seed)
    samples = round(seconds * RATE_HZ)
    recordings = []
    for number in range(1, machines + 1):
        machine = Machine.drawn(rng)
        subject = f"motor{seed}-{number}"
        for state in STATES:
            ax, ay, az = vibration(machine, state, samples, rng, speed=speed).round(4).T
            about = {"recording": f"{subject}-{state}", "subject": subject, "t": np.arange(samples) / RATE_HZ}
            recordings.append(pd.DataFrame(about | {"ax": ax, "ay": ay, "az": az, "label": state}))
    return pd.concat(recordings, ignore_index=True)


def timeline(rng: np.random.Generator, seconds: float, speed: Speed = 1) -> pd.DataFrame:
    """Simulates one machine that starts healthy. Half of them develop a fault, between 20% and 80% of the way."""
    machine = Machine.drawn(rng)
    at = np.arange(round(seconds * RATE_HZ))
    state = STATES[rng.integers(1, len(STATES)) if rng.random() < 0.5 else 0]
    onset = int(np.ceil(rng.uniform(0.2, 0.8) * len(at)))
    ax, ay, az = vibration(machine, state, len(at), rng, onset, speed).round(4).T
    label = np.array([STATES[0], state], object)[(at >= onset).astype(int)]
    return pd.DataFrame({"t": at / RATE_HZ, "ax": ax, "ay": ay, "az": az, "label": label})
