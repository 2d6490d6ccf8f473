"""Reads WAV files."""

import io
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.io import wavfile

from edge_ml.data.options import MAX_VALUES, Reading
from edge_ml.data.readers.binary import as_channels
from edge_ml.data.readers.columns import FLOAT32_LIMIT
from edge_ml.data.readers.containers import explaining
from edge_ml.data.readers.files import File, NoSamplesError, too_many_values
from edge_ml.data.readers.table import Table
from edge_ml.data.readers.wav_header import repaired
from edge_ml.model.names import folded, listed

FULL_SCALE = 2**15
"""Sound of any depth is read on the scale of 16-bit samples, which is what a microphone's driver gives."""


class WavContents(NamedTuple):
    values: NDArray[np.float32]
    """The shape is samples × channels."""
    rate: int
    repairs: list[str]
    """These notes say what was wrong with the header."""

    def as_frame(self) -> pd.DataFrame:
        return as_channels(self.values).assign(**{"t [s]": np.arange(len(self.values)) / self.rate})

    def as_table(self, source: str, reading: Reading) -> Table | None:
        """Returns a table with no times, or None if a sample is missing or the options do more than pick channels."""
        columns = {f"ch{at + 1}": cells for at, cells in enumerate(self.values.T)}
        asked = [folded(name) for name in listed(reading.channels)] or list(columns)
        gives_roles = reading.label or reading.time or reading.subject or reading.state_columns
        changes_samples = reading.rows_are_windows or reading.missing_codes or reading.rate not in (None, self.rate)
        is_whole = -FLOAT32_LIMIT < self.values.min() <= self.values.max() < FLOAT32_LIMIT
        if gives_roles or changes_samples or not is_whole or not columns.keys() >= set(asked):
            return None
        channels = {name: columns[name] for name in asked}
        return Table(source, channels, units={}, texts={}, answers={}, about={}, notes=[], held=False, rate=self.rate)


def read_wav(file: File) -> WavContents:
    if not (content := file.read()):
        raise NoSamplesError(f"{file.source} is empty.")
    content, repairs = repaired(file.source, content)
    with explaining(file), warnings.catch_warnings(action="ignore"):  # about the chunks that it skips
        rate, samples = wavfile.read(io.BytesIO(content))
    del content
    if not len(samples):
        raise NoSamplesError(f"{file.source} is empty.")
    if samples.size > MAX_VALUES:
        raise too_many_values(file.source)
    values = samples.astype(np.float32).reshape(len(samples), -1)
    if samples.dtype.kind == "u":  # 8-bit sound has its silence at 128
        values -= 128
    full_scale = 1 if samples.dtype.kind == "f" else 2 ** (8 * samples.dtype.itemsize - 1)
    values *= np.float32(FULL_SCALE / full_scale)
    return WavContents(values, rate, repairs)
