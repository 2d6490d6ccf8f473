"""Lists every device that has sent anything to a route, with its state and any reason why it gets no results.

A sound message costs nothing here. The roster hears of faults and of answers, and reads the rest from the streams.
"""

import time
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

import msgspec

from edge_ml.engines.runner import Runner
from gateway.mqtt.topics import MAX_DEVICE_NAME
from gateway.streams.cadence import Cadence
from gateway.streams.range_check import RangeCheck, WindowAnswers
from gateway.streams.stream import DeviceStream

MAX_STRANGERS = 1000
STRANGER_SECONDS = 24 * 3600
"""A stranger is forgotten after this long a silence."""
MAX_DETAIL = 300
SILENT_PERIODS = 3
LEAST_SILENCE_SECONDS = 5
UNKNOWN_PERIOD_SECONDS = 600
"""This stands for the period of a device that was heard only once, if the model has no rate."""
PERIOD_DECAY = 0.8
"""The period follows a longer wait at once, and shorter ones by this factor, as some devices send in bursts."""
OVERDUE_WINDOWS = 2
REJECTION_SECONDS = 30
"""For this long, a break in the stream counts as the effect of a rejection, and does not replace it as the reason."""
HOLD_BREAKS = ("missed", "no_value", "long_silence")
BREAKS = frozenset({"gap", "late", "duplicate", "clock_reset", "reboot", "incomplete", "behind", *HOLD_BREAKS})
"""These faults keep a window from filling. Any other rejects a message or a window."""
LOSS_WEIGHT = 1 / 32
"""Each fault or answer has this weight in a device's share of faults."""
RESTARTS = ("clock_reset", "reboot")


class DeviceState(StrEnum):
    """The states are listed from the worst to the best."""

    REJECTED = "rejected"
    OUT_OF_RANGE = "out of range"
    SILENT = "silent"
    NO_WINDOW = "no window yet"
    LEARNING = "learning"
    WORKING = "working"


class Progress(NamedTuple):
    windows: int
    """The device has learned this many windows."""
    needed: int


class Standing(NamedTuple):
    state: DeviceState
    cause: str = ""
    """This names the fault behind the state, if there is one."""
    reason: str = ""
    progress: Progress | None = None
    """Only a device that is learning has this."""
    levels: tuple[str, str] | None = None
    """A device that a detector has answered for has its level, and the worst since a reset."""


WORKING = Standing(DeviceState.WORKING)
FILLING = Standing(DeviceState.NO_WINDOW, "", "its first window is still filling")
WITHOUT_VALUE = Standing(DeviceState.NO_WINDOW, "no_value", "a channel is unavailable, or waits for its next reading")


class RosterEntry(msgspec.Struct, gc=False):
    """Holds what is known of a device beyond its stream. Times are Unix times, and 0 means never."""

    cause: str = ""
    """The device's last fault had this cause and this `detail`, and came at the time `faulted`."""
    detail: str = ""
    faulted: float = 0.0
    faults: int = 0
    """There have been this many faults since its last answer."""
    loss: float = 0.0
    """This share of its recent faults and answers were faults. A duplicate loses nothing, and does not count."""
    answered: float = 0.0
    heard: float = 0.0
    """Its last message came at this time, as of the last review."""
    period: float = 0.0
    """Its messages are this many seconds apart. It is 0 until that is known."""
    block: int = 0
    """Its last message had this many samples, as of the last review."""
    outage: float = 0.0
    """Its last silence lasted this many seconds."""
    silent: bool = False
    """Says whether it was silent at the last review."""


NO_ENTRY = RosterEntry()


def last_heard(entry: RosterEntry, stream: DeviceStream | None) -> float:
    return max(entry.faulted, stream.recent.heard if stream else 0.0)


def patience(entry: RosterEntry, cadence: Cadence) -> float:
    """Returns the seconds without a message after which a device is silent."""
    if cadence.hold:
        return cadence.hold
    period = entry.period or max(cadence.window, entry.block) * cadence.period or UNKNOWN_PERIOD_SECONDS
    return max(LEAST_SILENCE_SECONDS, SILENT_PERIODS * period)


def is_silent(entry: RosterEntry, heard: float, cadence: Cadence, now: float, listening: float) -> bool:
    """The time for which the gateway itself was away is not held against a device."""
    if entry.silent and heard == entry.heard:
        return True
    return now - max(heard, listening) > patience(entry, cadence)


def is_blocked(entry: RosterEntry, heard: float, cadence: Cadence) -> bool:
    """Returns whether the device has had a fault, and has gone on sending for too long without an answer."""
    window_seconds = max(cadence.window, cadence.hop) * (cadence.period or entry.period)
    overdue = heard - entry.answered > OVERDUE_WINDOWS * max(window_seconds, entry.period, 1)
    return entry.faults > 0 and overdue


def learn_period(entry: RosterEntry, wait: float, cadence: Cadence) -> None:
    """One long wait is an outage. A second shows that the device sends so rarely."""
    if entry.period and wait > patience(entry, cadence):
        repeated = min(wait, entry.outage)
        entry.outage = wait
        entry.period = max(entry.period, repeated)
    else:
        entry.period = max(wait, PERIOD_DECAY * entry.period)


