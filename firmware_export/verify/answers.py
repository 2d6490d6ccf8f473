"""Holds what the C gives on a chip against the reference."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir.extremes import extreme_counts
from firmware_export.emulators.calls import Call, EmulatedChip
from firmware_export.verify.build import Build


def wrong_answers(build: Build, full: EmulatedChip, counts: NDArray[Any]) -> int:
    """For how many windows NAME_predict, or any integer from NAME_run, differs from the reference."""
    outputs, windows = build.model.graph.run(counts), [window.tobytes() for window in counts.astype(build.dtype)]
    rows = np.hstack([outputs[key] for key in ("prediction", "confidence", "scores") if key in outputs]).astype("<i4")
    predictions = build.runner.run(Call(build.predict, window) for window in windows)
    results = full.run(
        Call(f"{build.name}_run", window, (~row).tobytes()) for window, row in zip(windows, rows, strict=True)
    )
    return sum(
        bool(prediction.returned != row[0] or result.second != row.tobytes())
        for prediction, result, row in zip(predictions, results, rows, strict=True)
    )


def wrong_around(build: Build, chip: EmulatedChip) -> int:
    """How often the functions around a prediction go wrong: quantizing, streaming and naming."""
    model, name, contract = build.model, build.name, build.model.contract
    extremes = extreme_counts(model.graph.input)
    samples, window = extremes[:, 0], extremes[-1].astype(build.dtype)
    between = np.linspace(-1, 1, len(samples))[:, None].round(1)
    quantized = {}
    for values in np.float32((samples + between) * contract.steps) + contract.offsets:
        counts = contract.quantize(values).astype(window.dtype)
        quantized[Call(f"{name}_quantize", values.astype("<f4").tobytes(), (~counts).tobytes())] = counts.tobytes()
    wrong = sum(answer.second != right for answer, right in zip(chip.run(quantized), quantized.values(), strict=True))

    size, stream = len(window), np.concatenate([window, window[::-1][: contract.hop]])
    pushes = [
        Call(f"{name}_stream_push", b"" if pushed else bytes(window.nbytes + 8), sample.tobytes(), window.nbytes)
        for pushed, sample in enumerate(stream)
    ]
    ends = range(size, len(stream) + 1, contract.hop)
    windows = [stream[end - size : end].tobytes() if end in ends else b"" for end in range(1, len(stream) + 1)]
    texts = [str(label).encode(errors="replace") + b"\0" for label in model.labels]
    labels = [Call(f"{name}_label", index, b"", len(text)) for index, text in enumerate(texts)]
    answers = chip.run(pushes + labels)
    return wrong + sum(answer.pointed != right for answer, right in zip(answers, windows + texts, strict=True))
