"""Holds what the C gives on a chip against the reference."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_export.emulators.calls import Call, EmulatedChip
from firmware_export.verify.build import Build


def wrong_answers(build: Build, full: EmulatedChip, counts: NDArray[Any]) -> int:
    """For how many windows NAME_predict, or any integer from NAME_run, differs from the reference."""
    outputs = build.model.graph.run(counts)
    windows = [window.tobytes() for window in counts.astype(build.dtype)]
    rows = np.hstack([outputs[key] for key in ("prediction", "confidence", "scores") if key in outputs]).astype("<i4")
    predictions = build.runner.run(Call(build.predict, window) for window in windows)
    # A result starts as the inverse of the right one, so that a field which the C leaves alone shows.
    results = full.run(
        Call(f"{build.name}_run", window, (~row).tobytes()) for window, row in zip(windows, rows, strict=True)
    )
    return sum(
        bool(prediction.returned != row[0] or result.second != row.tobytes())
        for prediction, result, row in zip(predictions, results, rows, strict=True)
    )


def wrong_counts(build: Build, chip: EmulatedChip) -> int:
    """For how many samples NAME_quantize gives other counts than Python: at the extremes, and between two counts."""
    contract, samples = build.model.contract, build.extremes[:, 0]
    between = np.linspace(-1, 1, len(samples))[:, None].round(1)
    expected = {}
    for values in np.float32((samples + between) * contract.steps) + contract.offsets:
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
    return wrong_counts(build, chip) + wrong_windows(build, chip) + wrong_labels(build, chip)
