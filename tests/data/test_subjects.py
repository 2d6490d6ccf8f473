"""People and machines that the paths name."""

import json
import shlex

import pytest

from edge_ml import InputError
from edge_ml.data import Reading, read_recordings

PEOPLE = " ".join(f"{who}/{what}_{who}_R01.csv" for who in ("VA01", "VB02") for what in ("T01", "W01"))


@pytest.fixture
def found(tmp_path):
    def read(names, content="x\n1\n", **reading):
        for name in names.split():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        return read_recordings([tmp_path / name for name in names.split()], reading=Reading(**reading))

    return read


def subjects(recordings):
    return " ".join(recordings.about["subject"].astype("string").fillna("-")) if "subject" in recordings.about else ""


@pytest.mark.parametrize(
    ("names", "expected", "labels"),
    [
        ("U01/idle.csv U02/run.csv", "U01 U02", "idle run"),
        ("D01_U01_R01.csv D02_U02_R01.csv", "U01 U02", "D01 D02"),
        ("left_u1_hop.csv left_u2_run.csv", "u1 u2", "left_hop left_run"),
        ("idle/G1U01R3.csv run/G2U02R3.csv", "U01 U02", "idle run"),
        ("fan/id_00/normal/0.csv fan/id_02/abnormal/0.csv", "id_00 id_02", "normal abnormal"),
        ("normal_id_00_0001.csv anomaly_id_02_0001.csv", "id_00 id_02", "normal anomaly"),
        ("go/0a1b_nohash_0.csv up/77ff_nohash_1.csv noise/tap.csv", "0a1b 77ff -", "go up noise"),
        ("s1/idle/user7.csv s2/run/user8.csv", "user7 user8", "idle run"),
        ("proband1/idle.csv proband2/run.csv", "proband1 proband2", "idle run"),
        ("idle_S01R01.csv run_S02R01.csv", "S01 S02", "idle run"),
        ("idle/s1.csv run/a.csv run/b.csv", "", "idle run run"),
    ],
)
def test_usual_subjects_need_no_option(found, names, expected, labels):
    recordings = found(names)
    assert (subjects(recordings), " ".join(recordings.answers["label"])) == (expected, labels)


@pytest.mark.parametrize(
    ("names", "expected", "labels"),
    [
        (PEOPLE, "VA01 VA01 VB02 VB02", "T01 W01 T01 W01"),
        ("idle/ann_1.csv idle/bob_1.csv run/ann_1.csv run/bob_2.csv", "ann bob ann bob", "idle idle run run"),
        ("ann/idle/1.csv ann/run/1.csv bob/idle/1.csv bob/run/1.csv", "ann ann bob bob", "idle run idle run"),
        ("idle/a-f1.csv idle/b-m1.csv run/c-f1.csv run/d-m1.csv", "f1 m1 f1 m1", "idle idle run run"),
        (
            " ".join(f"{what}_{who}_{take}.csv" for what in ("idle", "run") for who in (1, 2) for take in (7, 8)),
            "1 1 2 2 1 1 2 2",
            "idle idle idle idle run run run run",
        ),
    ],
)
def test_the_suggested_pattern_gives_the_subjects_and_keeps_them_out_of_the_labels(found, names, expected, labels):
    hint = next(note for note in found(names).decisions if "--subject-pattern" in note)
    pattern = shlex.split(hint.partition("--subject-pattern")[2])[0].removesuffix(",")
    recordings = found(names, subject_pattern=pattern)
    assert (subjects(recordings), " ".join(recordings.answers["label"])) == (expected, labels)


@pytest.mark.parametrize(
    "names", ["idle/1.csv idle/2.csv run/1.csv run/2.csv", "day1/a_x.csv day1/b_y.csv day2/a_x.csv"]
)
def test_takes_and_days_are_not_suggested(found, names):
    assert "--subject-pattern" not in " ".join(found(names).decisions)


def test_a_number_before_a_speaker_is_offered_as_the_class(found):
    names = "0_ann_1.csv 1_ann_1.csv 0_bob_1.csv 1_bob_2.csv"
    pattern = shlex.split(found(names).decisions[0].partition("--label-pattern")[2])[0].removesuffix(".")
    recordings = found(names, label_pattern=pattern)
    assert " ".join(recordings.answers["label"]) == "0 1 0 1"
    assert "If 'ann', 'bob' are people or machines" in recordings.decisions[-1]


def test_a_model_finds_its_labels_without_the_pattern(found):
    assert " ".join(found(PEOPLE, known_labels=["T01", "W01"]).answers["label"]) == "T01 W01 T01 W01"


def test_a_pattern_overrules_a_column_which_still_parts_the_recordings(found):
    recordings = found("ann.csv bob.csv", "device,x\nleft,1\nright,2\n", subject_pattern=r"(\w+)\.csv")
    assert (subjects(recordings), recordings.count) == ("ann ann bob bob", 4)


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        ({"subject_pattern": "("}, "--subject-pattern is no regular expression"),
        ({"subject_pattern": "(nobody)"}, r"finds no subject in .*a\.csv"),
        ({"subject_pattern": "(a)", "subject": "x"}, "does not go with --subject-pattern"),
    ],
)
def test_a_pattern_that_cannot_work_is_refused(found, reading, message):
    with pytest.raises(InputError, match=message):
        found("a.csv b.csv", **reading)


def test_commands_take_the_pattern(found, tmp_path, command):
    found(PEOPLE)
    report = json.loads(command("inspect", str(tmp_path), "--subject-pattern", r"(V[AB]\d+)/", "--json").stdout)
    assert (report["subjects"], report["labels"]) == (2, ["T01", "W01"])


@pytest.mark.parametrize(("people", "pattern"), [(("01", "02"), "([^/]+)/[^/]*$"), (("ann", "bob"), "_([a-z]+)_0[.]")])
def test_once_the_speakers_are_named_the_number_before_them_is_the_class(found, people, pattern):
    recordings = found(" ".join(f"{who}/{n}_{who}_0.csv" for who in people for n in (3, 4)), subject_pattern=pattern)
    assert " ".join(recordings.answers["label"]) == "3 4 3 4"


@pytest.mark.parametrize("name", ["user", "Participant", "subject_id"])
@pytest.mark.parametrize(("rows_each", "is_subject"), [(30, True), (1, False)])
def test_a_column_that_names_people_is_the_subject_if_it_seldom_changes(found, name, rows_each, is_subject):
    recordings = found("a.csv", f"{name},x\n" + "".join(f"{at // rows_each % 2},{at % 3}\n" for at in range(60)))
    assert (recordings.names, "subject" in recordings.about) == (["x"] if is_subject else [name, "x"], is_subject)
