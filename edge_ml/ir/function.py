"""A function is its inputs, its outputs, and its updates of state. A graph is a function of one window alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir.graph import Outputs, evaluate, ordered
from edge_ml.ir.node import Ints, Node, require
from edge_ml.ir.ops.layout import Constant, Input
from edge_ml.ir.state import Layout, State, Update, Words

NEEDS_STATES = "A function with state needs `states` and `owners`, which `Layout.new_stream` gives for one stream."


def turns(owners: Ints) -> Iterator[Ints]:
    """Yields the indices of each owner's first example, then of each one's second, and so on."""
    order = np.argsort(owners, kind="stable")
    places = np.arange(len(owners)) - np.searchsorted(owners[order], owners[order])
    yield from np.split(order[np.argsort(places, kind="stable")], np.bincount(places).cumsum()[:-1])


@dataclass(frozen=True, eq=False)
class Function:
    """Computes outputs and updates of state, all from the states as they were before the call.

    Making a function proves that its updates stay inside the states' bounds.
    """

    inputs: dict[str, Node]
    outputs: Mapping[str, Node]
    states: Sequence[Node] = ()
    updates: Mapping[Node, Update] = field(default_factory=dict)
    status: Node | None = None
    """Where this is below 0, the call is refused, and the states stay as they were."""

    def __post_init__(self) -> None:
        sources = [*self.inputs.values(), *self.states]
        read = {node for node in self.nodes if isinstance(node.op, Input)}
        require(len(set(sources)) == len(sources) and read == set(sources), "a function reads what it is not given")
        require(all(type(node.op) is Input for node in self.inputs.values()), "a function's input is no input")
        require(all(isinstance(node.op, State) for node in self.states), "a function's state is no state")
        require(set(self.updates) <= set(self.states), "a function updates what is not its state")
        require(self.status is None or self.status.size == 1, "a status is one number")
        for state, update in self.updates.items():
            update.prove(state)

    @cached_property
    def changes(self) -> list[Node]:
        """Returns the nodes that tell how the states change: the status, and each update's value and block."""
        parts = [self.status, *(part for update in self.updates.values() for part in update)]
        return list(dict.fromkeys(filter(None, parts)))

    @cached_property
    def nodes(self) -> list[Node]:
        return ordered([*self.inputs.values(), *self.states, *self.outputs.values(), *self.changes])

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.states)

    def arguments(self, values: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """Picks the values of its inputs by their names."""
        return [values[name] for name in self.inputs]

    def node_named(self, name: str) -> Node | None:
        return next((node for node in self.nodes if node.name == name), None)

    @cached_property
    def stateful(self) -> set[Node]:
        """Returns the states, and the nodes that depend on them."""
        found = set(self.states)
        for node in self.nodes:
            if found.intersection(node.inputs):
                found.add(node)
        return found

    @cached_property
    def known_ahead(self) -> list[Node]:
        """Returns the last nodes that depend on no state, which a scan computes for all its steps at once."""
        stateful = self.stateful
        read = [
            *self.outputs.values(),
            *self.changes,
            *(x for node in self.nodes if node in stateful for x in node.inputs),
        ]
        return [node for node in dict.fromkeys(read) if node not in stateful and not isinstance(node.op, Constant)]

    def run(self, *arguments: NDArray[Any], states: Words | None = None, owners: Ints | None = None) -> Outputs:
        """Runs the reference, which every back end must equal. Each argument holds one input, for every example.

        With state, this is a scan over time: the examples take turns in their order, and each reads and updates, in
        place, the row of `states` that `owners` names for it.
        """
        count = len(arguments[0] if owners is None else owners)
        given = {node: x.reshape(count, *node.shape) for node, x in zip(self.inputs.values(), arguments, strict=True)}
        if not self.states:
            values = evaluate(self.outputs.values(), given)
        else:
            assert states is not None and owners is not None, NEEDS_STATES
            values = self.scan(given, states, owners)
        outputs = zip(self.outputs.items(), values, strict=True)
        return {name: value.reshape(count, node.size) for (name, node), value in outputs}

    def scan(self, given: Mapping[Node, NDArray[Any]], states: Words, owners: Ints) -> list[Ints]:
        """Runs each owner's examples in order. Owners are independent, so each turn takes one step of them all."""
        ahead = dict(zip(self.known_ahead, evaluate(self.known_ahead, given), strict=True)) if self.known_ahead else {}
        wanted = [*self.outputs.values(), *self.changes]
        results = [np.empty((len(owners), *node.shape), np.int64) for node in self.outputs.values()]
        for turn in turns(owners) if self.updates else [np.arange(len(owners))]:
            words = states[owners[turn]]
            known = self.layout.parts(words) | {node: value[turn] for node, value in ahead.items()}
            values = dict(zip(wanted, evaluate(wanted, known), strict=True))
            for node, result in zip(self.outputs.values(), results, strict=True):
                result[turn] = values[node]
            if self.updates:
                self.commit(words, values)
                states[owners[turn]] = words
        return results

    def commit(self, words: Words, values: Mapping[Node, Ints]) -> None:
        """Writes each example's updates into its row of words."""
        kept = np.flatnonzero(values[self.status] >= 0) if self.status else np.arange(len(words))
        for state, (value, block) in self.updates.items():
            first = self.layout.offsets[state] + (values[block][kept, 0] * value.size if block else 0)
            words[kept[:, None], first + np.arange(value.size)] = values[value][kept].reshape(len(kept), value.size)


class Graph(Function):
    """A graph is a function of one window. If it has states, it takes the consecutive windows of a stream."""

    def __init__(self, window: Node, outputs: Mapping[str, Node], updates: Mapping[Node, Update] | None = None) -> None:
        """Keeps the states on which the outputs depend, now or in a later call. Each needs an update."""
        updates = updates or {}
        read: set[Node] = set()
        pending = list(outputs.values())
        while found := ordered(pending, read):
            read.update(found)
            states = [node for node in found if isinstance(node.op, State)]
            require(all(each in updates for each in states), "a graph reads a state that it does not update")
            require(not any(updates[each].block for each in states), "a graph replaces its states whole")
            pending = [updates[each].value for each in states]
        kept = {each: update for each, update in updates.items() if each in read}
        super().__init__({"window": window}, outputs, tuple(kept), kept)

    @property
    def input(self) -> Node:
        return self.inputs["window"]

    def giving(self, outputs: Mapping[str, Node]) -> "Graph":
        """Returns the graph of other outputs, which may read this one's states."""
        return Graph(self.input, outputs, self.updates)

    def run_anew(self, counts: NDArray[Any]) -> Outputs:
        """Runs the reference on the consecutive windows of one stream, from its start."""
        return self.run(counts, **self.layout.new_stream(len(counts)))
