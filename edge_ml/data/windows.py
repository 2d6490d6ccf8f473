"""Cuts recordings into examples with a sliding window."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from edge_ml.data.clips import placed
from edge_ml.data.labels import encode_runs
from edge_ml.data.loading import read_recordings
from edge_ml.data.options import Reading
from edge_ml.data.readers.paths import paths_in
from edge_ml.data.readers.sources import Source
from edge_ml.data.recordings import Recordings
from edge_ml.data.schema import Schema
from edge_ml.data.sounds import placed_by_end
from edge_ml.data.takes import padded
from edge_ml.errors import InputError
from edge_ml.ir import Ints, Outputs
from edge_ml.ir.graph import Engine, joined
from edge_ml.ir.overlap import VIEWED_VALUES, windows_of
from edge_ml.ir.state import NO_STATE, Layout
from edge_ml.model import Contract, Interface, Label, Model, Task
from edge_ml.model.contract import MAX_WINDOW, check_window
from edge_ml.model.guard.causes import Hits, count_hits
from edge_ml.model.names import folded, identity, listed
from edge_ml.model.normal import trained_normal
from edge_ml.model.units import units_agree

log = logging.getLogger(__name__)

SHORT_WINDOWS = 3
"""A recording that is shorter than this many windows is a take, and no stream."""
BATCH_VALUES = 2**21
VIEWED_OVERLAP = 8
"""An engine gets windows as views where each sample lies in at least this many of them."""
COARSER_CLOCK = 1.5
"""Recordings keep their own limit for a gap, in place of the model's, if it is at least this many times as long."""


