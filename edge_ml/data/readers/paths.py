"""From files, folders and patterns to the files that hold recordings."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from edge_ml.errors import InputError

MAX_FILES = 100_000
DATA = re.compile(r"\.(csv|tsv|txt|log|dat|json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
ASIDE = re.compile(
    r"\..*|__macosx|~\$.*|(readme|licen[cs]e|meta|metadata)(\..*)?|.*\.(md|edgeml|onnx|tflite|html|pdf|png|jpe?g|py)",
    re.IGNORECASE,
)


class Found(NamedTuple):
    files: list[Path]
    """Each file is listed once. A repeat could land on both sides of a validation split."""
    named: set[Path]
    """Those that the user named one by one."""
    skipped: list[Path]


def paths_in(data: Any) -> list[Path]:
    items = data if isinstance(data, list | tuple) else [data]
    return list(map(Path, items)) if all(isinstance(item, str | os.PathLike) for item in items) else []


def walk(path: Path, seen: set[Path]) -> Iterator[tuple[Path, bool]]:
    """What a folder holds, and whether each looks like data. Links are followed, but not in a circle."""
    if ASIDE.fullmatch(path.name) or not path.is_dir():
        yield path, bool(DATA.search(path.name)) and not ASIDE.fullmatch(path.name) and path.is_file()
    elif path.resolve() not in seen:
        seen.add(path.resolve())
        for inner in sorted(path.iterdir()):
            yield from walk(inner, seen)


def find_files(paths: list[Path]) -> Found:
    files: dict[Path, Path] = {}
    named: set[Path] = set()
    skipped: list[Path] = []
    seen: set[Path] = set()
    for path in paths:
        if path.is_dir():
            members = sorted(path.iterdir())
        elif not path.exists() and re.search(r"[*?[]", str(path)):
            members = sorted(map(Path, glob.glob(str(path.expanduser()), recursive=True)))  # noqa: PTH207
            if not members:
                raise InputError(f"No file matches {path}.")
        elif len(paths) > 1 and path.exists() and ASIDE.fullmatch(path.name):  # from a pattern that the shell filled in
            skipped.append(path)
            continue
        else:
            named.add(files.setdefault(path.resolve(), path))
            continue
        for file, is_data in (entry for member in members for entry in walk(member, seen)):
            if is_data:
                files.setdefault(file.resolve(), file)
            else:
                skipped.append(file)
            if len(files) + len(skipped) > MAX_FILES:
                raise InputError(f"{path} holds over {MAX_FILES:,} files. Name the folders that you mean.")
    return Found(list(files.values()), named, list(dict.fromkeys(skipped)))
