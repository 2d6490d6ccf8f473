"""Writing outputs so that nobody sees a half-written one."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edge_ml.errors import InputError

OUTPUTS = (".edgeml", ".html")
"""Any other file in a folder of recordings may be one of them."""


def check_writable(path: Path, keeping: Iterable[Path] = ()) -> None:
    """Refuse an output path before any work is spent on it, and one that names an input."""
    near = [path, *path.absolute().parents] if path.exists() and path.suffix.lower() not in OUTPUTS else [path]
    if {kept.resolve() for kept in keeping} & {each.resolve() for each in near}:
        raise InputError(f"{path} is also an input. Give the output another name.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file. Give the name of a file to write.")
    if not os.access(folder := next(p for p in path.absolute().parents if p.exists()), os.W_OK) or not folder.is_dir():
        raise InputError(f"Cannot write {path}: {folder} is not a folder that you may write to.")


def as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula and not re.fullmatch(r"[-+\d.|e]+", str(value)) else value


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft beside `path` that takes its place once the block ends without an error."""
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
