"""Counts the windows that are out of range, and why, for `predict`, `evaluate` and the report."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import evaluate
from edge_ml.model.guard.limits import excesses
from edge_ml.model.guard.mistakes import Explainer, names_of
from edge_ml.model.interface import Interface

CAUSES_SHOWN = 6
EXPLAINED = 25
"""The advice is the one that is commonest in a sample of about this many windows."""
SATURATED = "all channels", "beyond the network's input range"


@dataclass(frozen=True)
class Hits:
    """Tells how often a guard fired, and why."""

    of: int
    """This many examples were tested."""
    examples: int
    """The guard fired on this many of them."""
    causes: dict[tuple[str, str], int]
    """Maps a channel and its way of being out of range to a number of examples. The commonest comes first."""
    advice: str

    @property
    def report(self) -> dict[str, Any]:
        causes = [{"channel": name, "cause": cause, "examples": n} for (name, cause), n in self.causes.items()]
        return {"examples": self.examples, "channels": causes}

    @property
    def notes(self) -> list[str]:
        if not self.examples:
            return []
        causes = [
            f"{count:,} are {cause}" if (name, cause) == SATURATED else f'"{name}" is {cause} in {count:,}'
            for (name, cause), count in self.causes.items()
        ]
        found = f"{self.examples:,} of {self.of:,} examples lie far outside the training data, and are out of range"
        return [": ".join(filter(None, [found, ", ".join(causes[:CAUSES_SHOWN])])) + f". {self.advice}."]


def causes_of(model: Interface, windows: NDArray[Any]) -> Counter[tuple[str, str]]:
    """Counts, for each channel and each way to be out of range, the windows of real values that are so."""
    contract, guard = model.contract, model.guard
    window = contract.input()
    ways = excesses(contract, window, guard.limits) if guard.rows else {}
    names = dict.fromkeys(ways, contract.names)
    if guard.sensors:
        ways["too small"] = guard.shortfalls(contract, window)
        names["too small"] = [names_of(contract, axes) for axes in guard.sensors]
    causes = Counter[tuple[str, str]]()
    explained = np.zeros(len(windows), bool)
    found = evaluate(ways.values(), {window: contract.quantize(windows)}) if ways else []
    for cause, excess in zip(ways, found, strict=True):
        is_out = excess[:, 0] > 0
        explained |= is_out.any(axis=1)
        causes.update(dict(zip(((name, cause) for name in names[cause]), is_out.sum(axis=0).tolist(), strict=True)))
    causes[SATURATED] = int((~explained).sum()) if contract.bits == 8 else 0
    return +causes


def count_hits(model: Interface, tested: int, flagged: Iterable[NDArray[Any]]) -> Hits:
    """Sums up the batches of windows that are out of range, which hold real values."""
    count = 0
    causes = Counter[tuple[str, str]]()
    some: list[NDArray[Any]] = []
    for windows in flagged:
        count += len(windows)
        causes += causes_of(model, windows)
        some += list(windows[:: 1 + len(windows) // EXPLAINED].copy())
        some = some[:: 1 + len(some) // (2 * EXPLAINED)]
    explainer = Explainer(model)
    advice = Counter(explainer.advice(window)[0] for window in some).most_common(1)
    return Hits(tested, count, dict(causes.most_common()), advice[0][0] if advice else "")
