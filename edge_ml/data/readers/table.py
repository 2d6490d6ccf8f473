"""Decides what each column of one table is: time, a label, a group, a channel, or none of these."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.labels import encode
from edge_ml.data.options import LABELS, Reading
from edge_ml.data.origins import UNTIL
from edge_ml.data.readers.columns import (
    Column,
    Mask,
    NamedColumns,
    by_name,
    check_present,
    columns_of,
    keys_of,
    without,
)
from edge_ml.data.readers.counters import is_counter, rises
from edge_ml.data.readers.files import NoSamplesError
from edge_ml.data.readers.long_form import long_form, widened
from edge_ml.data.readers.presets import preset_for
from edge_ml.data.readers.time_columns import read_time
from edge_ml.data.readers.window_rows import suggestion, unrolled
from edge_ml.data.schema import Schema
from edge_ml.errors import InputError
from edge_ml.model.names import folded, listed

FOOTERS = ("total", "totals", "sum", "average", "mean")
"""A spreadsheet's last row begins with one of these words when it sums up the others."""
DECIMAL_COMMA = re.compile(r"^(\s*[-+]?\d*),(\d+([eE][-+]?\d+)?\s*)$")
MIN_ROWS_PER_BLANK = 8
"""Empty lines separate recordings only if there are more rows than this for each. Otherwise they are spacing."""
PERSON = re.compile(r"(user|participant|volunteer|patient)([ _]?id)?|(subject|person|speaker|machine)[ _]?id")
MIN_ROWS_PER_PERSON = 20
MIN_RISING_ROWS = 100
"""In a shorter table, a real channel may well rise in every row."""
NEWEST_FIRST_RATIO = 10
"""A table is read backwards if its time falls this many times as often as it rises."""

ColumnArrays = dict[str, NDArray[Any]]
"""Maps names to columns. They are plain arrays, since a DataFrame for each of many small files is slow."""


@dataclass(frozen=True)
class Table:
    source: str
    channels: ColumnArrays
    """These hold numbers as float32, and states as typed, with NaN where one is missing."""
    units: dict[str, str]
    texts: ColumnArrays
    """These columns hold text, and have no role."""
    answers: ColumnArrays
    """These columns hold the labels or targets."""
    about: ColumnArrays
    """These columns hold each row's `line`, and its `t`, `recording` and `subject`, if there are any."""
    notes: list[str]
    held: bool
    """If true, a value stands until the next, as in a log of changes."""
    rate: int | None = None
    """A WAV file has this sample rate in place of a `line` and a `t` for each row."""
    schema: Schema = field(default_factory=Schema)
    """This table was read so."""
    guessed: frozenset[str] = frozenset()
    """The table does not prove these keys of its schema, so other files may settle them."""
    column_keys: frozenset[str] = frozenset()
    excluded: Mask | None = None
    """The studio's table excludes these rows. It is set last, once the rows are final."""

    def __len__(self) -> int:
        return len(next(iter(self.channels.values())) if self.rate else self.about["line"])

    def throughout(self, cell: object, dtype: type = object) -> NDArray[Any]:
        """Returns a column with the same cell in every row, which takes no memory."""
        return np.broadcast_to(np.array(cell, dtype), len(self))

    def of_rows(self, rows: NDArray[Any] | slice) -> "Table":
        channels, texts, answers, about = (
            {name: cells[rows] for name, cells in part.items()}
            for part in (self.channels, self.texts, self.answers, self.about)
        )
        return replace(self, channels=channels, texts=texts, answers=answers, about=about)

    def with_times(self) -> "Table":
        """Returns the table with a `line` and a `t` for each row in place of its rate, as other forms have."""
        if not self.rate:
            return self
        rows = np.arange(len(self), dtype=np.int32)
        times: ColumnArrays = {"line": rows + 1, "t": rows / self.rate}
        return replace(self, about=times | self.about, rate=None)


def blank_rows(columns: list[Column]) -> Mask:
    """Marks the empty rows, and a last row of totals."""
    blank = np.ones(len(columns[0].cells), bool)
    for column in sorted(columns, key=lambda column: column.is_text):  # numbers are quicker to look through
        blank &= pd.isna(column.cells)
        if not blank.any():
            break
    if columns[0].is_text and not blank.all():
        last = np.flatnonzero(~blank)[-1]
        if folded(str(columns[0].cells[last])) in FOOTERS:
            blank[last] = any(pd.isna(column.cells[last]) for column in columns)
    return blank


def typed(column: Column) -> NDArray[Any]:
    """Returns labels, groups or states as they were typed, but with decimal commas turned into points."""
    if column.decimal != "," or not column.is_text:
        return column.cells
    codes, cells = column.distinct
    spelled = [DECIMAL_COMMA.sub(r"\1.\2", cell) if isinstance(cell, str) else cell for cell in cells]
    return np.array([*spelled, np.nan], object)[codes]


def answers_of(column: Column, reading: Reading) -> NDArray[Any]:
    cells = typed(column)
    return pd.Series(cells).mask(column.coded(reading)).to_numpy() if reading.missing_codes else cells


