"""Finds labels and subjects in the names of files and folders."""

import re
from collections.abc import Collection
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from edge_ml.data.readers.paths import stem
from edge_ml.errors import InputError
from edge_ml.model import Label
from edge_ml.model.names import folded, identity

DATE = r"(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d([-_ T]*\d\d([-_.:]?\d\d){1,2})?"
PERSON = r"subject|subj|sub|user|person|participant|volunteer|patient|proband|actor|speaker"
NAMED_SUBJECT = rf"(?:{PERSON}|device|machine|node)[-_ ]?\d+"
SHORT_SUBJECT = r"(?:id|[spu])[-_ ]?\d+"
SUBJECT = rf"{NAMED_SUBJECT}|{SHORT_SUBJECT}|[^\W_]+_nohash"
FILLER = r"data|raw|logs?|rec|recordings?|samples?|take|trial|session|day|part|file|copy"
SPLIT = r"train(ing)?|test(ing)?|val(id|idation)?|eval|dev"
NUMBER = r"\(?\d+\)?"
LAST_NUMBER = r"[-_ ]?\d+$"
INNER_SUBJECT = re.compile(rf"[-_ ](?:{SUBJECT})(?=[-_ ])", re.IGNORECASE)
SUBJECT_AND_TAKE = re.compile(rf"[-_ ](?:{SUBJECT})[-_ ][rt]\d+$", re.IGNORECASE)
"""In D01_U03_R02, these follow a class whose number is part of its name."""
FIRST_NUMBER = r"\b(\d\d?)_[A-Za-z\d]+_\d+\.\w+$"
KEEPING_NUMBERS = (r"([^/.]+)[^/]*$", r"([^/.]*?\d+)[^/]*$", r"([^/]+)/[^/]*$")
"""These values of --label-pattern keep the number in the name of a file, or of a workbook."""
DROPPING_NUMBERS = (
    r"([^/.]+?)[-_ \d]*\.[^/]*$",
    r"([^/]+?)[-_ \d]*/[^/]*$",
    r"([^/]+?)[-_ \d]*/[^/]*/[^/]*$",
    r"([^/]+?)[-_ \d]*/[^/]*/[^/]*/[^/]*$",
)
"""These values of --label-pattern drop the number from a file's name, or from one of the three folders above it."""


def fitting(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, name, re.IGNORECASE))


def without(words: str, name: str) -> str:
    """Strips these words from both ends of the name."""
    edge = re.compile(rf"^(?:{words})(?:[-_ ]+|$)|[-_ ]+(?:{words})$", re.IGNORECASE)
    while (shorter := edge.sub("", name, count=1)) != name:
        name = shorter
    return name


def file_label(path: Path, splits: str = SPLIT) -> str:
    """Returns `idle` for idle.csv, idle_3.csv, idle3.csv, s01_idle_2024-05-01.csv and idle.1a2b3c.json."""
    name = SUBJECT_AND_TAKE.sub(".", re.sub(DATE, "", stem(path)))
    name, dot, _ = INNER_SUBJECT.sub("", name).partition(".")
    words = rf"(?:{SUBJECT})(?:[rt]\d+)?|({FILLER}|{splits})[-_ ]?\d*"
    name = name.strip("-_ ")
    return without(words, name) if dot else without(f"{words}|{NUMBER}", name).rstrip("0123456789")


class Naming(NamedTuple):
    origin: str
    """The labels come from the names of a `folder` or of a `file`."""
    labels: list[str]

    @property
    def tells_apart(self) -> bool:
        return all(self.labels) and len(set(map(identity, self.labels))) > 1


def below_common_folder(files: list[Path]) -> list[tuple[str, ...]]:
    folders = [file.parent.parts for file in files]
    common = next((at for at, names in enumerate(zip_longest(*folders)) if len(set(names)) > 1), len(folders[0]))
    return [parts[common:] for parts in folders]


