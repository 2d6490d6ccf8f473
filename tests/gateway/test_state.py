"""The state folder, and when the journal is written."""

import socket
import stat

import pytest

from edge_ml.engines.native import NativeEngine, cached_library
from edge_ml.errors import InputError
from gateway.config import configured
from gateway.mqtt import topics
from gateway.mqtt.pacing import Pacing
from gateway.storage.journal import Journal
from gateway.storage.state_folder import default_folder, old_key, state_folder
from gateway.storage.waiting import Arrival
from tests.support.families import fitted
from tests.support.streams import block, classify, intake_in, outbox


@pytest.fixture
def old(tmp_path, monkeypatch):
    """Makes a default state folder as an older edge-ml named it, and returns its journal."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def make(name="g", broker="127.0.0.1", topic="sensors/+/data", more=""):
        journal = Journal(tmp_path / "edge-ml" / old_key(name, topics.parse_broker(broker), topic))
        journal.remember("filters", f'["{topic}"{more}]')
        journal.db.close()
        return journal

    return make


def folder_for(broker="localhost"):
    return state_folder(configured({"name": "g", "broker": broker, "route": [{"model": "m"}]}, "test"))


def test_of_several_old_folders_that_for_this_broker_and_topic_is_carried_over(old):
    ours, _, _ = old(), old(topic="other/+"), old(broker="elsewhere.invalid")
    assert folder_for() == folder_for("127.0.0.1") == default_folder("g")
    assert (folder_for() / "client-id").read_text() == ours.client_id


def test_old_folders_that_cannot_be_told_apart_are_listed(old):
    old(topic="a/+"), old(topic="b/+")
    with pytest.raises(InputError, match=r"(?s)may be that of.*for [ab]/\+.*for [ab]/\+"):
        folder_for()


def test_an_old_folder_of_another_name_or_in_use_stays(old):
    old(socket.gethostname(), topic="other/+"), old("h", more=', "edge-ml/gateways/h/update"')
    running = Journal(old("i").path.parent)
    assert not folder_for().exists()
    running.db.close()


def test_a_gateway_that_is_given_a_name_does_not_lose_its_old_state_in_silence(old):
    unnamed = old(socket.gethostname()).path.parent
    with pytest.raises(InputError, match=unnamed.name):
        folder_for()
    unnamed.rename(default_folder("g"))
    assert (folder_for() / "client-id").exists()


def test_an_older_gateway_of_this_name_that_runs_is_a_second_one(old):
    running = Journal(old().path.parent)
    with pytest.raises(InputError, match="--name"):
        folder_for()
    running.db.close()


def test_only_its_owner_can_read_a_journal(tmp_path):
    tmp_path.chmod(0o755)
    for _ in range(2):
        journal = Journal(tmp_path)
        journal.remember("key", "value")
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
        journal.db.close()
        journal.path.chmod(0o644)


def test_only_results_force_a_commit_and_a_replay_gives_the_same(tmp_path):
    intake, messages = intake_in(tmp_path), [block(n) for n in range(128)]
    for message in messages[:100]:
        intake.waiting.unstored.append(Arrival(0, 0, 0, [message]))
        intake.take_first()
    assert (intake.journal.number, len(intake.unstored)) == (2, 4)
    intake.journal.db.close()
    (intake := intake_in(tmp_path)).commit(messages[96:], 0, 0)
    assert outbox(intake) == classify(messages)[0]


@pytest.mark.parametrize("window", [1, 10, 20])
def test_a_backlog_is_held_up_only_briefly_by_any_window(window):
    pacing, now, waited = Pacing(), 1.0, 0.0
    while now < 120:
        pacing.hold(list(range(1, window + 1)), 0, now)
        wait = max(0, pacing.due - now)
        pacing.release(now + wait)
        waited += wait
        now += wait + 0.01
    assert waited < 3


@pytest.mark.parametrize("damage", [lambda data: data[:5000], lambda data: data[:4096] + bytes(4096) + data[8192:]])
def test_a_damaged_native_library_is_rebuilt(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    graph = fitted("tree").graph
    library = cached_library(graph)
    library.write_bytes(damaged := damage(library.read_bytes()))
    assert cached_library(graph).read_bytes() != damaged
    NativeEngine(graph)
