"""A quantized file is lowered exactly if all that it computes is on bytes. Any other is calibrated."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edge_ml.ir import evaluate
from edge_ml.ir.ops.layout import Input
from edge_ml.networks.evaluation import CURVES
from edge_ml.networks.exact.activations import LEVELS
from edge_ml.networks.exact.lowering import lower
from edge_ml.networks.exact.rounding import bytes_for
from edge_ml.networks.layers import Grid, Layer
from edge_ml.networks.network import Network
from edge_ml.networks.tflite.keeping import KEEPING
from edge_ml.networks.tflite.operands import Operands, grid_of
from edge_ml.networks.tflite.operators import ON_REALS, translated
from edge_ml.networks.tflite.records import Operator, TfliteTensor
from edge_ml.networks.translation import Known

MINUS_ONE = TfliteTensor("-1", (), "int8", np.array(-1, np.int8), np.ones(1, np.float32), np.zeros(1, np.int64), 0)
STAND_INS: dict[str, tuple[Callable[[Any], Any], Callable[[TfliteTensor], tuple[str, tuple[TfliteTensor, ...]]]]] = {
    "NEG": (np.negative, lambda x: ("MUL", (x, MINUS_ONE))),
    "SQUARE": (np.square, lambda x: ("MUL", (x, x))),
    "ELU": (CURVES["elu"], lambda x: ("ELU", (x,))),
}
"""A converter leaves these in floats. Each has its formula, and an int8 operator that may give the same bytes."""
MAX_STAND_INS = 256

Readers = Mapping[TfliteTensor | None, Sequence[Operator]]


def readers_of(operators: Sequence[Operator]) -> Readers:
    found = defaultdict(list)
    for operator in operators:
        for tensor in operator.inputs:
            found[tensor].append(operator)
    return found


def needs_reals(operator: Operator) -> bool:
    is_on_bytes = any(tensor.is_quantized for tensor in operator.outputs)
    is_on_floats = any(tensor.dtype == "float32" for tensor in operator.outputs)
    has_no_rule = operator.kind in ON_REALS or (operator.kind == "GELU" and operator.options.get("approximate"))
    return operator.kind not in KEEPING and bool(is_on_floats or (is_on_bytes and has_no_rule))


def gives_the_same(operator: Operator, formula: Callable[[Any], Any]) -> bool:
    """Returns whether an int8 operator gives each byte what DEQUANTIZE, the formula and QUANTIZE give it."""
    given, own = grid_of(operator.needed(0)), grid_of(operator.outputs[0])
    x = Layer("input", (), (1, len(LEVELS)), grid=given)
    y = translated(Operands(operator, Known("", {operator.needed(0): x}), is_int8=True))
    assert isinstance(y, Layer)
    node = Input(1, len(LEVELS), 8)()
    row, _ = lower(Network("", x, y, is_int8=True), node)
    reals = np.float32(given.scale) * np.float32(LEVELS - given.zero)
    return np.array_equal(evaluate([row], {node: LEVELS[None, None]})[0].ravel(), bytes_for(formula(reals), own))


def on_bytes(operators: Sequence[Operator]) -> list[Operator]:
    """Puts an int8 operator in the place of a float one between DEQUANTIZE and QUANTIZE, if no byte changes."""
    readers = readers_of(operators)
    sources = {each.outputs[0]: each.needed(0) for each in operators if each.kind == "DEQUANTIZE"}
    changed: dict[Operator, Operator | None] = {}
    for operator in [each for each in operators if each.kind in STAND_INS][:MAX_STAND_INS]:
        x, after = sources.get(operator.needed(0)), readers[operator.outputs[0]]
        if x and [each.kind for each in after] == ["QUANTIZE"] and x.dtype == after[0].outputs[0].dtype == "int8":
            formula, form = STAND_INS[operator.kind]
            kind, inputs = form(x)
            stand_in = replace(operator, kind=kind, inputs=inputs, outputs=after[0].outputs, options={})
            if gives_the_same(stand_in, formula):
                changed |= {operator: stand_in, after[0]: None}
    return list(filter(None, (changed.get(operator, operator) for operator in operators)))


def arrival_grid(tensor: TfliteTensor, readers: Readers) -> Grid | None:
    """Returns the one grid to which a float tensor is rounded before anything computes with it, if there is one."""
    grids, reached = set[Grid | None](), {tensor}
    pending = [tensor]
    while pending:
        for operator in readers[pending.pop()]:
            if operator.kind == "QUANTIZE":
                grids.add(grid_of(operator.outputs[0]))
            elif operator.kind not in KEEPING or operator.kind == "ASSIGN_VARIABLE":
                grids.add(None)
            elif operator.kind != "SHAPE":
                pending += set(operator.outputs) - reached
                reached.update(operator.outputs)
    return grids.pop() if len(grids) == 1 else None
