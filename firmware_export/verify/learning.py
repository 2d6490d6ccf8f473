"""An adaptive model on a chip: every step of learning held against the reference, and what it costs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Ints
from edge_ml.model import Model, Task
from edge_ml.model.learning.baseline import SETTLED, WINDOWS_NEEDED
from edge_ml.model.learning.learner import of_windows
from edge_ml.model.learning.memory import HEADER, Status
from firmware_export.emulators.calls import Call, CallResult, EmulatedChip
from firmware_export.verify.answers import result_rows
from firmware_export.verify.build import Compiled, runner
from firmware_export.verify.stream import StreamBuild, as_one_recording, windows_in

USUAL_STEPS = WINDOWS_NEEDED + 2 * SETTLED
EXTREME_STEPS = 16
COUNTED_STEPS = 3
MADE_UP_NOISE = 64
"""In counts, of the windows that stand in for the user's."""
WORD_BYTES = 4


@dataclass(frozen=True)
class LearningReport:
    """Flash and RAM are for learning and answering together, with the trained model that answers until then."""

    steps: int
    mismatches: int
    """The calls that gave another status, memory or answer than the reference."""
    memory_bytes: int
    flash_bytes: int
    ram_bytes: int
    stack_bytes: int
    learn_instructions: int
    """Of NAME_learn, or of NAME_learn_last without the feeding."""
    answer_instructions: int
    """Likewise, of NAME_predict_with or NAME_answer_with."""
    trained_instructions: int
    """Likewise, of NAME_predict or NAME_answer."""


class Entries(NamedTuple):
    learn: str
    answer: str
    result: str
    trained: str


OF_WINDOWS = Entries("learn", "predict_with", "run_with", "predict")
OF_STREAMS = Entries("learn_last", "answer_with", "answer_result_with", "answer")


class Step(NamedTuple):
    """By the reference. `before` and `after` are the memory's bytes."""

    given: bytes
    """The window, or the state of the stream whose last window it is."""
    label: int
    before: bytes
    after: bytes
    status: int
    result: NDArray[Any]
    """For this window, with the memory as it was before."""
    trained: NDArray[Any]
    """For this window, with no memory."""


def lesson_windows(build: Compiled, typical: NDArray[Any] | None) -> NDArray[Any]:
    """The user's windows or, where there are none, noise; and then extreme ones."""
    shape = USUAL_STEPS, *build.model.graph.input.shape
    if typical is None:
        typical = np.random.default_rng(0).integers(-MADE_UP_NOISE, MADE_UP_NOISE, shape)
    usual = typical[np.linspace(0, len(typical) - 1, USUAL_STEPS).astype(int)].reshape(shape)
    extreme = build.extremes[np.linspace(0, len(build.extremes) - 1, EXTREME_STEPS).astype(int)]
    return np.concatenate([usual, extreme]).astype(build.dtype)


def lesson_labels(model: Model, predictions: Ints) -> Ints:
    """A new class for the first answer, the known one for the others, and at last labels up to beyond the slots."""
    assert model.learning
    classes = len(model.labels)
    labels = np.where(predictions == predictions[0], classes, predictions)
    beyond = np.linspace(-1, classes + model.learning.slots, len(labels) - USUAL_STEPS).round()
    return np.concatenate([labels[:USUAL_STEPS], beyond]).astype(np.int64)


