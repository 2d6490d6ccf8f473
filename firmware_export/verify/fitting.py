"""This module chooses the form of a model's C, in one way for `verify` and `export`."""

import logging

from edge_ml.ir.extremes import extreme_counts
from edge_ml.model import Model
from edge_ml.model.metadata import Optimization
from firmware_export.codegen.source import optimization
from firmware_export.targets.chips import Chip, DoesNotFitError

log = logging.getLogger(__name__)


def require_fit(model: Model, chip: Chip, optimize: str, stream: bool) -> None:
    """Builds and runs the C, and refuses it if it needs more memory than the chip has."""
    from firmware_export.verify.cost import cost  # an export that measures nothing needs no emulator

    cost(model, chip, extreme_counts(model.input)[-2:], optimize, stream)


def optimization_that_fits(model: Model, chip: Chip, wanted: str | None, stream: bool = False) -> str:
    """Returns what to optimize for. A form that spends memory gives way to the next if the chip has too little.

    "speed" spends it only on `kernels`, and stays if the user has asked for it.
    """
    chosen = optimization(model, wanted)
    slower: dict[Optimization, Optimization] = {"fastest": "speed"}
    if wanted != "speed" and any(node.op.kind == "kernel_shares" for node in model.graph.nodes):
        slower["speed"] = "size"
    while chosen in slower and (chip.flash_bytes, chip.ram_bytes) != (None, None):
        try:
            require_fit(model, chip, chosen, stream)
            break
        except DoesNotFitError as error:
            needs = f"{error.flash_bytes:,} bytes of flash and {error.ram_bytes:,} of RAM"
            log.warning("With --optimize %s the C needs %s, so it is optimized for %s.", chosen, needs, slower[chosen])
            chosen = slower[chosen]
    return chosen
