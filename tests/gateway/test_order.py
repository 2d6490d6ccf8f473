"""Messages out of order, and one faulty stream through both the gateway and the recorder."""

import io
import math
import random
import time

import numpy as np
import pytest

from edge_ml.data import examples_for
from edge_ml.model import Channel
from gateway.assembly import assemble
from gateway.config import configured
from gateway.decoding import Decoding
from gateway.recorder.recorder import Labelling, Recorder
from gateway.streams.holes import HOLD_BYTES, HOLD_MESSAGES, HOLD_SECONDS
from tests.support.streams import at_50_hz, classify, intake_in, outbox, play, stamped, windows_of

MARKS = {
    "time": lambda n, size: {"t": n * size / 50},
    "millis": lambda n, size: {"t": 20 * n * size + 7},
    "number": lambda n, _: {"seq": n},
    "number that wraps": lambda n, _: {"seq": (n + 210) % 256},
    "number of samples": lambda n, size: {"seq": n * size},
    "both": lambda n, size: {"t": n * size / 50, "seq": n},
}


def sent(numbers, size=4, mark="time"):
    return [stamped(n * size, size, **MARKS[mark](n, size)) for n in numbers]


@pytest.mark.parametrize("size", [1, 4, 32])
@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize(("overtaken", "by"), [(1, 1), (4, 3), (3, 20), (20, 20)])
def test_messages_that_overtake_others_change_no_result(overtaken, by, mark, size):
    missing, early = range(40, 40 + overtaken), range(40 + overtaken, 40 + overtaken + by)
    order = [*range(40), *early, early[0], *missing, *range(early.stop, 130)]
    results, counts = classify(sent(order, size, mark), at_50_hz())
    assert results == classify(sent(range(130), size, mark), at_50_hz())[0]
    assert counts == {"taken": 130, "duplicate": 1, "results": len(results)}


@pytest.mark.parametrize("next_read", [[], [4]])
def test_the_gateways_own_stall_does_not_end_the_wait_for_a_message(next_read, tmp_path):
    def receive(numbers):
        gateway.inbox.messages.extend(sent(numbers, 32))
        gateway.take(time.monotonic())
        gateway.commit(time.monotonic())

    at_50_hz().save(tmp_path / "m.edgeml")
    route = {"model": "m.edgeml", "engine": "numpy"}
    gateway = assemble(configured({"route": [route], "state": "state"}, "test", tmp_path))
    gateway.online, gateway.listening = True, 1
    gateway.intake.commit(sent([0, 1, 3], 32), time.time() - 60, 1)
    for numbers in next_read, [2, 4, 5]:
        gateway.inbox.listened_at -= 60
        receive(numbers)
    gateway.journal.db.close()
    assert outbox(gateway.intake) == classify(sent(range(6), 32), at_50_hz())[0]


def test_nothing_waits_without_a_hole(tmp_path):
    intake = intake_in(tmp_path, at_50_hz())
    for n in range(64):
        intake.commit([stamped(n, t=(n + 0.3 * (-1) ** (n > 8 and n)) / 50)], 100, 1)
    intake.commit([stamped(64, t=1.28)], 100, 1)
    assert len(intake.outbox) == 1 and intake.routes[0].due == math.inf


@pytest.mark.parametrize("restart", [None, "from the log", "from a snapshot"])
def test_a_loss_delays_results_by_the_wait_and_an_absence_does_not_count(restart, tmp_path):
    intake = intake_in(tmp_path, at_50_hz())
    intake.commit(sent([0, 1, 3, 4], 32), 100, 1)
    listening = 1
    if restart:
        if restart == "from a snapshot":
            intake.snapshot()
        intake.journal.db.close()
        intake = intake_in(tmp_path, at_50_hz())
        listening = 200
    due = max(100, listening) + HOLD_SECONDS
    intake.commit([], due - 0.01, listening)
    assert (len(intake.outbox), intake.routes[0].due) == (1, due)
    intake.commit([], due, listening)
    assert (len(intake.outbox), intake.routes[0].due) == (2, math.inf)
    results = outbox(intake)
    intake.journal.db.close()
    intake = intake_in(tmp_path, at_50_hz())
    intake.commit([], 300, 250)
    intake.commit([], 400, 250)
    assert outbox(intake) == results


