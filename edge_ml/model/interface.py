"""Describes what a model takes, and what the integers that it gives mean."""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir import Floats, Function, Graph, Node, Outputs
from edge_ml.ir.graph import Engine
from edge_ml.ir.node import require
from edge_ml.ir.state import NO_STATE, Layout
from edge_ml.model.alarm import MOST_SCORE, Alarm
from edge_ml.model.contract import Channel, Contract
from edge_ml.model.events import NO_LABEL, EventRule
from edge_ml.model.guard.limits import OUT_OF_RANGE, Guard, overflows
from edge_ml.model.metadata import Facts, check_facts
from edge_ml.model.names import Label
from edge_ml.model.tasks import Task
from edge_ml.model.viterbi import ViterbiFilter

UNKNOWN = "unknown"
CANNOT_LEARN = "keeps state from one window to the next, and such a model cannot learn."
MAX_LABELS = 30
"""A multilabel prediction has a bit for each label."""

Scale = tuple[tuple[float, float], ...]
"""Holds a scale (step) and a zero point for each score: its real value is score × step + zero."""


def scale_of(pairs: Any) -> Scale:
    scale = tuple((float(step), float(zero)) for step, zero in pairs)
    require(all(0 < step < math.inf and math.isfinite(zero) for step, zero in scale), "a score has no scale")
    return scale


