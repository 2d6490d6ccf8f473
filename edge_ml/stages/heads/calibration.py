"""Calibrates a classifier's confidence on held-out answers."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit

from edge_ml.ir import Floats

POWERS = np.array([0, 0.25, 1, 3])
"""The log-odds of being right are a weighted sum of these powers of the lead."""


def calibration(leads: Floats, right: NDArray[np.bool_]) -> Floats:
    """Returns, for each percent, the least lead over the runner-up with which held-out answers are that often right.

    The log-odds are a rising curve in the lead. Two made-up answers with no lead, one right and one wrong, and half a
    mistake spread over the rest keep a few examples from promising too much.
    """
    unit = float(np.mean(leads)) or 1.0
    terms = (np.append(leads / unit, [0, 0])[:, None]) ** POWERS
    truth = np.append(right * (1 - 0.5 / (len(right) + 1)), [0, 1])

    def loss(weights: Floats) -> tuple[float, Floats]:
        odds = terms @ weights
        return float((np.logaddexp(0, odds) - truth * odds).sum()), (expit(odds) - truth) @ terms

    rising = [(None, None), (0.01, None), (0, None), (0, None)]
    weights = minimize(loss, np.array([0, 0.5, 0.5, 0]), jac=True, bounds=rising).x
    grid = np.linspace(0, max(1, leads.max() / unit), 2000)[:, None]
    wanted = logit(np.arange(0.5, 100) / 100)
    return np.asarray(unit * np.interp(wanted, grid**POWERS @ weights, grid[:, 0], right=np.inf))
