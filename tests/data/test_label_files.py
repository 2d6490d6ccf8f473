"""Labels from Audacity, from Label Studio, and from tables that name the files."""

import json

import numpy as np
import pandas as pd
import pytest
import soundfile

from edge_ml import InputError
from edge_ml.data import Reading, read_recordings

CLIPS = {"audio/a 1.wav": None, "audio/b.wav": None}
CATALOGUE = "filename,fold,target,category,source\na 1.wav,1,0,hum,x\nb.wav,1,7,whine,y\ngone.wav,2,7,whine,z\n"


@pytest.fixture
def read(tmp_path):
    def reader(files, **reading):
        """None stands for a sound of 100 samples, which last 0.1 s."""
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                soundfile.write(path, np.linspace(0, 0.5, 100), 1000)
            else:
                path.write_text(content if isinstance(content, str) else json.dumps(content))
        return read_recordings(tmp_path, reading=Reading(**reading))

    return reader


def labels(recordings):
    return recordings.answers["label"].dropna().astype(str).value_counts().to_dict()


@pytest.mark.parametrize(
    ("name", "marks", "expected"),
    [
        ("audio/tap.txt", ("knock", "big clap"), {"knock": 11, "big clap": 21}),
        ("labels/tap.txt", ("1", "2"), {"tap": 32}),
        ("audio/tap_labels.txt", ("", ""), {"tap": 32}),
        ("tracks/tap.txt", ("Sound 1", "Sound 2"), {"tap": 32}),
        ("audio/Label Track.txt", ("knock", ""), {"knock": 11}),
        ("audio/tap.txt", ("3", "3"), {"3": 32}),
    ],
)
@pytest.mark.parametrize("frequencies", ["", "\\\t100.000000\t400.000000\r\n"])
def test_an_audacity_track_labels_its_sound(read, name, marks, expected, frequencies):
    track = f"0.010000\t0.020000\t{marks[0]}\r\n{frequencies}0,050000\t0,070000\t{marks[1]}\r\n"
    assert labels(read({"audio/tap.wav": None, name: track})) == expected


def test_a_track_that_was_typed_by_hand_labels_the_sound_of_its_name(read):
    assert labels(read({"tap.wav": None, "tap.txt": "0.01,0.02,knock\n0.05,0.07,clap\n"})) == {"knock": 11, "clap": 21}


def test_tracks_beside_sound_that_is_not_read_are_not_trained_on(read):
    with pytest.raises(InputError, match=r"tap\.txt holds labels.*tap\.m4a is sound in a form that is not read"):
        read({"audio/tap.m4a": "stub", "labels/tap.txt": "0.010000\t0.020000\t1\n0.050000\t0.070000\t2\n"})


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("meta/clips.csv", CATALOGUE),
        ("metadata.csv", "file_name;label\naudio/a 1.wav;hum\naudio\\b.m4a;whine\n"),
        ("audio/list.csv", "a 1.wav,hum\nb.wav,whine\n"),
        ("list.txt", "a_1.wav hum\nb.wav\twhine\n"),
        ("train.csv", "ID,Class\na 1,hum\nb,whine\n"),
        ("list.json", [{"path": "/home/a 1.wav", "sound": "hum"}, {"path": "/home/b.wav", "sound": "whine"}]),
        ("cuts.csv", "slice_file_name,start,end,classID,class\na 1.wav,58.5,58.6,0,hum\nb.wav,0.05,0.15,1,whine\n"),
    ],
)
def test_a_table_that_names_the_files_labels_them(read, name, table):
    assert labels(read(CLIPS | {name: table})) == {"hum": 100, "whine": 100}


def test_options_and_a_models_labels_choose_among_its_columns(read):
    files = CLIPS | {"meta/clips.csv": CATALOGUE}
    found = read(files, label="target", subject="source")
    assert (labels(found), list(found.about["subject"].unique())) == ({"0": 100, "7": 100}, ["x", "y"])
    assert labels(read(files, known_labels=[0, 7])) == {"0": 100, "7": 100}
    with pytest.raises(InputError, match="kind"):
        read(files, label="kind")


def test_such_a_table_labels_logs_too_and_gives_their_subjects(read):
    found = read({"1.csv": "x\n1\n", "2.csv": "x\n2\n", "index.csv": "file,user,activity\n1,ann,sit\n2,bob,run\n"})
    assert (labels(found), list(found.about["subject"])) == ({"sit": 1, "run": 1}, ["ann", "bob"])


