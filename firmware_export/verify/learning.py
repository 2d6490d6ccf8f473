"""This module compares each step of learning on a chip with the reference, and measures what it costs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Ints, Outputs, Words
from edge_ml.ir.overlap import as_one_recording
from edge_ml.model import Model, Task
from edge_ml.model.learning.baseline import SETTLED, WINDOWS_NEEDED
from edge_ml.model.learning.memory import HEADER, Status
from firmware_export.emulators.calls import CallResult, ChipCall, EmulatedChip
from firmware_export.verify.build import Compiled, runner
from firmware_export.verify.checks import Check, failures, filling, result_rows
from firmware_export.verify.stream import StreamBuild, as_given, events_of, windows_in

USUAL_STEPS = WINDOWS_NEEDED + 2 * SETTLED
EXTREME_STEPS = 16
COUNTED_STEPS = 3
MADE_UP_NOISE = 64
"""Where the user gives no windows, noise of this many counts stands in for them."""
EVENT_STEPS = 32


@dataclass(frozen=True)
class LearningReport:
    """Flash and RAM are for learning and answering together, with the trained model that answers until then."""

    steps: int
    mismatches: int
    """This many calls gave another status, memory or answer than the reference."""
    memory_bytes: int
    flash_bytes: int
    ram_bytes: int
    stack_bytes: int
    learn_instructions: int
    """One call of NAME_learn takes this many instructions, or one of NAME_learn_last without the feeding."""
    answer_instructions: int
    """One call of NAME_predict_with, NAME_answer_with or NAME_event_with takes this many."""
    trained_instructions: int
    """One call of NAME_predict, NAME_answer or NAME_event takes this many."""


class EntryNames(NamedTuple):
    learn: str
    answer: str
    result: str
    trained: str


OF_WINDOWS = EntryNames("learn", "predict_with", "run_with", "predict")
OF_STREAMS = EntryNames("learn_last", "answer_with", "answer_result_with", "answer")


class Step(NamedTuple):
    """This is one step of learning as the reference takes it. `before` and `after` are the memory's bytes."""

    given: bytes
    """This is the window, or the state of the stream whose last window it is."""
    label: int
    before: bytes
    after: bytes
    status: int
    result: NDArray[Any]
    """This is the window's result with the memory as it was before."""
    trained: NDArray[Any]
    """This is the window's result with no memory."""


def lesson_windows(build: Compiled, typical: NDArray[Any] | None) -> NDArray[Any]:
    """Returns the windows to learn from: the user's or, where there are none, noise, and then extreme ones."""
    shape = USUAL_STEPS, *build.model.graph.input.shape
    if typical is None:
        typical = np.random.default_rng(0).integers(-MADE_UP_NOISE, MADE_UP_NOISE, shape)
    usual = typical[np.linspace(0, len(typical) - 1, USUAL_STEPS).astype(int)].reshape(shape)
    extreme = build.extremes[np.linspace(0, len(build.extremes) - 1, EXTREME_STEPS).astype(int)]
    return np.concatenate([usual, extreme]).astype(build.dtype)


def lesson_labels(model: Model, predictions: Ints) -> Ints:
    """Returns a label to teach for each window.

    Windows that are answered like the first get a new class, and the others their own. The last labels run from -1 to
    beyond the slots.
    """
    assert model.learning
    classes = len(model.labels)
    labels = np.where(predictions == predictions[0], classes, predictions)
    beyond = np.linspace(-1, classes + model.learning.head.slots, len(labels) - USUAL_STEPS).round()
    return np.concatenate([labels[:USUAL_STEPS], beyond]).astype(np.int64)


