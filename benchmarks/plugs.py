"""How well the appliance on a smart plug is told from its log of changes.

EDGE_ML_DATA=path/to/data python -m benchmarks.plugs

It exits with 1 if a macro F1 on the test plugs is under its goal.
"""

import logging
import os
from pathlib import Path

import edge_ml

RUNS = [({"rate": 0.1, "window": 64, "hop": 6, "flash": "16k"}, 0.78), ({}, 0.70)]


def main():
    data = Path(os.environ["EDGE_ML_DATA"]) / "smart_plugs"
    print("| Options | Model | Window | Flash | Validation | Test plugs | Goal |\n|---|---|---|---|---|---|---|")
    missed = 0
    for options, goal in RUNS:
        model = edge_ml.train(data / "train.csv.gz", **options)
        facts, contract = model.facts, model.contract
        score = edge_ml.evaluate(model, data / "test.csv.gz")["macro_f1"]
        window = f"{contract.window} at {contract.rate_hz:g} Hz"
        flash = facts.get("cost", {}).get("flash_bytes", "")
        print(f"| {options} | {facts['kind']} | {window} | {flash} | {facts['validation']['macro_f1']:.3f} ", end="")
        print(f"| {score:.3f} | {goal} |", flush=True)
        missed += score < goal
    return int(missed > 0)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    raise SystemExit(main())
