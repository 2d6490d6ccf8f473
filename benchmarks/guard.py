"""How often the range guard fires on test files: as they were recorded, and with accelerations in a wrong unit."""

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
    "power_plant": (1, 1),
}


def shares(folder: Path, name: str) -> list[float]:
    """As recorded and, for a set of accelerations, with those times 9.81 and over 9.81."""
    window, hop = WINDOWS[name]
    kind = "linear" if name == "power_plant" else "lda"
    model = edge_ml.train(folder / name / "train.csv.gz", model=kind, features="mean", window=window, hop=hop)
    examples = examples_for(model, folder / name / "test.csv.gz")
    found = []
    for factor in (1, 9.81, 1 / 9.81) if "ax" in model.contract.names else (1,):
        factors = [factor if channel in ("ax", "ay", "az") else 1 for channel in model.contract.names]
        recordings = replace(examples.recordings, values=examples.recordings.values * factors)
        found.append(replace(examples, recordings=recordings).outputs(model)["out_of_range"].mean())
    return found


if __name__ == "__main__":
    print("| Data | As recorded | Accelerations × 9.81 | Accelerations ÷ 9.81 |\n|---|---|---|---|")
    for name in WINDOWS:
        cells = [f"{share:.2%}" for share in shares(Path(os.environ["EDGE_ML_DATA"]), name)]
        print(f"| {name} | {' | '.join([*cells, '', ''][:3])} |", flush=True)
