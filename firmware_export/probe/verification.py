"""This module makes the report of `edge-ml verify --port`, with a model's mismatches and time on a board."""

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.overlap import as_one_recording
from edge_ml.model import Model, Task
from firmware_export.probe.files import window_entry
from firmware_export.probe.link import WAY_OUT, BoardWasResetError, Link
from firmware_export.probe.modelled import ModelledTime, modelled_time
from firmware_export.probe.protocol import ID_DIGITS, Hello
from firmware_export.probe.reference import right_answers
from firmware_export.targets.chips import Chip, chip_named
from firmware_export.verify.stream import windows_in, with_rests
from firmware_export.verify.verification import KeptExamples, compared

if TYPE_CHECKING:
    from serial import Serial

log = logging.getLogger(__name__)

MOST_RESETS = 3
HELLO_BYTES = 256
"""A HELLO takes no more than this on the wire, and nor does what an answer has beside the model's integers."""
TIMING_WORDS = 2
PROGRESS_SECONDS = 10


@dataclass(frozen=True)
class BoardVerification:
    """The times are by the clock of whatever answers on the port. They are None if that clock stands still."""

    port: str
    model_id: str
    optimize: str
    entry: str
    """It names what was timed: predict, run or invoke; or answer or event, together with feed, over one hop."""
    compared: list[str]
    """It names the parts of each window's answer."""
    examples: int
    """It counts the user's examples and the extreme inputs."""
    extreme_examples: int
    mismatches: int
    """It counts the windows with any wrong integer."""
    first_mismatch: str | None
    milliseconds: float | None
    """It is the mean over the user's examples, or else over the extreme inputs."""
    longest_milliseconds: float | None
    longest_feed_milliseconds: float | None
    retries: int
    resets: int
    modelled: ModelledTime | None


@dataclass
class Comparison:
    """This class sends recordings to a board, and keeps what their answers showed."""

    model: Model
    link: Link
    hello: Hello
    compared: list[str] = field(default_factory=list)
    windows: int = 0
    faults: dict[int, str] = field(default_factory=dict)
    """It describes each wrong window by its number. A fault stands even if the window is sent again after a reset."""
    longest_feed: int = 0
    resets: int = 0
    last_progress: float = field(default_factory=time.monotonic)

    def check(self, counts: NDArray[Any]) -> list[int]:
        """Sends the windows as one recording. Returns the ticks of each, or in a stream of each hop."""
        if self.hello.streams:
            return self.check_stream(as_one_recording(counts, self.model.contract.hop))
        return self.check_pieces(counts, list(counts))

    def check_stream(self, samples: NDArray[Any]) -> list[int]:
        contract, windows = self.model.contract, windows_in(self.model, samples)
        pieces = np.split(samples, contract.window + contract.hop * np.arange(len(windows)))[:-1]
        return self.check_pieces(windows, pieces)[1:]  # the first answer follows a whole window, and not a hop

    def check_pieces(self, windows: NDArray[Any], pieces: list[NDArray[Any]]) -> list[int]:
        """Sends the samples that complete each window. After a reset, it starts again with the first."""
        parts = right_answers(self.model, windows, self.hello)
        self.compared = list(parts)
        names = [
            f"{name}[{at}]" if rows.shape[1] > 1 else name
            for name, rows in parts.items()
            for at in range(rows.shape[1])
        ]
        right = np.hstack(list(parts.values()))
        self.link.reply_bytes = HELLO_BYTES + 2 * 4 * len(names)  # every byte may be escaped
        while True:
            try:
                require_model(self.link, self.model)
                ticks = [
                    self.check_window(self.windows + at, piece, right[at], names) for at, piece in enumerate(pieces)
                ]
                self.windows += len(windows)
                return [each for each in ticks if each is not None]
            except BoardWasResetError:
                self.note_reset()

    def check_window(self, number: int, samples: NDArray[Any], right: NDArray[Any], names: list[str]) -> int | None:
        """Returns the window's ticks, or None if it had no answer."""
        *early, answer = self.link.send(samples.astype(f"<i{self.model.contract.bits // 8}").ravel())
        if time.monotonic() > self.last_progress + PROGRESS_SECONDS:
            log.info("%s windows so far, with %s mismatches.", f"{number:,}", f"{len(self.faults):,}")
            self.last_progress = time.monotonic()
        if any(early) or not answer or len(answer) != 4 * (TIMING_WORDS + len(right)):
            self.faults.setdefault(number, "the answer came early, not at all, or with another size")
            return None
        ticks, longest_feed = np.frombuffer(answer, "<u4", TIMING_WORDS).tolist()
        self.longest_feed = max(self.longest_feed, longest_feed)
        found = np.frombuffer(answer, "<i4")[TIMING_WORDS:]
        for at in np.flatnonzero(found != right)[:1]:
            self.faults.setdefault(number, f"{names[at]} is {found[at]} on the board and {right[at]} in the reference")
        return int(ticks)

    def note_reset(self) -> None:
        self.resets += 1
        if self.resets == MOST_RESETS:
            raise InputError(
                f"{self.link.port.name}: the board was reset {MOST_RESETS} times. Check its power and its watchdog, "
                "and give it more stack: verify with --chip and without --port says how much the model needs."
            )
        log.warning("The board was reset, so the recording starts again.")

    def milliseconds(self, ticks: float, timings: int = 1) -> float | None:
        """Converts the sum of so many timings, less what the timing itself took."""
        if not ticks or not self.hello.ticks_per_second:
            return None
        return 1000 * max(0, ticks - timings * self.hello.idle_ticks) / self.hello.ticks_per_second


