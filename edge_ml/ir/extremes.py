"""Makes test inputs that push a graph to the limits of its ranges."""

import hashlib

import numpy as np

from edge_ml.ir.node import Ints, Node


def extreme_counts(window: Node, random: int = 32, seed: int = 0) -> Ints:
    """Returns flat windows, square waves and spikes at the ends of the range, then noise at every loudness."""
    rng = np.random.default_rng(seed)
    lo, hi = int(window.bounds.lo.min()), int(window.bounds.hi.max())
    time = np.indices(window.shape)[0]
    shapes = [np.full(window.shape, level) for level in (lo, hi, 0, -1)]
    shapes += [np.where(time // period % 2, lo, hi) for period in (1, 2, 8)]
    shapes += [np.where(time == 0, a, b) for a, b in ((lo, hi), (hi, lo))]
    shapes += [rng.choice([lo, hi], window.shape) for _ in range(random // 4)]
    shapes += [rng.integers(lo, hi + 1, window.shape) >> rng.integers(hi.bit_length()) for _ in range(random)]
    return np.array(shapes, np.int64)


def check_values(node: Node) -> Ints:
    """Returns a few inputs with which to check a back end: a flat one, a square wave, and noise of three loudnesses.

    The noise is a hash, since loading NumPy's random numbers would cost a gateway 2.5 MB.
    """
    lo, hi = int(node.bounds.lo.min()), int(node.bounds.hi.max())
    words = np.frombuffer(hashlib.shake_128().digest(3 * 4 * node.size), "<u4").astype(np.int64)
    noise = (lo + words % (hi - lo + 1)).reshape(3, *node.shape)
    quieter = np.arange(3)[:, None, None] * (hi.bit_length() // 3)
    square_wave = np.where(np.indices(node.shape)[0] % 2, lo, hi)
    return np.array([np.full(node.shape, lo), square_wave, *noise >> quieter], np.int64)
