"""Simulates what goes wrong in a sensor and on its link."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from edge_ml.errors import InputError
from edge_ml.ir import Floats

if TYPE_CHECKING:
    from sensors_sim.fleet.timeline import Emission

Seed = int | Sequence[int]
NO_CHANNELS = ("recording", "subject", "t", "true_t", "label", "target")
RANGES = {
    **dict.fromkeys(("noise", "drift", "adc", "reboot"), (0, 100)),
    "mounting": (0, 180),
    "skew": (-0.5, 0.5),
    "reordering": (0, 0.5),
    "delay": (0, 3600),
}
"""Maps a fault to its least and greatest strength. The faults that are not listed are shares, from 0 to 1."""
CLOCK = ("skew", "reboot")
LINK = ("loss", "duplicates", "reordering", "delay", "outages", "garbage")
BOOT_SECONDS = 2
OUTAGE_MESSAGES = 20
"""An outage lasts this many messages on average."""


class Faults(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Holds each fault's strength, where 0 is none. A spread is a channel's standard deviation in the clean signal."""

    noise: float = 0
    """White noise of this many spreads is added."""
    drift: float = 0
    """An offset grows to this many spreads by the end of a recording."""
    clipping: float = 0
    """This share of each channel's samples lies outside the sensor's range."""
    adc: float = 0
    """The converter's step is this many spreads."""
    stuck: float = 0
    """One channel keeps its value for this share of a recording."""
    mounting: float = 0
    """The x, y and z channels are rotated by this many degrees."""
    skew: float = 0
    """The clock that stamps the samples runs fast by this share."""
    reboot: float = 0
    """A recording has this many reboots on average. Each costs some samples, and starts the clock again from 0."""
    loss: float = 0
    """This share of the messages is lost, one by one."""
    duplicates: float = 0
    """This share of the messages comes twice."""
    reordering: float = 0
    """This share of the messages is overtaken by the next one."""
    delay: float = 0
    """A message is held up by this many seconds on average. Those behind it wait."""
    outages: float = 0
    """This share of the messages is lost in runs."""
    garbage: float = 0
    """This share of the messages arrives unreadable."""

    def __post_init__(self) -> None:
        for name, strength in msgspec.structs.asdict(self).items():
            least, most = RANGES.get(name, (0, 1))
            if not least <= strength <= most:
                raise InputError(f"The fault {name} has a strength of {least:g} to {most:g}, not {strength:g}.")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads text such as `noise=0.1,loss=2%`."""
        strengths: dict[str, float] = {}
        for part in filter(None, map(str.strip, text.lower().split(","))):
            name, _, number = map(str.strip, part.partition("="))
            try:
                strength = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
            except ValueError:
                raise InputError(f'Faults are written as in noise=0.1,loss=0.02, not "{part}".') from None
            if name not in cls.__struct_fields__:
                raise InputError(f'There is no fault "{name}". The faults are {", ".join(cls.__struct_fields__)}.')
            if name in strengths:
                raise InputError(f"The fault {name} is given twice.")
            strengths[name] = strength
        return cls(**strengths)


def vectors(names: Sequence[str]) -> list[list[int]]:
    """Returns the indices of channels whose names differ only in an x, a y and a z, such as `AccX` or `x_gyro`."""
    lower = [name.lower() for name in names]
    triples = [
        [name[: x.start()] + axis + name[x.end() :] for axis in "xyz"] for name in lower for x in re.finditer("x", name)
    ]
    return [list(map(lower.index, triple)) for triple in triples if set(triple) <= set(lower)]


def own_clock(true: Floats, faults: Faults, rng: np.random.Generator) -> Floats:
    """Returns what the device's clock says at each true time, and NaN while it boots."""
    clock: Floats = true + (true - true[0]) * faults.skew
    booting = min(BOOT_SECONDS, (true[-1] - true[0]) / 100)
    for down in np.sort(rng.uniform(true[0], true[-1], int(faults.reboot + rng.random()))):
        since = true[true > down] - down
        clock[true > down] = np.where(since < booting, np.nan, since * (1 + faults.skew))
    return clock


