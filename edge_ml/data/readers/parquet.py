"""Reads Parquet files. A few bytes of one can stand for gigabytes, so it is measured before it is read."""

import io
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import pandas as pd

from edge_ml.data.options import MAX_VALUES, Reading
from edge_ml.data.readers.binary import numbered_rows, with_timed_index
from edge_ml.data.readers.containers import explaining
from edge_ml.data.readers.files import MAX_FILE_BYTES, File, too_large, too_many_values
from edge_ml.errors import InputError
from edge_ml.model.names import folded, listed

DICTIONARIES = {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}
ROWS_OF_TEXT_AT_ONCE = 64
"""Delta-encoded text has to be decoded to be measured, which is done this many rows at a time."""


def flat_columns(file: File, schema: Any, reading: Reading) -> list[str]:
    """Names the plain columns. One of lists or records is refused, unless --channels leaves it out."""
    asked = set(map(folded, listed(reading.channels)))
    for column in schema:
        if column.type.num_fields and (not asked or folded(column.name) in asked):
            raise InputError(
                f'{file.source}: "{column.name}" holds lists or records. '
                "Give each sample a row and each channel a column, or leave it out with --channels."
            )
    return [column.name for column in schema if not column.type.num_fields]


def unfolded_sizes(content: bytes, stored: Any, names: list[str]) -> Iterator[int]:
    """Yields, piece by piece, the bytes that these columns take once each repeated text is written out."""
    from pyarrow import compute, parquet

    about = stored.metadata
    columns = {at: stored.schema.column(at) for at in range(about.num_columns)}
    columns = {at: column for at, column in columns.items() if column.path in names}
    texts = [column.path for column in columns.values() if column.physical_type == "BYTE_ARRAY"]
    coded = parquet.ParquetFile(io.BytesIO(content), metadata=about, read_dictionary=texts)
    for group in range(about.num_row_groups):
        for at, column in columns.items():
            chunk = about.row_group(group).column(at)
            yield max(chunk.total_uncompressed_size, chunk.num_values * column.length)
            if column.path in texts and {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"} & set(chunk.encodings):
                yield from (rows.nbytes for rows in stored.iter_batches(ROWS_OF_TEXT_AT_ONCE, [group], [column.path]))
            elif column.path in texts and DICTIONARIES & set(chunk.encodings):
                for cells in coded.read_row_group(group, [column.path])[0].chunks:
                    yield compute.sum(compute.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0


def read_parquet(file: File, reading: Reading) -> pd.DataFrame:
    from pyarrow import parquet

    with explaining(file):
        stored = parquet.ParquetFile(io.BytesIO(content := file.read()))
        names = flat_columns(file, stored.schema_arrow, reading)
        if stored.metadata.num_rows * len(names) > MAX_VALUES:
            raise too_many_values(file.source)
        if any(size > MAX_FILE_BYTES for size in accumulate(unfolded_sizes(content, stored, names))):
            raise too_large(file.source)
        frame = stored.read(names).to_pandas()
    return numbered_rows(frame.reset_index() if frame.index.name else with_timed_index(frame))
