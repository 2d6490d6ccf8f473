"""What the search tries, and in which order. Each round builds on the best of the rounds before it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from edge_ml.model import Task
from edge_ml.training.learners.options import LearnerOptions

BASIC = "mean,min,max,haar"
FEATURE_SETS = (
    BASIC,
    "mean,min,max,std,fft",
    "mean,min,max,std,parts,haar,corr",
    "mean,min,max,std,crest,kurtosis,parts,haar,fft,corr",
    "mean,min,max,std,crest,kurtosis,fine",
    "mean,min,max,std,crossings,haar,corr,magnitude",
    "mean,min,max,parts",
    "mean@2,min@2,max@2,haar@2",
    "mean@4,min@4,max@4,std@4,haar@4",
    "mean,min,max",
)
CHEAPER_FEATURES = (tuple(BASIC.split(",")), ("mean", "min", "max"))
SIZES = ("trees", "leaves", "hidden", "prototypes")
"""The options that make a learner larger."""
ROOM_TO_GROW = 1.1
"""Features are added to a candidate that may spend this multiple of its cost."""


class Candidate(NamedTuple):
    window: int
    features: str
    kind: str
    options: LearnerOptions = LearnerOptions()
    share: float = 1
    """How much of the features' price it spends: below 1 some are dropped, and above 1 others are added."""
    pca: int | None = None
    scale: bool | None = None
    balance: bool = False

    def using(self, kind: str, **options: Any) -> "Candidate":
        return Candidate(self.window, self.features, kind, LearnerOptions(**options), self.share)

    def smaller(self, factor: float) -> "Candidate":
        """With a learner of about that share of its size."""
        sizes = {name: size for name, size in self.options.given.items() if name in SIZES}
        each = factor ** (1 / max(1, len(sizes)))
        scaled: dict[str, Any] = {name: max(2, int(size * each)) for name, size in sizes.items()}
        return self._replace(options=replace(self.options, **scaled))


def scout(task: Task, window: int, features: str) -> Candidate:
    """A learner that is fitted in no time, to compare windows and features by."""
    if task is Task.CLASSIFY:
        return Candidate(window, features, "lda")
    return Candidate(window, features, "linear", LearnerOptions(cost=1.0))


def smallest(window: int, features: str, leaves: int) -> Candidate:
    return Candidate(window, features, "tree", LearnerOptions(leaves=max(2, leaves)), share=0)


def linear(task: Task, base: Candidate, cost: float) -> Candidate:
    """Ridge regression responds less to its cost than logistic regression does, so it gets the cube."""
    return base.using("linear", cost=round(cost**3, 3)) if task is Task.REGRESS else base.using("logistic", cost=cost)


def rounds(
    task: Task, window: int, sets: list[str], ranked: dict[Candidate, float], imbalanced: bool
) -> Iterator[list[Candidate]]:
    """Yields each round's candidates.

    The caller updates `ranked` between rounds. It holds those that fit, the best first, with their `Budget.room`.
    """
    classifies = task is Task.CLASSIFY
    regresses = task is Task.REGRESS

    def leaders() -> list[Candidate]:
        """The best choices of features, each with as much of it as fitted."""
        firsts = {each.features: each for each in reversed(ranked) if each.window == window and each.share <= 1}
        return sorted(firsts.values(), key=list(ranked).index) or [scout(task, window, sets[0])]

    def thinned(base: Candidate, *shares: float) -> list[Candidate]:
        return [base._replace(share=base.share * share) for share in shares]

    # 1. Compare the sets of features.
    scouts = [scout(task, window, features) for features in sets]
    yield scouts

    # 2. Try the main kinds of learner on the best set.
    top = leaders()[0]
    basic = scout(task, window, sets[0])
    whole = [each for each in ranked if each in scouts]
    grown = []
    if len(whole) < len(scouts):  # a budget that rules out a rich set may have room for its best parts
        grown = [each._replace(share=ranked[each]) for each in whole if ranked[each] > ROOM_TO_GROW][:2]
    first = [each.using("blend") for each in [*leaders()[:2], basic, *grown]] if classifies else grown
    yield [
        *first,
        *(linear(task, each, 0.2) for each in [top, basic]),
        top.using("forest", trees=20, leaves=96),
        top.using("mlp", hidden=32),
        basic.using("tree", leaves=24),
    ]

    # 3. Boosting, balanced classes, and fewer features.
    top = leaders()[0]
    candidates = [
        linear(task, top, 3.0),
        top.using("boosting", trees=100, leaves=16) if regresses else top.using("boosting", trees=20, leaves=8),
    ]
    if imbalanced and classifies:
        candidates.append(next(iter(ranked), top)._replace(balance=True))
    candidates += thinned(top, 0.6, 0.3)
    candidates += thinned(linear(task, basic, 0.2) if top.kind == "logistic" else basic, 0.6, 0.3, 0.12)
    yield candidates

    # 4. The other kinds, and PCA.
    top = leaders()[0]
    best_grown = [each for each in ranked if each.share > 1][:1]
    yield [
        *(top._replace(features=each.features, share=each.share) for each in best_grown if each.kind != top.kind),
        top.using("svm"),
        top.using("knn", prototypes=128 if regresses else 4)._replace(pca=24),
        top.using("knn", prototypes=128 if regresses else 6)._replace(scale=window > 1),
        top.using("mlp", hidden=12),
        top.using("tree", leaves=64),
        basic.using("forest", trees=8, leaves=32),
        linear(task, top, 1.0)._replace(pca=16),
    ]

    # 5. Smaller versions of the best.
    top = leaders()[0]
    yield [*thinned(top, 0.85, 0.45, 0.15), top.smaller(0.4), basic.using("tree", leaves=6)]

    # 6. If the best is not linear, a larger version, and the next best sets of features.
    if top.kind in ("mlp", "forest", "boosting", "svm", "knn"):
        yield [top.smaller(2.5), *(top._replace(features=each.features, share=1) for each in leaders()[1:3])]
