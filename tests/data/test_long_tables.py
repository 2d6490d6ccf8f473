"""A long table waits in a temporary file and is parsed in chunks, which must not show."""

import pytest
from numpy.testing import assert_array_equal

from edge_ml.data.readers import delimited, forms

ROWS = 5_000
COLUMNS = 256
"""The wider a table is, the fewer rows pandas takes at a time: here 2,048."""


@pytest.mark.parametrize("late_cell", ["7", "7.5", "", "n/a", "7 V"])
@pytest.mark.parametrize("long_rows", [0, 2 * ROWS])
def test_chunks_give_what_one_piece_gives(read, monkeypatch, late_cell, long_rows):
    cells = [str(row % 9) for row in range(ROWS)]
    cells[-30] = late_cell
    rows = [f"r{row // 40},{row / 50},{cell},{row % 7 / 4},{'ab'[2 * row // ROWS]}" for row, cell in enumerate(cells)]
    header, *rows = (line + "," * (COLUMNS - 5) for line in ["recording,t,x,y,label", *rows])
    content = "\r\n".join([header, *rows[:30], "# a remark", *rows[30:], ""])
    whole = read(content, missing="drop")
    monkeypatch.setattr(delimited, "SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(delimited, "LONG_TABLE_ROWS", long_rows)
    monkeypatch.setattr(delimited, "CHUNK_ROWS", ROWS // 3)
    monkeypatch.setattr(forms, "MOST_BYTES_IN_MEMORY", 1)
    chunked = read(content, missing="drop")
    assert_array_equal(chunked.values, whole.values)
    assert chunked.about.equals(whole.about)
    assert chunked.answers.equals(whole.answers)
    assert (chunked.channels, chunked.notes) == (whole.channels, whole.notes)
