"""On a route that learns, each new device's first windows become its own normal, which then answers for it."""

from collections import Counter, defaultdict
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.engines.runner import Runner, learning_of
from edge_ml.ir import Words
from edge_ml.model import Interface
from edge_ml.model.guard import OUT_OF_RANGE
from edge_ml.model.learning.memory import HEADER, Status
from gateway.streams.alarm_state import NO_LEVEL
from gateway.streams.alarms import Alarms
from gateway.streams.memories import DeviceLesson, Memories, MemoryRecord, Phase
from gateway.streams.range_check import IN_A_ROW
from gateway.streams.roster import DeviceState, Progress, Standing
from gateway.streams.window_queue import QueuedWindow

LEARNING = "learning"
"""A window that is learned gets this prediction."""
WHILE_LEARNING = {"prediction": LEARNING, "confidence": None, OUT_OF_RANGE: False} | NO_LEVEL
WHILE_OUT_OF_REACH = WHILE_LEARNING | {OUT_OF_RANGE: True}
OUT_OF_REACH = (
    "windows cannot be learned, as their values lie beyond what the model's counts hold. "
    "Check the units, or train on such a device"
)
DEAD_SENSOR = "windows are not learned, as they come from a sensor that is dead or stuck. Check the sensor"
POOR_LESSON = Standing(
    DeviceState.WORKING,
    "poor_lesson",
    "its lesson was poor: the machine varied so much that its score may miss a fault. "
    "Go by its level, or let it learn again from steadier states",
)
BEYOND_MEMORY = "its values are far from all that it learned. Check the machine and the sensor's mounting"
MEMORY_LIMIT = "max_devices devices have a memory, so the trained model answers for a new one. Raise max_devices"
ON_THE_TRAINED_MODEL = {
    Phase.OTHER_MODEL: "its memory is another model's or was damaged, so the trained model answers for it",
    Phase.NO_MEMORY: "it has no memory, so the trained model answers until it is told to learn again",
    "memory_limit": MEMORY_LIMIT,
}
"""Says why the trained model answers for a device, by cause."""


class OwnAnswer(NamedTuple):
    """Holds the answer for a window of a device that is learning, or has learned."""

    report: dict[str, Any]
    outside: str | None
    """Says why the window is out of range, if it is."""


