import numpy as np
import pytest

import edge_ml
from edge_ml.data import examples_for
from gateway.mqtt import topics
from gateway.storage.intake import Message
from sensors_sim.fleet.payloads import MessageFormat
from sensors_sim.fleet.replay import deal, replayed
from tests.support.families import annotated_motors, fitted, motors
from tests.support.streams import PERIOD, SAMPLES, block, classify, ends


@pytest.mark.parametrize("size", [1, 7, 200])
@pytest.mark.parametrize("hop", [5, 16, 21])
def test_any_blocks_give_the_offline_results(size, hop):
    model = edge_ml.train(motors(), model="tree", window=16, hop=hop)
    results, _ = classify([block(first, size) for first in range(0, 1400, size)], model)
    starts = range(0, 1400 - 15, hop)
    assert [r["prediction"] for r in results] == model.predict([SAMPLES[at : at + 16] for at in starts]).tolist()
    assert ends(results) == [at + 15 for at in starts]
    assert len({result["id"] for result in results}) == len(results)


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"[1, 2]", "not_an_object"),
        (b'{"ax": "one", "ay": 1, "az": 1}', "not_a_number"),
        (b'{"ax": 1, "ay": null, "az": 1}', "not_a_number"),
        (b'{"ax": 1e39, "ay": 1, "az": 1}', "not_a_number"),
        (b'{"ax": 1, "ay": [1], "az": 1}', "not_a_number"),
        (b'{"ax": [1, 2], "ay": [1], "az": [1]}', "ragged_block"),
        (b'{"ax": [], "ay": [], "az": []}', "ragged_block"),
        (b'{"t": "noon", "ax": 1, "ay": 1, "az": 1}', "bad_time"),
        (b'{"t": true, "ax": 1, "ay": 1, "az": 1}', "bad_time"),
        (b"[" * 100_000, "too_deep"),
        (b" " * 2**21, "too_large"),
        (b'{"AX": 1, "Ay": 1, "az": 1, "battery": "ok"}', "taken"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_payload_is_counted_by_its_cause(payload, cause):
    assert classify([Message("sensors/a/data", payload)])[1] == {cause: 1}


def test_a_retained_message_is_no_sample():
    assert classify([block(0, 64)._replace(retain=True)]) == ([], {"retained": 1})


def test_a_duplicate_and_a_lost_sample_are_counted():
    assert classify([block(1), block(2), block(2), block(4)])[1] == {"taken": 3, "duplicate": 1, "gap": 1}


@pytest.mark.parametrize(("resumes", "cause"), [(5000, "gap"), (0, "clock_reset")])
def test_no_window_spans_an_outage_or_a_reboot(resumes, cause):
    results, counts = classify([block(0, 60, at=1000), block(60, 60, at=resumes), block(120, 4, at=resumes + 60)])
    assert (ends(results), counts[cause]) == ([resumes + 63], 1)


def test_ten_samples_lost_between_long_blocks_are_a_gap():
    results, counts = classify([block(0, 100), block(110, 100)])
    assert (ends(results), counts["gap"]) == ([63, 95, 173, 205], 1)


def test_blocks_of_a_device_with_a_slow_clock_join_up():
    results, counts = classify([block(first, 200, at=first * 1.04) for first in range(0, 1000, 200)])
    assert (len(results), counts["gap"]) == (5 + 24, 1)


@pytest.mark.parametrize("clock", [np.floor, lambda t: t.round(1), lambda t: t + np.sin(t * 1e4) * 0.017])
def test_coarse_and_jittery_clocks_give_the_offline_results(clock):
    frame = motors().drop(columns=["recording", "subject"]).assign(t=clock(np.arange(8000) / 50))
    model = edge_ml.train(frame, model="tree", window=128)
    results, _ = classify([block(row, at=t / PERIOD) for row, t in enumerate(frame["t"])], model)
    offline = model.reports(examples_for(model, frame).run(model.contract, model.graph.run))
    assert [result["prediction"] for result in results] == [report["prediction"] for report in offline]
    assert len(results) == 124


@pytest.mark.parametrize("family", ["naive-bayes", "linear regression", "tree multilabel", "dbscan", "forest anomaly"])
def test_every_task_gives_its_offline_results(family):
    model, frame = fitted(family), annotated_motors()[:800]
    recordings = examples_for(model, frame).recordings
    played = MessageFormat(block=25).emissions(replayed(recordings, deal(recordings, 1)[0]))
    results, _ = classify([Message(emission.topic, emission.payload) for emission in played], model)
    offline = model.reports(examples_for(model, frame).run(model.contract, model.graph.run))
    assert [{key: result[key] for key in offline[0]} for result in results] == offline


def test_a_device_at_another_rate_gets_no_result():
    results, counts = classify([block(first, at=first / 2) for first in range(64)])
    assert (results, counts["wrong_rate"]) == ([], 1)


@pytest.mark.parametrize(
    ("topic", "topic_filter", "device"),
    [
        ("sensors/a/data", "#", "a"),
        ("x/hall/7/raw", "x/+/+/raw", "hall/7"),
        ("x/a/b", "x/#", "a/b"),
        ("x/y", "x/y", "x/y"),
    ],
)
def test_the_device_comes_from_the_topic(topic, topic_filter, device):
    assert topics.device_of(topic, topic_filter) == device
