"""A model of events is taught by takes. Its prototypes learn only the windows in which something happens."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from edge_ml.ir import Graph, Ints
from edge_ml.ir.flags import select
from edge_ml.ir.node import require
from edge_ml.model.events import exceeds
from edge_ml.model.interface import Interface
from edge_ml.model.learning.functions import Nodes
from edge_ml.model.learning.memory import Status
from edge_ml.model.learning.prototypes import Prototypes


@dataclass(frozen=True, eq=False)
class TakePrototypes(Prototypes):
    """Refuses the rest between takes, so that firmware may offer it every window of a lesson."""

    kind: ClassVar[str] = "take prototypes"

    trigger: Ints
    """A window is learned only if a channel's peak-to-peak exceeds its level here."""

    def nodes(self, interface: Interface, trained: Graph) -> Nodes:
        require(np.shape(self.trigger) == trained.input.shape[1:], "its trigger does not fit its channels")
        nodes = super().nodes(interface, trained)
        is_active = exceeds(trained.input, self.trigger)
        return nodes._replace(status=select(is_active, nodes.status, Status.TOO_QUIET).named("status"))
