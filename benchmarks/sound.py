"""What a frame of MFCC costs, and how well spoken digits are told apart, against their limits.

EDGE_ML_DATA=path/to/data python -m benchmarks.sound [frame] [digits]
"""

import logging
import os
import sys
from pathlib import Path

import edge_ml
from edge_ml.data import examples_for
from edge_ml.features.sound import Spectrogram
from edge_ml.ir import Graph, build
from edge_ml.model import Channel, Contract, Model, Task
from edge_ml.quantize.counts import counts_of
from firmware_export.targets.chips import CHIPS, chip_named
from firmware_export.verify.verification import verify

RATE, STRIDE = 8000.0, 128
FRAME_INSTRUCTIONS = {"cortex-m0": 40_000, "cortex-m4": 17_000}
FRAME_FLASH = 4096
DIGITS = {"stream": True, "chip": "cortex-m4", "flash": "32k", "ram": "12k"}
ACCURACY = {"test_same_speakers": 0.97, "test_new_speakers": 0.72}
BOARDS = ("rp2040", "nrf52840", "cortex-m33", "rv32imc")


def front_end_alone():
    """A model whose scores are the coefficients of three frames, of which one is new in each hop."""
    contract = Contract((Channel("sound"),), 4 * STRIDE, STRIDE, RATE)
    counts = counts_of(contract)
    frames = Spectrogram.of("mfcc:frame=256/bands=20/coefficients=13", contract).frames(counts, RATE).node
    scores = build.reshape(frames, 1, frames.size)
    outputs = {"prediction": build.take(scores, [0], axis=1), "scores": scores, "out_of_range": build.constant(0)}
    graph = Graph(counts.node, outputs)
    return Model(contract, Task.REGRESS, tuple(range(scores.size)), ((1, 0),) * scores.size, graph)


def frame():
    print("| Chip | Flash | Instructions |\n|---|---|---|")
    passed = True
    for chip, most in FRAME_INSTRUCTIONS.items():
        report = verify(front_end_alone(), CHIPS[chip], block=STRIDE)
        print(f"| {chip} | {report.flash_bytes:,} | {report.instructions:,} |")
        passed &= report.instructions <= most and report.flash_bytes <= FRAME_FLASH and not report.mismatches
    return passed


def digits():
    data = Path(os.environ["EDGE_ML_DATA"]) / "spoken_digits"
    model = edge_ml.train(data / "train", **DIGITS)
    print(f"\n{model.facts['options']}\nCross-validation: {model.facts['validation']['accuracy']:.3f}")
    passed = True
    for name, least in ACCURACY.items():
        accuracy = edge_ml.evaluate(model, data / name)["accuracy"]
        print(f"{name}: {accuracy:.3f}", flush=True)
        passed &= accuracy >= least
    print("\n| Chip | Flash | RAM | Instructions in a hop | Mismatches |\n|---|---|---|---|---|")
    clips = examples_for(model, data / "test_new_speakers")
    for board in BOARDS:  # verify refuses a stream that a board cannot keep up with
        report = verify(model, chip_named(board), clips.counts(model.contract), most_compared=40, block=STRIDE)
        figures = report.flash_bytes, report.ram_bytes, report.instructions, report.mismatches
        print(f"| {board} | {' | '.join(f'{figure:,}' for figure in figures)} |")
        passed &= not report.mismatches
    return passed


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = [part for part in (frame, digits) if part.__name__ in sys.argv[1:] or not sys.argv[1:]]
    raise SystemExit(sum(not part() for part in parts))
