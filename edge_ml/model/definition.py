"""Holds all that defines a model, and turns it into its file's document and back."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from edge_ml.ir import Function, Graph, Ints, Node, Outputs, Program
from edge_ml.ir.extremes import check_values
from edge_ml.ir.node import require
from edge_ml.ir.state import Layout
from edge_ml.model import file_format
from edge_ml.model.alarm import DEVIATIONS
from edge_ml.model.guard import OUT_OF_RANGE
from edge_ml.model.interface import Interface, scale_of
from edge_ml.model.learning.functions import Learning
from edge_ml.model.metadata import check_columns
from edge_ml.model.tasks import Task

MOST_CHECK_VECTORS = 16


@dataclass(frozen=True, eq=False)
class Definition(Interface):
    graph: Graph = field(repr=False)
    """This function turns a window into its result."""
    learning: Learning | None = field(default=None, repr=False, kw_only=True)
    """Only an adaptive model can go on learning."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.graph.input.op.attributes == self.contract.input().op.attributes, "its input is not as stated")
        self.check_outputs(self.graph.outputs, len(self.labels))
        if self.graph.states:
            require(not self.learning, "a model that keeps state between windows cannot learn")
            require(self.graph.outputs[OUT_OF_RANGE] not in self.graph.stateful, "its range guard reads its state")
            skips_windows = self.events and self.events.trigger
            require(not skips_windows, "a model that keeps state must run on every window, so it can have no trigger")
        if learning := self.learning:
            windows = {function.inputs["window"] for function in (self.graph, learning.step, learning.answer)}
            require(learning.head.task is self.task and len(windows) == 1, "its way to learn does not fit it")
            require(len(learning.scale) >= len(self.labels), "its learned scores do not fit its labels")
            self.check_outputs(learning.answer.outputs, len(learning.scale))

    def check_outputs(self, outputs: Mapping[str, Node], scores: int) -> None:
        shapes = {name: (1, scores) if name == "scores" else (1, 1) for name in self.task.traits.outputs}
        if self.alarm.channels:
            shapes[DEVIATIONS] = (1, self.alarm.width(self.contract))
        require({name: node.shape for name, node in outputs.items()} == shapes, "its outputs do not fit its labels")
        lo, hi = outputs["prediction"].bounds
        require(not self.chooses or (lo.min() >= 0 and hi.max() < scores), "it could predict a class that has no label")
        lo, hi = outputs[OUT_OF_RANGE].bounds
        require(lo.min() >= 0 and hi.max() <= 1, "its output out_of_range is no flag")

    @property
    def input(self) -> Node:
        return self.graph.input

    @property
    def layout(self) -> Layout:
        return self.graph.layout

    @property
    def possible_labels(self) -> int:
        return len(self.learning.scale if self.learning else self.labels)

    @property
    def program(self) -> Program:
        functions: dict[str, Function] = {"run": self.graph}
        if self.chooses:
            functions |= {"trigger": self.trigger, "decide": self.decision}
        if self.task is Task.ANOMALY:
            functions["alarm"] = self.alarming
        if learning := self.learning:
            from edge_ml.model.learning.heads import parts_of

            functions |= {"learn": learning.step, "run_with": learning.answer, "ready": learning.ready}
            functions["space"] = Graph(self.input, parts_of(learning.head)[0])
            if learning.poor:
                functions["poor"] = learning.poor
        return Program(functions)

    @cached_property
    def check_counts(self) -> Ints:
        """Returns the inputs whose outputs the file stores.

        They are made up, so it holds none of the user's samples. For a model with state they are one stream, and more.
        """
        counts = check_values(self.input)
        return np.concatenate([counts, counts[::-1], counts]) if self.graph.states else counts

    def check_results(self, counts: Ints) -> Outputs:
        """Returns the reference's outputs for one stream of windows, and any `states` that it ends with."""
        stream = self.layout.new_stream(len(counts))
        outputs = self.graph.run(counts, **stream)
        return outputs | {"states": stream["states"]} if stream else outputs

    @cached_property
    def content(self) -> bytes:
        """Returns the bytes of the model's file."""
        document = {"contract": asdict(self.contract), **self.description, "facts": self.facts}
        if learning := self.learning:
            from edge_ml.model.learning.heads import parts_of

            head = {"head": learning.head.kind, "with": parts_of(learning.head)[1]}
            document["learning"] = head | {"scale": learning.scale, "owner": learning.owner}
        checks = {"counts": self.check_counts, "outputs": self.check_results(self.check_counts)}
        return file_format.pack(document | {"program": self.program.description(), "checks": checks})

    @cached_property
    def id(self) -> str:
        """Returns the SHA-256 of the model's file."""
        return hashlib.sha256(self.content).hexdigest()

    @classmethod
    def of(cls, interface: Interface, graph: Graph, learning: Learning | None = None) -> Self:
        parts = {each.name: getattr(interface, each.name) for each in fields(Interface)}
        return cls(**parts, graph=graph, learning=learning)

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        """Builds a model from its file's document. It runs the functions that the file holds, and builds none anew."""
        functions = Program.described(document["program"]).functions
        learning = None
        if about := document.get("learning"):
            from edge_ml.model.learning.heads import head_from  # imported late, to save RAM where nothing learns

            head = head_from(about["head"], functions["space"].outputs, about["with"])
            step, answer, ready = (functions[name] for name in ("learn", "run_with", "ready"))
            learning = Learning(
                head, step, answer, ready, scale_of(about["scale"]), about["owner"], functions.get("poor")
            )
        graph = functions["run"]
        require(isinstance(graph, Graph), "it has no graph")
        model = cls.of(Interface.described(document), graph, learning)  # type: ignore[arg-type]
        if model.chooses:
            model.check_decision(functions["trigger"], functions["decide"])
            vars(model).update(trigger=functions["trigger"], decision=functions["decide"])
        if model.task is Task.ANOMALY:
            model.check_alarming(functions["alarm"])
            vars(model).update(alarming=functions["alarm"])
        return model

    def keep_file(self, content: bytes, document: dict[str, Any]) -> None:
        """Replays the file's check vectors, and takes its bytes as the model's own, so that it has the file's id."""
        if "columns" in self.facts:
            check_columns(self.facts["columns"], self.graph)
        counts, expected = document["checks"]["counts"], document["checks"]["outputs"]
        require(0 < len(counts) <= MOST_CHECK_VECTORS, "it has no check vectors, or too many")
        replayed = self.check_results(counts.astype(f"int{self.contract.bits}"))
        agrees = all(np.array_equal(replayed[name], expected[name]) for name in {"prediction", "scores", *expected})
        require(agrees, "its check vectors fail")
        vars(self).update(content=content, check_counts=counts)
