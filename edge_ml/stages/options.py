"""Declares the options of training, each once: its type, its default, its help and the values that it allows.

A part owns the options of the record that it inherits. This module imports no NumPy, so that `--help` is instant.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self, get_args

from edge_ml.errors import InputError

AUTO = "auto"
MAX_CLUSTERS = 256
USUAL_FALSE_REJECTIONS = 0.02
WATCHES = ("bands", "swings", "score")
"""A detector's level watches one of these. Each costs less than the one before."""
Layers = str | int | list[int] | tuple[int, ...]
"""The sizes of hidden layers are one number, several, or a text with commas between them."""


class Allowed(NamedTuple):
    """Says in words which values an option takes, and tests a value."""

    words: str
    test: Callable[[Any], bool]


def whole(least: int, most: int) -> Allowed:
    return Allowed(
        f"{least:,} to {most:,}, as a whole number", lambda n: isinstance(n, Integral) and least <= int(n) <= most
    )


def real(least: float, most: float) -> Allowed:
    return Allowed(f"{least:g} to {most:g}", lambda x: isinstance(x, Real) and least <= float(x) <= most)


def one_of(*choices: str) -> Allowed:
    return Allowed(" or ".join(choices), lambda word: word in choices)


POSITIVE = Allowed("above 0", lambda x: isinstance(x, Real) and float(x) > 0)
SHARE = Allowed("a share between 0 and 1, such as 0.01", lambda x: isinstance(x, Real) and 0 < float(x) < 1)


def option(help: str, allowed: Allowed | None = None, *, default: Any = None, metavar: str | None = None) -> Any:
    return field(default=default, metadata={"help": help, "allowed": allowed, "metavar": metavar})


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def plain_type(declared: Field[Any]) -> type:
    """Returns the type that an option has on a command line, where lists and labels are text."""
    types = get_args(declared.type) or (declared.type,)
    return next(kind for kind in (str, bool, int, float) if kind in types)


def as_keyword(declared: Field[Any], value: Any) -> Any:
    """Returns an option's value as JSON and a command line can hold it."""
    if plain_type(declared) is str:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass(frozen=True, kw_only=True)
class Options:
    title: ClassVar[str]
    """`--help` shows the record's options under this heading."""

    @classmethod
    def declared(cls) -> list[Field[Any]]:
        return [each for each in fields(cls) if "help" in each.metadata]

    @classmethod
    def of(cls, keywords: Mapping[str, Any], **others: Any) -> Self:
        """Takes its own options from the keywords of `train`, and refuses a value that is not allowed."""
        own = {}
        for each in cls.declared():
            value = keywords.get(each.name)
            if value is None:
                continue
            own[each.name] = value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's become Python's
            if (allowed := each.metadata["allowed"]) and not allowed.test(value):
                raise InputError(f"{flag_of(each.name)} is {allowed.words}, not {value}.")
        return cls(**own, **others)

    @property
    def given(self) -> dict[str, Any]:
        """Returns the options that differ from their defaults, as keywords for `train`."""
        values = ((each, getattr(self, each.name)) for each in self.declared())
        return {each.name: as_keyword(each, value) for each, value in values if value != each.default}


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    """These options concern the whole chain, and choose its parts."""

    title = "The model"

    model: str = option(
        "auto, linear, ridge, logistic, lda, blend, linear-svm, svm, knn, naive-bayes, tree, forest, boosting, "
        "mlp, cnn or causal; for clusters kmeans, hierarchical, dbscan or som; "
        "for anomalies views, mahalanobis, pca-residual, kmeans or forest.",
        default=AUTO,
        metavar="KIND",
    )
    task: str | None = option(
        "classify, regress, multilabel, cluster or anomaly. [default: by the kind and the labels]"
    )
    window: int | None = option("Samples in an example; 1 is one row. [default: near 2 s]")
    hop: int | None = option("Samples from one window to the next. [default: half a window]")
    features: str | Sequence[str] | None = option(
        "With commas, of mean, min, max, p2p, std, stdev, rms, crossings, duty, changes, crest, kurtosis, parts, "
        "haar, fft, fine, corr, area, kernels and magnitude; std:ax/ay is for those channels, and std@4 for every "
        "fourth sample. For sound, add mel or mfcc, whose frames the others then read. "
        "[default: searched; with a named kind, mean,min,max,std,fft]"
    )
    seed: int = option("The same seed gives the same result.", whole(0, 2**32 - 1), default=0)
    time_limit: float | None = option(
        "For --model auto: start no more candidates after this time. The preferred one is always finished. "
        "[default: none, so that the model does not depend on the machine's speed]",
        POSITIVE,
        metavar="SECONDS",
    )


@dataclass(frozen=True, kw_only=True)
class EncoderOptions(Options):
    title = "Features"

    scale: bool | None = option("Standardise the features. [default: yes; knn on rows tries both]")


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(EncoderOptions):
    bands: int = option("FFT bands for each channel.", POSITIVE, default=8)
    keep: int | None = option("kernels: how many of the 2,048 features stay. [default: 512]", whole(1, 2048))
    pca: float | None = option("Keep this many components or, below 1, that share of the variance.")


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(EncoderOptions):
    title = "Kinds of model"

    epochs: int | None = option(
        "cnn, causal: passes over the data. [default: 30; 250 for events in sound]", whole(1, 10_000)
    )


