"""Reads what Audacity and Label Studio export, as tables of labels."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any
from urllib.parse import unquote

import pandas as pd

from edge_ml.data.readers.files import BLOCK_BYTES, File
from edge_ml.data.readers.label_tables import NAME, LabelTable
from edge_ml.data.readers.naming import file_label
from edge_ml.data.readers.paths import ENDING, PathIndex, stem
from edge_ml.data.readers.text import read_text
from edge_ml.errors import InputError
from edge_ml.model.names import folded

MARK = re.compile(r"(-?\d+[.,]\d{6})\t(-?\d+[.,]\d{6})(?:\t(?!-?\d+[.,]\d)(.*))?")
"""Matches a line of an Audacity track. A line that starts with a backslash may follow, with the mark's frequencies."""
NUMBERED_MARK = re.compile(r"(sound|label)?[ _]?\d*", re.IGNORECASE)
LISTED_FILE = re.compile(rf"(\S+{ENDING.pattern.removesuffix('$')})[ \t]+(?P<label>[^\t]+)", re.IGNORECASE)
MOST_BLOCKS = 16
"""A text of more blocks is no track or list, and is not split into lines to find that out."""
BOOKKEEPING = {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement"}
"""Label Studio adds these to a task's data and labels, in its CSV and its JSON-MIN."""
TASK_KEYS = (b'"annotation_id"', b'"annotations"', b'"completions"')
TASKS = re.compile(rb'[\xef\xbb\xbf\s]*+(\[|\{(?=.*"data")(?=.*"result"))', re.DOTALL)
"""Matches the start of a list of tasks, or of a file with one task."""
ON_THE_CLOCK = "clock"
"""Label Studio's ranges are in the unit of the recording's own time column, or count rows if it was given none."""
Mark = tuple[Any, Any, Any]
"""A start, an end and a label."""


def table_of(file: File, rows: dict[int, Any], roles: list[str], unit: str = "") -> LabelTable:
    frame = pd.DataFrame(list(rows.values()), list(rows), roles)
    return LabelTable(file, frame, {role: role for role in roles}, unit)


def audacity_track(file: File, lines: dict[int, str]) -> LabelTable | None:
    """Reads a label track. If its marks are only numbered, its name is their label, or else its folder's."""
    marks = {}
    for at, line in lines.items():
        if found := MARK.fullmatch(line):
            marks[at] = found[1], found[2], (found[3] or "").strip()
        elif not line.startswith("\\"):
            return None
    table = table_of(file, marks, ["start", "end", "label"], "s")
    labels = table.frame["label"]
    if all(map(NUMBERED_MARK.fullmatch, labels)) and labels[labels != ""].is_unique:
        name = NAME.sub("", stem(file.path).removesuffix("Label Track"))
        table.frame["label"] = file_label(file.path.with_name(f"{name}.txt")) or file.path.absolute().parent.name
    return table


def listed_files(file: File, lines: dict[int, str]) -> LabelTable | None:
    """Reads lines such as `a.wav hum`."""
    rows = {at: (found[1], found["label"]) for at, line in lines.items() if (found := LISTED_FILE.fullmatch(line))}
    return table_of(file, rows, ["file", "label"]) if len(rows) == len(lines) else None


def marks_in(answer: Any) -> Iterator[Mark]:
    """Yields the regions in one of Label Studio's answers, or its choice, which has no start and no end."""
    if isinstance(answer, str) and answer.lstrip().startswith(("[", "{")):
        answer = json.loads(answer)
    for each in answer if isinstance(answer, list) else [answer]:
        if isinstance(each, str) and each:
            yield None, None, each
        elif isinstance(each, dict):
            for key, names in each.items():
                if key.endswith(("labels", "choices")) and names:
                    yield each.get("start"), each.get("end"), names[0]


def data_and_answers(task: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    if "data" not in task:
        cells = [cell for key, cell in task.items() if key not in BOOKKEEPING]
        return cells, [cell for cell in cells if not file_in(cell)] if pd.notna(task.get("annotation_id")) else []
    done = [each for each in task.get("annotations") or task.get("completions", ()) if not each.get("was_cancelled")]
    return list(task["data"].values()), [result.get("value") for each in done[-1:] for result in each["result"]]


def file_in(cell: Any) -> str | None:
    """Returns the path in a task's address, such as /data/upload/1/a.csv or /data/local-files/?d=a.csv."""
    parts = re.split(r"\?d=|\?", unquote(cell)) if isinstance(cell, str) else []
    return next((part for part in parts if ENDING.search(part)), None)


def label_studio(file: File, tasks: Any) -> LabelTable:
    """Reads the tasks of an export. A file's last annotation counts, and regions count before a choice."""
    marks: dict[str, list[Mark]] = {}
    try:
        for task in tasks:
            data, answers = data_and_answers(task)
            found = [mark for answer in answers for mark in marks_in(answer)]
            regions = [mark for mark in found if mark[:2] != (None, None)]
            marks |= {name: regions or found[-1:] for name in map(file_in, data) if name and found}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{file.source} is not in Label Studio's form. Export it again, as JSON or CSV.") from None
    rows = [(name, *mark) for name, own in marks.items() for mark in own]
    return table_of(file, dict(enumerate(rows, 1)), ["file", "start", "end", "label"], ON_THE_CLOCK)


def label_studio_table(file: File, frame: pd.DataFrame) -> LabelTable | None:
    keys = [folded(str(header)).replace(" ", "_") for header in frame.columns]
    is_export = "annotation_id" in keys and "annotator" in keys
    return label_studio(file, frame.set_axis(keys, axis=1).to_dict("records")) if is_export else None


def may_be_track(file: File, found: PathIndex) -> bool:
    is_named_so = NAME.search(f"{file.path.parent.name}/{file.path.name}")
    return bool(found.has_sound or is_named_so or found.others_named(file.path.name, file.path))


def label_export(file: File, found: PathIndex) -> LabelTable | None:
    """Recognises the label files that are not read as tables: Label Studio's JSON, and tracks and lists of sound."""
    if file.form == ".json":
        head = next(file.blocks(), b"")
        if any(key in head for key in TASK_KEYS) and TASKS.match(head):
            try:
                tasks = json.loads(read_text(file))
            except (json.JSONDecodeError, RecursionError) as error:
                raise InputError(f"{file.source}: the JSON is broken ({error}). Export it again.") from None
            return label_studio(file, tasks if isinstance(tasks, list) else [tasks])
    elif file.form == ".txt" and may_be_track(file, found):
        if sum(map(len, islice(file.blocks(), MOST_BLOCKS + 1))) > MOST_BLOCKS * BLOCK_BYTES:
            return None
        lines = {at: line.rstrip() for at, line in enumerate(read_text(file).split("\n"), 1) if line.strip()}
        return audacity_track(file, lines) or listed_files(file, lines)
    return None
