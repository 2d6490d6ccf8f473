"""Lists the kinds of head that learn, and converts them to and from their numbers in a model's file."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from edge_ml.ir import Node
from edge_ml.ir.node import require
from edge_ml.model.learning.baseline import Baseline, WatchingBaseline
from edge_ml.model.learning.functions import LearningHead
from edge_ml.model.learning.prototypes import Prototypes
from edge_ml.model.learning.takes import TakePrototypes

HEADS: dict[str, Any] = {head.kind: head for head in (Baseline, WatchingBaseline, Prototypes, TakePrototypes)}


def parts_of(head: LearningHead) -> tuple[dict[str, Node], dict[str, Any]]:
    """Returns the head's rows of features, and its numbers."""
    parts = {each.name: getattr(head, each.name) for each in fields(HEADS[head.kind])}
    rows = {name: part for name, part in parts.items() if isinstance(part, Node)}
    return rows, {name: part for name, part in parts.items() if name not in rows}


def head_from(kind: str, rows: Mapping[str, Node], numbers: dict[str, Any]) -> LearningHead:
    require(kind in HEADS, "it learns in a way that needs a newer edge-ml")
    head: LearningHead = HEADS[kind](**rows, **numbers)
    return head
