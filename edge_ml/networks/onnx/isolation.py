"""skl2onnx writes an isolation forest as a node for each tree, which names a leaf, and arithmetic for its depth."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from edge_ml.ir.node import require
from edge_ml.lowering.families.trees import sum_of_trees
from edge_ml.networks.onnx.learners import Scores
from edge_ml.networks.onnx.operators import attributes_of
from edge_ml.networks.onnx.parts import stage_of
from edge_ml.networks.onnx.trees import MAX_NODES, trees_of

ENDING = ["Sum", "Div", "Neg", "Pow", "Neg", "Add", "Less"]
"""These operators find offset - 2^(-sum of depths / usual sum), which is below 0 for an anomaly."""


class IsolationForest(NamedTuple):
    features: str
    margin: str
    """The file calls the forest's input and its result by these names."""
    scores: Scores
    """This lowers a score that has the sign of the margin."""


def ending_of(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Returns the nodes that end an isolation forest, or none if the model is no such forest."""
    chain = [node for node in model.graph.node if node.op_type == "Sum"][-1:]
    for node in model.graph.node:
        if 0 < len(chain) < len(ENDING) and node.op_type == ENDING[len(chain)] and chain[-1].output[0] in node.input:
            chain.append(node)
    return chain if len(chain) == len(ENDING) else []


def isolation_forest(model: onnx.ModelProto, learners: list[onnx.NodeProto], path: Path) -> IsolationForest:
    """The depth of each leaf is what the file's own arithmetic makes of that leaf's name."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    gathers = {node.output[0]: node.input for node in model.graph.node if node.op_type == "Gather"}
    total, mean, _, _, _, margin, _ = ending_of(model)
    require(len(total.input) == len(learners), "it does not sum one depth for each of its trees")
    require(all(attributes_of(each)["n_targets"] == 1 for each in learners), "a tree of it names several leaves")
    (features,) = {gathers[learner.input[0]][0] for learner in learners}
    named = [tree for learner in learners for tree in trees_of(attributes_of(learner), 1)]
    require(sum(len(tree.left) for tree in named) <= MAX_NODES, f"its trees have over {MAX_NODES:,} nodes")
    stage = stage_of(model, [learner.output[0] for learner in learners], total.input, path)
    depths = stage.run(*(tree.value for tree in named)).values()
    trees = [
        tree._replace(feature=stored[gathers[learner.input[0]][1]][tree.feature], value=depth.astype(np.float64))
        for learner, tree, depth in zip(learners, named, depths, strict=True)
    ]
    least = -stored[mean.input[1]].item() * np.log2(stored[margin.input[1]].item())
    require(np.isfinite(least), "it calls everything an anomaly")
    return IsolationForest(features, margin.output[0], lambda x: sum_of_trees(x, trees).scaled(1.0, -least))
