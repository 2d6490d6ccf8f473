"""Rows without a time: takes with no marks, endless signals, and plain tables."""

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter1d

import edge_ml
from edge_ml.data import read_recordings
from edge_ml.training.usual_window import usual_framing


def motion(random, rows):
    return gaussian_filter1d(random.normal(size=(rows, 3)), 4, axis=0)


def takes(random, count, rows):
    return np.concatenate([motion(random, rows) for _ in range(count)])


def framing_of(folder, **files):
    for name, values in files.items():
        pd.DataFrame(values, columns=["ax", "ay", "az"]).to_csv(folder / f"{name}.csv", index=False)
    return usual_framing(read_recordings(folder))


@pytest.mark.parametrize("rows", [30, 119, 140, 500])
def test_equal_takes_with_no_line_between_them_are_a_window_each(tmp_path, rows):
    random = np.random.default_rng(rows)
    framing = framing_of(tmp_path, flex=takes(random, 10, rows), punch=takes(random, 7, rows))
    assert (framing.window, framing.hop) == (rows, rows)


def test_takes_are_found_where_a_label_column_changes_after_each(tmp_path):
    table = pd.DataFrame(takes(np.random.default_rng(0), 20, 119), columns=["ax", "ay", "az"])
    table["label"] = np.repeat(["flex", "punch"] * 10, 119)
    table.to_csv(tmp_path / "all.csv", index=False)
    assert usual_framing(read_recordings(tmp_path)).window == 119


def test_a_smooth_signal_without_takes_has_its_windows_searched(tmp_path):
    random = np.random.default_rng(0)
    assert framing_of(tmp_path, calm=motion(random, 3000), shake=motion(random, 3000)) == (64, 32, True)


def test_values_that_are_held_for_some_rows_are_no_takes(tmp_path):
    held = np.repeat(motion(np.random.default_rng(0), 1000), 4, axis=0)
    assert framing_of(tmp_path, calm=held, shake=held[::-1]).searched


def test_slow_drift_and_unrelated_rows_stay_single_rows(tmp_path):
    random = np.random.default_rng(0)
    drift = np.linspace(0, 5, 2000)[:, None] + random.normal(0, 0.01, (2000, 3))
    assert framing_of(tmp_path, cold=drift, warm=drift + 9).window == 1
    unrelated = random.normal(size=(2000, 3))
    assert framing_of(tmp_path, cold=unrelated, warm=unrelated + 9).window == 1


def test_a_table_from_python_stays_single_rows():
    values = takes(np.random.default_rng(0), 20, 100)
    assert usual_framing(read_recordings(values, np.repeat([0, 1], 1000))).window == 1


def test_gestures_that_differ_only_in_their_course_are_told_apart(tmp_path):
    random = np.random.default_rng(0)
    ramp = np.linspace(-1, 1, 100)[:, None]
    for part, count in [("first", 20), ("second", 3)]:
        (tmp_path / part).mkdir()
        for name, shape in [("up", ramp), ("down", -ramp)]:
            values = np.tile(shape, (count, 1)) + takes(random, count, 100)
            pd.DataFrame(values, columns=["ax", "ay", "az"]).to_csv(tmp_path / part / f"{name}.csv", index=False)
    model = edge_ml.train(tmp_path / "first", model="logistic", features="parts")
    scores = edge_ml.evaluate(model, tmp_path / "second")
    assert (scores["examples"], scores["accuracy"]) == (6, 1.0)
