"""ONNX has two forms for an ensemble of trees. Both are read into the `Tree`s that the lowerings take."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats, Ints
from edge_ml.ir.node import require
from edge_ml.lowering.families.trees import Tree, float32_limit
from edge_ml.networks.onnx.operators import Attributes

MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT")
"""TreeEnsemble numbers its comparisons in this order. The higher numbers are for categories."""
LEQ, LT, GTE, GT = range(len(MODES))
MAX_NODES = 2**20
MAX_VALUES = 2**25
"""An ensemble's nodes, times its classes or targets, may come to this many."""


class Nodes(NamedTuple):
    """Holds the nodes of all trees in one table. A leaf has links below 0."""

    roots: Ints
    feature: Ints
    threshold: Floats
    mode: Ints
    if_true: Ints
    if_false: Ints
    value: Floats


def numbers(attributes: Attributes, name: str) -> Floats:
    """Returns an attribute that is either a list of floats or, for doubles, a tensor."""
    return np.asarray(attributes.get(f"{name}_as_tensor", attributes.get(name, ())), np.float64).ravel()


def leaf_values(count: int, width: int, nodes: Any, columns: Any, weights: Floats) -> Floats:
    require(count <= MAX_NODES, f"its trees have over {MAX_NODES:,} nodes")
    require(count * width <= MAX_VALUES, f"its trees hold over {MAX_VALUES:,} values")
    require(np.isfinite(weights).all(), "it has a leaf that is NaN or infinite")
    values = np.zeros((count, width))
    np.add.at(values, (nodes, columns), weights)
    return values


def listed_nodes(attributes: Attributes, width: int) -> Nodes:
    """Reads a TreeEnsembleClassifier or TreeEnsembleRegressor, which lists leaves among the splits."""
    owners = attributes["nodes_treeids"]
    row_of = {key: row for row, key in enumerate(zip(owners, attributes["nodes_nodeids"], strict=True))}
    modes = [mode.decode() for mode in attributes["nodes_modes"]]

    def rows(name: str) -> Ints:
        links = zip(owners, attributes[name], modes, strict=True)
        return np.array([-1 if mode == "LEAF" else row_of[tree, node] for tree, node, mode in links])

    of = "class" if "class_ids" in attributes else "target"
    leaves = [row_of[key] for key in zip(attributes[f"{of}_treeids"], attributes[f"{of}_nodeids"], strict=True)]
    return Nodes(
        roots=np.sort(np.unique(owners, return_index=True)[1]),
        feature=np.array(attributes["nodes_featureids"]),
        threshold=numbers(attributes, "nodes_values"),
        mode=np.array([MODES.index(mode) if mode in MODES else len(MODES) for mode in modes]),
        if_true=rows("nodes_truenodeids"),
        if_false=rows("nodes_falsenodeids"),
        value=leaf_values(len(modes), width, leaves, attributes[f"{of}_ids"], numbers(attributes, f"{of}_weights")),
    )


def linked_nodes(attributes: Attributes, width: int) -> Nodes:
    """Reads a TreeEnsemble, which lists its leaves apart. Each link to a leaf gets a node of its own."""
    links = np.array(attributes["nodes_truenodeids"] + attributes["nodes_falsenodeids"])
    to_leaf = np.array(attributes["nodes_trueleafs"] + attributes["nodes_falseleafs"], bool)
    leaves = links[to_leaf]
    links[to_leaf] = rows = len(links) // 2 + np.arange(len(leaves))
    columns, weights = np.array(attributes["leaf_targetids"])[leaves], numbers(attributes, "leaf_weights")[leaves]

    def with_leaves(splits: Any) -> NDArray[Any]:
        return np.append(splits, np.full(len(leaves), -1))

    if_true, if_false = map(with_leaves, np.split(links, 2))
    return Nodes(
        roots=np.array(attributes["tree_roots"]),
        feature=with_leaves(attributes["nodes_featureids"]),
        threshold=with_leaves(numbers(attributes, "nodes_splits")),
        mode=with_leaves(attributes["nodes_modes"]),
        if_true=if_true,
        if_false=if_false,
        value=leaf_values(len(if_true), width, rows, columns, weights),
    )


def trees_of(attributes: Attributes, width: int) -> list[Tree]:
    """Returns an ensemble's trees, whose leaves have `width` values."""
    nodes = (linked_nodes if "tree_roots" in attributes else listed_nodes)(attributes, width)
    is_split = nodes.if_true >= 0
    require((nodes.mode[is_split] <= GT).all(), "it has categorical splits, which are not supported. One-hot encode")
    reached = np.concatenate([nodes.roots, nodes.if_true[is_split], nodes.if_false[is_split]])
    require(np.bincount(reached).max() == 1, "its nodes form no trees, as two links lead to one of them")
    limits = np.where(
        np.isin(nodes.mode, (LEQ, GT)), float32_limit(nodes.threshold), float32_limit(nodes.threshold, inclusive=False)
    )
    links = np.stack([nodes.if_true, nodes.if_false], axis=1)
    children = np.where(nodes.mode[:, None] <= LT, links, links[:, ::-1]).tolist()
    trees = []
    for root in nodes.roots.tolist():
        rows = [root]
        for row in rows:
            rows += children[row] if is_split[row] else []
        left = np.where(is_split[rows], 2 * np.cumsum(is_split[rows]) - 1, -1)
        trees.append(Tree(nodes.feature[rows], limits[rows], left, left + 1, nodes.value[rows]))
    return trees
