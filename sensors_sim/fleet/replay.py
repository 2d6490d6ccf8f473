"""Recordings and scenarios, as the timelines of devices."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from edge_ml.data import Recordings
from edge_ml.data.labels import encode
from edge_ml.errors import InputError
from edge_ml.model import Channel
from edge_ml.model.contract import GAP_PERIODS
from sensors_sim.faults import LINK, NO_CHANNELS, Faults, Seed, in_sensor
from sensors_sim.fleet.timeline import Timeline

PAUSE_PERIODS = 10


@dataclass(frozen=True)
class Device:
    name: str
    stretches: list[tuple[int, int]]
    """The first and the last-plus-one sample of each run that it plays."""


def deal(recordings: Recordings, devices: int, name: str = "sim") -> list[Device]:
    """Recordings go round the devices in turn, and again from the first while a device has none."""
    stretches = list(pairwise(recordings.stretches.tolist()))
    return [Device(f"{name}-{at + 1}", stretches[at % len(stretches) :: devices]) for at in range(devices)]


def replayed(recordings: Recordings, device: Device) -> Timeline:
    """A run is moved later where needed, so that a pause parts it from the last. No time is spent on the pause."""
    period, free, elapsed = 1 / (recordings.rate_hz or 1), -np.inf, 0.0
    clock, due = [], []
    for first, end in device.stretches:
        t = recordings.about["t"].to_numpy()[first:end] if "t" in recordings.about else np.arange(end - first) * period
        if recordings.rate_hz and t[0] < free:
            t = t - t[0] + free
        free = np.ceil(t[-1] + max(PAUSE_PERIODS * period, 2 * (recordings.gap_seconds or 0), (t[-1] - t[0]) / 5))
        clock.append(t)
        due.append(elapsed + t - t[0])
        elapsed = due[-1][-1] + period
    rows = np.concatenate([np.arange(*stretch) for stretch in device.stretches])
    answers = recordings.answers.iloc[rows]
    truth, labels = encode(answers.iloc[:, 0]) if answers.shape[1] == 1 else (np.full(len(rows), -1), ())
    times = np.concatenate(clock, dtype=np.float64), np.concatenate(due), np.cumsum([0, *map(len, clock)])
    channels, values = recordings.channels, recordings.values[rows]
    return Timeline(device.name, channels, recordings.rate_hz, values, *times, truth, tuple(map(str, labels)))


def of_signal(device: str, frame: pd.DataFrame) -> Timeline:
    channels, columns = [], []
    for name, cells in frame.drop(columns=list(NO_CHANNELS), errors="ignore").items():
        numbers, states = (cells.to_numpy(np.float32), ()) if cells.dtype.kind in "iufb" else encode(cells)
        if cells.isna().any() or not np.isfinite(numbers).all():
            raise InputError(f'The signal of {device} has a "{name}" that is empty or no finite number.')
        channels.append(Channel(str(name), states=tuple(map(str, states))))
        columns.append(numbers)
    t, (truth, labels) = frame["t"].to_numpy(np.float64, copy=True), encode(frame["label"])
    period = float(np.median(steps)) if len(steps := np.diff(t)) else 1.0
    edges = np.array([0, *np.flatnonzero(steps > GAP_PERIODS * period) + 1, len(t)])
    values, rate, due = (
        np.stack(columns, axis=1).astype(np.float32),
        float(f"{1 / period:.6g}"),
        t - t[0] if t[0] else t,
    )
    return Timeline(device, channels, rate, values, t, due, edges, truth.astype(np.int32), tuple(map(str, labels)))


def changes_samples(faults: Faults) -> bool:
    return any(getattr(faults, name) for name in Faults.__struct_fields__ if name not in LINK)


def with_faults(timeline: Timeline, faults: Faults, seed: Seed) -> Timeline:
    """As a faulty sensor gives it. A reboot ends a run."""
    if not changes_samples(faults):
        return timeline
    numeric = {channel.name: at for at, channel in enumerate(timeline.channels) if not channel.states}
    clean = pd.DataFrame({name: timeline.values[:, at] for name, at in numeric.items()})
    frame = in_sensor(clean.assign(t=timeline.t, label=np.arange(len(timeline.t))), faults, seed)
    rows, t = frame["label"].to_numpy(), frame["t"].to_numpy(copy=True)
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
