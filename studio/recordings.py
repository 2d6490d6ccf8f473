"""Opens the recordings of a folder with the readers of `train`, row for row as a table of labels counts them."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data import Reading
from edge_ml.data.readers.infer import read_alike
from edge_ml.data.readers.label_files import find_ranges
from edge_ml.data.readers.labelling import label_from_files, label_from_paths
from edge_ml.data.readers.paths import Found, find_files
from edge_ml.data.readers.table import Table
from edge_ml.errors import InputError
from studio.labels import Take

Channels = dict[str, NDArray[Any]]
"""Maps each channel's name to its samples."""
MOST_TAKES = 10_000
"""A file whose label changes more often holds targets or single examples, and no takes."""


@dataclass(frozen=True)
class Recording:
    name: str
    channels: Channels
    rate: float | None
    takes: tuple[Take, ...] = ()
    """`train` found these when the recording was opened."""
    source: str = ""
    """The readers call it so."""
    lines: NDArray[Any] | None = None
    """Each row came from this line of the file. Sound has no lines."""
    labelled_by: str = ""
    """Names what labels it, if the studio's table cannot overrule that."""
    has_column: bool = False
    """Its own column labels it, until the table lists it."""

    @property
    def needs_rows(self) -> bool:
        """Says whether only the table can tell its labels, once there is one."""
        return not self.labelled_by and not self.has_column

    def __len__(self) -> int:
        return len(next(iter(self.channels.values())))

    def rows_of(self, first_line: int, last_line: int) -> tuple[int, int]:
        """Returns the first row and the end of the rows on these lines, or of these samples of sound, from 1."""
        if self.lines is None:
            return first_line - 1, last_line
        rows = np.flatnonzero((self.lines >= min(first_line, last_line)) & (self.lines <= max(first_line, last_line)))
        return int(rows[0]), int(rows[-1]) + 1


def rate_of(table: Table) -> float | None:
    if table.rate or "t" not in table.about:
        return table.rate
    steps = np.diff(table.about["t"][:100_000])
    steps = steps[steps >= 0]
    usual = steps[steps <= 2 * np.quantile(steps, 0.99)] if len(steps) else steps
    return float(1 / usual.mean()) if usual.any() else None


def as_name(cell: Any) -> str:
    return "" if pd.isna(cell) else str(cell)


def takes_of(table: Table, name: str) -> tuple[Take, ...]:
    """Returns the runs of rows that have one label, in one recording of one subject."""
    labels = next(iter(table.answers.values()), table.throughout(None))
    subjects = table.about.get("subject", table.throughout(None))
    edges = {0, len(table)}
    for cells in (labels, subjects, table.about.get("recording", labels)):
        if any(cells.strides):  # see `Table.throughout`
            edges.update((np.flatnonzero(np.diff(pd.factorize(cells)[0])) + 1)[: MOST_TAKES + 1].tolist())
    if len(edges) > MOST_TAKES:
        return ()
    runs = pairwise(sorted(edges))
    return tuple(Take(name, first, end, as_name(labels[first]), as_name(subjects[first])) for first, end in runs)


def recording_of(table: Table, name: str) -> Recording:
    channels = {
        key: pd.factorize(cells)[0] if cells.dtype == object else cells for key, cells in table.channels.items()
    }
    return Recording(name, channels, rate_of(table), takes_of(table, name), table.source, table.about.get("line"))


def read_found(found: Found, folder: Path, own_table: Path) -> list[Recording]:
    reading = Reading()
    contents = read_alike(found, reading)
    takes = [take for take in contents.takes if take.table.channels]
    if not takes:
        return []
    others = [table for table in contents.ranges if table.file.path != own_table]
    tabled = find_ranges([(take.file.path, take.path) for take in takes], [], others, reading)
    sources = {at: ranges.source for at, ranges in tabled.items()}
    columns = [bool(take.table.answers) for take in takes]
    if not label_from_files(takes, found.label_lists, contents.ranges, reading, []):
        label_from_paths(takes, [folder], reading, None, [])
    recordings = []
    for at, take in enumerate(takes):
        recording = recording_of(take.table, take.file.path.relative_to(folder).as_posix())
        source = sources.get(at, "a column that changes too often" if columns[at] and not recording.takes else "")
        recordings.append(replace(recording, labelled_by=source, has_column=columns[at]))
    return recordings


def read_folder(folder: Path, own_table: Path) -> tuple[list[Recording], str]:
    """Returns the recordings and no problem; or, if `train` would refuse the folder, why, and those that open alone."""
    found = find_files([folder])
    try:
        return read_found(found, folder, own_table), ""
    except InputError as error:
        problem = str(error)
    recordings = []
    for file in found.files:
        try:
            recordings += read_found(Found([file]), folder, own_table) if file.path != own_table else []
        except InputError:
            continue
    return recordings, problem
