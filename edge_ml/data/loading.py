"""Tables joined into recordings."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from edge_ml.data.labels import encode
from edge_ml.data.missing import complete, filled
from edge_ml.data.options import Reading
from edge_ml.data.readers.paths import paths_in
from edge_ml.data.readers.sources import Source, read_tables
from edge_ml.data.readers.table import Table
from edge_ml.data.recordings import Recordings
from edge_ml.data.resampling import resampled
from edge_ml.data.timing import Timing
from edge_ml.errors import InputError
from edge_ml.model import Channel
from edge_ml.model.contract import MAX_STATES, MIN_WINDOWED_HZ
from edge_ml.model.names import folded

REMARK = re.compile(r"(.*[ _])?(notes?|comments?|remarks?|description|name|id|file(name)?|units?|operator|user)")


def stacked(tables: list[Table], part: str, common: bool = False) -> pd.DataFrame:
    """One part of all tables, under the first one's names. Unless `common`, each table must have every column."""
    frames = [{folded(name): cells for name, cells in getattr(table, part).items()} for table in tables]
    for at in range(1, len(tables) * (not common)):
        for has, lacks in ((0, at), (at, 0)):
            if lacking := [name for name in frames[has] if name not in frames[lacks]]:
                raise InputError(f'{tables[lacks].source} has no column "{lacking[0]}", but {tables[has].source} has.')
    names = [name for name in getattr(tables[0], part) if all(folded(name) in frame for frame in frames)]
    columns = {name: np.concatenate([frame[folded(name)] for frame in frames]) for name in names}
    return pd.DataFrame(columns, index=pd.RangeIndex(sum(map(len, tables))), copy=False)


def origins(tables: list[Table]) -> pd.DataFrame:
    """What is known about each row, recording after recording."""
    keys = dict.fromkeys(key for table in tables for key in table.about)
    columns = {
        key: np.concatenate([t.about[key] if key in t.about else np.full(len(t), None) for t in tables]) for key in keys
    }
    files = np.repeat(np.array([table.source for table in tables], object), list(map(len, tables)))
    about = pd.DataFrame(columns | {"file": files, "parted": np.zeros(len(files), bool)}, copy=False)
    groups = [key for key in ("file", "subject", "device", "recording") if key in about]
    about["take"] = about.groupby(groups, sort=False, dropna=False).ngroup()
    return about.sort_values("take", kind="stable")


def looks_like_states(name: str, cells: "pd.Series[Any]", others: list["pd.Series[Any]"]) -> bool:
    """A few values that repeat, and are no remark, nor another spelling of the label or of the recording."""
    if REMARK.fullmatch(folded(name)) or cells.isna().any() or not 2 <= cells.nunique() <= min(32, len(cells) / 2):
        return False
    return not any(cells.groupby(other).nunique().max() == 1 for other in others if other.nunique() < len(cells))


def check_one_source(source: str, timing: Timing, texts: pd.DataFrame) -> None:
    for name, cells in texts.items():
        repeated = timing.steps.eq(0)
        if repeated.mean() > 0.3 and cells.ne(cells.shift())[repeated].all():
            raise InputError(f'{source} has several rows for one time, told apart by "{name}". Rename it "subject".')


def read_recordings(data: Source, y: ArrayLike | None = None, reading: Reading | None = None) -> Recordings:
    reading = reading or Reading()
    tables, label_from = read_tables(data, y, reading)
    first = tables[0]
    source = first.source + f" and {len(tables) - 1} more" * (len(tables) > 1)
    for table in tables:
        units = {folded(name): unit for name, unit in table.units.items()}
        for name, unit in first.units.items():
            if unit and folded(other := units.get(folded(name), "")) not in ("", folded(unit)):
                raise InputError(f'"{name}" is in {unit} in {first.source}, but in {other} in {table.source}.')
        if ("t" in table.about) != ("t" in first.about):
            raise InputError(f"Only one of {first.source} and {table.source} has a time column.")
    about = origins(tables)
    columns, answers, texts = (
        stacked(tables, part, part == "texts").reindex(about.index) for part in ("channels", "answers", "texts")
    )
    timing = Timing(about["t"], about["take"]) if "t" in about else None
    notes = [note for table in tables for note in table.notes]
    if timing:
        check_one_source(source, timing, texts)
    fast = ((timing and timing.rate_hz) or reading.rate or 0) >= MIN_WINDOWED_HZ
    twins = [about["take"], *(answers[name] for name in answers)] if columns.shape[1] else []
    for name in texts.columns:
        if not fast and looks_like_states(name, texts[name], twins):
            columns[name] = texts[name].astype(object)
            notes.append(f'"{name}" is taken as a channel of states.')
        else:
            notes.append(f'"{name}" holds no numbers, so it is no channel. If it holds states, name it in --states.')
    if not columns.shape[1]:
        raise InputError(f"{source} has no column of numbers or states to learn from.")
    channels, values = [], np.empty(columns.shape, np.float32)
    for at, name in enumerate(columns.columns):
        channel, values[:, at] = numbered(name, columns[name], reading)
        channels.append(replace(channel, unit=first.units.get(channel.name, "")))
    gap = timing.gap_seconds if timing else None
    recordings = Recordings(
        source,
        channels,
        values,
        about,
        answers,
        timing,
        reading.rate,
        gap,
        list(dict.fromkeys(notes)),
        label_from,
        bool(paths_in(data)),
    )
    recordings = complete(filled(recordings) if reading.missing == "fill" else recordings)
    return resampled(recordings, reading.rate, first.held) if timing and reading.rate else recordings


def numbered(name: str, cells: "pd.Series[Any]", reading: Reading) -> tuple[Channel, Any]:
    if cells.dtype == np.float32:
        return Channel(name), cells
    codes, states = encode(cells, reading.known_states.get(folded(name), ()))
    if len(states) > MAX_STATES:
        raise InputError(f'"{name}" has {len(states):,} different states; the limit is {MAX_STATES}.')
    return Channel(name, states=tuple(map(str, states))), np.where(codes < 0, np.nan, codes)
