"""What a model takes on a chip."""

from typing import NamedTuple


class Cost(NamedTuple):
    """Of NAME_predict. `instructions` is in the chip's unit. As a limit, a figure may be infinite."""

    flash_bytes: float
    ram_bytes: float
    instructions: float
    processor_share: float = 0
    """The share of the processor's time that an answer for every hop takes. It is 0 without a clock or a rate."""
