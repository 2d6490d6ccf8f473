"""A file from skl2onnx or onnxmltools is cut into its preprocessing, its estimator, and what hands on the answer."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.ir.node import require
from edge_ml.lowering.conversion import numbered
from edge_ml.lowering.registry import lowers
from edge_ml.model import Label, Task
from edge_ml.networks.file import NetworkFile
from edge_ml.networks.network import refusing
from edge_ml.networks.onnx.file import file_of, load
from edge_ml.networks.onnx.isolation import ending_of, isolation_forest
from edge_ml.networks.onnx.learners import LEARNERS, LearnerNode, Scores
from edge_ml.networks.onnx.operators import attributes_of, place_of
from edge_ml.networks.onnx.parts import part_of, stage_of
from edge_ml.quantize.value import Value

FEATURES = "the estimator's input"
KEEPING: tuple[str, ...] = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "ZipMap", "Cast")
"""These operators hand on an answer as it is, except for a cast of real numbers to integers."""
CHOOSING = ("ArgMax", "Softmax", "ArrayFeatureExtractor")
MAX_WIDTH = 2**14
DETECTOR_LABELS = (-1, 1)
"""As in scikit-learn, an anomaly is -1."""
SOLVER_TOLERANCE = 1e-3
"""libsvm takes a margin this small for 0."""
FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


@dataclass(frozen=True)
class OnnxEstimator:
    operator: str
    node: LearnerNode
    scores: Scores
    task: Task
    classes: tuple[Label, ...]
    """These are the labels that the file gives. Scores with no labels have none."""
    tolerance: float = 0.0
    """A one-class SVM's own support vectors lie this near its boundary, where only rounding chooses the answer."""

    def labels(self, features: Floats) -> tuple[Label, ...]:
        """Returns the file's labels, or else names for as many outputs as the estimator gives."""
        width = self.node.run(features[:1])[0].size
        if self.task == Task.REGRESS:
            return ("target",) if width == 1 else numbered("target", width)
        return self.classes or tuple(range(width))

    def is_decisive(self, features: Floats) -> NDArray[np.bool_]:
        if not self.tolerance:
            return np.ones(len(features), bool)
        return np.asarray(np.abs(self.node.run(features)[0][:, 0]) > self.tolerance)

    def predict(self, features: Floats) -> NDArray[Any]:
        """Returns onnxruntime's answers."""
        answers = self.node.run(features)[0]
        if self.task == Task.ANOMALY:
            return np.where(answers > 0, 1, -1)
        if self.task == Task.CLASSIFY and not self.node.classes:
            return np.asarray(np.array(self.labels(features))[answers.argmax(axis=1)])
        return answers


@lowers("OnnxEstimator")
def lower_onnx_estimator(estimator: OnnxEstimator, x: Value) -> Value:
    scores = estimator.scores(x)
    return -scores if estimator.task == Task.ANOMALY else scores


def learners_in(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for node in model.graph.node if node.op_type in LEARNERS]


def preprocessing_of(model: onnx.ModelProto, features: str, path: Path) -> NetworkFile:
    last = helper.make_node("Identity", [features], [FEATURES])
    part = part_of(model, [*model.graph.node, last], model.graph.input, [FEATURES])
    if not any(entry.domain in ("", "ai.onnx") for entry in part.opset_import):
        part.opset_import.append(helper.make_opsetid("", 13))
    return file_of(part, path)


def task_of(model: onnx.ModelProto, learner: onnx.NodeProto, node: LearnerNode, asked: str | None) -> Task:
    """Finds the task from what the file makes of the estimator's first output. Refuses any step that changes it."""
    reached, after = {learner.output[0]}, []
    for later in model.graph.node:
        if reached.intersection(later.input):
            reached.update(later.output)
            after.append(later)
    operators = {later.op_type for later in after}
    if node.classes:
        task, allowed = Task.CLASSIFY, KEEPING
    elif "Sign" in operators and learner.op_type == "SVMRegressor":
        task, allowed = Task.ANOMALY, (*KEEPING, "Sign")
    elif "ArgMax" in operators or node.transform != "NONE" or asked == Task.CLASSIFY:
        task, allowed = Task.CLASSIFY, KEEPING + CHOOSING
        width = node.attributes.get("n_targets") or node.attributes.get("targets", 1)
        require(width > 1, "it gives a single score and no label, so it can only be a plain regression")
    else:
        task, allowed = Task.REGRESS, KEEPING
    for later in after:
        rounds = task == Task.REGRESS and later.op_type == "Cast" and attributes_of(later)["to"] not in FLOATS
        require(later.op_type in allowed and not rounds, f"{place_of(later)} changes its answer afterwards")
    require(reached.intersection(output.name for output in model.graph.output), "the file does not give its answer")
    return task


def classes_of(model: onnx.ModelProto, learner: onnx.NodeProto, node: LearnerNode, task: Task) -> tuple[Label, ...]:
    if task == Task.ANOMALY:
        return DETECTOR_LABELS
    later = list(model.graph.node)[list(model.graph.node).index(learner) :]
    tables = {each.input[0] for each in later if each.op_type == "ArrayFeatureExtractor"}
    stored = (
        onnx.numpy_helper.to_array(tensor).tolist() for tensor in model.graph.initializer if tensor.name in tables
    )
    return node.classes or tuple(next(stored, ()))


def estimator_of(model: onnx.ModelProto, learner: onnx.NodeProto, path: Path, asked_task: str | None) -> OnnxEstimator:
    attributes = attributes_of(learner)
    thresholds = attributes.get("nodes_splits", attributes.get("nodes_values_as_tensor", np.float32(0)))
    element = helper.np_dtype_to_tensor_dtype(np.asarray(thresholds).dtype)
    stage = cache(lambda: stage_of(model, learner.input, learner.output, path, element))  # opened once it is checked
    node = LearnerNode(attributes, lambda features: list(stage().run(features).values()))
    require(node.width <= MAX_WIDTH, f"it has over {MAX_WIDTH:,} support vectors, classes or targets")
    task = task_of(model, learner, node, asked_task)
    scores = LEARNERS[learner.op_type](node)
    tolerance = SOLVER_TOLERANCE if task == Task.ANOMALY else 0.0
    return OnnxEstimator(learner.op_type, node, scores, task, classes_of(model, learner, node, task), tolerance)


def read_estimator(path: Path, asked_task: str | None) -> tuple[NetworkFile, OnnxEstimator]:
    """Returns the preprocessing, as a network that gives `FEATURES`, and the estimator."""
    model = load(path)
    learner, *others = learners = learners_in(model)
    if ending_of(model):
        with refusing(path, "its IsolationForest"):
            forest = isolation_forest(model, learners, path)
            stage = stage_of(model, [forest.features], [forest.margin], path)
        node = LearnerNode({}, lambda features: list(stage.run(features).values()))
        estimator = OnnxEstimator("IsolationForest", node, forest.scores, Task.ANOMALY, DETECTOR_LABELS)
        return preprocessing_of(model, forest.features, path), estimator
    if others:
        raise InputError(
            f"{path} combines {len(learners)} estimators, and only a file with one can be imported. If "
            "docs/networks.md lists the fitted scikit-learn object, give that to edge_ml.from_sklearn."
        )
    with refusing(path, place_of(learner)):
        return preprocessing_of(model, learner.input[0], path), estimator_of(model, learner, path, asked_task)
