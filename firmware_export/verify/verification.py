"""This module makes the report of `edge-ml verify`, with a model's mismatches and costs on a chip."""

import logging
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir.overlap import as_one_recording
from edge_ml.model import Model, Task
from firmware_export.emulators.calls import ChipCall, EmulatedChip
from firmware_export.targets.chips import Chip, DoesNotFitError
from firmware_export.targets.timing import TIMINGS
from firmware_export.verify.answers import wrong_answers, wrong_around
from firmware_export.verify.build import Build
from firmware_export.verify.checks import filling
from firmware_export.verify.cost import mean_cost
from firmware_export.verify.fitting import optimization_that_fits
from firmware_export.verify.learning import LearningBuild, LearningReport
from firmware_export.verify.level import LevelBuild, LevelReport
from firmware_export.verify.profile import StageCost, stages
from firmware_export.verify.stream import (
    MOST_COUNTED_HOPS,
    StreamBuild,
    with_rests,
    wrong_in_stream,
)
from firmware_export.verify.xtensa import xtensa_check

log = logging.getLogger(__name__)

FLOAT_OR_DIVISION = re.compile(r"__(aeabi_(u?[il]2)?[fd]|aeabi_u?[il]div|u?(div|mod)|\w*[sd]f\d?$|fix|float)")
KEPT_VALUES = 2**18
"""About this many values of each batch are kept to count instructions on."""

KeptExamples = list[NDArray[Any]]


@dataclass(frozen=True)
class Verification:
    """All figures are for one entry point, unless they say otherwise."""

    chip: str
    core: str
    clock_hz: int | None
    entry: str
    """It is predict; invoke for an int8 network; or answer or event, which is then together with feed, over one hop."""
    compiler: str
    optimize: str | None
    """It is None for C that was exported earlier."""
    examples: int
    """It counts the user's examples and the extreme inputs."""
    extreme_examples: int
    mismatches: int
    flash_bytes: int
    ram_bytes: int
    static_bytes: int
    window_bytes: int
    """For invoke this is the size of the arena, which holds the window. For a stream it is that of the state."""
    stack_bytes: int
    instructions: int
    instructions_unit: str
    """It names the unit of every figure that is named for instructions: "instructions" or "cycles"."""
    cycles: int
    cycles_basis: str
    """It says where the cycles come from. Except on AVR they are a model, with no wait states."""
    milliseconds: float | None
    """The cycles take this long at a board's clock."""
    counted_examples: int
    stages: list[StageCost]
    float_or_division: list[str]
    added_flash_bytes: dict[str, int]
    """It holds the flash that each other entry point adds."""
    run_instructions: int
    run_stack_bytes: int
    """These two are for NAME_run or, in a stream, for a hop with NAME_answer_result."""
    keeps_state: bool = False
    """If so, `window_bytes` also counts the model's state, and the examples were run as consecutive windows."""
    worst_feed: int | None = None
    """In a stream, this is the most that one call of NAME_feed took."""
    worst_feed_cycles: int | None = None
    instructions_per_second: int | None = None
    """A stream takes this many at the model's rate."""
    processor_share: float | None = None
    """A stream takes this share of a board's time at the model's rate, from 0 to 1."""
    learning: LearningReport | None = None
    """Only an adaptive model has this report. Its mismatches count in those above."""
    level: LevelReport | None = None
    """Only a detector has this report. Its mismatches count in those above too."""
    estimated: bool = False
    """If so, `core` stands in for the chip's own, and every size, count and time is an estimate."""
    xtensa_mismatches: int | None = None
    """It is None unless the answers were checked on Xtensa too. They count in those above."""


class Measured(NamedTuple):
    """This record holds the figures that depend on the examples."""

    examples: int
    mismatches: int
    instructions: int
    cycles: int
    counted_examples: int
    run_instructions: int
    worst_feed: int | None = None
    worst_feed_cycles: int | None = None