@dataclass(frozen=True, kw_only=True)
class CausalOptions(NetworkOptions):
    filters: int | None = option("causal: each layer's channels. [default: 48, or as many as fit]", whole(4, 256))


@dataclass(frozen=True, kw_only=True)
class LearnerOptions(Options):
    """A learner takes those of these that its function has as keywords, and has its own defaults for them."""

    title = "Kinds of model"

    neighbors: int | None = option("knn: k. dbscan: how many make a core.", whole(1, 1024))
    metric: str | None = option("knn: euclidean or manhattan.", one_of("euclidean", "manhattan"))
    weights: str | None = option("knn: uniform, or by inverse distance.", one_of("uniform", "distance"))
    prototypes: int | None = option("knn: points kept for each class, or in all for a regression.", whole(1, 100_000))
    kernel: str | None = option("svm: rbf or poly.", one_of("rbf", "poly"))
    degree: int | None = option("svm: the polynomial's degree.", whole(1, 6))
    cost: float | None = option("svm and the linear kinds: C; more fits closer.", real(1e-6, 1e6))
    smoothing: float | None = option("naive-bayes: added to each state's count; 0 for none.", real(0, 1e6))
    criterion: str | None = option("tree, forest: gini or entropy (information gain).", one_of("gini", "entropy"))
    trees: int | None = option("forest, boosting: how many trees.", whole(1, 1000))
    leaves: int | None = option("tree, forest, boosting: the most leaves in a tree.", whole(2, 10_000))
    hidden: str | int | Sequence[int] | None = option("mlp: the hidden layers' sizes, such as 32,16.")
    clusters: int | None = option("kmeans, hierarchical: how many. [default: by silhouette]", whole(1, MAX_CLUSTERS))
    distance: float | None = option("hierarchical: a cluster's greatest width. dbscan: the radius.", real(1e-12, 1e12))
    direction: str | None = option("hierarchical: bottom-up or top-down.", one_of("bottom-up", "top-down"))
    grid: str | None = option("som: rows and columns, such as 4x4.")


@dataclass(frozen=True, kw_only=True)
class SupervisedOptions(Options):
    title = "Examples and classes"

    max_examples: int | None = option("Train on a sample of about this many.", POSITIVE)


@dataclass(frozen=True, kw_only=True)
class ClassifierOptions(SupervisedOptions):
    balance: bool = option("Give rare classes more weight.", default=False)
    turn: float | None = option(
        "Also train with the x, y, z sensors turned by up to this angle, as on another person; 30 suits most.",
        real(1, 180),
        metavar="DEGREES",
    )
    unlabelled: str = option(
        "ignore rows with no label, or use them by self-training or spreading.",
        one_of("ignore", "self-training", "spreading"),
        default="ignore",
    )


@dataclass(frozen=True, kw_only=True)
class UnknownOptions(ClassifierOptions):
    unknown: bool = option('Answer "unknown" for input unlike the training data.', default=False)
    false_rejections: float | None = option(
        f"The share of known input that --unknown may reject. [default: {USUAL_FALSE_REJECTIONS}]", SHARE
    )


@dataclass(frozen=True, kw_only=True)
class DetectorOptions(Options):
    title = "Anomalies"

    false_alarms: float = option("The wanted share of normal examples that raise an alarm.", SHARE, default=0.01)
    normal: str | float | Sequence[str | float] | None = option(
        "For a detector: the labels that mean normal, with commas.", metavar="LABEL"
    )
    watch: str | None = option(
        "What a detector's level watches: each channel's bands, only its mean and swings, or the score alone. "
        "[default: the most that fits]",
        one_of(*WATCHES),
        metavar="|".join(WATCHES),
    )


@dataclass(frozen=True, kw_only=True)
class AdaptiveOptions(Options):
    title = "Learning on the device"

    adaptive: bool = option("Let it go on learning where it runs: its machine's normal, or new classes.", default=False)
    slots: int | None = option("A classifier's prototypes [default: 8], or a detector's states [default: 1 to 4].")


@dataclass(frozen=True, kw_only=True)
class EventOptions(Options):
    title = "Events"

    events: bool = option(
        "Learn from takes of single gestures, knocks or words, to find them in a stream.", default=False
    )
    background: str | float | None = option("The label that means that nothing happens, if any.", metavar="LABEL")
    false_per_hour: float | None = option(
        "Miss as few events as this many false ones an hour allow. [default: the best F1 on held-out events]",
        real(0, 1e6),
        metavar="N",
    )


@dataclass(frozen=True, kw_only=True)
class ViterbiOptions(Options):
    title = "Lasting states"

    viterbi: bool = option("Follow lasting states by a Viterbi filter, which learns which follow which.", default=False)


RECORDS = [each for each in list(vars().values()) if isinstance(each, type) and issubclass(each, Options)]
"""These are all the records above, in their order."""
