"""Makes seeded signals with their true labels, from the built-in scenarios or from users' own."""

import math
import runpy
import zlib
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from edge_ml.errors import InputError
from sensors_sim.scenarios import motor, room, wearable
from sensors_sim.scenarios.speeds import Speed

MAX_ROWS = 10_000_000
MAX_SUBJECTS = 10_000

Signal = Callable[[np.random.Generator, float], pd.DataFrame]
"""A signal takes a generator and some seconds, and returns one device's samples: `t`, the channels and `label`."""


class Scenario(NamedTuple):
    timeline: Signal
    subjects: int = 8
    seconds: float = 60
    rate_hz: float | None = None
    staged: Callable[[int, int, float], pd.DataFrame] | None = None
    """Takes a seed, subjects and seconds, and returns a recording of each subject in each of the `states`."""
    states: int = 1


SCENARIOS = {
    "motor": Scenario(
        motor.timeline, subjects=16, seconds=1.5, rate_hz=motor.RATE_HZ, staged=motor.motor, states=len(motor.STATES)
    ),
    "wearable": Scenario(
        wearable.timeline,
        subjects=16,
        seconds=20,
        rate_hz=wearable.RATE_HZ,
        staged=wearable.wearable,
        states=len(wearable.ACTIVITIES),
    ),
    "room": Scenario(room.timeline, subjects=8, seconds=7 * 86_400, rate_hz=room.RATE_HZ),
}


def is_scenario(name: str) -> bool:
    """Says whether this names a signal, and not recordings. A file of that name takes precedence; a folder does not."""
    home, _, function = name.rpartition(":")
    own = function.isidentifier() and (home.endswith(".py") or all(map(str.isidentifier, home.split("."))))
    return (name in SCENARIOS or own) and not Path(name).is_file()


@cache
def own_signal(home: str, function: str) -> Signal:
    try:
        names = runpy.run_path(home) if home.endswith(".py") else vars(import_module(home))
    except (OSError, ImportError, SyntaxError) as error:
        raise InputError(f"Cannot load the signal {home}:{function}: {error}.") from error
    if not callable(signal := names.get(function)):
        raise InputError(f'{home} has no function "{function}".')

    def checked(rng: np.random.Generator, seconds: float) -> pd.DataFrame:
        frame = signal(rng, seconds)
        name = f"{home}:{function}"
        if not isinstance(frame, pd.DataFrame) or not {"t", "label"} < set(frame) or frame.empty:
            raise InputError(f'{name} must return a DataFrame with rows, and the columns "t", "label" and a channel.')
        if frame["t"].dtype.kind not in "iuf" or not np.isfinite(frame["t"]).all() or (np.diff(frame["t"]) <= 0).any():
            raise InputError(f'{name}: "t" must be seconds that rise from row to row.')
        return frame.reset_index(drop=True)

    return checked


def find(name: str, speed: Speed | None = None) -> Scenario:
    if speed is not None:
        if name != "motor":
            raise InputError(f"Only the scenario motor has a shaft's speed, and {name} has none.")
        timeline, staged = partial(motor.timeline, speed=speed), partial(motor.motor, speed=speed)
        return SCENARIOS[name]._replace(timeline=timeline, staged=staged)
    if name in SCENARIOS:
        return SCENARIOS[name]
    if not is_scenario(name):
        raise InputError(
            f'There is no scenario "{name}". Give {", ".join(SCENARIOS)}, or your own as file.py:function.'
        )
    home, _, function = name.rpartition(":")
    return Scenario(own_signal(str(Path(home).absolute()) if home.endswith(".py") else home, function))


def check_size(name: str, found: Scenario, seconds: float, recordings: int) -> None:
    if not 0 < seconds < math.inf:
        raise InputError(f"A signal lasts a number of seconds above 0, not {seconds:g}.")
    if found.rate_hz and seconds * found.rate_hz < 2:
        raise InputError(f"{name} needs {2 / found.rate_hz:g} seconds or more, which is two samples, not {seconds:g}.")
    if found.rate_hz and (rows := seconds * found.rate_hz * recordings) > MAX_ROWS:
        raise InputError(f"That is {rows:,.0f} samples of {name}; the limit is {MAX_ROWS:,}. Ask for fewer seconds.")


def named(frame: pd.DataFrame, subject: str) -> pd.DataFrame:
    rest = frame.columns.drop(["recording", "subject", "t", "label"], errors="ignore")
    return frame.assign(recording=subject, subject=subject)[["recording", "subject", "t", *rest, "label"]]


def scenario(
    name: str, seed: int = 0, subjects: int | None = None, seconds: float | None = None, speed: Speed | None = None
) -> pd.DataFrame:
    """Returns labelled recordings to train on, each of `seconds`: recording, subject, t, the channels and label."""
    found = find(name, speed)
    if subjects is None:
        subjects = found.subjects
    if seconds is None:
        seconds = found.seconds
    if not 1 <= subjects <= MAX_SUBJECTS:
        raise InputError(f"A scenario has 1 to {MAX_SUBJECTS:,} subjects, not {subjects}.")
    check_size(name, found, seconds, subjects * found.states)
    if found.staged:
        return found.staged(seed, subjects, seconds)
    stem = f"{name.rpartition(':')[2]}{seed}"
    rngs = np.random.default_rng(seed).spawn(subjects)
    parts = [named(found.timeline(rng, seconds), f"{stem}-{number}") for number, rng in enumerate(rngs, 1)]
    return pd.concat(parts, ignore_index=True)


def live(name: str, seed: int, device: int | str, seconds: float, speed: Speed | None = None) -> pd.DataFrame:
    """Returns one device's unbroken timeline, with the columns of `scenario`, but from none of its subjects."""
    found = find(name, speed)
    check_size(name, found, seconds, recordings=1)
    rng = np.random.default_rng([seed, zlib.crc32(str(device).encode()), 1])
    return named(found.timeline(rng, seconds), str(device))
