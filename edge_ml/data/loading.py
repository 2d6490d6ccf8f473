"""Joins the tables that the readers give into one `Recordings`."""

import logging
import re
import shlex
import statistics
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from edge_ml.data.exclusions import excluded_in, without_excluded
from edge_ml.data.labels import categorical, encode, run_starts
from edge_ml.data.missing import as_sent, complete, filled
from edge_ml.data.options import CHOICES, Reading
from edge_ml.data.origins import FIRST, LENGTH, RATE, Origins, edges_of
from edge_ml.data.readers.columns import frame_of
from edge_ml.data.readers.sources import Source, read_tables
from edge_ml.data.readers.table import ColumnArrays, Table
from edge_ml.data.recordings import Recordings
from edge_ml.data.resampling import hold_for, resampled
from edge_ml.data.schema import Schema, shared
from edge_ml.errors import InputError
from edge_ml.model import Channel
from edge_ml.model.contract import GAP_PERIODS, MAX_STATES, MIN_WINDOWED_HZ
from edge_ml.model.names import folded
from edge_ml.model.units import units_agree
from edge_ml.time.timing import Timing

log = logging.getLogger(__name__)

REMARK = re.compile(r"(.*[ _])?(notes?|comments?|remarks?|description|name|id|file(name)?|units?|operator|user)")
MAX_GUESSED_STATES = 32
"""A text column with more different values is a channel only if the user names it in --states."""
INTERLEAVED_SHARE = 0.3
"""If more than this share of rows repeat the time before them, the file may interleave several devices."""

Pieces = dict[str, list[NDArray[Any]]]
"""Maps each column's name to its cells in each table."""


def check_alike(tables: list[Table]) -> None:
    """Refuses tables that differ in a channel's unit, or in whether they have a time column."""
    first = tables[0]
    for table in tables:
        units = {folded(name): unit for name, unit in table.units.items()}
        for name, unit in first.units.items():
            other = units.get(folded(name), "")
            if unit != other and not units_agree(unit, other):
                raise InputError(f'"{name}" is in {unit} in {first.source}, but in {other} in {table.source}.')
        if ("t" in table.about) != ("t" in first.about):
            raise InputError(f"Only one of {first.source} and {table.source} has a time column.")


def check_same_columns(tables: list[Table], parts: list[ColumnArrays]) -> None:
    """Refuses tables that differ in their columns. `parts` holds the columns to compare, for each table."""
    names = [dict.fromkeys(map(folded, part)) for part in parts]
    for at in range(1, len(tables)):
        for has, lacks in ((0, at), (at, 0)):
            if lacking := [name for name in names[has] if name not in names[lacks]]:
                shared = [name for name in tables[0].channels if all(name in table.channels for table in tables)]
                is_channel = shared and lacking[0] in map(folded, tables[has].channels)
                aim = "mix mono and stereo" if lacking == ["ch2"] else "use those that all files have"
                hint = f" To {aim}, give --channels {shlex.quote(','.join(shared))}."
                problem = f'{tables[lacks].source} has no column "{lacking[0]}", but {tables[has].source} has.'
                raise InputError(problem + hint if is_channel else problem)


def pieces_of(parts: list[ColumnArrays]) -> Pieces:
    """Takes out the columns that all parts have, under the first part's names."""
    spellings = [{folded(name): name for name in part} for part in parts]
    names = [name for name in parts[0] if all(folded(name) in spelled for spelled in spellings)]
    return {
        name: [part.pop(spelled[folded(name)]) for part, spelled in zip(parts, spellings, strict=True)]
        for name in names
    }


def end_to_end(pieces: list[NDArray[Any]]) -> NDArray[Any]:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def stacked(parts: list[ColumnArrays], order: "pd.Index[int]") -> pd.DataFrame:
    columns = {name: end_to_end(pieces) for name, pieces in pieces_of(parts).items()}
    return frame_of(columns).reindex(order) if columns else pd.DataFrame(index=order)


