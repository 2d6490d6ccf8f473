"""A file, a stream of messages and the recording of that stream give the same windows for the same stamps."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from edge_ml.data.windows import examples_for
from gateway.decoding import Decoding
from gateway.recorder.recorder import Labelling, Recorder
from tests.support.streams import SAMPLES, at_50_hz, classify, stamped, windows_of

ROWS = 400
PERIOD_MS = 20
STARTS = [
    datetime(2025, 12, 31, 23, 59, 57, tzinfo=UTC),
    datetime(2026, 3, 29, 0, 59, 57, tzinfo=UTC),  # summer time begins in Oslo
    datetime(2026, 11, 1, 5, 59, 57, tzinfo=UTC),  # and ends in New York
]
OSLO, NEW_YORK = ZoneInfo("Europe/Oslo"), ZoneInfo("America/New_York")


def written(zone=UTC, **forms):
    def keys(ms, start):
        moment = (start + timedelta(milliseconds=ms)).astimezone(zone)
        return {key: moment.strftime(form).replace("_ms", f"{ms % 1000:03}") for key, form in forms.items()}

    return keys


def unix_ms(ms, start):
    return 1000 * int(start.timestamp()) + ms


NUMBERS = {
    "t in s": lambda ms, start: {"t": ms / 1000},
    "t in ms": lambda ms, start: {"t": ms},
    "ts in us": lambda ms, start: {"ts": ms * 1000},
    "millis": lambda ms, start: {"millis": ms},
    "a unit in brackets": lambda ms, start: {"Time (ms)": ms},
    "an odd name": lambda ms, start: {"SampleTimeFine": ms * 1000},
    "Unix s": lambda ms, start: {"time": unix_ms(ms, start) / 1000},
    "Unix ns": lambda ms, start: {"timestamp": unix_ms(ms, start) * 10**6},
    "an uptime beside Unix ms": lambda ms, start: {"uptime": ms // 1000, "ts": unix_ms(ms, start)},
    "an uptime beside a timestamp": lambda ms, start: {"uptime": ms // 60_000, "timestamp": ms},
}
SPELLINGS = {
    "ISO": written(time="%Y-%m-%dT%H:%M:%S._msZ"),
    "ISO with an offset": written(OSLO, t="%Y-%m-%d %H:%M:%S.%f%z"),
    "compact": written(time="%Y%m%dT%H%M%S._ms"),
    "a zone's name": written(NEW_YORK, timestamp="%Y/%m/%d %I:%M:%S._ms %p %Z"),
    "JavaScript": written(OSLO, date="%a %b %d %Y %H:%M:%S._ms GMT%z (%Z)"),
    "date and time": written(date="%d-%b-%Y", time="%H:%M:%S:_ms"),
    "time of day": written(time="%H:%M:%S._ms"),
    "minutes": written(time="%M:%S._ms"),
}
CLOCKS = NUMBERS | SPELLINGS


def some_rows(random, count=3):
    return random.choice(np.arange(10, ROWS - 10, 10), count, replace=False)


def jitter(ms, rows, random):
    return ms + random.integers(-6, 7, ROWS), rows


def gaps(ms, rows, random):
    for row in some_rows(random):
        ms[row:] += random.choice([19, 25, 35, 60, 900, 5000, 600_000])
    return ms, rows


def losses(ms, rows, random):
    return ms, np.delete(rows, [row + n for row in some_rows(random) for n in range(random.integers(1, 4))])


def repeated_stamps(ms, rows, random):
    chosen = some_rows(random)
    ms[chosen] = ms[chosen - 1]
    return ms, rows


def duplicates(ms, rows, random):
    chosen = some_rows(random)
    return ms, np.insert(rows, chosen, rows[chosen - random.integers(1, 9)])


def swaps(ms, rows, random):
    for row in some_rows(random):
        rows[row : row + 2] = rows[row + 1], rows[row]
    return ms, rows


def reboot(ms, rows, random):
    ms[random.integers(100, 300) :] -= 1507
    return ms, rows


def coarse_ticks(ms, rows, random):
    """The first tick is a full one, since a stream cannot know of a partial one that the clock is coarse."""
    tick = random.choice([40, 100, 200, 1000])
    return (ms - ms[0]) // tick * tick, rows


def loss_in_whole_seconds(ms, rows, random):
    first = random.integers(100, 200)
    return (ms - ms[0]) // 1000 * 1000, np.delete(rows, np.s_[first : first + random.choice([1, 10, 30])])


def gaps_in_jitter(ms, rows, random):
    return jitter(*gaps(ms, rows, random), random)


TROUBLES = [jitter, gaps, gaps_in_jitter, losses, repeated_stamps, duplicates, swaps, reboot]
TROUBLES += [coarse_ticks, loss_in_whole_seconds]


def windows_in(path):
    return [bytes(window) for batch in examples_for(at_50_hz(), path).batches() for window in batch]


def write(stamps, path):
    table = pd.DataFrame([keys for _, keys in stamps])
    table[["ax", "ay", "az"]] = SAMPLES[[row for row, _ in stamps]]
    table.to_csv(path, index=False)
    return path


def record(messages, path):
    recorder = Recorder(Decoding(), at_50_hz().contract.channels, Labelling(), rate=50)
    with path.open("w", newline="") as recorder.file:
        for message in messages:
            recorder.take(message.topic, message.payload, 0)
        recorder.save()
    return path


def stamps_for(clock, trouble, seed):
    """Each sample's row in SAMPLES, and the keys that tell its time."""
    random = np.random.default_rng(seed)
    start = STARTS[seed % len(STARTS)]
    ms, rows = trouble(random.integers(10, 900) + PERIOD_MS * np.arange(ROWS), np.arange(ROWS), random)
    return [(row, CLOCKS[clock](int(ms[row]), start)) for row in rows]


def assert_same_windows(stamps, folder):
    messages = [stamped(row, **keys) for row, keys in stamps]
    windows = windows_of(messages)
    assert len(windows) >= 3
    assert windows_in(write(stamps, folder / "log.csv")) == windows
    assert windows_in(record(messages, folder / "recorded.csv")) == windows
    return windows


@pytest.mark.parametrize("clock", SPELLINGS)
def test_no_spelling_breaks_a_window_at_midnight_or_when_summer_begins_or_ends(clock, tmp_path):
    for seed in range(len(STARTS)):
        assert len(assert_same_windows(stamps_for(clock, jitter, seed)[:192], tmp_path)) == 5


@pytest.mark.parametrize(("seed", "trouble"), list(enumerate(2 * TROUBLES)))
def test_troubled_stamps_give_the_same_windows(seed, trouble, tmp_path):
    assert_same_windows(stamps_for(list(CLOCKS)[seed % len(CLOCKS)], trouble, seed), tmp_path)


def test_no_window_spans_a_missing_second(tmp_path):
    stamps = [(row, {"time_s": row // 50}) for row in [*range(150), *range(200, 400)]]
    starts = [0, 32, 64, 200, 232, 264, 296, 328]
    assert assert_same_windows(stamps, tmp_path) == [SAMPLES[n : n + 64].astype("f").tobytes() for n in starts]


def test_a_results_time_runs_past_midnight_as_a_files_does(tmp_path):
    stamps = stamps_for("time of day", jitter, 0)
    results, _ = classify([stamped(row, **keys) for row, keys in stamps], at_50_hz())
    in_file = examples_for(at_50_hz(), write(stamps, tmp_path / "log.csv")).about["t"].tolist()
    assert [result["t"] for result in results] == pytest.approx(in_file, abs=1e-6, rel=0)
    assert in_file[0] < 86_400 < in_file[-1]