def compared(
    batches: Iterable[NDArray[Any]], most: int | None, sample: KeptExamples, in_order: bool = False
) -> Iterator[NDArray[Any]]:
    """Yields the examples to compare, and leaves some from all over the batches in `sample`.

    If they must come `in_order`, the `most` are the first ones.
    """
    left = most or 0
    for counts in batches:
        if most is None:
            yield counts
        elif in_order and left > 0:
            yield counts[:left]
            left -= len(counts)
        sample.append(counts[:: 1 + counts.size // KEPT_VALUES])
    if most and sample and not in_order:
        typical = np.concatenate(sample)
        yield typical[:: -(-len(typical) // most)]


def on_windows(build: Build, full: EmulatedChip, batches: Iterable[NDArray[Any]], sample: KeptExamples) -> Measured:
    """Checks and measures the functions that take a window. `sample` is whole once `batches` have run out."""
    examples = wrong = 0
    for counts in chain([build.extremes], batches):
        examples += len(counts)
        wrong += wrong_answers(build, full, counts)
    typical = np.concatenate(sample or [build.extremes]).astype(build.dtype)
    instructions, cycles, counted = mean_cost(build.warmed(build.runner), build.call, typical)
    result = np.zeros(sum(node.size for node in build.model.graph.outputs.values()), np.int32)
    some = typical[:: 1 + len(typical) // min(8, counted)]
    runs = build.warmed(full).counted([filling(build.call(window, "run"), result).call for window in some])
    run_instructions = round(sum(each.spent for each in runs) / len(some))
    return Measured(examples, wrong + wrong_around(build, full), instructions, cycles, counted, run_instructions)


def on_a_stream(
    build: StreamBuild, full: EmulatedChip, batches: Iterable[NDArray[Any]], sample: KeptExamples
) -> Measured:
    hop = build.model.contract.hop
    examples = 0
    wrong = wrong_in_stream(build, full, as_one_recording(build.extremes, hop), "answer_result")
    for counts in chain([build.extremes], batches):
        examples += len(counts)
        samples = as_one_recording(counts, hop)
        wrong += wrong_in_stream(build, full if build.model.gives_events else build.runner, samples, "answer")
        if build.model.gives_events:
            wrong += wrong_in_stream(build, build.runner, samples, "event")
    if build.model.gives_events and len(build.model.check_counts):
        wrong += wrong_in_stream(build, build.runner, with_rests(build.model.check_counts), "event")
    typical = np.concatenate(sample or [build.extremes])
    typical = typical[:: 1 + len(typical) // MOST_COUNTED_HOPS]
    result = bytes(4 * sum(node.size for node in build.model.graph.outputs.values()))
    whole = build.hop_cost(typical[:2], ChipCall(f"{build.name}_answer_result", b"", result), full)
    extreme = build.hop_cost(build.extremes[::-1])
    cost = build.hop_cost(typical)
    return Measured(
        examples=examples,
        mismatches=wrong,
        instructions=cost.instructions,
        cycles=cost.cycles,
        counted_examples=cost.hops,
        run_instructions=whole.instructions,
        worst_feed=max(extreme.worst_feed, cost.worst_feed),
        worst_feed_cycles=max(extreme.worst_feed_cycles, cost.worst_feed_cycles),
    )


def level_report(alarming: LevelBuild, typical: NDArray[Any] | None) -> LevelReport | None:
    """Checks the level. A detector is of use without one, so it is only a warning if that does not fit."""
    report = None
    try:
        report = alarming.report(typical)
        alarming.check_fit(report.ram_bytes)
    except DoesNotFitError as error:
        log.warning("%s%s", error, "" if report else " The level was not checked.")
    return report


def verify(
    model: Model,
    chip: Chip,
    batches: Iterable[NDArray[Any]] = (),
    source: Path | None = None,
    optimize: str | None = None,
    most_compared: int | None = None,
    block: int | None = None,
) -> Verification:
    """Runs the model's C on the chip, compares it with the reference, and measures its cost.

    `batches` are the user's examples, as counts. `source` is exported C to check in place of fresh C. `most_compared`
    limits how many examples' outputs are compared, and leaves the costs as they are. With a `block`, the examples go
    through NAME_feed, that many samples at a time.
    """
    if not source:
        optimize = optimization_that_fits(model, chip, optimize, stream=block is not None)
    with tempfile.TemporaryDirectory() as scratch:
        given = model, chip, Path(scratch), source, optimize
        build = Build(*given) if block is None else StreamBuild(*given, block)
        alone = build.image
        build.ram_bytes()  # refuse before the long part
        full = build.full_runner()
        added = {entry: build.link(entry).flash_bytes - alone.flash_bytes for entry in build.others}
        on_xtensa = xtensa_check(build)
        adaptive = LearningBuild(build) if model.learning else None
        level_entry = "level" if block is None else "level_last"
        trained_alarming = LevelBuild(build, None) if build.declares(level_entry) else None
        alarming = LevelBuild(build, adaptive) if trained_alarming and adaptive else trained_alarming
        if model.task is Task.ANOMALY and not alarming:
            only_streams = "A model with state gives its level only in a stream. Check that with --stream."
            log.warning(
                only_streams if model.graph.states else "This C gives no level. Export the model again to get one."
            )

    sample: KeptExamples = []
    batches = compared(batches, most_compared, sample, in_order=bool(model.graph.states))
    if on_xtensa:
        batches = on_xtensa.comparing(batches)
    per_second = share = None
    if isinstance(build, StreamBuild):
        found = on_a_stream(build, full, batches, sample)
        build.check_pace(found.cycles)
        share = build.processor_share(found.cycles)
        if model.contract.rate_hz:
            per_second = round(found.instructions * model.contract.rate_hz / model.contract.hop)
    else:
        found = on_windows(build, full, batches, sample)
    learning = None
    typical = np.concatenate(sample) if sample else None
    if adaptive:
        try:
            learning = adaptive.report(typical)
            found = found._replace(mismatches=found.mismatches + learning.mismatches)
        except DoesNotFitError:
            if "learned" not in model.facts:  # a model that `learn` gave is of use without a memory
                raise
            log.warning("There is no room on this %s to go on learning, so that was not checked.", chip.name)
            alarming = trained_alarming
    level = level_report(alarming, typical) if alarming else None
    if level:
        found = found._replace(mismatches=found.mismatches + level.mismatches)
    if chip.has_stand_in:
        log.info(
            "An emulated %s stands in for the %s's Xtensa core, so flash, RAM, instructions and times are estimates.",
            chip.core,
            chip.name,
        )
    if on_xtensa:
        log.info("The answers were also checked on an emulated Xtensa LX106, with %d mismatches.", on_xtensa.mismatches)
        found = found._replace(mismatches=found.mismatches + on_xtensa.mismatches)
    return Verification(
        **found._asdict(),
        chip=chip.name,
        core=chip.core,
        clock_hz=chip.clock_hz,
        cycles_basis="the simulator's count" if chip.architecture == "avr" else TIMINGS[chip.core].basis,
        milliseconds=chip.milliseconds(found.cycles),
        entry=build.entry,
        compiler=f"{build.compiler.name} -O2",
        optimize=build.optimize,
        extreme_examples=len(build.extremes),
        flash_bytes=alone.flash_bytes,
        ram_bytes=build.ram_bytes(),
        static_bytes=alone.static_bytes,
        window_bytes=build.window_bytes,
        stack_bytes=build.stack_bytes,
        instructions_unit=chip.unit,
        stages=stages(alone, build.runner.profile(), found.instructions),
        float_or_division=sorted(filter(FLOAT_OR_DIVISION.match, (adaptive.image if adaptive else alone).symbols)),
        added_flash_bytes=added,
        run_stack_bytes=full.peak_stack,
        keeps_state=bool(model.graph.states),
        instructions_per_second=per_second,
        processor_share=share,
        learning=learning,
        level=level,
        estimated=chip.has_stand_in,
        xtensa_mismatches=on_xtensa.mismatches if on_xtensa else None,
    )
