"""The C, `predict --events`, exported files and the gateway give the same events."""

import io
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from edge_ml.data import examples_for
from edge_ml.data.events import answers_over_time, events_in
from edge_ml.errors import InputError
from firmware_export.codegen.source import model_sources, write_sources
from gateway.storage.intake import Message
from sensors_sim.gateway_process import running_gateway
from tests.gateway.test_endurance import listen
from tests.support import knocks
from tests.support.environment import program
from tests.support.families import fitted, motors
from tests.support.mqtt import send
from tests.support.streams import classify

pytestmark = pytest.mark.slow

MAIN = """
#include <stdio.h>
#include "m.c"
static long classified;
__attribute__((no_instrument_function)) void __cyg_profile_func_enter(void *function, void *caller) {
    classified += function == (void *)m_result_of_stream;
}
__attribute__((no_instrument_function)) void __cyg_profile_func_exit(void *function, void *caller) {}
int main(void) {
    static m_state_t state;
    m_input_t row[1 + M_CHANNELS]; /* whether a gap lies before the sample, and its counts */
    if (m_event(&state) != -1) return 3;
    for (long at = 0; fread(row, sizeof row, 1, stdin); at++) {
        if (row[0]) m_reset(&state);
        if (m_feed(&state, &row[1], 1)) {
            const int event = m_event(&state);
            if (event >= 0) printf("%ld %d\\n", at, event);
            if (m_event(&state) != -1) return 4; /* a window counts once */
        }
    }
    fprintf(stderr, "%ld", classified);
    return 0;
}
"""


def hurried():
    """Knocks so close that the pause and the streak matter, with gaps in time that cut through some."""
    frame = knocks.stream(seed=2, count=150, rests=(5, 160))[0]
    return frame.assign(t=frame["t"] + frame.index // 1210 * 100)


def in_python(model, frame):
    answers = answers_over_time(model, examples_for(model, frame, pads=False), model.run)
    return [(event.row, event.label) for event in events_in(answers, model.decision)]


def in_c(model, frame, folder):
    """The events, and how often the classifier ran."""
    write_sources(model_sources(model, "m") | {"main.c": MAIN}, folder)
    flags = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover", "-finstrument-functions"]
    subprocess.run([program("gcc"), *flags, "main.c", "-o", "main"], cwd=folder, check=True)
    recordings = examples_for(model, frame, pads=False).recordings
    after_gap = np.isin(np.arange(len(frame)), recordings.stretches[1:])
    rows = np.column_stack([after_gap, model.quantize(recordings.values)]).astype(f"int{model.contract.bits}")
    done = subprocess.run([folder / "main"], input=rows.tobytes(), capture_output=True, check=True)
    return [tuple(map(int, line.split())) for line in done.stdout.splitlines()], int(done.stderr)


def messages_of(frame, block=10):
    parts = [frame[first : first + block] for first in range(0, len(frame), block)]
    bodies = [{"t": part["t"].iloc[0]} | part[knocks.CHANNELS].to_dict("list") for part in parts]
    return [Message("sensors/a/data", json.dumps(body).encode()) for body in bodies]


def as_events(results, model, frame):
    times = frame["t"].to_numpy()
    return sorted((int(np.abs(times - each["t"]).argmin()), model.labels.index(each["prediction"])) for each in results)


@pytest.mark.parametrize("change", [{}, {"streak": 1, "pause": 0}, {"confidence": 99, "pause": 30}, {"trigger": ()}])
def test_the_c_and_a_route_give_the_events_of_python(change, tmp_path):
    model, frame = replace(knocks.door(), events=replace(knocks.door().events, **change)), hurried()
    expected = in_python(model, frame)
    assert len(expected) > 30
    assert in_c(model, frame, tmp_path)[0] == expected
    assert as_events(classify(messages_of(frame), model)[0], model, frame) == expected


@pytest.mark.parametrize("family", ["linear-svm", "mahalanobis anomaly"])
def test_a_lasting_state_changes_alike_in_c(family, tmp_path):
    frame = motors().drop(columns=["recording", "subject"]).assign(t=np.arange(len(motors())) / 2000)
    expected = in_python(fitted(family), frame)
    assert expected
    assert in_c(fitted(family), frame, tmp_path)[0] == expected


def test_the_classifier_runs_only_for_windows_that_trip_the_trigger(tmp_path):
    model, frame = knocks.door(), knocks.stream()[0]
    counts = np.concatenate(list(examples_for(model, frame).counts(model.contract)))
    assert in_c(model, frame, tmp_path)[1] == model.trigger.run(counts)["triggered"].sum() < len(counts) / 2


@pytest.mark.parametrize("form", ["edgeml", "onnx", "tflite"])
def test_predict_gives_them_from_any_file_with_each_recordings_own_sample(form, command, tmp_path):
    model, frame = knocks.door(), knocks.stream()[0]
    model.save(tmp_path / "m.edgeml")
    pd.concat([frame.assign(recording=name) for name in "ab"]).to_csv(tmp_path / "s.csv", index=False)
    if form != "edgeml":
        command("export", "m.edgeml", "--format", form, "-o", f"m.{form}")
    rows = pd.read_csv(io.StringIO(command("predict", f"m.{form}", "s.csv", "--events").stdout))
    found = list(zip(rows["sample"], map(model.labels.index, rows["prediction"]), strict=True))
    assert found == 2 * in_python(model, frame)


def test_a_regression_has_no_events():
    with pytest.raises(InputError, match="chooses one label"):
        classify([], fitted("boosting regression"), events=True)


def test_a_gateway_that_is_killed_in_each_gesture_gives_them_too(broker, tmp_path):
    """Each life ends just after an event, where a lost state would give that event again."""
    model, frame, received = knocks.door(), hurried()[:4000], set()
    model.save(path := tmp_path / "m.edgeml")
    expected, messages = in_python(model, frame), messages_of(frame)
    words = [sys.executable, "-m", "edge_ml", "gateway", path, "--broker", str(broker.address)]
    listen(broker, received, lambda: True)
    with running_gateway(path, broker.address, tmp_path / "state"):
        pass
    sent = 0
    for count in (2, 5, 9):
        until = expected[count - 1][0] // 10 + 1
        send(broker, messages[sent:until])
        sent = until
        with subprocess.Popen([*words, "--state", tmp_path / "state"], stderr=subprocess.DEVNULL) as process:
            try:
                listen(broker, received, lambda count=count: len(received) >= count)
            finally:
                process.kill()
    send(broker, messages[sent:])
    with running_gateway(path, broker.address, tmp_path / "state"):
        listen(broker, received, lambda: len(received) >= len(expected))
    listen(broker, received, lambda: True)
    assert as_events(map(json.loads, received), model, frame) == expected


def test_the_simulator_plays_takes_with_rest_and_scores_a_gateways_events(broker, command, tmp_path):
    knocks.door().save(tmp_path / "m.edgeml")
    knocks.takes(seed=5, each=4).to_csv(tmp_path / "takes.csv", index=False)
    options = "--rest", 2, "--devices", 2, "--model", "m.edgeml", "--speed", 0, "--wait", 2, "--broker", broker.address
    with running_gateway(tmp_path / "m.edgeml", broker.address, tmp_path / "state"):
        score = json.loads(command("simulate", "takes.csv", *options, "--json").stdout)["score"]
    assert (score["events"], score["undetected"], score["false_alarms"]) == (12, 0, 0)