def with_coded_answers(recordings: Recordings) -> Recordings:
    """Stores text labels as pandas categories, which take a byte a row in place of eight, and are quick to scan."""
    answers = recordings.answers
    coded = {name: categorical(cells.to_numpy()) if cells.dtype == object else cells for name, cells in answers.items()}
    return replace(recordings, answers=pd.DataFrame(coded, answers.index, copy=False))


def take_numbers(groups: pd.DataFrame) -> NDArray[np.int32]:
    """Numbers the different rows as they first appear. Only the first of each run of equal rows is looked up."""
    firsts = run_starts(groups)
    numbers = groups.iloc[firsts].groupby(list(groups.columns), sort=False, dropna=False, observed=True).ngroup()
    return np.asarray(numbers, np.int32).repeat(np.diff(firsts, append=len(groups)))


def joined_about(tables: list[Table]) -> pd.DataFrame:
    """Moves the tables' `about` columns (time, subject and so on) into one frame, ordered by recording."""
    lengths = list(map(len, tables))
    columns: dict[str, Any] = {}
    for key in dict.fromkeys(key for table in tables for key in table.about):
        pieces = [
            t.about.pop(key) if key in t.about else np.full(n, None) for t, n in zip(tables, lengths, strict=True)
        ]
        columns[key] = in_categories(pieces) if any(cells.dtype == object for cells in pieces) else end_to_end(pieces)
    columns["file"] = categorical(np.array([table.source for table in tables], object)).repeat(lengths)
    about = pd.DataFrame(columns | {"parted": np.zeros(sum(lengths), bool)}, copy=False)
    about["take"] = take_numbers(about[[key for key in ("file", "subject", "device", "recording") if key in about]])
    return about if about["take"].is_monotonic_increasing else about.sort_values("take", kind="stable")


def looks_like_states(name: str, cells: "pd.Series[Any]", others: list["pd.Series[Any]"]) -> bool:
    """Says whether a text column holds a few values that repeat, and is neither a remark nor a copy of `others`."""
    few_values = 2 <= cells.nunique() <= min(MAX_GUESSED_STATES, len(cells) / 2)
    if REMARK.fullmatch(folded(name)) or cells.isna().any() or not few_values:
        return False
    return not any(
        cells.groupby(other, observed=True).nunique().max() == 1 for other in others if other.nunique() < len(cells)
    )


def check_one_source(source: str, timing: Timing, texts: pd.DataFrame) -> None:
    """Refuses a table that interleaves the rows of several devices under a column name that we do not know."""
    for name, cells in texts.items():
        repeated = timing.steps.eq(0)
        if repeated.mean() > INTERLEAVED_SHARE and cells.ne(cells.shift())[repeated].all():
            raise InputError(
                f'{source} has several rows for one time, told apart by "{name}". '
                f"Pass --subject {shlex.quote(str(name))}."
            )


def add_state_channels(
    columns: Pieces, texts: pd.DataFrame, non_channels: list["pd.Series[Any]"], rate_hz: float
) -> list[str]:
    """Adds to `columns` each text column of a slow sensor that looks like states. Returns a note on every text column.

    A column that only repeats one of `non_channels`, such as the label, is left out unless there is no other channel.
    """
    others = non_channels if columns else []
    notes = []
    for name in texts.columns:
        if rate_hz < MIN_WINDOWED_HZ and looks_like_states(name, texts[name], others):
            columns[name] = [texts[name].sort_index().to_numpy(object)]
            notes.append(f'"{name}" is taken as a channel of states. Else name it in --label or --subject.')
        else:
            notes.append(f'"{name}" holds no numbers, so it is no channel. To use it, name it in --label or --states.')
    return notes


