"""Defines what a model may cost, and estimates what it does cost."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Node
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.forest import Forest
from edge_ml.ir.ops.mel import LogMel
from edge_ml.model import Model
from edge_ml.model.cost import Cost
from edge_ml.model.metadata import Optimization

MARGINS = Cost(flash_bytes=1, ram_bytes=1, instructions=1.01, processor_share=1.01)
"""Instructions vary a little with the input, so a model must leave room for that."""
ESTIMATE_ERROR = 1.5
"""A model whose estimated flash is this many times the limit will not fit."""
FORMS_TO_TRY: dict[Optimization | None, tuple[Optimization, ...]] = {
    "fastest": ("fastest", "speed", "size"),
    "speed": ("speed",),
    "size": ("size",),
    None: ("speed", "size"),
}
"""For what the user asks to optimize for, it lists the forms of the C that may serve, the fastest first."""

# Rough figures for a Cortex-M0, in instructions.
PER_TREE_LEVEL = 12.0
PER_PRODUCT = 6.0
PER_FFT_STAGE = 13
PER_KERNEL_OUTPUT = 6
PER_KERNEL_BANKS = 1000
"""It takes this many instructions for each sample to sum the taps of all banks."""
SMALL_KERNELS_FACTOR = 2
"""Kernels take this many times as long in C that is optimized for size."""
PER_VALUE_READ = {"haar": 11.0, **dict.fromkeys(("sum", "least", "greatest", "argmax", "smallest"), 3.0)}
PER_VALUE_MADE = {"sqrt": 45, "log2": 25, **dict.fromkeys(("input", "constant", "take", "reshape"), 0)}
PER_OTHER_VALUE = 3
# And in bytes.
CODE_PER_NODE = 30
CODE_PER_BRANCH = 12
STACK = 100
KERNEL_TILE = 1200
"""Kernels take about this much more stack unless the C is optimized for size."""

Meter = Callable[[Model, NDArray[Any], str, bool], Cost]
"""A meter gives a cost from a model, typical counts, what to optimize for, and whether it runs as a stream."""


def work(node: Node, optimize: str = "speed") -> float:
    """Estimates how many instructions the node takes."""
    op = node.op
    read = sum(x.size for x in node.inputs)
    if isinstance(op, Forest):
        return PER_TREE_LEVEL * len(op.roots) * math.log2(2 + len(op.feature) / len(op.roots))
    if op.kind in ("dense", "distance"):
        return PER_PRODUCT * node.size * node.inputs[0].shape[1]
    if op.kind == "kernel_shares":
        factor = SMALL_KERNELS_FACTOR if optimize == "size" else 1
        return factor * node.inputs[0].shape[0] * (PER_KERNEL_OUTPUT * node.size + PER_KERNEL_BANKS)
    if isinstance(op, LogMel):
        return node.shape[0] * len(op.taper) * PER_FFT_STAGE * math.log2(4 * len(op.taper))
    if op.kind == "fft_bands":
        return read * (PER_FFT_STAGE * math.log2(2 * node.inputs[0].shape[0]))
    if op.kind in PER_VALUE_READ:
        return read * PER_VALUE_READ[op.kind]
    return node.size * PER_VALUE_MADE.get(op.kind, PER_OTHER_VALUE)


def buffer_bytes(node: Node) -> int:
    """Estimates how many bytes of RAM the node takes. Most nodes are computed in passing, in one int32."""
    if node.op.kind == "fft_bands":
        return 6 * node.inputs[0].shape[0]  # an int32 for each sample, and half as much for the padding
    return {"concat": 4, "kernel_shares": 2}.get(node.op.kind, 0) * node.size or 4


def estimate(model: Model, _counts: NDArray[Any], optimize: str, _stream: bool = False) -> Cost:
    """Estimates the cost on a Cortex-M0.

    This `Meter` is good enough to rank by where there is no chip to measure on.
    """
    answer = (model.learning.answer if model.learning else model.graph).outputs["prediction"]
    nodes = ordered([answer])
    linked = {*nodes, *model.learning.step.nodes} if model.learning else nodes
    arrays = [value for node in linked for value in node.op.attributes.values() if isinstance(value, np.ndarray)]
    tables = sum(np.count_nonzero(array) * np.dtype(narrowest(array)).itemsize for array in arrays)
    code = CODE_PER_NODE * len(linked)
    if optimize != "size":  # trees become branches
        code += CODE_PER_BRANCH * sum(len(node.op.feature) for node in nodes if isinstance(node.op, Forest))
    ram = model.contract.window_bytes + sum(buffer_bytes(node) for node in nodes if node.inputs) + STACK
    if optimize != "size" and any(node.op.kind == "kernel_shares" for node in nodes):
        ram += KERNEL_TILE
    return Cost(int(tables + code), ram, round(sum(work(node, optimize) for node in nodes)))


def with_margins(cost: Cost) -> Cost:
    flash, ram, instructions, share = np.multiply(cost, MARGINS).tolist()
    return Cost(round(flash), round(ram), round(instructions), share)


@dataclass(frozen=True)
class Budget:
    chip: str | None = None
    limits: Cost = Cost(math.inf, math.inf, math.inf, math.inf)  # noqa: RUF009
    meter: Meter = estimate
    stream: bool = False
    """If set, the meter measures NAME_feed and NAME_answer (or NAME_event) over one hop, and not NAME_predict."""
    clock_hz: int = 0
    """The meter gives the share of the processor at this clock."""
    clock_is_given: bool = False
    """This is true if the user gave the clock, and false if it is the chip's own or usual one."""
    clock_is_known: bool = False
    """This is true for the user's clock and for a board's, but not for the usual one of a bare core."""
    optimize: Optimization | None = None
    """The user asks to optimize for this."""

    def on_a_stream(self) -> "Budget":
        """Returns the same limits for a stream. As in `verify`, that must keep up if its clock is known."""
        budget = replace(self, stream=True) if self.chip else self
        return budget.within_share(1) if self.clock_is_known else budget

    def within_share(self, share: float) -> "Budget":
        """Returns the same budget, limited to that share of the processor's time."""
        return replace(self, limits=self.limits._replace(processor_share=share))

    def excess(self, cost: Cost) -> Cost:
        """Returns each figure divided by its limit. The model fits if none is above 1.

        A model that is too slow has too many instructions, so that the search cures both in one way.
        """
        flash, ram, instructions, share = np.divide(with_margins(cost), self.limits).tolist()
        return Cost(flash, ram, max(instructions, share))

    def allows(self, cost: Cost) -> bool:
        return max(self.excess(cost)) <= 1

    def measure(self, model: Model, counts: NDArray[Any]) -> tuple[Cost, Optimization]:
        """Returns the cost and what was optimized for: the first of `FORMS_TO_TRY` that fits, or else the last.

        Fast code that cannot fit is not compiled, since large trees as branches are slow to compile.
        """
        *faster, last = FORMS_TO_TRY[self.optimize]
        for form in faster:
            if estimate(model, counts, form).flash_bytes < ESTIMATE_ERROR * self.limits.flash_bytes:
                cost = self.meter(model, counts, form, self.stream)
                excess = self.excess(cost)
                if max(excess.flash_bytes, excess.ram_bytes) <= 1:
                    return cost, form
        return self.meter(model, counts, last, self.stream), last

    def is_too_slow(self, cost: Cost) -> bool:
        return with_margins(cost).processor_share > self.limits.processor_share

    def falling_behind(self, share: float) -> str:
        """Says, for a message, that a model with this share of the processor is too slow, and gives the ways out."""
        return (
            f"cannot keep up with its rate on this {self.chip} at {self.clock_hz / 1e6:g} MHz: it needs {share:.0%} of "
            "the processor. Try a longer --hop, a lower --rate, or a faster --chip or --mhz"
        )

    def shortfall(self, model: Model, cost: Cost) -> str:
        """Says, for a message, what a model needs beyond the budget, and with which options it would fit."""
        window = "" if self.stream else f" (the window alone takes {model.contract.window_bytes:,})"
        nouns = {"flash": "bytes of flash", "ram": f"bytes of RAM{window}", "instructions": "instructions"}
        needed = with_margins(cost)
        if self.is_too_slow(cost):
            return self.falling_behind(needed.processor_share)
        figures = zip(nouns.items(), needed, self.limits, strict=False)
        short = [(option, noun, need, limit) for (option, noun), need, limit in figures if need > limit]
        needs = " and ".join(f"{need:,.0f} {noun}, where there are {limit:,.0f}" for _, noun, need, limit in short)
        return f"needs {needs}. It fits " + " ".join(f"--{option} {need:.0f}" for option, _, need, _ in short)
