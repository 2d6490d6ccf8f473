"""The keys and units of time in a message, and absences and places, which go by the gateway's own time."""

import logging
from datetime import UTC, datetime

import pytest

import edge_ml
from gateway.storage.intake import Message
from tests.support.families import motors
from tests.support.streams import SAMPLES, at_50_hz, classify, intake_in, outbox, play, stamped, windows_of

NOON = 1_772_452_800


def iso(ms):
    return datetime.fromtimestamp(NOON + ms / 1000, UTC).isoformat(timespec="milliseconds")


CLOCKS = {
    "t in s": (lambda ms: {"t": ms / 1000}, 0),
    "t in ms": (lambda ms: {"t": ms}, 0),
    "t in us": (lambda ms: {"t": ms * 1000}, 0),
    "T": (lambda ms: {"T": ms}, 0),
    "timestamp": (lambda ms: {"timestamp": ms}, 0),
    "timestamp in s": (lambda ms: {"timestamp": ms / 1000}, 0),
    "Unix ms": (lambda ms: {"Timestamp": 1000 * NOON + ms}, NOON),
    "Unix ns": (lambda ms: {"ts": (1000 * NOON + ms) * 10**6}, NOON),
    "ts": (lambda ms: {"ts": ms, "battery": 3}, 0),
    "quoted": (lambda ms: {"ts": str(ms)}, 0),
    "millis": (lambda ms: {"MILLIS": ms}, 0),
    "time_us": (lambda ms: {"time_us": ms * 1000}, 0),
    "uptime": (lambda ms: {"uptime": ms}, 0),
    "uptime of a Unix time's size": (lambda ms: {"t": 2 * 10**9 + ms}, 2e6),
    "an odd key": (lambda ms: {"sampleTimeFine": ms * 1000}, 0),
    "text": (lambda ms: {"Time": iso(ms)}, NOON),
    "date and time": (lambda ms: {"date": iso(ms)[:10].replace("-", "/"), "time": iso(ms)[11:23]}, NOON),
}


@pytest.mark.parametrize("size", [1, 8, 80])
@pytest.mark.parametrize("clock", CLOCKS)
def test_any_clock_gives_the_windows_and_times_of_one_in_seconds(clock, size):
    keys, offset = CLOCKS[clock]
    firsts = [*range(0, 160, size), *range(400, 560, size)]
    results, counts = classify([stamped(n, size, **keys(123_456 + 20 * n)) for n in firsts], at_50_hz())
    ends = [63, 95, 127, 159, 463, 495, 527, 559]
    assert [result["t"] - offset for result in results] == pytest.approx([123.456 + n / 50 for n in ends], abs=1e-5)
    assert counts == {"taken": len(firsts), "results": 8, "gap": 1}


@pytest.mark.parametrize("size", [1, 8])
@pytest.mark.parametrize("start", ["jitter", "loss", "swap", "duplicate", "outage"])
def test_trouble_in_the_first_steps_costs_no_more_than_it_does_in_seconds(start, size):
    firsts = list(range(0, 200, size))
    times = {n: 5000 + 20 * n for n in firsts}
    if start == "jitter":
        times[size] += 7
    elif start == "outage":  # its length in seconds would fit the rate in milliseconds
        times[0] -= 20_000 * size
    else:
        firsts[1:3] = {"loss": [2 * size], "swap": [2 * size, size], "duplicate": [size, size, 2 * size]}[start]
    found = [
        windows_of([stamped(n, size, **keys(times[n])) for n in firsts])
        for keys in (lambda ms: {"millis": ms}, lambda ms: {"ts": ms}, lambda ms: {"t": ms}, lambda ms: {"t": ms / 1e3})
    ]
    assert len(found[0]) >= 4 and all(each == found[0] for each in found)


@pytest.mark.parametrize("size", [1, 8, 32])
@pytest.mark.parametrize("key", ["t", "ts", "timestamp", "millis"])
def test_a_device_at_half_the_rate_gets_no_result(key, size):
    results, counts = classify([stamped(n, size, **{key: 999 + 40 * n}) for n in range(0, 640, size)], at_50_hz())
    assert not results and counts["wrong_rate"] > counts["gap"]


