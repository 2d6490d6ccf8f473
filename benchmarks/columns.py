"""What a hop of MLPerf Tiny's wake word costs, as a whole window and column by column, on chips and on this host.

EDGE_ML_DATA=path/to/data python -m benchmarks.columns
"""

import logging
import os
import time
from pathlib import Path

import numpy as np

import edge_ml
from edge_ml.engines.runner import open_engine
from edge_ml.ir.overlap import windows_of
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify

INSTRUCTIONS = {"cortex-m4": 95_000, "cortex-m0": 260_000}
"""A hop of the stream may take this many."""
WINDOWS = 2000


def on_chips(model):
    print("| Chip | Function | Flash | RAM | Instructions |\n|---|---|---|---|---|")
    passed = True
    for chip, most in INSTRUCTIONS.items():
        whole, stream = (verify(model, CHIPS[chip], block=block) for block in (None, 1))
        for report in (whole, stream):
            figures = report.flash_bytes, report.ram_bytes, report.instructions
            print(f"| {chip} | {report.entry} | {' | '.join(f'{figure:,}' for figure in figures)} |", flush=True)
        passed &= stream.instructions <= most and not whole.mismatches and not stream.mismatches
    return passed


def microseconds(engine, windows):
    engine(windows[:100])  # which builds what it needs
    started = time.process_time()
    engine(windows)
    return 1e6 * (time.process_time() - started) / len(windows)


def on_this_host(model):
    contract = model.contract
    shape = contract.window + WINDOWS - 1, len(contract.channels)
    windows = windows_of(np.random.default_rng(0).integers(-128, 128, shape, np.int8), contract.window, 1)
    print("\n| Engine | µs for a window alone | In a recording |\n|---|---|---|")
    for name in ("numpy", "native"):
        _, engine = open_engine(model, name)
        print(f"| {name} | {microseconds(engine, windows.copy()):,.0f} | {microseconds(engine, windows):,.0f} |")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    imported = edge_ml.from_tflite(Path(os.environ["EDGE_ML_DATA"]) / "stateful" / "mlperf_wake_word.tflite", hop=1)
    on_this_host(imported)
    raise SystemExit(not on_chips(imported))
