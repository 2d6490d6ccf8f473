"""Reads sound files through libsndfile."""

import io
import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.options import MAX_VALUES, Reading
from edge_ml.data.readers.binary import as_channels
from edge_ml.data.readers.columns import FLOAT32_LIMIT, nameless
from edge_ml.data.readers.files import File, NoSamplesError, too_many_values
from edge_ml.data.readers.table import Table
from edge_ml.data.readers.wav_header import repaired
from edge_ml.errors import InputError
from edge_ml.model.names import folded, listed

FULL_SCALE = 2**15
"""Sound of any depth is read on the scale of 16-bit samples, which is what a microphone's driver gives."""
UNKNOWN_LENGTH = 2**63 - 1
END_TAG_BYTES = 128
LEAST_DECODED = 0.9
"""libsndfile estimates the length of an MP3 that states none, and stops there. It must pass this share of the bytes."""


class SoundContents(NamedTuple):
    values: NDArray[np.int16 | np.float32]
    """The shape is samples × channels. Sound of 16 bits stays so until the files are joined, in half the memory."""
    rate: int
    repairs: list[str]
    """These notes say what was wrong with the header."""

    def as_frame(self) -> pd.DataFrame:
        return as_channels(self.values.astype(np.float32)).assign(**{"t [s]": np.arange(len(self.values)) / self.rate})

    def as_table(self, source: str, reading: Reading) -> Table | None:
        """Returns a table with no times, or None if a sample is missing or the options do more than pick channels."""
        columns = dict(zip(nameless(self.values.shape[1]), self.values.T, strict=True))
        asked = [folded(name) for name in listed(reading.channels)] or list(columns)
        gives_roles = reading.label or reading.time or reading.subject or reading.state_columns
        changes_samples = reading.rows_are_windows or reading.missing_codes or reading.rate not in (None, self.rate)
        is_whole = -FLOAT32_LIMIT < self.values.min() <= self.values.max() < FLOAT32_LIMIT
        if gives_roles or changes_samples or not is_whole or not columns.keys() >= set(asked):
            return None
        channels = {name: columns[name] for name in asked}
        return Table(source, channels, units={}, texts={}, answers={}, about={}, notes=[], held=False, rate=self.rate)


def unread_sound(file: File) -> InputError:
    return InputError(
        f"{file.source} is sound in a form that is not read. Save it as WAV, FLAC, Ogg or MP3, "
        f"as with: ffmpeg -i {shlex.quote(file.path.name)} {shlex.quote(file.path.stem + '.wav')}"
    )


def read_sound(file: File) -> SoundContents:
    import soundfile

    if not (content := file.read()):
        raise NoSamplesError(f"{file.source} is empty.")
    content, repairs = repaired(file.source, content)
    stream = io.BytesIO(content)
    try:
        with soundfile.SoundFile(stream) as sound:
            if sound.frames == UNKNOWN_LENGTH:
                raise InputError(f"{file.source} was never finished, and states no length. Save it again in an editor.")
            if sound.frames * sound.channels > MAX_VALUES:
                raise too_many_values(file.source)
            values = sound.read(sound.frames, "int16" if sound.subtype == "PCM_16" else "float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise InputError(f"{file.source} is damaged, or no {file.form} file: {error.error_string}") from None
    if not len(values):
        raise NoSamplesError(f"{file.source} is empty.")
    if sound.format == "MP3" and stream.tell() + END_TAG_BYTES < LEAST_DECODED * len(content):
        raise InputError(f"{file.source} holds more sound than its start states. Save it again in an editor.")
    if values.dtype == np.float32:
        values *= np.float32(FULL_SCALE)
    return SoundContents(values, sound.samplerate, repairs)
