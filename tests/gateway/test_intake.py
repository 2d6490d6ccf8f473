import json
import shutil
import sqlite3

import msgspec
import pytest

import edge_ml
from edge_ml import InputError
from gateway.storage.intake import Message
from gateway.storage.journal import Journal
from gateway.storage.stream_rows import COLUMNS
from gateway.streams.stream import DeviceStream
from tests.support.environment import FIXTURES
from tests.support.families import fitted, motors
from tests.support.streams import block, classify, ends, intake_in, numbered, outbox


def without_time(results):
    return [result | {"t": None} for result in results]


@pytest.mark.parametrize("snapshots", [False, True])
@pytest.mark.parametrize("make", [lambda n: block(n, at=n % 400), lambda n: numbered(n, 1, n % 400)])
def test_a_crash_with_a_long_redelivery_changes_no_result(make, snapshots, tmp_path):
    """The device reboots twice, and the broker repeats more than a stream remembers, across those reboots."""
    messages = [make(n)._replace(mid=n + 1) for n in range(1000)]
    for first in range(0, 1000, 250):
        intake = intake_in(tmp_path, smooth=3)
        again = [message._replace(dup=True) for message in messages[max(0, first - 200) : first + 5]]
        intake.commit(again + messages[first + 5 : first + 250], 1000 * first, 1000 * first)
        assert intake.routes[0].counts["redelivered"] == min(first, 200)
        if snapshots:
            intake.snapshot()
        intake.journal.db.close()
    unbroken, counts = classify(messages, smooth=3)
    assert without_time(outbox(intake_in(tmp_path))) == without_time(unbroken)
    assert (len(unbroken), counts["clock_reset"] + counts["reboot"]) == (11 + 11 + 5, 2)


def test_a_broker_may_repeat_a_message_for_every_packet_id(tmp_path):
    messages = [Message("sensors/a/data", b'{"t": %d, "ax": 0, "ay": 0, "az": 0}' % n, n) for n in range(1, 2**16)]
    (intake := intake_in(tmp_path)).commit(messages, 0, 0)
    intake.snapshot()
    intake.journal.db.close()
    (intake := intake_in(tmp_path)).commit([message._replace(dup=True) for message in messages], 0, 0)
    assert intake.routes[0].counts == {"redelivered": len(messages)}


def test_a_packet_id_that_comes_round_with_the_same_payload_from_another_device_is_no_repeat():
    first = numbered(0, 64, 1)._replace(mid=7)
    results = classify([first, first._replace(topic="sensors/b/data", dup=True)])[0]
    assert [result["device"] for result in results] == ["a", "b"]


@pytest.mark.parametrize(
    ("numbers", "results", "faults"),
    [
        ([254, 255, 0, 1], 1, {}),
        ([1, 2, 2, 3, 4], 1, {"duplicate": 1}),
        ([1, 2, 4, 5], 0, {"gap": 1}),
        ([5, 6, 4, 7, 8], 1, {"late": 1}),
        ([70, 71, 0, 1, 2, 3], 1, {"reboot": 1}),
    ],
)
def test_numbers_serve_where_there_is_no_time(numbers, results, faults):
    found, counts = classify([numbered(seq, 16, seq) for seq in numbers])
    assert len(found) == results and {k: n for k, n in counts.items() if k not in ("taken", "results")} == faults


@pytest.mark.parametrize(("listening", "results"), [(0, 0), (50, 1)])
def test_silence_is_an_outage_unless_the_gateway_was_away(listening, results, tmp_path):
    intake = intake_in(tmp_path)
    intake.commit([numbered(0, 32, 1)], 1, 0)
    intake.commit([numbered(32, 32, 2)], 60, listening)
    assert len(intake.outbox) == results


def test_one_wild_time_silences_no_device():
    results, counts = classify(
        [block(0, 64), block(64, 32, at=1e12), block(96, 64), block(160, 32, at=-5e9), block(192, 64)]
    )
    assert (ends(results), counts["gap"], counts["clock_reset"]) == ([63, 159, 255], 2, 2)


def test_smoothing_and_publishing_on_change():
    model = edge_ml.train([[0], [1]], ["off", "on"], model="tree")
    rows = [
        Message("sensors/a/data", b'{"t": %d, "ch1": %d}' % pair) for pair in enumerate([0, 0, 1, 0, 0, 1, 1, 1, 0, 0])
    ]
    assert [(r["t"], r["prediction"]) for r in classify(rows, model, smooth=3, on_change=True)[0]] == [
        (0, "off"),
        (6, "on"),
        (9, "off"),
    ]


def test_a_device_name_stays_one_level_of_a_topic(tmp_path):
    intake = intake_in(tmp_path, topic="in/#")
    intake.commit([block(0, 64)._replace(topic="in/hall/$7%")], 0, 0)
    assert (intake.outbox[0][1], outbox(intake)[0]["device"]) == ("edge-ml/hall%2F%247%25/result", "hall/$7%")


