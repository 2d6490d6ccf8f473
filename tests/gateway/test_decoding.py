import json
import struct
from collections import Counter
from contextlib import suppress

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_ml.errors import InputError
from edge_ml.model import Channel, Contract
from gateway.config import configured
from gateway.decoding import Decoding, Joiner, Rejected, decoder_for
from gateway.decoding.nested import json_decoder
from gateway.storage.intake import Message
from tests.support.streams import SAMPLES, block, classify, intake_in, outbox

XY = Contract((Channel("x", "m/s²"), Channel("y", "°C")), window=4, rate_hz=100)
XYZ = Contract(tuple(map(Channel, "xyz")))
NOON = 1772452800.25


def decoded(payload, on="sensors/a/data", contract=XY, **keys):
    """Each part's device, time, number and rows; or the cause of its rejection."""
    payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    try:
        parts = decoder_for(Decoding(**keys), contract)(on, payload)
    except Rejected as rejection:
        return rejection.args[0]
    width = len(contract.channels)
    return [(p.device, p.t, p.seq, np.frombuffer(p.values, np.float32).reshape(-1, width).tolist()) for p in parts]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("a.switch:0.b", {"a": {"switch:0": {"b": 7}}}),
        ("a.pm2.5.b", {"a": {"pm2": 1, "pm2.5": {"b": 7}}}),
        ("a[1].b", {"a": [0, {"b": 7}]}),
        ("a.1[-1]", {"a": [0, [6, 7]]}),
        ("a[0]", {"a[0]": 7}),
    ],
)
def test_a_path_finds_its_value(path, message):
    assert decoded(message | {"y": 0}, channels={"x": path}) == [(None, None, None, [[7, 0]])]


@pytest.mark.parametrize(
    ("message", "keys"),
    [
        ({"d": {"x": [1, 3], "y": [2, 4]}}, {"channels": {"x": "d.x", "y": "d.y"}, "blocks": True}),
        ([[1, 2], [3, 4]], {"rows": "."}),
        ({"d": [[2, 0, 1], [4, 0, 3]]}, {"rows": "d", "columns": ["y", "other", "x"]}),
        ({"d": [{"x": 1, "y": 2}, {"Y": 4, "x": 3}]}, {"rows": "d"}),
    ],
)
def test_every_form_of_block_gives_the_same_rows(message, keys):
    assert decoded(message, **keys) == [(None, None, None, [[1, 2], [3, 4]])]


def test_rows_keep_their_own_times():
    message = {"seq": 3, "d": [{"t": 2, "x": 3, "y": 4}, {"t": 1, "x": 1, "y": 2}]}
    assert decoded(message, rows="d") == [(None, 1, 3, [[1, 2]]), (None, 2, None, [[3, 4]])]


@pytest.mark.parametrize(
    ("stamp", "keys", "t"),
    [
        *((int(NOON * 100) * 10**power, {}, NOON) for power in (1, 4, 7)),
        (NOON, {}, NOON),
        (str(NOON), {}, NOON),
        (1500, {"time_unit": "ms"}, 1.5),
        ("2026-03-02T12:00:00.250000000Z", {}, NOON),
        ("2026-03-02 12:00:00.25", {}, NOON),
        ("2026-03-02T13:00:00.25+01:00", {"time_zone": "Asia/Tokyo"}, NOON),
        ("2026-03-02T21:00:00.25", {"time_zone": "Asia/Tokyo"}, NOON),
        (None, {}, None),
        (NOON, {"time": ""}, None),
    ],
)
def test_time_is_read_in_every_form(stamp, keys, t):
    assert decoded({"t": stamp, "x": 1, "y": 2}, **keys)[0][1] == (t and pytest.approx(t, abs=1e-6, rel=0))


def test_the_device_comes_from_levels_and_fields():
    message = {"model": "TH1", "id": 142, "x": 1, "y": 2}
    assert decoded(message, device=[1, -2, "model", "id"])[0][0] == "sensors/a/TH1/142"


