"""One device's samples, cut into the same windows as its recordings would be."""

import math
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from edge_ml.ir import Floats
from edge_ml.model.contract import RATE_TOLERANCE
from gateway.decoding import Samples
from gateway.streams.cadence import Cadence
from gateway.streams.device_clock import DeviceClock

SILENCE_SECONDS = 10
"""Where messages have no time or the model no rate, a pause this much longer than expected is an outage."""
TIME_BYTES = 8
TIME = struct.Struct("d")
MAX_CACHED_BLOCK = 4096


def offsets(count: int, period: float) -> Floats:
    """The seconds from a block's first sample to each of its samples."""
    return np.arange(count, dtype=np.float64) * period


cached_offsets = lru_cache(maxsize=32)(offsets)


class FullWindow(NamedTuple):
    t: float
    values: bytearray
    key: str
    """Tells it from the device's other windows, and is the same whenever its messages are taken again."""
    first: bool
    """Whether it is the first since a break."""


class Delivery(msgspec.Struct, array_like=True, gc=False):
    """What one message holds for one device. The journal stores those that are held back, as arrays."""

    rows: list[Samples]
    fingerprint: bytes
    arrived: float
    label: str = ""
    """For the recorder: the label at the time of arrival."""
    after_absence: bool = False
    """Whether the listener has been away since the device's last message."""
    after_loss: bool = False
    """Whether messages may have been dropped since then, because the listener was behind."""

    @property
    def size(self) -> int:
        return sum(len(row.values) for row in self.rows)


class Backlog(msgspec.Struct, array_like=True, gc=False):
    """What a device with neither time nor number has sent since the listener came back."""

    lag: float
    """The seconds that have passed since before the absence, less those that its samples account for."""
    messages: int = 0
    tail: list[Delivery] = []
    """The last messages, any of which may be the first after those that the broker dropped."""
    tail_bytes: int = 0
    surged: float = 0.0
    """When messages last came faster than the device makes them."""


class LastSamples(msgspec.Struct, array_like=True, gc=False):
    """What a stream remembers, beside its window, to drop or fill samples that hold a code for a missing value."""

    values: bytes
    """The last few samples as they were sent, in float32."""
    times: bytes
    """Their times, in float64."""
    kept_at: float
    """The time of the last sample that went into the window."""
    dropped: int = 0
    """How many samples have been dropped since that one."""
    waiting: int = 0
    """How many of the last samples wait for a later one, to be filled."""


