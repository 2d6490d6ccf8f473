"""Walks, rewrites and evaluates the nodes on which some outputs depend."""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir.node import Ints, Node

Outputs = dict[str, Ints]
"""Maps each output's name to an array of examples × elements."""

Engine = Callable[..., Outputs]
"""An engine does what a function's `run` does. For a graph, it takes counts of examples × window × channels."""

BATCH_ELEMENTS = 2**21


class HasInputs(Protocol):
    @property
    def inputs(self) -> tuple[Self, ...]: ...


Vertex = TypeVar("Vertex", bound=HasInputs)


def ordered(roots: Iterable[Vertex], known: Container[Vertex] = ()) -> list[Vertex]:
    """Returns the roots and their ancestors, each after its inputs. The walk stops at `known` nodes, and omits them."""
    done: dict[Vertex, None] = {}
    pending = list(roots)[::-1]
    while pending:
        node = pending[-1]
        if node in done or node in known:
            pending.pop()
        elif missing := [x for x in node.inputs if x not in done and x not in known]:
            pending += missing[::-1]
        else:
            done[pending.pop()] = None
    return list(done)


def rewritten(outputs: Mapping[str, Node], rule: Callable[[Node, Node], Node]) -> dict[str, Node]:
    """Rebuilds a graph. The rule is given each old node and its copy on the new inputs, and returns its replacement."""
    new: dict[Node, Node] = {}
    for node in ordered(outputs.values()):
        new[node] = rule(node, node.on(tuple(new[x] for x in node.inputs)))
    return {name: new[node] for name, node in outputs.items()}


def joined(batches: Iterable[Outputs]) -> Outputs:
    parts = list(batches)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def evaluate(wanted: Iterable[Node], given: Mapping[Node, NDArray[Any]]) -> list[Ints]:
    """Computes the wanted nodes from the given ones, in batches of bounded size.

    A value is freed after its last use.
    """
    wanted = list(wanted)
    nodes = ordered(wanted, given)
    examples = len(next(iter(given.values())))
    last_reader = {x: node for node in nodes for x in node.inputs} | dict.fromkeys(wanted)
    given = {node: value for node, value in given.items() if node in last_reader}
    batch = max(1, BATCH_ELEMENTS // sum(node.size for node in [*given, *nodes]))
    results = [np.empty((examples, *node.shape), np.int64) for node in wanted]
    for start in range(0, examples, batch):
        values = {node: value[start : start + batch].astype(np.int64) for node, value in given.items()}
        for node in nodes:
            values[node] = node.op.run(*(values[x] for x in node.inputs))
            for x in node.inputs:
                if last_reader[x] is node:
                    values.pop(x, None)
        for node, result in zip(wanted, results, strict=True):
            result[start : start + batch] = values[node]
    return results
