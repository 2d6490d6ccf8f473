"""This module checks NAME_feed with NAME_answer or NAME_event on a chip, and measures what one hop costs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir import Ints, Outputs
from edge_ml.ir.overlap import as_one_recording, windows_of
from edge_ml.model import Model
from firmware_export.emulators.calls import CallResult, ChipCall, EmulatedChip
from firmware_export.targets.chips import Chip
from firmware_export.targets.image import compile_object, link
from firmware_export.targets.pace import processor_share
from firmware_export.verify.build import Compiled, HeldOnChip, runner
from firmware_export.verify.checks import Check, failures, filling, result_rows

COUNTED_INSTRUCTIONS = 1_000_000
MOST_COUNTED_HOPS = 32
MOST_CALLS_IN_A_WINDOW = 2048
"""Each call of the emulator is slow, so only about this many of a window's samples are fed one by one."""


class HopCost(NamedTuple):
    instructions: int
    cycles: int
    hops: int
    """The figures are means over this many hops."""
    worst_feed: int
    worst_feed_cycles: int


@dataclass
class ChipStream(HeldOnChip):
    """This class holds a stream's state on a chip, and makes the calls that fill it."""

    build: "StreamBuild"
    fed: int = 0

    def blocks(self, samples: NDArray[Any], hurries: bool) -> Iterator[NDArray[Any]]:
        """Cuts the samples into the build's blocks. To hurry through long windows, most hops are one block each."""
        build, contract = self.build, self.build.model.contract
        every = 1 + contract.window // build.block // MOST_CALLS_IN_A_WINDOW if hurries else 1
        start = 0
        while start < len(samples):
            size = contract.hop if start // contract.hop % every else build.block
            yield samples[start : start + size].astype(build.dtype)
            start += size

    def calls(
        self, samples: NDArray[Any], answer: ChipCall | None, hurries: bool = True
    ) -> Iterator[tuple[ChipCall, int]]:
        """Feeds in blocks, and answers after each that completes a window. Each call comes with that window's end."""
        build, contract = self.build, self.build.model.contract
        for block in self.blocks(samples, hurries):
            self.fed += len(block)
            end = self.fed - (self.fed - contract.window) % contract.hop
            end = end if end >= contract.window and end > self.fed - len(block) else 0
            yield ChipCall(f"{build.name}_feed", b"", block.tobytes(), third=len(block)), end
            if end and answer:
                yield answer, end


