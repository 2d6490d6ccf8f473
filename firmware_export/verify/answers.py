"""This module checks the C functions that take a window, and those around them."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.model.guard import OUT_OF_RANGE
from firmware_export.codegen.entries import from_tensor
from firmware_export.emulators.calls import ChipCall, EmulatedChip
from firmware_export.verify.build import Build
from firmware_export.verify.checks import Check, failures, filling, result_rows

STEPS = ("predict", "run", "invoke")
"""Each call of these moves a model's state on."""
REPEATS = ("predict", "run")
"""In an int8 network these repeat the stages of NAME_invoke and NAME_interpret, which give every integer."""
REPEATED_ONE_IN = 16


def wrong_answers(build: Build, full: EmulatedChip, counts: NDArray[Any]) -> int:
    """Counts the windows for which any function gives another integer than the reference.

    A model with state takes them as one stream. Otherwise, an int8 network's `REPEATS` get all the extreme inputs, and
    only some of any others.
    """
    graph = build.model.graph
    outputs = graph.giving({**graph.outputs, "tensor": build.tensor or graph.outputs["prediction"]}).run_anew(counts)
    tensors = outputs["tensor"].astype(np.int8)

    def calls(entry: str) -> Iterator[ChipCall]:
        return (build.call(window, entry) for window in counts)

    checks = {
        "predict": map(Check, calls("predict"), outputs["prediction"][:, 0]),
        OUT_OF_RANGE: map(Check, calls(OUT_OF_RANGE), outputs[OUT_OF_RANGE][:, 0]),
        "run": map(filling, calls("run"), result_rows(outputs)),
    }
    if build.tensor:
        checks["invoke"] = map(lambda call, tensor: Check(call, pointed=tensor.tobytes()), calls("invoke"), tensors)
    if ending := from_tensor(build.model):
        interprets = (ChipCall(f"{build.name}_interpret", tensor.tobytes()) for tensor in tensors)
        checks["interpret"] = map(filling, interprets, result_rows(ending.run(tensors)))
    skips = build.entry == "invoke" and not build.model.graph.states and counts is not build.extremes
    wrong = np.zeros(len(counts), bool)
    for entry, each in checks.items():
        chip = build.runner if entry == build.entry else full
        runs = build.from_the_start(chip) if entry in STEPS else chip
        every = REPEATED_ONE_IN if skips and entry in REPEATS else 1
        wrong[::every] |= failures(build, runs, islice(each, 0, None, every), apart=not build.model.graph.states)
    return int(wrong.sum())


def input_checks(build: Build) -> Iterator[Check]:
    """Yields the check that an int8 network's NAME_input points where its header says."""
    if build.arena and build.tensor:
        window = build.extremes[-1].astype(build.dtype).tobytes()
        yield Check(ChipCall(f"{build.name}_input", build.arena.holding(window), pointed=len(window)), pointed=window)


def quantize_checks(build: Build) -> Iterator[Check]:
    """Yields checks that NAME_quantize gives Python's counts, at the extremes and between two counts."""
    contract, samples = build.model.contract, build.extremes[:, 0]
    between = np.linspace(-1, 1, len(samples))[:, None].round(1)
    for values in np.float32((samples - contract.zeros + between) * contract.steps) + contract.offsets:
        call = ChipCall(f"{build.name}_quantize", values.astype("<f4").tobytes())
        yield filling(call, contract.quantize(values).astype(build.dtype))


def push_checks(build: Build) -> Iterator[Check]:
    """Yields checks that NAME_stream_push gives each window at its time, over one window and one hop."""
    window, hop = build.extremes[-1].astype(build.dtype), build.model.contract.hop
    stream = np.concatenate([window, window[::-1][:hop]])
    ends = range(len(window), len(stream) + 1, hop)
    for end, sample in enumerate(stream, start=1):
        empty_stream = bytes(window.nbytes + 8) if end == 1 else b""
        call = ChipCall(f"{build.name}_stream_push", empty_stream, sample.tobytes(), window.nbytes)
        yield Check(call, pointed=stream[end - len(window) : end].tobytes() if end in ends else b"")


def label_checks(build: Build) -> Iterator[Check]:
    for index, label in enumerate(build.model.labels):
        text = str(label).encode(errors="replace") + b"\0"
        yield Check(ChipCall(f"{build.name}_label", index, b"", len(text)), pointed=text)


def wrong_around(build: Build, chip: EmulatedChip) -> int:
    """Counts the wrong calls of the functions around a prediction: quantizing, streaming and naming."""
    kinds = quantize_checks, push_checks, label_checks, input_checks
    return sum(int(failures(build, chip, checks(build)).sum()) for checks in kinds)
