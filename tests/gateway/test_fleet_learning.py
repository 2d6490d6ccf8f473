"""One model for a fleet, with a memory for each device. The gateway has no broker here."""

import json
import logging
import shutil
import time
from dataclasses import replace

import msgspec
import pytest

import edge_ml
from edge_ml.errors import InputError
from edge_ml.interchange.exported import export
from gateway.checking import check
from gateway.config import configured
from gateway.mqtt import topics
from gateway.status.home_assistant import entities
from gateway.status.metrics import Metrics
from gateway.storage import model_store
from gateway.updates import signing
from gateway.updates.signing import Order
from tests.support.adaptive_fleet import LEARN, after_learning, answers, detector, hops, windows
from tests.support.environment import FIXTURES
from tests.support.families import fitted


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["numpy", "native", "onnx", "tflite"])
@pytest.mark.parametrize("batch", [7, 1000])
def test_a_device_answers_as_the_model_that_learned_its_first_windows(site, engine, batch):
    pytest.importorskip({"onnx": "onnxruntime", "tflite": "ai_edge_litert"}.get(engine, "numpy"))
    site.start(engine=engine)
    together = [message for pair in zip(hops("a", 25, 200), hops("b", 0, 175), strict=True) for message in pair]
    messages = hops("a", 0, 25) + together + hops("b", 175, 200)
    for first in range(0, len(messages), batch):
        site.receive(*messages[first : first + batch])
    for device in "ab":
        assert site.said(device) == after_learning(detector(), windows(device))
        assert [prediction for prediction, _ in site.said(device)[-40:]] == ["anomaly"] * 40
    last = site.row("a")["result"]
    assert last["threshold"] == detector().learn(windows("a")[:LEARN]).scores(windows("a")[:1])[0, 1]


def test_a_device_with_several_operating_states_learns_until_it_is_ready(site):
    detector(slots=2).save(site.folder / "m.edgeml")
    site.start(learn=32).receive(*hops("a", 0, 16), *hops("a", 16, 60, scale=-3))
    learned = [prediction for prediction, _ in site.said("a")].count("learning")
    assert 32 < learned < 59 and site.row("a")["memory"] == "learned"


def test_on_a_route_that_does_not_learn_the_trained_model_answers(site):
    site.start(learn=None).receive(*hops("a", 0, 60))
    assert site.said("a") == answers(detector(), windows("a")[:59])
    assert "does not learn" in site.order(memory="relearn", device="a")["reason"]


def test_what_cannot_learn_is_refused_with_the_way_out(tmp_path):
    def checked(content, file="m.edgeml", **route):
        (tmp_path / file).write_bytes(content)
        return check(configured({"route": [{"model": file, "learn": LEARN} | route]}, "test", tmp_path), [])

    assert checked(detector().content, engine="numpy")["routes"][0]["learn"] == LEARN
    with pytest.raises(InputError, match="needs 32 windows"):
        checked(detector().content, learn=31)
    with pytest.raises(InputError, match="several gateways"):
        checked(detector().content, topic="$share/g/sensors/+/data", whole_messages=True)
    with pytest.raises(InputError, match="again with --adaptive"):
        checked(replace(detector(), learning=None).content, engine="numpy")
    with pytest.raises(InputError, match="Only an anomaly detector"):
        checked(fitted("linear-svm").content, engine="numpy")
    pytest.importorskip("onnxruntime")
    with pytest.raises(InputError, match="only the trained model"):
        checked(export(detector(), "onnx"), "m.onnx")


@pytest.mark.parametrize(
    ("settings", "key", "expected"),
    [
        ({"on_change": True, "smooth": 5}, "level", [None, "normal", None, "normal", "warning", "alarm"]),
        ({"events": True}, "prediction", ["learning", "normal", "learning", "normal", "anomaly"]),
    ],
)
def test_where_only_changes_are_published_learning_is_said_once(site, settings, key, expected):
    site.start(**settings).receive(*hops("a", 0, 60), site.signed(memory="relearn", device="a"), *hops("a", 60, 200))
    assert [result[key] for result in site.results("a")] == expected


