"""Takes samples from a board's serial port, and answers them as they come."""

import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from threading import Event
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.data.options import Reading
from edge_ml.data.readers.columns import NAMELESS
from edge_ml.data.readers.printed import Line, LineCutter, PrintedTable, Rows, is_garbled
from edge_ml.errors import InputError
from edge_ml.ir import Engine, Floats, Function, Outputs
from edge_ml.ir.overlap import windows_of
from edge_ml.model import Channel, Interface, Model, Task
from edge_ml.model.contract import GAP_PERIODS, MIN_WINDOWED_HZ, RATE_TOLERANCE
from edge_ml.model.events import NO_LABEL
from edge_ml.model.hosting import fastest
from edge_ml.model.names import folded
from edge_ml.ports import USUAL_BAUD, Chunk, listening

log = logging.getLogger(__name__)

BLOCK_SECONDS = 0.1
MOST_CHUNKS_AT_ONCE = 100
GAP_SECONDS = 0.4
"""With no printed clock, a shorter silence is taken for a delay on the way, and not for a gap."""
RATE_SECONDS = 0.5
"""Times of arrival show the rate once they span this long."""
RATE_POINTS = 4096
GARBAGE_SECONDS = 2
"""A board may boot at another speed, but not for this long."""
HINT_SECONDS = 5


class Block(NamedTuple):
    channels: tuple[str, ...]
    values: NDArray[np.float32]
    """The shape is samples × channels."""
    rate: float | None
    """This is None until it is found."""
    is_new: bool
    """Says whether a recording begins here: at the start, and after a gap or a reset."""


class TimedBlock(NamedTuple):
    """Holds a block, and what else is known of its samples."""

    block: Block
    channels: tuple[Channel, ...]
    times: Floats
    """These are seconds by the board's clock if it prints one, or else since the first sample."""
    has_clock: bool
    arrived: Floats
    """These are by `time.monotonic`."""
    labels: NDArray[Any] | None
    """The board printed these."""


class RateMeter:
    """Finds a rate from times that many samples may share, as those of a burst or of a coarse clock do."""

    def __init__(self) -> None:
        self.points: deque[tuple[float, int]] = deque([(0.0, 0)], RATE_POINTS)
        """Each is the seconds and the samples from the end of the first burst to that of another, less all gaps."""
        self.time = 0.0
        self.is_first_burst = True

    def add(self, times: Floats, is_new: bool) -> None:
        if is_new:
            self.time, self.is_first_burst = times[0], True
        for moment, count in zip(*np.unique(times, return_counts=True), strict=True):
            seconds, samples = self.points[-1]
            if moment > self.time:
                self.points.append((seconds + moment - self.time, samples + count))
                self.time, self.is_first_burst = moment, False
            elif not self.is_first_burst:
                self.points[-1] = seconds, samples + count

    def rate(self, least_seconds: float) -> float | None:
        """Returns the median over long spans, which a late burst does not move."""
        points = np.array(self.points)
        if points[-1, 0] <= least_seconds:
            return None
        half = len(points) // 2
        seconds, samples = (points[half:] - points[:-half]).T
        return float(f"{np.median(samples / seconds):.4g}")


def are_nameless(names: Sequence[str]) -> bool:
    return all(map(NAMELESS.fullmatch, names))


