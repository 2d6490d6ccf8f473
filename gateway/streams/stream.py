"""A device's stream has a small state for each job. Only the module that defines a state writes its fields."""

from collections import Counter
from typing import Any

import msgspec
from msgspec import field

from gateway.decoding import Samples
from gateway.streams.alarm_state import AlarmState
from gateway.streams.answers import AnswerHistory
from gateway.streams.cadence import VALUE_BYTES, Cadence
from gateway.streams.carried import CarriedState
from gateway.streams.clock import DeviceClock, Verdict
from gateway.streams.duplicates import RecentMessages
from gateway.streams.events import DecisionState
from gateway.streams.held import HeldValues
from gateway.streams.holes import shows_loss
from gateway.streams.reordering import Reordering
from gateway.streams.windows import FillingWindow


class DeviceStream(msgspec.Struct, gc=False):
    """Holds a device's states in the order in which a message meets them. Its methods are the steps that span two."""

    recent: RecentMessages = field(default_factory=RecentMessages)
    reordering: Reordering = field(default_factory=Reordering)
    round: list[Any] = []
    """The Joiner keeps here the values that wait to be joined into a sample."""
    clock: DeviceClock = field(default_factory=DeviceClock)
    held: HeldValues | None = None
    """For a device that reports on change, this takes the place of the three states above."""
    window: FillingWindow = field(default_factory=FillingWindow)
    carried: CarriedState = field(default_factory=CarriedState)
    decision: DecisionState = field(default_factory=DecisionState)
    alarm: AlarmState | None = None
    """A device has this once a detector has answered for it. No gap ends it."""
    answers: AnswerHistory = field(default_factory=AnswerHistory)

    @property
    def due(self) -> float:
        """At this Unix time the stream has work to do, even if no message comes."""
        return self.held.due if self.held else self.reordering.due

    @property
    def sampled_at(self) -> float:
        """The last sample came, or was taken from held values, at this Unix time."""
        return max(self.recent.heard, self.held.sampled_until) if self.held else self.recent.heard

    def follows(
        self, samples: Samples, arrived: float, listening: float, cadence: Cadence, counts: Counter[str]
    ) -> bool:
        """Moves the clock on to these samples, and breaks the window at a gap. Returns False if they are too late."""
        verdict = self.clock.take(samples, arrived, listening, cadence, counts)
        if verdict is Verdict.BREAKS:
            self.window.restart()
        return verdict is not Verdict.TOO_LATE

    def allow_for_loss(self, first: Samples, cadence: Cadence, counts: Counter[str]) -> bool:
        """Breaks the window before a message that may follow dropped ones, and returns whether it did.

        While the listener is behind, the broker may drop any message. Not even a single sample is bridged then, and
        the hole is no fault of the device.
        """
        breaks = shows_loss(self.clock, first, cadence)
        if breaks is None:
            is_joining = cadence.partial and cadence.size > VALUE_BYTES
            breaks = is_joining or (cadence.spans_messages and self.clock.count > 0)
        if breaks:
            counts["behind"] += 1
            self.start_anew()
        return breaks

    def start_anew(self) -> None:
        """Breaks the window, and takes the next message as if it were the device's first."""
        self.window.restart()
        self.clock.forget_time()
        self.clock.forget_number()

    def move_to(self, began: float) -> None:
        """Shifts all times, so that the last message began at `began`."""
        self.window.shift_times(self.clock.began, began)
        self.clock.move_to(began)

    def drop_samples(self) -> None:
        """Forgets the window's samples, and the messages that are held back too."""
        self.window.restart()
        self.reordering = Reordering()
        self.held = None

    def start_holding(self, held: HeldValues) -> HeldValues:
        """Drops what a model of sampled signals has left, and returns `held`."""
        self.drop_samples()
        self.start_anew()
        self.drop_round()
        self.held = held
        return held

    def suit(self, cadence: Cadence) -> None:
        """Drops the samples if only one of the last model and this one holds its readings."""
        if bool(self.held) != bool(cadence.hold):
            self.drop_samples()

    def drop_round(self) -> None:
        self.round = []

    def forget_answers(self) -> None:
        """Starts the model's state, smoothing, debouncing and the alarm again, as another model or memory answers."""
        self.carried.forget()
        self.answers.forget_votes()
        self.decision = DecisionState()
        self.forget_alarm()

    def forget_alarm(self) -> None:
        self.alarm = None
