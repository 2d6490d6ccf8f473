"""The model that users train, save, load and call."""

import hashlib
import os
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.errors import InputError
from edge_ml.files import replacing
from edge_ml.ir import Floats, Graph, Ints, Outputs
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.graph import Engine
from edge_ml.ir.node import require
from edge_ml.model import file_format, upgrade
from edge_ml.model.contract import as_numbers
from edge_ml.model.guard import OUT_OF_RANGE
from edge_ml.model.interface import Interface
from edge_ml.model.learning.learner import Learner
from edge_ml.model.metadata import check_columns
from edge_ml.model.normal import Normal
from edge_ml.model.tasks import Task

if TYPE_CHECKING:  # the ways to learn are imported where they are used, which saves a gateway half a megabyte
    from edge_ml.model.learning.stored import Learning

MOST_CHECK_VECTORS = 16


@dataclass(frozen=True, eq=False)
class Model(Interface):
    """From raw samples to an answer."""

    graph: Graph = field(repr=False)
    learning: "Learning | None" = field(default=None, repr=False, kw_only=True)
    """Only an adaptive model has a way to go on learning."""

    def __post_init__(self) -> None:
        super().__post_init__()
        outputs = self.graph.outputs
        count = len(self.labels)
        require(self.graph.input.op.attributes == self.contract.input().op.attributes, "its input is not as stated")
        shapes = {name: (1, count) if name == "scores" else (1, 1) for name in self.task.traits.outputs}
        require({name: node.shape for name, node in outputs.items()} == shapes, "its outputs do not fit its labels")
        lo, hi = outputs["prediction"].bounds
        require(not self.chooses or (lo.min() >= 0 and hi.max() < count), "it could predict a class that has no label")
        lo, hi = outputs[OUT_OF_RANGE].bounds
        require(lo.min() >= 0 and hi.max() <= 1, "its output out_of_range is no flag")
        if self.learning:
            require(self.learning.task is self.task and not self.events, "its way to learn does not fit it")

    def quantize(self, X: ArrayLike) -> NDArray[Any]:
        """The counts for real values, in the same shape. A DataFrame's columns are matched by name."""
        if isinstance(X, np.ndarray) and self.contract.holds_counts(X):
            return X
        return self.contract.quantize(self.contract.values_of(X))

    def _examples(self, X: ArrayLike) -> NDArray[Any]:
        """X as examples of the model's shape. They are real values, or an int8 network's own input tensors."""
        contract = self.contract
        if contract.bits == 8 and isinstance(X, np.ndarray):
            X = contract.as_windows(X)
        is_tensor = isinstance(X, np.ndarray) and contract.holds_counts(X)
        examples = np.asarray(X) if is_tensor else as_numbers(contract.values_of(X))
        window, channels = self.graph.input.shape
        if examples.shape[-1:] != (channels,):
            raise InputError(f"The model takes {channels} channels, but X has the shape {examples.shape}.")
        if examples.shape[1:] != (window, channels) and not (window == 1 and examples.ndim == 2):
            shape = f"{window} samples × {channels} channels" if window > 1 else f"{channels} channels"
            raise InputError(f"The model takes examples × {shape}, but X has the shape {examples.shape}.")
        return examples

    @cached_property
    def engine(self) -> Engine:
        """Runs the graph on counts, in the fastest exact way that works on this host."""
        from edge_ml.engines.fastest import FastestEngine

        return FastestEngine(self.graph, self.check_counts)

    def run(self, X: ArrayLike) -> Outputs:
        """Every output integer, for examples × channels or examples × window × channels."""
        examples = self._examples(X)
        if self.contract.holds_counts(examples):
            return self.engine(examples)
        return self.outputs_of(self.engine, examples)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """For each example: the user's own label, the targets' values, or a 0 or 1 for each of several labels."""
        return self.answers(self.run(X))

    def scores(self, X: ArrayLike) -> Floats:
        """For each example, a real score for each label."""
        return self.real(self.run(X))

    def confidence(self, X: ArrayLike) -> Floats:
        """How sure a classifier is of each prediction, from 0 to 1."""
        if self.task is not Task.CLASSIFY:
            raise InputError(f"Only a classifier has a confidence; this model's task is {self.task}. Use scores().")
        return self.run(X)["confidence"][:, 0] / 100

    def out_of_range(self, X: ArrayLike) -> NDArray[np.bool_]:
        """For each example, whether it lies so far outside the training data that its answer cannot be trusted."""
        return self.run(X)[OUT_OF_RANGE][:, 0].astype(bool)

    @cached_property
    def learner(self) -> Learner:
        """Runs an adaptive model with memories."""
        if not self.learning:
            raise InputError("This model cannot learn. Train it again with --adaptive.")
        return Learner(self.graph.input, self.learning.graphs(self, self.graph))

    def learn(self, X: ArrayLike, y: ArrayLike | None = None, *, normal: Normal = None) -> "Model":
        """A new model that answers as a device does, once its empty memory has learned these examples in turn.

        A classifier is taught each as its label in `y`, which may be new. A detector takes them all for normal or,
        with `y`, those whose label is, which `normal` may name. A DataFrame's column "label" stands for `y`.
        """
        from edge_ml.model.learning.teaching import labels_in, taught

        return taught(self, self.quantize(self._examples(X)), labels_in(X) if y is None else y, normal)

    @cached_property
    def check_counts(self) -> Ints:
        """Inputs whose outputs the file stores. They are made up, so the file holds none of the user's samples."""
        return extreme_counts(self.graph.input, random=4)[[0, 4, -3, -2, -1]]  # flat, a square wave, and noise

    @cached_property
    def content(self) -> bytes:
        """The bytes of the model's file."""
        graph, learning = self.graph, {}
        if self.learning:
            from edge_ml.model.learning import stored

            graph = Graph(graph.input, {**graph.outputs, stored.SPACE: self.learning.space})
            learning = {"learning": stored.described(self.learning)}
        return file_format.pack(
            {
                "contract": asdict(self.contract),
                **self.description,
                **learning,
                "facts": self.facts,
                "graph": file_format.describe_graph(graph),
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
            return from_bytes(file.read(file_format.MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def from_bytes(content: bytes, source: str) -> Model:
    try:
        version, document = file_format.unpack(content, source)
        interface = Interface.described(document)
        graph = file_format.rebuild_graph(document["graph"])
        learning = None
        if "learning" in document:
            from edge_ml.model.learning import stored

            outputs = dict(graph.outputs)
            learning = stored.rebuilt(document["learning"], interface.task, outputs.pop(stored.SPACE))
            graph = Graph(graph.input, outputs)
        stored_outputs = list(graph.outputs)
        if version < upgrade.SINCE_VERSION:
            interface, graph = upgrade.upgraded(interface, graph, learns=bool(learning))
        if "columns" in document["facts"]:
            check_columns(document["facts"]["columns"], graph)
        parts = {each.name: getattr(interface, each.name) for each in fields(Interface)}
        model = Model(**parts, graph=graph, learning=learning)
        if learning:
            require(model.learner.layout.words, "it has no memory")  # building its graphs proves them
        counts = document["checks"]["counts"]
        expected = document["checks"]["outputs"]
        require(0 < len(counts) <= MOST_CHECK_VECTORS, "it has no check vectors, or too many")
        replayed = graph.run(counts.astype(f"int{model.contract.bits}"))
        agrees = all(np.array_equal(replayed[name], expected[name]) for name in stored_outputs)
        require(agrees, "its check vectors fail")
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        if isinstance(error, InputError) and str(error).startswith(source):
            raise
        raise InputError(f"{source} is damaged: {str(error).rstrip('.')}. Copy it again, or train anew.") from None
    vars(model).update(content=content, check_counts=counts)  # a loaded model keeps the id of its file
    return model
