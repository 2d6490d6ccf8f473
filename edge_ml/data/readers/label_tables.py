"""Recognises tables that label other files: ranges of start, end and label, or a label for each file that they name."""

import re
from itertools import pairwise
from typing import Any, NamedTuple

import pandas as pd

from edge_ml.data.options import Reading
from edge_ml.data.readers.columns import nameless
from edge_ml.data.readers.files import File
from edge_ml.data.readers.paths import ENDING, PathIndex, stem
from edge_ml.errors import InputError
from edge_ml.model.names import folded, identity, listed

NAME = re.compile(r"[-_ .]*(?:(?<![A-Za-z])|(?=[A-Z]))(?i:(label|annotation|segment|interval|range|event)s?)[-_ .]*")
UNIT = r"[ _]?(?:time(?:stamp)?)?[ _]?[(\[]?(s|sec|seconds|ms|us|ns|row|index|idx|sample|frame)?s?[)\]]?"
ROLES = {
    "start": re.compile(rf"(?:label[ _]|time[ _]|t[ _]?)?(?:start|begin|onset|from){UNIT}"),
    "end": re.compile(rf"(?:label[ _]|time[ _]|t[ _]?)?(?:end|stop|offset|to){UNIT}"),
    "duration": re.compile("duration"),
    "label": re.compile(
        r"(\w+[ _])?(label|target|class|category)s?([ _]?(name|id))?|activity|gesture|event|annotation|state|fault|name"
    ),
    "file": re.compile(r"(\w+[ _])?(file([ _]?(name|path))?|fname|path)"),
    "subject": re.compile(r"(subject|user|person|participant|speaker|device|machine)([ _]?id)?"),
}
CLIP = re.compile(r"\w*(id|name|clip|audio|recording)|ch1")
"""A column with such a header may name the files too: by words or, beside sound, by numbers."""
REMARK = re.compile(r"|id|index|duration.*|length|fold|split|notes?|comments?|description|unnamed: 0")
MOST_MARKS = 1000
"""A longer table of numbers with no header is a recording, though two of its columns could be ranges."""
BY_NUMBERS = "numbers"
"""Ranges with this unit count rows, and name each file by the numbers in its name."""
STUDIO_HEADER = ["file", "start_row", "end_row", "label", "subject", "excluded"]


class LabelTable(NamedTuple):
    file: File
    frame: pd.DataFrame
    columns: dict[str, str]
    """Maps each of the `ROLES` that the table has to its header. With no start and end, it labels whole files."""
    unit: str = ""
    """The unit of the ranges, if it follows from the file's form."""

    @property
    def is_from_studio(self) -> bool:
        return set(STUDIO_HEADER) <= set(self.frame.columns)


def own_names(file: File) -> list[str]:
    """Returns the names that a recording may have if this file, such as walk_labels.csv, is named after it."""
    name = stem(file.path)
    return [name, NAME.sub("", name), name.partition(".")[0]]


def holds_text(cells: "pd.Series[Any]") -> bool:
    return bool(pd.to_numeric(cells.dropna(), errors="coerce").isna().any())


def with_role(role: str, headers: list[str]) -> list[str]:
    """Returns the headers that fit a role. The role's own word comes first."""
    found = [header for header in headers if ROLES[role].fullmatch(header.strip().lower())]
    return sorted(found, key=lambda header: folded(header) != role)


def file_column(file: File, frame: pd.DataFrame, found: PathIndex) -> str | None:
    """Finds a column that names other files. In a recording, such a column would repeat its names far more."""
    for header, first in zip(frame.columns, frame.iloc[0].tolist(), strict=True):
        key = str(header).strip().lower()
        may_name = ROLES["file"].fullmatch(key) or ((found.has_sound or isinstance(first, str)) and CLIP.fullmatch(key))
        if may_name or ENDING.search(str(first).strip()):
            names = frame[header].dropna().astype(str).unique()
            is_list = 2 * len(names) >= frame[header].count() or with_role("start", list(map(str, frame.columns)))
            if is_list and any(found.others_named(name, file.path) for name in names):
                return str(header)
    return None


def label_column(frame: pd.DataFrame, headers: list[str], reading: Reading) -> str | None:
    """Picks the column that --label names, else the one with a model's labels, else a usual one, with words if any."""
    if asked := [header for header in headers if [folded(header)] == list(map(folded, listed(reading.label)))]:
        return asked[0]
    with_words = {header for header in headers if holds_text(frame[header])}
    varying = [header for header in headers if len(headers) == 1 or frame[header].nunique() > 1]
    varying = [header for header in varying if not REMARK.fullmatch(folded(header))]
    usual = with_role("label", headers) or (varying if len(varying) == 1 else [])
    usual = sorted(usual, key=lambda header: (folded(header) == "name", header not in with_words))
    known = set(map(identity, reading.known_labels or ()))

    def share_known(header: str) -> float:
        return float(frame[header].astype(str).map(identity).isin(known).mean())

    fitting = [header for header in (*usual, *headers) if known and share_known(header)]
    return max(fitting, key=share_known) if fitting else next(iter(usual), None)


