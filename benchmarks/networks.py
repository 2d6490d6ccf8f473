"""NAME_invoke of int8 networks on emulated chips, against its limits and CMSIS-NN's stated figures.

EDGE_ML_DATA=path/to/data python -m benchmarks.networks [NETWORK...]

With names, it also prints where the instructions go.
"""

import logging
import os
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import edge_ml
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.answers import wrong_answers
from firmware_export.verify.build import Build
from firmware_export.verify.profile import stages
from firmware_export.verify.stream import StreamBuild


class Figures(NamedTuple):
    """Flash and RAM are on the Cortex-M4."""

    m4: int
    m0: int
    flash: int
    ram: int


LIMITS = {
    "keywords": Figures(4_600_000, 14_500_000, 40_000, 11_000),
    "resnet8": Figures(20_000_000, 65_000_000, 95_000, 40_000),
    "visual_wake": Figures(14_000_000, 43_000_000, 255_000, 48_000),
    "autoencoder": Figures(430_000, 1_250_000, 279_000, 1_400),
}
CMSIS_NN = {
    "keywords": Figures(7_696_814, 29_007_356, 56_188, 16_644),
    "resnet8": Figures(29_858_840, 97_551_105, 105_520, 50_372),
    "visual_wake": Figures(24_092_066, 86_865_220, 272_088, 55_940),
    "autoencoder": Figures(579_513, 1_758_697, 280_792, 1_092),
    "micro_speech": Figures(1_492_760, 2_570_138, 35_732, 6_524),
    "hello_world": Figures(2_633, 5_872, 8_888, 356),
}
WAKE_WORD = "mlperf_wake_word"
CYCLE_LIMITS = {
    "keywords": {"cortex-m4": (4_400_000, 40_000, 11_000), "cortex-m0": (13_800_000, 40_000, 11_000)},
    "visual_wake": {"cortex-m4": (8_800_000, 60_000, 48_000), "cortex-m0": (29_000_000, 64_000, 48_000)},
    WAKE_WORD: {"cortex-m4": (130_000, 64_000, 5_500), "cortex-m0": (340_000, 64_000, 5_500)},
}
"""These are modelled cycles, flash and RAM. The wake word's are of a stream with a hop of 1."""
LSTM = "mnist_lstm_int8"
LSTM_LIMITS, LSTM_IN_CMSIS_NN = (370_000, 1_060_000, 6_700), (719_000, 1_972_000, 9_200)
"""These are modelled cycles on the M4 and the M0+, and the flash of the LSTM without the dense layer after it."""


def on_chip(model, chip, profile):
    """Instructions, flash, RAM and cycles. The input is noise, on which the answer must be the reference's."""
    window = np.random.default_rng(0).integers(-128, 128, model.graph.input.shape)
    with tempfile.TemporaryDirectory() as scratch:
        build = Build(model, CHIPS[chip], Path(scratch), None, None)
        assert not wrong_answers(build, build.full_runner(), window[None])
    (result,) = build.runner.counted([build.call(window)])
    instructions = result.spent
    if profile:
        for stage in stages(build.image, build.runner.profile(), instructions):
            print(f"{chip:10} {stage.name:30} {stage.flash_bytes:9,} {stage.instructions:12,}")
    return instructions, build.image.flash_bytes, build.ram_bytes(), result.cycles


@cache
def invoked(name, data, chip, profile):
    return on_chip(edge_ml.from_tflite(data / "networks" / f"{name}.tflite"), chip, profile)


def measure(name, data, profile=False):
    m4, flash, ram, _ = invoked(name, data, "cortex-m4", profile)
    return Figures(m4, invoked(name, data, "cortex-m0", profile)[0], flash, ram)


def streamed(name, data, chip):
    """Instructions, flash, RAM and cycles, for one hop of noise with its answer."""
    model = edge_ml.from_tflite(data / "stateful" / f"{name}.tflite", hop=1)
    with tempfile.TemporaryDirectory() as scratch:
        build = StreamBuild(model, CHIPS[chip], Path(scratch), None, None)
    hop = build.hop_cost(np.random.default_rng(0).integers(-128, 128, (2, *model.graph.input.shape)))
    return hop.instructions, build.image.flash_bytes, build.ram_bytes(), hop.cycles


def cycles_hold(names, data, profile):
    """Prints the table of cycles, with each limit in brackets."""
    print("\n| Network | Chip | Cycles | Flash | RAM |\n|---|---|---|---|---|")
    passed = True
    for name in names:
        for chip, limits in CYCLE_LIMITS[name].items():
            _, *sizes, cycles = streamed(name, data, chip) if name == WAKE_WORD else invoked(name, data, chip, profile)
            cells = [f"{ours:,} ({limit:,})" for ours, limit in zip((cycles, *sizes), limits, strict=True)]
            print(f"| {name} | {chip} | {' | '.join(cells)} |", flush=True)
            passed &= all(np.less_equal((cycles, *sizes), limits))
    if "keywords" in names:
        m3, m0 = (invoked("keywords", data, chip, profile)[0] for chip in ("cortex-m3", "cortex-m0"))
        print(f"\nkeywords takes {m3:,} instructions on a Cortex-M3, and may take the M0+'s {m0:,}.")
        passed &= m3 <= m0
    return passed


def first_layer(path):
    network = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    (graph,), network.signatureDefs = network.subgraphs, None
    graph.operators, graph.outputs = graph.operators[:1], graph.operators[0].outputs
    builder = flatbuffers.Builder()
    builder.Finish(network.Pack(builder), b"TFL3")
    with tempfile.TemporaryDirectory() as scratch:
        (cut := Path(scratch) / path.name).write_bytes(builder.Output())
        return edge_ml.from_tflite(cut)


def lstm_holds(data, profile):
    """Prints the LSTM's table. The cycles are those of the whole network."""
    path = data / "stateful" / f"{LSTM}.tflite"
    cycles = [on_chip(edge_ml.from_tflite(path), chip, profile)[-1] for chip in ("cortex-m4", "cortex-m0")]
    figures = *cycles, on_chip(first_layer(path), "cortex-m4", False)[1]
    cells = [f"{ours:,} ({theirs:,})" for ours, theirs in zip(figures, LSTM_IN_CMSIS_NN, strict=True)]
    print("\n| Network | Cycles, M4 | Cycles, M0+ | Flash of the LSTM |\n|---|---|---|---|")
    print(f"| {LSTM} | {' | '.join(cells)} |")
    return all(np.less_equal(figures, LSTM_LIMITS))


def within(figures, name):
    return name not in LIMITS or all(np.less_equal(figures, LIMITS[name]))


def main(names):
    logging.disable(logging.WARNING)
    print("| Network | Instructions, M4 | Instructions, M0+ | Flash | RAM |\n|---|---|---|---|---|")
    passed, data = True, Path(os.environ["EDGE_ML_DATA"])
    for name in [name for name in names or CMSIS_NN if name not in (LSTM, WAKE_WORD)]:
        figures = measure(name, data, profile=bool(names))
        passed &= within(figures, name)
        cells = [f"{ours:,} ({theirs:,})" for ours, theirs in zip(figures, CMSIS_NN[name], strict=True)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    if limited := [name for name in names or CYCLE_LIMITS if name in CYCLE_LIMITS]:
        passed &= cycles_hold(limited, data, profile=bool(names))
    if LSTM in names or not names:
        passed &= lstm_holds(data, profile=bool(names))
    print(f"\nThe limits {'hold' if passed else 'do NOT hold'}.")
    return passed


if __name__ == "__main__":
    raise SystemExit(not main(sys.argv[1:]))