@pytest.mark.parametrize("size", [1, 1000])
def test_what_is_held_is_bounded(size, tmp_path):
    intake = intake_in(tmp_path, at_50_hz())
    for n in [0, 1, *range(3, 80)]:
        intake.commit([stamped(0, size, t=n * size / 50)], 100, 1)
        early = intake.routes[0].streams["a"].reordering.early
        assert len(early) <= HOLD_MESSAGES and sum(each.size for each in early) <= HOLD_BYTES
    assert not early and intake.outbox


def test_messages_that_come_after_the_wait_break_no_second_window(tmp_path):
    intake = intake_in(tmp_path, at_50_hz())
    order = [*range(10), *range(30, 40), *range(10, 30), *range(40, 46)]
    play(intake, [(100 if at < 20 else 102, message) for at, message in enumerate(sent(order))])
    assert intake.routes[0].counts == {"taken": 46, "gap": 1, "late": 20, "results": 1}


def faulty_stream(chance):
    """Returns messages, each after its time of arrival."""
    size = chance.choice([1, 1, 4, 10, 32])
    key, scale = chance.choice([("t", 0.001), ("t", 1), ("ts", 1), ("timestamp", 1), ("time_us", 1000), ("time", 1000)])
    numbered = chance.random() < 0.3
    ms, seq, now, messages = 600_000, 0, 100.0, []
    for first in range(0, 2400, size):
        luck = chance.random() * 400 / size if first > 10 * size else math.inf
        if luck < 0.3:  # a reboot
            ms, seq = 20 * chance.randrange(1, 9) + first % 19, 0
        elif luck < 0.6:  # an outage
            pause = chance.choice([200, 3000, 900_000])
            ms += pause
            now += pause / 1000
        now += size / 50
        message = stamped(first, size, **{key: ms * scale}, **({"seq": seq} if numbered else {}))
        delay = chance.choice([0.03, 0.3, 0.7, 1.5, 3]) if 1 < luck < 3 else 0
        if not 0.6 < luck < 1:  # or it is lost
            messages.append((now + delay, message))
        if 3 < luck < 5:
            messages.append((now + chance.uniform(0, 0.5), message))
        ms += 20 * size
        seq += 1
    return sorted(messages, key=lambda pair: pair[0])


@pytest.mark.parametrize("seed", range(16))
def test_a_recording_has_the_windows_that_the_gateway_cut(seed, tmp_path):
    stream = faulty_stream(random.Random(seed))
    recorder = Recorder(Decoding(), list(map(Channel, at_50_hz().contract.names)), Labelling("idle"), rate=50)
    recorder.file = io.StringIO()
    for arrived, message in stream:
        recorder.save(arrived)
        recorder.take(message.topic, message.payload, arrived)
    recorder.save()
    (tmp_path / "live.csv").write_text(recorder.file.getvalue())
    recorded = np.concatenate(list(examples_for(at_50_hz(), tmp_path / "live.csv").batches()), dtype=np.float32)
    cut = windows_of([message for _, message in stream], [arrived for arrived, _ in stream])
    assert len(cut) > 20 and [window.tobytes() for window in recorded] == cut


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_crashes_in_a_faulty_stream_change_no_result(seed, tmp_path):
    chance = random.Random(seed)
    stream = faulty_stream(chance)
    play(unbroken := intake_in(tmp_path / "unbroken", at_50_hz()), stream)
    intake = intake_in(tmp_path, at_50_hz())
    for number, (arrived, message) in enumerate(stream):
        while intake.due <= arrived:
            intake.commit([], intake.due, 0)
        intake.commit([message], arrived, 0)
        if number < 3 or (intake.due < math.inf and chance.random() < 0.03):
            intake.journal.db.close()
            intake = intake_in(tmp_path, at_50_hz())
    play(intake, [])
    assert outbox(intake) == outbox(unbroken)
