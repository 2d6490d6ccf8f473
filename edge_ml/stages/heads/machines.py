"""Splits a detector's normal windows into machines, and fits their features into the words of a memory."""

import numpy as np

from edge_ml.data import Examples
from edge_ml.ir import Floats, Ints, Node, build
from edge_ml.model.learning.baseline import FEATURE_LIMIT
from edge_ml.model.learning.memory import WORD
from edge_ml.quantize.counts import HEADROOM
from edge_ml.quantize.value import SAFE

MOST_MACHINES = 48
MOST_WINDOWS = 400
"""At most this many windows of each machine are used, spread evenly over its time."""
SHORTEST_MACHINE = 8
STEPS_IN_A_SPREAD = 2
"""A feature too wide for a 16-bit word loses low bits, but keeps this many steps in its spread if it can."""


def machines_in(normal: Examples) -> list[Examples]:
    """Splits windows into machines: by subject, or else by recording. Very short recordings count as one machine."""
    normal = normal[np.argsort(normal.places, kind="stable")]
    about = normal.about
    has_subjects = "subject" in about and about["subject"].notna().all()
    codes = about["subject" if has_subjects else "take"].factorize()[0]
    if np.median(np.bincount(codes)) < SHORTEST_MACHINE:
        codes = np.zeros_like(codes)
    every = 1 + codes.max() // MOST_MACHINES
    machines = [np.flatnonzero(codes == code) for code in range(0, codes.max() + 1, every)]
    return [normal[rows[:: -(-len(rows) // MOST_WINDOWS)]] for rows in machines]


def usual_spreads(machines: list[Ints]) -> Floats:
    """Returns each feature's spread from one window to the next, so drift and changes of state do not count.

    A spread is at least one step.
    """
    changes = np.concatenate([np.abs(np.diff(rows, axis=0)) for rows in machines]) / 2**0.5
    rarely_moving = changes.mean(axis=0) / 4  # has a median of 0
    return np.asarray(np.maximum(np.median(changes, axis=0), rarely_moving).clip(min=1))


def in_words(row: Node, machines: list[Ints]) -> Node:
    """Fits the features into 16-bit words. A wider feature loses its lowest bits, and saturates far out."""
    features = np.concatenate(machines)
    bits_to_fit = np.ceil(np.log2(row.bounds.peak[0].clip(min=1) / (FEATURE_LIMIT + 1))).clip(min=0)
    centre = np.where(bits_to_fit > 0, np.median(features, axis=0), 0).clip(-SAFE // 2, SAFE // 2)
    reach = HEADROOM * np.abs(features - centre).max(axis=0).clip(min=1)
    least_bits = np.ceil(np.log2(reach / FEATURE_LIMIT))
    spare_bits = np.floor(np.log2(usual_spreads(machines) / STEPS_IN_A_SPREAD))
    bits = np.maximum(least_bits, spare_bits).clip(0, bits_to_fit)
    shifted = build.shift(build.sub(build.clamp(row, -SAFE - 1, SAFE + 1), centre), bits)
    return row if shifted is row else build.clamp(shifted, *WORD).named("space")
