"""NAME_invoke of int8 networks on an emulated Cortex-M55, in instructions, against its limit.

EDGE_ML_DATA=path/to/data python -m benchmarks.helium [NETWORK...]

With names, it also prints where the instructions go.
"""

import logging
import os
import sys
from pathlib import Path

import edge_ml
from benchmarks.networks import on_chip

NETWORKS = ("keywords", "resnet8", "visual_wake", "autoencoder")
LIMITS = {"keywords": 1_500_000}
CMSIS_NN = {"keywords": 1_770_000}


def main(names):
    logging.disable(logging.WARNING)
    print("| Network | Instructions, M55 | CMSIS-NN | Flash | RAM |\n|---|---|---|---|---|")
    passed = True
    for name in names or NETWORKS:
        model = edge_ml.from_tflite(Path(os.environ["EDGE_ML_DATA"], "networks", f"{name}.tflite"))
        instructions, flash, ram, *_ = on_chip(model, "cortex-m55", profile=bool(names))
        passed &= instructions <= LIMITS.get(name, instructions)
        peer = f"{CMSIS_NN[name]:,}" if name in CMSIS_NN else ""
        print(f"| {name} | {instructions:,} | {peer} | {flash:,} | {ram:,} |", flush=True)
    print(f"\nThe limit {'holds' if passed else 'does NOT hold'}.")
    return passed


if __name__ == "__main__":
    raise SystemExit(not main(sys.argv[1:]))
