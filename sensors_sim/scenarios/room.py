"""Simulates an office's air and light, minute by minute, as people come and go."""

from itertools import accumulate

import numpy as np
import pandas as pd

from edge_ml.ir import Floats

RATE_HZ = 1 / 60
DAY = 1440
"""A day has this many minutes, and so this many samples."""
OUTDOOR_PPM = 420
BREATH_CO2 = 18_000
"""A seated person adds this much CO₂ in an hour, in ppm × m³."""
BREATH_WATER = 50
"""A seated person adds this many grams of water in an hour."""
BODY_WATTS = 100


def settling(towards: Floats, per_hour: Floats | float) -> Floats:
    """Returns a first-order lag, as of well-mixed air that moves towards a level: dx/dt = rate × (level - x)."""
    kept = np.broadcast_to(np.exp(-np.asarray(per_hour) / 60), towards.shape)
    steps = zip(towards.tolist(), kept.tolist(), strict=True)
    return np.array([*accumulate(steps, lambda x, step: step[0] + (x - step[0]) * step[1], initial=towards[0])][1:])


def spells(minutes: int, on: float, off: float, rng: np.random.Generator) -> Floats:
    """Returns spells of 1 and of 0 in turn, which last `on` and `off` minutes on average."""
    lengths = 1 + rng.exponential((off, on), (int(2 * minutes / (on + off)) + 20, 2)).ravel()
    return np.asarray(np.searchsorted(np.cumsum(lengths), np.arange(minutes)) % 2, np.float64)


def presence(days: int, desks: int, rng: np.random.Generator) -> Floats:
    """Counts the people in each minute. Each has their own hours, lunch and meetings, and seldom works weekends."""
    hour = np.arange(DAY) / 60
    people = np.zeros(days * DAY)
    workday = (np.arange(days)[:, None] + rng.integers(7)) % 7 < 5
    for _ in range(desks):
        usual_hours = rng.normal((8.5, 12.2, 17.3), (0.7, 0.3, 1), (days, 3)).T[:, :, None]
        own_offset = rng.normal(0, 0.4)
        comes, lunch, leaves = usual_hours + own_offset
        working = rng.random((days, 1)) < np.where(workday, 0.85, 0.08)
        there = working & (comes < hour) & (hour < leaves) & (abs(hour - lunch - 0.4) > 0.4)
        people += there.ravel() * (1 - spells(days * DAY, 30, 100, rng))
    return people


def timeline(rng: np.random.Generator, seconds: float) -> pd.DataFrame:
    """Simulates one room from a random time of day, in ppm, °C, % and lux. Earlier hours let the air settle."""
    first = int(rng.integers(DAY // 2, 3 * DAY // 2))
    samples = round(seconds * RATE_HZ)
    days = (first + samples) // DAY + 1
    minutes = days * DAY
    desks = int(rng.integers(1, 5))
    volume = desks * rng.uniform(25, 45)  # m³
    hour = np.arange(minutes) % DAY / 60
    people = presence(days, desks, rng)
    occupied = people > 0

    def weather(hours: float) -> Floats:
        """Returns slow noise with a standard deviation of 1."""
        return settling(np.append(0, rng.normal(0, (120 * hours) ** 0.5, minutes - 1)), 1 / hours)

    sun = np.maximum(0, np.cos((hour - 12.5) * np.pi / 12) + rng.uniform(-0.3, 0.3)) / (1 + np.exp(-1.5 * weather(3)))
    daylight = sun * rng.uniform(200, 1200)
    # Lamps go on when it is dim. They stay on through short absences, and on some nights.
    wanted = pd.Series(occupied & (daylight < rng.uniform(150, 500))).rolling(int(rng.integers(10, 60)), 1).max()
    lamps = np.maximum(wanted.to_numpy(), spells(minutes, 300, 4000, rng))
    changes = rng.uniform(0.4, 1.5) + 5 * spells(minutes, 20, 150, rng) * occupied  # air changes in an hour
    flow = changes * volume
    co2 = settling(OUTDOOR_PPM + 10 * weather(6) + people * BREATH_CO2 / flow, changes)
    outdoors = rng.uniform(2, 16) + 4 * np.cos((hour - 15) * np.pi / 12) + 2 * weather(24)
    heated = rng.uniform(19.5, 21.5) - 2.5 * ((hour < 6) | (hour > 19))
    walls = 3 * volume  # the heat lost through them, in W/K
    air = 0.33 * flow  # air holds 0.33 Wh/(m³ K)
    watts = people * BODY_WATTS + 15 * desks * lamps + 6 * volume * sun
    temperature = settling((walls * heated + air * outdoors + watts) / (walls + air), 0.6)
    water = settling(rng.uniform(5, 8) + 0.6 * weather(24) + people * BREATH_WATER / flow, changes / 2)  # g/m³
    saturation = 17.3 * np.exp(0.06 * (temperature - 20))  # g/m³: 17.3 at 20 °C, and 6% more for each degree
    readings = {
        "co2": rng.normal(co2 + rng.normal(0, 30), 10).round(),
        "temperature": rng.normal(temperature + rng.normal(0, 0.3), 0.03).round(2),
        "humidity": rng.normal(100 * water / saturation, 0.2).clip(0, 100).round(1),
        "light": rng.normal(daylight + lamps * rng.uniform(200, 500), 2).clip(0).round(),
        "label": np.where(occupied, "occupied", "empty"),
    }
    return pd.DataFrame({"t": 60.0 * np.arange(samples)} | {k: v[first : first + samples] for k, v in readings.items()})
