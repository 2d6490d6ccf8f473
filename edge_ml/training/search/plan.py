"""What the search tries, and in which order. Each round builds on the best of the rounds before it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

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


class Candidate(NamedTuple):
    window: int
    features: str
    kind: str
    options: tuple[tuple[str, Any], ...] = ()
    share: float = 1
    """How much of the features' price it spends: below 1 some are dropped, and above 1 others are added."""
    pca: int | None = None
    scale: bool | None = None
    balance: bool = False

    def using(self, kind: str, **options: Any) -> "Candidate":
        return Candidate(self.window, self.features, kind, tuple(options.items()), self.share)

    def smaller(self, factor: float) -> "Candidate":
        """With a learner of about that share of its size."""
        each = factor ** (1 / max(1, sum(key in SIZES for key, _ in self.options)))
        return self._replace(options=tuple((k, max(2, int(v * each)) if k in SIZES else v) for k, v in self.options))


def scout(task: str, window: int, features: str) -> Candidate:
    """A learner that is fitted in no time, to compare windows and features by."""
    nothing = Candidate(window, features, "lda")
    return nothing if task == "classify" else nothing.using("linear", cost=1.0)


def smallest(window: int, features: str, classes: int) -> Candidate:
    return Candidate(window, features, "tree", (("leaves", max(2, classes)),), share=0)


def linear(task: str, base: Candidate, cost: float) -> Candidate:
    return base.using("linear", cost=round(cost**3, 3)) if task == "regress" else base.using("logistic", cost=cost)


def rounds(
    task: str, window: int, sets: list[str], ranked: dict[Candidate, float], uneven: bool
) -> Iterator[list[Candidate]]:
    """`ranked` is brought up to date between rounds: those that fit, the best first, with their `Budget.room`."""

    def leaders() -> list[Candidate]:
        """The best choices of features, each with as much of it as fitted."""
        firsts = {each.features: each for each in reversed(ranked) if each.window == window and each.share <= 1}
        return sorted(firsts.values(), key=list(ranked).index) or [scout(task, window, sets[0])]

    def thinned(base: Candidate, *shares: float) -> list[Candidate]:
        return [base._replace(share=base.share * share) for share in shares]

    yield (scouts := [scout(task, window, features) for features in sets])
    top, basic = leaders()[0], scout(task, window, sets[0])
    # A budget that rules out a rich set may have room for the best parts of one, beside a plainer set.
    whole = [each for each in ranked if each in scouts]
    grown = [each._replace(share=ranked[each]) for each in whole if ranked[each] > 1.1 and len(whole) < len(scouts)]
    yield [
        *(each.using("blend") for each in [*leaders()[:2], basic] if task == "classify"),
        *(each.using("blend") if task == "classify" else each for each in grown[:2]),
        *(linear(task, each, 0.2) for each in [top, basic]),
        top.using("forest", trees=20, leaves=96),
        top.using("mlp", hidden=32),
        basic.using("tree", leaves=24),
    ]
    top = leaders()[0]
    yield [
        linear(task, top, 3.0),
        top.using("boosting", trees=100 if task == "regress" else 20, leaves=16 if task == "regress" else 8),
        *(next(iter(ranked), top)._replace(balance=True) for _ in range(uneven and task == "classify")),
        *thinned(top, 0.6, 0.3),
        *thinned(linear(task, basic, 0.2) if top.kind == "logistic" else basic, 0.6, 0.3, 0.12),
    ]
    top, best_grown = leaders()[0], [each for each in ranked if each.share > 1][:1]
    yield [
        *(top._replace(features=each.features, share=each.share) for each in best_grown if each.kind != top.kind),
        top.using("svm"),
        top.using("knn", prototypes=128 if task == "regress" else 4)._replace(pca=24),
        top.using("knn", prototypes=128 if task == "regress" else 6)._replace(scale=window > 1),
        top.using("mlp", hidden=12),
        top.using("tree", leaves=64),
        basic.using("forest", trees=8, leaves=32),
        linear(task, top, 1.0)._replace(pca=16),
    ]
    top = leaders()[0]
    yield [*thinned(top, 0.85, 0.45, 0.15), top.smaller(0.4), basic.using("tree", leaves=6)]
    if top.kind in ("mlp", "forest", "boosting", "svm", "knn"):
        yield [top.smaller(2.5), *(top._replace(features=each.features, share=1) for each in leaders()[1:3])]
