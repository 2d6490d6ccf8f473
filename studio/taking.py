"""Writes a take to a new file as its samples come, so that the end of the process loses none that have come."""

import csv
import os
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from edge_ml.files import as_text
from gateway.recorder.digits import shortened
from studio.labels import Take
from studio.project import Project

MOST_VALUES = 2**25
"""A take ends by itself at this size, which keeps its file well within what the readers take."""
GAP_ROWS = 100
"""After a reset of the source, time jumps by this many samples, so that no window spans the place."""


class Taking:
    """The take is in the table from its first sample on. It has no file until then."""

    def __init__(
        self, project: Project, channels: Sequence[str], rate: float, label: str, subject: str, seconds: float | None
    ) -> None:
        self.project, self.channels, self.rate = project, tuple(channels), rate
        self.label, self.subject = label, subject
        self.length = min(max(2, round(seconds * rate)) if seconds else MOST_VALUES, MOST_VALUES // len(channels))
        self.rows = 0
        self.skipped = 0
        self.name = ""
        self.size = 0
        """So many bytes hold the header and whole rows."""

    def write(self, values: NDArray[np.float32], is_new: bool = False) -> None:
        values = values[: self.length - self.rows]
        if not len(values):
            return
        is_first = not self.name
        if is_first:
            self.name, self.file = self.project.new_file()
            csv.writer(self.file, lineterminator="\n").writerow(["t [s]", *map(as_text, self.channels)])
        elif is_new:
            self.skipped += GAP_ROWS
        times = (self.rows + self.skipped + np.arange(len(values))) / self.rate
        rows = np.column_stack([times.round(7), shortened(values)]).tolist()
        self.append("".join(",".join(map(str, row)) + "\n" for row in rows))
        self.rows += len(values)
        if is_first:
            self.project.mark([Take(self.name, label=self.label, subject=self.subject)])

    def append(self, text: str) -> None:
        """Writes all of the text or none, since a full disk may cut a row in the middle of a number."""
        try:
            self.file.write(text)
            self.file.flush()
        except OSError:
            with suppress(OSError):
                self.file.close()
            os.truncate(self.file.name, self.size)
            raise
        self.size = self.file.tell()

    def finish(self) -> None:
        if self.rows:
            self.file.close()
            self.project.add(self.name)
