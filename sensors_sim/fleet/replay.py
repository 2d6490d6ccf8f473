"""Turns recordings and scenarios into the timelines of devices."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from edge_ml.data import Recordings
from edge_ml.data.labels import encode
from edge_ml.data.sounds import rests_for
from edge_ml.data.takes import TakeRows, with_rest
from edge_ml.errors import InputError
from edge_ml.model import Channel
from edge_ml.model.contract import GAP_PERIODS
from edge_ml.time.holding import first_tick
from sensors_sim.faults import LINK, NO_CHANNELS, Faults, Seed, in_sensor
from sensors_sim.fleet.timeline import Timeline

PAUSE_PERIODS = 10
"""A pause between two runs lasts at least this many periods on a device's clock."""
RUN_TO_PAUSE = 5
"""The pause is also at least a fifth of the run before it, so that a gateway cannot take it for a slow clock."""


@dataclass(frozen=True)
class Device:
    name: str
    stretches: list[tuple[int, int]]
    """Each pair is the first sample of a run that the device plays, and the sample after its last."""

    @property
    def samples(self) -> int:
        return sum(end - first for first, end in self.stretches)


def deal(recordings: Recordings, devices: int, name: str = "sim") -> list[Device]:
    """Deals the recordings to the devices in turn. If there are too few, some are dealt again."""
    stretches = list(pairwise(recordings.stretches.tolist()))
    return [Device(f"{name}-{at + 1}", stretches[at % len(stretches) :: devices]) for at in range(devices)]


def replayed(recordings: Recordings, device: Device) -> Timeline:
    """Returns a device's runs as one timeline.

    On the device's clock, a run is moved later where needed to leave a pause before it. Playing skips the pauses.
    """
    period = 1 / (recordings.rate_hz or 1)
    shortest_pause = max(PAUSE_PERIODS * period, 2 * (recordings.gap_seconds or 0))
    if recordings.is_held:  # a gateway holds the last value of a run
        shortest_pause += recordings.hold_seconds or 0
    free = -np.inf  # the earliest time at which the next run may begin
    elapsed = 0.0
    clock = []
    due = []
    for first, end in device.stretches:
        rows = np.arange(first, end)
        t = recordings.origins.at(rows)["t"].to_numpy() if "t" in recordings.origins else (rows - first) * period
        if recordings.rate_hz and t[0] < free:
            t = t - t[0] + (first_tick(free, recordings.rate_hz) * period if recordings.is_held else free)
        free = np.ceil(t[-1] + max(shortest_pause, (t[-1] - t[0]) / RUN_TO_PAUSE))
        clock.append(t)
        due.append(elapsed + t - t[0])
        elapsed = due[-1][-1] + period
    rows = np.concatenate([np.arange(*stretch) for stretch in device.stretches])
    answers = recordings.answers.iloc[rows]
    truth, labels = encode(answers.iloc[:, 0]) if answers.shape[1] == 1 else (np.full(len(rows), -1), ())
    return Timeline(
        device=device.name,
        channels=recordings.channels,
        rate_hz=recordings.rate_hz,
        values=recordings.values[rows],
        t=np.concatenate(clock, dtype=np.float64),
        due=np.concatenate(due),
        edges=np.cumsum([0, *map(len, clock)]),
        truth=truth,
        labels=tuple(map(str, labels)),
    )


def rested(recordings: Recordings, device: Device, seconds: float, seed: int, room: int) -> Timeline:
    """Returns a device's takes as one unbroken run, with made-up rest. It may hold up to `room` values."""
    if not recordings.rate_hz:
        raise InputError(f"{recordings.source} has no times, so --rest needs its --rate.")
    if any(channel.states for channel in recordings.channels):
        raise InputError("--rest is for signals, and not for channels of states.")
    shortest = max(1, round(seconds * recordings.rate_hz))
    takes = [TakeRows(*stretch) for stretch in device.stretches]
    if 2 * shortest * (len(takes) + 1) * len(recordings.channels) > room:
        raise InputError("The fleet cannot hold so much rest. Give a shorter --rest, or fewer devices.")
    stream = with_rest(recordings, takes, shortest, 2 * shortest, seed, rests_for(recordings))
    return replayed(stream, Device(device.name, [(0, len(stream.values))]))


def of_signal(device: str, frame: pd.DataFrame) -> Timeline:
    channels = []
    columns = []
    for name, cells in frame.drop(columns=list(NO_CHANNELS), errors="ignore").items():
        numbers, states = (cells.to_numpy(np.float32), ()) if cells.dtype.kind in "iufb" else encode(cells)
        if cells.isna().any() or not np.isfinite(numbers).all():
            raise InputError(f'The signal of {device} has a "{name}" that is empty or no finite number.')
        channels.append(Channel(str(name), states=tuple(map(str, states))))
        columns.append(numbers)
    t = frame["t"].to_numpy(np.float64, copy=True)
    truth, labels = encode(frame["label"])
    steps = np.diff(t)
    period = float(np.median(steps)) if len(steps) else 1.0
    return Timeline(
        device=device,
        channels=channels,
        rate_hz=float(f"{1 / period:.6g}"),
        values=np.stack(columns, axis=1).astype(np.float32),
        t=t,
        due=t - t[0] if t[0] else t,  # one array serves both where it can, to save memory
        edges=np.array([0, *np.flatnonzero(steps > GAP_PERIODS * period) + 1, len(t)]),
        truth=truth.astype(np.int32),
        labels=tuple(map(str, labels)),
    )


def changes_samples(faults: Faults) -> bool:
    return any(getattr(faults, name) for name in Faults.__struct_fields__ if name not in LINK)


def with_faults(timeline: Timeline, faults: Faults, seed: Seed) -> Timeline:
    """Returns the timeline as a faulty sensor gives it. A reboot ends a run."""
    if not changes_samples(faults):
        return timeline
    numeric = {channel.name: at for at, channel in enumerate(timeline.channels) if not channel.states}
    clean = pd.DataFrame({name: timeline.values[:, at] for name, at in numeric.items()})
    frame = in_sensor(clean.assign(t=timeline.t, label=np.arange(len(timeline.t))), faults, seed)
    rows = frame["label"].to_numpy()  # the label carries each surviving sample's index
    t = frame["t"].to_numpy(copy=True)
    values = timeline.values[rows]
    values[:, list(numeric.values())] = frame[list(numeric)]
    runs = np.searchsorted(timeline.edges, rows, "right")
    breaks = np.flatnonzero((np.diff(runs) > 0) | (np.diff(rows) > 1) | (np.diff(t) < 0)) + 1
    edges = np.array([0, *breaks, len(rows)])
    return replace(timeline, values=values, t=t, due=timeline.due[rows], edges=edges, truth=timeline.truth[rows])


def as_recordings(timeline: Timeline) -> pd.DataFrame:
    channels = {
        channel.name: np.array(channel.states)[column.astype(int)] if channel.states else column
        for channel, column in zip(timeline.channels, timeline.values.T, strict=True)
    }
    runs = np.repeat(np.arange(1, len(timeline.edges)), np.diff(timeline.edges))
    label = np.array([*timeline.labels, ""], object)[timeline.truth]
    return pd.DataFrame({"recording": runs, "subject": timeline.device, "t": timeline.t, **channels, "label": label})