def test_learning_has_no_vote(site):
    site.start(smooth=9).receive(*hops("a", 0, 45))
    assert site.said("a")[LEARN] == after_learning(detector(), windows("a"))[LEARN]


def test_an_order_takes_effect_at_its_place_among_the_samples(site):
    relearn, forget = site.signed(memory="relearn", device="a"), site.signed(memory="forget", device="a")
    site.start().receive(*hops("a", 0, 51), relearn, *hops("a", 51, 101), forget, *hops("a", 101, 120))
    site.start().receive(*hops("a", 120, 200))
    model, of = detector(), windows("a")
    expected = after_learning(model, of[:50]) + after_learning(model, of[50:100]) + answers(model, of[100:])
    assert site.said("a") == expected


def test_an_order_for_an_unknown_device_or_one_that_is_replayed_changes_nothing(site):
    site.start().receive(*hops("a", 0, 10), old := site.signed(memory="relearn", device="a"), *hops("a", 10, 60))
    assert "knows no device 'b'" in site.order(memory="forget", device="b")["reason"]
    site.receive(old)
    assert "It is old" in site.published[topics.ANSWER.format("g")].decode()
    assert site.report()["memories"] == {"learning": 0, "learned": 1, "other_model": 0, "no_memory": 0}


def test_an_order_is_carried_out_once_though_a_kill_comes_before_its_answer(site, monkeypatch):
    def dying(_path):
        raise KeyboardInterrupt

    site.start().receive(*hops("a", 0, 51))
    order = site.signed(memory="relearn", device="a")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model_store, "replacing", dying)
        site.receive(order)
    site.start().receive(*hops("a", 51, 60), order, *hops("a", 60, 200))
    assert site.said("a")[50:] == after_learning(detector(), windows("a")[50:])
    assert json.loads(site.published[topics.ANSWER.format("g")])["took"]


def test_an_order_waits_for_the_model_that_was_deployed_before_it(site):
    site.start().receive(*hops("a", 0, 51), site.signed(model=detector(1).content), site.signed(memory="relearn"))
    site.start().settle()
    site.receive(*hops("a", 51, 200))
    assert site.said("a")[50:] == after_learning(detector(1), windows("a")[50:])


def test_orders_of_the_first_release_are_read_and_a_model_is_still_sent_as_one(site):
    first = {"serial": 1, "gateways": ["g"], "route": None, "model": b"m", "format": "edgeml", "withdraw": ""}
    body = msgspec.msgpack.encode(first)
    order = signing.verified(site.key.sign(b"edge-ml update 1\n" + body) + body, site.key.public_key())
    assert order == Order(1, ["g"], model=b"m")
    assert msgspec.msgpack.decode(signing.sign(order, site.key)[64:]).keys() <= first.keys()


@pytest.mark.parametrize("snapshots", [False, True])
def test_a_kill_at_any_stage_changes_no_result(site, snapshots):
    for first in range(0, 200, 25):
        site.start().receive(*hops("a", first, first + 20))
        if snapshots:
            site.gateway.intake.snapshot()
        site.receive(*hops("a", first + 20, first + 25))
    assert site.said("a") == after_learning(detector(), windows("a"))


def test_a_memory_outlives_its_stream_and_there_are_at_most_max_devices(site):
    site.start(max_devices=1)
    now = time.time()
    site.gateway.intake.commit(hops("a", 0, 60), now - 2000, 0)
    site.gateway.intake.commit(hops("b", 0, 60), now - 1000, 0)
    assert list(site.route.streams) == ["b"] and site.route.counts["memory_limit"] == 59
    assert site.said("b") == answers(detector(), windows("b")[:59])
    site.gateway.intake.snapshot()
    site.start(max_devices=1).gateway.intake.commit(hops("a", 160, 200), now, 0)
    assert site.said("a")[59:] == after_learning(detector(), windows("a"))[160:]


