"""Formats text, numbers, tables and options for the commands."""

import json
import shlex
from collections.abc import Iterable, Sequence
from typing import Any


def plain(text: object) -> str:
    """Escapes control characters, so that text from a user's file cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def cell(value: object, decimals: int = 3) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else plain(value)
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.{decimals}f}" if value == 0 or abs(value) >= 0.01 else f"{value:.2g}"


def table(rows: Iterable[Sequence[object]], header: Sequence[object] = (), decimals: int = 3) -> None:
    """Prints a table, with numbers aligned to the right and text to the left."""
    rows = list(rows)
    cells = [[cell(value, decimals) for value in row] for row in ([header] if header else []) + rows]
    numeric = [any(isinstance(value, int | float) for value in column) for column in zip(*rows, strict=True)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        aligned = (c.rjust(w) if right else c.ljust(w) for c, w, right in zip(row, widths, numeric, strict=False))
        print("  " + "  ".join(aligned).rstrip())


def as_json(report: dict[str, Any]) -> None:
    print(json.dumps(report))


def names(items: Iterable[object]) -> str:
    return ", ".join(map(plain, items))


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 file" or "1,200 files"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def spelled(options: dict[str, Any]) -> str:
    """Writes keywords of the Python API as options for a shell."""
    words = []
    for key, value in options.items():
        name = key.replace("_", "-")
        if value is True:
            words.append(f"--{name}")
        elif value is False:
            words.append(f"--no-{name}")
        else:
            words += [f"--{name}", str(value)]
    return shlex.join(words)