def channels_and_values(
    columns: Pieces, units: dict[str, str], reading: Reading
) -> tuple[list[Channel], NDArray[np.float32]]:
    """Joins the columns straight into the samples, in the files' order, and frees each in turn."""
    said = {folded(name): unit for name, unit in (reading.units or {}).items()}
    channels = []
    values = np.empty((sum(map(len, next(iter(columns.values())))), len(columns)), np.float32)
    for name, samples in zip(list(columns), values.T, strict=True):
        channel, pieces = numbered(name, columns.pop(name), reading)
        np.concatenate(pieces, out=samples)
        channels.append(replace(channel, unit=said.get(folded(name), units.get(name, ""))))
    return channels, values


def source_of(tables: list[Table]) -> str:
    return f"{tables[0].source} and {len(tables) - 1} more" if len(tables) > 1 else tables[0].source


def in_categories(pieces: list[NDArray[Any]]) -> "pd.Categorical[Any]":
    """Joins cells that seldom change into one categorical, without building an array of objects of the full length."""
    varying = [cells if any(cells.strides) else cells[:1] for cells in pieces]  # see `Table.throughout`
    firsts = [np.flatnonzero(np.diff(pd.factorize(cells)[0], prepend=-2)) for cells in varying]
    lengths = [np.diff(at, append=len(cells)) for cells, at in zip(pieces, firsts, strict=True)]
    changes = np.concatenate([cells[at] for cells, at in zip(pieces, firsts, strict=True)])
    return categorical(changes).repeat(np.concatenate(lengths))


def join_sounds(tables: list[Table], reading: Reading) -> Recordings:
    """Does the work of `join_tables` for sound. Each table has a rate, and one origin for all of its samples."""
    lengths = list(map(len, tables))
    runs: dict[str, Any] = {}
    for key in tables[0].about:
        cells = np.concatenate([table.about[key][:1] for table in tables])
        runs[key] = categorical(cells) if cells.dtype == object else cells
    runs["file"] = categorical(np.array([table.source for table in tables], object))
    runs |= {"parted": False, "take": np.arange(len(tables), dtype=np.int32)}
    runs |= {RATE: [table.rate for table in tables], FIRST: 0, LENGTH: lengths}
    answers = {name: in_categories([table.answers[name] for table in tables]) for name in tables[0].answers}
    channels, values = channels_and_values(pieces_of([table.channels for table in tables]), {}, reading)
    return Recordings(
        source=source_of(tables),
        channels=channels,
        values=values,
        origins=Origins(pd.DataFrame(runs), edges_of(lengths)),
        answers=pd.DataFrame(answers, pd.RangeIndex(len(values)), copy=False),
        timing=None,
        stated_rate=reading.rate,
        gap_seconds=float(f"{GAP_PERIODS / statistics.mode(runs[RATE]):.5g}"),
        notes=[],
    )


def join_tables(tables: list[Table], reading: Reading) -> Recordings:
    """Puts the tables' rows together, recording after recording. Values may still be missing.

    It empties the tables as it goes, so that no column is held twice.
    """
    source = source_of(tables)
    check_alike(tables)
    check_same_columns(tables, [table.channels for table in tables])
    check_same_columns(tables, [table.answers for table in tables])
    if tables[0].rate:
        return join_sounds(tables, reading)
    about = joined_about(tables)
    columns = pieces_of([table.channels for table in tables])
    answers = stacked([table.answers for table in tables], about.index)
    texts = stacked([table.texts for table in tables], about.index)

    timing = Timing(about["t"], about["take"]) if "t" in about else None
    if timing:
        check_one_source(source, timing, texts)
    rate_hz = (timing and timing.rate_hz) or reading.rate or 0
    non_channels = [about["take"], *(answers[name] for name in answers)]
    notes = [note for table in tables for note in table.notes]
    notes += add_state_channels(columns, texts, non_channels, rate_hz)
    if not columns:
        raise InputError(f"{source} has no column of numbers or states to learn from.")

    channels, values = channels_and_values(columns, tables[0].units, reading)
    return Recordings(
        source=source,
        channels=channels,
        values=values if about.index.is_monotonic_increasing else values[about.index],
        origins=Origins(about),
        answers=answers,
        timing=timing,
        stated_rate=reading.rate,
        gap_seconds=timing.gap_seconds if timing else None,
        notes=list(dict.fromkeys(notes)),
    )


