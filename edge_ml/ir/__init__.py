"""Defines the integer program: functions, states and ops, with their range proofs and their NumPy reference."""

from edge_ml.ir.function import Function, Graph
from edge_ml.ir.graph import Engine, Outputs, evaluate
from edge_ml.ir.node import INT32_MAX, INT32_MIN, OPS, Floats, GraphError, Ints, Node, Op
from edge_ml.ir.ops import elementwise, fixed_point, forest, kernels, layers, layout, mel, reductions, sliding, spectral
from edge_ml.ir.program import Program
from edge_ml.ir.state import Update, Words

__all__ = [
    "INT32_MAX",
    "INT32_MIN",
    "OPS",
    "Engine",
    "Floats",
    "Function",
    "Graph",
    "GraphError",
    "Ints",
    "Node",
    "Op",
    "Outputs",
    "Program",
    "Update",
    "Words",
    "elementwise",
    "evaluate",
    "fixed_point",
    "forest",
    "kernels",
    "layers",
    "layout",
    "mel",
    "reductions",
    "sliding",
    "spectral",
]