@dataclass(frozen=True, eq=False)
class Interface:
    """Describes a model's input and outputs, without its graph.

    The `scores` output has an integer for each of `labels`, which `scale` (a step and a zero point each) makes real.

    `prediction` is the index of the greatest score; for `regress`, where the labels name the targets, it is the first
    score; for `multilabel`, it has a bit for each score above 0. A classifier also has a `confidence`, in percent.
    `out_of_range` is 1 for a window that lies far outside the training data.
    """

    contract: Contract
    task: Task
    labels: tuple[Label, ...]
    scale: Scale = field(repr=False)
    guard: Guard = field(default=Guard(), repr=False, kw_only=True)
    """The graph tests these range limits. They are kept here so that a host can tell which one an input exceeded."""
    events: EventRule | None = field(default=None, repr=False, kw_only=True)
    """Only a model that was trained for events has a rule of its own."""
    viterbi: ViterbiFilter | None = field(default=None, repr=False, kw_only=True)
    """A model of lasting states may decide by this filter, in place of debouncing."""
    alarm: Alarm = field(default=Alarm(), repr=False, kw_only=True)
    """A detector's level goes by this."""
    facts: Facts = field(default_factory=Facts, repr=False, kw_only=True)
    """These tell how the model was made and how well it did. An export keeps only those needed to read its input."""

    def __post_init__(self) -> None:
        require(self.task in list(Task), f"it has the task {self.task!r}, which may need a newer edge-ml")
        object.__setattr__(self, "task", Task(self.task))
        require(all(isinstance(label, Label) for label in self.labels), "a label is neither text nor a number")
        require(len(scale_of(self.scale)) == len(self.labels) > 0, "its scales do not fit its labels")
        self.guard.check(self.contract)
        if self.events:
            require(self.task is Task.CLASSIFY, "only a classifier has an event rule")
            self.events.check(self.contract, len(self.labels))
        self.alarm.check(self.contract)
        require(self.alarm == Alarm() or self.task is Task.ANOMALY, "only a detector has an alarm")
        if self.viterbi:
            require(self.task is Task.CLASSIFY, "only a classifier has a Viterbi filter")
            self.viterbi.check(len(self.labels))

    @staticmethod
    def described(document: dict[str, Any]) -> "Interface":
        """Returns the interface that a model file's JSON document describes."""
        settings = {name: value for name, value in document["contract"].items() if name in Contract.__annotations__}
        channels = tuple(Channel(**c | {"states": tuple(c["states"])}) for c in settings.pop("channels"))
        scale = scale_of(document["scale"])
        guard = Guard.described(document.get("guard") or {})
        rule = document.get("events")
        events = EventRule(**rule | {"trigger": tuple(rule["trigger"])}) if rule else None
        about = document.get("viterbi")
        viterbi = ViterbiFilter(about["reach"], tuple(map(tuple, about["changes"]))) if about else None
        contract = Contract(channels, **settings)
        facts = document.get("facts", {})
        labels = tuple(document["labels"])
        alarm = Alarm.described(document["alarm"]) if "alarm" in document else Alarm()
        decisions: dict[str, Any] = {"events": events, "viterbi": viterbi, "alarm": alarm}
        interface = Interface(contract, document["task"], labels, scale, guard=guard, facts=facts, **decisions)
        check_facts(facts, interface.task)
        return interface

    @property
    def missing_codes(self) -> tuple[float, ...]:
        """Returns the numbers that stood for a missing value in the training data."""
        return tuple(self.facts.get("missing_codes", ()))

    @property
    def chooses(self) -> bool:
        """Says whether the answer is one of the labels."""
        return self.task.traits.chooses

    @property
    def gives_events(self) -> bool:
        """Says whether the model was trained for its decision, so that its events are what a device should use."""
        return bool(self.events or self.viterbi)

    @property
    def event_rule(self) -> EventRule:
        """Returns the model's own event rule, or else one that gives the debounced changes of a lasting state."""
        if not self.chooses:
            raise InputError(f"Events need a model that chooses one label, and this model's task is {self.task}.")
        return self.events or EventRule.debouncing(self.contract)

    @property
    def event_labels(self) -> list[Label]:
        """Returns the labels that an event can have. The answer "unknown" has no confidence, so it gives none."""
        labels = [label for at, label in enumerate(self.labels) if at != self.event_rule.background]
        return [label for label in labels if label != UNKNOWN] if "false_rejections" in self.facts else labels

    @cached_property
    def input(self) -> Node:
        """Returns the node of the window, which the model's functions share."""
        return self.contract.input()

    @property
    def layout(self) -> Layout:
        """Returns the states that the model keeps from one window of a stream to the next. Most models have none."""
        return NO_STATE

    @property
    def possible_labels(self) -> int:
        """Returns how many labels a prediction may choose from. A model that learns has room for new ones."""
        return len(self.labels)

    @cached_property
    def trigger(self) -> Graph:
        """Returns the function that says whether a window is `triggered`, and so needs the classifier."""
        return Graph(self.input, {"triggered": self.event_rule.trigger_node(self.input)})

    @cached_property
    def decision(self) -> Function:
        """Returns the function with state that turns each result into an `event`."""
        if self.viterbi and not self.events:
            return self.viterbi.function()
        return self.event_rule.function(self.possible_labels, "confidence" in self.task.traits.outputs)

    @cached_property
    def alarming(self) -> Function:
        """Returns the function with state that turns each of a detector's results into a level and its reason."""
        if self.task is not Task.ANOMALY:
            raise InputError(f"Only a detector has a level, and this model's task is {self.task}.")
        return self.alarm.function(self.contract, self.zero_score)

    @property
    def zero_score(self) -> int:
        """Returns the integer that stands for a detector's real score of 0."""
        step, zero = self.scale[0]
        return int(np.clip(-zero / step, -MOST_SCORE, MOST_SCORE))

    def check_alarming(self, stored: Function) -> None:
        """Refuses a file's alarm unless it takes and gives what this one does."""

        def form(function: Function) -> list[Any]:
            nodes = *function.inputs.items(), *function.outputs.items()
            return [(name, node.shape, *(end.tolist() for end in node.bounds)) for name, node in nodes]

        require(form(stored) == form(self.alarming) and stored.layout.is_uniform, "its alarm is wrong")

    def check_decision(self, trigger: Function, decision: Function) -> None:
        """Refuses a file's trigger and decision unless their inputs and outputs are what the back ends expect."""
        shapes = {name: node.shape for name, node in trigger.outputs.items()}
        reads_the_window = isinstance(trigger, Graph) and trigger.input is self.input
        known = {*self.task.traits.outputs, "triggered", "passed"}
        is_numbers = all(
            node.shape == (1, self.possible_labels if name == "scores" else 1) and node.op.attributes["bits"] == 32
            for name, node in decision.inputs.items()
        )
        takes_a_result = "prediction" in decision.inputs and set(decision.inputs) <= known and is_numbers
        (event,) = decision.outputs.values()
        is_a_label = (
            event.size == 1 and NO_LABEL <= event.bounds.lo.min() <= event.bounds.hi.max() < self.possible_labels
        )
        gives_an_event = "event" in decision.outputs and is_a_label and decision.layout.is_uniform
        is_right = shapes == {"triggered": (1, 1)} and reads_the_window and takes_a_result and gives_an_event
        require(is_right, "its decision is wrong")

    @property
    def description(self) -> dict[str, Any]:
        """Returns this interface's part of a file's document, apart from the contract and the facts."""
        about = {"task": self.task, "labels": self.labels, "scale": self.scale, "guard": asdict(self.guard)}
        decisions = {
            "events": self.events,
            "viterbi": self.viterbi,
            "alarm": self.alarm if self.task is Task.ANOMALY else None,
        }
        return about | {name: asdict(each) for name, each in decisions.items() if each}

    def outputs_of(self, engine: Engine, windows: NDArray[Any], **state: Any) -> Outputs:
        """Runs an engine on real values, and also flags the windows that lie far beyond what 8-bit counts can hold.

        A model with state also needs the engine's `states` and `owners`.
        """
        outputs = engine(self.contract.quantize(windows), **state)
        if self.contract.bits == 8 and (is_out := overflows(self.contract, windows)).any():
            outputs[OUT_OF_RANGE][is_out] = 1
            if "confidence" in outputs and self.guard.zeroes_confidence:
                outputs["confidence"][is_out] = 0
        return outputs

    @cached_property
    def label_array(self) -> NDArray[Any]:
        is_mixed = len(set(map(type, self.labels))) > 1
        return np.array(self.labels, object if is_mixed else None)

    @cached_property
    def scale_rows(self) -> tuple[Floats, ...]:
        """Returns four rows: the scores' steps, their zero points, and the powers of ten that round them.

        A score is multiplied by the third and divided by the fourth before it is rounded. One of the two is 1.
        """
        steps, zeros = np.array(self.scale, np.float64).T
        decimals = 1 - np.floor(np.log10(steps))
        rows = steps, zeros, 10 ** decimals.clip(min=0), 10 ** -decimals.clip(max=0)
        return tuple(np.array([row]) for row in rows)  # NumPy is quickest on operands of one shape

    def real(self, outputs: Outputs) -> Floats:
        """Dequantizes the scores, and rounds away the decimals that lie far below one step."""
        steps, zeros, finer, coarser = self.scale_rows
        return np.asarray(np.rint((outputs["scores"] * steps + zeros) * finer / coarser) / finer * coarser)

    def answers(self, outputs: Outputs) -> NDArray[Any]:
        """Turns an engine's outputs into labels, the targets' values, or a 0 or 1 for each of several labels."""
        if self.task is Task.REGRESS:
            return self.real(outputs)[:, 0] if len(self.labels) == 1 else self.real(outputs)
        if self.task is Task.MULTILABEL:
            return outputs["prediction"] >> np.arange(len(self.labels)) & 1
        return self.label_array[outputs["prediction"][:, 0]]

    def reports(self, outputs: Outputs) -> list[dict[str, Any]]:
        """Returns, for each example, the fields that `predict` prints and a gateway publishes."""
        answers = self.answers(outputs).tolist()
        if self.task is Task.MULTILABEL:
            answers = [list(compress(self.labels, row)) for row in answers]
        elif self.task is Task.REGRESS and len(self.labels) > 1:
            answers = [dict(zip(self.labels, row, strict=True)) for row in answers]
        sure = (outputs["confidence"][:, 0] / 100).tolist() if "confidence" in outputs else [None] * len(answers)
        fields = {"prediction": answers, "confidence": sure}
        if self.task is Task.ANOMALY:
            fields["score"] = self.real(outputs)[:, 0].tolist()
        fields[OUT_OF_RANGE] = outputs[OUT_OF_RANGE][:, 0].astype(bool).tolist()
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
