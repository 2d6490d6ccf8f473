"""What `--optimize fastest` gains and spends on resnet8, in modelled cycles, against its limits.

EDGE_ML_DATA=path/to/data python -m benchmarks.fastest
"""

import logging
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import edge_ml
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.answers import wrong_answers
from firmware_export.verify.build import Build


class Figures(NamedTuple):
    cycles: int
    flash: int
    ram: int


LIMITS = {"cortex-m4": Figures(13_000_000, 225_000, 52_000), "cortex-m0": Figures(45_000_000, 230_000, 52_000)}


def measure(model, chip, optimize):
    """The input is noise, on which the answer must be the reference's."""
    window = np.random.default_rng(0).integers(-128, 128, model.input.shape)
    with tempfile.TemporaryDirectory() as scratch:
        build = Build(model, CHIPS[chip], Path(scratch), None, optimize)
        assert not wrong_answers(build, build.full_runner(), window[None])
    (result,) = build.runner.counted([build.call(window)])
    return Figures(result.cycles, build.image.flash_bytes, build.ram_bytes())


def main():
    logging.disable(logging.WARNING)
    model = edge_ml.from_tflite(Path(os.environ["EDGE_ML_DATA"]) / "networks" / "resnet8.tflite")
    print("| Chip | `--optimize` | Cycles | Flash | RAM |\n|---|---|---|---|---|")
    passed = True
    for chip, limits in LIMITS.items():
        found = {optimize: measure(model, chip, optimize) for optimize in ("speed", "fastest")}
        passed &= all(np.less_equal(found["fastest"], limits))
        for optimize, figures in found.items():
            print(f"| {chip} | {optimize} | {' | '.join(f'{figure:,}' for figure in figures)} |", flush=True)
    print(f"\nThe limits {'hold' if passed else 'do NOT hold'}.")
    return passed


if __name__ == "__main__":
    raise SystemExit(not main())
