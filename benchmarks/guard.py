"""How often the range guard fires on test files: as they were recorded, and with accelerations in m/s² for g."""

import os
from dataclasses import replace
from pathlib import Path

import edge_ml
from edge_ml.data import examples_for

WINDOWS = {
    "hapt": (128, 64),
    "watch_exercises": (200, 50),
    "xiao_gestures": (208, 52),
    "cwru_bearing": (1024, 512),
    "occupancy": (1, 1),
    "gas_drift": (1, 1),
}


def shares(folder: Path, name: str) -> tuple[float, float | None]:
    window, hop = WINDOWS[name]
    model = edge_ml.train(folder / name / "train.csv.gz", model="lda", features="mean", window=window, hop=hop)
    examples = examples_for(model, folder / name / "test.csv.gz")
    as_recorded = examples.out_of_range(model).examples / len(examples)
    if "ax" not in model.contract.names:
        return as_recorded, None
    factors = [9.81 if channel in ("ax", "ay", "az") else 1 for channel in model.contract.names]
    scaled = replace(examples, recordings=replace(examples.recordings, values=examples.recordings.values * factors))
    return as_recorded, scaled.out_of_range(model).examples / len(examples)


if __name__ == "__main__":
    print("| Data | As recorded | Accelerations × 9.81 |\n|---|---|---|")
    for name in WINDOWS:
        found = shares(Path(os.environ["EDGE_ML_DATA"]), name)
        print(f"| {name} | {' | '.join('' if share is None else f'{share:.2%}' for share in found)} |", flush=True)
