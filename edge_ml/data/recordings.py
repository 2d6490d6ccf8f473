"""Tables joined into recordings, with their rate and their gaps."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from edge_ml.data.delimited import read_delimited
from edge_ml.data.table import Reading, Table, interpret
from edge_ml.errors import InputError
from edge_ml.ir import Ints
from edge_ml.model.contract import GAP_PERIODS, RATE_TOLERANCE, as_numbers, folded

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame | ArrayLike


@dataclass(frozen=True)
class Recordings:
    """Samples, recording after recording."""

    source: str
    channels: list[str]
    units: list[str]
    values: NDArray[np.float32]
    about: pd.DataFrame
    """For each sample: `take` (its recording's number), `file`, and what its table said. Indexed in file order."""
    label_column: str | None
    stated_rate: float | None
    notes: list[str]

    @property
    def count(self) -> int:
        return int(self.about["take"].nunique())

    @cached_property
    def _intervals(self) -> pd.DataFrame:
        """The time since the last sample, and whether that is in step with the recording's others."""
        takes = self.about["take"]
        since = self.about["t"].groupby(takes).diff()
        usual = since.where(since > 0).groupby(takes).transform("median")
        return pd.DataFrame({"since": since, "in_step": since.eq(0) | since.between(0, GAP_PERIODS * usual)})

    @cached_property
    def _periods(self) -> pd.DataFrame:
        since = self._intervals["since"].where(self._intervals["in_step"])
        periods = since.groupby(self.about["take"]).agg(["sum", "count"])
        return periods[periods["sum"] > 0]

    @cached_property
    def rate_hz(self) -> float | None:
        if "t" not in self.about or self._periods.empty:
            return self.stated_rate
        return float(f"{self._periods['count'].sum() / self._periods['sum'].sum():.5g}")

    @cached_property
    def stretches(self) -> Ints:
        """Where each run of samples without a gap starts, and at last the number of samples."""
        starts = self.about["take"].diff().ne(0) | self.about["parted"]
        if "t" in self.about:
            starts |= ~self._intervals["in_step"]
        return np.append(np.flatnonzero(starts), len(starts))

    def check_rate(self, expected: float | None, whose: str) -> None:
        """Features of a window mean something else at another rate."""
        rates = {self.source: self.stated_rate} if self.stated_rate else {}
        if "t" in self.about:
            firsts = self.about.drop_duplicates("take").set_index("take")
            for take, (span, count) in self._periods[self._periods["count"] >= min(8, len(self.values) - 1)].iterrows():
                if expected and abs(count / span / expected - 1) > RATE_TOLERANCE:
                    name = firsts.loc[take].get("recording")  # type: ignore[call-overload]
                    place = firsts["file"][take] + (f', recording "{name}",' if pd.notna(name) else "")  # type: ignore[call-overload]
                    rates = {place: count / span}
                    break
        for place, rate in rates.items():
            if expected and abs(rate / expected - 1) > RATE_TOLERANCE:
                raise InputError(
                    f"{place} is sampled at {rate:.4g} Hz, but {whose} is {expected:.4g} Hz. "
                    "Record or resample it at that rate."
                )


def from_array(X: ArrayLike, names: Sequence[str] | None) -> pd.DataFrame:
    """examples × channels as rows, or examples × window × channels as a recording for each example."""
    values = as_numbers(X)
    if values.ndim not in (2, 3) or (names and values.shape[-1] != len(names)):
        channels = f"{len(names)} channels" if names else "channels"
        raise InputError(f"X is examples × {channels} or examples × window × {channels}, not {values.shape}.")
    names = names or [f"ch{column + 1}" for column in range(values.shape[-1])]
    frame = pd.DataFrame(values.reshape(-1, len(names)), columns=list(names))
    return frame.assign(recording=np.arange(len(frame)) // values.shape[1]) if values.ndim == 3 else frame


def read_tables(data: Source, y: ArrayLike | None, reading: Reading) -> list[Table]:
    paths: Any = [data] if isinstance(data, str | os.PathLike) else data
    if isinstance(paths, list | tuple) and paths and all(isinstance(path, str | os.PathLike) for path in paths):
        if y is not None:
            raise InputError("Files hold their labels in a column; y goes with an array or a DataFrame.")
        paths = {Path(path).resolve(): Path(path) for path in paths}.values()  # a file twice would validate on itself
        return [interpret(str(path), read_delimited(path, reading.text_columns), reading) for path in paths]
    frame = data.reset_index(drop=True) if isinstance(data, pd.DataFrame) else from_array(paths, reading.channels)
    if y is not None:
        if np.shape(y) != (len(paths),):
            raise InputError(f"X has {len(paths):,} examples, but y has the shape {np.shape(y)}.")
        frame = frame.assign(label=np.repeat(np.asarray(y), len(frame) // max(1, len(paths))))
    return [interpret("X", frame, reading if y is None else replace(reading, label=None))]


def read_recordings(data: Source, y: ArrayLike | None = None, reading: Reading | None = None) -> Recordings:
    reading = reading or Reading()
    tables = read_tables(data, y, reading)
    first, names = tables[0], [folded(name) for name in tables[0].channels.columns]
    values = []
    for table in tables:
        channels = table.channels.rename(columns=folded)
        for one, other in ((first, table), (table, first)):
            lacking = [name for name in one.channels.columns if folded(name) not in map(folded, other.channels.columns)]
            if lacking := lacking + [key for key in ("t", "label") if key in one.about and key not in other.about]:
                raise InputError(f'{other.source} has no column "{lacking[0]}", but {one.source} has.')
        units = dict(zip(channels, table.units, strict=True))
        for name, unit in zip(names, first.units, strict=True):
            if unit and units[name] and folded(unit) != folded(units[name]):
                raise InputError(f'"{name}" is in {unit} in {first.source}, but in {units[name]} in {table.source}.')
        values.append(channels[names].to_numpy())
    about = pd.concat([table.about.assign(file=table.source) for table in tables], ignore_index=True)
    keys = [key for key in ("file", "subject", "recording") if key in about]
    about["take"] = about.groupby(keys, sort=False, dropna=False).ngroup()
    about = about.sort_values("take", kind="stable")
    source = first.source + f" and {len(tables) - 1} more" * (len(tables) > 1)
    notes = list(dict.fromkeys(note for table in tables for note in table.notes))
    samples = np.concatenate(values)[about.index]
    return Recordings(
        source, list(first.channels.columns), first.units, samples, about, first.label_column, reading.rate, notes
    )