def test_a_file_with_two_labels_is_refused(read):
    with pytest.raises(InputError, match=r"gives b\.wav several labels"):
        read(CLIPS | {"list.csv": "file,label\na 1.wav,hum\nb.wav,hum\nb.wav,whine\n"})


def test_a_recording_that_names_a_file_in_every_row_stays_a_recording(read):
    assert len(read(dict.fromkeys(("a.csv", "b.csv"), "file,x\n" + "a.csv,1\n" * 5)).values) == 10


def exported(form, address, regions):
    """Returns one task as Label Studio exports it, beside another that nobody has labelled."""
    if form == "JSON":
        results = [{"value": region, "from_name": "label"} for region in regions]
        annotations = [{"result": results}, {"result": [], "was_cancelled": True}]
        tasks = [{"annotations": annotations, "data": {"csv": address}}, {"annotations": [], "data": {"csv": "z.csv"}}]
        return {"project-1.json": tasks}
    answer = regions[0]["choices"][0] if "choices" in regions[0] else regions
    task = {"annotation_id": 1, "annotator": "ann", "csv": address, "id": 1, "label": answer, "lead_time": 2.5}
    if form == "JSON-MIN":
        return {"project-1.json": [task, {"csv": "z.csv", "id": 2}]}
    task["label"] = answer if isinstance(answer, str) else json.dumps(answer)
    return {"project-1.csv": pd.DataFrame([task, {"csv": "z.csv", "id": 2}]).to_csv(index=False)}


@pytest.mark.parametrize("form", ["JSON", "JSON-MIN", "CSV"])
@pytest.mark.parametrize(
    ("header", "stamp"),
    [
        ("time", lambda row: row / 50),
        ("millis", lambda row: 90_000 + row * 20),
        ("timestamp", lambda row: 1_741_083_300_000 + row * 20),
        ("when", lambda row: f"2025-03-04 10:15:{row / 50:05.2f}"),
        ("row", lambda row: row),
    ],
)
def test_label_studios_regions_are_on_the_recordings_own_clock(read, form, header, stamp):
    log = f"{header},x\n" + "".join(f"{stamp(row)},{row % 7}.5\n" for row in range(60))
    spans = {"rest": (0, 20), "scrub": (30, 55)}
    regions = [{"start": stamp(a), "end": stamp(b), "timeserieslabels": [name]} for name, (a, b) in spans.items()]
    files = exported(form, "/data/upload/1/9f8e7d6c-take_1.csv", regions)
    assert labels(read(files | {"take 1.csv": log})) == {"rest": 21, "scrub": 26}


@pytest.mark.parametrize("form", ["JSON", "JSON-MIN", "CSV"])
@pytest.mark.parametrize(
    ("region", "rows"), [({"choices": ["hum"]}, 100), ({"start": 0.01, "end": 0.02, "labels": ["hum"]}, 11)]
)
def test_label_studio_labels_sound(read, form, region, rows):
    assert labels(read(CLIPS | exported(form, "/data/local-files/?d=audio/a%201.wav", [region]))) == {"hum": rows}


def test_ranges_with_no_header_name_files_by_their_numbers(read):
    files = {f"acc_exp0{n}_user0{n}.txt": "0.5 1.5\n" * 10 for n in (1, 2)}
    found = read(files | {"labels.txt": "1 1 5 1 4 \n2 2 3 9 10 \n\n"})
    assert found.answers["label"].fillna(0).tolist() == [5] * 4 + [0] * 14 + [3] * 2
    with pytest.raises(InputError, match=r"labels\.txt is a table of labels with no header"):
        read({"labels.txt": "5 1 4\n3 9 10\n"})


@pytest.mark.parametrize(("start", "end", "rows"), [(200, 600, 21), (201, 607, 407)])
def test_label_studios_regions_count_rows_only_if_they_are_not_the_clocks_stamps(read, start, end, rows):
    log = "millis,x\n" + "".join(f"{row * 20},{row % 7}.5\n" for row in range(1000))
    files = exported("JSON", "/a.csv", [{"start": start, "end": end, "timeserieslabels": ["hop"]}])
    assert labels(read(files | {"a.csv": log})) == {"hop": rows}
