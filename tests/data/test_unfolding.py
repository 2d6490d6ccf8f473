"""Small files that stand for large tables. The limits are lowered, so that a reader that ignores them does no harm."""

import io
import zipfile

import cbor2
import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from openpyxl.styles import PatternFill
from pyarrow import parquet

from edge_ml import InputError
from tests.support.memory import peak_bytes

VALUES = np.arange(1000.0) % 7
TEXT_ENCODINGS = {
    "dictionary": {},
    "delta": {"use_dictionary": False, "column_encoding": {"note": "DELTA_BYTE_ARRAY"}},
}


def saved(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


def parquet_of(columns, **options):
    return saved(lambda to: parquet.write_table(pa.table(columns), to, **options))


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary(), pa.binary(2000)], ids=str)
@pytest.mark.parametrize("encoding", TEXT_ENCODINGS)
def test_parquet_is_measured_with_each_repeated_text_written_out(read, monkeypatch, encoding, kind):
    content = parquet_of({"x": VALUES, "note": pa.array([b"a" * 2000] * 1000, kind)}, **TEXT_ENCODINGS[encoding])
    assert_array_equal(read(content, name="a.parquet").values[:, 0], VALUES)
    monkeypatch.setattr("edge_ml.data.readers.parquet.MAX_FILE_BYTES", 10**6)
    with pytest.raises(InputError, match=r"a\.parquet holds over [\d,]+ bytes"):
        read(content, name="a.parquet")


@pytest.mark.parametrize("cell", [[1, 2, 3], {"y": 1.5}])
def test_a_nested_column_of_parquet_is_refused_or_left_out(read, cell):
    content = parquet_of({"x": VALUES, "nested": [cell] * 1000})
    with pytest.raises(InputError, match='"nested" holds lists or records'):
        read(content, name="a.parquet")
    assert_array_equal(read(content, name="a.parquet", channels="x").values[:, 0], VALUES)


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_an_array_with_a_false_shape_is_refused_by_cause(read, name):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**13, 3)}
    content = saved(lambda to: np.lib.format.write_array_header_1_0(to, header)) + bytes(240)
    if name == "a.npz":
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr("x.npy", content)
        content = buffer.getvalue()
    with pytest.raises(InputError, match=r"the shape \(10000000000000, 3\) takes [\d,]+ bytes, but it holds 240"):
        read(content, name=name)


def test_a_packed_array_past_the_limit_is_refused_before_it_is_unpacked(read, monkeypatch):
    content = saved(lambda to: np.savez_compressed(to, x=np.zeros((10**6, 2), np.int8)))
    monkeypatch.setattr("edge_ml.data.readers.binary.MAX_VALUES", 10**6)

    def refuse():
        with pytest.raises(InputError, match=r"holds over [\d,]+ values"):
            read(content, name="a.npz")

    assert peak_bytes(refuse) < 2 * 10**6


def test_an_array_has_no_more_columns_than_a_table(read):
    with pytest.raises(InputError, match=r"9,000 columns.*--rows-are-windows"):
        read(saved(lambda to: np.save(to, np.zeros((2, 9000), np.int8))), name="a.npy")


def test_the_rows_of_an_example_share_the_text_of_its_label(read):
    def peak(length):
        content = saved(lambda to: np.savez(to, x=np.zeros((2, 5000, 1)), y=["a" * length, "b" * length]))
        return peak_bytes(lambda: read(content, name="a.npz"))

    assert peak(500) < 1.5 * peak(1)


def test_formatted_empty_cells_are_no_part_of_a_sheet(read):
    book = openpyxl.Workbook()
    for row in [("t", "x"), *((at / 10, value) for at, value in enumerate(VALUES[:300]))]:
        book.active.append(row)
    for cell in ("XFD1048576", "XFD3", "F250"):
        book.active[cell].fill = PatternFill("solid", fgColor="FFFF00")
    recordings = read(saved(book.save), name="a.xlsx")
    assert_array_equal(recordings.values, VALUES[:300, None])
    assert (recordings.rate_hz, recordings.notes) == (10, [])


def test_a_wide_table_of_empty_lines_is_refused(read, monkeypatch):
    row = ",".join("1" * 100) + "\n"
    monkeypatch.setattr("edge_ml.data.readers.columns.MAX_UNFILLED_CELLS", 10**5)
    with pytest.raises(InputError, match="100 columns, but most are empty or short"):
        read(row * 10 + "\n" * 10_000 + row)


def test_cbor_that_repeats_by_reference_is_refused(read):
    row = {f"x{at}": 1 for at in range(100)}
    with pytest.raises(InputError, match="repeats its values by reference"):
        read(cbor2.dumps([row] * 100, value_sharing=True), name="a.cbor")