@pytest.mark.parametrize(("key", "step"), [("t", 20), ("t", 20_000), ("millis", 20), ("micros", 20_000)])
def test_a_counter_that_wraps_only_restarts_the_window(key, step):
    sent = [stamped(n, **{key: (n - 100) * step % 2**32}) for n in range(200)]
    assert windows_of(sent) == [SAMPLES[n : n + 64].astype("f").tobytes() for n in (0, 32, 100, 132)]


def test_new_firmware_may_count_in_another_unit():
    sent = [stamped(n, t=n / 50) for n in range(64)] + [stamped(n, t=20 * n) for n in range(100)]
    assert len(windows_of(sent)) == 2


@pytest.mark.parametrize("other", [{"time": "noon"}, {"time": 12}, {"date": "2026-03-02"}, {"T": 21.5}, {"ts": [1]}])
def test_a_key_that_only_looks_like_a_clock_costs_no_result(other):
    assert windows_of([stamped(n, **other) for n in range(128)]) == windows_of([stamped(n) for n in range(128)])


def test_a_channel_is_no_clock():
    model = edge_ml.train(motors()[["ax", "label"]].rename(columns={"ax": "millis"}), model="tree", channels="millis")
    assert classify([Message("sensors/a/data", b'{"Millis": 5000}')], model)[0][0]["t"] == 0


def test_with_no_rate_a_timestamp_of_whole_numbers_is_in_milliseconds():
    model = edge_ml.train([[0], [1]], ["shut", "open"], model="tree")
    assert classify([Message("sensors/a/data", b'{"timestamp": 123456, "ch1": 1}')], model)[0][0]["t"] == 123.456


def test_a_device_that_rests_for_1000_times_its_block_keeps_its_seconds(tmp_path):
    intake = intake_in(tmp_path, at_50_hz())
    play(intake, [(9e9 + 1280 * n, stamped(0, 64, t=1280.0 * n)) for n in range(4)])
    assert [result["t"] for result in outbox(intake)] == pytest.approx([1280 * n + 1.26 for n in range(4)])


@pytest.mark.parametrize("away", [0.01, 8, 3600])
def test_no_window_spans_an_absence_where_nothing_shows_what_was_missed(away, tmp_path):
    intake = intake_in(tmp_path, at_50_hz())
    intake.commit([stamped(n) for n in range(40)], 100, 1)
    intake.commit([stamped(n) for n in range(500, 563)], 100 + 2 * away, 100 + away)
    assert not intake.outbox
    intake.commit([stamped(563)], 100.02 + 2 * away, 100 + away)
    assert len(intake.outbox) == intake.routes[0].counts["gap"] == 1


@pytest.mark.parametrize(("queued", "least"), [(1000, 37), (2000, 73)])
def test_no_window_spans_what_a_full_queue_at_the_broker_dropped(queued, least, tmp_path):
    """The gateway is away for 40 s. Live messages come hard on the heels of the backlog."""
    intake = intake_in(tmp_path, at_50_hz())
    route, windows = intake.routes[0], []
    route.watchers.append(lambda _route, _devices, values: windows.extend(each.tobytes() for each in values))
    play(intake, [(100 + n / 50, stamped(n)) for n in range(10)], listening=1)
    backlog = [*range(10, 10 + queued), *range(2010, 2030)]
    sent = [(140.2 + 0.4 * at / len(backlog), n) for at, n in enumerate(backlog)]
    sent += [(100 + n / 50, n) for n in range(2030, 2430)]
    play(intake, [(arrived, stamped(n)) for arrived, n in sent], listening=140.2)
    unbroken = SAMPLES.astype("f").tobytes()
    assert len(windows) >= least and all(window in unbroken for window in windows)


