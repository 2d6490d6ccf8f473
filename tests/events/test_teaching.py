"""A model of events is taught a new one, and a detector that has learned gives events."""

import io
import subprocess
from functools import cache

import numpy as np
import pandas as pd
import pytest

import edge_ml
from benchmarks import events as benchmark
from edge_ml.data import examples_for
from edge_ml.data.events import answers_over_time, events_in
from edge_ml.model.learning.memory import Status
from edge_ml.report import importance
from edge_ml.report.study import Study
from firmware_export.codegen.source import model_sources, write_sources
from tests.support import knocks
from tests.support.environment import program

MAIN = """
#include <stdio.h>
#include "m.c"
int main(void) {
    static m_state_t state;
    static m_memory_t memory;
    m_input_t row[1 + M_CHANNELS]; /* whether the user holds the button for teaching, and the counts */
    for (long at = 0; fread(row, sizeof row, 1, stdin); at++) {
        if (!m_feed(&state, &row[1], 1)) continue;
        if (row[0]) {
            m_learn_last(&memory, &state, M_CLASSES);
        } else {
            const long event = m_event_with(&memory, &state);
            if (event >= 0) printf("%ld %ld\\n", at, event);
        }
    }
    return m_memory_status(&memory) != M_ENOUGH;
}
"""


def on_a_device(model, lesson, later, folder):
    """The C learns every window of the lesson. Returns the events in the later samples."""
    write_sources(model_sources(model, "m") | {"main.c": MAIN}, folder)
    subprocess.run([program("gcc"), "-O1", "main.c", "-o", "main"], cwd=folder, check=True)
    counts = model.quantize(np.concatenate([lesson, later]))
    rows = np.column_stack([np.arange(len(counts)) < len(lesson), counts]).astype(np.int16)
    done = subprocess.run([folder / "main"], input=rows.tobytes(), capture_output=True, check=True)
    return [(int(at) - len(lesson), int(label)) for at, label in map(bytes.split, done.stdout.splitlines())]


def labels_of_events(model, frame):
    answers = answers_over_time(model, examples_for(model, frame, pads=False), model.run)
    return [model.labels[event.label] for event in events_in(answers, model.decision)]


@cache
def without_rattle():
    return edge_ml.train(knocks.takes().query("label != 'rattle'"), events=True, adaptive=True, model="logistic")


def rattles():
    return knocks.takes(seed=5, each=10).query("label == 'rattle'")


@pytest.mark.parametrize("form", ["frame", "list of takes"])
def test_a_knock_that_is_taught_from_ten_takes_gives_events(form):
    frame, truth = knocks.stream()
    takes = [take[knocks.CHANNELS].to_numpy() for _, take in rattles().groupby("recording", sort=False)]
    given = (rattles(),) if form == "frame" else (takes, ["rattle"] * 10)
    assert "rattle" in truth and "rattle" not in without_rattle().labels
    assert labels_of_events(without_rattle().learn(*given), frame) == truth


def test_the_rest_between_takes_is_not_learned():
    model, rest = without_rattle(), knocks.quiet(500, np.random.default_rng(0))
    memory = model.learning.memory.empty()
    statuses = model.learning.learn(memory, model.quantize(rest[None, : model.contract.window]), len(model.labels))
    assert statuses.tolist() == [Status.TOO_QUIET] and np.array_equal(memory, model.learning.memory.empty())
    with pytest.raises(edge_ml.InputError, match="that exceed the model's trigger"):
        model.learn([rest], ["nothing"])


def test_takes_of_the_wrong_shape_are_refused():
    with pytest.raises(edge_ml.InputError, match="2 channels"):
        without_rattle().learn([np.zeros((60, 3))], ["rattle"])


@pytest.mark.slow
def test_the_command_teaches_takes_that_are_shorter_than_the_window(command, tmp_path):
    without_rattle().save(tmp_path / "m.edgeml")
    rattles().drop(columns="label").to_csv(tmp_path / "lesson.csv", index=False)
    frame, truth = knocks.stream()
    frame.to_csv(tmp_path / "later.csv", index=False)
    command("learn", "m.edgeml", "lesson.csv", "--as", "rattle", "-o", "taught.edgeml")
    lines = command("predict", "taught.edgeml", "later.csv", "--events").stdout
    assert pd.read_csv(io.StringIO(lines))["prediction"].tolist() == truth


@pytest.mark.parametrize("gesture", ["flex", "punch", "wave"])
def test_a_real_gesture_is_taught_on_the_host_and_on_a_device(gesture, shared_data, tmp_path):
    training, testing = (pd.read_csv(shared_data / "gesture_takes" / f"{name}.csv.gz") for name in ("train", "test"))
    trained = edge_ml.train(training[training["label"] != gesture], events=True, adaptive=True, model="logistic")
    lesson, testing = benchmark.first_takes(training, gesture), testing[testing["label"] == gesture]
    assert benchmark.score(trained.learn(lesson), testing, "hold", 0.02).exact >= 0.8

    streams = (benchmark.stream_of(takes, trained.contract.names, "hold", 0.02) for takes in (lesson, testing))
    (shown, _), (later, truth) = streams
    rows = np.array([at for at, label in on_a_device(trained, shown, later, tmp_path) if label == len(trained.labels)])
    is_near = (rows >= truth[["first"]].to_numpy()) & (rows < truth[["end"]].to_numpy() + trained.contract.window)
    assert (is_near.sum(axis=1) == 1).mean() >= 0.8 and is_near.any(axis=0).all()


@pytest.mark.slow
def test_a_detector_that_has_learned_gives_each_lasting_change_once(tmp_path):
    rng = np.random.default_rng(0)

    def machine(windows, swing):
        return rng.normal(0, swing, (32 * windows, 2))

    trained = edge_ml.train(machine(200, 1), task="anomaly", window=32, hop=32, features="std,haar", adaptive=True)
    lesson = machine(200, 3)
    later = np.concatenate([machine(20, 3), machine(1, 9), machine(20, 3), machine(20, 9), machine(20, 3)])
    taught = trained.learn(lesson.reshape(-1, 32, 2))
    frame = pd.DataFrame(later, columns=trained.contract.names)
    assert labels_of_events(trained, frame) == ["anomaly"]
    assert labels_of_events(taught, frame) == ["normal", "anomaly", "normal"]
    on_device = [trained.labels[label] for _, label in on_a_device(trained, lesson, later, tmp_path)]
    assert on_device == ["normal", "anomaly", "normal"]


def test_the_report_ranks_the_features_of_a_model_that_was_taught_a_gesture():
    takes = knocks.takes()
    taught = without_rattle().learn(takes.query("label == 'rattle'"))
    assert importance.of_features(Study.of(taught, takes))[0].size > 0
