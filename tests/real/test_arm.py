"""The gateway on Debian's Pythons for 64-bit and 32-bit Arm, under qemu-user."""

import json
from functools import cache, partial
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml.data import examples_for
from edge_ml.data.events import answers_over_time, events_in
from gateway.storage.intake import Message
from gateway.updates import signing
from sensors_sim.broker import HOST, free_port
from sensors_sim.gateway_process import running_gateway
from sensors_sim.scenarios.motor import Machine, vibration
from tests.real.environments import installed
from tests.support import adaptive_fleet, knocks, sounds
from tests.support.families import fitted, motors
from tests.support.int8_model import every_kind_of_layer
from tests.support.mqtt import results_on, send, wait_until
from tests.support.stateful import stateful_model
from tests.support.streams import classify

pytestmark = pytest.mark.real

START = 2**32 + 1000
"""No 32-bit number holds this time."""
ROWS_IN_A_MESSAGE = 50
NATIVE_CASES = ("detector", "events", "int8", "state")
"""These are enough for the native engine, as writing a model's C takes an emulated Python some seconds."""
ROUTE = '[[route]]\nmodel = "{name}.edgeml"\ntopic = "{name}/+/data"\nengine = "{engine}"\n'


def recording(model, values):
    channels = [channel.name for channel in model.contract.channels]
    frame = pd.DataFrame(values, columns=channels)
    return frame.assign(t=START + np.arange(len(frame)) / (model.contract.rate_hz or 100))


@cache
def cases():
    """A model and a recording, by the name of their route and device."""
    rng = np.random.default_rng(0)
    motor = motors()[:2400]
    chirps = edge_ml.train(*sounds.chirps(10, seed=0), rate=sounds.RATE, model="ridge", features="mfcc", hop=512)
    found = {
        "features": (fitted("mlp"), motor),
        "forest": (fitted("forest"), motor),
        "regression": (fitted("svm regression"), motor),
        "detector": (adaptive_fleet.detector(), vibration(Machine.drawn(rng), "imbalance", 3200, rng, 1600).round(4)),
        "events": (knocks.door(), knocks.stream(count=6)[0]),
        "sound": (chirps, sounds.chirps(2, seed=1)[0].ravel()),
        "int8": (every_kind_of_layer(), rng.uniform(-40, 40, (900, 3)).round(2)),
        "state": (stateful_model(), rng.integers(-300, 300, (400, 2))),
    }
    return {name: (model, recording(model, values)) for name, (model, values) in found.items()}


def messages_of(name, topic="sensors"):
    frame = cases()[name][1]
    blocks = [frame[at : at + ROWS_IN_A_MESSAGE].to_dict("list") for at in range(0, len(frame), ROWS_IN_A_MESSAGE)]
    return [Message(f"{topic}/{name}/data", json.dumps(block | {"t": block["t"][0]}).encode()) for block in blocks]


def on_this_host(name, part=slice(None)):
    return classify(messages_of(name)[part], cases()[name][0])[0]


def predicted(model, frame):
    if model.events is None:
        return model.reports(model.run(frame))
    events = events_in(answers_over_time(model, examples_for(model, frame, pads=False), model.run), model.decision)
    return [{"prediction": model.labels[event.label], "confidence": event.confidence / 100} for event in events]


@pytest.fixture(params=["arm64", "armhf"])
def arm(request, monkeypatch):
    """Each gateway that the test starts runs on Arm."""
    python = installed(f"arm/{request.param}/python")
    monkeypatch.setattr("sensors_sim.gateway_process.sys", SimpleNamespace(executable=python))


@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_results_are_those_of_predict_across_a_restart(arm, engine, broker, tmp_path):
    chosen = {name: case for name, case in cases().items() if engine == "numpy" or name in NATIVE_CASES}
    settings = tmp_path / "gateway.toml"
    settings.write_text("".join(ROUTE.format(name=name, engine=engine) for name in chosen))
    for name, (model, _) in chosen.items():
        model.save(tmp_path / f"{name}.edgeml")

    with results_on(broker) as results:
        for first, end in ((0, 5), (5, None)):
            total = sum(len(on_this_host(name, slice(end))) for name in chosen)
            with running_gateway(settings, broker.address, tmp_path / "state") as closing:
                send(broker, [message for name in chosen for message in messages_of(name, name)[first:end]])
                wait_until(lambda total=total: len(results) >= total)
            assert closing["engine"] == engine

    for name, (model, frame) in chosen.items():
        live = [result for result in results.values() if result["device"] == name]
        assert live == on_this_host(name), name
        expected = predicted(model, frame)
        assert [{key: result[key] for key in expected[0]} for result in live] == expected, name
    assert "alarm" in {result.get("level") for result in results.values()}


def test_a_signed_order_swaps_the_model_and_the_metrics_say_so(arm, broker, motor_files, command, tmp_path):
    signing.make_keys(tmp_path / "key")
    fitted("forest").save(tmp_path / "forest.edgeml")
    address = f"{HOST}:{free_port()}"
    options = ["--update-key", tmp_path / "key.pub", "--status", address, "--engine", "numpy"]
    with results_on(broker) as results, running_gateway(motor_files[0], broker.address, tmp_path / "state", *options):
        command("deploy", "forest.edgeml", "--key", "key", "--broker", broker.address)
        send(broker, messages_of("forest"))
        expected = on_this_host("forest")
        wait_until(lambda: len(results) >= len(expected))
        metrics = partial(build_opener(ProxyHandler({})).open, f"http://{address}/metrics", timeout=60)
        wait_until(lambda: fitted("forest").id[:12] in metrics().read().decode())
    assert list(results.values()) == expected