def states_of(column: Column, reading: Reading) -> NDArray[Any]:
    """Returns the states as typed, with NaN where a cell is empty or holds a state that the model does not know."""
    known = reading.known_states.get(folded(column.name), ())
    cells = pd.Series(typed(column))
    codes, _ = encode(cells, known)
    faulty = codes < 0
    if known:
        faulty |= codes >= len(known)
    if reading.missing == "refuse":
        column.refuse(faulty, f"is none of the model's states ({', '.join(known)})")
    return cells.astype(object).mask(faulty).to_numpy()


def find_labels(source: str, columns: NamedColumns, asked: list[str], reading: Reading) -> list[str]:
    """Returns the keys of the columns that the user named as labels, or else of the first with a usual name."""
    keys = [folded(name) for name in listed(reading.label)] or [key for key in LABELS if key in columns][:1]
    if taken := [key for key in asked if key in keys]:
        raise InputError(f'{source}: "{taken[0]}" holds the answers, so it cannot be a channel.')
    return keys


def find_groups(columns: NamedColumns, reading: Reading) -> ColumnArrays:
    """Returns each row's `recording` and `subject`. A second column that could be the subject becomes `device`."""
    groups: ColumnArrays = {}
    for key, role in reading.groups.items():
        if key in columns:
            groups["device" if role in groups else role] = typed(columns[key])
    return groups


def recordings_between_blanks(blank: Mask, rows: int) -> ColumnArrays:
    """Returns each row's `recording` if empty lines separate several, as serial loggers write them."""
    numbers = blank.cumsum()[~blank]
    if blank.sum() * MIN_ROWS_PER_BLANK < rows and np.ptp(numbers):
        return {"recording": numbers}
    return {}


def sparse_columns(numeric: NamedColumns, reading: Reading) -> list[str]:
    """Returns the keys of columns that are mostly empty, unless the user has said with --missing what to do."""
    sparse = [key for key, column in numeric.items() if 2 * column.number_count < len(column.cells)]
    return sparse if reading.missing == "refuse" and len(sparse) < len(numeric) else []


def guess_channels(
    columns: NamedColumns, unclaimed: NamedColumns, reading: Reading
) -> tuple[list[str], ColumnArrays, list[str]]:
    """Returns the keys of the channels, the text columns and notes, for a user who did not give --channels."""
    counters = [key for key, column in unclaimed.items() if len(unclaimed) > 1 and is_counter(column)]
    empty = [key for key, column in unclaimed.items() if not column.number_count and pd.isna(column.cells).all()]
    candidates = without(unclaimed, {*counters, *empty})
    numeric = {key: column for key, column in candidates.items() if column.holds_numbers}
    texts = {column.name: column.cells for column in without(candidates, numeric).values()}
    sparse = sparse_columns(numeric, reading)
    numeric = without(numeric, sparse)
    chosen = [key for key in columns if key in numeric or key in reading.state_columns]

    notes = [f'"{columns[key].name}" counts the rows, so it is no channel.' for key in counters]
    notes += [f'"{columns[key].name}" is empty, so it is no channel.' for key in empty]
    for key in sparse:
        notes.append(
            f'"{columns[key].name}" has no value in most rows, so it is no channel. '
            "To keep it, pass --missing fill or --missing drop."
        )
    for column in numeric.values():
        if len(column.cells) > MIN_RISING_ROWS and len(chosen) > 1 and rises(column):
            notes.append(
                f'"{column.name}" rises in every row. If it is the time, name it in --time. '
                "If it is a count, leave it out with --channels."
            )
    return chosen, texts, notes


def channel_values(key: str, column: Column, reading: Reading) -> NDArray[Any]:
    """Reads a channel: as states if it is declared so, or has no numbers and no model expects any; else as numbers."""
    if key in reading.state_columns or not (column.number_count or reading.known_states):
        return states_of(column, reading)
    return column.samples(reading)


def oldest_first(table: Table) -> Table:
    """Reverses the rows of a table that was saved with its newest row first."""
    t = table.about["t"]
    is_newest_first = (t[1:] < t[:-1]).sum() > NEWEST_FIRST_RATIO * (t[1:] > t[:-1]).sum()
    return table.of_rows(slice(None, None, -1)) if is_newest_first else table


def named_in(reading: Reading) -> list[str]:
    """Returns the names of the columns that the options mention."""
    subject = [reading.subject] if reading.subject else []
    return [*listed(reading.label), *listed(reading.channels), *listed(reading.states), *listed(reading.time), *subject]


def narrow_samples(table: Table) -> None:
    """Converts the samples to float32, one channel at a time, so that each float64 column can be freed in turn."""
    for name in table.channels:
        if table.channels[name].dtype == np.float64:
            table.channels[name] = table.channels[name].astype(np.float32)


def interpret(source: str, frame: pd.DataFrame, reading: Reading) -> Table:
    table = with_roles(source, frame, reading)
    narrow_samples(table)
    return table