class LearningBuild:
    """This class links the functions that learn, so it must be made while the build's folder exists."""

    def __init__(self, build: Compiled) -> None:
        assert build.model.learning
        self.build = build
        self.learning = build.model.learning
        self.memory_bytes = self.learning.memory.size
        self.entries = OF_WINDOWS
        measured = [self.entries.learn, self.entries.answer]
        self.tells_of_lessons = build.declares("lesson_is_poor")
        others = ["memory_status", "forget", *["lesson_is_poor"] * self.tells_of_lessons]
        self.learned = bytes(self.memory_bytes)
        """After a report, this is the memory that has learned the usual windows."""
        if isinstance(build, StreamBuild):
            self.entries = OF_STREAMS
            measured = [self.entries.learn, f"{build.entry}_with", "feed"]
            others += ["event_with", build.entry]
        self.image = build.link_only(*measured)
        self.full_image = build.link_only(*self.entries, *others)

    @cached_property
    def runner(self) -> EmulatedChip:
        return runner(self.build.chip, self.image)

    @cached_property
    def full(self) -> EmulatedChip:
        """Returns an emulator whose image has all the functions that take a memory."""
        return runner(self.build.chip, self.full_image)

    def result_of(self, memory: Words, windows: NDArray[Any]) -> Outputs:
        """Returns the reference's outputs with a memory. C has no scores for new classes."""
        model = self.build.model
        if not self.learning.is_ready(memory):
            return model.graph.run(windows)
        outputs = self.learning.answers(memory, windows)
        return outputs | {"scores": outputs["scores"][:, : len(model.labels)]}

    def steps(self, windows: NDArray[Any]) -> list[Step]:
        model, learning = self.build.model, self.learning
        windows, given = as_given(self.build, windows)
        trained = result_rows(model.graph.run(windows))
        labels = lesson_labels(model, trained[:, 0]) if model.task is Task.CLASSIFY else np.zeros(len(windows), int)
        memory, owner = learning.memory.empty(), np.zeros(1, np.int64)
        steps = []
        for at, label in enumerate(labels.tolist()):
            result = result_rows(self.result_of(memory, windows[[at]]))[0]
            before = learning.memory.pack(memory)
            status = learning.step.run(windows[[at]], labels[[at]], states=memory[None], owners=owner)["status"].item()
            steps.append(Step(given[at], label, before, learning.memory.pack(memory), status, result, trained[at]))
        return steps

    def damaged(self, step: Step) -> list[Step]:
        """Returns the step with damaged memories, which must be refused.

        One is erased flash. The others have a bit changed in the version, the id, the checksum, the first word or the
        last.
        """
        memories = [b"\xff" * self.memory_bytes]
        for at in (0, 2, HEADER.size - 1, HEADER.size, self.memory_bytes - 1):
            memories.append(step.before[:at] + bytes([step.before[at] ^ 0x10]) + step.before[at + 1 :])
        refused = step._replace(status=Status.WRONG_MEMORY, result=step.trained)
        return [refused._replace(before=memory, after=memory) for memory in memories]

    def call(self, entry: str, step: Step) -> ChipCall:
        return ChipCall(f"{self.build.name}_{entry}", step.before, step.given, third=step.label, third_type="int32")

    def wrong_steps(self, steps: list[Step]) -> int:
        """Counts the calls that learn or answer otherwise than the reference."""
        build, entries = self.build, self.entries
        learns = [self.call(entries.learn, step)._replace(kept=self.memory_bytes) for step in steps]
        checks = [Check(call, status=step.status, kept=step.after) for call, step in zip(learns, steps, strict=True)]
        answers = [Check(self.call(entries.answer, step), step.result[0]) for step in steps]
        results = [filling(self.call(entries.result, step), step.result) for step in steps]
        (results if build.entry == "event" else checks).extend(answers)  # the measured image has only NAME_event_with
        return int(failures(build, self.runner, checks).sum() + failures(build, self.full, results).sum())

    def wrong_around(self, learned: bytes, damaged: bytes) -> int:
        """Counts the calls of NAME_memory_status, NAME_lesson_is_poor and NAME_forget that go wrong."""
        name, empty = self.build.name, bytes(self.memory_bytes)
        is_ready = self.learning.is_ready(self.learning.memory.unpack(learned))
        statuses = {empty: Status.MORE_NEEDED, learned: Status(is_ready), damaged: Status.WRONG_MEMORY}
        checks = [
            Check(ChipCall(f"{name}_memory_status", memory), status=status) for memory, status in statuses.items()
        ]
        if self.tells_of_lessons:
            is_poor = is_ready and self.learning.is_poor(self.learning.memory.unpack(learned))
            for memory, status in {empty: False, learned: is_poor, damaged: False}.items():
                checks.append(Check(ChipCall(f"{name}_lesson_is_poor", memory), status=status))
        checks.append(Check(ChipCall(f"{name}_forget", learned, kept=self.memory_bytes), kept=empty))
        return int(failures(self.build, self.full, checks).sum())

    def wrong_events(self, build: StreamBuild, memory: bytes, samples: NDArray[Any]) -> int:
        """Counts the windows for which NAME_event_with goes wrong. The state passes from each call to the next."""
        windows = windows_in(build.model, samples)
        events = events_of(build.model, windows, self.result_of(self.learning.memory.unpack(memory), windows))
        ends = build.model.contract.window + build.model.contract.hop * np.arange(len(windows))
        stream, wrong = build.stream(build.feeder), 0
        for end, event in zip(ends, events, strict=True):
            list(stream.run([call for call, _ in stream.calls(samples[stream.fed : end], None)]))
            (result,) = self.full.run([ChipCall(f"{build.name}_event_with", memory, stream.state)])
            stream.state = result.second
            wrong += bool(result.returned != event)
        return wrong

    def report(self, typical: NDArray[Any] | None, compares: bool = True) -> LearningReport:
        """Checks and measures learning on the chip. Refuses a model that does not fit with its memory."""
        build, entries = self.build, self.entries
        held = self.image.static_bytes + build.window_bytes + self.memory_bytes
        build.check_fit(self.image.flash_bytes, held + build.stack_bytes, "at least ", "To learn, it")
        windows = lesson_windows(build, typical)
        steps = self.steps(windows)
        answer = f"{build.entry}_with" if isinstance(build, StreamBuild) else entries.answer
        counted = steps[USUAL_STEPS - COUNTED_STEPS : USUAL_STEPS]
        self.learned = counted[-1].after
        mismatches = 0
        if compares:
            damaged = self.damaged(steps[-1])
            mismatches = self.wrong_steps(steps + damaged) + self.wrong_around(steps[-1].after, damaged[0].before)
            if isinstance(build, StreamBuild):
                samples = as_one_recording(windows[:EVENT_STEPS], build.model.contract.hop)
                mismatches += self.wrong_events(build, self.learned, samples)
        list(self.runner.run([self.call(answer, steps[0])]))  # the trained model's stack counts too

        def mean(results: list[CallResult]) -> int:
            return round(sum(result.spent for result in results) / len(results))

        learning = mean(self.runner.counted([self.call(entries.learn, step) for step in counted]))
        answering = mean(self.runner.counted([self.call(answer, step) for step in counted]))
        without_memory = f"{build.name}_{answer.removesuffix('_with')}"
        trained = mean(self.full.counted([ChipCall(without_memory, step.given) for step in counted]))
        stack = self.runner.peak_stack + (build.feeder.peak_stack if isinstance(build, StreamBuild) else 0)
        build.check_fit(self.image.flash_bytes, held + stack, "", "To learn, it")
        return LearningReport(
            steps=len(steps),
            mismatches=mismatches,
            memory_bytes=self.memory_bytes,
            flash_bytes=self.image.flash_bytes,
            ram_bytes=held + stack,
            stack_bytes=stack,
            learn_instructions=learning,
            answer_instructions=answering,
            trained_instructions=trained,
        )
