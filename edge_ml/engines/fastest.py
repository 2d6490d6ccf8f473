"""Runs a model's functions for Python: on NumPy at once, and on the native engine as soon as that is built."""

import logging
import time
from threading import Thread
from typing import Any, ClassVar

from numpy.typing import NDArray

from edge_ml.engines.native import NativeEngine, checked
from edge_ml.errors import InputError
from edge_ml.ir import Function, Ints, Outputs, Words
from edge_ml.ir.graph import BATCH_ELEMENTS, Engine, joined

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 0.02
"""A model that has kept NumPy busy for less is not worth a compiler's time."""
MOST_TURNS = 256
"""NumPy runs a function with state step by step, so it checks for the native engine after this many steps."""


class FastestEngine:
    """Runs on NumPy while a thread compiles the native engine, so no call waits. Both give the same integers."""

    builder: ClassVar[Thread | None] = None
    """One library is built at a time."""

    def __init__(self, function: Function) -> None:
        self.function = function
        by_turns = MOST_TURNS if function.updates else BATCH_ELEMENTS
        self.batch = max(1, min(by_turns, BATCH_ELEMENTS // sum(node.size for node in function.nodes)))
        self.seconds = 0.0
        self.chosen: Engine | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only the function, since a loaded library cannot be pickled."""
        return FastestEngine, (self.function,)

    def choose(self) -> None:
        try:
            self.chosen = checked("native", NativeEngine(self.function), self.function)
        except InputError as error:
            log.debug("Using the NumPy engine, which gives the same answers. %s", error)
            self.chosen = self.function.run

    def on_numpy(self, *arguments: NDArray[Any], **state: Any) -> Outputs:
        started = time.perf_counter()
        outputs = self.function.run(*arguments, **state)
        self.seconds += time.perf_counter() - started
        is_building = FastestEngine.builder and FastestEngine.builder.is_alive()
        if self.seconds > PATIENCE_SECONDS and not is_building and not self.chosen:
            FastestEngine.builder = Thread(target=self.choose, name="edge-ml compiler", daemon=True)
            FastestEngine.builder.start()
        return outputs

    def __call__(self, *arguments: NDArray[Any], states: Words | None = None, owners: Ints | None = None) -> Outputs:
        if self.chosen:
            return self.chosen(*arguments, states=states, owners=owners)
        parts = []
        for start in range(0, len(arguments[0]) or 1, self.batch):
            chosen = self.chosen
            some = slice(start, None if chosen else start + self.batch)
            state = {"states": states, "owners": None if owners is None else owners[some]}
            parts.append((chosen or self.on_numpy)(*(x[some] for x in arguments), **state))
            if chosen:
                break
        return joined(parts)
