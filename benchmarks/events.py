"""Events in a stream.

EDGE_ML_DATA=path/to/data python -m benchmarks.events [--hold-out] [--model KIND] [--data NAME] [--teach LABEL]

It trains with `--events`, and plays the test takes with each of several kinds of rest. That rest is made here, and
shares no code with the rest that training makes up. It exits with 1 if any kind misses a limit.
"""

import argparse
import os
import sys
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import edge_ml
from edge_ml.data import examples_for
from edge_ml.data.events import answers_over_time, events_in
from edge_ml.ir import Floats
from edge_ml.model import Model

RESTS = ("hold", "mean", "drift", "level")
NOISES = (0.0, 0.02, 0.1)
"""Shares of each channel's standard deviation."""
REST_SAMPLES = (200, 400)
"""2 to 4 s at 100 Hz."""
LEAST_EXACT = 0.9
MOST_FALSE = 0.05
TAUGHT_TAKES = 10


class Score(NamedTuple):
    exact: float
    """The share of takes with exactly one event, which is right, and comes within a take's length of the end."""
    false: float
    """Wrong, repeated and stray events, as a share of the takes."""
    delay: float
    """The median of the samples from a take's end to its event."""

    @property
    def passes(self) -> bool:
        return self.exact >= LEAST_EXACT and self.false < MOST_FALSE


def rest_of(kind: str, earlier: Floats, later: Floats, mean: Floats, length: int) -> Floats:
    start, end = {
        "hold": (earlier[-1], earlier[-1]),
        "mean": (mean, mean),
        "drift": (earlier[-1], later[0]),
        "level": (later.mean(axis=0), later.mean(axis=0)),
    }[kind]
    return np.linspace(start, end, length)


def stream_of(takes: pd.DataFrame, channels: list[str], kind: str, noise: float) -> tuple[Floats, pd.DataFrame]:
    """The samples, and the first row, end and label of each take. Takes of the label "idle" should give no event."""
    rng = np.random.default_rng(1)
    groups = [take for _, take in takes.groupby("recording")]
    groups = [groups[at] for at in rng.permutation(len(groups))]
    pieces = [take[channels].to_numpy() for take in groups]
    mean, spread = takes[channels].mean().to_numpy(), takes[channels].std().to_numpy()
    parts: list[Floats] = []
    truth = []
    for at, piece in enumerate([*pieces, pieces[0]]):
        rest = rest_of(kind, pieces[at - 1], piece, mean, int(rng.integers(*REST_SAMPLES)))
        parts.append(rest + rng.normal(size=rest.shape) * noise * spread)
        if at < len(pieces):
            first = sum(map(len, parts))
            truth.append((first, first + len(piece), groups[at]["label"].iloc[0]))
            parts.append(piece)
    spans = pd.DataFrame(truth, columns=["first", "end", "label"])
    return np.concatenate(parts), spans[spans["label"] != "idle"]


def score(model: Model, takes: pd.DataFrame, kind: str, noise: float) -> Score:
    values, truth = stream_of(takes, model.contract.names, kind, noise)
    examples = examples_for(model, pd.DataFrame(values, columns=model.contract.names))
    events = events_in(answers_over_time(model, examples, model.run), model.decision)
    exact = 0
    delays = []
    for (first, end, label), following in zip(truth.to_numpy(), [*truth["first"][1:], len(values)], strict=True):
        near = [event for event in events if first <= event.row < following]
        right = [event for event in near if model.labels[event.label] == label and event.row < 2 * end - first]
        exact += len(near) == len(right) == 1
        delays += [event.row - end for event in right[:1]]
    return Score(exact / len(truth), (len(events) - len(delays)) / len(truth), float(np.median(delays or [np.nan])))


def scores(model: Model, takes: pd.DataFrame) -> dict[tuple[str, float], Score]:
    return {(kind, noise): score(model, takes, kind, noise) for kind, noise in product(RESTS, NOISES)}


def first_takes(takes: pd.DataFrame, label: str) -> pd.DataFrame:
    return takes[takes["recording"].isin(takes["recording"][takes["label"] == label].unique()[:TAUGHT_TAKES])]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="gesture_takes")
    parser.add_argument("--model", default="auto")
    parser.add_argument("--teach", help="Leave this gesture out of the training, teach it ten takes, and score it.")
    parser.add_argument("--hold-out", action="store_true", help="Score a quarter of the training takes instead.")
    options = parser.parse_args()
    folder = Path(os.environ["EDGE_ML_DATA"]) / options.data
    training = pd.read_csv(folder / "train.csv.gz")
    if options.hold_out:
        held = training.groupby("label")["recording"].transform(lambda names: pd.factorize(names)[0] % 4) == 3
        training, testing = training[~held], training[held]
    else:
        testing = pd.read_csv(folder / "test.csv.gz")
    background = "idle" if "idle" in set(training["label"]) else None
    known = training[training["label"] != options.teach]
    model = edge_ml.train(known, events=True, adaptive=bool(options.teach), background=background, model=options.model)
    if options.teach:
        model = model.learn(first_takes(training, options.teach))
        testing = testing[testing["label"] == options.teach]
    print(f"{model.facts['kind']}, window {model.contract.window}, hop {model.contract.hop}, {model.events}\n")
    print("| Rest | Noise | Exactly one right event | False events | Delay in samples |\n|---|---|---|---|---|")
    found = scores(model, testing)
    for (kind, noise), each in found.items():
        print(f"| {kind} | {noise:.0%} | {each.exact:.1%} | {each.false:.1%} | {each.delay:.0f} |")
    return int(not all(each.passes for each in found.values()))


if __name__ == "__main__":
    sys.exit(main())
