import json
import random
import stat
import subprocess
import sys
import time
from collections import deque
from functools import cache
from threading import Event

import pytest

import edge_ml
from edge_ml.errors import InputError
from edge_ml.interchange.exported import export
from gateway.assembly import assemble
from gateway.config import configured
from gateway.mqtt import topics
from gateway.mqtt.connection import connection
from gateway.storage import model_store
from gateway.updates import signing, swapping
from gateway.updates.signing import Order
from sensors_sim.gateway_process import running_gateway
from tests.support.families import fitted, motors
from tests.support.mqtt import results_on, send, wait_until
from tests.support.streams import block, ends


@cache
def version(number):
    """Models for the same channels, with a window of 64 and a hop of 32; and 0, for other channels."""
    if number == 0:
        return edge_ml.train(motors().rename(columns={"az": "heat"}), model="tree", window=1)
    if number == 1:
        return fitted("linear-svm")
    return edge_ml.train(motors(), model=["lda", "tree"][number - 2], window=64, hop=32)


def flipped(content):
    return content[:-40] + bytes([content[-40] ^ 1]) + content[-39:]


def bad_models():
    return {
        version(3).content[:-100]: "cut off",
        flipped(version(3).content): "was changed",
        version(0).content: "It takes ax, ay, heat",
    }


class Site:
    """A gateway's files, and the gateway itself with no broker."""

    def __init__(self, folder):
        self.folder, self.file, self.gateway, self.answers = folder, folder / "pump.edgeml", None, []
        self.public = signing.make_keys(folder / "key")
        self.key, self.serial, self.sent = signing.private_key(folder / "key"), signing.next_serial(), 0
        version(1).save(self.file)

    def start(self, **settings):
        """An earlier one ends as if it were killed."""
        if self.gateway:
            self.swapper.close()
            self.gateway.journal.db.close()
        routes = [{"model": str(self.file), "engine": "numpy"}]
        settings = {"name": "g", "state": "state", "update_key": "key.pub", "route": routes} | settings
        self.gateway = assemble(configured(settings | {"broker": "mqtt://127.0.0.1:1"}, "test", self.folder))
        self.gateway.publish = lambda _topic, payload, **_: self.answers.append(json.loads(payload))
        self.swapper = next(
            extension for extension in self.gateway.extensions if isinstance(extension, swapping.Swapper)
        )
        return self

    def order(self, key=None, **fields):
        self.serial += 1
        return signing.sign(Order(**{"serial": self.serial, "gateways": ["g"]} | fields), key or self.key)

    def receive(self, message):
        self.gateway.inbox.messages.append((topics.UPDATE.format("g"), message, 1, False, False))
        self.gateway.settle()

    def settle(self):
        for _ in range(8):
            self.gateway.tick()
            if self.swapper.job:
                self.swapper.job.future.exception()

    def deploy(self, message):
        self.receive(message)
        self.settle()
        assert self.answers[-1]["order"] == signing.fingerprint(message)
        return self.answers[-1]

    def runs(self):
        """The version that the next result names."""
        self.gateway.intake.commit([block(self.sent, 64)], 0, 0)
        self.sent += 64
        named = json.loads(self.gateway.intake.outbox[-1][2])["model"]
        return next(number for number in (1, 2, 3) if version(number).id == named)


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(swapping, "LOOK_SECONDS", -1)
    return Site(tmp_path).start()


def test_a_good_file_takes_over_and_bad_ones_are_refused_once_and_after_a_restart(site, caplog):
    assert site.runs() == 1
    site.file.write_bytes(version(2).content)
    site.settle()
    assert site.runs() == 2
    for content, why in bad_models().items():
        caplog.clear()
        site.file.write_bytes(content)
        site.settle()
        assert site.runs() == 2
        site.start().settle()
        assert site.runs() == 2
        assert [why in message for message in caplog.messages if "refused" in message] == [True]
    assert ends(json.loads(r[2]) for r in site.gateway.intake.outbox) == list(range(63, site.sent, 32))


