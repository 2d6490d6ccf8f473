"""Finds the files that hold recordings, from the files, folders and patterns that the user gives."""

import glob
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edge_ml.data.readers.containers import workbook_sheets, zip_members
from edge_ml.data.readers.files import SOUND_FORMS, UNREAD_SOUND_FORMS, File
from edge_ml.data.readers.forms import BINARY_FORMS, TEXT_FORMS
from edge_ml.data.readers.sound import unread_sound
from edge_ml.errors import InputError

MAX_FILES = 100_000
FORMS = (*TEXT_FORMS, *BINARY_FORMS, *SOUND_FORMS)
DATA = re.compile(rf"({'|'.join(map(re.escape, FORMS))})(\.gz)?$", re.IGNORECASE)
ASIDE = re.compile(
    r"\..*|__macosx|~\$.*|(readme|licen[cs]e|meta|metadata( \w+)?)(\..*)?"
    r"|.*\.(md|edgeml|onnx|tflite|html|pdf|png|jpe?g|py)",
    re.IGNORECASE,
)
MODELS = (".edgeml", ".onnx", ".tflite")
TRAINING = ("train", "training")
TESTING = ("test", "testing")


def stem(path: Path) -> str:
    return DATA.sub("", path.name)


@dataclass
class Found:
    files: list[File] = field(default_factory=list)
    """Each file is listed once. A repeat could land on both sides of a validation split."""
    named: set[File] = field(default_factory=set)
    """The user named these files one by one."""
    skipped: list[File] = field(default_factory=list)
    label_lists: list[File] = field(default_factory=list)
    """These are Edge Impulse's .labels files."""
    seen: set[tuple[int, int] | str] = field(default_factory=set)

    def is_new(self, path: Path) -> bool:
        """Says whether this is the first visit to a file or folder, so that links are followed, but not in a circle."""
        try:
            status = path.stat()
        except OSError:
            return True  # reading it will name the cause
        key = (status.st_dev, status.st_ino) if status.st_ino else str(path.resolve())
        new = key not in self.seen
        self.seen.add(key)
        return new

    def add(self, file: File, named: bool = False, packed: bool = False) -> None:
        """Adds a file or, for a container, what it holds. A zip that is `packed` in another is not opened."""
        if len(self.files) + len(self.skipped) + len(self.label_lists) >= MAX_FILES:
            raise InputError(f"With {file.source}, there are over {MAX_FILES:,} files. Name the folders that you mean.")
        form = file.form
        if form == ".labels":
            self.label_lists.append(file)
        elif form == ".xlsx":
            self.add_members(file, workbook_sheets(file), named)
        elif form == ".zip" and not packed:
            self.add_members(file, zip_members(file), named)
        elif form in UNREAD_SOUND_FORMS and named:
            raise unread_sound(file)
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
        """Adds a file or folder that lies in a folder or matches a pattern."""
        if ASIDE.fullmatch(path.name) or not (path.is_file() or path.is_dir()):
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


def in_test_folder(files: list[Path], given: list[Path]) -> list[bool]:
    """Says for each file whether it lies in a test folder beside a training one, both inside a given folder or zip."""
    roots = {path.with_suffix("") if path.suffix.lower() == ".zip" else path for path in given}
    parents = [file.parent for file in files]
    folders = {folder for parent in set(parents) for folder in (parent, *parent.parents)}
    with_training = {folder.parent for folder in folders if folder.name.lower() in TRAINING}
    tests = {
        folder
        for folder in folders
        if folder.name.lower() in TESTING and folder.parent in with_training and not roots.isdisjoint(folder.parents)
    }
    return [bool(tests) and not tests.isdisjoint((parent, *parent.parents)) for parent in parents]


def find_files(paths: list[Path]) -> Found:
    found = Found()
    for path in paths:
        if path.is_dir():
            members = sorted(path.iterdir())
        elif not path.exists() and re.search(r"[*?[]", str(path)):
            members = sorted(map(Path, glob.glob(str(path.expanduser()), recursive=True)))  # noqa: PTH207
            if not members:
                raise InputError(f"No file matches {path}.")
        elif path.suffix.lower() in MODELS:
            raise InputError(
                f"{path} is a model, not a recording. Give one model at a time, and only recordings as DATA."
            )
        elif len(paths) > 1 and path.exists() and ASIDE.fullmatch(path.name):  # from a pattern that the shell filled in
            members = [path]
        else:
            members = []
            if found.is_new(path):
                found.add(File.on_disk(path), named=True)
        for member in members:
            found.add_found(member)
    return found
