"""Follows a source on a thread of its own: it keeps the last seconds, writes the take, and asks the model."""

import logging
import time
from collections import deque
from contextlib import suppress
from threading import Event, RLock, Thread
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.data.live import Block, LiveAnswers
from edge_ml.errors import InputError
from edge_ml.model import Model
from studio.project import Project
from studio.sources import Source
from studio.taking import Taking

log = logging.getLogger(__name__)

SHOWN_SECONDS = 8
FEWEST_SHOWN = 200
SILENT_SECONDS = 3
START_SECONDS = 0.5
"""A source that cannot be opened says so within this time."""


class Answer(NamedTuple):
    end: int
    """So many samples had come at the end of its window."""
    result: dict[str, Any]


class Feed:
    def __init__(self, project: Project, source: Source, title: str) -> None:
        self.project, self.source, self.title = project, source, title
        self.channels: tuple[str, ...] = ()
        self.rate: float | None = None
        self.recent: NDArray[np.float32] = np.empty((0, 0), np.float32)
        self.count = 0
        """So many samples have come."""
        self.unbroken = 0
        """So many have come since the last gap."""
        self.heard = 0.0
        self.taking: Taking | None = None
        self.taken: deque[tuple[int, Taking]] = deque(maxlen=20)
        """These are the latest takes, each with the count at its start."""
        self.model: Model | None = None
        self.answering: LiveAnswers | None = None
        self.answers: deque[Answer] = deque(maxlen=1000)
        self.problem = ""
        self.model_problem = ""
        self.lock, self.stopped = RLock(), Event()
        self.thread = Thread(target=self.follow, daemon=True)

    def __enter__(self) -> "Feed":
        self.thread.start()
        self.thread.join(START_SECONDS)
        if self.problem:
            raise InputError(self.problem)
        return self

    def __exit__(self, *_: object) -> None:
        self.stopped.set()
        self.thread.join(SILENT_SECONDS)
        self.end_take()

    def follow(self) -> None:
        try:
            for block in self.source.blocks(self.stopped):
                if len(block.values):
                    self.take(block._replace(values=np.asarray(block.values, np.float32)))
        except Exception as error:  # on this thread, it would end the signal unnoticed
            self.problem = str(error)
            if not isinstance(error, InputError):
                log.exception("The source has failed.")

    @property
    def is_live(self) -> bool:
        return bool(self.rate and time.monotonic() - self.heard < max(SILENT_SECONDS, 3 / self.rate))

    @property
    def shown(self) -> int:
        return max(FEWEST_SHOWN, round(SHOWN_SECONDS * (self.rate or 0)))

    def take(self, block: Block) -> None:
        with self.lock:
            if block.channels != self.channels:
                self.channels, self.recent = block.channels, block.values[:0]
            self.rate, self.heard = block.rate or self.rate, time.monotonic()
            kept = max(self.shown, 2 * self.model.contract.window if self.model else 0)
            self.recent = np.concatenate([self.recent, block.values])[-kept:]
            self.count += len(block.values)
            self.unbroken = len(block.values) + (0 if block.is_new else self.unbroken)
            try:
                self.write(block)
            except (InputError, OSError) as error:
                self.problem = f"The take has ended: {error}"
                with suppress(InputError, OSError):
                    self.end_take()
        self.answer(block)

    def write(self, block: Block) -> None:
        if taking := self.taking:
            if block.channels == taking.channels:
                taking.write(block.values, block.is_new)
            if block.channels != taking.channels or taking.rows == taking.length:
                self.end_take()

    def answer(self, block: Block) -> None:
        if answering := self.answering:
            try:
                results = answering.answers(block)
            except InputError as error:
                self.answering, self.model_problem = None, str(error)
                return
            with self.lock:
                began = self.count - answering.count
                self.answers.extend(Answer(began + result["sample"] + 1, result) for result in results)
                self.model_problem = answering.warning or ""

    def use(self, model: Model) -> None:
        answering = LiveAnswers(model)
        with self.lock:
            self.model, self.answering, self.model_problem = model, answering, ""
            self.answers.clear()

    def new_take(self, label: str, subject: str, seconds: float | None) -> Taking:
        if not self.rate or not self.is_live:
            raise InputError(f"No samples are coming from {self.title}, or their rate is not yet known.")
        self.problem = ""
        return Taking(self.project, self.channels, self.rate, label, subject, seconds)

    def begin_take(self, label: str, subject: str, seconds: float | None = None) -> None:
        with self.lock:
            self.end_take()
            self.taking = self.new_take(label, subject, seconds)
            self.taken.append((self.count, self.taking))

    def end_take(self) -> None:
        with self.lock:
            taking, self.taking = self.taking, None
        if taking:
            taking.finish()

    def keep(self, label: str, subject: str, rows: int) -> str:
        """Writes the last rows as a new take, back to the last gap at most. Returns its file's name."""
        with self.lock:
            taking = self.new_take(label, subject, None)
            taking.write(self.recent[-min(rows, self.unbroken) :])
            self.taken.append((self.count - taking.rows, taking))
        taking.finish()
        return taking.name