def likely_namings(files: list[Path]) -> list[Naming]:
    """Returns the namings that may be taken unasked, the best first."""
    folders = below_common_folder(files)
    names = {folded(name) for file, parts in zip(files, folders, strict=True) for name in (*parts, stem(file))}
    # Beside `test`, `train` is a split of the data; beside `bus`, it is a class.
    train_is_a_class = "train" in names and sum(fitting(SPLIT, name) for name in names) <= 1
    splits = "testing" if train_is_a_class else SPLIT
    plain = rf"{SUBJECT}|({FILLER}|{splits})[-_ ]?\d*|{DATE}"
    by_file = [label if len(label := file_label(file, splits)) > 1 else "" for file in files]
    by_folder = [
        next((without(DATE, name) for name in parts[::-1] if not fitting(rf"{plain}|\d+", name)), "")
        for parts in folders
    ]
    parents = [file.parent for file in files]
    likely = []
    if any(by_folder):
        likely.append(Naming("folder", [folder or file for folder, file in zip(by_folder, by_file, strict=True)]))
    likely.append(Naming("file", by_file))
    likely.append(Naming("folder", [parent.name if parent.name.isdecimal() else "" for parent in parents]))
    return likely


def other_namings(files: list[Path]) -> list[Naming]:
    """Returns the namings that only a user or a model can confirm."""
    parents = [file.parent for file in files]
    return [
        Naming("folder", [without(DATE, parent.name) for parent in parents]),
        Naming("folder", [parent.parent.name for parent in parents]),
        Naming("file", [file_label(file) for file in files]),
        Naming("file", [stem(file).partition(".")[0] for file in files]),
        Naming("file", list(map(stem, files))),
        Naming("folder", [re.sub(LAST_NUMBER, "", without(DATE, parent.name)) for parent in parents]),
        Naming("file", [stem(file).partition("_")[0] for file in files]),
    ]


def labels_of(files: list[Path], origin: str | None, known: Collection[Label] | None) -> Naming | None:
    """Returns the naming that fits a model's labels best or, with no model, the first that tells classes apart."""
    likely = likely_namings(files)
    others = other_namings(files) if origin or known else []
    allowed = [naming for naming in likely + others if origin in (None, naming.origin) and all(naming.labels)]
    keys = set(map(identity, known or ()))
    fits = [sum(identity(label) in keys for label in naming.labels) for naming in allowed]
    if any(fits):
        return allowed[fits.index(max(fits))]
    if origin:
        return next((naming for naming in allowed if naming.tells_apart), allowed[0] if allowed else None)
    if known is not None:
        return None
    return next((naming for naming in likely if naming.tells_apart), None)


def any_naming(files: list[Path], given: list[Path]) -> Naming | None:
    """Returns the naming that tells classes apart, or else names them after the folder or files that the user gave."""
    return labels_of(files, None, None) or labels_of(files, "folder" if given[0].is_dir() else "file", None)


def by_pattern(files: list[Path], pattern: str, option: str = "--label-pattern") -> Naming:
    """Labels each file by the pattern's first group, or by its whole match.

    A file that does not match gets no label.
    """
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"{option} is no regular expression: {error}.") from None
    group = min(compiled.groups, 1)
    matches = [compiled.search(file.as_posix()) for file in files]
    in_folders = all(match and "/" in match.string[match.end(group) :] for match in matches)
    return Naming("folder" if in_folders else "file", [(match and match[group]) or "" for match in matches])


def pattern_for_first_number(files: list[Path]) -> tuple[str, list[str]] | None:
    """Suggests a --label-pattern, with its labels, for names such as 7_ann_32 whose first numbers repeat."""
    other = by_pattern(files, FIRST_NUMBER)
    return (FIRST_NUMBER, other.labels) if other.tells_apart and 2 * len(set(other.labels)) <= len(files) else None


def pattern_for_numbers(files: list[Path], taken: Naming) -> tuple[str, list[str]] | None:
    """Suggests a --label-pattern, with its labels, where numbers in the names may have merged or split the classes."""

    def unnumbered(labels: list[str]) -> list[str]:
        return [re.sub(LAST_NUMBER, "", label) for label in labels]

    merged = unnumbered(taken.labels)
    may_be_split = len(set(merged)) < len(set(taken.labels))
    for pattern in DROPPING_NUMBERS if may_be_split else KEEPING_NUMBERS:
        other = by_pattern(files, pattern)
        splits = unnumbered(other.labels) == taken.labels and len(set(other.labels)) > len(set(taken.labels))
        if other.tells_apart and (splits or (may_be_split and other.labels == merged)):
            return pattern, other.labels
    return None
