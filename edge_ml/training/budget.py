"""What a model may cost, and what it does."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Node
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.forest import Forest
from edge_ml.model import Model
from edge_ml.model.cost import Cost

SPARE = 1.01
"""Instructions vary a little with the input, so a model must leave this much room."""


Meter = Callable[[Model, NDArray[Any], str], Cost]
"""The cost on a chip, from a model, typical counts, and "speed" or "size"."""


def work(node: Node) -> float:
    op, read = node.op, sum(x.size for x in node.inputs)
    if isinstance(op, Forest):
        return 12.0 * len(op.roots) * math.log2(2 + len(op.feature) / len(op.roots))
    if op.kind in ("dense", "distance"):
        return 6.0 * node.size * node.inputs[0].shape[1]
    if op.kind in ("sum", "least", "greatest", "argmax", "smallest", "haar", "fft_bands"):
        return read * {"haar": 11.0, "fft_bands": 13 * math.log2(2 * node.inputs[0].shape[0])}.get(op.kind, 3.0)
    return node.size * {"sqrt": 45, "log2": 25, "input": 0, "constant": 0, "take": 0, "reshape": 0}.get(op.kind, 3)


def estimate(model: Model, _counts: NDArray[Any], optimize: str) -> Cost:
    """A rough `Meter` for a Cortex-M0, good enough to rank by where there is no chip to measure on."""
    nodes = ordered([model.graph.outputs["prediction"]])
    arrays = [value for node in nodes for value in node.op.attributes.values() if isinstance(value, np.ndarray)]
    tables = sum(np.count_nonzero(array) * np.dtype(narrowest(array)).itemsize for array in arrays)
    splits = sum(len(node.op.feature) for node in nodes if isinstance(node.op, Forest))
    code = 30 * len(nodes) + 12 * splits * (optimize == "speed")
    buffers = sum(
        {"fft_bands": 6 * node.inputs[0].shape[0], "concat": 4 * node.size}.get(node.op.kind, 4)
        for node in nodes
        if node.inputs
    )
    ram = model.contract.window_bytes + buffers + 100
    return Cost(int(tables + code), ram, round(sum(map(work, nodes))))


@dataclass(frozen=True)
class Budget:
    chip: str | None = None
    limits: Cost = Cost(math.inf, math.inf, math.inf)  # noqa: RUF009
    meter: Meter = estimate

    def excess(self, cost: Cost) -> Cost:
        """Each figure over its limit: the model fits if none is above 1."""
        return Cost(*(np.multiply(cost, (1, 1, SPARE)).round() / self.limits).tolist())

    def room(self, cost: Cost) -> float:
        """How many times its cost a model may spend, up to four. RAM is mostly the window's, and does not count."""
        excess = self.excess(cost)
        return 1 / max(excess.flash_bytes, excess.instructions, 1 / 4)

    def measure(self, model: Model, counts: NDArray[Any]) -> tuple[Cost, str]:
        """For speed if that fits, else for size. Branches that cannot fit are not compiled, as that is slow."""
        if estimate(model, counts, "speed").flash_bytes < 1.5 * self.limits.flash_bytes:
            excess = self.excess(cost := self.meter(model, counts, "speed"))
            if max(excess.flash_bytes, excess.ram_bytes) <= 1:
                return cost, "speed"
        return self.meter(model, counts, "size"), "size"

    def shortfall(self, model: Model, cost: Cost) -> str:
        """What a model needs that it does not have, and the options with which it fits."""
        window = f" (the window alone takes {model.contract.window_bytes:,})"
        nouns = {"flash": "bytes of flash", "ram": f"bytes of RAM{window}", "instructions": "instructions"}
        figures = zip(nouns.items(), np.multiply(cost, (1, 1, SPARE)).round(), self.limits, strict=True)
        short = [(option, noun, need, limit) for (option, noun), need, limit in figures if need > limit]
        needs = " and ".join(f"{need:,.0f} {noun}, where there are {limit:,.0f}" for _, noun, need, limit in short)
        return f"needs {needs}. It fits " + " ".join(f"--{option} {need:.0f}" for option, _, need, _ in short)