def nameless_roles(frame: pd.DataFrame) -> dict[str, str]:
    """Finds the start and the end in two columns of numbers side by side. The label is the next text, or number."""
    for at, (start, end) in enumerate(pairwise(frame.columns[:-1])):
        edges = frame[[start, end]].dropna().apply(pd.to_numeric, errors="coerce")
        if len(edges) and (edges[start] <= edges[end]).all():
            rest = frame.columns[at + 2 :]
            return {"start": start, "end": end, "label": next((key for key in rest if holds_text(frame[key])), rest[0])}
    return {}


def without_header(file: File, frame: pd.DataFrame, is_of_sound: bool) -> LabelTable | None:
    """Reads a table with no header, whose name says that it labels, or is that of a sound.

    Its columns are start, end and label; or whole numbers: those in a file's name, the class, the first and last row.
    """
    frame = frame.dropna(how="all").dropna(how="all", axis=1)
    if frame.shape[1] == 3 and holds_text(frame.iloc[:, 2]):
        return LabelTable(file, frame, dict(zip(("start", "end", "label"), frame.columns, strict=True)))
    if len(frame) < MOST_MARKS and (columns := nameless_roles(frame)):
        is_in_order = all(frame[columns[edge]].is_monotonic_increasing for edge in ("start", "end"))
        if is_in_order and (is_of_sound or holds_text(frame[columns["label"]])):
            return LabelTable(file, frame, columns)
    if folded(stem(file.path)) not in ("label", "labels"):
        return None
    numbers = frame.apply(pd.to_numeric, errors="coerce")
    if frame.shape[1] < 4 or not (numbers % 1 == 0).all(axis=None):
        raise InputError(
            f"{file.source} is a table of labels with no header. Name its columns file, start_s (or start_row), "
            "end_s and label."
        )
    frame = numbers.astype(int)
    *keys, label, start, end = frame.columns
    first_row = min(frame[start].min(), 1)
    names = frame[keys].astype(str).agg(" ".join, axis=1)
    rows = frame.assign(file=names, start=frame[start] - first_row, end=frame[end] - first_row)
    return LabelTable(file, rows, {"file": "file", "start": "start", "end": "end", "label": label}, BY_NUMBERS)


def starts_with_file(file: File, frame: pd.DataFrame, found: PathIndex) -> bool:
    """Says whether the header's first cell names a file: with its ending, or as the cell below it does."""
    first = str(frame.columns[0])
    names = [first] if ENDING.search(first) else [first, str(frame.iat[0, 0])]
    return first != "ch1" and all(found.others_named(name, file.path) for name in names)


def label_table(file: File, frame: pd.DataFrame, found: PathIndex, reading: Reading) -> LabelTable | None:
    """Recognises a table of labels. One that has other columns too must name files, or be named as labels."""
    if frame.empty or not frame.columns.is_unique:
        return None
    if starts_with_file(file, frame, found):
        rows = [list(frame.columns), *frame.to_numpy().tolist()]  # the first row was taken for a header
        frame = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1), nameless(frame.shape[1]))
    headers = list(map(str, frame.columns))
    is_of_sound = found.has_sound and any(found.others_named(name, file.path) for name in own_names(file))
    named_so = is_of_sound or NAME.search(file.path.name)
    columns = {role: fits[0] for role in ("start", "end", "file", "subject") if (fits := with_role(role, headers))}
    if named := file_column(file, frame, found):
        columns["file"] = named
        columns |= nameless_roles(frame) if named == "ch1" else {}
    elif named_so and headers[0] == "ch1":
        return without_header(file, frame, is_of_sound)
    if "start" in columns and "end" not in columns and (lengths := with_role("duration", headers)):
        edges = frame[[columns["start"], lengths[0]]].apply(pd.to_numeric, errors="coerce")
        frame = frame.assign(**{lengths[0]: edges.sum(axis=1, skipna=False)})
        columns["end"] = lengths[0]
    if "start" not in columns or "end" not in columns:
        if not named:
            return None
        columns = {role: header for role, header in columns.items() if role in ("file", "subject")}
    if asked := [header for header in headers if folded(header) == folded(reading.subject or "-")]:
        columns["subject"] = asked[0]
    frame = frame.set_axis(headers, axis=1)
    others = [header for header in headers if header not in columns.values()]
    if (reading.label or "label" not in columns) and (label := label_column(frame, others, reading)):
        columns["label"] = label
    has_more = any(header not in columns.values() and not REMARK.fullmatch(folded(header)) for header in headers)
    return LabelTable(file, frame, columns) if named or ("label" in columns and (named_so or not has_more)) else None