def nested(depth):
    return {"x": 1, "y": 2, "text": "[" * 99, "more": json.loads("[" * (depth - 1) + "]" * (depth - 1))}


@pytest.mark.parametrize("keys", [{}, {"time": ""}])
def test_nesting_has_one_limit(keys):
    assert decoded(nested(32), **keys) == [(None, None, None, [[1, 2]])]
    assert decoded(nested(33), **keys) == "too_deep"


def impulse(**changes):
    sensors = [{"name": "y", "units": "Cel"}, {"name": "X", "units": "m/s2"}]
    body = {"device_name": "node", "interval_ms": 10, "sensors": sensors, "values": [[2, 1], [4, 3]]}
    return {"protected": {"ver": "v1", "alg": "none", "iat": 5}, "signature": "0", "payload": body | changes}


ROW, SENML, IMPULSE = {"x": 1, "y": 2}, {"decoder": "senml"}, {"decoder": "edge-impulse"}
VALUE = {"decoder": "value", "topic": "n/#", "on": "n/a/x"}


@pytest.mark.parametrize(
    ("message", "keys", "cause"),
    [
        (ROW, {"time": "when"}, "bad_time"),
        (ROW, {"seq": "n"}, "bad_seq"),
        (ROW, {"device": "id"}, "no_device"),
        (ROW | {"TempUnit": "F"}, {"units": {"y": "TempUnit"}}, "wrong_unit"),
        ([[1, 2], [3]], {"rows": "."}, "ragged_block"),
        (ROW, {"only": {"port": 2}}, "not_data"),
        (ROW, {"topic": "z/#", "on": "z/a/set"}, "not_data"),
        (b"Offline", {}, "not_data"),
        (b"online", {"decoder": "int16", "contract": XYZ}, "not_data"),
        (b"12345", {"decoder": "int16"}, "bad_length"),
        (b"nan", VALUE, "not_a_number"),
        (b"None", VALUE, "not_a_number"),
        (b"1", VALUE | {"on": "n/a/set/x"}, "not_data"),
        ([{"n": "x", "v": 1, "u": "g"}], SENML, "wrong_unit"),
        ([{"n": "x", "v": 1}], SENML, "missing_channel"),
        ([{"n": "x", "v": 1, "new_": 1}], SENML, "not_senml"),
        ([{"n": "x", "v": 1, "bver": 11}], SENML, "not_senml"),
        ([{"n": n, "v": 1, "t": t} for t in (-1, 0) for n in "xy"], SENML, "wrong_rate"),
        (impulse(interval_ms=16), IMPULSE, "wrong_rate"),
        (impulse(sensors=[{"name": "y"}, {"name": "x", "units": "g"}]), IMPULSE, "wrong_unit"),
        (impulse(values=[[1]]), IMPULSE, "ragged_block"),
        (ROW, IMPULSE, "not_edge_impulse"),
    ],
)
def test_a_rejection_has_its_cause(message, keys, cause):
    assert decoded(message, **keys) == cause


@pytest.mark.parametrize("device", ["bridge", "set", "LWT"])
def test_a_device_may_be_named_like_housekeeping(device):
    assert decoded(ROW, f"sensors/{device}/data", topic="sensors/#") == [(None, None, None, [[1, 2]])]


@pytest.mark.parametrize(("order", "mark"), [("little", "<"), ("big", ">")])
def test_packed_samples_are_scaled(order, mark):
    payload = struct.pack(mark + "BHI6h", 9, 65535, 2500, -32768, 0, 4, 32767, 0, -4)
    keys = {"header": ["skip:u8", "seq:u16", "time:u32"], "time_unit": "ms", "columns": ["y", "-", "x"]}
    assert decoded(payload, decoder="int16", byte_order=order, scale={"x": 0.25}, **keys) == [
        (None, 2.5, 65535, [[1, -32768], [-1, 32767]])
    ]


