"""What the user says about the files, where they cannot say it themselves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from edge_ml.data.times import UNITS
from edge_ml.errors import InputError
from edge_ml.model.names import folded

Names = str | Sequence[str] | None
"""Several names, or one text with commas between them."""

GROUPS = {"recording": "recording", "subject": "subject", "device": "subject", "device_id": "subject"}
LABELS = ("label", "target")
CHOICES = {"time_unit": tuple(UNITS), "dates": ("dmy", "mdy"), "missing": ("refuse", "drop")}


def listed(names: Names) -> list[str]:
    return [name.strip() for name in (names.split(",") if isinstance(names, str) else names or ()) if name.strip()]


@dataclass(frozen=True)
class Reading:
    label: Names = None
    channels: Names = None
    states: Names = None
    """Channels that hold states, though they might pass for numbers or for remarks."""
    rate: float | None = None
    time_unit: str | None = None
    dates: str | None = None
    missing: str = "refuse"
    known_states: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each of a model's channels, by its folded name: its states, or none for numbers."""

    def __post_init__(self) -> None:
        for option, choices in CHOICES.items():
            if (chosen := getattr(self, option)) and chosen not in choices:
                raise InputError(f"--{option.replace('_', '-')} is one of {', '.join(choices)}, not {chosen}.")
        if self.rate is not None and not 0 < self.rate < math.inf:
            raise InputError(f"--rate is a number of Hz above 0, not {self.rate}.")

    @property
    def state_columns(self) -> set[str]:
        return set(map(folded, [*listed(self.states), *(name for name, states in self.known_states.items() if states)]))

    @property
    def text_columns(self) -> set[str]:
        return {*GROUPS, *LABELS, *map(folded, listed(self.label)), *self.state_columns}
