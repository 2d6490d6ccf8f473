"""Writes output files so that nobody sees a half-written one."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edge_ml.errors import InputError

OUTPUTS = (".edgeml", ".html")
"""These suffixes are never recordings. Any other file in a folder of recordings may be one, and is not overwritten."""


def check_writable(path: Path, keeping: Iterable[Path] = ()) -> None:
    """Refuses, before any work is spent, an output that cannot be written or would overwrite an input in `keeping`."""
    touched = [path]
    if path.exists() and path.suffix.lower() not in OUTPUTS:
        touched += path.absolute().parents
    if {kept.resolve() for kept in keeping} & {each.resolve() for each in touched}:
        raise InputError(f"{path} is also an input. Give the output another name.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file. Give the name of a file to write.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not os.access(folder, os.W_OK) or not folder.is_dir():
        raise InputError(f"Cannot write {path}: {folder} is not a folder that you may write to.")


def as_text(value: object) -> object:
    """Puts an apostrophe before a cell that starts like a formula, so that a spreadsheet does not run it."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula and not re.fullmatch(r"[-+\d.|e]+", str(value)) else value


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path beside `path`, whose file replaces it once the block ends without an error."""
    check_writable(path)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
