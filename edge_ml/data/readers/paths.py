"""Finds the files that hold recordings, from the files, folders and patterns that the user gives."""

import glob
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from edge_ml.data.readers.containers import workbook_sheets, zip_members
from edge_ml.data.readers.files import SOUND_FORMS, UNREAD_SOUND_FORMS, File
from edge_ml.data.readers.forms import BINARY_FORMS, TEXT_FORMS
from edge_ml.data.readers.presets import EXPORT_STAMPS, any_of
from edge_ml.data.readers.sound import unread_sound
from edge_ml.errors import InputError
from edge_ml.model.names import folded

MAX_FILES = 100_000
FORMS = (*TEXT_FORMS, *BINARY_FORMS, *SOUND_FORMS)
DATA = re.compile(rf"({'|'.join(map(re.escape, FORMS))})(\.gz)?$", re.IGNORECASE)
ENDING = re.compile(rf"({'|'.join(map(re.escape, (*FORMS, *UNREAD_SOUND_FORMS)))})$", re.IGNORECASE)
ASIDE = re.compile(
    r"\..*|__macosx|~\$.*|(readme|licen[cs]e|sample_submission)(\..*)?"
    r"|.*\.(md|edgeml|onnx|tflite|html|pdf|png|jpe?g|py)",
    re.IGNORECASE,
)
META = re.compile(r"(meta|metadata( \w+)?)(\..*)?", re.IGNORECASE)
"""A file or a folder with such a name holds no recording, but it may hold labels."""
UPLOAD_MARK = re.compile(r"^[0-9a-f]{8}-")
"""Label Studio puts this before the name of each file that is uploaded."""
EXPORT_STAMP = re.compile(rf"(?<=.){any_of(EXPORT_STAMPS)}( ?\(\d+\))?$")
MODELS = (".edgeml", ".onnx", ".tflite")
TRAINING = ("train", "training")
TESTING = ("test", "testing")


def stem(path: Path) -> str:
    return EXPORT_STAMP.sub("", DATA.sub("", path.name))


@dataclass
class Found:
    files: list[File] = field(default_factory=list)
    """Each file is listed once. A repeat could land on both sides of a validation split."""
    named: set[File] = field(default_factory=set)
    """The user named these files one by one."""
    skipped: list[File] = field(default_factory=list)
    label_lists: list[File] = field(default_factory=list)
    """These are Edge Impulse's .labels files."""
    meta: list[File] = field(default_factory=list)
    """These files are skipped unless they hold labels."""
    seen: set[tuple[int, int] | str] = field(default_factory=set)

    @cached_property
    def unread_sound(self) -> list[File]:
        return [file for file in self.skipped if file.form in UNREAD_SOUND_FORMS]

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

    def add(self, file: File, named: bool = False, packed: bool = False, is_meta: bool = False) -> None:
        """Adds a file or, for a container, what it holds. A zip that is `packed` in another is not opened."""
        if len(self.files) + len(self.skipped) + len(self.label_lists) + len(self.meta) >= MAX_FILES:
            raise InputError(f"With {file.source}, there are over {MAX_FILES:,} files. Name the folders that you mean.")
        form = file.form
        if is_meta:
            (self.meta if form in TEXT_FORMS else self.skipped).append(file)
        elif form == ".labels":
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
            parts = member.path.parts[depth:]
            if any(map(ASIDE.fullmatch, parts)):
                self.skipped.append(member)
            else:
                is_meta = any(map(META.fullmatch, parts))
                self.add(member, named and member.source == container.source, packed=True, is_meta=is_meta)

    def add_found(self, path: Path, is_meta: bool = False) -> None:
        """Adds a file or folder that lies in a folder or matches a pattern."""
        is_meta = is_meta or bool(META.fullmatch(path.name))
        if ASIDE.fullmatch(path.name) or not (path.is_file() or path.is_dir()):
            self.skipped.append(File.on_disk(path))
        elif not self.is_new(path):
            return
        elif path.is_dir():
            for inner in sorted(path.iterdir()):
                self.add_found(inner, is_meta)
        else:
            self.add(File.on_disk(path), is_meta=is_meta)


def absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def name_key(name: str) -> str:
    """Returns what stays of a file's name when it is converted, uploaded, or taken for a number."""
    key = folded(ENDING.sub("", DATA.sub("", name))).replace(" ", "_")
    return key.lstrip("0") if key.isdecimal() else key


def numbers_in(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,18}", name)))


@dataclass
class PathIndex:
    """Looks up the files that a label file names."""

    paths: list[Path]

    @cached_property
    def has_sound(self) -> bool:
        return any(path.suffix.lower() in (*SOUND_FORMS, *UNREAD_SOUND_FORMS) for path in self.paths)

    @cached_property
    def by_name(self) -> dict[str, dict[Path, list[Path]]]:
        """Maps each name to the folders that hold it, and each of those to the files."""
        names: dict[str, dict[Path, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for path in self.paths:
            names[name_key(path.name)][absolute(path.parent)].append(path)
        return names

    @cached_property
    def by_numbers(self) -> dict[tuple[int, ...], list[Path]]:
        numbers = defaultdict(list)
        for path in self.paths:
            numbers[numbers_in(stem(path))].append(path)
        return numbers

    def named(self, name: str, folder: Path, anywhere: bool = True) -> list[Path]:
        """Finds the files at that path from the folder, with any ending.

        Failing that, the name must be in one folder alone: of those that end as the path does, of those below this
        one, or of all.
        """
        path = Path(name.strip().replace("\\", "/"))
        folders = self.by_name.get(name_key(path.name)) or self.by_name.get(
            name_key(UPLOAD_MARK.sub("", path.name)), {}
        )
        if exact := folders and folders.get(absolute(folder / path.parent)):
            return exact
        alike = [each for each in folders if each.parts[-len(path.parent.parts) :] == path.parent.parts]
        below = [each for each in folders if each.is_relative_to(absolute(folder))]
        for chosen in (alike, below, list(folders)) if anywhere else (below,):
            if len(chosen) == 1:
                return folders[chosen[0]]
        return []

    def others_named(self, name: str, table: Path) -> bool:
        return any(path != table for path in self.named(name, table.parent))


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
        elif len(paths) > 1 and path.exists() and (ASIDE.fullmatch(path.name) or META.fullmatch(path.name)):
            members = [path]  # from a pattern that the shell filled in
        else:
            members = []
            if found.is_new(path):
                found.add(File.on_disk(path), named=True)
        for member in members:
            found.add_found(member)
    return found
