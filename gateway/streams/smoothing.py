"""What is published of a device's answers, under `smooth` and `on_change`."""

from typing import Any


def smoothed(answers: list[dict[str, Any]], numeric: bool) -> dict[str, Any]:
    """Returns the median of numeric answers, or else the commonest answer. The latest wins a tie."""
    predictions = [answer["prediction"] for answer in answers]
    if numeric:
        return answers[predictions.index(sorted(predictions)[len(answers) // 2])]
    return answers[max(reversed(range(len(answers))), key=lambda at: predictions.count(predictions[at]))]


def same_answer(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether on_change may leave `new` out. A label that loses all confidence, or regains some, is news."""
    return bool(old["prediction"] == new["prediction"] and (old["confidence"] == 0) == (new["confidence"] == 0))