def test_senml_resolves_its_base_fields():
    pack = [
        {"bn": "urn:dev:a:", "bt": NOON, "bu": "m/s2", "bv": 10, "n": "x", "t": 1, "v": 3},
        {"n": "x", "v": 1},
        {"n": "y", "u": "Cel", "v": 2},
        {"n": "y", "u": "Cel", "t": 1, "v": 4, "unknown": []},
        {"n": "max", "v": 0},
        {"bn": "", "bv": 0, "bt": 0, "bu": "", "n": "b/x", "t": -5, "vb": True},
        {"bn": "b/y", "t": -5, "v": 6},
    ]
    assert decoded(pack, **SENML) == [
        ("urn:dev:a", NOON, None, [[11, 12]]),
        ("urn:dev:a", NOON + 1, None, [[13, 14]]),
        ("b", None, None, [[1, 6]]),
    ]


def test_senml_relative_times_count_from_the_arrival():
    pack = [{"n": f"a{n}", "t": (at - 63) / 2000 - 5, "v": 1} for at in range(64) for n in "xyz"]
    results, _ = classify([Message("sensors/a/data", json.dumps(pack).encode())], **SENML)
    assert [result["t"] for result in results] == [-5]


def test_edge_impulse_rows_follow_the_sensors_names():
    assert decoded(impulse(), topic="in", **IMPULSE) == [("node", None, None, [[1, 2], [3, 4]])]
    flat = impulse(sensors=[{"name": "x", "units": "N/A"}], values=[1, 2])
    assert decoded(flat, contract=Contract(XY.channels[:1]), **IMPULSE) == [(None, None, None, [[1], [2]])]


@pytest.mark.parametrize(
    ("topic_filter", "topic", "place", "device"),
    [
        ("+/sensor/+/state", "pump/sensor/door/state", "door", "pump"),
        ("+/+/+/state", "pump/binary_sensor/door/state", "binary_sensor/door", "pump"),
        ("shellies/+/#", "shellies/plug/relay/0", "relay/0", "plug"),
        ("z/#", "z/hall/left/door", "door", "hall/left"),
        ("hall/+", "hall/door", "door", "hall"),
    ],
)
def test_a_bare_state_finds_its_channel_and_device(topic_filter, topic, place, device):
    contract = Contract((Channel("d", states=("closed", "open")),))
    keys = {"decoder": "value", "topic": topic_filter, "channels": {"d": place}}
    assert decoded(b"OPEN\n", topic, contract, **keys) == [(device, None, None, [[1]])]


KEYS = st.sampled_from(["x", "y", "X", "t", "seq", "n", "v", "bn", "bt", "bv", "vs", "u", "payload", "d"])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["x", "y", "\ud800", "1"])
DOCUMENTS = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=9)


@given(DOCUMENTS)
def test_any_document_is_taken_or_rejected(document):
    for keys in ({}, {"rows": "."}, {"carry": 1, "device": "d"}, SENML, IMPULSE, VALUE, {"decoder": "int16"}):
        outcome = decoded(document, **keys)
        assert isinstance(outcome, str) or not any(np.isinf(part[3]).any() for part in outcome)


@given(st.fixed_dictionaries({"x": LEAVES, "y": st.floats(-9, 9)}, optional={"t": LEAVES, "seq": LEAVES, "d": LEAVES}))
def test_the_fast_path_agrees_with_the_general_one(message):
    outcomes = [None, None]
    for at, make in enumerate((decoder_for, json_decoder)):
        with suppress(Rejected):
            outcomes[at] = list(make(Decoding(), XY)("t", json.dumps(message).encode()))
    assert outcomes[0] == outcomes[1]


