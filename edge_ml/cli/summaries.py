"""What the commands say of a model."""

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import edge_ml
from edge_ml.cli import show

if TYPE_CHECKING:
    from edge_ml.model import Interface


ANSWERS = {"classify": "classes", "multilabel": "labels", "cluster": "clusters"}


def headline(model: "edge_ml.Model") -> str:
    return f"{show.plain(model.facts.get('kind'))}; {purpose(model)}"


def purpose(model: "Interface") -> str:
    contract = model.contract
    rate = f" at {contract.rate_hz:g} Hz" if contract.rate_hz else ""
    source = f"windows of {contract.window} samples{rate}, hop {contract.hop}" if contract.window > 1 else "single rows"
    answers = f"{len(model.labels)} {ANSWERS[model.task]}" if model.task in ANSWERS else show.names(model.labels)
    return f"{answers} from {len(contract.channels)} channel{'s' * (len(contract.channels) > 1)}, on {source}"


def describe_interface(model: "Interface") -> dict[str, Any]:
    inputs = asdict(model.contract) | {"channels": model.contract.names, "counts": asdict(model.contract)["channels"]}
    return inputs | {"task": model.task, "labels": model.labels}


def describe_model(model: "edge_ml.Model") -> dict[str, Any]:
    ops = Counter(node.op.kind for node in model.graph.nodes)
    return model.facts | describe_interface(model) | {"id": model.id, "file_bytes": len(model.content), "ops": ops}
