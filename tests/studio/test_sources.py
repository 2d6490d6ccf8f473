"""The simulator and a broker as sources."""

import errno
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from edge_ml.data import read_recordings
from edge_ml.data.live import Block
from edge_ml.errors import InputError
from gateway.config import Access
from gateway.decoding import Decoding
from gateway.mqtt.connection import connection
from studio.feed import Feed
from studio.project import Project
from studio.sources import BrokerSource, SimulatedSource
from tests.studio.board import until


def test_the_last_rows_of_the_simulator_are_kept_as_a_take(tmp_path):
    source = SimulatedSource("wearable")
    source.state = "running"
    with Feed(Project(tmp_path), source, "the simulator") as feed:
        until(lambda: feed.count >= 10)
        with feed.lock:
            end = feed.count
            feed.keep("running", "", 10)
    assert_array_equal(read_recordings(tmp_path).values, source.states["running"][end - 10 : end])


def test_a_take_is_refused_while_nothing_comes(tmp_path):
    with pytest.raises(InputError, match="No samples are coming from COM3"):
        Feed(Project(tmp_path), None, "COM3").begin_take("wave", "")


def test_a_full_disk_ends_the_take_with_its_whole_rows(tmp_path, monkeypatch):
    values = np.random.default_rng(0).normal(size=(50, 1)).astype(np.float32)
    feed, block = Feed(Project(tmp_path), None, "COM3"), Block(("x",), values, 100, False)
    feed.take(block)
    feed.begin_take("wave", "")
    feed.take(block)
    file = feed.taking.file

    def fill_up(text, write=file.write):
        write(text[:-3])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(file, "write", fill_up)
    feed.take(block)
    assert (feed.taking, "No space left" in feed.problem) == (None, True)
    assert [take[1:4] for take in feed.project.takes] == [(0, 50, "wave")]
    assert_array_equal(read_recordings(tmp_path).values, values)


@pytest.mark.slow
def test_a_take_from_a_broker_holds_the_samples_of_one_device(tmp_path, broker):
    values = np.random.default_rng(0).integers(-99, 99, (100, 10))
    source = BrokerSource(Access(broker=str(broker.address)), Decoding(), rate=100)
    with Feed(Project(tmp_path / "project"), source, "the broker") as feed, connection(broker.address) as client:
        sent = 0

        def send_one():
            nonlocal sent
            for device, sign in (("a", 1), ("b", -1)) if feed.count else (("a", 1),):
                message = {"t": 1_700_000_000 + sent / 10, "x": (sign * (1000 + values[sent % 100])).tolist()}
                client.publish(f"sensors/{device}/data", json.dumps(message), qos=1).wait_for_publish()
            sent += 1

        until(lambda: send_one() or feed.is_live)
        feed.begin_take("hum", "", seconds=1)
        until(lambda: send_one() or feed.project.takes)
    taken = read_recordings(tmp_path / "project").values[:, 0].astype(int) - 1000
    assert len(taken) == 100
    assert taken.tobytes() in np.tile(values.ravel(), 2).tobytes()
