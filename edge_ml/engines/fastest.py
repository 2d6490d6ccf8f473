"""The engine behind `Model.predict`: NumPy at once, and the native one as soon as that is built."""

import logging
import time
from threading import Thread
from typing import Any, ClassVar

from numpy.typing import NDArray

from edge_ml.engines.native import NativeEngine, check_engine
from edge_ml.errors import InputError
from edge_ml.ir import Graph, Outputs
from edge_ml.ir.graph import BATCH_ELEMENTS, Engine, joined

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 0.02
"""A model that has kept NumPy busy for less is not worth a compiler's time."""


class FastestEngine:
    """No call waits for the compiler, which runs beside it. Both engines give the same integers."""

    builder: ClassVar[Thread | None] = None
    """One library is built at a time."""

    def __init__(self, graph: Graph, check_counts: NDArray[Any]) -> None:
        self.graph = graph
        self.check_counts = check_counts
        self.batch = max(1, BATCH_ELEMENTS // sum(node.size for node in graph.nodes))
        self.seconds = 0.0
        self.chosen: Engine | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A loaded library cannot be pickled."""
        return FastestEngine, (self.graph, self.check_counts)

    def choose(self) -> None:
        try:
            native = NativeEngine(self.graph)
            check_engine("native", native, self.graph, self.check_counts)
            self.chosen = native
        except InputError as error:
            log.debug("Using the NumPy engine, which gives the same answers. %s", error)
            self.chosen = self.graph.run

    def on_numpy(self, counts: NDArray[Any]) -> Outputs:
        started = time.perf_counter()
        outputs = self.graph.run(counts)
        self.seconds += time.perf_counter() - started
        is_building = FastestEngine.builder and FastestEngine.builder.is_alive()
        if self.seconds > PATIENCE_SECONDS and not is_building and not self.chosen:
            FastestEngine.builder = Thread(target=self.choose, name="edge-ml compiler", daemon=True)
            FastestEngine.builder.start()
        return outputs

    def __call__(self, counts: NDArray[Any]) -> Outputs:
        if self.chosen:
            return self.chosen(counts)
        parts = [self.on_numpy(counts[: self.batch])]
        for start in range(self.batch, len(counts), self.batch):
            if self.chosen:
                parts.append(self.chosen(counts[start:]))
                break
            parts.append(self.on_numpy(counts[start : start + self.batch]))
        return joined(parts)
