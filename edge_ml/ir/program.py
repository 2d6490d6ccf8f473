"""A program is named functions that share nodes and states. Its description is plain data, and never code."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edge_ml.ir.function import Function, Graph
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import OPS, Node, Op, require
from edge_ml.ir.scan import Scan
from edge_ml.ir.state import State, Update

MAX_NODES = 10_000
MAX_TOTAL_ELEMENTS = 2**25


@dataclass(frozen=True, eq=False)
class Program:
    functions: Mapping[str, Function]

    def description(self) -> dict[str, Any]:
        """Returns the program as JSON's types and integer arrays, in which nodes refer to each other by number."""
        nodes = ordered(node for function in self.functions.values() for node in function.nodes)
        numbers: dict[Node | None, int | None] = {node: number for number, node in enumerate(nodes)}
        numbers[None] = None

        def of_node(node: Node) -> dict[str, Any]:
            op = node.op
            attributes = Program({"body": op.body}).description() if isinstance(op, Scan) else op.attributes
            return {"op": op.kind, "name": node.name, "inputs": [numbers[x] for x in node.inputs], "with": attributes}

        def of_function(function: Function) -> dict[str, Any]:
            return {
                "inputs": {name: numbers[node] for name, node in function.inputs.items()},
                "outputs": {name: numbers[node] for name, node in function.outputs.items()},
                "states": [numbers[node] for node in function.states],
                "updates": [[numbers[node] for node in (state, *update)] for state, update in function.updates.items()],
                "status": numbers[function.status],
            }

        functions = {name: of_function(function) for name, function in self.functions.items()}
        return {"nodes": list(map(of_node, nodes)), "functions": functions}

    @staticmethod
    def described(description: dict[str, Any]) -> "Program":
        """Builds the nodes and the functions anew, which proves every range and every update again."""
        return Reader().program(description)


class Reader:
    """Builds a program from its description, within the limits on size. The bodies of scans count towards them."""

    def __init__(self) -> None:
        self.nodes = 0
        self.elements = 0

    def op(self, kind: str, attributes: dict[str, Any]) -> Op:
        if kind == Scan.kind:
            return Scan(self.program(attributes).functions["body"])
        require(kind in OPS or kind == State.kind, f"it uses the op {kind!r}, which may need a newer edge-ml")
        return OPS.get(kind, State)(**attributes)

    def program(self, description: dict[str, Any]) -> Program:
        self.nodes += len(description["nodes"])
        require(self.nodes <= MAX_NODES, f"it has over {MAX_NODES:,} nodes")
        nodes: list[Node] = []
        for entry in description["nodes"]:
            op = self.op(entry["op"], entry["with"])
            nodes.append(node := Node(op, tuple(nodes[x] for x in entry["inputs"]), entry["name"]))
            self.elements += op.values(node.shape[0]) if isinstance(op, Scan) else node.size
            require(self.elements <= MAX_TOTAL_ELEMENTS, f"its graph holds over {MAX_TOTAL_ELEMENTS:,} values")
        return Program({name: function_of(each, nodes) for name, each in description["functions"].items()})


def function_of(description: dict[str, Any], nodes: list[Node]) -> Function:
    def optional(number: int | None) -> Node | None:
        return None if number is None else nodes[number]

    inputs, outputs = ({name: nodes[at] for name, at in description[key].items()} for key in ("inputs", "outputs"))
    states = [nodes[at] for at in description["states"]]
    updates = {nodes[state]: Update(nodes[value], optional(block)) for state, value, block in description["updates"]}
    status = optional(description["status"])
    replaces_all = list(updates) == states and status is None and not any(each.block for each in updates.values())
    if list(inputs) == ["window"] and replaces_all:
        graph = Graph(inputs["window"], outputs, updates)
        if list(graph.states) == states:
            return graph
    return Function(inputs, outputs, states, updates, status)
