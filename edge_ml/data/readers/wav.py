"""WAV files."""

import io
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.io import wavfile

from edge_ml.data.options import MAX_VALUES
from edge_ml.data.readers.binary import as_channels
from edge_ml.data.readers.containers import explaining
from edge_ml.data.readers.files import File, NoSamplesError, too_many_values
from edge_ml.data.readers.wav_header import repaired

FULL_SCALE = 2**15
"""Sound of any depth is read on the scale of 16-bit samples, which is what a microphone's driver gives."""


class Sound(NamedTuple):
    values: NDArray[np.float32]
    """Samples × channels."""
    rate: int
    repairs: list[str]
    """Notes on what was wrong with the header."""

    def as_frame(self) -> pd.DataFrame:
        return as_channels(self.values).assign(**{"t [s]": np.arange(len(self.values)) / self.rate})


def read_wav(file: File) -> Sound:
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
    return Sound(values, rate, repairs)