def schema_of(recordings: Recordings, tables: list[Table], reading: Reading) -> Schema:
    """Returns what the user said, with all else that was decided for the data set as a whole."""
    channels = recordings.channels
    found = shared([table.schema for table in tables])
    if recordings.label_from != "column":
        found = replace(found, label=None)
    if any("." in name for name in recordings.names) and recordings.files > len(tables):
        found = Schema()  # the sensors of a take may each be written in their own way
    whole = Schema(
        channels=recordings.names,
        states=[channel.name for channel in channels if channel.states] or None,
        units={channel.name: channel.unit for channel in channels if channel.unit} or None,
        label_from=recordings.label_from if recordings.label_from in CHOICES["label_from"] else None,
        missing_value=reading.missing_codes or None,
    )
    said = Schema(**reading.settled)
    return whole.over(said).over(replace(found, subject=None) if reading.subject_pattern else found)


def read_quietly(data: Source, y: ArrayLike | None, reading: Reading, known_pattern: str | None = None) -> Recordings:
    """Reads and joins the tables, fills or drops incomplete rows, and resamples if `reading` gives a rate."""
    reading = reading.over(Schema(missing=reading.kept.missing or "refuse"))
    tables, label_from, decisions, files = read_tables(data, y, reading, known_pattern)
    excluded = excluded_in(tables)
    recordings = join_tables(tables, reading)
    if unused := [name for name in reading.units or () if folded(name) not in map(folded, recordings.names)]:
        decisions.append(f'The schema gives a unit to "{unused[0]}", which is none of the channels.')
    recordings = replace(recordings, label_from=label_from, files=files, decisions=decisions)
    recordings = replace(recordings, schema=schema_of(recordings, tables, reading))
    if excluded is not None:
        recordings = without_excluded(recordings, excluded)
    if recordings.origins.are_sound:  # it is whole, and at the rate that is asked for
        return recordings
    if reading.missing == "fill":
        recordings = filled(recordings)
    recordings = as_sent(complete(recordings))
    if not recordings.timing:
        return recordings
    hold = hold_for(recordings, tables[0].held) if reading.hold is None else reading.hold
    recordings = replace(recordings, hold_seconds=hold or None, schema=recordings.schema.over(Schema(hold=hold or 0)))
    return resampled(recordings, reading.rate, reading.least_rate) if reading.rate else recordings


def read_recordings(
    data: Source, y: ArrayLike | None = None, reading: Reading | None = None, known_pattern: str | None = None
) -> Recordings:
    """Reads recordings, and logs what was decided. `known_pattern` is the --label-pattern of a model's training."""
    if isinstance(data, Recordings):
        return data
    recordings = read_quietly(data, y, reading or Reading(), known_pattern)
    for decision in recordings.decisions:
        log.warning("%s", decision)
    return recordings


def numbered(name: str, pieces: list[NDArray[Any]], reading: Reading) -> tuple[Channel, list[NDArray[Any]]]:
    """Returns a column's channel and its values, in which each state is replaced by its index."""
    if all(cells.dtype in (np.float32, np.int16) for cells in pieces):
        return Channel(name), pieces
    cells = pd.Series(end_to_end(pieces), dtype=object)
    codes, states = encode(cells, reading.known_states.get(folded(name), ()))
    if len(states) > MAX_STATES:
        raise InputError(f'"{name}" has {len(states):,} different states; the limit is {MAX_STATES}.')
    return Channel(name, states=tuple(map(str, states))), [np.where(codes < 0, np.nan, codes)]
