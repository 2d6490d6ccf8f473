"""Leaves out the features that a model never reads."""

from dataclasses import replace

import numpy as np

from edge_ml.features import FeatureRow, lower_features
from edge_ml.features.columns import with_columns
from edge_ml.features.groups import in_order
from edge_ml.ir import Graph, Node
from edge_ml.ir.graph import rewritten
from edge_ml.ir.ops.forest import Forest
from edge_ml.model import Model


def without_unread(model: Model, old: FeatureRow, bands: int) -> Model:
    """Returns a model with the same answers that computes only the features that its trees split on."""
    readers = [node.op for node in model.graph.nodes if old.value.node in node.inputs]
    forests = [op for op in readers if isinstance(op, Forest)]
    read = {old.columns[at][0] for forest in forests for at in forest.feature}
    if model.contract.window == 1 or forests != readers or not read:
        return model
    new = lower_features(old.series, in_order(read), bands)
    new_places = {column: at for at, column in enumerate(new.columns)}
    places = np.array([new_places.get(column, 0) for column in old.columns], np.int64)

    def rule(original: Node, node: Node) -> Node:
        if isinstance(node.op, Forest) and old.value.node in original.inputs:
            return Node(replace(node.op, feature=places[node.op.feature]), (new.value.node,), node.name)
        return node

    pruned = replace(model, graph=Graph(old.series.window, rewritten(model.graph.outputs, rule)))
    return with_columns(pruned, old.series, new.columns)
