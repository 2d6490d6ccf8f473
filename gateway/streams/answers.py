"""Remembers a device's last answers, for the settings `smooth` and `on_change`."""

from typing import Any

import msgspec

from edge_ml.model.guard import OUT_OF_RANGE
from gateway.streams.alarm_state import NO_LEVEL


class AnswerHistory(msgspec.Struct, gc=False):
    votes: list[dict[str, Any]] = []
    """Smoothing chooses among these answers, which are the last ones."""
    shown: dict[str, Any] | None = None
    """This result was the last to be published."""
    shown_at: float = 0.0
    """The samples that completed its window came at this Unix time. It is 0 where an older journal does not tell."""

    def smooth(self, answer: dict[str, Any], among: int, numeric: bool) -> dict[str, Any]:
        """Adds an answer's vote, and returns the choice `among` that many of the last answers."""
        self.votes = [*self.votes[1 - among :], answer]
        return smoothed(self.votes, numeric)

    def has_shown(self, answer: dict[str, Any]) -> bool:
        """Returns whether the last result said the same. What a detector says is its level.

        An answer that loses all trust, or regains some, is news.
        """
        old = self.shown
        said = "level" if "level" in answer else "prediction"
        if not old or said not in old or old[said] != answer[said]:
            return False
        same_trust = (old["confidence"] == 0) == (answer["confidence"] == 0)
        return bool(same_trust) and is_out_of_range(old) == is_out_of_range(answer)

    def note_shown(self, result: dict[str, Any], sampled_at: float) -> None:
        self.shown = result
        self.shown_at = sampled_at

    def forget_votes(self) -> None:
        self.votes = []

    def forget_shown(self) -> None:
        """Makes the next answer news, whatever it is."""
        self.shown = None


def smoothed(answers: list[dict[str, Any]], numeric: bool) -> dict[str, Any]:
    """Returns the median of numeric answers, or else the commonest answer. The latest wins a tie.

    It is out of range if the latest answer is, or the one that was chosen. A detector's level is the latest's.
    """
    predictions = [answer["prediction"] for answer in answers]
    if numeric:
        chosen = answers[predictions.index(sorted(predictions)[len(answers) // 2])]
    else:
        chosen = answers[max(reversed(range(len(answers))), key=lambda at: predictions.count(predictions[at]))]
    level = {key: value for key, value in answers[-1].items() if key in NO_LEVEL}
    return chosen | level | {OUT_OF_RANGE: is_out_of_range(chosen) or is_out_of_range(answers[-1])}


def is_out_of_range(answer: dict[str, Any]) -> bool:
    """An answer from an older journal lacks the key, and counts as in range."""
    return bool(answer.get(OUT_OF_RANGE))
