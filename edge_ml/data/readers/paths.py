"""From files, folders and patterns to the files that hold recordings."""

import glob
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edge_ml.data.readers.containers import workbook_sheets, zip_members
from edge_ml.data.readers.files import File
from edge_ml.data.readers.forms import BINARY_FORMS, TEXT_FORMS
from edge_ml.errors import InputError

MAX_FILES = 100_000
DATA = re.compile(rf"({'|'.join(map(re.escape, (*TEXT_FORMS, *BINARY_FORMS)))})(\.gz)?$", re.IGNORECASE)
ASIDE = re.compile(
    r"\..*|__macosx|~\$.*|(readme|licen[cs]e|meta|metadata( \w+)?)(\..*)?"
    r"|.*\.(md|edgeml|onnx|tflite|html|pdf|png|jpe?g|py)",
    re.IGNORECASE,
)


@dataclass
class Found:
    files: list[File] = field(default_factory=list)
    """Each is listed once. A repeat could land on both sides of a validation split."""
    named: set[File] = field(default_factory=set)
    """Those that the user named one by one."""
    skipped: list[File] = field(default_factory=list)
    seen: set[Path] = field(default_factory=set)

    def is_new(self, path: Path) -> bool:
        """Links are followed, but not in a circle."""
        real = path.resolve()
        new = real not in self.seen
        self.seen.add(real)
        return new

    def add(self, file: File, named: bool = False, packed: bool = False) -> None:
        """A container stands for what it holds. A zip that is `packed` in another is not opened."""
        if len(self.files) + len(self.skipped) >= MAX_FILES:
            raise InputError(f"With {file.source}, there are over {MAX_FILES:,} files. Name the folders that you mean.")
        if file.form == ".xlsx":
            self.add_members(file, workbook_sheets(file), named)
        elif file.form == ".zip" and not packed:
            self.add_members(file, zip_members(file), named)
        elif named or DATA.search(file.path.name):
            self.files.append(file)
            if named:
                self.named.add(file)
        else:
            self.skipped.append(file)

    def add_members(self, container: File, members: list[File], named: bool) -> None:
        depth = len(container.path.parts)
        for member in members:
            if any(map(ASIDE.fullmatch, member.path.parts[depth:])):
                self.skipped.append(member)
            else:
                self.add(member, named=named and member.source == container.source, packed=True)

    def add_found(self, path: Path) -> None:
        """What lies in a folder, or matches a pattern."""
        if ASIDE.fullmatch(path.name) or not (path.is_dir() or path.is_file()):
            self.skipped.append(File.on_disk(path))
        elif not self.is_new(path):
            return
        elif path.is_dir():
            for inner in sorted(path.iterdir()):
                self.add_found(inner)
        else:
            self.add(File.on_disk(path))


def paths_in(data: Any) -> list[Path]:
    items = data if isinstance(data, list | tuple) else [data]
    return list(map(Path, items)) if all(isinstance(item, str | os.PathLike) for item in items) else []


def find_files(paths: list[Path]) -> Found:
    found = Found()
    for path in paths:
        if path.is_dir():
            members = sorted(path.iterdir())
        elif not path.exists() and re.search(r"[*?[]", str(path)):
            members = sorted(map(Path, glob.glob(str(path.expanduser()), recursive=True)))  # noqa: PTH207
            if not members:
                raise InputError(f"No file matches {path}.")
        elif len(paths) > 1 and path.exists() and ASIDE.fullmatch(path.name):  # from a pattern that the shell filled in
            members = [path]
        else:
            members = []
            if found.is_new(path):
                found.add(File.on_disk(path), named=True)
        for member in members:
            found.add_found(member)
    return found
