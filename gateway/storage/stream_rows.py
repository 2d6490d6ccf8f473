"""Turns a stream into the journal's row, one flat array of the fields of all its states, and back."""

from operator import attrgetter
from typing import Any

import msgspec

from gateway.streams.stream import DeviceStream

COLUMNS = (
    "window.values",
    "window.times",
    "window.skip",
    "clock.began",
    "clock.ended",
    "clock.pause",
    "clock.count",
    "clock.seq",
    "recent.heard",
    "recent.fingerprints",
    "window.stamp",
    "window.repeats",
    "window.broken",
    "round",
    "answers.votes",
    "answers.shown",
    "recent.stuck",
    "clock.late_in_a_row",
    "clock.coarse.still_seconds",
    "clock.coarse.tick",
    "clock.unit",
    "reordering.opening",
    "reordering.early",
    "reordering.backlog",
    "reordering.due",
    "clock.hole",
    "clock.stride",
    "clock.breaks_in_a_row",
    "clock.coarse.keeps_pace",
    "clock.coarse.clock_seconds",
    "clock.coarse.sample_seconds",
    "decision.words",
    "window.last_samples",
    "held",
    "answers.shown_at",
    "alarm",
    "carried.model",
    "carried.words",
)
"""This order is part of the journal's format. A new field goes last, as an older version's row is a shorter one."""
PLACES = [(path[:-1], path[-1]) for path in (column.split(".") for column in COLUMNS)]
"""Each column is given here as the states that lead to it, and its name in the last."""

row_of = attrgetter(*COLUMNS)


def stream_of(row: list[Any]) -> DeviceStream:
    """Builds a stream. A field that the row lacks, or has as None, gets its default."""
    fields: dict[str, Any] = {}
    for (states, name), value in zip(PLACES, row, strict=False):
        if value is not None:
            owner = fields
            for state in states:
                owner = owner.setdefault(state, {})
            owner[name] = value
    return msgspec.convert(fields, DeviceStream)