class FleetLearning:
    def __init__(self, needed: int, max_devices: int, counts: Counter[str], alarms: Alarms) -> None:
        """Call `swap` before all else. `counts` and `alarms` are the route's."""
        self.needed = needed
        self.counts = counts
        self.alarms = alarms
        self.memories = Memories(max_devices)
        self.dead_windows: Counter[str] = Counter()
        """Each learning device has sent this many windows in a row from a dead sensor."""

    def swap(self, runner: Runner) -> None:
        trained = runner.interface
        learning = learning_of(trained)
        self.format = learning.memory
        self.is_poor = learning.is_poor
        self.run_step, self.run_answer = runner.engine_for(learning.step), runner.engine_for(learning.answer)
        self.interface = Interface(trained.contract, trained.task, trained.labels, learning.scale)
        """This turns a memory's outputs into reports."""
        self.memories.use_model(self.format)

    def restore(self, records: dict[str, MemoryRecord]) -> None:
        self.memories.records = records
        self.memories.use_model(self.format)

    def has_own_normal(self, device: str) -> bool:
        """Returns whether the training data says nothing of this device. Any thread may call it."""
        return self.memories.phase(device) in (Phase.LEARNING, Phase.LEARNED)

    def standing(self, device: str, usual: Standing) -> Standing:
        """Adds to the roster's standing how far a device is, or what ails its memory. Any thread may call it."""
        phase = self.memories.phase(device)
        if usual.state is DeviceState.WORKING and phase is Phase.LEARNING:
            if self.dead_windows[device] >= IN_A_ROW:
                return Standing(DeviceState.REJECTED, "dead_sensor", DEAD_SENSOR)
            windows = self.memories.lesson(device).windows
            progress = Progress(windows, max(self.needed, windows + 1))
            return Standing(
                DeviceState.LEARNING, "", f"it has learned {windows:,} of {progress.needed:,} windows", progress
            )
        if usual.state is DeviceState.WORKING and self.memories.is_poor(device):
            return POOR_LESSON
        cause = "memory_limit" if phase is None and self.memories.is_full else str(phase)
        if cause not in ON_THE_TRAINED_MODEL:
            return usual
        if usual.state is DeviceState.OUT_OF_RANGE:
            return usual._replace(reason=f"{ON_THE_TRAINED_MODEL[cause]}. For that model, {usual.reason}")
        return (
            Standing(DeviceState.WORKING, cause, ON_THE_TRAINED_MODEL[cause])
            if usual.state is DeviceState.WORKING
            else usual
        )

    def answers(self, part: list[QueuedWindow], windows: NDArray[np.float32]) -> dict[int, OwnAnswer]:
        """Learns or answers windows, and returns the answers by their index. The others are the trained model's."""
        devices = [device for device, _, _ in part]
        for device in devices:
            self.admit(device)
        own = [at for at, device in enumerate(devices) if self.has_own_normal(device)]
        if not own:
            return {}
        owners = [part[at] for at in own]
        counts = self.interface.contract.quantize(windows[own])
        found = self.learn([devices[at] for at in own], counts)
        for row in found:
            _, stream, _ = owners[row]
            stream.forget_alarm()
        if rest := [row for row in range(len(own)) if row not in found]:
            found.update(zip(rest, self.recall([owners[row] for row in rest], counts[rest]), strict=True))
        return {at: found[row] for row, at in enumerate(own)}

    def admit(self, device: str) -> None:
        """A new device starts to learn, if there is room for its memory."""
        if device in self.memories.records:
            return
        if self.memories.is_full:
            self.counts["memory_limit"] += 1
        else:
            self.memories.relearn([device])

    def learn(self, devices: list[str], counts: NDArray[Any]) -> dict[int, OwnAnswer]:
        """Returns an answer for each row that went into a lesson.

        A step costs about the same for any number of devices, so it takes the next window of each.
        """
        rows_of = defaultdict(list)
        for row, device in enumerate(devices):
            if self.memories.phase(device) is Phase.LEARNING:
                rows_of[device].append(row)
        found: dict[int, OwnAnswer] = {}
        for turn in zip_longest(*rows_of.values()):
            rows = [row for row in turn if row is not None and self.memories.phase(devices[row]) is Phase.LEARNING]
            if not rows:
                break
            found.update(zip(rows, self.step([devices[row] for row in rows], counts[rows]), strict=True))
        return found

    def step(self, devices: list[str], counts: NDArray[Any]) -> list[OwnAnswer]:
        """Each of these devices learns one window."""
        memories = self.memories
        lessons = [memories.lesson(device) for device in devices]
        words = self.words_of([lesson.memory or bytes(self.format.size) for lesson in lessons])
        owners = np.arange(len(devices))
        statuses = self.run_step(counts, np.zeros_like(owners), states=words, owners=owners)["status"][:, 0].tolist()
        answers = []
        for device, lesson, row, status in zip(devices, lessons, words, statuses, strict=True):
            if status == Status.OUT_OF_REACH:
                self.counts["out_of_reach"] += 1
                answers.append(OwnAnswer(WHILE_OUT_OF_REACH, OUT_OF_REACH))
                continue
            answers.append(OwnAnswer(WHILE_LEARNING, None))
            if status == Status.DEAD_SENSOR:
                self.counts["dead_sensor"] += 1
                self.dead_windows[device] += 1
                continue
            self.dead_windows.pop(device, None)
            memory = self.format.pack(row)
            windows = lesson.windows + 1
            if windows >= self.needed and status == Status.ENOUGH:
                memories.keep(device, memory)
                memories.rate_lesson(device, self.is_poor(row))
                memories.set_lesson(device, None)
            else:
                memories.set_lesson(device, DeviceLesson(memories.model, memory, windows))
        return answers

    def recall(self, part: list[QueuedWindow], counts: NDArray[Any]) -> list[OwnAnswer]:
        """Each device's memory answers for its window. A report has the threshold, as each device has its own."""
        words = self.words_of([self.memories.learned(device) for device, _, _ in part])
        outputs = self.run_answer(counts, states=words, owners=np.arange(len(part)))
        reports = self.alarms.reports(part, outputs, self.interface)
        thresholds = self.interface.real(outputs)[:, 1].tolist()
        return [
            OwnAnswer(report | {"threshold": threshold}, BEYOND_MEMORY if report[OUT_OF_RANGE] else None)
            for report, threshold in zip(reports, thresholds, strict=True)
        ]

    def words_of(self, memories: list[bytes]) -> Words:
        """Returns a row of words for each memory. Their checksums were tested when the model took over."""
        words = np.frombuffer(b"".join([memory[HEADER.size :] for memory in memories]), "<i2")
        return words.astype(np.int16).reshape(len(memories), -1)
