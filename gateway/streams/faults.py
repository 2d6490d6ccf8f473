"""Counts a route's faults by their cause, logs the first of each cause, and tells the roster whose they are."""

import logging
from collections import Counter

from gateway.decoding import Rejected
from gateway.streams.learning import DEAD_SENSOR, MEMORY_LIMIT, OUT_OF_REACH
from gateway.streams.roster import Roster
from gateway.streams.table import StreamTable

log = logging.getLogger(__name__)

FIRST_OF_ITS_CAUSE = "%.200r: %s. From here on this is only counted, as %s."
"""The log's line for a fault says where it was, its detail and its cause."""
ADVICE = {
    "duplicate": "a message came again, with the same time and values, and was dropped",
    "gap": "samples are missing, or come slower than the model's rate; no window spans an outage",
    "behind": "the gateway was behind, so messages may have been dropped, and a window starts anew. "
    "If the broker queues more than mosquitto's 1,000 messages, say so with --broker-queue",
    "wrong_rate": "samples do not come at the model's rate, or the clock stands still, so windows get no result; "
    'time = "" ignores the clock',
    "incomplete": "a row was dropped, as a channel has no value or too old a one; see join and carry",
    "missing_value": "a sample holds one of the model's codes for a missing value, so it is dropped or filled",
    "no_value": "a channel is unavailable, or has not been reported yet, so there are no samples until it has a value",
    "missed": "a change may have been missed, as the gateway was away or the broker lost it, so a window starts anew",
    "long_silence": "a device's time leapt so far ahead that only the first part of the silence was answered",
    "retained": "a retained message is no new sample",
    "late": "a message is older than the one before it, or than the last sample",
    "clock_reset": "a device's time went back, so its window starts anew",
    "reboot": "a device's message numbers went back, so its window starts anew",
    "device_limit": "there are more devices than max_devices, so a new one is refused",
    "forgotten": "a device that had long been silent gave its place to a new one; see max_devices",
    "out_of_reach": OUT_OF_REACH,
    "dead_sensor": DEAD_SENSOR,
    "memory_limit": MEMORY_LIMIT,
}
TRAFFIC = ("taken", "results")
"""These count what goes through a route."""
NOT_FAULTS = (*TRAFFIC, "unchanged", "redelivered", "other_split", "not_data")


def advice_on(cause: str) -> str:
    return ADVICE.get(cause, cause.replace("_", " "))


class FaultBook:
    def __init__(self, route_name: str, counts: Counter[str], roster: Roster, table: StreamTable) -> None:
        self.route_name = route_name
        self.counts = counts
        self.roster = roster
        self.table = table
        self.unbooked: Counter[str] = Counter()
        """The stream at hand counts its faults here, as it does not know its device's name."""
        self.logged = set(NOT_FAULTS)
        """These causes are not to be logged again."""
        self.muted = False

    def book(self, device: str, at: float) -> None:
        """Moves the unbooked faults to the route's counts, as this device's."""
        for cause, count in self.unbooked.items():
            self.counts[cause] += count
            detail = advice_on(cause)
            self.explain(cause, device, detail)
            self.blame(device, cause, detail, at)
        self.unbooked.clear()

    def reject(self, where: str, device: str, error: Exception, at: float) -> None:
        """Counts a message that was not taken. No error may pass, as the broker would bring it to every new start."""
        cause, detail = (error.cause, error.detail) if isinstance(error, Rejected) else ("error", f"{error!a:.300}")
        self.counts[cause] += 1
        self.explain(cause, where, detail)
        self.blame(device, cause, detail, at)

    def failed(self, cause: str, error: Exception) -> None:
        """Counts an error of the route's own, such as one in its model."""
        self.counts[cause] += 1
        self.explain(cause, self.route_name, f"{error!a:.300}")

    def blame(self, device: str, cause: str, detail: str, at: float) -> None:
        """Tells the roster of a device's fault."""
        if cause not in NOT_FAULTS and self.table.is_ours(device):
            self.roster.fault(device, cause, detail, at, device in self.table.streams)

    def explain(self, cause: str, where: str, detail: str) -> None:
        if cause not in self.logged and not self.muted:
            self.logged.add(cause)
            log.warning(FIRST_OF_ITS_CAUSE, where, detail, cause)

    def explain_the_rest(self) -> None:
        """Logs the causes that others have counted on this route."""
        for cause in self.counts.keys() - self.logged:
            self.explain(cause, self.route_name, advice_on(cause))