def test_a_device_too_many_is_refused_by_name_until_another_has_long_been_silent(tmp_path, caplog):
    def send(devices, first, now, listening=0):
        intake.commit([stamped(first, 32, f"d{d}", t=first / 50) for d in devices], now, listening)

    intake = intake_in(tmp_path, at_50_hz(), max_devices=100)
    with caplog.at_level(logging.WARNING):
        for n in range(4):
            send(range(101), 32 * n, 1000 + 50 * n)
    assert sorted(result["device"] for result in outbox(intake)) == sorted([f"d{d}" for d in range(100)] * 3)
    assert "'d100' is refused" in caplog.text and intake.routes[0].counts["device_limit"] == 4
    send([100, *range(1, 100)], 128, 5000, listening=4999)
    assert "d100" not in intake.routes[0].streams
    send(range(1, 100), 160, 5050, listening=4999)
    send([100], 160, 5100, listening=4999)
    assert set(intake.routes[0].streams) == {f"d{d}" for d in range(1, 101)}
    assert intake.routes[0].counts["forgotten"] == 1


@pytest.mark.parametrize("late", [0, 7])
@pytest.mark.parametrize("size", [1, 8])
@pytest.mark.parametrize("key", ["t", "ts", "timestamp", "millis"])
def test_with_a_window_of_1_even_the_first_result_has_its_time_in_seconds(key, size, late):
    model = at_50_hz(window=1)
    sent = [stamped(n, size, **{key: 123_456 + 20 * n + (late if n == 0 else 0)}) for n in range(0, 40, size)]
    results, counts = classify(sent, model)
    assert [result["t"] for result in results] == pytest.approx([123.456 + n / 50 for n in range(40)], abs=0.01)
    assert counts == {"taken": len(sent), "results": 40}


def test_a_quoted_number_shows_order_duplicates_and_gaps():
    numbers = [*range(10), 11, 10, 11, *range(12, 70), *range(100, 164)]
    assert windows_of([stamped(n, seq=str(n)) for n in numbers]) == [
        SAMPLES[n : n + 64].astype("f").tobytes() for n in (0, 100)
    ]


def in_whole_seconds(firsts, size, key="timestamp", slowness=1):
    start = NOON if key == "timestamp" else 77
    seconds = {n: 0.3 + slowness * n / 50 for n in firsts}
    messages = [stamped(n, size, **{key: int(start + seconds[n])}) for n in firsts]
    return windows_of(messages, [NOON + seconds[n] for n in firsts])


def test_old_bursts_whose_seconds_apart_are_near_their_length_in_milliseconds_keep_their_times():
    stamps = [1_700_000_000 + 1200 * burst for burst in range(5)]  # a burst of 64 samples lasts 1,280 ms
    results, _ = classify([stamped(64 * at, 64, t=stamp) for at, stamp in enumerate(stamps)], at_50_hz())
    assert [result["t"] for result in results] == pytest.approx([stamp + 63 / 50 for stamp in stamps], abs=1.5)


@pytest.mark.parametrize("size", [26, 32, 64, 80, 128])
@pytest.mark.parametrize("key", ["timestamp", "uptime"])
def test_long_blocks_stamped_in_whole_seconds_give_every_window_once_the_rate_shows(key, size):
    before, after = range(0, 2000, size), range(2400, 2800, size)
    found = in_whole_seconds([*before, *after], size, key)
    unbroken = SAMPLES.astype("f").tobytes()
    starts = [unbroken.index(window) // 12 for window in found]
    settled = [n for n in starts if 800 <= n < 2400]
    assert settled[0] < 832 and settled == list(range(settled[0], before[-1] + size - 63, 32))
    assert [n for n in starts if n >= 2400] == list(range(2400, after[-1] + size - 63, 32))


@pytest.mark.parametrize("size", [1, 16, 26, 32])
@pytest.mark.parametrize("slowness", [0.5, 0.7, 2])
def test_whole_seconds_hide_a_wrong_rate_only_at_first(slowness, size):
    found = in_whole_seconds(range(0, 2000, size), size, slowness=slowness)
    first_seconds = SAMPLES[:600].astype("f").tobytes()
    assert all(window in first_seconds for window in found)


def test_the_log_names_the_device_of_the_first_gap(caplog):
    classify([stamped(n, device="pump7", t=n / 50) for n in (0, 1, 2, 50)], at_50_hz())
    assert "'pump7': samples are missing" in caplog.text
