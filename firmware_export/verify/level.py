"""This module compares each step of a detector's alarm on a chip with the reference, and measures what it costs."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir import Outputs
from edge_ml.model import Model
from edge_ml.model.alarm import LEAST_SENSITIVITY, MOST_SENSITIVITY
from firmware_export.codegen.levels import TOLD, alarm_type
from firmware_export.emulators.calls import ChipCall, EmulatedChip
from firmware_export.verify.build import Compiled, runner
from firmware_export.verify.checks import WORD_BYTES, Check, failures
from firmware_export.verify.learning import COUNTED_STEPS, USUAL_STEPS, LearningBuild, lesson_windows
from firmware_export.verify.stream import StreamBuild, as_given

STEPS_AT_A_SENSITIVITY = 6
SENSITIVITIES = (MOST_SENSITIVITY + 1, LEAST_SENSITIVITY, 150)
"""A history ends with some steps at each of these. Before them, it has the model's own."""
JUNK = (b"\xff", b"\x7f", b"\x80")
"""An alarm that is filled with one of these bytes must start anew."""
EARLY_STEPS = 4
"""So many steps are taken with a memory that is empty, and as many with a damaged one."""


@dataclass(frozen=True)
class LevelReport:
    """The figures are for the function that gives the level, and for learning if the model learns."""

    entry: str
    steps: int
    mismatches: int
    alarm_bytes: int
    flash_bytes: int
    ram_bytes: int
    stack_bytes: int
    instructions: int
    """One step takes this many. In a stream, that is without the feeding."""
    answer_instructions: int
    """NAME_predict or NAME_answer takes this many for the same windows."""


class AlarmStep(NamedTuple):
    """This is one step as the reference takes it. `before` and `after` are the alarm's bytes."""

    memory: bytes
    """It is empty for a function that takes none."""
    given: bytes
    before: bytes
    after: bytes
    level: int


def stepped(model: Model, before: bytes, outputs: Outputs) -> NDArray[Any]:
    """Returns the NAME_alarm_t that the reference leaves after one window's outputs."""
    function, alarm = model.alarming, np.frombuffer(before, alarm_type(model)).copy()
    words, (lo, hi) = alarm["words"], function.layout.bounds
    if ((words < lo) | (words > hi)).any():
        return stepped(model, bytes(len(before)), outputs)
    sensitivity = np.array([int(alarm["sensitivity"][0]) or model.alarm.sensitivity])
    arguments = function.arguments(outputs | {"sensitivity": sensitivity})
    told = outputs | function.run(*arguments, states=words, owners=np.zeros(1, np.int64))
    for name in ("prediction", *TOLD):
        alarm[name] = told[name].item()
    return alarm