def joined(events, **keys):
    """The rows from (time, channel, value), with the state stored and read back after each."""
    settings, held, rows, counts = Decoding(decoder="value", topic="n/+", **keys), [], [], Counter()
    decode, joiner = decoder_for(settings, XYZ), Joiner(settings, XYZ)
    for t, name, value in events:
        (sample,) = decode(f"n/{name}", str(value).encode())
        if row := joiner.row(held, sample, t, False, counts):
            rows.append(np.frombuffer(row.values, np.float32).tolist())
        held = msgspec.msgpack.decode(msgspec.msgpack.encode(held))
    return rows, counts["incomplete"]


@pytest.mark.parametrize("lost", "xyz")
@pytest.mark.parametrize(("period", "order"), [(0, "xyz"), (0.1, "xyz"), (10, "xyz"), (10, "zxy"), (10, "yzx")])
def test_a_lost_value_costs_one_row_and_shifts_none(period, order, lost):
    events = [(n * period, name, n) for n in range(6) for name in order if (n, name) != (2, lost)]
    assert joined(events) == ([[n] * 3 for n in (0, 1, 3, 4, 5)], 1)


def test_no_row_has_a_value_older_than_the_limit():
    assert joined([(0, "x", 1), (1.5, "y", 1), (3, "z", 1)], join=2) == ([], 1)
    events = [(0, "x", 1), (1, "y", 2), (2, "z", 3), (10, "y", 4), (10.5, "y", 5), (11, "x", 6)]
    assert joined(events, carry=10) == ([[1, 2, 3], [1, 4, 3], [6, 5, 3]], 3)


def test_a_slow_channel_is_carried_into_joined_rows():
    events = [(0, "z", 9)] + [(t, name, t) for t in (5, 10, 70) for name in "xy"]
    assert joined(events, carry={"z": 60}) == ([[5, 5, 9], [10, 10, 9]], 1)


@pytest.mark.parametrize("snapshot", [False, True])
def test_half_a_row_outlives_a_restart(snapshot, tmp_path):
    keys = {"decoder": "value", "topic": "n/+/+"}
    messages = [Message(f"n/a/a{n}", str(v).encode()) for row in SAMPLES[:64] for n, v in zip("xyz", row, strict=True)]
    intake = intake_in(tmp_path, **keys)
    intake.commit(messages[:100], 1, 0)
    if snapshot:
        intake.snapshot()
    intake.journal.db.close()
    intake = intake_in(tmp_path, **keys)
    intake.commit(messages[100:], 1, 0)
    intake.journal.db.close()
    (result,), (expected,) = outbox(intake), classify([block(0, 64)])[0]
    assert (result["prediction"], result["confidence"]) == (expected["prediction"], expected["confidence"])


@pytest.mark.parametrize("keys", [{"decoder": "value"}, {"carry": 5.0}, {"join": 1.0}])
def test_joining_is_refused_on_a_shared_subscription(keys):
    with pytest.raises(InputError, match="several gateways"):
        classify([], topic="$share/g/n/#", whole_messages=True, **keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"scale": 2}, 'route 1: scale does not go with decoder = "json", only with "int16"'),
        ({"decoder": "xml"}, "route 1, decoder"),
        ({"channels": {"q": "a"}}, 'channels: the model has no channel "q". It takes x, y'),
        ({"carry": {"q": 1}}, 'carry: the model has no channel "q"'),
        ({"carry": 0}, "route 1, carry"),
        ({"device": 4}, "device: sensors/./data has no level 4"),
        ({"decoder": "int16", "device": "id"}, "device is a level"),
        ({"decoder": "int16", "header": ["seq"]}, "header lists"),
        ({"decoder": "int16", "header": ["time:u32"]}, "time_unit"),
        ({"rows": "d", "columns": ["x"]}, 'columns must list "y"'),
        ({"time_zone": "Nowhere"}, "time_zone: there is no"),
        ({"ignore": ["a#"]}, "ignore: "),
    ],
)
def test_an_error_names_its_key(keys, message):
    with pytest.raises(InputError, match=message):
        decoder_for(configured({"route": [{"model": "m"} | keys]}, "f.toml").route[0], XY)