class LearningBuild:
    """Links what it needs, so it is made while the build's folder exists."""

    def __init__(self, build: Compiled) -> None:
        self.build = build
        self.entries = OF_STREAMS if isinstance(build, StreamBuild) else OF_WINDOWS
        measured = [self.entries.learn, self.entries.answer, *(["feed"] if isinstance(build, StreamBuild) else [])]
        self.image = build.link_only(*measured)
        self.memory_bytes = build.model.learner.layout.size
        self.full_image = build.link_only(*self.entries, "memory_status", "forget")

    @cached_property
    def runner(self) -> EmulatedChip:
        return runner(self.build.chip, self.image)

    @cached_property
    def full(self) -> EmulatedChip:
        """With all the functions that take a memory."""
        return runner(self.build.chip, self.full_image)

    def as_given(self, windows: NDArray[Any]) -> tuple[NDArray[Any], list[bytes]]:
        """Returns the windows that the chip will see, and what a call is given for each."""
        build = self.build
        if not isinstance(build, StreamBuild):
            return windows, [window.tobytes() for window in windows]
        samples = as_one_recording(windows, build.model.contract.hop)
        stream = build.stream(build.feeder)
        calls = list(stream.calls(samples, None))
        results = stream.run([call._replace(kept=build.window_bytes if end else 0) for call, end in calls])
        states = [result.kept for result, (_, end) in zip(results, calls, strict=True) if end]
        return windows_in(build.model, samples), states

    def steps(self, windows: NDArray[Any]) -> list[Step]:
        model = self.build.model
        learner = model.learner
        windows, given = self.as_given(windows)
        observed, trained = learner.observe(windows), result_rows(model.graph.run(windows))
        labels = lesson_labels(model, trained[:, 0]) if model.task is Task.CLASSIFY else np.zeros(len(windows), int)
        memory = learner.layout.empty(1)
        steps = []
        for at, label in enumerate(labels.tolist()):
            window, result = of_windows(observed, [at]), trained[at]
            if learner.ready(memory)[0]:
                outputs = learner.answer(memory, window)
                result = result_rows(outputs | {"scores": outputs["scores"][:, : len(model.labels)]})[0]
            before = learner.layout.pack(memory[0], model.id)
            status = int(learner.step(memory, window, label)[0])
            after = learner.layout.pack(memory[0], model.id)
            steps.append(Step(given[at], label, before, after, status, result, trained[at]))
        return steps

    def damaged(self, step: Step) -> list[Step]:
        """With a bit changed in the version, the id, the checksum, the first word and the last; and erased flash."""
        memories = [b"\xff" * self.memory_bytes]
        for at in (0, 2, HEADER.size - 1, HEADER.size, self.memory_bytes - 1):
            memories.append(step.before[:at] + bytes([step.before[at] ^ 0x10]) + step.before[at + 1 :])
        refused = step._replace(status=Status.WRONG_MEMORY, result=step.trained)
        return [refused._replace(before=memory, after=memory) for memory in memories]

    def call(self, entry: str, step: Step) -> Call:
        return Call(f"{self.build.name}_{entry}", step.before, step.given, third=step.label, third_type="int32")

    def wrong_steps(self, steps: list[Step]) -> int:
        calls = [self.call(self.entries.learn, step)._replace(kept=self.memory_bytes) for step in steps]
        found = [(self.build.as_int(result), result.kept) for result in self.runner.run(calls)]
        return sum(actual != (step.status, step.after) for actual, step in zip(found, steps, strict=True))

    def wrong_answers(self, steps: list[Step]) -> int:
        """A result lies behind the window, and starts as the inverse of the right one."""
        answers = self.runner.run([self.call(self.entries.answer, step) for step in steps])
        wrong = sum(answer.returned != step.result[0] for answer, step in zip(answers, steps, strict=True))
        start = -(-len(steps[0].given) // WORD_BYTES) * WORD_BYTES
        calls = [
            self.call(self.entries.result, step)._replace(
                second=step.given.ljust(start, b"\0") + (~step.result).tobytes(), third=start, third_type="pointer"
            )
            for step in steps
        ]
        results = [result.second[start:] for result in self.full.run(calls)]
        return int(wrong) + sum(result != step.result.tobytes() for result, step in zip(results, steps, strict=True))

    def wrong_around(self, learned: bytes, damaged: bytes) -> int:
        """How often NAME_memory_status and NAME_forget go wrong."""
        name = self.build.name
        model = self.build.model
        empty = bytes(self.memory_bytes)
        is_ready = model.learner.ready(model.learner.layout.unpack(learned, model.id)[None])[0]
        expected = {empty: Status.MORE_NEEDED, learned: Status(int(is_ready)), damaged: Status.WRONG_MEMORY}
        statuses = self.full.run([Call(f"{name}_memory_status", memory) for memory in expected])
        wrong = sum(self.build.as_int(found) != right for found, right in zip(statuses, expected.values(), strict=True))
        (forgotten,) = self.full.run([Call(f"{name}_forget", learned, kept=self.memory_bytes)])
        return wrong + (forgotten.kept != empty)

    def report(self, typical: NDArray[Any] | None, compares: bool = True) -> LearningReport:
        """It refuses a model that does not fit with its memory."""
        build, entries = self.build, self.entries
        held = self.image.static_bytes + build.window_bytes + self.memory_bytes
        build.check_fit(self.image.flash_bytes, held + build.stack_bytes, "at least ", "To learn, it")
        steps = self.steps(lesson_windows(build, typical))
        counted = steps[USUAL_STEPS - COUNTED_STEPS : USUAL_STEPS]
        mismatches = 0
        if compares:
            damaged = self.damaged(steps[-1])
            mismatches = self.wrong_steps(steps + damaged) + self.wrong_answers(steps + damaged)
            mismatches += self.wrong_around(steps[-1].after, damaged[0].before)
        else:
            list(self.runner.run([self.call(entries.answer, steps[0])]))  # the trained model's stack counts too

        def mean(results: list[CallResult]) -> int:
            return round(sum(result.spent for result in results) / len(results))

        learning = mean(self.runner.counted([self.call(entries.learn, step) for step in counted]))
        answering = mean(self.runner.counted([self.call(entries.answer, step) for step in counted]))
        trained = mean(self.full.counted([Call(f"{build.name}_{entries.trained}", step.given) for step in counted]))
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
