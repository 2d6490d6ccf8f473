"""Holds what the C gives on a chip against the reference."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Graph, Outputs
from edge_ml.model.guard import OUT_OF_RANGE
from firmware_export.codegen.source import from_tensor
from firmware_export.emulators.calls import Call, CallResult, EmulatedChip
from firmware_export.verify.build import Build

RESULT_FIELDS = ("prediction", "confidence", "scores", OUT_OF_RANGE)
"""In the order of a NAME_result_t."""


def result_rows(outputs: Outputs) -> NDArray[Any]:
    """For each example, the fields of a NAME_result_t."""
    return np.hstack([outputs[key] for key in RESULT_FIELDS if key in outputs]).astype("<i4")


def outputs_in(rows: NDArray[Any], graph: Graph) -> Outputs:
    """The inverse of `result_rows`."""
    sizes = {key: graph.outputs[key].size for key in RESULT_FIELDS if key in graph.outputs}
    return dict(zip(sizes, np.split(rows.astype(np.int64), np.cumsum([*sizes.values()])[:-1], axis=1), strict=True))


def wrong_answers(build: Build, full: EmulatedChip, counts: NDArray[Any]) -> int:
    """For how many windows NAME_predict, or any integer from NAME_run or NAME_invoke, differs from the reference."""
    graph = build.model.graph
    outputs = Graph(graph.input, {**graph.outputs, "tensor": build.tensor or graph.outputs["prediction"]}).run(counts)
    rows = result_rows(outputs)

    def answers(entry: str) -> Iterator[CallResult]:
        chip = build.runner if entry == build.entry else full
        return chip.run(build.call(window, entry) for window in counts)

    def wrong_results(entry: str, given: NDArray[Any], rows: NDArray[Any]) -> list[bool]:
        """A result starts as the inverse of the right one, so that a field which the C leaves alone shows."""
        calls = (
            Call(f"{build.name}_{entry}", x.tobytes(), (~row).tobytes()) for x, row in zip(given, rows, strict=True)
        )
        return [result.second != row.tobytes() for result, row in zip(full.run(calls), rows, strict=True)]

    wrong = np.array([prediction.returned for prediction in answers("predict")]) != rows[:, 0]
    wrong |= wrong_results("run", counts.astype(build.dtype), rows)
    wrong |= np.array([flag.returned for flag in answers(OUT_OF_RANGE)]) != outputs[OUT_OF_RANGE][:, 0]
    tensors = outputs["tensor"].astype(np.int8)
    if build.tensor:
        wrong |= [result.pointed != row.tobytes() for result, row in zip(answers("invoke"), tensors, strict=True)]
    if ending := from_tensor(build.model):
        wrong |= wrong_results("interpret", tensors, result_rows(ending.run(tensors)))
    return int(wrong.sum())


def wrong_input(build: Build, chip: EmulatedChip) -> int:
    """1 if an int8 network's NAME_input points elsewhere than its header says."""
    if not build.arena:
        return 0
    window = build.extremes[-1].astype(build.dtype).tobytes()
    (result,) = chip.run([Call(f"{build.name}_input", build.arena.holding(window), pointed=len(window))])
    return int(result.pointed != window)


def wrong_counts(build: Build, chip: EmulatedChip) -> int:
    """For how many samples NAME_quantize gives other counts than Python: at the extremes, and between two counts."""
    contract, samples = build.model.contract, build.extremes[:, 0]
    between = np.linspace(-1, 1, len(samples))[:, None].round(1)
    expected = {}
    for values in np.float32((samples - contract.zeros + between) * contract.steps) + contract.offsets:
        counts = contract.quantize(values).astype(build.dtype)
        expected[Call(f"{build.name}_quantize", values.astype("<f4").tobytes(), (~counts).tobytes())] = counts.tobytes()
    return sum(result.second != right for result, right in zip(chip.run(expected), expected.values(), strict=True))


def wrong_windows(build: Build, chip: EmulatedChip) -> int:
    """How often NAME_stream_push gives the wrong window, over one window and one hop."""
    window, hop = build.extremes[-1].astype(build.dtype), build.model.contract.hop
    stream = np.concatenate([window, window[::-1][:hop]])
    empty_stream = bytes(window.nbytes + 8)
    pushes = [
        Call(f"{build.name}_stream_push", b"" if pushed else empty_stream, sample.tobytes(), window.nbytes)
        for pushed, sample in enumerate(stream)
    ]
    ends = range(len(window), len(stream) + 1, hop)
    expected = [stream[end - len(window) : end].tobytes() if end in ends else b"" for end in range(1, len(stream) + 1)]
    return sum(result.pointed != right for result, right in zip(chip.run(pushes), expected, strict=True))


def wrong_labels(build: Build, chip: EmulatedChip) -> int:
    texts = [str(label).encode(errors="replace") + b"\0" for label in build.model.labels]
    calls = [Call(f"{build.name}_label", index, b"", len(text)) for index, text in enumerate(texts)]
    return sum(result.pointed != text for result, text in zip(chip.run(calls), texts, strict=True))


def wrong_around(build: Build, chip: EmulatedChip) -> int:
    """How often the functions around a prediction go wrong: quantizing, streaming and naming."""
    return sum(check(build, chip) for check in (wrong_counts, wrong_windows, wrong_labels, wrong_input))
