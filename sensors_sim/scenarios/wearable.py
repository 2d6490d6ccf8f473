"""Simulates people's activities, as an accelerometer and a gyroscope on the wrist feel them.

The forearm is a pendulum on a body that bounces with each step. Its axis is x, and it swings about z.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from edge_ml.ir import Floats, Ints

RATE_HZ = 50
GRAVITY = 9.81
ACTIVITIES = {
    # steps a second; the arm's lift and swing (rad); bounce, heel strike and road rumble (g); fidgeting (rad)
    "sitting": (1.0, 1.2, 0.0, 0.0, 0.0, 0.0, 0.05),
    "standing": (1.0, 0.3, 0.0, 0.0, 0.0, 0.0, 0.08),
    "walking": (1.85, 0.2, 0.3, 0.2, 0.25, 0.0, 0.05),
    "stairs": (1.55, 0.45, 0.17, 0.28, 0.15, 0.0, 0.07),
    "running": (2.7, 1.3, 0.45, 0.8, 0.9, 0.0, 0.06),
    "cycling": (2.4, 1.0, 0.015, 0.04, 0.0, 0.09, 0.03),
}
BOUT_SPREAD = (0.06, 0.25, 0.25, 0.15, 0.25, 0.4, 0.4)
"""An activity's numbers differ from one bout to the next by these standard deviations of their logarithms."""
CHANNELS = ("ax", "ay", "az", "gx", "gy", "gz")


@dataclass(frozen=True)
class Person:
    habits: Floats
    """These factors multiply an activity's numbers for this person."""
    arm_metres: float
    strap: Floats
    """This matrix rotates the forearm's axes to the sensor's."""

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> "Person":
        strap = Rotation.from_rotvec(rng.normal(0, (0.35, 0.1, 0.1))).as_matrix()
        return cls(rng.lognormal(0, 0.8 * np.array(BOUT_SPREAD)), rng.uniform(0.4, 0.55), strap)


def motion(person: Person, activities: Ints, rng: np.random.Generator) -> pd.DataFrame:
    """Returns the signal for each sample's activity, in g and °/s.

    Activities blend into each other in a second or so.
    """
    samples = len(activities)
    bouts = np.cumsum(np.diff(activities, prepend=activities[0]) != 0)

    def wavering(seconds: float) -> Floats:
        """Returns smooth noise with a standard deviation of 1."""
        width = seconds * RATE_HZ
        margin = int(4 * width) + 1
        smooth: Floats = gaussian_filter1d(rng.normal(0, (2 * np.pi**0.5 * width) ** 0.5, samples + 2 * margin), width)
        return smooth[margin:-margin]

    styles = person.habits * rng.lognormal(0, BOUT_SPREAD, (bouts[-1] + 1, len(BOUT_SPREAD)))
    numbers = np.array(list(ACTIVITIES.values()))[activities] * styles[bouts]
    cadence, lift, swing, bounce, strike, rumble, fidget = gaussian_filter1d(numbers, RATE_HZ / 3, axis=0).T
    steps = np.cumsum(cadence * (1 + 0.03 * wavering(0.5))) / RATE_HZ + 2 * rng.random()
    fidget = fidget * np.exp(0.8 * wavering(1))  # it comes in bursts
    pitch = lift + swing * (1 + 0.1 * wavering(0.5)) * np.sin(np.pi * steps) + fidget * wavering(0.3)
    roll = 0.3 * swing * np.sin(np.pi * steps + 1) + 2 * fidget * wavering(0.4)
    pitching, rolling = np.gradient(pitch) * RATE_HZ, np.gradient(roll) * RATE_HZ
    heel = np.exp(-8 * (steps % 1)) * np.sin(8 * np.pi * steps)
    up = 1 + bounce * np.cos(2 * np.pi * steps) + strike * heel + rumble * wavering(0.015)
    ahead = 0.4 * bounce * np.sin(2 * np.pi * steps) + 0.5 * rumble * wavering(0.015)
    reach = person.arm_metres / GRAVITY
    along = up * np.cos(pitch) - ahead * np.sin(pitch) + reach * pitching**2
    across = up * np.sin(pitch) + ahead * np.cos(pitch) + reach * np.gradient(pitching) * RATE_HZ
    felt = np.stack([-along, across * np.cos(roll), -across * np.sin(roll)], axis=1) @ person.strap
    turning = np.degrees(np.stack([rolling, pitching * np.sin(roll), pitching * np.cos(roll)], axis=1)) @ person.strap
    values = np.hstack([rng.normal(felt, 0.01).round(3), rng.normal(turning, 0.5).round(1)])
    labels = np.array(list(ACTIVITIES), object)[activities]
    return pd.DataFrame(
        {"t": np.arange(samples) / RATE_HZ, **dict(zip(CHANNELS, values.T, strict=True)), "label": labels}
    )


def wearable(seed: int, people: int, seconds: float) -> pd.DataFrame:
    """Returns a labelled recording of each person in each activity."""
    rng = np.random.default_rng(seed)
    recordings = {}
    for number in range(1, people + 1):
        person = Person.drawn(rng)
        subject = f"wearable{seed}-{number}"
        for at, activity in enumerate(ACTIVITIES):
            recordings[f"{subject}-{activity}", subject] = motion(person, np.full(round(seconds * RATE_HZ), at), rng)
    return pd.concat(recordings, names=["recording", "subject"]).reset_index(level=[0, 1]).reset_index(drop=True)


def timeline(rng: np.random.Generator, seconds: float) -> pd.DataFrame:
    """Simulates one person, who takes up another activity every 10 to 40 seconds."""
    person = Person.drawn(rng)
    count = int(seconds / 10) + 2
    bouts = (rng.integers(len(ACTIVITIES)) + np.cumsum(rng.integers(1, len(ACTIVITIES), count))) % len(ACTIVITIES)
    activities = np.repeat(bouts, rng.integers(10 * RATE_HZ, 40 * RATE_HZ, count))
    return motion(person, activities[: round(seconds * RATE_HZ)], rng)
