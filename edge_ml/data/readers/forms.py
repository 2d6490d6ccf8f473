"""Which reader takes which file. Each returns named columns, indexed by line or row number."""

import pandas as pd

from edge_ml.data.options import Reading
from edge_ml.data.readers import binary
from edge_ml.data.readers.delimited import read_delimited
from edge_ml.data.readers.files import File
from edge_ml.data.readers.json_text import JSON, read_json
from edge_ml.data.readers.text import read_text

TEXT_FORMS = (".csv", ".tsv", ".txt", ".log", ".dat", ".json", ".jsonl", ".ndjson")
"""These are told apart by what they hold. So is a file of any other ending that the user names."""
BINARY_FORMS = {
    ".npy": binary.read_npy,
    ".wav": binary.read_wav,
    ".parquet": binary.read_parquet,
    ".cbor": binary.read_cbor,
}


def read_frame(file: File, reading: Reading) -> pd.DataFrame:
    if file.form in BINARY_FORMS:
        return BINARY_FORMS[file.form](file)
    text = read_text(file)
    if JSON.match(text):
        return read_json(file, text)
    return read_delimited(file, text, reading)
