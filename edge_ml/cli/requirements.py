"""Holds the scores of `evaluate` to the limits that `--require` gives."""

import math
import operator
import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

from edge_ml.cli import show
from edge_ml.errors import InputError

COMPARISONS = {">=": operator.ge, "<=": operator.le, "==": operator.eq, ">": operator.gt, "<": operator.lt}
FORM = re.compile(r"\s*(.*[^<>=\s])\s*(>=|<=|==|>|<)\s*([^<>=\s][^<>=]*?)\s*")
Numbers = dict[str, float | None]


def numbers_in(value: Any, key: str = "") -> Iterator[tuple[str, float | None]]:
    """Yields each number or null of a report under its key, with dots. A list's items go by their label, or place."""
    if isinstance(value, list):
        value = {
            item["label"] if isinstance(item, dict) and "label" in item else at: item for at, item in enumerate(value)
        }
    if isinstance(value, dict):
        for name, part in value.items():
            yield from numbers_in(part, f"{key}.{name}" if key else name)
    elif not isinstance(value, str):
        yield key, value


class Requirement(NamedTuple):
    key: str
    comparison: str
    limit: str
    """This is a number, or another key."""

    def __str__(self) -> str:
        return show.plain("".join(self))

    @staticmethod
    def parsed(text: str) -> "Requirement":
        if not (found := FORM.fullmatch(text)):
            raise InputError(
                f'--require takes a key, one of {" ".join(COMPARISONS)} and a number, not "{show.plain(text)}". '
                "Quote it for the shell, as in --require 'accuracy>=0.9'."
            )
        return Requirement(*found.groups())

    def value_of(self, key: str, numbers: Numbers) -> float:
        """Looks a key up, among the scores of events too."""
        name = next((name for name in (key, f"events.{key}") if name in numbers), None)
        if name is None:
            near = get_close_matches(key, numbers) or [each for each in numbers if "." not in each]
            raise InputError(
                f'--require {self}: these scores have no number "{show.plain(key)}". '
                f"They have {show.names(near)}, and --json shows all."
            )
        if (value := numbers[name]) is None:
            needs = "recorded background at a known rate" if "hour" in name else "labelled examples that show it"
            raise InputError(f"--require {self}: {show.plain(name)} is null for these recordings. It needs {needs}.")
        return value

    def failure(self, report: dict[str, Any]) -> str | None:
        """Returns why the report does not meet this, or None if it does."""
        numbers = dict(numbers_in(report))
        value = self.value_of(self.key, numbers)
        try:
            limit = float(self.limit)
        except ValueError:
            limit = self.value_of(self.limit, numbers)
        if math.isnan(limit):
            raise InputError(f"--require {self}: the limit is no number.")
        if COMPARISONS[self.comparison](value, limit):
            return None
        return f"Not met: {self}. It is {value:.6g}, against {limit:.6g}."