class Roster:
    """The gateway's thread writes. Any thread may call `entry`, `standing` and `devices`."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.entries: dict[str, RosterEntry] = {}
        """These are the entries of the devices that have a stream."""
        self.strangers: dict[str, RosterEntry] = {}
        """These devices have no stream, as all their messages were rejected. They displace only each other."""
        self.details: dict[str, str] = {}
        """Holds the last detail of each cause."""
        self.ranges: RangeCheck | None = None

    def devices(self, streams: dict[str, DeviceStream]) -> list[str]:
        return list(streams.copy() | self.strangers.copy())

    def entry(self, device: str) -> RosterEntry:
        return self.entries.get(device) or self.strangers.get(device) or NO_ENTRY

    def member(self, device: str) -> RosterEntry:
        """Returns the entry of a device that has a stream, and makes it if need be."""
        entry = self.entries.get(device)
        if entry is None:
            entry = self.entries[device] = self.strangers.pop(device, RosterEntry())
        return entry

    def stranger(self, device: str) -> RosterEntry:
        if len(device) > MAX_DEVICE_NAME:
            device = device[:MAX_DEVICE_NAME] + "…"
        strangers = self.strangers
        if device not in strangers:
            if len(strangers) >= MAX_STRANGERS:
                # A made-up name comes once, and a real device again and again.
                by_worth = sorted(strangers, key=lambda name: (strangers[name].faults > 1, strangers[name].faulted))
                for name in by_worth[: MAX_STRANGERS // 4]:
                    del strangers[name]
            strangers[device] = self.entries.pop(device, RosterEntry())
        return strangers[device]

    def fault(self, device: str, cause: str, detail: str, at: float, has_stream: bool) -> None:
        """Notes why a device's message or window gave no result."""
        entry = self.member(device) if has_stream else self.stranger(device)
        detail = self.details[cause] = detail[:MAX_DETAIL]
        was_rejected = entry.faults > 0 and entry.cause not in BREAKS and at < entry.faulted + REJECTION_SECONDS
        if not (cause in BREAKS and was_rejected):
            entry.cause = cause
            entry.detail = detail
            entry.faulted = at
        entry.faults += 1
        if cause != "duplicate":
            entry.loss += LOSS_WEIGHT * (1 - entry.loss)
        if cause in RESTARTS:
            self.clear_suspicion(device)

    def clear_suspicion(self, device: str) -> None:
        """Forgets that a device was out of range. One that has restarted, or has been away, may have been repaired."""
        if self.ranges:
            self.ranges.suspects.pop(device, None)

    def note_answers(self, devices: list[str], answers: WindowAnswers) -> None:
        now = self.clock()
        for device, answer in zip(devices, answers, strict=True):
            if answer is not None:
                entry = self.member(device)
                entry.answered = now
                entry.faults = 0
                entry.loss *= 1 - LOSS_WEIGHT

    def ranges_of(self, runner: Runner) -> RangeCheck:
        """Returns the range check for this model. A new model starts with no suspects."""
        if not self.ranges or self.ranges.runner is not runner:
            self.ranges = RangeCheck(runner)
        return self.ranges

    def standing(
        self, device: str, stream: DeviceStream | None, cadence: Cadence, now: float, listening: float
    ) -> Standing:
        """Returns a device's state. The gateway has been connected since `listening`, which is `now` if it is not."""
        entry = self.entry(device)
        if not stream:
            return Standing(DeviceState.REJECTED, entry.cause, entry.detail)
        heard = last_heard(entry, stream)
        if is_silent(entry, heard, cadence, now, listening):
            before = f". Before that: {entry.detail}" if entry.faults else ""
            return Standing(DeviceState.SILENT, "", f"it has stopped sending{before}")
        if stream.held and not stream.held.is_whole:
            return WITHOUT_VALUE
        if is_blocked(entry, heard, cadence):
            return Standing(
                DeviceState.NO_WINDOW if entry.cause in BREAKS else DeviceState.REJECTED, entry.cause, entry.detail
            )
        if self.ranges and (reason := self.ranges.reason(device)):
            return Standing(DeviceState.OUT_OF_RANGE, "out_of_range", reason)
        return WORKING if entry.answered or stream.answers.shown else FILLING

    def review(self, device: str, stream: DeviceStream | None, cadence: Cadence, now: float, listening: float) -> None:
        """Learns a device's period, or forgets a stranger that has gone. Call it for each device, again and again."""
        if not stream:
            if now - self.entry(device).faulted > STRANGER_SECONDS:
                self.strangers.pop(device, None)
            return
        entry = self.member(device)
        entry.block = stream.clock.count
        heard = last_heard(entry, stream)
        if heard > entry.heard and entry.heard and entry.heard >= listening:
            learn_period(entry, heard - entry.heard, cadence)
        is_from_the_journal = not entry.heard and heard < listening
        silent = is_silent(entry, heard, cadence, now, 0.0 if is_from_the_journal else listening)
        if silent and not entry.silent:
            self.clear_suspicion(device)
        entry.silent = silent
        entry.heard = heard

    def prune(self, streams: dict[str, DeviceStream]) -> None:
        """Forgets the devices whose streams the route has forgotten."""
        for device in self.entries.keys() - streams.keys():
            del self.entries[device]
            self.clear_suspicion(device)
