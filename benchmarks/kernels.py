"""What `ridge` on 512 `kernels` costs in modelled cycles, for a window and in a stream, against its limits.

EDGE_ML_DATA=path/to/data python -m benchmarks.kernels
"""

import logging
import os
from dataclasses import replace
from pathlib import Path

import edge_ml
from edge_ml.data import examples_for
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify

CYCLES = {
    ("cortex-m4", None): 800_000,
    ("cortex-m0", None): 1_050_000,
    ("cortex-m4", 1): 450_000,
    ("cortex-m0", 1): 600_000,
}
"""The limits are for a chip, and for a window or for a hop that is fed one sample at a time."""


def main(data):
    trained = edge_ml.train(
        data / "hapt" / "train.csv.gz", model="ridge", features="kernels", keep=512, window=128, hop=64
    )
    model = replace(trained, contract=replace(trained.contract, hop=16))
    counts = next(iter(examples_for(trained, data / "hapt" / "test.csv.gz").counts(model.contract)))[::100]
    print("| Chip | Work | Flash | RAM | Instructions | Cycles | Limit | The longest feed |\n" + "|---" * 8 + "|")
    passed = True
    for (chip, block), limit in CYCLES.items():
        report = verify(model, CHIPS[chip], [counts], block=block)
        figures = report.flash_bytes, report.ram_bytes, report.instructions, report.cycles, limit
        cells = [chip, "a hop of 16" if block else "a window", *(f"{figure:,}" for figure in figures)]
        print(f"| {' | '.join(cells)} | {f'{report.worst_feed_cycles:,}' if block else ''} |", flush=True)
        passed &= report.cycles <= limit and not report.mismatches
    print(f"\nThe limits {'hold' if passed else 'do NOT hold'}.")
    return passed


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    raise SystemExit(not main(Path(os.environ["EDGE_ML_DATA"])))
