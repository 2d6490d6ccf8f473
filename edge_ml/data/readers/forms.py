"""Chooses the reader for each file. Each reader returns named columns, indexed by line or row number."""

from dataclasses import replace
from tempfile import SpooledTemporaryFile

import pandas as pd

from edge_ml.data.options import Reading
from edge_ml.data.readers import binary, serial
from edge_ml.data.readers.delimited import find_table, read_delimited
from edge_ml.data.readers.files import File
from edge_ml.data.readers.json_text import JSON, read_json
from edge_ml.data.readers.matlab import read_mat
from edge_ml.data.readers.named_values import is_named, read_named
from edge_ml.data.readers.numbers import with_numbers
from edge_ml.data.readers.parquet import read_parquet
from edge_ml.data.readers.text import head_of, read_text

TEXT_FORMS = (".csv", ".tsv", ".txt", ".log", ".dat", ".json", ".jsonl", ".ndjson")
"""Files with these endings are told apart by their content, as is one of any other ending that the user names."""
BINARY_FORMS = {
    ".npy": binary.read_npy,
    ".npz": binary.read_npz,
    ".parquet": read_parquet,
    ".cbor": binary.read_cbor,
    ".mat": read_mat,
}
MOST_BYTES_IN_MEMORY = 2**25
"""The rows of a larger table wait in a temporary file while they are parsed."""


def from_text(file: File, reading: Reading) -> pd.DataFrame:
    """Takes off a serial monitor's stamps, reads what is left by its form, and notes the lines that were skipped."""
    text = read_text(file)
    head = head_of(text)
    stamps: serial.Stamps = []
    if pattern := serial.stamp_pattern(head):
        text, stamps = serial.split_stamps(text, pattern)
        head = head_of(text)
    is_capture = bool(stamps) or file.form in serial.CAPTURE_FORMS
    skipped = serial.Skipped()
    if JSON.match(text):
        frame = read_json(file, text)
    elif is_named(head, is_capture):
        frame = read_named(file.source, text, reading, skipped)
        frame = with_numbers(file.source, frame, replace(reading, decimal="."), is_settled=lambda: True)
    else:
        with SpooledTemporaryFile(MOST_BYTES_IN_MEMORY) as rows:
            table = find_table(file, serial.without_row_marks(text, head), reading, skipped, is_capture, rows)
            del text  # it is about as large as the columns will be
            frame = read_delimited(file, table, reading)
    if stamps:
        frame = serial.with_stamps(frame, stamps, skipped)
    if skipped.lines:
        frame.attrs["notes"] = skipped.notes
    return frame


def read_frame(file: File, reading: Reading) -> pd.DataFrame:
    return BINARY_FORMS.get(file.form, from_text)(file, reading)