class Stream(msgspec.Struct, array_like=True, gc=False):
    """One device's state. The journal stores it as an array, so the order of its fields is part of that format."""

    values: bytearray = msgspec.field(default_factory=bytearray)
    """The samples of the window that is filling, in float32."""
    times: bytearray = msgspec.field(default_factory=bytearray)
    """Their times, in float64."""
    skip: int = 0
    """Samples to pass over, where the hop is longer than the window."""
    began: float = -math.inf
    """The time of the last message's first sample."""
    ended: float = -math.inf
    """The time of its last sample."""
    pause: float = 0.0
    """The seconds between that message and the one before."""
    count: int = 0
    """Its number of samples."""
    seq: int | None = None
    """Its sequence number."""
    heard: float = 0.0
    """When it arrived."""
    recent: bytearray = msgspec.field(default_factory=bytearray)
    """Fingerprints of the last messages."""
    stamp: str = ""
    """The last window's time, or its sequence number."""
    repeats: int = 0
    """How many windows before it had the same stamp."""
    broken: bool = True
    """Whether no window has been cut since the last break."""
    held: list[Any] = []
    """The Joiner's state, for partial samples."""
    answers: list[dict[str, Any]] = []
    """The last answers, for smoothing."""
    shown: dict[str, Any] | None = None
    """The last result that was published."""
    stuck: tuple[float | None, int | None] | None = None
    """A time and a sequence number that different messages have shared. Messages with these are never duplicates."""
    late_in_a_row: int = 0
    """Messages in a row whose sequence number was late."""
    still_seconds: float = 0.0
    """For a coarse clock: the length of the earlier samples that have the same time as the last message."""
    tick: float = 0.0
    """That clock's step in seconds, if it agrees with the number of samples in a step; else 0."""
    clock: DeviceClock | None = None
    """For a device whose messages do not state their unit of time."""
    opening: list[Delivery] = []
    """Its first messages, while that unit is not known."""
    early: list[Delivery] = []
    """The messages that came after a hole, in the order of sending."""
    backlog: Backlog | None = None
    due: float = math.inf
    """The Unix time at which the messages that are held back have waited long enough."""
    hole: tuple[float, float] | None = None
    """The times between which samples were last waited for in vain."""
    stride: int = 0
    """How far the sequence number advanced over the last block, or 0 if that is not known."""
    breaks_in_a_row: int = 0
    """Messages in a row that did not follow the one before."""
    keeps_pace: bool | None = None
    """For a clock in whole seconds: whether it has kept pace with the samples. None until that is judged."""
    clock_seconds: float = 0.0
    """How far such a clock has advanced since its pace was last judged."""
    sample_seconds: float = 0.0
    """The length of the samples that came meanwhile."""
    events: tuple[int, ...] | None = None
    """The words of the decision's state, on a route that publishes events."""
    last_samples: LastSamples | None = None
    """Only for a model with codes for a missing value."""

    def break_window(self) -> None:
        self.last_samples = None
        self.values = bytearray()
        self.times = bytearray()
        self.skip = 0
        self.broken = True

    def restart(self) -> None:
        """Forgets every sample, and the messages that are held back too."""
        self.break_window()
        self.opening = []
        self.early = []
        self.backlog = None
        self.due = math.inf

    def forget_answers(self) -> None:
        """Smoothing and debouncing start again, as another model or memory answers from here on."""
        self.answers = []
        self.events = None

    def move_to(self, began: float) -> None:
        """Shifts the times, so that the last message began at `began`."""
        shift = began - self.began
        self.times = bytearray((np.frombuffer(self.times) - self.began + began).tobytes())
        if last := self.last_samples:
            last.times = (np.frombuffer(last.times) + shift).tobytes()
            last.kept_at += shift
        self.began = began
        self.ended += shift

    def add(self, samples: Samples, cadence: Cadence, counts: Counter[str]) -> Iterable[FullWindow]:
        """Returns the windows that these samples complete. `continuity.follows` must have accepted them."""
        self.values += samples.values
        if self.count == 1:
            self.times += TIME.pack(self.began)
        else:
            make = cached_offsets if self.count <= MAX_CACHED_BLOCK else offsets
            self.times += (make(self.count, samples.period or cadence.period) + self.began).tobytes()
        if len(self.times) < TIME_BYTES * (self.skip + cadence.window):
            return ()
        return self.cut(samples, cadence, counts)

    def cut(self, samples: Samples, cadence: Cadence, counts: Counter[str]) -> Iterator[FullWindow]:
        """Yields the full windows one by one, as those of a long block may together be far larger than it is."""
        start = self.skip
        span = (cadence.window - 1) * cadence.period
        held = len(self.times) // TIME_BYTES
        while (end := start + cadence.window) <= held:
            (first,) = TIME.unpack_from(self.times, TIME_BYTES * start)
            (last,) = TIME.unpack_from(self.times, TIME_BYTES * (end - 1))
            if samples.t is not None:
                tick = 1.0 if self.keeps_pace else self.tick
                wrong_rate = abs(last - first - span) > 2 * RATE_TOLERANCE * span + max(cadence.gap, tick)
            else:  # arrivals bunch up, but only a slow device spreads them
                wrong_rate = samples.seq is None and last - first > 2 * span + cadence.gap + SILENCE_SECONDS
            if wrong_rate and span:
                counts["wrong_rate"] += 1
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
