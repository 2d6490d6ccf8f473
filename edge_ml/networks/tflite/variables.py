"""Resource variables become states between calls, and each read becomes a copy of what was last assigned."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from edge_ml.ir.node import require
from edge_ml.networks.tflite.records import Operator, Subgraph, TfliteTensor

Name = tuple[bytes, bytes]
"""A variable is known by its container and its shared name."""


class State(NamedTuple):
    """The tensor `before` holds `first` in the first call, and then what `after` held in the call before."""

    before: TfliteTensor
    after: TfliteTensor
    first: TfliteTensor

    @property
    def can_be_kept(self) -> bool:
        return self.before.dtype == self.after.dtype and (self.before.is_quantized or self.before.dtype == "float32")


def variable_names(graph: Subgraph) -> dict[TfliteTensor, Name]:
    handles = (operator for operator in graph.operators if operator.kind == "VAR_HANDLE")
    return {each.outputs[0]: (each.options["container"] or b"", each.options["sharedName"] or b"") for each in handles}


def first_values(graphs: Sequence[Subgraph]) -> dict[Name, TfliteTensor]:
    """Returns the constants that CALL_ONCE assigns."""
    found = {}
    for number in {each.options["initSubgraphIndex"] for each in graphs[0].operators if each.kind == "CALL_ONCE"}:
        names = variable_names(graphs[number])
        for operator in graphs[number].operators:
            require(operator.kind in ("VAR_HANDLE", "ASSIGN_VARIABLE"), f"{operator.kind} works out its first values")
            if operator.kind == "ASSIGN_VARIABLE":
                found[names[operator.needed(0)]] = operator.needed(1)
    return found


def without_variables(graphs: Sequence[Subgraph]) -> tuple[list[Operator], list[State]]:
    """Returns the main graph's operators, in which READ_VARIABLE and ASSIGN_VARIABLE only copy, and its states."""
    main = graphs[0]
    names, firsts = variable_names(main), first_values(graphs)
    assigned = {names[operator.needed(0)] for operator in main.operators if operator.kind == "ASSIGN_VARIABLE"}
    befores = {name: replace(first, data=None) for name, first in firsts.items() if name in assigned}
    held = firsts | befores
    operators = []
    for operator in main.operators:
        if operator.kind == "READ_VARIABLE":
            name = names[operator.needed(0)]
            require(name in held, "a variable is read before it has a value")
            operators.append(replace(operator, inputs=(held[name],)))
        elif operator.kind == "ASSIGN_VARIABLE":
            value = operator.needed(1)
            copy = held[names[operator.needed(0)]] = replace(value, data=None)
            operators.append(replace(operator, inputs=(value,), outputs=(copy,)))
        elif operator.kind not in ("CALL_ONCE", "VAR_HANDLE"):
            operators.append(operator)
    return operators, [State(before, held[name], firsts[name]) for name, before in befores.items()]
