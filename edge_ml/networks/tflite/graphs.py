"""The operators of a file's graphs become operations. WHILE translates two other graphs for each of its steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from edge_ml.ir.node import require
from edge_ml.networks.layers import Layer
from edge_ml.networks.loops import looped
from edge_ml.networks.tflite.keeping import KEEPING, rounded_as, saturated_as
from edge_ml.networks.tflite.operands import Operands
from edge_ml.networks.tflite.operators import translated
from edge_ml.networks.tflite.records import Operator, Subgraph
from edge_ml.networks.tflite.refusals import wrong_type
from edge_ml.networks.translation import Known, Operation, needed_for

LOOP_PARTS = ("condSubgraphIndex", "bodySubgraphIndex")


def within_loops(graphs: Sequence[Subgraph]) -> list[Operator]:
    """Lists the operators that the main graph's loops run."""
    numbers = [0]
    for number in numbers:
        loops = (operator for operator in graphs[number].operators if operator.kind == "WHILE")
        numbers += sorted({loop.options[part] for loop in loops for part in LOOP_PARTS}.difference(numbers))
    inner = [operator for number in numbers[1:] for operator in graphs[number].operators]
    require(not any(operator.kind.endswith("_VARIABLE") for operator in inner), "a variable is used within one")
    return inner


@dataclass(frozen=True)
class Graphs:
    subgraphs: Sequence[Subgraph]
    is_int8: bool
    rounds: bool
    """A calibrated network rounds its quantized tensors if this is true, and otherwise only keeps their ranges."""
    inner: dict[int, list[Operation]] = field(default_factory=dict)

    def operation(self, operator: Operator, is_inner: bool = False) -> Operation:
        refusal = wrong_type(operator, self.is_int8)
        return Operation(
            f"{operator} of a loop" if is_inner else str(operator),
            operator.inputs,
            operator.outputs,
            partial(self.translated, operator),
            refusal and f"cannot be imported: {refusal}",
        )

    def translated(self, operator: Operator, known: Known) -> Layer | Sequence[Layer]:
        given = Operands(operator, known, self.is_int8, self.rounds)
        if operator.kind == "WHILE":
            condition, body = (partial(self.results, given, given.option(part)) for part in LOOP_PARTS)
            return looped(given.layers(), lambda carried: condition(carried)[0], body)
        result = translated(given)
        if self.is_int8 or operator.kind in KEEPING or not (output := operator.outputs[0]).is_quantized:
            return result
        first = result if isinstance(result, Layer) else result[0]
        return rounded_as(output, first) if self.rounds else saturated_as(output, first)

    def results(self, loop: Operands, number: int, inputs: Sequence[Layer]) -> list[Layer]:
        graph = self.subgraphs[number]
        if number not in self.inner:
            self.inner[number] = needed_for([self.operation(each, True) for each in graph.operators], graph.outputs)
        known = loop.known.within(dict(zip(graph.inputs, inputs, strict=True)))
        known.translate(self.inner[number])
        return list(map(Operands(loop.operator, known, self.is_int8).held_in, graph.outputs))
