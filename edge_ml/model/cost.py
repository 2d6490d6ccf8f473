"""Defines what a model costs on a chip."""

from typing import NamedTuple


class Cost(NamedTuple):
    """Holds the cost of NAME_predict, or a limit on it, which may be infinite. `instructions` is in the chip's unit."""

    flash_bytes: float
    ram_bytes: float
    instructions: float
    processor_share: float = 0
    """An answer for every hop takes this share of the processor's time. It is 0 without a clock or a rate."""
