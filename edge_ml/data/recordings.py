"""Tables joined into recordings."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from edge_ml.data.labels import encode
from edge_ml.data.reading import Reading
from edge_ml.data.sources import Source, read_tables
from edge_ml.data.table import Table
from edge_ml.data.timing import Timing
from edge_ml.errors import InputError
from edge_ml.ir import Ints
from edge_ml.model import Channel
from edge_ml.model.contract import MAX_STATES, RATE_TOLERANCE
from edge_ml.model.names import folded

MIN_WINDOWED_HZ = 5
REMARK = re.compile(r"(.*[ _])?(notes?|comments?|remarks?|description|name|id|file(name)?|units?|operator|user)")


@dataclass(frozen=True)
class Recordings:
    """Samples, recording after recording."""

    source: str
    channels: list[Channel]
    """Names, units and states; their counts are not chosen yet."""
    values: NDArray[np.float32]
    """A state is its number."""
    about: pd.DataFrame
    """For each sample: `take` (its recording's number), `file`, and what its table said. Indexed in file order."""
    answers: pd.DataFrame
    timing: Timing | None
    stated_rate: float | None
    gap_seconds: float | None
    notes: list[str]

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    @property
    def count(self) -> int:
        return int(self.about["take"].nunique())

    @property
    def rate_hz(self) -> float | None:
        return (self.timing and self.timing.rate_hz) or self.stated_rate

    @cached_property
    def stretches(self) -> Ints:
        """Where each run of samples without a gap starts, and at last the number of samples."""
        starts = self.about["take"].diff().ne(0) | self.about["parted"]
        if self.timing and self.gap_seconds:
            starts |= self.timing.steps.abs() > self.gap_seconds
        return np.append(np.flatnonzero(starts), len(starts))

    def place(self, row: int, key: str = "line") -> str:
        about = self.about.iloc[row]
        return f"{about['file']}, {key} {about[key]}" if pd.notna(about.get(key)) else str(about["file"])

    def check_rate(self, expected: float | None, whose: str) -> None:
        """Features of a window mean something else at another rate."""
        rates = {0: self.stated_rate} if self.stated_rate else {}
        if self.timing and expected:
            spans = self.timing.spans
            # A clock tells a recording's length only to within a tick or two, which says little of a short one.
            spans = spans[(spans["count"] / expected - spans["sum"]).abs() > (self.timing.gap_seconds or 0)]
            firsts = np.searchsorted(self.about["take"].to_numpy(), spans.index)
            rates = dict(zip(firsts.tolist(), spans["count"] / spans["sum"], strict=True))
        for row, rate in rates.items():
            if expected and abs(rate / expected - 1) > RATE_TOLERANCE:
                raise InputError(
                    f"{self.place(row, 'recording')} is sampled at {rate:.4g} Hz, but {whose} is {expected:.4g} Hz. "
                    "Record or resample it at that rate."
                )


def stacked(tables: list[Table], part: str, common: bool = False) -> pd.DataFrame:
    """One part of all tables, under the first one's names. Unless `common`, each table must have every column."""
    frames = [getattr(table, part).rename(columns=folded) for table in tables]
    for at in range(1, len(tables) * (not common)):
        for has, lacks in ((0, at), (at, 0)):
            if lacking := [name for name in frames[has] if name not in frames[lacks]]:
                raise InputError(f'{tables[lacks].source} has no column "{lacking[0]}", but {tables[has].source} has.')
    names = {folded(name): name for name in getattr(tables[0], part)}
    joined: pd.DataFrame = pd.concat(frames, join="inner", ignore_index=True).rename(columns=names)
    return joined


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
    tables = read_tables(data, y, reading)
    first = tables[0]
    source = first.source + f" and {len(tables) - 1} more" * (len(tables) > 1)
    for table in tables:
        units = {folded(name): unit for name, unit in table.units.items()}
        for name, unit in first.units.items():
            if unit and folded(other := units.get(folded(name), "")) not in ("", folded(unit)):
                raise InputError(f'"{name}" is in {unit} in {first.source}, but in {other} in {table.source}.')
        if ("t" in table.about) != ("t" in first.about):
            raise InputError(f"Only one of {first.source} and {table.source} has a time column.")
    about = pd.concat([table.about.assign(file=table.source) for table in tables], ignore_index=True)
    keys = [key for key in ("file", "subject", "device", "recording") if key in about]
    about["take"] = about.groupby(keys, sort=False, dropna=False).ngroup()
    about = about.sort_values("take", kind="stable")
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
    return Recordings(source, channels, values, about, answers, timing, reading.rate, gap, list(dict.fromkeys(notes)))


def numbered(name: str, cells: "pd.Series[Any]", reading: Reading) -> tuple[Channel, Any]:
    if cells.dtype != object:
        return Channel(name), cells
    codes, states = encode(cells, reading.known_states.get(folded(name), ()))
    if len(states) > MAX_STATES:
        raise InputError(f'"{name}" has {len(states):,} different states; the limit is {MAX_STATES}.')
    return Channel(name, states=tuple(map(str, states))), codes
