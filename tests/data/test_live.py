import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import edge_ml
from edge_ml.data import Reading, examples_for, read_recordings
from edge_ml.data.events import answers_over_time, events_in
from edge_ml.data.live import Block, LiveAnswers, RateMeter, Watch
from edge_ml.data.readers.printed import MAX_LINE_BYTES, MAX_WAITING_LINES, LineCutter, PrintedTable
from edge_ml.errors import InputError
from edge_ml.ports import Chunk
from tests.support.stateful import stateful_model

VALUES = np.random.default_rng(0).normal(size=(300, 3)).round(2)
BOOT = "ets Jun  8 2016 00:22:57\r\nrst:0x1 (POWERON_RESET),boot:0x13\r\nSensor ready!\r\n"
SKETCHES = {
    "header": ("x,y,z\r\n", "{1:.2f},{2:.2f},{3:.2f}\r\n"),
    "no header": ("", "{1:.2f}\t{2:.2f}\t{3:.2f}\n"),
    "plotter": ("", "x:{1:.2f} y:{2:.2f} z:{3:.2f}\r\n"),
    "several lines": ("", "Accel: {1:.2f}, {2:.2f}\r\nHeat: {3:.2f} C\r\n\r\n"),
    "clock": ("millis,x,y,z\r\n", "{0},{1:.2f},{2:.2f},{3:.2f}\r\n"),
}


def printed(sketch, values=VALUES):
    header, row = SKETCHES[sketch]
    return (BOOT + header + "".join(row.format(500 + 10 * at, *each) for at, each in enumerate(values))).encode()


def read_live(content, size=397):
    """Delivers the bytes in pieces that cut lines anywhere, five a second."""
    cutter, table, rows = LineCutter(), PrintedTable("port", Reading()), []
    for number, at in enumerate(range(0, len(content), size)):
        rows += table.rows(cutter.lines(Chunk(content[at : at + size], number / 5)), number / 5)
    return rows + list(table.rows([], 0, is_last=True)), cutter, table


def joined(rows, field):
    return np.concatenate([getattr(each, field) for each in rows])


@pytest.mark.parametrize("sketch", SKETCHES)
def test_lines_are_read_as_in_a_file_and_a_reset_parts_them(sketch, tmp_path):
    content = printed(sketch) + printed(sketch, VALUES[:50])
    (tmp_path / "capture.txt").write_bytes(content)
    saved = read_recordings(tmp_path / "capture.txt")
    rows, _, _ = read_live(content)
    assert len(rows) > 5
    assert list(rows[-1].channels) == saved.channels
    assert_array_equal(joined(rows, "values"), saved.values)
    assert np.flatnonzero(joined(rows, "parted")).tolist() == [0, 300]


@pytest.mark.parametrize("fault", [b"1.00,ovf,2.00\r\n", b"\xfe\x80\x00\xf8\x9e\r\n"])
def test_a_faulty_line_costs_no_other_and_leaves_a_gap(fault):
    lines = printed("header").splitlines(keepends=True)
    rows, _, _ = read_live(b"".join([*lines[:254], fault, *lines[254:]]))
    assert_array_equal(joined(rows, "values"), VALUES.astype(np.float32))
    assert np.flatnonzero(joined(rows, "parted")).tolist() == [0, 250]


def test_a_signal_that_rises_at_first_is_not_taken_for_a_clock():
    values = np.column_stack([90 * np.sin(np.arange(300) / 150), VALUES[:, :2]])
    assert len(read_live(printed("no header", values))[0][0].channels) == 3


@pytest.mark.parametrize("endless", [b"7" * 10**5, b"waiting for the network\n" * 5000], ids=["line", "messages"])
@pytest.mark.parametrize("before", [b"", printed("header")], ids=["at once", "after rows"])
def test_what_gives_no_row_is_not_kept(before, endless):
    _, cutter, table = read_live(before + endless, 2**14)
    assert len(cutter.rest) <= MAX_LINE_BYTES + 1
    assert len(table.head + table.last + table.waiting) <= MAX_WAITING_LINES + 300


def test_lasting_garbage_is_refused_but_not_that_of_a_boot():
    garbage, watch = np.random.default_rng(0).bytes(200), Watch("port", 115200)
    for chunk in Chunk(garbage, 0), Chunk(BOOT.encode(), 3), Chunk(garbage, 4):
        watch.check_text(chunk)
    with pytest.raises(InputError, match=r"no text at 115200 baud.*--baud"):
        watch.check_text(Chunk(garbage, 7))


def test_the_rate_is_found_through_late_bursts_and_gaps():
    meter, rng = RateMeter(), np.random.default_rng(0)
    for start in (0, 60):
        for burst in range(20):
            meter.add(np.full(12, start + burst * 12 / 119 + rng.uniform(0, 0.02)), is_new=not burst)
    assert meter.rate(0.5) == pytest.approx(119, rel=0.01)


def test_live_answers_and_events_are_those_of_a_file():
    model = stateful_model()
    takes = np.random.default_rng(0).integers(-900, 900, (2, 402, 2)).astype(np.float32)
    frame = pd.DataFrame(takes.reshape(-1, 2), columns=["x", "y"]).assign(recording=np.repeat([1, 2], 402))
    examples = examples_for(model, frame)
    events = events_in(answers_over_time(model, examples, LiveAnswers(model).run), model.decision)
    live, results = LiveAnswers(model), []
    for take in takes:
        for at in range(0, len(take), 7):
            results += live.answers(Block(("Y", "x"), take[at : at + 7, ::-1], None, not at))
    assert [each["prediction"] for each in results] == model.answers(examples.outputs(model)).tolist()
    fired = [(each["sample"], each["event"]) for each in results if each["event"]]
    assert fired == [(event.row % 402, model.labels[event.label]) for event in events] != []


@pytest.mark.parametrize("hop", [5, 40])
def test_a_model_with_no_state_answers_the_same_windows_whatever_the_blocks(hop):
    frame = pd.DataFrame(VALUES, columns=["x", "y", "z"]).assign(label=np.repeat(["a", "b"], 150))
    model = edge_ml.train(frame, model="tree", window=16, hop=hop)
    live, blocks = LiveAnswers(model), np.array_split(VALUES, 23)
    results = [each for values in blocks for each in live.answers(Block(("ch1", "ch2", "ch3"), values, None, False))]
    assert [each["sample"] for each in results] == list(range(15, 300, hop))
    assert [each["prediction"] for each in results] == model.predict(frame).tolist()


def test_a_board_that_lacks_a_channel_is_refused():
    with pytest.raises(InputError, match="takes x, y, but the board prints x, z"):
        LiveAnswers(stateful_model()).answers(Block(("x", "z"), np.zeros((4, 2)), None, True))
