"""Keeps a route's streams: which devices have one, which have changed, and which are due when."""

import hashlib
import heapq
import math
from collections import Counter
from collections.abc import Iterator

from edge_ml.errors import InputError
from edge_ml.time.clocks import DAY
from gateway.config import MAX_DEVICES, MAX_STATE_BYTES
from gateway.decoding import Rejected
from gateway.decoding.payloads import check_device_name
from gateway.streams.cadence import Cadence
from gateway.streams.stream import DeviceStream

SILENT_SECONDS = 60
SILENT_PAUSES = 10
"""A device keeps its place for SILENT_SECONDS and this many of its own intervals, up to a day, after any hold."""
FREED_ONE_IN = 10
"""Up to one place in this many is freed at once, so that the search is rare."""
STEP_SECONDS = 10
"""Places fall free only at multiples of this, for the same reason."""


def kept_until(stream: DeviceStream, listening: float, cadence: Cadence) -> float:
    """Returns the Unix time at which a device has been silent for long. Time before `listening` does not count."""
    interval = max(stream.clock.pause, 0) + max(stream.clock.count, 1) * cadence.period
    silent_long = max(stream.recent.heard, listening) + min(SILENT_SECONDS + SILENT_PAUSES * interval, DAY)
    silent_long += cadence.hold
    return STEP_SECONDS * math.ceil(silent_long / STEP_SECONDS)


class StreamTable:
    def __init__(self, share: tuple[int, int], max_devices: int | None, counts: Counter[str]) -> None:
        self.split_part, self.split_parts = share
        self.setting = max_devices
        self.max_devices = self.places_for(0)
        self.counts = counts
        self.streams: dict[str, DeviceStream] = {}
        self.changed: set[str] = set()
        """These devices' streams have changed, or were forgotten, since the last snapshot."""
        self.deadlines: list[tuple[float, str]] = []
        """This heap has the devices whose streams have a `due`. An entry is stale unless it has that time."""
        self.due = math.inf
        """At this Unix time, `overdue` next has a stream to give."""
        self.full_until = -math.inf
        """At max_devices, no place falls free before this Unix time."""

    def restore(self, streams: dict[str, DeviceStream], cadence: Cadence) -> None:
        """Fills a new table with the streams from the journal."""
        self.streams = streams
        for device, stream in streams.items():
            stream.suit(cadence)
            self.schedule(device, stream)

    def places_for(self, state_bytes: int) -> int:
        """Returns the most devices, under a model that keeps this much state for each."""
        return self.setting or min(MAX_DEVICES, max(1, MAX_STATE_BYTES // max(state_bytes, 1)))

    def check_room(self, state_bytes: int) -> None:
        """Refuses a model whose states would take too much memory for the devices that are here."""
        places = self.places_for(state_bytes)
        if places < min(self.max_devices, len(self.streams)):
            raise InputError(
                f"It keeps {state_bytes:,} bytes of state for each device, which allows {places:,} devices, and the "
                f"route has {len(self.streams):,}. Set max_devices, if the host has the memory."
            )

    def change_model(self, state_bytes: int) -> None:
        """Looks for free places anew, as the model's rate decides how long a device keeps its own."""
        self.max_devices = self.places_for(state_bytes)
        self.full_until = -math.inf

    def is_ours(self, device: str) -> bool:
        """Returns whether the device falls in this gateway's part of the split."""
        if self.split_parts == 1:
            return True
        hashed = int.from_bytes(hashlib.sha256(device.encode()).digest()[:4])
        return hashed % self.split_parts == self.split_part - 1

    def add(self, device: str, arrived: float, listening: float, cadence: Cadence) -> DeviceStream:
        """Gives a new device a stream. Raises Rejected if its name is bad, or if there is no place for it."""
        check_device_name(device)
        is_full = len(self.streams) >= self.max_devices
        if is_full and not self.forget_silent(arrived, listening, cadence):
            limit = f"max_devices is {self.max_devices:,}, and no other device has been silent for long"
            raise Rejected("device_limit", f"the device {device!a} is refused: {limit}. Raise max_devices")
        return self.streams.setdefault(device, DeviceStream())

    def forget_silent(self, now: float, listening: float, cadence: Cadence) -> bool:
        """Forgets some of the devices that have been silent for longest. Returns whether there were any."""
        if now < self.full_until:
            return False
        streams = self.streams
        ends = {device: kept_until(stream, listening, cadence) for device, stream in streams.items()}
        self.full_until = min(now + SILENT_SECONDS, *ends.values())
        silent = [device for device, end in ends.items() if end <= now and streams[device].due == math.inf]
        silent.sort(key=lambda device: (streams[device].recent.heard, device))
        for device in silent[: 1 + len(streams) // FREED_ONE_IN]:
            del streams[device]
            self.changed.add(device)
            self.counts["forgotten"] += 1
        return bool(silent)

    def make_room(self, device: str) -> None:
        """Forgets a device if the table is full. Its place goes to whichever device sends first."""
        if len(self.streams) >= self.max_devices:
            del self.streams[device]
            self.changed.add(device)

    def schedule(self, device: str, stream: DeviceStream) -> None:
        """Notes when a stream has work to do without a message, if it has any."""
        due = stream.due
        if due < math.inf:
            heapq.heappush(self.deadlines, (due, device))
            self.due = min(self.due, due)

    def overdue(self, now: float) -> Iterator[tuple[str, DeviceStream]]:
        """Yields each stream whose time has come, and then schedules it again."""
        while self.deadlines:
            due, device = self.deadlines[0]
            stream = self.streams.get(device)
            if not stream or stream.due != due:
                heapq.heappop(self.deadlines)
                continue
            if now < due:
                break
            heapq.heappop(self.deadlines)
            self.changed.add(device)
            yield device, stream
            self.schedule(device, stream)
        self.due = self.deadlines[0][0] if self.deadlines else math.inf
