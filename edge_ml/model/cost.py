"""What a model takes on a chip."""

from typing import NamedTuple


class Cost(NamedTuple):
    """Of NAME_predict. `instructions` is in the chip's unit. As a limit, a figure may be infinite."""

    flash_bytes: float
    ram_bytes: float
    instructions: float
