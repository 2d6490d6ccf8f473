"""A model that spells the route's channels or units in another way takes over, and reads the same messages."""

import json
import struct
from dataclasses import replace
from functools import cache

import pandas as pd
import pytest

import edge_ml
from edge_ml import InputError
from edge_ml.engines.runner import Runner
from edge_ml.model import Channel, Contract
from gateway.decoding import Decoding, decoder_for
from gateway.storage.intake import Message
from gateway.streams.takeover import same_channels
from tests.support.streams import intake_in, outbox

TOPIC = "sensors/a/data"
FORMS = {
    "plain": ({}, lambda t, temp, hum: {"t": t, "temp": temp, "air": {"hum": hum}}),
    "paths": (
        {"channels": {"temp": "env.T"}, "units": {"temp": "unit"}},
        lambda t, temp, hum: {"t": t, "env": {"T": temp}, "air": {"hum": hum}, "unit": "°C"},
    ),
    "rows": ({"rows": "data", "columns": ["air.hum", "temp"]}, lambda t, temp, hum: {"t": t, "data": [[hum, temp]]}),
    "carried": (
        {"channels": {"air.hum": "h", "temp": "c"}, "carry": {"air.hum": 60}},
        lambda t, temp, hum: {"t": t, "c": temp} | ({} if t else {"h": hum}),
    ),
    "int16": (
        {"decoder": "int16", "header": ["seq:u16"], "scale": {"temp": 0.1}, "columns": ["air.hum", "temp"]},
        lambda t, temp, hum: struct.pack("<Hhh", t, hum, 10 * temp),
    ),
    "senml": (
        {"decoder": "senml"},
        lambda t, temp, hum: [{"bt": 2**30 + t, "n": "temp", "u": "Cel", "v": temp}, {"n": "air.hum", "v": hum}],
    ),
}


@cache
def fridge(*headers):
    temp = [4 + n % 2 for n in range(40)] + [9 + n % 2 for n in range(40)]
    columns = dict(zip(headers, (temp, [50, 51] * 40), strict=True))
    frame = pd.DataFrame({"t": range(80), **columns, "label": ["cold"] * 40 + ["warm"] * 40})
    return edge_ml.train(frame, model="tree", window=4, hop=2)


def runner_of(model):
    return Runner.on_counts(model, model.id, "numpy", model.graph.run)


@pytest.mark.parametrize("form", FORMS)
def test_another_spelling_takes_over_and_keeps_its_windows_across_a_restart(form, tmp_path):
    old, new = fridge("temp (°C)", "air.hum"), fridge("Temp (Cel)", "Air.Hum")
    settings, shape = FORMS[form]
    bodies = [shape(t, 4 if t < 8 else 9, 50) for t in range(16)]
    messages = [Message(TOPIC, body if isinstance(body, bytes) else json.dumps(body).encode()) for body in bodies]
    intake = intake_in(tmp_path, old, **settings)
    intake.commit(messages[:5], 1, 0)
    intake.swap(intake.routes[0], runner_of(new))
    intake.commit(messages[5:9], 2, 0)
    intake.journal.db.close()
    intake = intake_in(tmp_path, new, **settings)
    intake.commit(messages[9:], 3, 0)
    results = outbox(intake)
    windows = [[[4 if t < 8 else 9, 50] for t in range(first, first + 4)] for first in range(0, 13, 2)]
    assert [result["prediction"] for result in results] == new.predict(windows).tolist()
    assert [result["model"] for result in results] == [old.id] + [new.id] * 6


def test_another_unit_is_refused_by_name(tmp_path):
    route = intake_in(tmp_path, fridge("temp (°C)", "air.hum")).routes[0]
    with pytest.raises(InputError, match=r"It takes Temp \(°F\), air.hum; the route has temp \(°C\)"):
        route.check(runner_of(fridge("Temp (°F)", "air.hum")))


def test_letter_case_counts_where_it_tells_things_apart():
    def contract(*channels):
        return Contract(tuple(Channel(each) if isinstance(each, str) else each for each in channels))

    door = Channel("door", states=("open", "shut"))
    assert same_channels(contract(door), contract(replace(door, states=("Open", "SHUT"))))
    assert not same_channels(contract(door), contract(replace(door, states=("shut", "open"))))
    assert not same_channels(contract(Channel("p", "mW")), contract(Channel("p", "MW")))
    assert same_channels(contract("p", "P"), contract("p", "P"))
    assert not same_channels(contract("p", "P"), contract("P", "p"))
    (samples,) = decoder_for(Decoding(decoder="senml"), contract("p"))(TOPIC, b'[{"n":"p","v":1},{"n":"P","v":2}]')
    assert samples.values == struct.pack("f", 1)
