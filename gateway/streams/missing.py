"""Drops or fills the samples that hold one of a model's codes for a missing value, as is done in a file."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from edge_ml.model import Interface
from gateway.decoding import Samples
from gateway.streams.cadence import Cadence
from gateway.streams.clock import DeviceClock
from gateway.streams.windows import TIME, FillingWindow, FullWindow, LastSamples, offsets

MAX_FILL = 10
"""A run of up to this many missing values is filled, as under `--missing fill` for a file."""
NO_SAMPLES = LastSamples(b"", b"", 0.0)


def fill(values: NDArray[np.float32], holes: NDArray[np.bool_]) -> int:
    """Interpolates short runs of holes, and clears them in `holes`.

    Returns the number of rows that are settled. The others lie in a run that a later sample may yet close.
    """
    settled = len(values)
    for channel in np.flatnonzero(holes.any(axis=0)):
        known = np.flatnonzero(~holes[:, channel])
        if not len(known):
            continue
        inner = known[0] + np.flatnonzero(holes[known[0] : known[-1], channel])
        after = np.searchsorted(known, inner)
        near = inner[known[after] - known[after - 1] <= MAX_FILL + 1]
        values[near, channel] = np.interp(near, known, values[known, channel])
        holes[near, channel] = False
        if len(values) - known[-1] <= MAX_FILL + 1:
            settled = min(settled, int(known[-1]) + 1)
    return settled


class MissingValues:
    """Stands in for `FillingWindow.add`. Its state lies in each window, so the journal keeps it across a crash."""

    def __init__(self, model: Interface, fills: bool) -> None:
        self.fills = fills
        self.codes = np.array(model.missing_codes, np.float32)
        self.numeric = np.array([not channel.states for channel in model.contract.channels])
        self.patterns = {code.tobytes() for code in (*self.codes, *-self.codes[self.codes == 0])}
        """A search for these bytes rules out most messages, and is many times faster than NumPy on a few values."""

    def holes_in(self, values: bytes | bytearray) -> NDArray[np.bool_]:
        rows = np.frombuffer(values, np.float32).reshape(-1, len(self.numeric))
        holes: NDArray[np.bool_] = np.isin(rows, self.codes) & self.numeric
        return holes

    def add(
        self, window: FillingWindow, samples: Samples, clock: DeviceClock, cadence: Cadence, counts: Counter[str]
    ) -> Iterable[FullWindow]:
        last = window.last_samples or NO_SAMPLES
        if last.waiting or last.dropped or any(pattern in samples.values for pattern in self.patterns):
            return self.add_around_holes(window, samples, clock, cadence, counts)
        window.remember(LastSamples(samples.values[-cadence.size :], TIME.pack(clock.ended), clock.ended))
        return window.add(samples, clock, cadence, counts)

    def add_around_holes(
        self, window: FillingWindow, samples: Samples, clock: DeviceClock, cadence: Cadence, counts: Counter[str]
    ) -> Iterator[FullWindow]:
        """A window ends at dropped samples, unless their times show that the step is too short to be a gap."""
        last = window.last_samples or NO_SAMPLES
        as_sent = last.values + samples.values
        holes = self.holes_in(as_sent)
        values = np.frombuffer(as_sent, np.float32).reshape(holes.shape).copy()
        new_times = clock.began + offsets(clock.count, samples.period or cadence.period)
        times = np.concatenate([np.frombuffer(last.times), new_times])
        if missing := int(holes[-clock.count :].any(axis=1).sum()):
            counts["missing_value"] += missing

        first = len(values) - clock.count - last.waiting
        settled = max(first, fill(values, holes)) if self.fills else len(values)
        kept = first + np.flatnonzero(~holes[first:settled].any(axis=1))
        rows = np.append(first - 1 - last.dropped, kept)
        kept_times = np.append(last.kept_at, times[kept])
        steps = np.maximum(np.diff(kept_times), np.diff(rows) * cadence.period)
        has_clock = samples.t is not None and cadence.period > 0
        breaks = np.flatnonzero((np.diff(rows) > 1) & ((steps > cadence.gap) | (not has_clock)))

        for at, stretch in enumerate(np.split(kept, breaks)):
            if at:
                window.restart()
            window.extend(values[stretch].tobytes(), times[stretch].tobytes())
            yield from window.cut(samples, clock, cadence, counts)
        remembered = 2 * MAX_FILL + 1 if self.fills else 1
        last = LastSamples(
            as_sent[-remembered * cadence.size :],
            times[-remembered:].tobytes(),
            kept_at=float(kept_times[-1]),
            dropped=settled - 1 - int(rows[-1]),
            waiting=len(values) - settled,
        )
        window.remember(last)


def change_codes(window: FillingWindow, new: MissingValues | None) -> None:
    """Starts the window again if it holds what a new model takes for missing, or lacks what the old one did."""
    last = window.last_samples or NO_SAMPLES
    if last.waiting or last.dropped or (new and new.holes_in(window.values).any()):
        window.restart()
    if not new:
        window.remember(None)
