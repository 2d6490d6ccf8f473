"""Carries the state of an exported model, which takes it as one more input and gives the next as one more output."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Engine, Ints, Node, Outputs, Words
from edge_ml.ir.function import NEEDS_STATES, turns
from edge_ml.ir.graph import joined
from edge_ml.ir.state import Layout, State
from edge_ml.model import Interface

STATE, NEXT_STATE = "state", "next_state"
"""These name the input and the output. Both hold a row of the layout's words for each example."""


@dataclass(frozen=True, eq=False)
class InterfaceWithState(Interface):
    kept: Layout = field(repr=False, kw_only=True)

    @property
    def layout(self) -> Layout:
        return self.kept


def described(layout: Layout) -> dict[str, Any]:
    """Returns what an export's metadata says of its state: the first value of that input, and its parts."""
    parts = [
        {"name": each.name, "with": {key: np.asarray(value).tolist() for key, value in each.op.attributes.items()}}
        for each in layout.states
    ]
    return {"first_state": layout.first_words.tolist(), "states": parts}


def with_states(interface: Interface, about: dict[str, Any]) -> Interface:
    """Returns the interface with the states that an export's metadata describes."""
    states = []
    for part in about["states"]:
        attributes: dict[str, Any] = {key: np.array(x) if isinstance(x, list) else x for key, x in part["with"].items()}
        states.append(Node(State(**attributes), name=part["name"]))
    own = {each.name: getattr(interface, each.name) for each in fields(Interface)}
    return InterfaceWithState(**own, kept=Layout(states))


def carrying(step: Engine) -> Engine:
    """Turns a file's function of counts and states into an engine that takes `states` and `owners`."""

    def run(counts: NDArray[Any], states: Words | None = None, owners: Ints | None = None) -> Outputs:
        assert states is not None and owners is not None, NEEDS_STATES
        order, parts = list(turns(owners)), []
        for turn in order:
            parts.append(outputs := step(counts[turn], states[owners[turn]]))
            states[owners[turn]] = outputs.pop(NEXT_STATE)
        back = np.argsort(np.concatenate(order))
        return {name: rows[back] for name, rows in joined(parts).items()}

    return run
