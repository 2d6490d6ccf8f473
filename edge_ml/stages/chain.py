"""Says what each kind of part does, and holds one of each in a `Chain`.

A part is a frozen record of its options, with a method for each step of the training in which it has work to do.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples, Reading, Recordings
from edge_ml.features import FeatureRow
from edge_ml.features.series import TimeSeries
from edge_ml.ir import Floats, Ints
from edge_ml.lowering.outputs import Trust
from edge_ml.model import Contract, Label, Model, Task
from edge_ml.model.guard import Guard
from edge_ml.model.metadata import Facts
from edge_ml.quantize.formats import WEIGHT_FORMATS, NumberFormat
from edge_ml.quantize.value import Value
from edge_ml.scoring.targets import Targets
from edge_ml.stages.augmentation import Augmentation
from edge_ml.stages.options import EncoderOptions, LearnerOptions, ModelOptions, Options, flag_of

Learner = Callable[..., Any]
"""A learner fits a float estimator to a `Job`. Its keywords are the fields of `LearnerOptions` that it takes."""


@dataclass(frozen=True, kw_only=True)
class Plan(ModelOptions):
    """Holds what the user asks of the whole model. Before the training, each part in turn fills in what is open."""

    recordings: Recordings
    reading: Reading
    others: frozenset[str] = frozenset()
    """The user has given these options of the parts."""
    array_window: int | None = None
    """An array of examples × window × channels brings this window."""
    usual_window: int | None = None
    """The model gets this window, unless another is given or planned."""
    is_sound: bool = False
    mixes: bool = False
    """If this is true, the encoder mixes takes with noise afresh for each batch, so its examples stay as recorded."""
    usual_features: str | None = None
    """If the user names a kind of model but no features, the model gets these."""
    stride: int = 1
    """A front end computes each frame once if the hop is a multiple of this."""
    augmentation: Augmentation | None = None
    """If there is one, the model is trained on the windows that it makes of the recordings."""


class Needs(NamedTuple):
    """Declares what a part asks of the rest. A chain that does not meet this is refused before the training."""

    tasks: tuple[Task, ...] = tuple(Task)
    shortest_window: int = 1
    signals: bool = False
    """If this is true, no channel may hold states."""
    without: tuple[str, ...] = ()
    """These options of other parts must not be given."""
    reason: str = ""
    """A refusal ends with this sentence."""
    stream: bool = False
    """If this is true, the model is of use only on a stream, so its budget is held against that."""


class Encoded(NamedTuple):
    """Holds an encoder's integers for some examples."""

    examples: Examples
    value: Value
    features: Sequence[str] = ()
    """Names the feature that each column is of."""


class Fitted(NamedTuple):
    scores: Value
    estimator: Any
    agreement: float | None
    """The integer model answers as the float one does on this share of the training examples."""


class Outcome(NamedTuple):
    """A head gives this when it has been fitted and validated."""

    chain: "Chain"
    fitted: Fitted
    labels: tuple[Label, ...]
    facts: Facts
    kept: NDArray[np.bool_]
    """It marks the encoder's columns that the model computes."""
    trust: Trust | None = None
    folds: Sequence[tuple[Ints, Value]] = ()
    """Each fold of the validation has the examples that it held out, and the scores that it fitted without them."""


class Fold(NamedTuple):
    held: NDArray[np.bool_]
    """It marks the examples that its model was not trained on."""
    model: Model


class Training(NamedTuple):
    """Holds what a model was made from, for the parts that finish it."""

    chain: "Chain"
    recordings: Recordings
    """These are as they were read, before any augmentation."""
    examples: Examples
    targets: Targets
    row: FeatureRow
    kept: NDArray[np.bool_]
    folds: Callable[[], Iterator[Fold]]
    """It yields the models of the validation, whose confidence has the scale of the finished one's."""


@dataclass(frozen=True, kw_only=True)
class Part(Options):
    role: ClassVar[str]
    """This field of a `Chain` holds the part."""
    asked_by: ClassVar[tuple[str, Any] | None] = None
    """This keyword of `train`, with this value, asks for the part. One that has none is the default of its role."""
    needs: ClassVar[Needs] = Needs()

    @property
    def name(self) -> str:
        """Messages call a part by the option that asks for it."""
        option, value = self.asked_by or (self.role, True)
        return flag_of(option) if value is True else f"{flag_of(option)} {value}"

    @property
    def implied_task(self) -> Task | None:
        """Returns the task that the part's options settle, if they do."""
        return None

    def is_wanted(self, plan: Plan) -> bool:
        return not self.asked_by or self.asked_by in (vars(plan) | vars(self)).items()

    def planned(self, plan: Plan) -> Plan:
        """Fills in what the part knows best, such as the window, and refuses what `needs` cannot express."""
        return plan

    def widened(self, contract: Contract, recordings: Recordings) -> Contract:
        """Returns the contract with the room that the part needs in the counts."""
        return contract

    def relaxed(self, guard: Guard, recordings: Recordings) -> Guard:
        """Returns the guard without the limits that the part has no need of."""
        return guard

    def sketched(self, model: Model, series: TimeSeries, counts: NDArray[Any]) -> Model:
        """Quickly adds something that costs what `finished` would add, so that the search can measure it."""
        return model

    def finished(self, model: Model, training: Training) -> Model:
        """Adds what the part has to add to a model that is fitted."""
        return model


