"""Brings a model from a file of version 1 or 2 up to date.

It gains `out_of_range`, and keeps its id, its other outputs, and the memories that devices have learned with it.
"""

from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from edge_ml.ir import Graph, Node, Outputs, Program, build
from edge_ml.ir.graph import Engine, rewritten
from edge_ml.ir.node import require
from edge_ml.model.guard.fitting import from_ranges, has_room, most_saturated, with_stored_length
from edge_ml.model.guard.limits import BEYOND_LIMITS, OUT_OF_RANGE
from edge_ml.model.interface import Interface
from edge_ml.model.learning.functions import Learning
from edge_ml.model.learning.memory import ID_BYTES
from edge_ml.model.metadata import Facts
from edge_ml.model.ranges import stored_ranges
from edge_ml.model.tasks import Task

SINCE_VERSION = 3
"""Model files and exports of this version, and later ones, need no upgrade."""
FIRST_HEADS = {Task.ANOMALY: "baseline", Task.CLASSIFY: "prototypes"}


def with_guard(interface: Interface, learns: bool = False) -> Interface:
    """Completes the guard from the ranges that the model holds."""
    contract, guard = interface.contract, interface.guard
    ranges = stored_ranges(contract, interface.facts)
    if not has_room(contract):
        return interface
    if len(ranges) and not guard.rows:
        guard = from_ranges(contract, interface.task, ranges)
    if not (learns and interface.task is Task.CLASSIFY):  # there, the flag would change a taught class's confidence
        guard = with_stored_length(guard, contract, ranges)
    if contract.bits == 8:
        guard = replace(guard, most_saturated=most_saturated(contract))
    return replace(interface, guard=replace(guard, zeroes_confidence=False))


def within_its_ram(interface: Interface, graph: Graph) -> Interface:
    """An older model's budget of RAM did not count the fast form of `kernels`, so such a model keeps the small one."""
    has_kernels = any(node.op.kind == "kernel_shares" for node in graph.nodes)
    if not has_kernels or "ram" not in interface.facts.get("options", {}):
        return interface
    return replace(interface, facts=interface.facts | Facts(optimize="size"))


def upgraded(document: dict[str, Any], model_id: str) -> tuple[Interface, Graph, Learning | None]:
    """Reads an older file's document. It holds one graph, with an adaptive model's embedding as the output `space`."""
    function = {
        "inputs": {"window": 0},
        "outputs": document["graph"]["outputs"],
        "states": [],
        "updates": [],
        "status": None,
    }
    stored = Program.described({"nodes": document["graph"]["nodes"], "functions": {"run": function}}).functions["run"]
    outputs = dict(stored.outputs)
    about = document.get("learning")
    space = outputs.pop("space") if about else None
    interface = with_guard(Interface.described(document), learns=bool(about))
    graph = with_flag(interface, Graph(stored.inputs["window"], outputs))
    interface = within_its_ram(interface, graph)
    if not about or not space:
        return interface, graph, None

    from edge_ml.model.learning.heads import head_from

    require(about["version"] == 1, "it learns in a way that needs a newer edge-ml")
    head = head_from(FIRST_HEADS[interface.task], {"space": space}, about["with"])
    return interface, graph, Learning.of(head, interface, graph, owner=model_id[: 2 * ID_BYTES])


def with_flag(interface: Interface, graph: Graph) -> Graph:
    """Adds the output `out_of_range`. An older classifier may test its limits under that name, which is reused."""

    def renamed(old: Node, new: Node) -> Node:
        return new.named(BEYOND_LIMITS) if old.name == OUT_OF_RANGE else new

    graph = Graph(graph.input, rewritten(graph.outputs, renamed))
    flag = interface.guard.fires(interface.contract, graph.input, graph.node_named(BEYOND_LIMITS))
    if "discount" in interface.facts:  # a policy has no confidence exactly where a reading is out of range
        flag = build.sub(build.constant(1), build.clamp(graph.outputs["confidence"], 0, 1))
    return Graph(graph.input, {**graph.outputs, OUT_OF_RANGE: flag})


def upgraded_export(interface: Interface, engine: Engine) -> tuple[Interface, Engine]:
    """Adds `out_of_range` to an older export. Its runtime cannot give that output, so NumPy computes it."""
    interface = with_guard(interface)
    window = interface.contract.input()
    guard = Graph(window, {OUT_OF_RANGE: interface.guard.fires(interface.contract, window)})

    def run(counts: NDArray[Any]) -> Outputs:
        return engine(counts) | guard.run(counts)

    return interface, run
