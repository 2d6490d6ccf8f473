"""Sets a limit on a score, from the scores of examples that should pass."""

import numpy as np

from edge_ml.ir import Floats


def threshold(normal: Floats, false_alarms: float) -> float:
    """Returns the conformal quantile, which a new normal score exceeds with that chance, or else the greatest score."""
    return float(np.sort(normal)[min(len(normal), int(np.ceil((len(normal) + 1) * (1 - false_alarms)))) - 1])