@dataclass(frozen=True, kw_only=True)
class FrontEnd(Part, ABC):
    role = "front_end"

    @abstractmethod
    def series(self, chain: "Chain") -> TimeSeries:
        """Builds the start of the graph, from the window's counts to what the encoder reads."""


@dataclass(frozen=True, kw_only=True)
class Encoder(EncoderOptions, Part, ABC):
    role = "encoder"
    is_trained: ClassVar[bool] = False
    """An encoder with weights to train is validated on one fold only: the first that holds out the most classes."""
    formats: ClassVar[Sequence[NumberFormat]] = WEIGHT_FORMATS
    """The model gets the first of these in which it answers as it does in float."""

    @abstractmethod
    def learners(self, task: Task) -> Mapping[str, Learner]:
        """Returns the kinds of model that can be fitted to it for this task."""

    @abstractmethod
    def encoded(self, series: TimeSeries, chain: "Chain", typical: NDArray[Any]) -> FeatureRow:
        """Builds all of the encoder that needs no answers. `typical` holds the counts of some windows."""

    @abstractmethod
    def prepared(self, x: Value, chain: "Chain") -> Value:
        """Fits what lies between the encoded examples and the learner, such as a scaler."""

    def selected(self, x: Value, y: NDArray[Any], rows: Ints, chain: "Chain") -> tuple[Value, NDArray[np.bool_]]:
        """Chooses columns by the answers of these rows alone. Returns them, and marks which they are."""
        return x, np.ones(x.width, bool)

    def row(self, x: Value, fitted: Fitted) -> Value:
        """Returns the one row that describes a window, with its integers on the examples of x."""
        return x


@dataclass(frozen=True, kw_only=True)
class Head(LearnerOptions, Part, ABC):
    role = "head"

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """Returns the options that were given for the learner."""
        return LearnerOptions.of(vars(self)).given

    @abstractmethod
    def targets(self, examples: Examples) -> Targets:
        """Reads each example's answer from the recordings."""

    @abstractmethod
    def fit(self, encoded: Encoded, targets: Targets, chain: "Chain", jobs: int) -> Outcome:
        """Validates the chain, and fits it on all the examples. `jobs` processes may share the folds."""

    def rows(self, targets: Targets, chain: "Chain") -> Ints:
        """Chooses the examples that are encoded and trained on."""
        return np.arange(len(targets.y))

    def typical(self, examples: Examples, targets: Targets) -> Examples:
        """Returns the examples that the encoder may take for typical."""
        return examples

    def resampled(self, X: Floats, y: NDArray[Any]) -> tuple[Ints, NDArray[Any]]:
        """Returns the rows that the learner is given, which may repeat, and the answers of all rows."""
        return np.arange(len(y)), y

    def sketched_trust(self, row: Value, targets: Targets, chain: "Chain") -> Trust | None:
        """Returns a `Trust` that costs as much on a chip as that of `fit` would, without any validation."""
        return None


@dataclass(frozen=True, kw_only=True)
class Memory(Part):
    """Gives the head a state, in which it goes on learning where the model runs."""

    role = "memory"


@dataclass(frozen=True, kw_only=True)
class Decision(Part):
    role = "decision"


@dataclass(frozen=True, kw_only=True)
class Chain:
    """Holds every choice that decides a model. It holds no data, so it is cheap to send to another process."""

    contract: Contract
    task: Task
    kind: str
    features: Sequence[str]
    """These are the terms of `--features`. The front end reads its own, and the encoder the rest."""
    seed: int
    mixes: bool = False
    """This is as in the `Plan`."""
    front_end: FrontEnd
    encoder: Encoder
    head: Head
    decision: Decision
    memory: Memory | None = None
    """It comes last, since it builds on what all the others have added."""

    @property
    def parts(self) -> list[Part]:
        return [part for part in vars(self).values() if isinstance(part, Part)]

    @property
    def states(self) -> tuple[int, ...]:
        """Returns how many states each channel of states has."""
        return tuple(len(channel.states) for channel in self.contract.channels if channel.states)

    @property
    def keywords(self) -> dict[str, Any]:
        """Returns the keywords with which `train` builds this model again."""
        window, hop = self.contract.window, self.contract.hop
        own = ModelOptions(
            model=self.kind,
            task=self.task.value,
            window=window,
            hop=hop,
            features=self.features or None,
            seed=self.seed,
        )
        return {name: value for record in (own, *self.parts) for name, value in record.given.items()}

    def framed(self, window: int, hop: int) -> "Chain":
        return replace(self, contract=replace(self.contract, window=window, hop=hop))

    def with_options(self, **options: Any) -> "Chain":
        """Gives each option to the part that owns it."""
        parts = {part.role: part.of(vars(part) | options) for part in self.parts}
        return replace(self, **parts)  # type: ignore[arg-type]
