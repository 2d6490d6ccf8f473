"""A code for a missing value, which training knew, is missing in the gateway too."""

import json
import struct
from functools import cache

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml.data import Reading, examples_for
from edge_ml.engines.runner import Runner
from edge_ml.interchange.exported import export
from gateway.checking import check
from gateway.config import configured
from gateway.storage.intake import Message
from tests.support.streams import classify, intake_in, outbox, play

CODE = -127
TOPIC = "sensors/a/data"
START = 2**30


def readings(count, seed=0):
    """A fridge that is cold for the first half, in whole numbers, once a second."""
    rng = np.random.default_rng(seed)
    warm = np.arange(count) >= count // 2
    values = {"temp": 4 + 5 * warm + rng.integers(-1, 2, count), "hum": rng.integers(1, 60, count)}
    return pd.DataFrame({"t": START + np.arange(count), **values, "label": np.where(warm, "warm", "cold")})


@cache
def fridge(window=4, hop=2, codes=(CODE, 0)):
    return edge_ml.train(readings(200), model="tree", window=window, hop=hop, missing_value=codes, missing="drop")


def with_codes(seed):
    """Runs of every length that matters, in either channel and in both, at the start and at the end too."""
    rng = np.random.default_rng(seed)
    frame = readings(400, seed).drop(columns="label").astype({"temp": float, "hum": float})
    for length in (1, 1, 1, 1, 2, 2, 3, 9, 10, 10, 11, 25):
        first = rng.integers(400)
        frame.loc[first : first + length - 1, rng.choice(["temp", "hum"])] = rng.choice([CODE, 0.0, -0.0])
    frame.loc[[0, 399], "temp"] = CODE
    return frame


def blocks(frame, size):
    for first in range(0, len(frame), size):
        body = frame[first : first + size].to_dict("list")
        yield Message(TOPIC, json.dumps(body | ({"t": body["t"][0]} if "t" in body else {})).encode())


@pytest.mark.parametrize("missing", ["drop", "fill"])
@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize(("window", "hop"), [(8, 3), (4, 6), (1, 1)])
@pytest.mark.parametrize("size", [1, 7, 400])
def test_the_windows_are_those_of_predict_even_across_crashes(missing, timed, window, hop, size, tmp_path):
    model = fridge(window, hop)
    frame = with_codes(seed=size + window)
    frame = frame if timed else frame.drop(columns="t")
    messages = list(blocks(frame, size))
    windows = []
    counted = 0
    for part, first in enumerate(range(0, len(messages), 23)):
        intake = intake_in(tmp_path, model, missing=missing)
        intake.routes[0].watchers.append(lambda _route, _devices, values: windows.extend(values))
        play(intake, [(START, message) for message in messages[first : first + 23]])
        counted += intake.routes[0].counts["missing_value"]
        if part % 2:
            intake.snapshot()
        intake.journal.db.close()
    offline = examples_for(model, frame, reading=Reading(missing=missing))
    np.testing.assert_array_equal(windows, np.concatenate(list(offline.batches())))
    assert counted == frame[["temp", "hum"]].isin([CODE, 0]).any(axis=1).sum()


def senml(rows):
    return [{"n": name, "t": row["t"], "v": row[name]} for row in rows for name in ("temp", "hum")]


def edge_impulse(rows):
    sensors = [{"name": "temp"}, {"name": "hum"}]
    values = [[row["temp"], row["hum"]] for row in rows]
    return {"t": START, "payload": {"interval_ms": 1000, "sensors": sensors, "values": values}}


def int16(rows):
    return struct.pack("<I", START) + b"".join(struct.pack("<hh", 10 * row["temp"], 10 * row["hum"]) for row in rows)


FORMS = {
    "samples": ({}, lambda rows: rows),
    "quoted": ({}, lambda rows: [row | {"temp": str(row["temp"])} for row in rows]),
    "nested": ({"channels": {"temp": "a.temp", "hum": "a.hum"}}, lambda rows: [{"t": r["t"], "a": r} for r in rows]),
    "rows": ({"rows": "."}, lambda rows: [rows]),
    "joined": ({"join": 0.5}, lambda rows: [{"t": r["t"], key: r[key]} for r in rows for key in ("temp", "hum")]),
    "senml": ({"decoder": "senml"}, lambda rows: [senml(rows)]),
    "edge-impulse": ({"decoder": "edge-impulse", "time": "t"}, lambda rows: [edge_impulse(rows)]),
    "int16": ({"decoder": "int16", "scale": 0.1, "header": ["time:u32"], "time_unit": "s"}, lambda rows: [int16(rows)]),
}
WARM = [{"t": START + n, "temp": CODE if n == 5 else 9, "hum": 30} for n in range(12)]


