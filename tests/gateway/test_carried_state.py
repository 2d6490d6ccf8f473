"""A model that keeps state between windows has one for each device, and gives the answers of `predict`."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from edge_ml.engines.runner import Runner, open_engine
from edge_ml.errors import InputError
from edge_ml.interchange.exported import export
from edge_ml.model import Task
from edge_ml.model.viterbi import ViterbiFilter
from gateway.config import RouteSettings
from gateway.status.monitor import threshold_of
from gateway.storage.intake import Intake, Message
from gateway.storage.journal import Journal
from gateway.streams import table
from gateway.streams.inference import runner_for
from gateway.streams.routes import Route
from gateway.streams.words import state_bytes
from tests.gateway.test_endurance import listen
from tests.support.mqtt import send
from tests.support.stateful import fading_wake_word, stateful_model
from tests.support.streams import classify, intake_in, outbox, play

RATE = 100
model_with = cache(stateful_model)


@cache
def signal(device):
    return np.random.default_rng(list(device.encode())).integers(-300, 300, (4000, 2))


def block(first, count, device="a", rate=RATE, timed=True):
    x, y = signal(device)[first : first + count].T.tolist()
    body = ({"t": first / rate} if timed else {}) | {"x": x, "y": y}
    return Message(f"sensors/{device}/data", json.dumps(body).encode())


def blocks(first, end, size=5, devices="a"):
    return [block(at, min(size, end - at), device) for at in range(first, end, size) for device in devices]


def predicted(model, *runs, device="a"):
    """What the model says of a recording that has these runs of the device's samples."""
    rows = np.concatenate(runs)
    frame = pd.DataFrame(signal(device)[rows], columns=["x", "y"]).assign(t=rows / RATE)
    return answers(model.reports(model.run(frame)))


def answers(results, device=None):
    return [(each["prediction"], each["confidence"]) for each in results if each.get("device") == device]


def runner_of(model, engine="numpy"):
    return Runner.on_counts(model, model.id, *open_engine(model, engine))


@pytest.mark.parametrize(
    ("window", "hop", "engine"),
    [(4, 4, "numpy"), (6, 2, "numpy"), (1, 1, "numpy"), (4, 4, "native")],
)
def test_each_device_has_its_own_state_which_starts_anew_after_a_gap(window, hop, engine, tmp_path):
    model = model_with(window, hop)
    intake = Intake([Route(RouteSettings(model="m"), runner_of(model, engine))], Journal(tmp_path))
    intake.routes[0].queue.part_size.note = lambda *_: None
    intake.routes[0].queue.part_size.windows = 7
    intake.commit(blocks(0, 50, devices="ab") + blocks(50, 70, devices="b") + blocks(70, 120, devices="ab"), 0, 0)
    play(intake, [])
    assert answers(outbox(intake), "a") == predicted(model, range(50), range(70, 120))
    assert answers(outbox(intake), "b") == predicted(model, range(120), device="b")


@pytest.mark.parametrize("form", ["onnx", "tflite"])
def test_an_exported_file_gives_the_same_results_through_a_crash(form, tmp_path):
    model, path = model_with(6, 2), tmp_path / f"m.{form}"
    path.write_bytes(export(model, form))
    settings = RouteSettings(model=str(path))
    for first in 0, 30:
        intake = Intake([Route(settings, runner_for(settings))], Journal(tmp_path))
        intake.commit(blocks(first, first + 30, devices="ab"), 1, 0)
        intake.snapshot()
        intake.journal.db.close()
    for device in "ab":
        assert answers(outbox(intake), device) == predicted(model, range(60), device=device)


def test_a_detector_with_state_has_its_levels_and_its_threshold():
    model = model_with(4, 4, Task.ANOMALY)
    results, _ = classify(blocks(0, 200), model)
    assert [each["level"] for each in results] == [
        each["level"] for each in model.levels(signal("a")[:200].reshape(-1, 4, 2).astype(float))
    ]
    assert threshold_of(runner_of(model)) == model.scores(np.zeros((1, 4, 2)))[0, 1]


def test_a_model_of_single_samples_gets_them_in_order():
    model, messages = model_with(1, 1), blocks(0, 40, size=1)
    messages[10:13] = messages[12], messages[10], messages[11], messages[10]
    assert answers(classify(messages, model)[0], "a") == predicted(model, range(40))


def test_a_whole_message_is_a_recording_of_its_own():
    model = model_with(4, 4)
    results, _ = classify(blocks(0, 40, size=20), model, whole_messages=True)
    assert answers(results, "a") == predicted(model, range(20)) + predicted(model, range(20, 40))


@pytest.mark.parametrize("snapshots", [False, True])
def test_the_state_outlasts_a_crash_after_any_message(snapshots, tmp_path):
    model = model_with(6, 2)
    for message in blocks(0, 40, devices="ab"):
        intake = intake_in(tmp_path, model)
        intake.commit([message], 1, 0)
        if snapshots:
            intake.snapshot()
        intake.journal.db.close()
    for device in "ab":
        assert answers(outbox(intake), device) == predicted(model, range(40), device=device)


@pytest.mark.parametrize("swaps", [False, True])
def test_another_model_starts_anew(swaps, tmp_path):
    old, new = model_with(4, 4), replace(model_with(4, 4), labels=("d", "e", "f"))
    intake = intake_in(tmp_path, old)
    intake.commit(blocks(0, 42), 1, 0)
    if swaps:
        intake.swap(intake.routes[0], runner_of(new))
    else:
        intake.snapshot()
        intake.journal.db.close()
        intake = intake_in(tmp_path, new)
    intake.commit(blocks(42, 80), 1, 0)
    assert answers(outbox(intake), "a") == predicted(old, range(40)) + predicted(new, range(40, 80))


