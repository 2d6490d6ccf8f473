"""Keeps, for each device, the state that a model carries from one window to the next."""

from collections.abc import Sequence

import msgspec
import numpy as np

from edge_ml.engines.runner import Runner
from gateway.streams.words import words_of

MODEL_DIGITS = 16


class CarriedState(msgspec.Struct, gc=False):
    model: str = ""
    """The model that left these words has an id that begins so. Under another, they are void."""
    words: bytes = b""

    def forget(self) -> None:
        self.model = ""
        self.words = b""


class Carrying:
    """Serves one run of a model with state. The devices' states stay as they were until `keep` is called."""

    def __init__(self, runner: Runner, windows: Sequence[tuple[CarriedState, bool]]) -> None:
        """Each window comes as its device's state, and whether a gap lies before it."""
        layout = runner.interface.layout
        self.model = runner.id[:MODEL_DIGITS]
        self.last_rows: dict[int, tuple[CarriedState, int]] = {}
        """Each state's identity leads to the state, and to the row of its last window."""
        start = layout.first_words.tobytes()
        stored: list[bytes] = []
        owners = []
        for state, restarts in windows:
            if restarts or id(state) not in self.last_rows:
                goes_on = not restarts and state.model == self.model and len(state.words) == len(start)
                self.last_rows[id(state)] = state, len(stored)
                stored.append(state.words if goes_on else start)
            owners.append(self.last_rows[id(state)][1])
        self.states = words_of(layout, stored)
        self.owners = np.array(owners)

    def keep(self) -> None:
        for state, row in self.last_rows.values():
            state.model = self.model
            state.words = self.states[row].tobytes()
