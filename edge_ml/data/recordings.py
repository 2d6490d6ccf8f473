"""Defines `Recordings`, which holds samples with their times, labels and origins."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.labels import rearranged
from edge_ml.data.origins import FIRST, PADDING, RATE, Origins, edges_of
from edge_ml.data.readers.files import SOUND_FORMS
from edge_ml.data.schema import Schema
from edge_ml.errors import InputError
from edge_ml.ir import Ints
from edge_ml.model import Channel, Contract
from edge_ml.model.contract import RATE_TOLERANCE
from edge_ml.time.pace import CLOSE
from edge_ml.time.timing import Timing


@dataclass(frozen=True)
class Recordings:
    """Holds the samples of a data set, one recording after another."""

    source: str
    channels: list[Channel]
    """The channels have names, units and states. Their scale in counts is not chosen yet."""
    values: NDArray[np.float32]
    """The shape is samples × channels. A state is stored as its index."""
    origins: Origins
    answers: pd.DataFrame
    """Holds the columns of labels or targets."""
    timing: Timing | None
    """Describes the time stamps, if there are any. WAV files need none, as their origins give their rates."""
    stated_rate: float | None
    gap_seconds: float | None
    notes: list[str]
    schema: Schema = field(default_factory=Schema)
    """The recordings were read so."""
    slowest_rate: float | None = None
    """This is the rate of the slowest recording that was resampled."""
    hold_seconds: float | None = None
    """This is set for a log of changes, in which a reading holds until the next, or for so long."""
    label_from: str | None = None
    """Says where the labels came from: `column`, `folder`, `file` or `label file`."""
    files: int = 0
    """This many files were read."""
    decisions: list[str] = field(default_factory=list)
    """Lists what was decided about the files as a whole. Unlike the notes, these are logged right after reading."""

    @property
    def from_files(self) -> bool:
        """Says whether the data came from files, where labels are text. Those from Python have a type of their own."""
        return self.files > 0

    @property
    def is_held(self) -> bool:
        """Says whether this is a log of changes that has been sampled at a rate."""
        return bool(self.hold_seconds and self.stated_rate)

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    @cached_property
    def about(self) -> pd.DataFrame:
        """Returns the origins with a row for each sample. For sound, that takes ten times the memory of the values."""
        return self.origins.runs if self.origins.edges is None else self.origins.at(np.arange(len(self.values)))

    @property
    def count(self) -> int:
        return int(self.origins.runs["take"].nunique())

    @cached_property
    def are_sound_files(self) -> bool:
        """Says whether all files are sound files, whose rates are exact, whereas those of a log are measured."""
        files = self.origins.runs["file"]
        return self.from_files and all(
            str(file).casefold().removesuffix(".gz").endswith(SOUND_FORMS) for file in files.unique()
        )

    @cached_property
    def rate_hz(self) -> float | None:
        if self.origins.are_sound:
            return float(self.origins.runs[RATE].mode()[0])
        if self.timing and self.are_sound_files:
            return self.timing.commonest_rate
        return (self.timing and self.timing.rate_hz) or self.stated_rate

    @property
    def irregular(self) -> bool:
        return bool(self.timing and not all(pace.steady for pace in self.timing.paces.values()))

    @cached_property
    def stretches(self) -> Ints:
        """Returns the first row of each stretch (a run of samples without a gap), and then the number of samples."""
        takes = self.origins.runs["take"].to_numpy()
        starts = np.append(True, takes[1:] != takes[:-1]) | self.origins.runs["parted"].to_numpy()
        if self.timing and self.gap_seconds:
            steps = self.timing.steps.to_numpy()
            starts |= (steps > self.gap_seconds) | (steps < -self.gap_seconds)
        return self.origins.first_rows(np.append(np.flatnonzero(starts), len(starts)))

    @property
    def typical_length(self) -> float:
        """Returns the length of the stretch that a typical row lies in."""
        lengths = np.diff(self.stretches)
        return float(np.median(np.repeat(lengths, lengths)))

    def timed(self, contract: Contract) -> Contract:
        """Returns the contract with the rate, the gaps and the hold of these recordings."""
        rate, hold = self.stated_rate or self.rate_hz, self.hold_seconds if self.is_held else None
        return replace(contract, rate_hz=rate, gap_seconds=self.gap_seconds, hold_seconds=hold)

    def of_rows(self, rows: Ints, values: NDArray[np.float32], **changes: Any) -> "Recordings":
        """Returns recordings of these rows, which may repeat, with new values.

        `changes` sets columns of the origins.
        """
        order = np.argsort(np.argsort(self.origins.in_file_order(rows), kind="stable"))
        about = self.origins.at(rows).set_axis(order).assign(**changes)
        answers = self.answers.iloc[rows].set_axis(order)
        timing = Timing(about["t"], about["take"]) if "t" in about else None
        gap = timing.gap_seconds if timing else None
        return replace(self, values=values, origins=Origins(about), answers=answers, timing=timing, gap_seconds=gap)

    def held(self, cells: NDArray[Any], starts: Ints, lengths: Ints) -> NDArray[Any]:
        """Cuts or pads each stretch of `cells` to its new length, by repeating its first and last cell.

        `starts` counts from each stretch's first cell, and is below 0 for padding in front.
        """
        edges = edges_of(lengths)
        result = np.empty((edges[-1], *cells.shape[1:]), cells.dtype)
        for old, new, start in zip(
            np.split(cells, self.stretches[1:-1]), np.split(result, edges[1:-1]), starts, strict=True
        ):
            before = max(0, -start)
            inside = old[start + before :][: max(0, len(new) - before)]
            new[:before] = old[0]
            new[before : before + len(inside)] = inside
            new[before + len(inside) :] = old[-1]
        return result

    def refitted(
        self, starts: Ints, lengths: Ints, values: NDArray[np.float32] | None = None, marks_padding: bool = False
    ) -> "Recordings":
        """Cuts or pads each stretch as `held` does, perhaps with new values. Time runs on through the padding."""
        values = self.held(self.values, starts, lengths) if values is None else values
        if self.origins.are_sound:
            runs = self.origins.runs.assign(**{FIRST: self.origins.runs[FIRST] + starts})
            if marks_padding:
                runs[PADDING] = True
            origins = Origins(runs[lengths > 0], edges_of(lengths[lengths > 0]))
            answers = rearranged(self.answers, len(values), lambda codes: self.held(codes, starts, lengths))
            return replace(self, values=values, origins=origins, answers=answers)
        rows = self.held(np.arange(len(self.values)), starts, lengths)
        edges = edges_of(lengths)
        stretch = np.arange(len(lengths)).repeat(np.diff(edges))
        since = np.arange(len(rows)) - edges[stretch]
        beyond = (self.stretches[:-1] + starts)[stretch] + since - rows
        changes = {"parted": since == 0} | ({PADDING: beyond != 0} if marks_padding else {})
        if "t" in self.origins and self.rate_hz:
            changes["t"] = self.about["t"].to_numpy()[rows] + beyond / self.rate_hz
        return replace(self.of_rows(rows, values, **changes), gap_seconds=self.gap_seconds)

    @property
    def held_out(self) -> NDArray[np.bool_]:
        """Marks the rows that come from a test folder."""
        if "held_out" not in self.origins:
            return np.zeros(len(self.values), bool)
        return self.origins.for_each_sample(self.origins.runs["held_out"].to_numpy(bool))

    def only(self, chosen: NDArray[np.bool_]) -> "Recordings":
        kept = chosen[self.stretches[:-1]]
        if self.origins.are_sound and np.array_equal(self.origins.for_each_sample(kept), chosen):
            return self.refitted(np.zeros(len(kept), np.int64), np.diff(self.stretches) * kept)
        rows = np.flatnonzero(chosen)
        return self.of_rows(rows, self.values[rows])

    def place(self, row: int, key: str = "line") -> str:
        """Names a row's file, and its line or recording, for a message."""
        about = self.origins.at([row]).iloc[0]
        noun = "sample" if key == "line" and self.are_sound_files else key
        return f"{about['file']}, {noun} {about[key]}" if pd.notna(about.get(key)) else str(about["file"])

    def check_rate(self, expected: float | None, whose: str) -> None:
        """Refuses recordings at another rate than `expected`, since a window's features depend on the rate."""
        if not expected:
            return
        way_out = f"Pass --rate {expected:.5g} to resample it."
        if self.origins.are_sound:
            rates = dict(zip(self.stretches[:-1].tolist(), self.origins.runs[RATE], strict=True))
        elif self.timing:
            for row, pace in self.timing.paces.items():
                if pace.uneven:
                    raise InputError(f"{self.place(row, 'recording')} is sampled at irregular times. {way_out}")
            rates = self.timing.rates_unlike(expected)
        else:
            way_out = "Record it at that rate."
            rates = {0: self.stated_rate} if self.stated_rate else {}
        for row, rate in rates.items():
            if abs(rate / expected - 1) > (CLOSE if self.are_sound_files else RATE_TOLERANCE):
                place = self.place(row, "recording")
                raise InputError(f"{place} is sampled at {rate:.5g} Hz, but {whose} is {expected:.5g} Hz. {way_out}")