@dataclass(frozen=True)
class Examples:
    """Holds windows as their start rows in the recordings, so that overlap costs no memory."""

    recordings: Recordings
    window: int
    hop: int
    starts: Ints
    notes: list[str]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: Any) -> "Examples":
        return replace(self, starts=self.starts[chosen])

    @property
    def about(self) -> pd.DataFrame:
        """Returns the origin of each window's last sample: its file, time, subject and so on."""
        return self.recordings.origins.at(self.starts + self.window - 1)

    @property
    def places(self) -> Ints:
        """Returns each window's position in order of time. Single rows may have been saved in any order."""
        if self.window > 1 or not self.recordings.timing:
            return self.starts
        about = self.recordings.about
        return np.argsort(np.lexsort((about["t"], about["take"])))[self.starts]

    def batches(self, most: int = BATCH_VALUES) -> Iterator[NDArray[Any]]:
        """Yields the windows' real values in batches, shaped examples × window × channels."""
        values = self.recordings.values
        batch = max(1, min(most, BATCH_VALUES // (self.window * values.shape[1])))
        for at in range(0, len(self), batch):
            yield values[self.starts[at : at + batch, None] + np.arange(self.window)]

    def views(self) -> Iterator[NDArray[Any]]:
        """Yields batches as `batches` does, for an engine. Windows that overlap much are views of the recordings."""
        values = self.recordings.values
        edges = np.flatnonzero(np.diff(self.starts, prepend=-self.hop - 1, append=-1) != self.hop)
        is_long = (np.diff(edges) >= VIEWED_OVERLAP) & (self.window >= VIEWED_OVERLAP * self.hop)
        batch, done = max(1, VIEWED_VALUES // (self.window * values.shape[1])), 0
        for first, end in zip(edges[:-1][is_long], edges[1:][is_long], strict=True):
            yield from self[done:first].batches()
            windows = windows_of(values[self.starts[first] : self.starts[end - 1] + self.window], self.window, self.hop)
            yield from (windows[at : at + batch] for at in range(0, len(windows), batch))
            done = end
        yield from self[done:].batches()

    def counts(self, contract: Contract) -> Iterator[NDArray[Any]]:
        return map(contract.quantize, self.batches())

    @property
    def streams(self) -> Ints:
        """Numbers each window's stream from 0. A stream is windows that follow each other by a hop, with no gap."""
        stretches = np.searchsorted(self.recordings.stretches, self.starts, side="right")
        breaks = (np.diff(self.starts) != self.hop) | (np.diff(stretches) != 0)
        return np.concatenate([[0], breaks.cumsum()])[: len(self)].astype(np.int64)

    def answered(self, run: Engine, layout: Layout = NO_STATE) -> Outputs:
        """Returns what `run` gives for the windows' real values. The states in `layout` start anew with each stream."""
        if not layout.states:
            return joined(map(run, self.views()))
        order = np.argsort(self.starts, kind="stable")  # a file may interleave its recordings
        in_time = self[order]
        streams, last, done, parts = in_time.streams, layout.start(1), 0, []
        for windows in in_time.batches(max(1, BATCH_VALUES // layout.words)):
            owners = streams[done : done + len(windows)] - streams[done]
            states = layout.start(owners[-1] + 1)
            if done and streams[done] == streams[done - 1]:
                states[:1] = last
            parts.append(run(windows, states=states, owners=owners))
            last, done = states[-1:], done + len(windows)
        back = np.argsort(order)
        return {name: rows[back] for name, rows in joined(parts).items()}

    def run(self, contract: Contract, engine: Engine, layout: Layout = NO_STATE) -> Outputs:
        """Runs an engine on the windows' counts. The engine of a graph with state needs that graph's `layout`."""
        if layout.states:
            self.check_hop(contract)
        return self.answered(lambda windows, **state: engine(contract.quantize(windows), **state), layout)

    def outputs(self, model: Model) -> Outputs:
        if model.layout.states:
            self.check_hop(model.contract)
        return self.answered(partial(model.outputs_of, model.engine), model.layout)

    def check_hop(self, contract: Contract) -> None:
        if self.hop != contract.hop:
            raise InputError(
                f"This model keeps state, so its windows must lie {contract.hop:,} samples apart, and not {self.hop:,}."
            )

    def out_of_range(self, model: Interface, flags: NDArray[Any]) -> Hits:
        """Counts the examples that the model has flagged as out of range, and their causes."""
        return count_hits(model, len(self), self[np.flatnonzero(flags)].batches())

    def commonest(self, codes: NDArray[np.signedinteger[Any]]) -> Ints:
        """Takes a code for each sample (-1 for none), and returns the commonest code of each window."""
        changes = np.flatnonzero(codes[1:] != codes[:-1])
        mixed = np.searchsorted(changes, self.starts + self.window - 1) != np.searchsorted(changes, self.starts)
        commonest = codes[self.starts].astype(np.int64)
        for at in np.flatnonzero(mixed):
            commonest[at] = np.bincount(codes[self.starts[at] :][: self.window] + 1).argmax() - 1
        return commonest

    @property
    def answers(self) -> pd.DataFrame:
        if not self.recordings.answers.shape[1]:
            raise InputError(
                f'{self.recordings.source} has no column "label" or "target". Name it with --label, '
                "or take labels from names with --label-from folder or file."
            )
        return self.recordings.answers

    def labels(self, known: Sequence[Label] = ()) -> tuple[Ints, tuple[Label, ...]]:
        """Returns each window's commonest label as an index (-1 for none), and the labels that it indexes."""
        if self.answers.shape[1] > 1:
            raise InputError("Several columns of labels need --task multilabel or --task regress.")
        codes, labels = encode_runs(self.answers.iloc[:, 0], known, self.recordings.from_files)
        return self.commonest(codes), labels


def cut(recordings: Recordings, window: int, hop: int, longest: int = MAX_WINDOW) -> Examples:
    """Cuts out every window that spans neither a gap nor two recordings, in the files' order."""
    check_window(window, hop, len(recordings.channels), longest)
    edges = recordings.stretches if window > 1 else np.array([0, len(recordings.values)])
    lengths = np.diff(edges)
    hints = []
    if window > 1 and recordings.irregular:
        hints.append("The times are irregular: resample them with --rate.")
    if lengths.max() < window:
        problem = (
            f"{recordings.source}: no recording is as long as the window of {window:,} samples. "
            f"The longest run without a gap in time has {lengths.max():,}."
        )
        raise InputError(" ".join([problem, *hints]))
    starts = np.concatenate([np.arange(a, a + n - window + 1, hop) for a, n in zip(edges, lengths, strict=False)])
    starts = starts[np.argsort(recordings.origins.in_file_order(starts + window - 1))]
    notes = list(recordings.notes)
    if short := (lengths < window).sum():
        notes.append(
            f"Skipped {short:,} of {len(lengths):,} recordings: shorter than the window of {window:,} samples."
        )
    return Examples(recordings, window=window, hop=hop, starts=starts, notes=notes + hints)


def cut_for(contract: Contract, recordings: Recordings) -> Examples:
    return cut(recordings, contract.window, contract.hop, longest=contract.window)


def with_named_classes(examples: Examples, model: Interface) -> Examples:
    """Replaces class indices in the data by the model's labels, as an int8 network's data often has only indices."""
    answers = examples.recordings.answers
    if model.contract.bits != 8 or model.task is not Task.CLASSIFY or answers.shape[1] != 1:
        return examples
    names = {identity(index): label for index, label in enumerate(model.labels)}
    found = {cell: identity(cell) for cell in answers.iloc[:, 0].dropna().unique()}
    if not all(isinstance(label, str) and identity(label) not in names for label in model.labels):
        return examples
    if not found or not set(found.values()) <= names.keys():
        return examples
    named = answers.iloc[:, 0].map({cell: names[key] for cell, key in found.items()}).to_frame()
    return replace(examples, recordings=replace(examples.recordings, answers=named))


def columns_for(contract: Contract, asked: list[str]) -> list[str]:
    """Returns the columns that hold a model's channels. They have the channels' names, unless the user names others."""
    if not asked or set(map(folded, asked)) == set(map(folded, contract.names)):
        return contract.names
    if len(asked) != len(contract.names):
        raise InputError(f"--channels names a column for each of the model's channels: {', '.join(contract.names)}.")
    return asked


def reading_for(model: Interface, reading: Reading) -> Reading:
    """Adds to the user's options what the model knows: its channels, states, rate and labels, and how it was read."""
    facts, contract = model.facts, model.contract
    labels = [*model.labels, *trained_normal(facts), *facts.get("anomalies", ())] if model.chooses else []
    kept = Schema.described(facts.get("schema", {}), "The model's schema")
    columns = columns_for(contract, listed(reading.channels))
    return replace(
        reading.over(Schema(hold=contract.hold_seconds or kept.hold)),
        channels=columns,
        kept=kept,
        rate=contract.rate_hz if contract.hold_seconds else reading.rate or kept.rate,
        least_rate=None if reading.rate else facts.get("least_rate", kept.rate),
        known_window=contract.window,
        known_states={folded(name): channel.states for name, channel in zip(columns, contract.channels, strict=True)},
        known_rate=contract.rate_hz,
        known_tensor=contract if contract.bits == 8 else None,
        known_labels=reading.known_labels or labels,  # what the user names comes first
        missing_value=[*reading.missing_codes, *model.missing_codes],
    )


def check_units(recordings: Recordings, contract: Contract) -> None:
    for wanted, found in zip(contract.channels, recordings.channels, strict=True):
        if not units_agree(found.unit, wanted.unit):
            raise InputError(
                f'{recordings.source} has "{wanted.name}" in {found.unit}, but the model takes {wanted.unit}.'
            )


def filling_windows(model: Interface, recordings: Recordings) -> Recordings:
    """Pads each short take to a window for a model of events, and places each clip in one for a model of clips."""
    if model.facts.get("clips"):
        return placed(recordings, model.contract.window)
    if model.facts.get("placed_by_end"):
        return placed_by_end(recordings, model.contract.window)
    return padded(recordings, model.contract.window) if model.events else recordings


def parted_in_whole_seconds(recordings: Recordings, rate: float) -> Recordings:
    """Parts recordings where whole seconds have too few rows for the rate, or too many, as a gateway does."""
    if not recordings.timing or not (parted := recordings.timing.after_unfilled_seconds(1 / rate)).any():
        return recordings
    return recordings.of_rows(np.arange(len(parted)), recordings.values, parted=parted)


def check_untimed(model: Interface, source: str) -> None:
    """Takes a file with no time to be at the model's rate, unless the training data had to be brought to that rate."""
    rate = model.contract.rate_hz
    if "least_rate" in model.facts or model.contract.hold_seconds:
        raise InputError(
            f"{source} has no time, so it cannot be resampled to {rate:g} Hz as the model's training data was. "
            f"Give it a column of times or, if it is at that rate already, pass --rate {rate:g}."
        )
    log.warning("%s has no time, so it is taken to be at the model's %g Hz.", source, rate)


def examples_for(
    model: Interface, data: Source, y: ArrayLike | None = None, reading: Reading | None = None, pads: bool = True
) -> Examples:
    """Returns the data as the model takes it: its channels, in its units, at its rate. `pads` fills short windows."""
    contract = model.contract
    known_pattern = model.facts.get("label_pattern")
    asked = reading or Reading()
    reading = reading_for(model, asked)
    recordings = read_recordings(data, y, reading, known_pattern)
    check_units(recordings, contract)
    if reading.channels != contract.names:
        renamed = [
            replace(channel, name=name) for channel, name in zip(recordings.channels, contract.names, strict=True)
        ]
        recordings = replace(recordings, channels=renamed)
    is_series = contract.window > 1 or bool(model.layout.states)
    if contract.gap_seconds and (recordings.gap_seconds or 0) < COARSER_CLOCK * contract.gap_seconds:
        recordings = replace(recordings, gap_seconds=contract.gap_seconds)
    elif is_series and contract.rate_hz and (contract.gap_seconds or 1) < 1:
        recordings = parted_in_whole_seconds(recordings, contract.rate_hz)
    if is_series:
        recordings.check_rate(contract.rate_hz, "the model's rate")
        tells_rate = asked.rate or recordings.origins.are_sound or (recordings.timing and recordings.rate_hz)
        if contract.rate_hz and not tells_rate and paths_in(data):
            check_untimed(model, recordings.source)
    if pads:
        recordings = filling_windows(model, recordings)
    elif model.events and np.diff(recordings.stretches).max() < contract.window:
        raise InputError(
            f"{recordings.source} has only takes that are shorter than the window of {contract.window:,} samples. "
            "Score them with `evaluate`, or make a stream of them with `simulate --rest 2 -o stream.csv`."
        )
    elif model.events and np.diff(recordings.stretches).max() < SHORT_WINDOWS * contract.window:
        log.warning(
            "As on a device, the first answer takes a whole window, so an event near either end of these short "
            "recordings may be missed. `evaluate` plays takes with rest around them."
        )
    elif model.events and model.events.cutoff is not None:
        deaf = model.events.pause * contract.hop
        if np.diff(recordings.stretches).min() < 2 * deaf:
            log.warning(
                "As on a device, no event comes in the first %.1f s, which is much of a short recording. "
                "`evaluate` plays takes with rest around them.",
                deaf / (contract.rate_hz or 1),
            )
    return with_named_classes(cut_for(contract, recordings), model)