def messages_of(bodies):
    return [Message(TOPIC, body if isinstance(body, bytes) else json.dumps(body).encode()) for body in bodies]


def answers(results):
    return [(result["t"] - START, result["prediction"]) for result in results]


@pytest.mark.parametrize("form", FORMS)
def test_a_code_is_missing_in_every_payload(form):
    settings, shape = FORMS[form]
    results, counts = classify(messages_of(shape(WARM)), fridge(), **settings)
    assert answers(results) == [(t, "warm") for t in (3, 6, 8, 10)]
    assert counts.keys() == {"taken", "results", "missing_value"} and counts["missing_value"] == 1


def test_a_code_is_missing_as_a_bare_value():
    messages = [Message(f"fridge/{key}", b"%d" % row[key]) for row in WARM for key in ("temp", "hum")]
    results, counts = classify(messages, fridge(), decoder="value", topic="+/+")
    assert ([result["prediction"] for result in results], counts["missing_value"]) == (["warm"] * 3, 1)


def test_the_index_of_a_state_is_no_code():
    frame = readings(200).assign(door=["open", "shut"] * 100)
    model = edge_ml.train(frame, model="tree", window=1, states="door", missing_value=[0, 1], missing="drop")
    bodies = [{"temp": 9, "hum": 30, "door": door} for door in ("open", "shut")]
    assert classify(messages_of(bodies), model)[1] == {"taken": 2, "results": 2}


def test_codes_come_and_go_with_a_swapped_model(tmp_path):
    intake = intake_in(tmp_path, fridge(codes=()))
    route = intake.routes[0]
    rows = [{"t": START + n, "temp": CODE if n % 8 == 1 else 9, "hum": 30} for n in range(18)]
    for first, end, model in [(0, 3, fridge()), (3, 13, fridge(codes=())), (13, 18, fridge(codes=()))]:
        intake.commit(messages_of(rows[first:end]), 0, 0)
        intake.swap(route, Runner.on_counts(model, model.id, "numpy", model.graph.run))
    assert [t for t, _ in answers(outbox(intake))] == [6, 8, 11, 13, 15, 17]
    assert route.counts["missing_value"] == 1


@pytest.mark.parametrize("form", ["edgeml", "onnx", "tflite"])
def test_check_counts_a_code_with_any_file_of_the_model(form, tmp_path):
    path = tmp_path / f"fridge.{form}"
    path.write_bytes(fridge().content if form == "edgeml" else export(fridge(), form))
    route = {"model": str(path), "engine": "numpy" if form == "edgeml" else form}
    report = check(configured({"route": [route]}, "test"), [(TOPIC, json.dumps(row)) for row in WARM])
    outcomes = [message["routes"][0] for message in report["messages"]]
    assert [at for at, outcome in enumerate(outcomes) if "missing_value" in outcome["causes"]] == [5]
    results = [result["payload"] for outcome in outcomes for result in outcome["results"]]
    assert answers(results) == [(t, "warm") for t in (3, 6, 8, 10)]


@pytest.mark.parametrize("learns_at_the_gateway", [True, False])
def test_a_code_stays_missing_for_what_learns(learns_at_the_gateway, tmp_path):
    options = {"task": "anomaly", "adaptive": True, "window": 4, "missing_value": CODE, "missing": "drop"}
    model = edge_ml.train(readings(800).drop(columns="label"), **options)
    windows = readings(800, seed=1)[["temp", "hum"]].to_numpy()[:400].reshape(-1, 4, 2)
    (model if learns_at_the_gateway else model.learn(windows)).save(tmp_path / "m.edgeml")
    route = {"model": "m.edgeml", "engine": "numpy", "learn": 32 if learns_at_the_gateway else None}
    config = configured({"route": [route]}, "test", tmp_path)
    dead = [(TOPIC, json.dumps({"t": START + n, "temp": CODE, "hum": 30})) for n in range(20)]
    assert "the cause is missing_value" in check(config, dead)["failures"][0]