def in_sensor(frame: pd.DataFrame, faults: Faults, seed: Seed) -> pd.DataFrame:
    """Returns the samples as faulty sensors give them. `t` is then the device's own clock, and `true_t` the true time.

    Each recording has faults of its own. Channels that hold no numbers stay as they are.
    """
    names = [name for name, kind in frame.dtypes.items() if name not in NO_CHANNELS and kind.kind in "iuf"]
    clean = frame[names].to_numpy(np.float64)
    true = frame["t"].to_numpy(np.float64)
    values = clean.copy()
    clock = true.copy()
    spread = np.nanstd(clean, axis=0)
    triples = vectors(list(map(str, names)))
    # Each fault has its own generator, so that a stronger one strikes in the same places, whatever else is on.
    turning, drifting, hissing, sticking, booting = np.random.default_rng(seed).spawn(5)
    takes = frame["recording"].to_numpy() if "recording" in frame else np.zeros(len(frame))
    recordings = [np.asarray(rows) for rows in frame.groupby(takes, sort=False, dropna=False).indices.values()]
    for rows in recordings:
        if faults.mounting:
            axis = turning.normal(size=3)
            turn = Rotation.from_rotvec(axis / np.linalg.norm(axis) * faults.mounting, degrees=True)
            for triple in triples:
                values[rows[:, None], triple] = turn.apply(values[rows[:, None], triple])
        if faults.drift:
            values[rows] += np.linspace(0, faults.drift * spread * drifting.choice((-1, 1), len(names)), len(rows))
        if faults.skew or faults.reboot:
            clock[rows] = own_clock(true[rows], faults, booting).round(9)
    if faults.noise:
        values += faults.noise * spread * hissing.standard_normal(values.shape)
    if faults.clipping:
        values = values.clip(*np.nanquantile(clean, [faults.clipping / 2, 1 - faults.clipping / 2], axis=0))
    if faults.adc:
        varies = spread > 0
        step = faults.adc * spread[varies]
        values[:, varies] = (values[:, varies] / step).round() * step
    if faults.stuck and names:
        for rows in recordings:
            length = round(faults.stuck * len(rows))
            channel = sticking.integers(len(names))
            first = int(sticking.random() * (len(rows) - length + 1))
            held = rows[first : first + length]
            values[held, channel] = values[held[:1], channel]
    faulty = frame.assign(t=clock, true_t=true)
    for at in np.flatnonzero((values != clean).any(axis=0)):
        faulty[names[at]] = values[:, at]
    return faulty[~np.isnan(clock)].reset_index(drop=True)


def garbled(payload: bytes, rng: np.random.Generator) -> bytes:
    choices = [payload[: len(payload) // 2], rng.bytes(len(payload)), b"", b"ERROR: sensor not ready"]
    return choices[rng.integers(len(choices))]


def on_link(emissions: Iterable["Emission"], faults: Faults, seed: Seed) -> Iterator["Emission"]:
    """Yields one device's messages as they reach the broker, in order of `due`."""
    if not any(getattr(faults, name) for name in LINK):
        yield from emissions
        return
    rng, spoiling = np.random.default_rng(seed).spawn(2)
    down = rng.random() < faults.outages
    due = -np.inf
    # The link's state is drawn anew at this rate, which gives outages their share and their mean length.
    renewal = 1 / max(1, OUTAGE_MESSAGES * (1 - faults.outages))
    overtaken: list[Emission] = []
    for emission in emissions:
        renewed, outage, lost, spoilt, twice, slow = rng.random(6).tolist()
        wait = faults.delay * rng.standard_exponential()
        if renewed < renewal:
            down = outage < faults.outages
        if down or lost < faults.loss:
            continue
        due = max(due, emission.due + wait)
        payload = garbled(emission.payload, spoiling) if spoilt < faults.garbage else emission.payload
        copies = [emission._replace(payload=payload)]
        if twice < faults.duplicates:
            copies.append(copies[0])
        # One that overtakes cannot be overtaken.
        if not overtaken and slow < faults.reordering / (1 - faults.reordering):
            overtaken = copies
        else:
            yield from (each._replace(due=due) for each in copies + overtaken)
            overtaken = []
    yield from (each._replace(due=due) for each in overtaken)
