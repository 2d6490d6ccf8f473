"""Gives takes the labels and subjects that lie outside their tables: in label files, or in their paths."""

import shlex
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.options import Reading
from edge_ml.data.readers.files import File
from edge_ml.data.readers.label_files import Ranges, find_ranges, row_labels
from edge_ml.data.readers.label_tables import LabelTable, with_role
from edge_ml.data.readers.naming import (
    FIRST_NUMBER,
    Naming,
    any_naming,
    by_pattern,
    labels_of,
    likely_namings,
    pattern_for_first_number,
    pattern_for_numbers,
)
from edge_ml.data.readers.subjects import anonymous, possible_subjects, usual_subjects
from edge_ml.data.readers.table import Table
from edge_ml.data.readers.takes import TakeTable
from edge_ml.errors import InputError
from edge_ml.model.names import folded, identity

LIKE_LABELS = {"class", "labels", "activity", "gesture", "category", "fault", "anomaly"}
"""If a column has one of these names, labels come from paths only with --label-from."""


def some(items: list[str], most: int) -> str:
    """Lists the first `most` items, and counts the rest."""
    shown = ", ".join(items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def classes(labels: list[str]) -> str:
    return some([repr(label) for label in sorted(set(labels))], 4)


def full_paths(paths: list[Path]) -> list[Path]:
    resolved = cache(Path.resolve)
    return [resolved(path.parent) / path.name for path in paths]


def other_naming_hint(takes: list[TakeTable], files: list[Path], taken: Naming, reading: Reading) -> str:
    """Tells the user how to get the other labels that the paths could mean.

    The paths alone cannot decide: ann/idle.csv and bob/run.csv look just like idle/monday.csv and run/friday.csv.
    """
    hint = ""
    if reading.known_labels is None:
        for other in likely_namings(files):
            is_rival = other.origin != taken.origin and other.tells_apart and other.labels != taken.labels
            if is_rival and not reading.label_from:
                hint = f" If the classes are {classes(other.labels)} instead, pass --label-from {other.origin}."
                break
        whole = [take.file.path for take in takes]
        numbered = pattern_for_numbers(whole, taken) or pattern_for_first_number(whole)
        if numbered and numbered[1] != taken.labels:
            pattern, labels = numbered
            hint += f" If the classes are {classes(labels)} instead, pass --label-pattern {shlex.quote(pattern)}."
    if hint or reading.label_from:
        return hint
    return " If that is wrong, pass --label-from column, folder or file, or --label-pattern."


def labels_are_in_paths(tables: list[Table], reading: Reading) -> bool:
    if reading.label_from:
        return reading.label_from in ("folder", "file")
    columns = {name.rpartition(".")[2] for table in tables for name in (*table.channels, *table.texts)}
    return not any(table.answers for table in tables) and not set(map(folded, columns)) & LIKE_LABELS


def add_labels(takes: list[TakeTable], naming: Naming) -> str:
    """Gives each take its label from the naming, and returns that choice in words."""
    for take, label in zip(takes, naming.labels, strict=True):
        take.table.answers.clear()
        take.table.answers["label"] = take.table.throughout(label)
    counts = [
        f"{label!r} ({n:,} {'files' if n > 1 else 'file'})" for label, n in sorted(Counter(naming.labels).items())
    ]
    return f"Labels are taken from the {naming.origin} names: {some(counts, 12)}."


def asked_subjects(takes: list[TakeTable], pattern: str) -> list[str]:
    subjects = by_pattern([take.file.path for take in takes], pattern, "--subject-pattern").labels
    if not any(subjects):
        path = takes[0].file.path.as_posix()
        raise InputError(f"--subject-pattern {shlex.quote(pattern)} finds no subject in {path}, or in any other path.")
    return subjects


def naming_paths(takes: list[TakeTable], reading: Reading) -> list[Path]:
    """Returns the paths that may tell the labels, without the subjects that --subject-pattern finds."""
    files = full_paths([take.path for take in takes])
    if not reading.subject_pattern:
        return files
    subjects = by_pattern([take.file.path for take in takes], reading.subject_pattern, "--subject-pattern").labels
    return list(map(anonymous, files, subjects))


def subject_hints(takes: list[TakeTable]) -> list[str]:
    """Shows the option for each part of the paths that looks like a person or a machine."""
    labels = [str(cells[len(cells) // 2]) for take in takes for cells in take.table.answers.values() if len(cells)]
    if len(labels) != len(takes):
        return []
    return [
        f"If {classes(names)} are people or machines, pass --subject-pattern {shlex.quote(pattern)}, "
        "so that the score is for new ones."
        for pattern, names in possible_subjects([take.file.path for take in takes], labels).items()
    ]


def add_subjects(takes: list[TakeTable], labels: list[str], reading: Reading, decisions: list[str]) -> None:
    """Gives takes the subjects in their paths. A column of subjects gives way only to --subject-pattern."""
    if reading.subject_pattern:
        subjects = asked_subjects(takes, reading.subject_pattern)
    elif any("subject" in take.table.about for take in takes):
        return
    elif (kept := reading.kept.subject_pattern) and all(by_pattern([take.file.path for take in takes], kept).labels):
        subjects = asked_subjects(takes, kept)
    elif not (subjects := usual_subjects(full_paths([take.path for take in takes]), labels)):
        if reading.known_labels is None:
            decisions += subject_hints(takes)
        return
    for take, subject in zip(takes, subjects, strict=True):
        about = take.table.about
        if "subject" in about:  # it still parts the file's recordings
            about.setdefault("device", about["subject"])
        about["subject"] = take.table.throughout(subject or None)
    decisions.append(f"Subjects are taken from the paths: {some(sorted(set(subjects) - {''}), 5)}.")
    if unnamed := [take.file.source for take, subject in zip(takes, subjects, strict=True) if not subject]:
        decisions.append(f"No subject is named in {some(unnamed, 3)}. Validation takes each for a subject of its own.")


def count_missing(cells: NDArray[Any]) -> int:
    is_one_cell = not any(cells.strides)  # as `Table.throughout` makes it
    return int(pd.isna(cells[:1]).sum() * len(cells) if is_one_cell else pd.isna(cells).sum())


def add_ranges(takes: list[TakeTable], found: dict[int, Ranges], reading: Reading, decisions: list[str]) -> None:
    """Labels takes by their ranges.

    One that no label file lists is labelled by its path, if that gives a listed label.
    """
    counted = set()
    for at, ranges in found.items():
        answers = takes[at].table.answers
        answers[next(iter(answers), "label")], counts = row_labels(takes[at].table, ranges, reading)
        counted |= {counts} - {""}
    sources = list(dict.fromkeys(ranges.source for ranges in found.values()))
    how = f" Their ranges count {' or '.join(sorted(counted))}." if counted else ""
    decisions.append(f"Labels are taken from {some(sources, 3)}.{how}")

    known = {identity(label) for ranges in found.values() for label in ranges.labels}
    unlisted = [take for at, take in enumerate(takes) if at not in found and not take.table.answers]
    naming = labels_of(naming_paths(unlisted, reading), None, known) if unlisted else None
    for at, take in enumerate(unlisted):
        label = naming.labels[at] if naming and identity(naming.labels[at]) in known else None
        take.table.answers["label"] = take.table.throughout(label)
    if unlisted:
        names = some([take.file.source for take in unlisted], 3)
        decisions.append(f"No label file lists {names}. A path that names a listed class gives the label there.")
    if any(ranges.subject is not None for ranges in found.values()):
        for at, take in enumerate(takes):
            take.table.about.setdefault("subject", take.table.throughout(found[at].subject if at in found else None))
    labels = [cells for take in takes for cells in take.table.answers.values()]
    if bare := sum(map(count_missing, labels)):
        decisions.append(f"{bare:,} of {sum(map(len, labels)):,} rows have no label.")


def asked_naming(takes: list[TakeTable], pattern: str, reading: Reading) -> Naming:
    if reading.label or reading.label_from == "column":
        raise InputError("--label-pattern takes labels from paths, so it does not go with a column of labels.")
    naming = by_pattern([take.file.path for take in takes], pattern)
    if not all(naming.labels):
        path = takes[naming.labels.index("")].file.path.as_posix()
        raise InputError(f"--label-pattern {shlex.quote(pattern)} finds no label in {path}.")
    return naming


def found_naming(
    takes: list[TakeTable], files: list[Path], given: list[Path], reading: Reading, known_pattern: str | None
) -> Naming | None:
    whole = [take.file.path for take in takes]
    if known_pattern and not reading.label_from and all((naming := by_pattern(whole, known_pattern)).labels):
        return naming
    found = labels_of(files, reading.label_from, reading.known_labels)
    if reading.subject_pattern and not reading.label_from:
        subjects = asked_subjects(takes, reading.subject_pattern)
        if not found or found.labels == subjects:  # as in 01/7_01_32.wav, whose class is the first number
            first = by_pattern(whole, FIRST_NUMBER)
            found = first if pattern_for_first_number(whole) and first.labels != subjects else None
    if not found and reading.known_labels:  # the model's labels may hold a sensor's name
        found = labels_of(full_paths(whole), None, reading.known_labels) if not reading.label_from else None
    return any_naming(files, given) if not found and reading.needs_label else found


def label_from_files(
    takes: list[TakeTable], lists: list[File], tables: list[LabelTable], reading: Reading, decisions: list[str]
) -> bool:
    """Adds the label files' labels, and says whether there were any. Only the studio's overrule a take's column."""
    if not lists and not tables:
        return False
    found: dict[int, Ranges] = {}
    if not reading.label_from and not reading.label_pattern:
        found = find_ranges([(take.file.path, take.path) for take in takes], lists, tables, reading)
        found = {
            at: ranges
            for at, ranges in found.items()
            if not takes[at].table.answers or (ranges.overrules and not reading.label)
        }
    if not found:
        names = [file.source for file in (*lists, *(table.file for table in tables))]
        way_in = "" if all("label" in table.columns for table in tables) else " Name their column with --label."
        decisions.append(f"The labels in {some(names, 3)} are not used.{way_in}")
        return False
    add_ranges(takes, found, reading, decisions)
    decisions += [
        f'The labels are those in "{table.columns["label"]}". For another column, pass --label.'
        for table in tables[:1]
        if "label" in table.columns and len(with_role("label", list(table.frame.columns))) > 1 and not reading.label
    ]
    add_subjects(takes, [], reading, decisions)
    return True


def mark_excluded(takes: list[TakeTable], tables: list[LabelTable], reading: Reading) -> None:
    """Marks the rows that the studio's table excludes, wherever the labels come from."""
    exclusions = []
    for table in tables:
        if table.is_from_studio:
            is_filled = table.frame.notna() & table.frame.ne("")
            rows = table.frame[is_filled["excluded"] & ~is_filled["label"]]
            exclusions.append(table._replace(frame=rows, columns=table.columns | {"label": "excluded"}))
    if exclusions:
        for at, ranges in find_ranges([(take.file.path, take.path) for take in takes], [], exclusions, reading).items():
            labels, _ = row_labels(takes[at].table, ranges, reading)
            takes[at] = replace(takes[at], table=replace(takes[at].table, excluded=pd.notna(labels)))


def label_from_paths(
    takes: list[TakeTable], given: list[Path], reading: Reading, known_pattern: str | None, decisions: list[str]
) -> str | None:
    """Adds the labels and subjects that only the paths tell. Returns where the labels come from."""
    naming = None
    if reading.label_pattern:
        naming = asked_naming(takes, reading.label_pattern, reading)
        decisions.append(add_labels(takes, naming))
    elif labels_are_in_paths([take.table for take in takes], reading):
        files = naming_paths(takes, reading)
        naming = found_naming(takes, files, given, reading, known_pattern)
        if naming:
            hint = other_naming_hint(takes, files, naming, reading)
            decisions.append(add_labels(takes, naming) + hint)
    add_subjects(takes, naming.labels if naming else [], reading, decisions)
    if naming:
        return naming.origin
    return "column" if any(take.table.answers for take in takes) else None
