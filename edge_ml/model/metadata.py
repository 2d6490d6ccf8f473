"""Defines a model's metadata: how it was made, and how well it did. `model.facts` is a plain dict of this form."""

from types import UnionType
from typing import Any, Literal, NotRequired, TypedDict, Union, cast, get_args, get_origin, get_type_hints, is_typeddict

from edge_ml.errors import InputError
from edge_ml.ir import Graph
from edge_ml.ir.node import require
from edge_ml.model.names import Label
from edge_ml.model.tasks import Task

FEATURE_ROW = "feature_row"
"""This names the node that holds all the features of a window, as one row."""
OUTPUT_TENSOR = "output_tensor"
"""This names the node that holds the output of an imported int8 network, as its own file orders it."""

Optimization = Literal["speed", "size", "fastest"]
"""These are the forms of a model's C. Only "fastest" may take much more flash and RAM to save time."""


class ClassScores(TypedDict):
    label: Label
    precision: float
    recall: float
    f1: float
    examples: int


class TargetScores(TypedDict):
    label: Label
    rmse: float
    r2: float


class ClusterSize(TypedDict):
    label: Label
    examples: int


class EventCounts(TypedDict):
    expected: int
    caught: int
    missed: int
    false: int
    precision: float | None
    recall: float | None
    f1: float | None
    hours: float | None
    """False events were counted in this much recorded time. With no real background, this and the rates are None."""
    false_per_hour: float | None
    false_per_hour_interval: list[float] | None
    """The true rate lies between these two, with a confidence of 95%."""


class Validation(TypedDict, total=False):
    """Holds scores on held-out examples. `Traits.validation_keys` tells which of them each task has."""

    examples: int
    accuracy: float | None
    macro_f1: float | None
    classes: list[ClassScores]
    confusion: list[list[int]]
    never_answered: list[Label]
    rmse: float | None
    r2: float | None
    targets: list[TargetScores]
    auc: float | None
    f1: float | None
    false_alarms: float | None
    silhouette: float | None
    adjusted_rand: float | None
    clusters: list[ClusterSize]
    kept_apart: str
    folds: int
    split_by_time: list[Label]
    too_short: list[Label]
    events: EventCounts
    """A model of events has these for its test folder."""


class CurvePoint(TypedDict):
    confidence: int
    streak: int
    missed: int
    false: int
    chosen: bool


class OperatingPoint(EventCounts):
    """Holds the scores of a model's event rule, and what other rules would have given."""

    curve: list[CurvePoint]
    """This is the Pareto front of misses against false events, with the chosen point."""
    misses: list[list[int]]
    """Holds the confidence, streak and misses of every rule that was tried, for tuning on background alone."""
    tuned_on: NotRequired[Literal["events", "background"]]
    """`tune` counted these on such recordings. Without this key they come from held-out training data."""


class MeasuredCost(TypedDict):
    chip: str
    flash_bytes: float
    ram_bytes: float
    instructions: float
    clock_hz: NotRequired[int]
    processor_share: NotRequired[float]
    """The model takes this share of the processor's time at its rate and `clock_hz`. Both keys need a known rate."""


class FrontPoint(TypedDict):
    score: float
    flash_bytes: float
    ram_bytes: float
    instructions: float
    options: dict[str, Any]
    chosen: bool


class SearchResult(TypedDict):
    tried: int
    chip: str | None
    """This is None where the costs are estimates."""
    front: list[FrontPoint]


class FeatureColumn(TypedDict):
    """Describes one number that the learner reads."""

    name: str
    """The name is in words, such as "haar band 2 of ax"."""
    feature: str
    """This is the feature's name in the catalogue."""
    channels: list[int]
    """These are indices into the contract's channels."""
    every: int
    """The feature reads one sample in this many."""


class Learned(TypedDict):
    model: str
    """This is the id of the model that did the learning."""
    windows: int
    """Its memory counted this many windows."""
    slots: int
    """This many operating states or prototypes learned enough to answer."""


class TaughtMemory(TypedDict):
    words: list[int]
    labels: list[Any]
    """The memory's slots number their labels by this list."""
    taught: list[Any]
    """These of the labels have a prototype in it."""
    ranges: list[list[float]]


class Lessons(TypedDict):
    trained: str
    """This is the model's file from before its first lesson, in Base64."""
    memories: list[TaughtMemory]


