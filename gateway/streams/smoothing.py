"""What is published of a device's answers, under `smooth` and `on_change`."""

from typing import Any

from edge_ml.model.guard import OUT_OF_RANGE


def smoothed(answers: list[dict[str, Any]], numeric: bool) -> dict[str, Any]:
    """Returns the median of numeric answers, or else the commonest answer. The latest wins a tie.

    It is out of range if the latest answer is, or the one that was chosen.
    """
    predictions = [answer["prediction"] for answer in answers]
    if numeric:
        chosen = answers[predictions.index(sorted(predictions)[len(answers) // 2])]
    else:
        chosen = answers[max(reversed(range(len(answers))), key=lambda at: predictions.count(predictions[at]))]
    return chosen | {OUT_OF_RANGE: is_out_of_range(chosen) or is_out_of_range(answers[-1])}


def is_out_of_range(answer: dict[str, Any]) -> bool:
    """An answer from an older journal does not say."""
    return bool(answer.get(OUT_OF_RANGE))


def same_answer(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether on_change may leave `new` out. An answer that loses all trust, or regains some, is news."""
    same_trust = (old["confidence"] == 0) == (new["confidence"] == 0) and is_out_of_range(old) == is_out_of_range(new)
    return bool(old["prediction"] == new["prediction"] and same_trust)
