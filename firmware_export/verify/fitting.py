"""This module chooses the form of a model's C, in one way for `verify` and `export`."""

import logging

from edge_ml.ir.extremes import extreme_counts
from edge_ml.model import Model
from firmware_export.codegen.source import optimization
from firmware_export.targets.chips import Chip, DoesNotFitError

log = logging.getLogger(__name__)


def require_fit(model: Model, chip: Chip, optimize: str, stream: bool) -> None:
    """Builds and runs the C, and refuses it if it needs more memory than the chip has."""
    from firmware_export.verify.cost import cost  # an export that measures nothing needs no emulator

    cost(model, chip, extreme_counts(model.input)[-2:], optimize, stream)


def optimization_that_fits(model: Model, chip: Chip, wanted: str | None, stream: bool = False) -> str:
    """Returns what to optimize for. "fastest" gives way to "speed" if it needs more memory than the chip has."""
    chosen = optimization(model, wanted)
    if chosen == "fastest" and (chip.flash_bytes, chip.ram_bytes) != (None, None):
        try:
            require_fit(model, chip, chosen, stream)
        except DoesNotFitError as error:
            needs = f"{error.flash_bytes:,} bytes of flash and {error.ram_bytes:,} of RAM"
            log.warning("The fastest C does not fit, with %s. It is optimized for speed instead.", needs)
            return "speed"
    return chosen