class SerialSource:
    """Reads the lines that a sketch prints, by the rules for a capture in a file.

    The rate in `reading` is that of a board that prints no clock. `gap_seconds` is a model's limit for a gap.
    """

    def __init__(
        self, device: str, baud: int | None = None, reading: Reading | None = None, gap_seconds: float | None = None
    ) -> None:
        self.device = device
        self.baud = baud
        self.reading = reading or Reading()
        self.gap_seconds = gap_seconds
        self.channels: tuple[Channel, ...] = ()
        self.watch = Watch(device, baud or USUAL_BAUD)
        self.dropped = 0
        """This counts the rows that lacked a number, and the lines that could not be read."""

    def blocks(self, stop: Event) -> Iterator[Block]:
        """Yields samples several times a second while any come, until `stop` is set. It outlasts a reset or a replug.

        It raises `InputError` only before the first block: if the port cannot be opened, or gives garbage.
        """
        return (timed.block for timed in self.timed_blocks(stop))

    def timed_blocks(self, stop: Event) -> Iterator[TimedBlock]:
        meter, rate = RateMeter(), None
        began, last = None, -np.inf
        for rows in self.rows(stop):
            began = rows.arrived[0] if began is None else began
            has_clock = rows.clock is not None
            stamps = rows.arrived - began if rows.clock is None else rows.clock
            parted = rows.parted
            if not has_clock:
                usual = 1 / rate if rate else np.median(rows.silences)
                parted = parted | (rows.silences > max(GAP_SECONDS, GAP_PERIODS * usual))
            pieces = [slice(*ends) for ends in pairwise([0, *np.flatnonzero(parted[1:]) + 1, len(parted)])]
            for piece in pieces:
                meter.add(stamps[piece], parted[piece.start])
            rate = meter.rate(0) if has_clock else self.reading.rate or meter.rate(RATE_SECONDS)
            names = tuple(channel.name for channel in self.channels)
            for piece in pieces:
                times, is_new = stamps[piece], bool(parted[piece.start])
                if not has_clock and rate and (self.reading.rate or rate >= MIN_WINDOWED_HZ):
                    first = max(times[0], last + 1 / rate) if is_new else last + 1 / rate
                    times = first + np.arange(len(times)) / rate
                last = -np.inf if has_clock else times[-1]
                labels = None if rows.labels is None else rows.labels[piece]
                block = Block(names, rows.values[piece], rate, is_new)
                yield TimedBlock(block, self.channels, times, has_clock, rows.arrived[piece], labels)

    def rows(self, stop: Event) -> Iterator[Rows]:
        """Yields the rows of each connection in turn. A board that is plugged in again need not repeat its header."""
        with listening(self.device, self.baud) as chunks:
            log.info("Listening to %s at %s baud.", self.device, self.baud or USUAL_BAUD)
            watch = self.watch
            watch.note_rows()
            cutter, table = LineCutter(), PrintedTable(self.device, self.reading, self.gap_seconds)
            is_last = False
            while not is_last:
                is_last = stop.wait(0 if chunks.qsize() > MOST_CHUNKS_AT_ONCE else BLOCK_SECONDS)
                lines: list[Line] = []
                is_lost = False
                for _ in range(min(chunks.qsize(), MOST_CHUNKS_AT_ONCE * (10 if is_last else 1))):
                    chunk = chunks.get()
                    if is_lost := not chunk.content:
                        break
                    if not self.channels:
                        watch.check_text(chunk)
                    lines += cutter.lines(chunk)
                for rows in table.rows(lines, time.monotonic(), is_last or is_lost):
                    names = [channel.name for channel in rows.channels]
                    if len(names) != len(self.channels) or not are_nameless(names):
                        self.channels = rows.channels
                    watch.note_rows()
                    yield rows
                self.dropped, table.dropped = self.dropped + table.dropped, 0
                watch.problem = table.problem
                watch.hint(has_begun=bool(self.channels))
                if is_lost:
                    cutter, table = LineCutter(), PrintedTable(self.device, self.reading, self.gap_seconds)


class Watch:
    """Tells the user why no samples come."""

    def __init__(self, device: str, baud: int) -> None:
        self.device = device
        self.baud = baud
        self.heard = b""
        """These are the last bytes before the first row."""
        self.garbled_since: float | None = None
        self.problem: str | None = None
        self.hint_at = time.monotonic() + HINT_SECONDS

    def check_text(self, chunk: Chunk) -> None:
        self.heard = (self.heard + chunk.content)[-64:]
        if not is_garbled(self.heard) or (self.heard.isascii() and b"\n" in chunk.content[-2:]):
            self.garbled_since = None
        elif self.garbled_since is None:
            self.garbled_since = chunk.arrived
        elif chunk.arrived - self.garbled_since > GARBAGE_SECONDS and is_garbled(chunk.content):
            raise InputError(self.advice)

    def note_rows(self) -> None:
        self.hint_at = time.monotonic() + HINT_SECONDS
        self.garbled_since = None

    def hint(self, has_begun: bool) -> None:
        is_only_slow = not self.problem and (has_begun or b"\n" in self.heard)
        if time.monotonic() >= self.hint_at and not is_only_slow:
            self.hint_at = np.inf
            log.warning("No samples come. %s", self.advice)

    @property
    def advice(self) -> str:
        if self.garbled_since is not None:
            return (
                f"{self.device} gives no text at {self.baud} baud. Pass the speed in the sketch's Serial.begin as "
                "--baud, such as 9600, and let it print its numbers as text."
            )
        if self.heard:
            return self.problem or f"{self.device} gave too few rows. Each must end a line, as Serial.println does."
        return f"{self.device} is silent. Check that the sketch prints, and at {self.baud} baud."


