"""How many windows a model gets in one call, so that the gateway can serve its connection between calls."""

import math

PART_SECONDS = 0.02
OVERHEAD_FACTOR = 4
"""An engine may be slow to start on any number of windows. A call then lasts this many times its shortest."""
LONGEST_PART_SECONDS = 1.0


class PartSize:
    """It follows the clock, so no result may depend on it."""

    def __init__(self) -> None:
        self.windows = 1
        self.shortest = math.inf

    def note(self, windows: int, seconds: float) -> None:
        self.shortest = min(self.shortest, seconds)
        wanted = min(max(PART_SECONDS, OVERHEAD_FACTOR * self.shortest), LONGEST_PART_SECONDS)
        self.windows = max(1, int(windows * wanted / max(seconds, 1e-6)))
