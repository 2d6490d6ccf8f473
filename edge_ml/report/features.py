"""Finds the features that the report maps and ranks."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.features.groups import Group
from edge_ml.ir import Floats, Ints, Node, evaluate
from edge_ml.model import Model
from edge_ml.model.guard.limits import BEYOND_LIMITS
from edge_ml.model.metadata import FEATURE_ROW


class Row(NamedTuple):
    node: Node
    groups: list[Group]
    """Each column comes from the feature and the channels that its entry here names."""
    values: Ints


def guard_nodes(model: Model) -> list[Node]:
    """Returns the range guard's nodes, which read the samples themselves and not the features."""
    return [node for node in model.graph.nodes if node.name == BEYOND_LIMITS]


def feature_row(model: Model, counts: NDArray[Any]) -> Row | None:
    """Computes the window features of these counts. Returns None for single rows, raw samples and the oldest files."""
    if model.contract.window == 1 or "columns" not in model.facts:
        return None
    node = model.graph.node_named(FEATURE_ROW)
    assert node
    groups = [Group(column["feature"], tuple(column["channels"]), column["every"]) for column in model.facts["columns"]]
    return Row(node, groups, evaluate([node], {model.graph.input: counts})[0])


def described(counts: NDArray[Any]) -> Floats:
    """Makes features for a model with none: a single row as it is, or each channel's level, spread and roughness."""
    x = counts.astype(np.float64)
    if x.shape[1] == 1:
        return x[:, 0]
    return np.hstack([x.mean(axis=1), np.log1p(x.std(axis=1)), np.log1p(np.abs(np.diff(x, axis=1)).mean(axis=1))])