def test_the_journal_and_the_devices_stay_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.storage.intake.SNAPSHOT_BYTES", 20_000)
    intake, sizes = intake_in(tmp_path, max_devices=20), []
    for n in range(3000):
        intake.commit([block(0, 16, at=16 * n, device=f"d{n // 8}")], n, 0)
        intake.journal.delivered = intake.journal.number
        if intake.snapshot_is_due:
            intake.snapshot()
            sizes.append(intake.journal.db.execute("PRAGMA page_count").fetchone()[0])
    assert len(sizes) > 20 and sizes[-1] <= 1.05 * sizes[len(sizes) // 2]
    assert len(intake.journal.streams("m", intake.routes[0].signature)) <= 20


def test_a_full_disk_is_named_and_loses_nothing_that_was_committed(tmp_path):
    intake = intake_in(tmp_path)
    intake.commit([block(0, 64)], 0, 0)
    intake.journal.db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(InputError, match=r"disk is full.*not acknowledged"):
        intake.commit([block(64, 640)], 0, 0)
    intake.journal.db.close()
    (intake := intake_in(tmp_path)).commit([block(64, 640)], 0, 0)
    assert outbox(intake) == classify([block(0, 64), block(64, 640)])[0]


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_each_state_format_still_opens(version, tmp_path):
    """It holds one unsent result, a snapshot after 70 samples, and 10 samples since; in version 4, five wait."""
    shutil.copy(FIXTURES / f"journal-v{version}.sqlite", tmp_path / "journal.sqlite")
    intake = intake_in(tmp_path)
    intake.commit([block(80, 16)], 0, 0)
    assert ends(outbox(intake)) == [63, 95]
    assert outbox(intake)[1] == classify([block(0, 80), block(80, 16)])[0][1]


def test_a_stored_stream_has_every_field_of_every_state():
    def fields_of(state):
        for name in state.__struct_fields__:
            value = getattr(state, name)
            is_taken_apart = isinstance(value, msgspec.Struct) and not value.__struct_config__.array_like
            yield from (f"{name}.{each}" for each in fields_of(value)) if is_taken_apart else [name]

    assert sorted(fields_of(DeviceStream())) == sorted(COLUMNS)


def test_state_that_cannot_be_used_says_why(tmp_path):
    first = Journal(tmp_path)
    with pytest.raises(InputError, match="Another gateway"):
        Journal(tmp_path)
    first.db.execute("PRAGMA user_version = 5")
    first.db.close()
    with pytest.raises(InputError, match="format version 5"):
        Journal(tmp_path)


@pytest.mark.parametrize("place", [0, 4096])
def test_a_damaged_journal_is_left_as_it_is_and_its_session_outlives_it(place, tmp_path):
    journal = intake_in(tmp_path).journal
    journal.db.close()
    damaged = bytearray(journal.path.read_bytes())
    damaged[place : place + 200] = b"\xff" * 200
    journal.path.write_bytes(damaged)
    with pytest.raises(InputError, match="is damaged") as refusal:
        Journal(tmp_path)
    assert isinstance(refusal.value.__cause__, sqlite3.Error) and journal.path.read_bytes() == damaged
    journal.path.rename(tmp_path / "aside")
    assert Journal(tmp_path).client_id == journal.client_id


@pytest.mark.parametrize(
    ("family", "settings", "allowed"),
    [("tree", {}, True), ("tree", {"smooth": 2}, False), ("knn", {}, False), ("knn", {"whole_messages": True}, True)],
)
def test_a_shared_subscription_is_only_for_whole_examples(family, settings, allowed):
    messages = [block(0, 70), block(70, 70)]
    if allowed:
        results = classify(messages, fitted(family), topic="$share/g/sensors/+/data", **settings)[0]
        assert ends(results) == (list(range(140)) if family == "tree" else [63, 133])
    else:
        with pytest.raises(InputError, match="several gateways"):
            classify(messages, fitted(family), topic="$share/g/sensors/+/data", **settings)


def test_a_swap_to_another_window_loses_no_sample(tmp_path):
    (intake := intake_in(tmp_path / "a")).commit([block(0, 80)], 0, 0)
    other = edge_ml.train(motors(), model="lda", window=16, hop=16)
    intake.swap(intake.routes[0], intake_in(tmp_path / "b", other).routes[0].runner)
    intake.commit([block(80, 16)], 0, 0)
    assert ends(outbox(intake)) == [63, 47, 63, 79, 95]


def test_results_that_the_broker_does_not_take_wait_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.storage.intake.OUTBOX_IN_MEMORY", 5)
    intake, messages, sent = intake_in(tmp_path), [block(32 * n, 32) for n in range(41)], []
    for message in messages:
        intake.commit([message], 0, 0)
        intake.snapshot()
    assert (len(intake.outbox), intake.unsent) == (5, 40)
    while intake.unsent:
        intake.refill()
        sent.append(json.loads(intake.outbox.popleft()[2]))
    assert sent == classify(messages)[0]