def test_a_good_update_takes_over_and_bad_ones_are_refused(site):
    assert site.deploy(site.order(model=version(2).content))["model"] == version(2).id
    for content, why in bad_models().items():
        answer = site.deploy(site.order(model=content))
        assert (answer["took"], answer["model"], why in answer["reason"]) == (False, version(2).id, True)
        assert site.runs() == site.start().runs() == 2
    assert len(list(site.swapper.store.folder.iterdir())) == 2


def test_only_what_is_signed_for_this_gateway_and_route_is_taken(site, tmp_path):
    signing.make_keys(tmp_path / "other")
    model = version(2).content
    good = site.order(model=model)
    wrong = [model, b"x", flipped(good), good[:-1], site.order(signing.private_key(tmp_path / "other"), model=model)]
    for message in wrong:
        assert "not signed" in site.deploy(message)["reason"]
    assert "has over" in site.deploy(bytes(signing.MAX_ORDER_BYTES + 1))["reason"]
    assert "other gateways" in site.deploy(site.order(model=model, gateways=["h"]))["reason"]
    assert "one of: pump" in site.deploy(site.order(model=model, route="fan"))["reason"]
    assert site.runs() == 1
    assert site.deploy(site.order(model=model, route="pump"))["took"]


def test_a_replay_downgrades_nothing(site):
    old, new = site.order(model=version(2).content), site.order(model=version(3).content)
    assert [site.deploy(message)["took"] for message in (old, new, new, old)] == [True, True, True, False]
    site.gateway.journal.db.close()
    for path in site.gateway.folder.glob("journal.*"):
        path.unlink()
    assert "It is old" in site.start().deploy(old)["reason"]
    assert site.runs() == 3
    yesterday = site.order(model=version(2).content, serial=signing.next_serial() - 86_400_000)
    assert "It is old" in site.start(state="wiped").deploy(yesterday)["reason"]


def test_a_rollback_withdraws_the_model_that_it_names(site):
    update = site.order(model=version(2).content)
    site.deploy(update)
    site.deploy(site.order(model=version(3).content))
    assert "does not run" in site.deploy(site.order(withdraw=version(2).id))["reason"]
    for number in (3, 2):
        site.deploy(rollback := site.order(withdraw=version(number).id[:8]))
        assert site.deploy(rollback)["took"]
        assert site.runs() == site.start().runs() == number - 1
    assert "no earlier model" in site.deploy(site.order(withdraw=version(1).id))["reason"]
    assert not site.deploy(update)["took"]


def test_of_file_and_update_the_later_change_wins(site):
    site.deploy(site.order(model=version(2).content))
    version(1).save(site.file)  # the same bytes again are no change
    site.settle()
    assert site.runs() == site.start().runs() == 2
    version(3).save(site.file)
    assert site.start().runs() == 3
    site.receive(site.order(model=version(2).content))
    version(1).save(site.file)
    site.start().settle()
    assert site.runs() == 2
    version(0).save(site.file)
    assert site.start().gateway.routes[0].runner.id == version(0).id


def test_an_exported_network_may_be_deployed(site):
    pytest.importorskip("onnxruntime")
    site.start(route=[{"model": str(site.file)}])
    assert site.deploy(site.order(model=export(version(2), "onnx"), format="onnx"))["took"]
    assert (site.runs(), site.gateway.routes[0].runner.engine) == (2, "onnx")


def test_samples_go_on_while_a_model_loads(site, monkeypatch):
    built = Event()
    monkeypatch.setattr(swapping, "load", lambda *given: built.wait(30) and model_store.load(*given))
    version(2).save(site.file)
    for _ in range(5):
        site.gateway.tick()
        assert site.runs() == 1
    assert site.swapper.job
    built.set()
    site.settle()
    assert site.runs() == 2


