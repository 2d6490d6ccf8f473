"""A way of learning in a model's file. Its space is one more output of the file's graph."""

from dataclasses import fields
from typing import Any

from edge_ml.ir import Node
from edge_ml.ir.node import require
from edge_ml.model.learning.baseline import Baseline
from edge_ml.model.learning.memory import MEMORY_VERSION
from edge_ml.model.learning.prototypes import Prototypes
from edge_ml.model.tasks import Task

Learning = Baseline | Prototypes
WAYS: dict[Task, type[Learning]] = {Baseline.task: Baseline, Prototypes.task: Prototypes}
SPACE = "space"


def described(learning: Learning) -> dict[str, Any]:
    numbers = {each.name: getattr(learning, each.name) for each in fields(learning) if each.name != SPACE}
    return {"version": MEMORY_VERSION, "with": numbers}


def rebuilt(description: dict[str, Any], task: Task, space: Node) -> Learning:
    require(description["version"] == MEMORY_VERSION, "it learns in a way that needs a newer edge-ml")
    return WAYS[task](space, **description["with"])
