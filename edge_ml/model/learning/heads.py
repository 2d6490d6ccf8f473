"""Lists the kinds of head that learn, and converts them to and from their numbers in a model's file."""

from dataclasses import fields
from typing import Any

from edge_ml.ir import Node
from edge_ml.ir.node import require
from edge_ml.model.learning.baseline import Baseline
from edge_ml.model.learning.functions import LearningHead
from edge_ml.model.learning.prototypes import Prototypes
from edge_ml.model.learning.takes import TakePrototypes

HEADS: dict[str, Any] = {head.kind: head for head in (Baseline, Prototypes, TakePrototypes)}


def numbers_of(head: LearningHead) -> dict[str, Any]:
    return {each.name: getattr(head, each.name) for each in fields(HEADS[head.kind]) if each.name != "space"}


def head_from(kind: str, space: Node, numbers: dict[str, Any]) -> LearningHead:
    require(kind in HEADS, "it learns in a way that needs a newer edge-ml")
    head: LearningHead = HEADS[kind](space, **numbers)
    return head
