"""Messages for a gateway, and its results without a broker."""

import json
import math
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import edge_ml
from edge_ml.engines.runner import Runner
from gateway.config import RouteSettings
from gateway.storage.intake import Intake, Message
from gateway.storage.journal import Journal
from gateway.streams.routes import Route
from tests.support.families import fitted, motors

PERIOD = 1 / 2000


SAMPLES = motors()[["ax", "ay", "az"]].to_numpy()


def block(first, count=1, at=None, device="a"):
    rows = SAMPLES[first : first + count]
    values = dict(zip(["ax", "ay", "az"], (rows.T if count > 1 else rows[0]).tolist(), strict=True))
    payload = json.dumps({"t": (first if at is None else at) * PERIOD} | values).encode()
    return Message(f"sensors/{device}/data", payload)


def intake_in(folder, model=None, max_devices=100, **settings):
    model = model or fitted("linear-svm")
    runner = Runner.on_counts(model, model.id, "numpy", model.graph.run)
    return Intake([Route(RouteSettings(model="m", **settings), runner, max_devices=max_devices)], Journal(folder))


def outbox(intake):
    return [json.loads(payload) for _, _, payload in intake.outbox]


def classify(messages, model=None, **settings):
    """The results and the counts."""
    with TemporaryDirectory() as folder:
        intake = intake_in(Path(folder), model, **settings)
        intake.commit(messages, 0, 0)
        play(intake, [])
        intake.journal.db.close()
    return outbox(intake), intake.routes[0].counts


def play(intake, arrivals, listening=0):
    """Commits each message at its time of arrival, as a live gateway would, and lets every wait run out."""
    route = intake.routes[0]
    for arrived, message in [*arrivals, (math.inf, None)]:
        while route.due <= arrived and route.due < math.inf:
            intake.commit([], route.due, listening)
        if message:
            intake.commit([message], arrived, listening)


@cache
def at_50_hz(window=64):
    frame = motors().drop(columns=["recording", "subject"]).assign(t=[n / 50 for n in range(len(SAMPLES))])
    return edge_ml.train(frame, model="tree", window=window, hop=max(1, window // 2))


def stamped(first, count=1, device="a", **keys):
    """A block with these keys in place of its time."""
    message = block(first, count, device=device)
    body = json.loads(message.payload)
    del body["t"]
    return message._replace(payload=json.dumps(keys | body).encode())


def windows_of(messages, arrivals=None):
    """The bytes of each window that a route cuts for the model at 50 Hz."""
    windows = []
    with TemporaryDirectory() as folder:
        intake = intake_in(Path(folder), at_50_hz())
        intake.routes[0].watchers.append(lambda _route, _names, values: windows.extend(map(bytes, values)))
        play(intake, zip(arrivals or [0] * len(messages), messages, strict=True))
        intake.journal.db.close()
    return windows


def ends(results):
    return [round(result["t"] / PERIOD) for result in results]


def numbered(first, count, seq):
    body = json.loads(block(first, count).payload)
    del body["t"]
    return Message("sensors/a/data", json.dumps(body | {"seq": seq}).encode())
