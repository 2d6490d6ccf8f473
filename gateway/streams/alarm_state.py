"""Holds a device's alarm: the words that the model's function keeps, and what a person is told of them."""

import struct
from typing import Any

import msgspec

from edge_ml.model.alarm import LEVELS

NORMAL, WARNING, ALARM = LEVELS
NO_LEVEL: dict[str, Any] = {"level": None, "why": "", "since": None, "worst": None}
"""A detector's result has these keys. They have these values while its device learns."""
SCORE = struct.Struct("<d")
TREND_POINTS = 40
POINT_SECONDS = 5


class AlarmState(msgspec.Struct, array_like=True, gc=False):
    """The journal stores this as an array, so the order of its fields is fixed."""

    judge: str
    """This names the model, and says whether the device's own memory answers. Under another, the state is void."""
    words: bytes
    level: str = ""
    why: str = ""
    since: float = 0.0
    """The first window at this level had this `t`, and came at the Unix time `since_at`."""
    since_at: float = 0.0
    worst: str = NORMAL
    worst_why: str = ""
    """The last window at the worst level had this reason, and came at the Unix time `worst_at`."""
    worst_at: float = 0.0
    score: float = 0.0
    threshold: float = 0.0
    peaks: bytes = b""
    """Each point of the trend is the greatest score of its windows. The last began at the Unix time `point_at`."""
    point_at: float = 0.0

    @property
    def report(self) -> dict[str, Any]:
        return {"level": self.level, "why": self.why, "since": self.since, "worst": self.worst}

    @property
    def trend(self) -> list[float]:
        return [score for (score,) in SCORE.iter_unpack(self.peaks)]

    def note_level(self, level: str, why: str, worst: str, t: float, arrived: float) -> None:
        if level != self.level:
            self.since = t
            self.since_at = arrived
        self.level = level
        self.why = why
        self.worst = worst
        if level == worst:
            self.worst_why = why
            self.worst_at = arrived

    def note_score(self, score: float, threshold: float, arrived: float) -> None:
        self.score = score
        self.threshold = threshold
        if not self.peaks or abs(arrived - self.point_at) >= POINT_SECONDS:
            self.peaks = self.peaks[SCORE.size * (1 - TREND_POINTS) :] + SCORE.pack(score)
            self.point_at = arrived
        elif score > SCORE.unpack(self.peaks[-SCORE.size :])[0]:
            self.peaks = self.peaks[: -SCORE.size] + SCORE.pack(score)