def require_model(link: Link, model: Model) -> Hello:
    """Starts a recording. Refuses a board that holds another model."""
    hello = link.begin()
    if hello.model_id != model.id[:ID_DIGITS]:
        ids = f"holds the model {hello.model_id}, and this one is {model.id[:ID_DIGITS]}"
        raise InputError(f"{link.port.name}: the board {ids}. {WAY_OUT}")
    return hello


def warn_of_omissions(model: Model, hello: Hello) -> None:
    """Says what the board leaves unchecked, and how to change that."""
    with_room = "If the board has room, define NAME_PROBE_%s as 1 in NAME_probe.c."
    in_a_stream = "Call NAME_probe_stream on the board for that."
    if not hello.results:
        log.warning("The scores are not checked. %s", with_room % "RESULT")
    if model.task is Task.ANOMALY and not hello.levels:
        needs_a_stream = model.graph.states and not hello.streams
        log.warning("The level is not checked. %s", in_a_stream if needs_a_stream else with_room % "LEVEL")
    if model.gives_events and not hello.streams:
        log.warning("The events are not checked. %s", in_a_stream)


def modelled_for(
    model: Model, hello: Hello, windows: NDArray[Any], chip: Chip | None, mhz: float | None
) -> ModelledTime | None:
    """Returns the time for the chip that the user or else the board names. The check stands without it."""
    if not (chip or hello.chip):
        return None
    try:
        clocked = (chip or chip_named(hello.chip)).at(mhz or hello.cpu_hz / 1e6 or None)
        return modelled_time(model, clocked, windows, hello.optimize, hello.streams)
    except InputError as error:
        log.warning("There is no modelled time. %s", error)
        return None


def verify_board(
    model: Model,
    port: "Serial",
    batches: Iterable[NDArray[Any]] = (),
    chip: Chip | None = None,
    mhz: float | None = None,
    stream: bool = False,
) -> BoardVerification:
    """Sends extreme inputs and the user's `batches` of counts to the responder on the port, and compares its answers.

    The board says whether it takes windows or a stream. With `stream`, one that takes windows is refused.
    """
    link = Link(port, HELLO_BYTES)
    hello = require_model(link, model)
    if stream and not hello.streams:
        raise InputError(f"{port.name}: the board checks windows. Call NAME_probe_stream there, or leave out --stream.")
    warn_of_omissions(model, hello)
    comparison, extremes = Comparison(model, link, hello), extreme_counts(model.graph.input)
    on_extremes = comparison.check(extremes)
    if hello.streams and model.gives_events and len(model.check_counts):
        comparison.check_stream(with_rests(model.check_counts))
    made_up = comparison.windows
    sample: KeptExamples = []
    ticks = [each for counts in compared(batches, None, sample) for each in comparison.check(counts)] or on_extremes

    first_mismatch = None
    if comparison.faults:
        first = min((number for number in comparison.faults if number >= made_up), default=min(comparison.faults))
        place = f"your example {first - made_up + 1:,}" if first >= made_up else f"made-up input {first + 1}"
        first_mismatch = f"In {place}, {comparison.faults[first]}."
    timings = model.contract.hop + 1 if hello.streams else 1
    stream_entry = "event" if model.gives_events else "answer"
    return BoardVerification(
        port=port.name,
        model_id=model.id,
        optimize=hello.optimize,
        entry=stream_entry if hello.streams else window_entry(model),
        compared=comparison.compared,
        examples=comparison.windows,
        extreme_examples=made_up,
        mismatches=len(comparison.faults),
        first_mismatch=first_mismatch,
        milliseconds=comparison.milliseconds(sum(ticks) / max(1, len(ticks)), timings),
        longest_milliseconds=comparison.milliseconds(max(ticks, default=0), timings),
        longest_feed_milliseconds=comparison.milliseconds(comparison.longest_feed),
        retries=link.retries,
        resets=comparison.resets,
        modelled=modelled_for(model, hello, np.concatenate(sample or [extremes]), chip, mhz),
    )