class Facts(TypedDict, total=False):
    """Lists the facts that a model may have. Keys that are not listed here are kept as they are."""

    kind: str
    examples: int
    options: dict[str, Any]
    """With these keywords, `train` builds the model again."""
    features: list[str]
    columns: list[FeatureColumn]
    """Describes the columns of the node named `FEATURE_ROW`, in order. Files of the first release lack this."""
    poor_lesson: bool
    """Says whether a detector has learned from windows that varied so much that its prediction may miss faults."""
    placed_by_end: bool
    """Says whether the model finds a sound just after its end, so that a short clip is placed late in the window."""
    clips: bool
    """Says whether the model was trained on clips of sound, each of which is placed in one window."""
    bands: int
    pca: float | None
    validation: Validation
    testing: Validation
    """Holds the scores on the test folder, which was kept out of training."""
    events: OperatingPoint
    never_found: list[Label]
    """The model found these classes in none of their held-out examples, or finds them in no training example."""
    float_agreement: float | None
    runtime: str
    """An imported network's `float_agreement` is with the answers that it gave in this."""
    accuracy: float
    r2: float
    """`accuracy` and `r2` score an imported network on the answers of its recordings."""
    search: SearchResult
    cost: MeasuredCost
    optimize: Optimization
    ranges: list[list[float]]
    """Holds a low and a high for each of `ranges.measures`."""
    label_columns: list[str] | None
    label_pattern: str
    schema: dict[str, Any]
    """These keys of a schema were given in training, and hold for later recordings too."""
    least_rate: float
    """The slowest recording that training resampled had this rate."""
    missing_codes: list[float]
    false_rejections: float
    false_alarms: float
    threshold: float
    normal: list[str] | str
    """A detector took these labels for normal. Files of the first release hold one, as text."""
    anomalies: list[str]
    """These are the other labels of a detector's training data."""
    tuned_from: str
    """`tune` made this model from the one with this id. `validation` and `testing` are from before."""
    learned: Learned
    """Only a model that `learn` gave has this."""
    lessons: Lessons
    """A classifier that was taught keeps these, so that it can forget a label."""
    method: str
    """This and the keys below are a policy's."""
    states: int
    discount: float
    value: float
    optimal_value: float
    steps: int
    visited_states: int


def conforms(value: Any, kind: Any) -> bool:
    """Says whether a value from JSON is of that type."""
    origin = get_origin(kind) or kind
    arguments = get_args(kind)
    if kind is Any:
        return True
    if origin in (Union, UnionType):
        return any(conforms(value, choice) for choice in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(kind):
        if not isinstance(value, dict) or not kind.__required_keys__ <= value.keys():
            return False
        return all(conforms(value[key], hint) for key, hint in get_type_hints(kind).items() if key in value)
    if origin is list:
        return isinstance(value, list) and all(conforms(item, arguments[0]) for item in value)
    if origin is float:
        return type(value) in (int, float) and abs(value) < 1e300
    return type(value) is origin


def is_whole(validation: dict[str, Any], task: Task) -> bool:
    """Says whether a validation has all the scores of its task. One of no examples needs none."""
    if not validation.get("examples"):
        return "examples" in validation
    parts = validation.get("classes") or validation.get("targets") or validation.get("clusters") or []
    if not parts or any(key not in validation for key in task.traits.validation_keys):
        return False
    if "confusion" in validation and [len(row) for row in validation["confusion"]] != [len(parts)] * len(parts):
        return False
    return "kept_apart" in validation or not validation.keys() & {"folds", "split_by_time"}


def optimization_named(name: str) -> Optimization:
    if name not in get_args(Optimization):
        raise InputError(f"--optimize is speed, size or fastest, not {name}.")
    return cast(Optimization, name)


def check_facts(facts: Any, task: Task) -> None:
    """Refuses a file's facts unless they have the types of `Facts`, so that no reader has to check them."""
    require(isinstance(facts, dict), "its facts are malformed")
    for key, kind in get_type_hints(Facts).items():
        require(key not in facts or conforms(facts[key], kind), f'its fact "{key}" is malformed')
    for key in ("validation", "testing"):
        require(key not in facts or is_whole(facts[key], task), f'its fact "{key}" is malformed')


def check_columns(columns: list[FeatureColumn], graph: Graph) -> None:
    """Refuses columns that are not those of the graph's one feature row, or that name a channel which it lacks."""
    shapes = [node.shape for node in graph.nodes if node.name == FEATURE_ROW]
    channels = range(graph.input.shape[1])
    known = all(at in channels for column in columns for at in column["channels"])
    require(shapes == [(1, len(columns))] and known, 'its fact "columns" is malformed')
