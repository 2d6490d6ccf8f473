"""Cuts one device's samples into the same windows as its recordings would be."""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from edge_ml.ir import Floats
from edge_ml.model.contract import RATE_TOLERANCE
from gateway.decoding import Samples
from gateway.streams.cadence import Cadence
from gateway.streams.clock import SILENCE_SECONDS, DeviceClock

TIME_BYTES = 8
TIME = struct.Struct("d")
MAX_CACHED_BLOCK = 4096


def offsets(count: int, period: float) -> Floats:
    """Returns the seconds from a block's first sample to each of its samples."""
    return np.arange(count, dtype=np.float64) * period


cached_offsets = lru_cache(maxsize=32)(offsets)


class FullWindow(NamedTuple):
    t: float
    values: bytearray
    key: str
    """The key tells it from the device's other windows, and is the same whenever its messages are taken again."""
    first: bool
    """Says whether the window is the first since a break."""


class LastSamples(msgspec.Struct, array_like=True, gc=False):
    """Holds what is needed to drop or fill missing values. The journal stores its fields in this order."""

    values: bytes
    """Holds the last few samples as they were sent, in float32."""
    times: bytes
    """Holds their times, in float64."""
    kept_at: float
    """The last sample that went into the window had this time."""
    dropped: int = 0
    """This many samples have been dropped since that one."""
    waiting: int = 0
    """This many of the last samples wait for a later one, to be filled."""


class FillingWindow(msgspec.Struct, gc=False):
    values: bytearray = msgspec.field(default_factory=bytearray)
    """These samples wait for the next window, in float32."""
    times: bytearray = msgspec.field(default_factory=bytearray)
    """Holds their times, in float64."""
    skip: int = 0
    """This many samples are to be passed over, where the hop is longer than the window."""
    stamp: str = ""
    """The last window had this time, or this sequence number."""
    repeats: int = 0
    """This many windows before it had the same stamp."""
    broken: bool = True
    """Says whether no window has been cut since the last break."""
    last_samples: LastSamples | None = None
    """Only a model with codes for a missing value needs these."""

    def restart(self) -> None:
        """Breaks the window: no later one holds a sample from before now."""
        self.last_samples = None
        self.values = bytearray()
        self.times = bytearray()
        self.skip = 0
        self.broken = True

    def take_break(self) -> bool:
        """Returns whether there has been a break since the last call."""
        broken = self.broken
        self.broken = False
        return broken

    def remember(self, last_samples: LastSamples | None) -> None:
        self.last_samples = last_samples

    def shift_times(self, old: float, new: float) -> None:
        """Shifts the times, so that a sample at `old` is then at `new`."""
        self.times = bytearray((np.frombuffer(self.times) - old + new).tobytes())
        if last := self.last_samples:
            last.times = (np.frombuffer(last.times) + (new - old)).tobytes()
            last.kept_at += new - old

    def add(self, samples: Samples, clock: DeviceClock, cadence: Cadence, counts: Counter[str]) -> Iterable[FullWindow]:
        """Returns the windows that these samples complete. They must be the last that the clock has taken."""
        self.values += samples.values
        if clock.count == 1:
            self.times += TIME.pack(clock.began)
        else:
            make = cached_offsets if clock.count <= MAX_CACHED_BLOCK else offsets
            self.times += (make(clock.count, samples.period or cadence.period) + clock.began).tobytes()
        if len(self.times) < TIME_BYTES * (self.skip + cadence.window):
            return ()
        return self.cut(samples, clock, cadence, counts)

    def extend(self, values: bytes, times: bytes) -> None:
        """Adds samples that have their own times. Call `cut` next."""
        self.values += values
        self.times += times

    def cut(self, samples: Samples, clock: DeviceClock, cadence: Cadence, counts: Counter[str]) -> Iterator[FullWindow]:
        """Yields the full windows one by one, as those of a long block may together be far larger than it is."""
        start = self.skip
        span = (cadence.window - 1) * cadence.period
        held = len(self.times) // TIME_BYTES
        while (end := start + cadence.window) <= held:
            (first,) = TIME.unpack_from(self.times, TIME_BYTES * start)
            (last,) = TIME.unpack_from(self.times, TIME_BYTES * (end - 1))
            if samples.t is not None:
                slack = max(cadence.gap, clock.coarse.resolution)
                wrong_rate = abs(last - first - span) > 2 * RATE_TOLERANCE * span + slack
            else:  # arrivals bunch up, but only a slow device spreads them
                wrong_rate = samples.seq is None and last - first > 2 * span + cadence.gap + SILENCE_SECONDS
            if wrong_rate and span:
                counts["wrong_rate"] += 1
                self.broken |= cadence.state_bytes > 0  # a model's state cannot pass over a window
            else:
                stamp = repr(last) if samples.t is not None or samples.seq is None else f"#{samples.seq}"
                self.repeats = self.repeats + 1 if stamp == self.stamp else 0
                self.stamp = stamp
                values = self.values[start * cadence.size : end * cadence.size]
                yield FullWindow(last, values, f"{stamp} {self.repeats}", self.broken)
                self.broken = False
            start += cadence.hop
        self.skip = max(0, start - held)
        del self.values[: start * cadence.size]
        del self.times[: start * TIME_BYTES]
