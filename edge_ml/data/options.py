"""Holds the options for reading recordings, with which the user says what the files do not tell."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from edge_ml.errors import InputError
from edge_ml.model import Contract, Label
from edge_ml.model.names import Names, folded, listed
from edge_ml.time.clocks import TICKS_PER_SECOND

GROUPS = {"recording": "recording", "subject": "subject", "device": "subject", "device_id": "subject"}
LABELS = ("label", "target")
CHOICES = {
    "time_unit": tuple(TICKS_PER_SECOND),
    "dates": ("dmy", "mdy", "ymd"),
    "missing": ("refuse", "drop", "fill"),
    "label_from": ("column", "folder", "file"),
}
SEPARATORS = {"tab": "\t", "space": " "}
"""Options spell these separators by their names."""
DELIMITER = re.compile(r"[\t ,;:|/!#$%&*=@^_~]")
"""Matches the characters that can separate cells."""
MAX_VALUES = 2**28
"""The data may hold this many values (rows × channels), over all files and after resampling."""


@dataclass(frozen=True)
class Reading:
    label: Names = None
    channels: Names = None
    states: Names = None
    """These channels hold states, though they might pass for numbers or for remarks."""
    separator: str | None = None
    """This character stands between a row's cells. `tab` and `space` are spelled out."""
    decimal: str | None = None
    """The decimal mark is a point or a comma."""
    rate: float | None = None
    hold: float | None = None
    """In a log of changes, a reading holds for up to so many seconds. With 0, the data are a sampled signal."""
    time_unit: str | None = None
    dates: str | None = None
    missing: str = "refuse"
    missing_value: Names | float | Sequence[float] = None
    """A logger writes these numbers where it has no reading."""
    label_from: str | None = None
    label_pattern: str | None = None
    """The first group of this regular expression, found in a file's path, is the label."""
    time: str | None = None
    """Names the column that holds the time, or those of the date and the time of day with a comma between them."""
    subject: str | None = None
    """Names the column that identifies the person or the machine."""
    subject_pattern: str | None = None
    """A regular expression. Its first group, found in a file's path, is the subject."""
    rows_are_windows: bool = False
    interleaved: int = 1
    """With `rows_are_windows`, this many channels take turns in a row."""
    known_labels: Sequence[Label] | None = None
    """These are a model's labels, which show what part of a path is the label."""
    needs_label: bool = False
    """If set, labels are taken from paths even if the model knows none of them, as with a detector's new fault."""
    known_states: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Maps the folded name of each of a model's channels to its states. A channel of numbers has none."""
    known_rate: float | None = None
    """This is a model's rate, which can tell a clock's unit. Unlike `rate`, it resamples nothing."""
    known_tensor: Contract | None = None
    """This is an int8 network's input. Arrays may have that tensor's shape, and int8 arrays hold its own integers."""

    def __post_init__(self) -> None:
        for option, choices in CHOICES.items():
            if (chosen := getattr(self, option)) and chosen not in choices:
                raise InputError(f"--{option.replace('_', '-')} is one of {', '.join(choices)}, not {chosen}.")
        if self.delimiter and not DELIMITER.fullmatch(self.delimiter):
            raise InputError(f'--separator is tab, space or one character such as ";", not "{self.separator}".')
        if self.decimal and self.decimal not in (".", ","):
            raise InputError(f'--decimal is "." or ",", not "{self.decimal}".')
        if self.rate is not None and not 0 < self.rate < math.inf:
            raise InputError(f"--rate is a number of Hz above 0, not {self.rate}.")
        if self.hold is not None and not 0 <= self.hold < math.inf:
            raise InputError(f"--hold is a number of seconds, 0 or more, not {self.hold}.")
        if self.interleaved < 1:
            raise InputError(f"--interleaved is a number of channels, 1 or more, not {self.interleaved}.")
        if self.interleaved > 1 and not self.rows_are_windows:
            raise InputError("--interleaved goes with --rows-are-windows.")
        if self.subject and self.subject_pattern:
            raise InputError("--subject names a column, so it does not go with --subject-pattern.")
        if self.label and self.label_from in ("folder", "file"):
            raise InputError(f"--label names a column, so it does not go with --label-from {self.label_from}.")

    @property
    def delimiter(self) -> str | None:
        """Returns the separator as the character that the files hold."""
        return SEPARATORS.get(self.separator or "", self.separator)

    @cached_property
    def missing_codes(self) -> list[float]:
        given = self.missing_value
        try:
            return np.ravel(np.float32(listed(given) if isinstance(given, str | None) else given)).tolist()  # type: ignore[arg-type]
        except ValueError:
            raise InputError(f"--missing-value is a number, or several with commas, not {given}.") from None

    @cached_property
    def state_columns(self) -> set[str]:
        return set(map(folded, [*listed(self.states), *(name for name, states in self.known_states.items() if states)]))

    @cached_property
    def time_columns(self) -> list[str]:
        return [folded(name) for name in listed(self.time)]

    @cached_property
    def groups(self) -> dict[str, str]:
        """Maps each column that separates recordings to its role. The column named by --subject comes first."""
        if not self.subject:
            return GROUPS
        subject = folded(self.subject)
        return {subject: "subject"} | {key: role for key, role in GROUPS.items() if key != subject}

    @cached_property
    def text_columns(self) -> set[str]:
        return {*self.groups, *LABELS, *map(folded, listed(self.label)), *self.state_columns}
