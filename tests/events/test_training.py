"""`train --events`, and the scores of events."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

import edge_ml
from benchmarks import events as benchmark
from edge_ml.data import cut, read_recordings
from edge_ml.data.folds import make_folds
from edge_ml.errors import InputError
from edge_ml.stages.augmentation import Augmentation
from edge_ml.stages.decisions.events.placing import shifted
from edge_ml.stages.decisions.events.takes import Takes
from tests.support import knocks
from tests.support.families import fitted, motors

pytestmark = pytest.mark.slow


def test_each_knock_of_a_stream_gives_one_right_event():
    frame, labels = knocks.stream()
    scores = edge_ml.evaluate(knocks.door(), frame)["events"]
    assert (scores["caught"], scores["missed"], scores["false"], scores["made_up_rest"]) == (len(labels), 0, 0, False)
    assert abs(scores["delay_seconds"]) < 0.6


def test_a_wrong_event_is_both_missed_and_false():
    frame, labels = knocks.stream()
    scores = edge_ml.evaluate(knocks.door(), frame.replace({"label": {"single": "double"}}))["events"]
    singles = labels.count("single")
    assert (scores["missed"], scores["false"]) == (singles, singles)
    assert scores["false_per_hour"] == pytest.approx(singles / (len(frame) / knocks.RATE / 3600))


def test_the_window_holds_a_take_and_is_whole_hops_of_eight():
    assert (knocks.door().contract.window, knocks.door().contract.hop) == (88, 8)


def test_no_fold_parts_the_copies_of_a_take():
    """Each take is given a level of its own, which its copies have at their loudest knock."""
    frame = knocks.takes()
    frame["mark"] = pd.factorize(frame["recording"])[0] * 1000.0 + np.arange(len(frame)) % 2
    recordings = read_recordings(frame)
    examples = cut(Augmentation(partial(shifted, Takes.of(recordings, None))).of(recordings, 88, seed=0), 88, 8)
    codes, labels = examples.labels()
    shows_take = codes != labels.index("none")
    clips = np.concatenate(list(examples.batches()))
    marks = clips[np.arange(len(clips)), clips[:, :, 1].argmax(axis=1), 2].round(-3)
    pairs = make_folds(examples, codes, seed=0).pairs
    assert len(pairs) == 4
    for train, held in pairs:
        trained, tested = (set(marks[side[shows_take[side]]]) for side in (train, held))
        assert len(tested) >= 9
        assert not trained & tested


def test_a_recorded_background_gives_no_events_though_it_trips_the_trigger():
    def steps(seed):
        swaying = np.sin(np.arange(3000) / 5)[:, None] * [0.6, 0.4]
        return knocks.framed(knocks.quiet(3000, np.random.default_rng(seed)) + swaying, recording="w", label="walking")

    data = pd.concat([knocks.takes(), steps(0)], ignore_index=True)
    model = edge_ml.train(data, events=True, background="walking", model="logistic")
    assert model.labels == ("double", "rattle", "single", "walking")
    assert model.trigger.run(model.quantize(steps(1)[:88])[None])["triggered"].all()
    assert edge_ml.evaluate(model, steps(1))["events"]["false"] == 0
    assert edge_ml.evaluate(model, knocks.stream()[0])["events"]["caught"] >= 27


def test_a_file_keeps_the_rule(tmp_path):
    knocks.door().save(tmp_path / "door.edgeml")
    assert edge_ml.load(tmp_path / "door.edgeml").events == knocks.door().events


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"background": "single"}, "only for --events"),
        ({"events": True, "background": "idle"}, "the labels are double, rattle, single"),
        ({"events": True, "task": "regress"}, "trains a classifier"),
        ({"events": True, "window": 1}, "4 samples or more"),
        ({"events": True, "hop": 0}, "A hop is 1 to"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        edge_ml.train(knocks.takes(each=2), **options)


def test_the_commands_take_takes_that_are_shorter_than_the_window(command, tmp_path):
    knocks.takes().to_csv(tmp_path / "train.csv", index=False)
    knocks.takes(seed=5, each=5).to_csv(tmp_path / "test.csv", index=False)
    budget = "--chip", "cortex-m0", "--flash", "6k", "--model", "blend"
    trained = json.loads(command("train", "train.csv", "--events", *budget, "-o", "m.edgeml", "--json").stdout)
    assert trained["cost"]["flash_bytes"] <= 6144
    assert "--events" in trained["command"]
    assert "made-up rest between the takes: 15 of 15" in command("evaluate", "m.edgeml", "test.csv").stdout
    assert "simulate --rest" in command("predict", "m.edgeml", "test.csv", "--events", expect=2).stderr
    command("simulate", "test.csv", "--rest", 2, "-o", "stream.csv")
    assert "In the stream: 15 of 15" in command("evaluate", "m.edgeml", "stream.csv").stdout
    command("verify", "m.edgeml", "test.csv", "--chip", "cortex-m0")
    command("report", "m.edgeml", "test.csv", "-o", "page.html")
    assert "<b>15</b>caught" in (tmp_path / "page.html").read_text()


def test_each_lasting_state_is_caught_once():
    scores = edge_ml.evaluate(fitted("linear-svm"), motors(), events=True)["events"]
    assert (scores["caught"], scores["false"]) == (motors()["recording"].nunique(), 0)


def test_real_gestures_with_any_kind_of_rest_stay_within_the_limits(shared_data):
    training, testing = (pd.read_csv(shared_data / "gesture_takes" / f"{part}.csv.gz") for part in ("train", "test"))
    scores = benchmark.scores(edge_ml.train(training, events=True, time_limit=20), testing)
    assert {rest: score for rest, score in scores.items() if not score.passes} == {}