class LevelBuild:
    """This class links the functions that give the level, so it must be made while the build's folder exists."""

    def __init__(self, build: Compiled, adaptive: LearningBuild | None) -> None:
        self.build = build
        self.adaptive = adaptive
        self.alarm_bytes = alarm_type(build.model).itemsize
        self.trained, self.answer, feed = "level", "predict", []
        if isinstance(build, StreamBuild):
            self.trained, self.answer, feed = "level_last", "answer", ["feed"]
        self.entry = f"{self.trained}_with" if adaptive else self.trained
        self.image = build.link_only(self.entry, *feed, *([adaptive.entries.learn] if adaptive else []))
        self.others = build.link_only(self.trained, self.answer, "alarm_reset")

    def check_fit(self, ram: int, bound: str = "") -> None:
        self.build.check_fit(self.image.flash_bytes, ram, bound, "With its level, it")

    def outputs(self, memory: bytes, windows: NDArray[Any]) -> Outputs:
        """Returns what the alarm is given for the windows, with that memory or with none."""
        model = self.build.model
        if learning := model.learning:
            with suppress(InputError):  # the trained model answers for a wrong memory
                if learning.is_ready(words := learning.memory.unpack(memory)):
                    outputs = learning.answers(words, windows)
                    return outputs | {"scores": outputs["scores"] + model.zero_score}
        return model.graph.run_anew(windows)

    def history(self, memory: bytes, windows: NDArray[Any], given: list[bytes]) -> list[AlarmStep]:
        """Takes a step for each window, with ever other sensitivities at the end, and then steps from junk."""
        model, outputs = self.build.model, self.outputs(memory, windows)

        def step(at: int, before: bytes) -> AlarmStep:
            after = stepped(model, before, {name: rows[[at]] for name, rows in outputs.items()})
            return AlarmStep(memory, given[at], before, after.tobytes(), after["level"].item())

        sensitivities = np.repeat(SENSITIVITIES, STEPS_AT_A_SENSITIVITY)[: len(windows) // 2]
        steps, alarm = [], np.zeros(1, alarm_type(model))
        for at, sensitivity in enumerate(np.pad(sensitivities, (len(windows) - len(sensitivities), 0))):
            alarm["sensitivity"] = sensitivity
            steps.append(step(at, alarm.tobytes()))
            alarm = np.frombuffer(steps[-1].after, alarm.dtype).copy()
        return steps + [step(0, byte * self.alarm_bytes) for byte in JUNK]

    def call(self, step: AlarmStep) -> ChipCall:
        """Returns the step's call. The alarm is the last of what lies behind its second pointer."""
        name = f"{self.build.name}_{self.trained}"
        if not step.memory:
            return ChipCall(name, step.given, step.before)
        given = step.given + bytes(-len(step.given) % WORD_BYTES)
        return ChipCall(f"{name}_with", step.memory, given + step.before, third=len(given), third_type="pointer")

    def wrong_steps(self, chip: EmulatedChip, steps: list[AlarmStep]) -> int:
        results = zip(steps, chip.run([self.call(step) for step in steps]), strict=True)
        return sum(found.returned != step.level or not found.second.endswith(step.after) for step, found in results)

    def report(self, typical: NDArray[Any] | None, compares: bool = True) -> LevelReport:
        """Checks and measures the level on the chip. A model that learns must have had that report first.

        The windows are usual ones, then extreme ones, and then usual ones again, so that the level rises and falls.
        """
        build, adaptive = self.build, self.adaptive
        held = self.image.static_bytes + build.window_bytes + self.alarm_bytes
        held += adaptive.memory_bytes if adaptive else 0
        self.check_fit(held + build.stack_bytes, "at least ")
        chip, others = runner(build.chip, self.image), runner(build.chip, self.others)
        lesson = lesson_windows(build, typical)
        usual, extreme = lesson[: USUAL_STEPS : 2 if compares else USUAL_STEPS // COUNTED_STEPS], lesson[USUAL_STEPS:]
        windows, given = as_given(build, np.concatenate([usual, extreme, *[usual] * compares]))
        steps = self.history(adaptive.learned if adaptive else b"", windows, given)
        counted = steps[:COUNTED_STEPS]
        for memory in (bytes(adaptive.memory_bytes), JUNK[0] * adaptive.memory_bytes) if adaptive else ():
            steps += self.history(memory, windows[:EARLY_STEPS], given)
        mismatches = self.wrong_steps(chip, steps)
        if compares:
            without_memory = self.history(b"", windows, given) if adaptive else []
            reset = ChipCall(f"{build.name}_alarm_reset", JUNK[0] * self.alarm_bytes, kept=self.alarm_bytes)
            mismatches += self.wrong_steps(others, without_memory)
            mismatches += int(failures(build, others, [Check(reset, kept=bytes(self.alarm_bytes))]).sum())
            steps += without_memory
        answers = [ChipCall(f"{build.name}_{self.answer}", step.given) for step in counted]
        stack = max(chip.peak_stack, adaptive.runner.peak_stack if adaptive else 0)
        stack += build.feeder.peak_stack if isinstance(build, StreamBuild) else 0
        return LevelReport(
            entry=self.entry,
            steps=len(steps),
            mismatches=mismatches,
            alarm_bytes=self.alarm_bytes,
            flash_bytes=self.image.flash_bytes,
            ram_bytes=held + stack,
            stack_bytes=stack,
            instructions=round(chip.count([self.call(step) for step in counted]) / len(counted)),
            answer_instructions=round(others.count(answers) / len(counted)),
        )