def with_kept_roles(reading: Reading, columns: list[Column]) -> Reading:
    """Gives columns the roles that they had in a model's training, where this table has them."""
    kept = reading.kept
    if kept == Schema():
        return reading
    keys = keys_of(column.name for column in columns)
    if kept.rows_are_windows and len(columns) >= reading.known_window * kept.interleaved > kept.interleaved:
        reading = reading.over(Schema(rows_are_windows=True, interleaved=kept.interleaved))
    if kept.time is not None and keys.issuperset(map(folded, listed(kept.time))):
        reading = reading.over(Schema(time=kept.time))
    if kept.subject and folded(kept.subject) in keys and not reading.subject_pattern:
        reading = reading.over(Schema(subject=kept.subject))
    return reading


def with_usual_subject(reading: Reading, columns: list[Column]) -> Reading:
    """Takes a column such as `user` for the subject if it seldom changes, unlike a processor's load of that name."""
    keys = {folded(column.name): column for column in columns}
    has_subject = any(role == "subject" and key in keys for key, role in reading.groups.items())
    for key in () if has_subject or reading.subject_pattern else filter(PERSON.fullmatch, keys):
        codes, _ = keys[key].distinct
        is_steady = np.count_nonzero(np.diff(codes)) * MIN_ROWS_PER_PERSON < len(codes)
        if is_steady and (codes >= 0).all() and key not in map(folded, named_in(reading)):
            return reading.over(Schema(subject=keys[key].name))
    return reading


def with_roles(source: str, frame: pd.DataFrame, reading: Reading) -> Table:
    """Gives each column its role. Labels claim theirs first, then groups, then time, and channels take the rest.

    The samples are still the frame's own columns, until `narrow_samples`.
    """
    headed = columns_of(source, frame)
    blank = blank_rows(headed) if headed else np.ones(0, bool)
    if blank.any():
        headed = [column.of_rows(~blank) for column in headed]
    reading = with_usual_subject(with_kept_roles(reading, headed), headed)
    named_keys = {folded(name) for name in named_in(reading)}
    meant = named_keys | reading.text_columns
    preset = preset_for({folded(column.name) for column in headed})
    unused = {key for key in preset.unused if key not in meant}
    columns = by_name([column for column in headed if folded(column.name) not in unused], named_keys, preset.unnamed)
    if blank.all() or not columns:
        raise NoSamplesError(f"{source} has no rows of data.")

    notes: list[str] = list(frame.attrs.get("notes", []))
    if left_out := [f'"{column.name}"' for column in headed if folded(column.name) in unused]:
        notes.append(f"Left out, as they are no channels in a log of {preset.program}: {', '.join(left_out)}.")
    long = None
    if reading.rows_are_windows:
        columns, reading, remarks = unrolled(columns, reading)
        notes += remarks
    elif long := long_form(columns, preset, meant, reading):
        columns, until, remarks = widened(long, meant, reading)
        notes += remarks
    check_present(columns, named_in(reading))

    asked = [folded(name) for name in listed(reading.channels)]
    label_keys = find_labels(source, columns, asked, reading)
    answers: ColumnArrays = {}
    if reading.label_from in (None, "column"):
        answers = {columns[key].name: answers_of(columns[key], reading) for key in label_keys}
    unclaimed = without(columns, {*label_keys, *LABELS, *asked, *reading.state_columns})

    lines = next(iter(columns.values())).lines
    about: ColumnArrays = {"line": lines} | find_groups(unclaimed, reading)
    if long:
        about[UNTIL] = until
    subjects = [unclaimed[key].name for key, role in reading.groups.items() if role == "subject" and key in unclaimed]
    unclaimed = without(unclaimed, reading.groups)
    time, clocks, remarks = read_time(unclaimed | {key: columns[key] for key in reading.time_columns}, reading)
    notes += remarks
    if time:
        about["t"] = time.seconds
    elif "recording" not in about:
        about |= recordings_between_blanks(blank, len(lines))
    unclaimed = without(unclaimed, clocks)

    chosen = asked
    texts: ColumnArrays = {}
    if not asked:
        chosen, texts, remarks = guess_channels(columns, unclaimed, reading)
        notes += remarks
        if "t" not in about:
            notes += suggestion([columns[key] for key in chosen])
    schema = Schema(
        separator=frame.attrs.get("separator"),
        decimal=frame.attrs.get("decimal") if "separator" in frame.attrs else None,
        label=None if reading.rows_are_windows else list(answers) or None,
        subject=subjects[0] if subjects else None,
    )
    table = Table(
        source=source,
        channels={columns[key].name: channel_values(key, columns[key], reading) for key in chosen},
        units={columns[key].name: columns[key].unit for key in chosen},
        texts=texts,
        answers=answers,
        about=about,
        notes=list(dict.fromkeys(notes)),
        held=bool(long),
        schema=schema.over(time.schema if time else Schema(time=[])),
        guessed=frozenset(frame.attrs.get("guessed", []) + ([] if time and time.dates_proved else ["dates"])),
        column_keys=frozenset(columns),
    )
    return oldest_first(table) if time else table
