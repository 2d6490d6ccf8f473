"""The model that users train, save, load and call."""

import hashlib
import os
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.errors import InputError
from edge_ml.files import replacing
from edge_ml.ir import Graph, Ints, Outputs
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.node import require
from edge_ml.model import container
from edge_ml.model.contract import Channel, Contract, folded

Label = str | int | float | bool


@dataclass(frozen=True, eq=False)
class Model:
    """From raw samples to label.

    The graph's outputs are `prediction` (an index into `labels`), `scores` (one for each label; the greatest wins)
    and `confidence` (in percent). `facts` tells how the model was made and how well it did.
    """

    contract: Contract
    graph: Graph = field(repr=False)
    labels: tuple[Label, ...]
    facts: dict[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        outputs, count = self.graph.outputs, len(self.labels)
        require(self.graph.input.op.attributes == self.contract.input().op.attributes, "its input is not as stated")
        require(all(isinstance(label, Label) for label in self.labels), "a label is neither text nor a number")
        shapes = {"prediction": (1, 1), "scores": (1, count), "confidence": (1, 1)}
        require({name: node.shape for name, node in outputs.items()} == shapes, "its outputs do not fit its labels")
        lo, hi = outputs["prediction"].bounds
        require(lo.min() >= 0 and hi.max() < count, "it could predict a class that has no label")

    def quantize(self, X: ArrayLike) -> NDArray[Any]:
        """The counts for real values, in the same shape. A DataFrame's columns are matched by name."""
        return self.contract.quantize(self._in_channel_order(X))

    def run(self, X: ArrayLike) -> Outputs:
        """Every output integer, for examples × channels or examples × window × channels."""
        counts, (window, channels) = self.quantize(X), self.graph.input.shape
        if counts.shape[1:] != (window, channels) and not (window == 1 and counts.ndim == 2):
            shape = f"{window} samples × " * (window > 1) + f"{channels} channels"
            raise InputError(f"The model takes examples × {shape}, but X has the shape {counts.shape}.")
        return self.graph.run(counts)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The user's own label for each example."""
        return self.answers(self.run(X))

    def confidence(self, X: ArrayLike) -> NDArray[np.float64]:
        """How sure each prediction is, from 0 to 1."""
        return self.run(X)["confidence"][:, 0] / 100

    def answers(self, outputs: Outputs) -> NDArray[Any]:
        """What an engine's outputs mean."""
        return np.array(self.labels)[outputs["prediction"][:, 0]]

    def reports(self, outputs: Outputs) -> list[dict[str, Any]]:
        """For each example, the fields that `predict` prints and a gateway publishes."""
        answers, percents = self.answers(outputs).tolist(), outputs["confidence"][:, 0].tolist()
        return [{"prediction": a, "confidence": p / 100} for a, p in zip(answers, percents, strict=True)]

    def _in_channel_order(self, X: Any) -> Any:
        columns = {folded(name): name for name in getattr(X, "columns", ()) if isinstance(name, str)}
        if missing := columns and [name for name in self.contract.names if folded(name) not in columns]:
            raise InputError(f'X has no column "{missing[0]}". The model takes {", ".join(self.contract.names)}.')
        return X[[columns[folded(name)] for name in self.contract.names]] if columns else X

    @cached_property
    def check_counts(self) -> Ints:
        """Inputs whose outputs the file stores. They are made up, so the file holds none of the user's samples."""
        return extreme_counts(self.graph.input, random=4)[[0, 4, -3, -2, -1]]

    @cached_property
    def content(self) -> bytes:
        """The bytes of the model's file."""
        return container.pack(
            {
                "contract": asdict(self.contract),
                "labels": self.labels,
                "facts": self.facts,
                "graph": container.describe_graph(self.graph),
                "checks": {"counts": self.check_counts, "outputs": self.graph.run(self.check_counts)},
            }
        )

    @cached_property
    def id(self) -> str:
        """The SHA-256 of the model's file."""
        return hashlib.sha256(self.content).hexdigest()

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(Path(path)) as draft:
            draft.write_bytes(self.content)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model, prove its ranges again and replay its check vectors."""
    try:
        with Path(path).open("rb") as file:
            return from_bytes(file.read(container.MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def from_bytes(content: bytes, source: str) -> Model:
    try:
        document = container.unpack(content, source)
        channels = tuple(Channel(**channel) for channel in document["contract"]["channels"])
        contract = Contract(**document["contract"] | {"channels": channels})
        graph = container.rebuild_graph(document["graph"])
        model = Model(contract, graph, tuple(document["labels"]), dict(document["facts"]))
        counts, expected = document["checks"]["counts"], document["checks"]["outputs"]
        require(0 < len(counts) <= 16, "it has no check vectors, or too many")
        replayed = graph.run(counts.astype(f"int{contract.bits}"))
        require(all(np.array_equal(replayed[name], expected[name]) for name in replayed), "its check vectors fail")
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        if isinstance(error, InputError) and str(error).startswith(source):
            raise
        raise InputError(f"{source} is damaged: {str(error).rstrip('.')}. Copy it again, or train anew.") from None
    vars(model).update(content=content, check_counts=counts)  # a loaded model keeps the id of its file
    return model
