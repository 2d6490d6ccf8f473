"""A fast signal's duplicate and stray rows are put right, and rows that only look like them are not."""

import numpy as np
import pandas as pd
import pytest

from edge_ml.data import read_recordings


def read(ms, x):
    return read_recordings(pd.DataFrame({"millis": ms, "x": np.sin(x)}))


def test_duplicates_and_stray_rows_are_put_right_with_a_note():
    rows = np.r_[0:10, 9, 10:20, 23, 20:23, 24:40, 41:45, 40, 45:60, 50:53, 60:99]
    recordings = read(20 * rows, rows)
    assert recordings.values[:, 0].tolist() == np.float32(np.sin(np.arange(99))).tolist()
    assert len(recordings.stretches) == 2
    assert "Dropped 4 rows" in recordings.notes[-2] and "Put 9 rows" in recordings.notes[-1]


@pytest.mark.parametrize(
    ("ms", "x"),
    [
        pytest.param(20 * np.r_[0:50, 45:95] + np.repeat([0, 7], 50), np.arange(100), id="a clock that was set back"),
        pytest.param(20 * np.r_[0:100, 0:100], np.ones(200), id="a reboot at rest"),
        pytest.param(np.arange(100) // 5 * 100, np.ones(100), id="a coarse clock at rest"),
        pytest.param(60_000 * np.r_[0:50, 49:99], np.r_[0:50, 49:99], id="rows that are examples"),
    ],
)
def test_other_rows_stay_as_they_are(ms, x):
    assert read(ms, x).values[:, 0].tolist() == np.float32(np.sin(x)).tolist()