def test_a_new_model_starts_no_learning_and_a_rollback_finds_the_memories_again(site, caplog):
    site.start().receive(*hops("a", 0, 51), *hops("half", 0, 21), *hops("off", 0, 3))
    site.order(memory="forget", device="off")
    told = site.order(model=detector(1).content)["memories"]
    assert "another model's: 1" in told and "--relearn-missing" in told and told in caplog.text
    site.start().receive(*hops("a", 51, 61), *hops("half", 21, 200))
    assert site.said("a")[50:] == answers(detector(1), windows("a")[50:60])
    assert site.said("half")[20:] == after_learning(detector(1), windows("half")[20:])
    assert "another model's" in site.retained("a")["reason"]

    assert site.order(memory="relearn")["memories"].startswith("The device 'a' will learn")  # "half" has learned by now
    site.receive(*hops("a", 61, 121))
    assert site.said("a")[60:] == after_learning(detector(1), windows("a")[60:120])
    assert site.order(withdraw=detector(1).id)["took"]
    site.start().receive(*hops("a", 121, 200))
    assert site.said("a")[120:] == after_learning(detector(), windows("a"))[120:]
    assert site.row("off")["memory"] == "no_memory"
    assert "cannot learn" in site.order(model=replace(detector(1), learning=None).content)["reason"]


def test_a_device_keeps_the_memory_of_the_model_before_and_no_more(site):
    site.start().receive(*hops("a", 0, 45))
    for seed, first in ((1, 45), (2, 90)):
        site.order(model=detector(seed).content)
        site.order(memory="relearn", device="a")
        site.receive(*hops("a", first, first + 45))
        site.order(withdraw=detector(seed).id)
        assert site.row("a")["memory"] == "learned"
    assert len(site.route.learning.memories.records["a"].learned) == 2


def test_a_rollback_ends_a_lesson_under_the_withdrawn_model(site):
    site.start().receive(*hops("a", 0, 141))
    site.order(model=detector(1).content)
    site.order(memory="relearn")
    site.receive(*hops("a", 141, 153))
    assert "this model: 1; learning: 0" in site.order(withdraw=detector(1).id)["memories"]
    site.start().receive(*hops("a", 153, 200))
    assert site.said("a")[152:] == after_learning(detector(), windows("a"))[152:]


def test_memories_follow_a_route_by_its_topic_and_not_by_its_name(site):
    site.start(name="pumps").receive(*hops("a", 0, 20))
    site.gateway.intake.snapshot()
    site.start(name="fans", topic="fans/+/data")
    assert not site.route.learning.memories.records
    site.start(name="pumps").receive(*hops("a", 20, 30))
    site.start(name="renamed").receive(*hops("a", 30, 200))
    assert site.said("a") == after_learning(detector(), windows("a"))


def test_a_kill_and_a_new_name_change_no_result(site):
    site.start().receive(*hops("a", 0, 20))
    site.start().receive(*hops("a", 20, 100))
    site.start(name="renamed").receive(*hops("a", 100, 200))
    assert site.said("a") == after_learning(detector(), windows("a"))


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("file", ["m.edgeml", "v2.edgeml"])
def test_a_restart_with_another_file_takes_no_device_for_new(site, file, killed, caplog):
    site.start().receive(*hops("a", 0, 51))
    if not killed:
        site.gateway.intake.snapshot()
    detector(1).save(site.folder / file)
    site.start(model=file).receive(*hops("a", 51, 60))
    assert site.row("a")["memory"] == "other_model" and "another model's: 1" in caplog.text
    detector().save(site.folder / "m.edgeml")
    assert site.start().report()["memories"]["learned"] == 1
    site.start(learn=None)
    assert "kept but not used" in caplog.text


def test_a_damaged_memory_is_dropped_and_the_trained_model_answers(site, caplog):
    site.start().receive(*hops("a", 0, 51))
    memories = site.route.learning.memories
    memories.keep("a", memories.learned("a")[:-2] + b"\1\2")
    site.gateway.intake.snapshot()
    site.start().receive(*hops("a", 51, 60))
    assert site.said("a")[50:] == answers(detector(), windows("a")[50:59])
    assert "Dropped the memory of the device 'a'" in caplog.text
    assert site.order(memory="relearn")["memories"].startswith("The device 'a' will learn")


