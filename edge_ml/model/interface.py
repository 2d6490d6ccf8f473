"""What a model takes, and what the integers that it gives mean."""

import math
from dataclasses import asdict, astuple, dataclass, field, fields
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir import Floats, Outputs
from edge_ml.ir.node import require
from edge_ml.model.contract import Channel, Contract
from edge_ml.model.events import EventRule
from edge_ml.model.guard import Guard
from edge_ml.model.metadata import Facts, check_facts
from edge_ml.model.names import Label
from edge_ml.model.tasks import Task

UNKNOWN = "unknown"
MAX_LABELS = 30
"""A multilabel prediction has a bit for each label."""


@dataclass(frozen=True, eq=False)
class Interface:
    """The `scores` output has an integer for each of `labels`, which `scale` (a step and a zero point each) makes real.

    `prediction` is the index of the greatest score; for `regress`, where the labels name the targets, it is the first
    score; for `multilabel`, it has a bit for each score above 0. A classifier also has a `confidence`, in percent.
    """

    contract: Contract
    task: Task
    labels: tuple[Label, ...]
    scale: tuple[tuple[float, float], ...] = field(repr=False)
    guard: Guard | None = field(default=None, repr=False, kw_only=True)
    """The range limits that a classifier's graph tests, so that a host can tell which one an input exceeded."""
    events: EventRule | None = field(default=None, repr=False, kw_only=True)
    """Only a model that was trained for events has a rule of its own."""
    facts: Facts = field(default_factory=Facts, repr=False, kw_only=True)
    """How the model was made and how well it did. An export has only those that tell how to read its input."""

    def __post_init__(self) -> None:
        require(self.task in list(Task), f"it has the task {self.task!r}, which may need a newer edge-ml")
        object.__setattr__(self, "task", Task(self.task))
        require(all(isinstance(label, Label) for label in self.labels), "a label is neither text nor a number")
        scale = np.array(self.scale, np.float64)
        require(scale.shape == (len(self.labels), 2), "its scales do not fit its labels")
        require(np.isfinite(scale).all() and scale[:, 0].min() > 0, "a score has no scale")
        if self.guard:
            limits = np.array(astuple(self.guard))
            require(limits.dtype.kind == "i" and limits.shape == (4, len(self.contract.channels)), "its guard is wrong")
        if self.events:
            require(self.task is Task.CLASSIFY, "only a classifier has an event rule")
            self.events.check(self.contract, len(self.labels))

    @staticmethod
    def described(document: dict[str, Any]) -> "Interface":
        """Returns the interface that a model file's JSON document describes."""
        settings = {setting.name: document["contract"][setting.name] for setting in fields(Contract)}
        channels = tuple(Channel(**c | {"states": tuple(c["states"])}) for c in settings.pop("channels"))
        scale = tuple((float(step), float(zero)) for step, zero in document["scale"])
        limits = document.get("guard")
        guard = Guard(**{key: tuple(row) for key, row in limits.items()}) if limits else None
        rule = document.get("events")
        events = EventRule(**rule | {"trigger": tuple(rule["trigger"])}) if rule else None
        contract = Contract(channels, **settings)
        facts = document.get("facts", {})
        labels = tuple(document["labels"])
        interface = Interface(contract, document["task"], labels, scale, guard=guard, events=events, facts=facts)
        check_facts(facts, interface.task)
        return interface

    @property
    def missing_codes(self) -> tuple[float, ...]:
        """The numbers that stood for a missing value in the training data."""
        return tuple(self.facts.get("missing_codes", ()))

    @property
    def chooses(self) -> bool:
        """Whether the answer is one of the labels."""
        return self.task.traits.chooses

    @property
    def event_rule(self) -> EventRule:
        """Its own, or else one that gives the debounced changes of a lasting state."""
        if not self.chooses:
            raise InputError(f"Events need a model that chooses one label, and this model's task is {self.task}.")
        return self.events or EventRule.debouncing(self.contract)

    @property
    def described_events(self) -> dict[str, Any]:
        """What a file's document holds of the rule. Other models have no such key, so older releases can read them."""
        return {"events": asdict(self.events)} if self.events else {}

    def real(self, outputs: Outputs) -> Floats:
        """The scores, without the decimals that lie far below one step."""
        columns = zip(outputs["scores"].T, self.scale, strict=True)
        rounded = [(column * step + zero).round(1 - math.floor(math.log10(step))) for column, (step, zero) in columns]
        return np.stack(rounded, axis=1)

    def answers(self, outputs: Outputs) -> NDArray[Any]:
        """What an engine's outputs mean."""
        if self.task is Task.REGRESS:
            return self.real(outputs)[:, 0] if len(self.labels) == 1 else self.real(outputs)
        if self.task is Task.MULTILABEL:
            return outputs["prediction"] >> np.arange(len(self.labels)) & 1
        mixed = len(set(map(type, self.labels))) > 1
        return np.array(self.labels, object if mixed else None)[outputs["prediction"][:, 0]]

    def reports(self, outputs: Outputs) -> list[dict[str, Any]]:
        """For each example, the fields that `predict` prints and a gateway publishes."""
        answers = self.answers(outputs).tolist()
        if self.task is Task.MULTILABEL:
            answers = [list(compress(self.labels, row)) for row in answers]
        elif self.task is Task.REGRESS and len(self.labels) > 1:
            answers = [dict(zip(self.labels, row, strict=True)) for row in answers]
        sure = (outputs["confidence"][:, 0] / 100).tolist() if "confidence" in outputs else [None] * len(answers)
        fields = {"prediction": answers, "confidence": sure}
        if self.task is Task.ANOMALY:
            fields["score"] = self.real(outputs)[:, 0].tolist()
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