@pytest.mark.parametrize("window", [1, 4])
def test_no_state_is_carried_over_a_possible_loss(window, tmp_path):
    model = model_with(window, window)
    intake = intake_in(tmp_path, model)
    intake.commit([block(0, 20, timed=False)], 1, 0)
    intake.commit([block(40, 20, timed=False)], 2, 0, lossy_until=2)
    assert answers(outbox(intake), "a") == predicted(model, range(20), range(40, 60))


def test_no_state_is_carried_over_a_window_at_a_wrong_rate():
    model, messages = model_with(8, 8), blocks(0, 40, size=1)
    times = np.cumsum([1] * 17 + [2.4] * 7 + [1] * 16) / RATE
    messages = [
        each._replace(payload=json.dumps(json.loads(each.payload) | {"t": t}).encode())
        for each, t in zip(messages, times, strict=True)
    ]
    results, counts = classify(messages, model)
    assert counts["wrong_rate"] and answers(results, "a") == predicted(model, range(16), range(24, 40))


def test_a_window_on_which_the_model_fails_is_a_gap_for_its_device_alone(tmp_path):
    def run(windows, **state):
        outputs = usual(windows, **state)
        if (windows == signal("a")[20:24]).all(axis=(1, 2)).any():
            raise ArithmeticError
        return outputs

    model = model_with(4, 4)
    intake = intake_in(tmp_path, model)
    route = intake.routes[0]
    usual, route.runner = route.runner.run, route.runner._replace(run=run)
    route.queue.part_size.note = lambda *_: None
    route.queue.part_size.windows = 100
    intake.commit(blocks(0, 60, devices="ab"), 1, 0)
    assert answers(outbox(intake), "a") == predicted(model, range(20), range(24, 60))
    assert answers(outbox(intake), "b") == predicted(model, range(60), device="b")


def test_a_decision_gets_the_scores_of_the_stream():
    changes = tuple(tuple(40 * (old != new) for new in range(3)) for old in range(3))
    model = replace(model_with(4, 4), viterbi=ViterbiFilter(4000, changes))
    outputs = model.run(signal("a")[:400].reshape(-1, 4, 2).astype(float))
    given = outputs | {"passed": np.ones(100, int), "triggered": np.ones(100, int)}
    events = model.decision.run(*model.decision.arguments(given), **model.decision.layout.new_stream(100))["event"]
    results, _ = classify(blocks(0, 400), model)
    assert [round(each["t"] * RATE) // 4 for each in results] == np.flatnonzero(events >= 0).tolist()
    assert 5 < len(results) < 100


def test_a_shared_subscription_is_refused():
    with pytest.raises(InputError, match="several gateways"):
        Route(RouteSettings(model="m", topic="$share/g/sensors/+/data"), runner_of(model_with(1, 1)))


def test_states_take_bounded_memory_unless_max_devices_is_set(tmp_path, monkeypatch):
    model = model_with(4, 4)
    monkeypatch.setattr(table, "MAX_STATE_BYTES", 2 * state_bytes(model.layout))
    for max_devices, wanted in [(None, "ab"), (3, "abc")]:
        intake = intake_in(tmp_path / wanted, model, max_devices)
        intake.commit(blocks(0, 4, devices="abcd"), 1, 0)
        assert list(intake.routes[0].streams) == list(wanted)
        assert intake.routes[0].counts["device_limit"] == 4 - len(wanted)


def test_a_model_whose_states_would_not_fit_does_not_take_over(tmp_path, monkeypatch):
    model = model_with(4, 4)
    intake = intake_in(tmp_path, model, max_devices=None)
    intake.commit(blocks(0, 4, devices="abc"), 1, 0)
    monkeypatch.setattr(table, "MAX_STATE_BYTES", 2 * state_bytes(model.layout))
    with pytest.raises(InputError, match="allows 2 devices, and the route has 3"):
        intake.routes[0].check(runner_of(model))


@pytest.mark.slow
def test_kills_change_no_result(broker, tmp_path):
    model, received = model_with(6, 2), set()
    model.save(tmp_path / "m.edgeml")
    words = [sys.executable, "-m", "edge_ml", "gateway", "m.edgeml", "--broker", str(broker.address), "--state", "s"]
    listen(broker, received, lambda: True)
    for first, end in (0, 0), (0, 505), (505, 1001), (1001, 1500), (1500, 1500):
        with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any("Online at" in line for line in process.stderr)
                send(broker, blocks(first, end, devices="ab"))
                wanted = 2 * (((first + end) // 2 - 6) // 2 + 1)
                listen(broker, received, lambda wanted=wanted: len(received) >= wanted)
            finally:
                process.kill()
    results = sorted(map(json.loads, received), key=lambda each: each["t"])
    for device in "ab":
        assert answers(results, device) == predicted(model, range(1500), device=device)


def test_a_wake_word_is_named_though_its_last_window_is_background(tmp_path):
    model, values = fading_wake_word()
    intake = Intake([Route(RouteSettings(model="m"), runner_of(model))], Journal(tmp_path))
    intake.commit([Message("sensors/a/data", json.dumps({"t": 0, "x": values.tolist()}).encode())], 0, 0)
    play(intake, [])
    assert [(each["t"], each["prediction"]) for each in outbox(intake)] == [(0.15, "word")]