def test_a_damaged_lesson_starts_again(site):
    site.start().receive(*hops("a", 0, 21))
    lesson = site.route.learning.memories.lesson("a")
    lesson.memory = lesson.memory[:-2] + b"\1\2"
    site.gateway.intake.snapshot()
    site.start().receive(*hops("a", 21, 200))
    assert site.said("a")[20:] == after_learning(detector(), windows("a")[20:])


def test_the_memories_of_format_3_answer_and_go_on_learning(site):
    """In its snapshot "a" has learned, "b" has learned 20 windows and "c" forgot. Its log has 5 more of b's."""
    (site.folder / "state").mkdir()
    shutil.copy(FIXTURES / "fleet-v3.sqlite", site.folder / "state" / "journal.sqlite")
    model = edge_ml.load(shutil.copy(FIXTURES / "fleet-v3.edgeml", site.folder / "m.edgeml"))
    site.start().receive(*hops("a", 51, 200), *hops("b", 26, 200), *hops("c", 3, 200))
    for device in "ab":
        assert site.said(device) == after_learning(model, windows(device))
    assert site.said("c")[2:] == answers(model, windows("c")[2:])


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_route_can_learn_in_each_state_format(site, version):
    """The third holds records of a model that is long gone: one learned, one half learned, and one told to forget."""
    (site.folder / "state").mkdir()
    shutil.copy(FIXTURES / f"journal-v{version}.sqlite", site.folder / "state" / "journal.sqlite")
    site.start().receive(*hops("b", 0, 30))
    site.gateway.intake.snapshot()
    site.start().receive(*hops("b", 30, 200))
    assert site.said("b") == after_learning(detector(), windows("b"))
    assert len(site.said("a")) == 1  # the result that had not been sent
    old = int(version == 3)
    assert site.report()["memories"] == {"learned": 1, "learning": old, "other_model": old, "no_memory": old}


def test_the_status_shows_how_far_a_device_is_and_holds_it_to_its_own_ranges(site):
    site.start().receive(*hops("a", 0, 21))
    row = site.row("a")
    assert (row["state"], row["progress"], row["anomalous"]) == ("learning", {"windows": 20, "needed": LEARN}, False)
    assert site.retained("a")["progress"] == row["progress"]
    assert b'edge_ml_memories{memory="learning",route="m"} 1' in Metrics(site.monitor).text()
    assert [entity.value for entity in entities(site.route.runner, row["result"])] == [None, None, "", None]
    site.receive(*hops("a", 21, 60))
    assert (site.retained("a")["state"], site.report()["drifting"]) == ("working", 0)

    site.receive(*hops("a", 60, 70, scale=8))
    row = site.row("a")
    assert row["state"] == "out of range" and "all that it learned" in row["reason"] and row["anomalous"]
    site.receive(*hops("a", 70, 80))
    assert site.row("a")["state"] == "working"

    site.order(memory="forget", device="a")
    site.receive(*hops("a", 80, 100))
    assert "no memory" in site.row("a")["reason"] and site.report()["drifting"] == 1
    site.order(memory="relearn", device="a")
    site.receive(*hops("a", 100, 102))
    report = site.report()
    assert (site.row("a")["state"], report["drifting"], report["drift"]["windows"]) == ("learning", 0, 0)


def test_once_a_route_learns_its_devices_are_no_longer_out_of_range(site):
    site.start(learn=None).receive(*hops("a", 0, 20))
    assert site.row("a")["state"] == "out of range"
    site.gateway.intake.snapshot()
    site.start().receive(*hops("a", 20, 21))
    assert site.row("a")["progress"] == {"windows": 1, "needed": LEARN}


def test_saturated_windows_are_not_learned_and_the_user_is_told(site, caplog):
    site.start().receive(*hops("a", 0, 60, scale=1000))
    assert site.said("a") == [("learning", None)] * 59 and site.route.counts["out_of_reach"] == 59
    state = site.retained("a")
    assert state["state"] == "out of range" and "cannot be learned" in state["reason"]
    assert [record.levelno for record in caplog.records if "cannot be learned" in record.message] == [
        logging.WARNING
    ] * 2
    site.receive(*hops("a", 60, 200))
    assert site.said("a")[60:] == after_learning(detector(), windows("a")[60:])
