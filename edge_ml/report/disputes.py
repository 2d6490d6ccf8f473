"""Draws each disputed take beside a typical take of both classes."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge_ml.data.clips import in_silence, places_in
from edge_ml.errors import InputError
from edge_ml.report.events import MOST_CHANNELS, MOST_LISTED
from edge_ml.report.figures import titled
from edge_ml.report.plots import Plot, from_zero, linear, number
from edge_ml.report.study import Study
from edge_ml.training.disputes import Dispute, Take, disputes_in

log = logging.getLogger(__name__)

MOST_DRAWN = 15
MOST_WINDOWS = 5
"""Of a long take, the middle is drawn, for the length of this many windows."""


class Drawn(NamedTuple):
    place: str
    plots: list[Plot]


class Row(NamedTuple):
    dispute: Dispute
    place: str
    drawn: list[Drawn]
    """These are the take, and the typical ones of its label and of the preferred one. Only the first rows have any."""


class Disputes(NamedTuple):
    total: int
    rows: list[Row]


def place_of(study: Study, take: Take) -> str:
    noun = "samples" if study.examples.recordings.are_sound_files else "lines"
    recording = f", recording {take.recording}" if take.recording else ""
    return f"{take.file}{recording}, {noun} {take.lines[0]:,} to {take.lines[1]:,}"


def plots_of(study: Study, takes: Sequence[Take], channels: Sequence[int]) -> list[list[Plot]]:
    """Returns each take's plots. They share their scales, so that the takes can be compared."""
    contract = study.model.contract
    if hearing := study.hearing:
        windows = (in_silence(take.values, places_in(take.values, contract.window)) for take in takes)
        return [[hearing.spectrogram(contract.quantize(window), channels[0])] for window in windows]
    most, rate = max(100, MOST_WINDOWS * contract.window), contract.rate_hz or 1
    excerpts = [take.values[max(0, len(take.values) - most) // 2 :][:most] for take in takes]
    time = from_zero("", max(map(len, excerpts)) / rate)._replace(marks=())
    plots: list[list[Plot]] = [[] for _ in takes]
    for at in channels[:MOST_CHANNELS]:
        scale = linear("", np.concatenate(excerpts)[:, at])._replace(marks=())
        for own, values in zip(plots, excerpts, strict=True):
            column = values[:, at]
            title = f"{titled(contract.channels[at])}: {number(column.min())} to {number(column.max())}"
            own.append(Plot(time, scale, title).line(np.arange(len(column)) / rate, column))
    return plots


def disputes(study: Study, channels: Sequence[int]) -> Disputes | None:
    """Returns None if the data has no takes to compare. A failed check costs a warning, and not the page."""
    try:
        found = disputes_in(study.model, study.examples.recordings) if study.truth else None
    except InputError as error:
        log.warning("The labels are not checked. %s", error)
        return None
    if found is None:
        return None
    rows = []
    for at, dispute in enumerate(found[:MOST_LISTED]):
        takes = dispute.take, dispute.typical_of_label, dispute.typical_of_preferred
        plots = plots_of(study, takes, channels) if at < MOST_DRAWN else []
        drawn = [Drawn(place_of(study, take), each) for take, each in zip(takes, plots, strict=False)]
        rows.append(Row(dispute, place_of(study, dispute.take), drawn))
    return Disputes(len(found), rows)