@pytest.mark.parametrize("writes", range(4))
def test_an_update_outlives_a_stop_before_any_of_its_writes(site, monkeypatch, writes):
    message, real, left = site.order(model=version(2).content), model_store.replacing, deque(range(writes))

    def dying(path):
        if not left:
            raise KeyboardInterrupt
        left.pop()
        return real(path)

    assert site.runs() == 1
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model_store, "replacing", dying)
        site.deploy(message)
    site.start()
    if not writes:  # it was not acknowledged, so it comes again
        site.receive(message)
    site.settle()
    assert site.runs() == 2
    assert site.deploy(message)["took"]
    assert not list((site.gateway.folder / "orders").iterdir())


def test_without_a_key_updates_are_off_and_cryptography_is_not_loaded(site):
    site.start(update_key=None).receive(site.order(model=version(2).content))
    site.settle()
    assert (site.gateway.filters, site.runs()) == (["sensors/+/data"], 1)
    script = "import sys, edge_ml.cli, gateway.assembly; sys.exit('cryptography' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
    with pytest.raises(InputError, match="no public Ed25519 key"):
        site.start(update_key="key")


def test_a_key_is_private_and_never_overwritten(command, tmp_path):
    command("deploy", "--new-key", "key")
    before = (tmp_path / "key").read_bytes()
    assert stat.S_IMODE((tmp_path / "key").stat().st_mode) == 0o600
    assert "never overwritten" in command("deploy", "--new-key", "key", expect=2).stderr
    assert (tmp_path / "key").read_bytes() == before


@pytest.mark.slow
def test_deploy_tells_who_took_refused_or_missed_it_and_the_absent_get_it_later(broker, command, tmp_path):
    site, stranger = Site(tmp_path), signing.make_keys(tmp_path / "other")
    version(2).save(tmp_path / "v2.edgeml")

    def running(name, key=site.public):
        options = "--name", name, "--update-key", str(key), "--engine", "numpy"
        return running_gateway(site.file, broker.address, tmp_path / name, *options)

    def deploy(*options, expect):
        return command(
            "deploy", "v2.edgeml", "--key", "key", "--broker", broker.address, *options, expect=expect
        ).stdout

    with running("away"):
        pass
    with running("here"), running("wary", stranger):
        told = json.loads(deploy("--json", "--timeout", 15, expect=1))["gateways"]
        outcomes = {name: (each["outcome"], each["model"]) for name, each in told.items()}
        assert outcomes == {"away": ("no answer", None), "here": ("took", version(2).id), "wary": ("refused", None)}
        printed = deploy("--rollback", "--gateway", "here", expect=0)
        assert printed.splitlines()[1].split() == ["here", "took", version(1).id[:12]]
    answers = []
    with connection(broker.address, topics.ANSWER.format("away"), answers.append), running("away"):
        wait_until(lambda: answers)
    assert json.loads(answers[0].payload)["model"] == version(2).id


def test_no_window_is_lost_or_answered_twice_under_updates_and_kills(broker, tmp_path):
    site, chance, sent = Site(tmp_path), random.Random(0), 0
    words = [sys.executable, "-m", "edge_ml", "gateway", site.file, "--broker", str(broker.address), "--name", "g"]
    words += ["--state", tmp_path / "state", "--update-key", site.public, "--engine", "numpy"]
    with results_on(broker) as results, connection(broker.address) as client:
        for number in (2, 3, 1, 2):
            content = version(number).content
            with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
                try:
                    assert any(line.startswith("Online at") for line in process.stderr)
                    client.publish(topics.UPDATE.format("g"), site.order(model=content), qos=1)
                    for _ in range(chance.randrange(1, 12)):
                        client.publish(*block(sent, 16)[:2], qos=1).wait_for_publish(30)
                        sent += 16
                        time.sleep(0.05)
                finally:
                    process.kill()
        with running_gateway(site.file, broker.address, tmp_path / "state", *map(str, words[7:])):
            record = tmp_path / "state" / "models.json"
            wait_until(lambda: json.loads(record.read_text())["serial"] == site.serial)
            send(broker, [block(sent, 64)])
            expected = list(range(63, sent + 64, 32))
            wait_until(lambda: expected[-1] in ends(list(results.values())))
    assert sorted(ends(results.values())) == expected
    assert list(results.values())[-1]["model"] == version(2).id
