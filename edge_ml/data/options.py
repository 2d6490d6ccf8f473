"""Holds the options for reading recordings, with which the user says what the files do not tell."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from edge_ml.data.schema import Schema
from edge_ml.errors import InputError
from edge_ml.model import Contract, Label
from edge_ml.model.names import folded, listed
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
RIVALS = ({"label", "label_from"}, {"subject", "subject_pattern"})
"""The keys of each set answer one question, so an option for one of them overrules both in a schema's file."""
MAX_VALUES = 2**28
"""The data may hold this many values (rows × channels), over all files and after resampling."""


@dataclass(frozen=True)
class Reading(Schema):
    """Holds what the user says of the recordings, and what the model that is to take them knows."""

    schema: str | os.PathLike[str] | None = None
    """This file settles the keys that the options leave open."""
    kept: Schema = field(default_factory=Schema)
    """A model was trained with these options. Each holds for a later file that it fits."""
    least_rate: float | None = None
    """A model was trained on nothing slower, so a slower recording is not resampled for it unasked."""
    known_window: int = 1
    """This is a model's window, which tells whether a row can hold one."""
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
        if self.schema:
            said = self.settled.keys() - ({"label_from"} if self.label_from == "column" else set())
            overruled = {key for rivals in RIVALS if rivals & said for key in rivals}
            saved = {key: value for key, value in Schema.load(self.schema).settled.items() if key not in overruled}
            vars(self).update(saved | self.settled, schema=None)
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
        """Returns the codes that are finite. NaN and infinity are always missing."""
        given = self.missing_value
        try:
            codes = np.ravel(np.float32(listed(given) if isinstance(given, str | None) else given))  # type: ignore[arg-type]
        except ValueError:
            raise InputError(f"--missing-value is a number, or several with commas, not {given}.") from None
        return [float(code) for code in codes if np.isfinite(code)]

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
