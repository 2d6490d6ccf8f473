"""Chooses the reader for each file. Each reader returns named columns, indexed by line or row number."""

from dataclasses import replace
from io import BytesIO
from tempfile import TemporaryFile

import numpy as np
import pandas as pd

from edge_ml.data.options import SEPARATORS, Reading
from edge_ml.data.readers import binary, serial
from edge_ml.data.readers.delimited import parse
from edge_ml.data.readers.files import File
from edge_ml.data.readers.json_text import JSON, read_json
from edge_ml.data.readers.matlab import read_mat
from edge_ml.data.readers.named_values import filter_named, is_named
from edge_ml.data.readers.parquet import read_parquet
from edge_ml.data.readers.presets import OPENING_CHARACTERS, START_AND_RATE, without_wording
from edge_ml.data.readers.stray_lines import filter_table
from edge_ml.data.readers.text import head_of, read_text

TEXT_FORMS = (".csv", ".tsv", ".txt", ".log", ".dat", ".lab", ".ann", ".json", ".jsonl", ".ndjson")
"""Files with these endings are told apart by their content, as is one of any other ending that the user names."""
BINARY_FORMS = {
    ".npy": binary.read_npy,
    ".npz": binary.read_npz,
    ".parquet": read_parquet,
    ".cbor": binary.read_cbor,
    ".mat": read_mat,
}
SPELLINGS = {character: name for name, character in SEPARATORS.items()}
MOST_BYTES_IN_MEMORY = 2**25
"""The rows of a larger table wait in a temporary file while they are parsed."""


def from_text(file: File, reading: Reading) -> pd.DataFrame:
    """Takes off a serial monitor's stamps, filters what is left into a plain table, and parses that."""
    text = without_wording(read_text(file))
    if opening := START_AND_RATE.match(text[:OPENING_CHARACTERS]):
        text = "\n\n" + text[opening.end() :]
    head = head_of(text)
    stamps: serial.Stamps = []
    if pattern := serial.stamp_pattern(head):
        text, stamps = serial.split_stamps(text, pattern)
        head = head_of(text)
    skipped = serial.Skipped()
    with BytesIO() if len(text) < MOST_BYTES_IN_MEMORY else TemporaryFile() as rows:
        if JSON.match(text):
            frame = read_json(file.source, text, reading)
        elif is_named(head):
            table = filter_named(file.source, text, reading, skipped, rows)
            frame = parse(file.source, table, rows, replace(reading, decimal="."))
        else:
            table = filter_table(file.source, serial.without_row_marks(text, head), reading, skipped, rows)
            del text  # it is about as large as the columns will be
            frame = parse(file.source, table, rows, reading)
            frame.attrs["separator"] = SPELLINGS.get(table.separator, table.separator)
    if stamps:
        frame = serial.with_stamps(frame, stamps, skipped)
    if opening:
        frame["t [s]"] = float(opening["start"]) + np.arange(len(frame)) / float(opening["rate"])
    frame.attrs["notes"] = skipped.notes
    return frame


def read_frame(file: File, reading: Reading) -> pd.DataFrame:
    return BINARY_FORMS.get(file.form, from_text)(file, reading)
