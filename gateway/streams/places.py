"""Which devices lose their place on a route that has max_devices of them."""

import math
from collections.abc import Mapping

from edge_ml.time.clocks import DAY
from gateway.streams.cadence import Cadence
from gateway.streams.stream import DeviceStream

SILENT_SECONDS = 60
SILENT_PAUSES = 10
"""A device keeps its place for SILENT_SECONDS and this many of its own intervals, up to a day."""
FREED_ONE_IN = 10
"""Up to one place in this many is freed at once, so that the search is rare."""
STEP_SECONDS = 10
"""Places fall free only at multiples of this, for the same reason."""


def kept_until(stream: DeviceStream, listening: float, cadence: Cadence) -> float:
    """The Unix time at which a device has been silent for long. Time before `listening` does not count."""
    interval = max(stream.clock.pause, 0) + max(stream.clock.count, 1) * cadence.period
    silent_long = max(stream.recent.heard, listening) + min(SILENT_SECONDS + SILENT_PAUSES * interval, DAY)
    return STEP_SECONDS * math.ceil(silent_long / STEP_SECONDS)


def long_silent(
    streams: Mapping[str, DeviceStream], now: float, listening: float, cadence: Cadence
) -> tuple[list[str], float]:
    """Returns the devices to forget, and the time before which another search would find none."""
    ends = {device: kept_until(stream, listening, cadence) for device, stream in streams.items()}
    silent = [device for device, end in ends.items() if end <= now and streams[device].reordering.due == math.inf]
    silent.sort(key=lambda device: (streams[device].recent.heard, device))
    return silent[: 1 + len(streams) // FREED_ONE_IN], min(now + SILENT_SECONDS, *ends.values())
