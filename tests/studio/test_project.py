"""The folder as a project: what the studio writes is what `train` reads."""

import csv

import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_array_equal

import edge_ml
from edge_ml.data import Reading, read_recordings
from edge_ml.data.takes import padded, unpadded
from edge_ml.errors import InputError
from studio.coverage import missing, shares
from studio.decimation import envelope, spectrogram
from studio.disputes import disputed
from studio.labels import Take
from studio.project import Project
from studio.proposals import proposed
from studio.recordings import Recording
from studio.taking import Taking
from studio.training import Training, arguments


def write(path, rows=10, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    x = np.random.default_rng(0).normal(size=rows).round(3)
    pd.DataFrame({"t": np.arange(rows) / 100, "x": x, **columns}).to_csv(path, index=False)


def record(project, label, subject="", rows=10):
    taking = Taking(project, ["x"], 100, label, subject, None)
    taking.write(np.random.default_rng(1).normal(size=(rows, 1)).astype(np.float32))
    taking.finish()


def labels_for_train(folder):
    return [None if pd.isna(label) else label for label in read_recordings(folder).answers["label"]]


def test_train_reads_a_take_sample_for_sample_with_its_label_subject_and_gap(tmp_path):
    values = np.random.default_rng(0).normal(size=(60, 2)).astype(np.float32)
    taking = Taking(Project(tmp_path), ["ax", "ay"], 119, "wave", "ann", seconds=50 / 119)
    taking.write(values[:20])
    taking.write(values[20:], is_new=True)
    taking.finish()
    found = read_recordings(tmp_path)
    assert_array_equal(found.values, values[:50])
    assert found.stretches.tolist() == [0, 20, 50]
    assert (set(found.answers["label"]), set(found.about["subject"])) == ({"wave"}, {"ann"})
    assert found.rate_hz == pytest.approx(119, rel=1e-3)


@pytest.mark.parametrize("name", ["long.csv", "long.wav"])
def test_train_reads_marks_row_for_row(tmp_path, name):
    if name.endswith(".wav"):
        soundfile.write(tmp_path / name, np.arange(10, dtype=np.int16), 8000)
    else:
        write(tmp_path / name)
    project = Project(tmp_path)
    project.mark([Take(name, 1, 9, "a")])
    project.mark([Take(name, 3, 5, "b"), Take(name, 6, 7, "a", excluded=True)])
    assert labels_for_train(tmp_path) == [None, "a", "a", "b", "b", "a", "a", "a", None]
    assert Project(tmp_path).takes == project.takes


@pytest.mark.parametrize(("name", "label"), [("timed.csv", "a"), ("untimed.csv", "0"), ("long.wav", "None")])
def test_an_excluded_take_leaves_a_gap_and_the_rest_keeps_its_lines(tmp_path, name, label):
    x = np.random.default_rng(0).integers(-900, 900, 40, dtype=np.int16)
    for path in (tmp_path / name, tmp_path / f"whole-{name}"):
        if name.endswith(".wav"):
            soundfile.write(path, x, 8000)
        elif name == "timed.csv":
            write(path, 40, x=x)
        else:
            pd.DataFrame({"x": x}).to_csv(path, index=False)
    project = Project(tmp_path)
    ranges = [(name, 0, 2), (name, 10, 11), (name, 20, 30), (f"whole-{name}", 0, 40)]
    project.mark([Take(name, 5, 15, "b"), *(Take(*each, label, excluded=True) for each in ranges)])
    found = read_recordings(tmp_path)
    rows = np.r_[2:10, 11:20, 30:40]
    assert_array_equal(found.values[:, 0], x[rows])
    assert (found.stretches.tolist(), found.count) == ([0, 8, 17, 27], 1)
    assert_array_equal(found.about["line"], rows + (1 if name.endswith(".wav") else 2))
    assert_array_equal(found.answers["label"] == "b", (rows >= 5) & (rows < 15))
    assert_array_equal(unpadded(padded(found, 16)).about["line"], found.about["line"])


def test_an_exclusion_holds_beside_a_column_of_targets_and_a_missing_value(tmp_path):
    write(tmp_path / "a.csv", 40, x=[np.nan, *np.sin(np.arange(39))], load=np.arange(40) % 7)
    Project(tmp_path).mark([Take("a.csv", 10, 11, "a", excluded=True)])
    found = read_recordings(tmp_path, reading=Reading(label="load", missing="drop"))
    assert found.stretches.tolist() == [0, 9, 38]


def test_a_folder_that_is_all_excluded_says_so(tmp_path):
    project = Project(tmp_path)
    record(project, "a")
    project.mark([project.takes[0]._replace(excluded=True)])
    with pytest.raises(InputError, match="is excluded by the table"):
        read_recordings(tmp_path)


def test_labels_from_folders_outlast_the_first_edit(tmp_path):
    for name in ("idle/1.csv", "idle/2.csv", "run/1.csv", "run/2.csv"):
        write(tmp_path / name, 4)
    project = Project(tmp_path)
    assert not (tmp_path / "labels.csv").exists()
    project.mark([project.takes[0]._replace(label="run"), project.takes[3]._replace(excluded=True)])
    assert labels_for_train(tmp_path) == ["run"] * 4 + ["idle"] * 4 + ["run"] * 4


def test_every_edit_is_undone_and_no_recording_changes(tmp_path):
    project = Project(tmp_path)
    record(project, "a")
    record(project, "b")
    files = {path: path.read_bytes() for path in tmp_path.glob("recordings/*")}
    first, second = project.takes
    tables = []
    for edit in (first._replace(label="b"), second._replace(excluded=True), first._replace(first=2, end=4, label="")):
        tables.append((tmp_path / "labels.csv").read_bytes())
        project.mark([edit])
    for table in reversed(tables):
        assert (tmp_path / "labels.csv").read_bytes() != table
        project.undo()
        assert (tmp_path / "labels.csv").read_bytes() == table
    project.undo()
    assert labels_for_train(tmp_path) == ["a"] * 10 + [None] * 10
    assert {path: path.read_bytes() for path in tmp_path.glob("recordings/*")} == files


def test_an_undo_keeps_the_label_of_a_file_that_came_since(tmp_path):
    for name in ("idle/1.csv", "run/1.csv"):
        write(tmp_path / name)
    project = Project(tmp_path)
    project.mark([Take("idle/1.csv", 0, 5, "run")])
    write(tmp_path / "run/2.csv")
    project.read()
    project.undo()
    assert labels_for_train(tmp_path) == ["idle"] * 10 + ["run"] * 20


def test_an_edit_keeps_what_an_editor_did_to_the_table(tmp_path):
    project = Project(tmp_path)
    record(project, "a")
    table = tmp_path / "labels.csv"
    table.write_text(table.read_text().replace(",a,", ",mended,"))
    record(project, "b")
    assert project.labels == ["mended", "b"]
    table.write_text(table.read_text() + "a.csv,9,x,a,,\n")
    with pytest.raises(InputError, match=r"labels\.csv has a row"):
        project.mark(project.takes[:1])


def test_another_table_of_labels_is_shown_and_never_overwritten(tmp_path):
    write(tmp_path / "old.csv")
    (tmp_path / "labels.csv").write_text(theirs := "filename,label\nold.csv,idle\n")
    project = Project(tmp_path)
    record(project, "run")
    with pytest.raises(InputError, match=r"old\.csv is labelled by .*labels\.csv"):
        project.mark([Take("old.csv", label="run")])
    assert (tmp_path / "labels.csv").read_text() == theirs
    assert labels_for_train(tmp_path) == ["idle"] * 10 + ["run"] * 10


def test_a_column_of_labels_holds_until_it_is_corrected(tmp_path):
    write(tmp_path / "a.csv", label=["x"] * 4 + ["y"] * 6)
    project = Project(tmp_path)
    assert project.takes == [Take("a.csv", 0, 4, "x"), Take("a.csv", 4, 10, "y")]
    record(project, "z")
    project.mark([Take("a.csv", 0, 2, "y")])
    assert labels_for_train(tmp_path) == list("yyxxyyyyyy" + 10 * "z")
    assert Project(tmp_path).takes == project.takes
    project.undo()
    assert labels_for_train(tmp_path) == list("xxxxyyyyyy" + 10 * "z")


def test_a_broken_file_is_named_and_the_others_open(tmp_path):
    write(tmp_path / "good.csv")
    (tmp_path / "bad.wav").write_bytes(b"no sound at all")
    project = Project(tmp_path)
    assert (list(project.recordings), "bad.wav" in project.problem) == (["good.csv"], True)


def test_no_cell_is_a_formula(tmp_path):
    write(tmp_path / "=cmd().csv")
    project = Project(tmp_path)
    project.mark([Take("=cmd().csv", 0, 5, '=1+1,"a"\nb', "@ann"), Take("=cmd().csv", 5, 10, "+x", "@ann", True)])
    with (tmp_path / "labels.csv").open(newline="") as table:
        assert not [cell for row in csv.reader(table) for cell in row if cell.startswith(tuple("=+-@"))]
    assert labels_for_train(tmp_path) == ['\'=1+1,"a" b'] * 5
    assert Project(tmp_path).takes == project.takes


@pytest.mark.parametrize("link", ["a.csv", "labels.csv", "recordings", "model.edgeml", "deep/er"])
def test_a_link_to_the_outside_is_refused(tmp_path, link):
    write(tmp_path / "outside/a.csv")
    project = Project(folder := tmp_path / "project")
    (folder / link).parent.mkdir(exist_ok=True)
    (folder / link).symlink_to(tmp_path / ("outside/a.csv" if "." in link else "outside"))
    for action in (project.read, lambda: Project(folder), lambda: Training(project, arguments(project, {}))):
        with pytest.raises(InputError, match="leads out of"):
            action()


@pytest.mark.parametrize("link", ["labels.csv", "recordings"])
def test_nothing_is_written_through_a_link_that_comes_later(tmp_path, link):
    project = Project(tmp_path / "project")
    (outside := tmp_path / "outside").mkdir()
    (project.folder / link).symlink_to(outside / link if "." in link else outside)
    with pytest.raises(InputError, match="leads out of"):
        record(project, "a")
    assert not list(outside.iterdir())


def test_a_path_to_the_outside_is_never_opened(tmp_path):
    write(tmp_path / "secret.csv")
    write(tmp_path / "project/own.csv")
    header = "file,start_row,end_row,label,subject,excluded\n"
    (tmp_path / "project/labels.csv").write_text(f"{header}../secret.csv,,,a,,\nown.csv,,,b,,\n")
    project = Project(tmp_path / "project")
    assert (list(project.recordings), project.labels) == (["own.csv"], ["b"])
    with pytest.raises(InputError, match="leads out of"):
        project.mark([Take("../secret.csv", label="a")])


def test_a_take_with_no_subject_is_read_beside_one_that_has_one(tmp_path):
    project = Project(tmp_path)
    record(project, "1", "07")
    record(project, "2")
    subjects = read_recordings(tmp_path).about["subject"]
    assert (subjects.iloc[0], pd.isna(subjects.iloc[-1])) == ("07", True)


def test_what_is_missing_is_named(tmp_path):
    project = Project(tmp_path)
    record(project, "wave", "ann")
    assert [note.split()[:3] for note in missing(shares(project))] == [
        ["A", "second", "class."],
        ["Background,", "labelled", '"background":'],
        ["More", "takes", "of"],
        ["A", "second", "person"],
    ]
    record(project, "Idle", "ann")
    record(project, "Idle", "bob")
    assert missing(shares(project))[1:] == ["wave from bob."]


def test_proposals_hold_each_movement_and_none_is_made_of_rest():
    x = np.random.default_rng(0).normal(0, 0.02, 3000).astype(np.float32)
    assert proposed(Recording("a", {"x": x}, 100)) == []
    for first, size in ((300, 1), (1200, 0.4), (2500, 2)):
        x[first : first + 100] += size * np.sin(np.arange(100) / 2)
    assert proposed(Recording("a", {"x": x}, 100)) == [(290, 410), (1190, 1310), (2490, 2610)]


def test_an_envelope_keeps_a_spike_beside_a_missing_value():
    samples = np.zeros(100_000, np.float32)
    samples[[54_320, 54_321, -1]] = np.nan, 7, -3
    rows, values = envelope(samples, 100)
    assert [(row, value) for row, value in zip(rows, values, strict=True) if value] == [(54_000, 7), (99_000, -3)]


def test_a_spectrogram_shows_a_tone_at_its_height():
    levels = spectrogram(np.sin(2 * np.pi * np.arange(8000) / 8), 20)
    assert set(levels.argmax(axis=0)) == {96}  # a quarter of the way up, of 128


@pytest.mark.slow
def test_a_wrong_label_inside_a_long_recording_is_disputed_with_its_rows(tmp_path):
    x = np.random.default_rng(0).normal(size=(12, 120)) * np.tile([1, 9], 6)[:, None]
    write(tmp_path / "long.csv", x.size, x=x.ravel())
    takes = [Take("long.csv", 120 * at + 10, 120 * at + 110, ("calm", "wild")[at % 2]) for at in range(12)]
    project = Project(tmp_path)
    project.mark([*takes, wrong := takes[5]._replace(label="calm")])
    edge_ml.train(tmp_path, model="naive-bayes", window=32).save(tmp_path / "model.edgeml")
    first = disputed(project)[0]
    assert (first.take, first.preferred) == (wrong, "wild")
    assert [take.label for take in first.typical if take in takes] == ["calm", "wild"]


@pytest.mark.slow
def test_a_training_that_is_stopped_at_once_writes_no_model(tmp_path):
    project = Project(tmp_path)
    for label in "abab":
        record(project, label, rows=1000)
    training = Training(project, arguments(project, {"chip": None, "flash": "16k"}))
    training.stop(at_once=True)
    training.thread.join()
    assert training.lines[0] == f"$ edge-ml train {tmp_path} -o {tmp_path / 'model.edgeml'} --flash 16k"
    assert not (tmp_path / "model.edgeml").exists()
    assert training.process.returncode not in (0, 2)
