"""Turns the states that streams keep as bytes into the words on which an engine works."""

from collections.abc import Sequence

import numpy as np

from edge_ml.ir.state import Layout, Words


def state_bytes(layout: Layout) -> int:
    return layout.words * np.dtype(layout.dtype).itemsize


def words_of(layout: Layout, stored: Sequence[bytes]) -> Words:
    """Returns a row for each state. It is held to the bounds on which the proofs rest, whatever a journal says."""
    words = np.frombuffer(b"".join(stored), layout.dtype).reshape(len(stored), -1)
    return words.clip(*layout.bounds).astype(layout.dtype)
