"""This module finds which stages may write over their input, and how far behind their reading they must stay."""

from collections.abc import Container

from edge_ml.ir import Node
from edge_ml.ir.graph import ordered
from edge_ml.ir.ops.elementwise import Elementwise
from edge_ml.ir.ops.layout import Reshape
from edge_ml.ir.ops.sliding import Sliding
from firmware_export.codegen.byte_layers import ByteLayer, beneath_reshapes, sliding_lead
from firmware_export.codegen.placement import Overlap


def overlap(root: Node, x: Node, stored: Container[Node]) -> Overlap | None:
    """Returns how the stage that fills `root` may write over the stored node x, or None if it may not."""
    if isinstance(root.op, ByteLayer):
        return root.op.overlap(root)
    lead = 0
    pending = [root]
    seen = set()
    while pending:
        node = pending.pop()
        if node in seen or (node is not root and node in stored and (node is not x or x.size == root.size)):
            continue
        seen.add(node)
        in_step = node.size == root.size and node is not x
        if in_step and isinstance(node.op, Elementwise | Reshape):
            pending += node.inputs
        elif in_step and isinstance(node.op, Sliding) and beneath_reshapes(node.inputs[0]) is x:
            lead = max(lead, sliding_lead(node.op, node, read_ahead=0))
        elif node is x or any(x in each.inputs for each in [node, *ordered(node.inputs, stored)]):
            return None
    return Overlap(lead)
