"""Makes a route's results from its model's answers: it smooths them, keeps only events or changes, and encodes them."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_ml.engines.runner import Runner
from edge_ml.model.tasks import Task
from gateway.config import RouteSettings
from gateway.mqtt import topics
from gateway.streams.answers import AnswerHistory
from gateway.streams.events import Answered, EventFilter, publishes_events
from gateway.streams.inference import Answers
from gateway.streams.learning import WHILE_LEARNING, WHILE_OUT_OF_REACH
from gateway.streams.stream import DeviceStream
from gateway.streams.window_queue import QueuedWindow
from gateway.streams.windows import FullWindow

ResultMessage = tuple[str, bytes]
"""A result is a topic and a payload."""


@lru_cache(maxsize=4096)
def topic_for(pattern: str, device: str) -> str:
    return pattern.replace("{device}", topics.level(device))


class ResultMaker:
    """Serves one model. What it remembers of a device lies in that device's stream."""

    def __init__(self, settings: RouteSettings, runner: Runner, whole_messages: bool, counts: Counter[str]) -> None:
        model = runner.interface
        self.settings = settings
        self.model_id = runner.id
        self.whole_messages = whole_messages
        self.counts = counts
        self.numeric = model.task is Task.REGRESS and len(model.labels) == 1
        self.events = EventFilter(runner) if publishes_events(model, settings) else None

    def results(self, part: list[QueuedWindow], values: NDArray[np.float32], found: Answers) -> Iterator[ResultMessage]:
        """Yields a result for each answer that is to be published."""
        answers, scores, outside = found
        settings, events = self.settings, self.events
        restarting = [window.first and not self.whole_messages for _, _, window in part]
        states = (stream.decision for _, stream, _ in part)
        fired = events.fired(list(map(Answered, states, answers, scores, restarting)), values) if events else {}
        for at, ((device, stream, window), answer) in enumerate(zip(part, answers, strict=True)):
            if answer is None:
                continue
            history = stream.answers
            if answer is WHILE_LEARNING or answer is WHILE_OUT_OF_REACH:  # it has no vote, and is not debounced
                history.forget_votes()
                is_news = not ((events or settings.on_change) and history.has_shown(answer))
            else:
                doubted = at in outside and answer["confidence"] is not None
                if doubted:
                    answer["confidence"] = 0.0
                if settings.smooth > 1 and not events:
                    answer = self.smoothed(history, answer, restarting[at], doubted)
                if at in fired:
                    answer["prediction"] = fired[at]
                is_news = at in fired if events else not (settings.on_change and history.has_shown(answer))
            if is_news:
                yield self.result(device, stream, window, answer)
            else:
                self.counts["unchanged"] += 1

    def smoothed(self, history: AnswerHistory, answer: dict[str, Any], restarts: bool, doubted: bool) -> dict[str, Any]:
        """Returns the choice among the last answers. It is `doubted` too, though the vote may go to an earlier one."""
        if restarts:
            history.forget_votes()
        chosen = history.smooth(answer, self.settings.smooth, self.numeric)
        return chosen | {"confidence": 0.0} if doubted else chosen

    def result(self, device: str, stream: DeviceStream, window: FullWindow, answer: dict[str, Any]) -> ResultMessage:
        identity = f"{self.model_id} {device} {window.key} {zlib.crc32(window.values)}".encode()
        result = {
            "id": hashlib.blake2s(identity, digest_size=12).hexdigest(),
            "device": device,
            "t": window.t,
            **answer,
            "model": self.model_id,
        }
        stream.answers.note_shown(result, stream.sampled_at)
        return topic_for(self.settings.results, device), msgspec.json.encode(result)