class Stateful:
    """Runs a function on one stream, and keeps its state."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.engine = fastest(function)
        self.restart()

    def restart(self) -> None:
        self.states = self.function.layout.start(1)

    def run(self, given: Outputs) -> Outputs:
        owners = np.zeros(len(given["prediction"]), np.int64)
        return self.engine(*self.function.arguments(given), states=self.states, owners=owners)


class LiveAnswers:
    """Answers one stream as `predict` answers a file. `run` is an engine for real values; a `Model` has its own."""

    def __init__(self, model: Interface, run: Engine | None = None) -> None:
        if model.contract.hold_seconds:
            raise InputError("This model reads a log of changes, which only the gateway follows live.")
        if run is None:
            assert isinstance(model, Model)
            run = partial(model.outputs_of, model.engine)
        self.model = model
        self.run = run
        self.decision = Stateful(model.decision) if model.chooses else None
        self.alarm = Stateful(model.alarming) if model.task is Task.ANOMALY else None
        has_trigger = model.events and model.events.trigger and not model.layout.states
        self.trigger = fastest(model.trigger) if has_trigger else None
        self.warning: str | None = None
        """While the board's rate is not the model's, this says so."""
        self.restart()

    def restart(self) -> None:
        """Begins a recording. A detector's level goes on, as it belongs to the machine."""
        self.held = np.empty((0, len(self.model.contract.channels)), np.float32)
        self.count = 0
        """The recording has this many samples so far, of which `held` are the last."""
        self.next_start = 0
        self.states = self.model.layout.start(1) if self.model.layout.states else None
        if self.decision:
            self.decision.restart()

    def columns_in(self, channels: Sequence[str]) -> list[int]:
        """Finds the model's channels by name or, if the board's header was missed or the model had none, in order."""
        wanted, found = self.model.contract.names, list(map(folded, channels))
        if set(map(folded, wanted)) <= set(found):
            return [found.index(folded(name)) for name in wanted]
        if len(wanted) == len(found) and (are_nameless(channels) or are_nameless(wanted)):
            return list(range(len(wanted)))
        raise InputError(f"The model takes {', '.join(wanted)}, but the board prints {', '.join(channels)}.")

    def answers(self, block: Block) -> list[dict[str, Any]]:
        """Returns a result for each window that the block completes. It refuses a block that lacks a channel.

        A result has the fields that `predict` prints, with a detector's `level`. Its `event` is a label or None, and
        `sample` is the window's last, counted from the start of the recording.
        """
        contract = self.model.contract
        values = block.values[:, self.columns_in(block.channels)].astype(np.float32)
        if block.is_new:
            self.restart()
        self.check_rate(block.rate)
        self.count += len(values)
        held = np.concatenate([self.held, values])
        self.held = held[max(0, len(held) - (self.count - self.next_start)) :]
        if len(self.held) < contract.window:
            return []
        results = self.results(windows_of(self.held, contract.window, contract.hop))
        for result in results:
            result["sample"] = self.next_start + contract.window - 1
            self.next_start += contract.hop
        return results

    def check_rate(self, rate: float | None) -> None:
        wanted = self.model.contract.rate_hz
        is_series = self.model.contract.window > 1 or self.model.layout.states
        self.warning = None
        if is_series and rate and wanted and abs(rate / wanted - 1) > RATE_TOLERANCE:
            self.warning = f"The board prints at {rate:g} Hz, but the model's rate is {wanted:g} Hz."

    def results(self, windows: NDArray[np.float32]) -> list[dict[str, Any]]:
        model, ones = self.model, np.ones((len(windows), 1), np.int64)
        state = {"states": self.states, "owners": np.zeros(len(windows), np.int64)} if model.layout.states else {}
        outputs = self.run(windows, **state)
        results = [report | {"event": None} for report in model.reports(outputs)]
        if self.alarm:
            found = self.alarm.run(outputs | {"sensitivity": ones * model.alarm.sensitivity})
            for result, level in zip(results, model.alarm.reports(model.contract, found), strict=True):
                result |= level
        if self.decision:
            triggered = self.trigger(model.contract.quantize(windows))["triggered"] if self.trigger else ones
            given = {name: rows * triggered for name, rows in outputs.items()}
            events = self.decision.run(given | {"triggered": triggered, "passed": ones})["event"][:, 0]
            for at in np.flatnonzero(events != NO_LABEL):
                results[at]["event"] = model.labels[events[at]]
        return results