class StreamBuild(Compiled):
    """This build links only NAME_feed and NAME_answer, or an event model's NAME_event. A feed takes `block` samples."""

    held = "state"

    def __init__(
        self, model: Model, chip: Chip, folder: Path, source: Path | None, optimize: str | None, block: int = 1
    ) -> None:
        if not 1 <= block <= model.contract.hop:
            raise InputError(f"--block is 1 to {model.contract.hop:,} samples, the model's hop.")
        self.block = block
        self.entry = "event" if model.gives_events else "answer"
        super().__init__(model, chip, folder, source, optimize)
        self.answer = ChipCall(f"{self.name}_{self.entry}", b"")
        """The main loop makes this call for each window."""
        self.feeder = runner(chip, self.image)
        """It only feeds, so its stack is that of an interrupt."""
        self.answerer = runner(chip, self.image)
        """It only answers, from the states that the feeder leaves."""
        contract = model.contract
        some = np.concatenate(self.extremes[[0, 4, -2, -1]])[: contract.window + 6 * contract.hop]
        both = self.stream(self.runner)
        list(both.run([call for call, _ in both.calls(some, self.answer)]))
        fed = self.stream(self.feeder)
        for samples in np.split(some, range(contract.window, len(some), contract.hop)):
            list(fed.run([call for call, _ in fed.calls(samples, None)]))
            list(self.answerer.run([self.answer._replace(first=fed.state)]))

    @property
    def measured(self) -> list[str]:
        return [self.entry, "feed"]

    @property
    def others(self) -> list[str]:
        answers = ["answer", "event"] if self.model.chooses else ["answer"]
        return [*super().others, *(entry for entry in answers if entry != self.entry), "answer_result", "reset"]

    @property
    def stack_bytes(self) -> int:
        """The feeding may interrupt the answer where that is deepest.

        The runner has answered most often, but its peak is an answer's only where no feeding goes as deep.
        """
        answering = self.runner if self.runner.peak_stack > self.feeder.peak_stack else self.answerer
        return answering.peak_stack + self.feeder.peak_stack

    def held_bytes(self, folder: Path) -> int:
        """Returns the size of the state, as this chip's compiler lays it out."""
        header, probe = self.source.with_suffix(".h"), folder / "size.c"
        if f"{self.name}_state_t" not in self.header:
            raise InputError(f"{header} declares no {self.name}_state_t. Export the model again.")
        probe.write_text(f"{self.header}\nint32_t size(void) {{ return sizeof({self.name}_state_t); }}")
        try:
            image = link(self.compiler, compile_object(self.compiler, probe, folder), ["size"])
        except InputError as error:
            if "too large" in str(error):  # avr-gcc takes no struct of 32 kB
                return 2**15
            raise
        return next(runner(self.chip, image).run([ChipCall("size", b"")])).returned

    def stream(self, chip: EmulatedChip) -> ChipStream:
        return ChipStream(self, chip, bytes(self.window_bytes))

    def past_the_trigger(self, windows: NDArray[Any]) -> NDArray[Any]:
        """Returns windows that make NAME_event classify at every hop, when they are fed in a circle.

        With a trigger that is a single window, since it keeps its swing wherever the circle is cut.
        """
        rule = self.model.events
        if not rule or not rule.trigger:
            return windows
        if not self.model.trigger.run(windows)["triggered"].any():
            windows = self.extremes
        excess = np.ptp(windows.astype(np.int64), axis=1) - rule.trigger
        return windows[[excess.max(axis=1).argmax()]]

    def hop_cost(
        self, windows: NDArray[Any], answer: ChipCall | None = None, chip: EmulatedChip | None = None
    ) -> HopCost:
        """Measures a hop while those windows are fed one after another, once the first is in."""
        contract = self.model.contract
        windows = self.past_the_trigger(windows)
        samples = np.concatenate(windows)
        stream = self.stream(chip or self.runner)
        list(stream.run([call for call, _ in stream.calls(windows[0], None)]))

        def spent(hops: int) -> list[tuple[ChipCall, CallResult]]:
            some = samples.take(stream.fed + np.arange(hops * contract.hop), axis=0, mode="wrap")
            calls = [call for call, _ in stream.calls(some, answer or self.answer, hurries=False)]
            return list(zip(calls, stream.counted(calls), strict=True))

        hops, found = 1, spent(1)
        if more := min(MOST_COUNTED_HOPS, COUNTED_INSTRUCTIONS // sum(result.spent for _, result in found)):
            hops, found = more, spent(more)
        feeds = [result for call, result in found if call.third]
        return HopCost(
            instructions=round(sum(result.spent for _, result in found) / hops),
            cycles=round(sum(result.cycles for _, result in found) / hops),
            hops=hops,
            worst_feed=max(result.spent for result in feeds),
            worst_feed_cycles=max(result.cycles for result in feeds),
        )

    def processor_share(self, cycles: int) -> float | None:
        """Returns the share of the processor that these cycles in each hop take, or None without a clock or a rate."""
        return processor_share(cycles, self.model.contract, self.chip.clock_hz)

    def check_pace(self, cycles: int) -> None:
        """Refuses a model whose hop takes longer than its samples take to come."""
        share, busy = self.processor_share(cycles), self.chip.milliseconds(cycles)
        if share and busy and share > 1:
            contract = self.model.contract
            raise InputError(
                f"The model cannot keep up with its rate on this {self.chip.name}. At {contract.rate_hz:g} Hz a hop "
                f"lasts {busy / share:,.3f} ms, and feeding and answering it take {busy:,.3f} ms ({share:.0%} of the "
                f"processor). Train with --stream --chip {self.chip.name}, a longer --hop or a lower --rate, "
                "or take a faster board."
            )


def with_rests(windows: NDArray[Any]) -> NDArray[Any]:
    """Joins windows into one recording, each followed by as long a rest, so that a gesture in it gives an event."""
    return np.concatenate(np.pad(windows, ((0, 0), (0, windows.shape[1]), (0, 0)), mode="edge"))


def windows_in(model: Model, samples: NDArray[Any]) -> NDArray[Any]:
    return windows_of(samples, model.contract.window, model.contract.hop)


def as_given(build: Compiled, windows: NDArray[Any]) -> tuple[NDArray[Any], list[bytes]]:
    """Returns the windows that the chip will see, and what a call is given for each: itself, or a stream's state."""
    if not isinstance(build, StreamBuild):
        return windows, [window.tobytes() for window in windows]
    samples = as_one_recording(windows, build.model.contract.hop)
    stream = build.stream(build.feeder)
    calls = list(stream.calls(samples, None))
    results = stream.run([call._replace(kept=build.window_bytes if end else 0) for call, end in calls])
    states = [result.kept for result, (_, end) in zip(results, calls, strict=True) if end]
    return windows_in(build.model, samples), states


def events_of(model: Model, windows: NDArray[Any], outputs: Outputs) -> Ints:
    """Returns the reference's event for each window of one stream, from their outputs."""
    decision = model.decision
    given = outputs | model.trigger.run(windows) | {"passed": np.ones(len(windows), np.int64)}
    owners = np.zeros(len(windows), np.int64)
    return decision.run(*decision.arguments(given), states=decision.layout.start(1), owners=owners)["event"][:, 0]


def wrong_in_stream(build: StreamBuild, chip: EmulatedChip, samples: NDArray[Any], entry: str) -> int:
    """Feeds the samples, calls that entry point for each window, and counts the calls that go wrong."""
    model = build.model
    windows = windows_in(model, samples)
    outputs = model.graph.run_anew(windows)
    answer = ChipCall(f"{build.name}_{entry}", b"")
    if entry == "answer_result":
        expected = (filling(answer, row)._replace(status=1) for row in result_rows(outputs))
    else:
        numbers = events_of(model, windows, outputs) if entry == "event" else outputs["prediction"][:, 0]
        expected = (Check(answer, number) for number in numbers)
    stream = build.stream(chip)
    calls = stream.calls(samples, answer)
    checks = (next(expected) if call is answer else Check(call, status=int(end > 0)) for call, end in calls)
    return int(failures(build, stream, checks).sum())
