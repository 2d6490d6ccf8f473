"""Finds the devices whose windows stay out of range, and the likely cause."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_ml.engines.runner import Runner
from edge_ml.model.guard import OUT_OF_RANGE
from edge_ml.model.guard.mistakes import Explainer, Finding

IN_A_ROW = 5
"""This many windows outside put a device out of range, and this many inside bring it back."""
LONGEST_HOLD = 250
"""A device with a known wrong unit comes back after this many windows inside, even if that unit fits them all."""

WindowAnswers = Sequence[dict[str, Any] | None]


@dataclass(slots=True)
class Suspect:
    """Follows a device with windows out of range. Its fields, and its finding's, are part of the journal's format."""

    outside: int = 0
    """This many windows in a row were outside the ranges, and `inside` counts those that were inside."""
    inside: int = 0
    finding: Finding | None = None
    """The likely cause is set here once the device is out of range."""


class RangeCheck:
    """Follows each device whose windows leave one model's training ranges.

    A wrong unit does not show in every window: a walk in rad/s looks like rest in °/s. So a device whose wrong unit is
    known stays out of range until a window rules that unit out.
    """

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.explainer = Explainer(runner.interface)
        self.suspects: dict[str, Suspect] = {}

    def stored(self) -> bytes:
        """Returns the suspects for the journal, since a result's confidence depends on them."""
        return msgspec.msgpack.encode((self.runner.id, self.suspects))

    def restore(self, stored: bytes) -> None:
        model_id, suspects = msgspec.msgpack.decode(stored, type=tuple[str, dict[str, Suspect]])
        if model_id == self.runner.id:
            self.suspects = suspects

    def reason(self, device: str) -> str | None:
        """Returns why the device is out of range, or None. Any thread may call it."""
        suspect = self.suspects.get(device)
        return suspect.finding.reason if suspect and suspect.finding else None

    def check(self, devices: list[str], windows: NDArray[np.float32], answers: WindowAnswers) -> set[int]:
        """Returns the indices of the windows that deserve no confidence."""
        outside = {at for at, answer in enumerate(answers) if answer and answer[OUT_OF_RANGE]}
        if not outside and not self.suspects:
            return outside
        for at, device in enumerate(devices):
            if at in outside:
                self.went_outside(device, windows[at])
            elif device in self.suspects and self.still_wrong(device, windows[at]):
                outside.add(at)
        return outside

    def went_outside(self, device: str, window: NDArray[np.float32]) -> None:
        suspect = self.suspects.setdefault(device, Suspect())
        suspect.outside += 1
        suspect.inside = 0
        # The first window may have been a mixture, or the fault may have changed: look again, but ever more rarely.
        rounds, rest = divmod(suspect.outside, IN_A_ROW)
        if rest == 0 and rounds.bit_count() == 1 and not self.unit_fits(suspect, window):
            suspect.finding = self.explainer.explain(window)

    def follow_memory(self, device: str, reason: str | None) -> None:
        """Takes a window of a device that has its own normal, with the reason if it is out of range for that."""
        if reason:
            suspect = self.suspects.setdefault(device, Suspect())
            suspect.outside += 1
            suspect.inside = 0
            if suspect.outside >= IN_A_ROW:
                suspect.finding = Finding(reason, [])
        elif device in self.suspects:
            suspect = self.suspects[device]
            suspect.outside = 0
            suspect.inside += 1
            if not suspect.finding or suspect.inside >= IN_A_ROW:
                del self.suspects[device]

    def unit_fits(self, suspect: Suspect, window: NDArray[np.float32]) -> bool:
        """Returns whether the window would be in range if the suspect's wrong units were corrected."""
        if not suspect.finding or not suspect.finding.corrections:
            return False
        for correction in suspect.finding.corrections:
            window = correction.applied_to(window).astype(np.float32)
        return not self.runner.run(window[None], **self.runner.interface.layout.new_stream(1))[OUT_OF_RANGE].item()

    def still_wrong(self, device: str, window: NDArray[np.float32]) -> bool:
        """Takes a suspect's window that is inside the ranges. Returns whether its wrong unit accounts for it too."""
        suspect = self.suspects[device]
        suspect.outside = 0
        suspect.inside += 1
        if suspect.inside < LONGEST_HOLD and self.unit_fits(suspect, window):
            return True
        if suspect.finding and suspect.inside < IN_A_ROW:
            suspect.finding = suspect.finding._replace(corrections=[])
        else:
            del self.suspects[device]
        return False
