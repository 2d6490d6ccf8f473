"""Opens the CSV file of a recording, and spells its cells."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from edge_ml.errors import InputError
from edge_ml.files import as_text, check_writable
from edge_ml.model import Channel
from edge_ml.model.names import UNAVAILABLE

MAX_LABEL = 256


def cell(text: object) -> str:
    return str(as_text("".join(c if c.isprintable() else " " for c in str(text)).strip()))


def heading(channel: Channel) -> str:
    return cell(f"{channel.name} [{channel.unit}]" if channel.unit else channel.name)


def cells_of(channel: Channel, values: list[float]) -> Sequence[object]:
    if math.inf in values:  # only a single reading can be unavailable
        return [UNAVAILABLE[0]]
    return [cell(channel.states[int(index)]) for index in values] if channel.states else values


@contextmanager
def new_sheet(path: Path) -> Iterator[TextIO]:
    """Opens a file that does not exist yet. If nothing is written, it leaves no file."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"{path} would be a CSV file. End its name in .csv.")
    check_writable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        file = path.open("x", encoding="utf-8", newline="")
    except FileExistsError:
        raise InputError(f"{path} exists, and record never overwrites. Give another name.") from None
    try:
        with file:
            yield file
    finally:
        if path.exists() and not path.stat().st_size:
            path.unlink()
