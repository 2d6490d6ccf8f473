"""Proposes the search's candidates as a fixed list, the most trusted first. No score changes the list."""

from dataclasses import replace
from typing import Any, NamedTuple

from edge_ml.data.clips import has_rate_of_sound
from edge_ml.features.catalogue import HELD_FEATURES
from edge_ml.features.groups import groups_of
from edge_ml.features.sound import Spectrogram
from edge_ml.model import Task
from edge_ml.model.cost import Cost
from edge_ml.stages.encoders.features import groups_in
from edge_ml.stages.front_ends.sound import LASTING_SOUND
from edge_ml.stages.options import LearnerOptions
from edge_ml.training.budget import PER_KERNEL_OUTPUT, Budget
from edge_ml.training.search.pool import ExamplePool

LEVELS = "mean,min,max"
BASIC = "mean,min,max,haar"
RICH = "mean,min,max,std,crest,kurtosis,parts,haar,fft,corr"
SPECTRUM = "mean,min,max,std,crest,kurtosis,fine"
GESTURES = "mean,min,max,std,parts,haar,corr"
ONE_PASS = "mean,min,max,stdev,parts,haar"
"""A stream computes these features without storing the window."""
WORDS = "mfcc:coefficients=8,std,parts"
"""Words get only 8 coefficients, since the higher ones tell more of the speaker than of the word."""
SOUND_COST = 0.25
"""A ridge on sound has this cost. Leave-one-out would choose too little penalty, as clips have copies beside them."""
MOST_GROUPS = 300
"""A set of features may have this many groups. A wider one would take too long to compute and to thin out."""
SIZES = ("trees", "leaves", "hidden", "prototypes")
"""These options make a learner larger."""

SHORTEST_FOR_FRAMES = 0.1
"""A window of fewer seconds than this holds too few frames of sound."""
MOST_KERNELS, FEWEST_KERNELS = 1024, 24
MOST_KERNEL_OUTPUTS = 2**20
"""The kernels may compute this many outputs for one window, which takes about six million instructions."""
BYTES_OF_A_KERNEL = 4
"""A kernel takes this many bytes of RAM, and as many of flash beside its weights."""


class Candidate(NamedTuple):
    window: int
    features: str
    kind: str
    options: LearnerOptions = LearnerOptions()
    keep: int | None = None
    share: float = 1
    """The candidate spends this share of its features' price. Below 1, some features are dropped."""
    scale: bool | None = None
    balance: bool = False

    def using(self, kind: str, **options: Any) -> "Candidate":
        return self._replace(kind=kind, options=LearnerOptions(**options))

    def smaller(self, factor: float) -> "Candidate":
        """Returns the candidate with its learner scaled to about `factor` times its size."""
        sizes = {name: size for name in SIZES if (size := getattr(self.options, name))}
        each = factor ** (1 / max(1, len(sizes)))
        scaled: dict[str, Any] = {name: max(2, int(size * each)) for name, size in sizes.items()}
        return self._replace(options=replace(self.options, **scaled))


def cost_of_a_kernel(window: int, weight_bytes: int) -> Cost:
    return Cost(BYTES_OF_A_KERNEL + weight_bytes, BYTES_OF_A_KERNEL, PER_KERNEL_OUTPUT * window)


def in_kernels(cost: Cost, kernel: Cost) -> list[float]:
    """Returns how many kernels the cost's flash, its RAM and its instructions would each pay for."""
    return [
        cost.flash_bytes / kernel.flash_bytes,
        cost.ram_bytes / kernel.ram_bytes,
        cost.instructions / kernel.instructions,
    ]


def linear(task: Task, window: int, features: str) -> Candidate:
    kinds = {Task.CLASSIFY: "blend", Task.MULTILABEL: "logistic", Task.REGRESS: "ridge"}
    return Candidate(window, features, kinds[task])


def other_kinds(task: Task, base: Candidate, imbalanced: bool) -> list[Candidate]:
    """Returns candidates with other kinds of learner on the same features as `base`."""
    regresses = task is Task.REGRESS
    found = [base._replace(balance=True)] if imbalanced and task is Task.CLASSIFY else []
    return [
        *found,
        base.using("forest", trees=20, leaves=96),
        base.using("mlp", hidden=32),
        base.using("boosting", trees=100, leaves=16) if regresses else base.using("boosting", trees=20, leaves=8),
        base.using("knn", prototypes=128 if regresses else 6)._replace(scale=base.window > 1),
        base.using("svm"),
        base.using("tree", leaves=24),
    ]


def with_kernels(pool: ExamplePool, window: int, features: str, limits: Cost) -> Candidate:
    """Proposes as many kernels as the limits allow if all else were free. Measuring it then takes some away."""
    length = pool.series(window, features).layout.window
    outputs = 1 if pool.chain.task is Task.CLASSIFY and len(pool.labels) == 2 else len(pool.labels)
    room = min(MOST_KERNELS, MOST_KERNEL_OUTPUTS / length, *in_kernels(limits, cost_of_a_kernel(length, outputs)))
    options = LearnerOptions(cost=SOUND_COST if pool.is_sound else None)
    return Candidate(window, features, "ridge", options, keep=pool.chain.keywords.get("keep") or max(1, int(room)))


def on_given_features(pool: ExamplePool, limits: Cost) -> list[Candidate]:
    task, features = pool.chain.task, ",".join(pool.chain.features)
    if any(group.feature.of_all for group in groups_in(pool.series(pool.windows[0], features), pool.chain.features)):
        firsts = [with_kernels(pool, window, features, limits) for window in pool.windows]
    else:
        firsts = [linear(task, window, features) for window in pool.windows]
    return [*firsts, *other_kinds(task, firsts[0], pool.is_imbalanced)]


def on_sound(pool: ExamplePool, limits: Cost) -> list[Candidate]:
    task, window = pool.chain.task, pool.windows[0]
    half_stride = Spectrogram.of("mfcc", pool.chain.contract).stride // 2
    closer = WORDS.replace(",", f"/stride={half_stride},", 1)
    shaped = [with_kernels(pool, window, f"{features},kernels", limits) for features in (closer, WORDS, "mel,mean")]
    pooled = [linear(task, window, features) for features in (WORDS, LASTING_SOUND, "mfcc")]
    return [*shaped[:2], *pooled, shaped[2], *other_kinds(task, pooled[0], pool.is_imbalanced)[:2]]


def on_changes(pool: ExamplePool) -> list[Candidate]:
    """Proposes a forest. Other classifiers find the rare classes as often, but also find them in many idle windows."""
    task, window = pool.chain.task, pool.windows[0]
    is_narrow = len(groups_of(pool.chain.contract, HELD_FEATURES)) <= MOST_GROUPS
    base = linear(task, window, ",".join(HELD_FEATURES) if is_narrow else LEVELS)
    others = [base.using("tree", leaves=24)] if task is Task.CLASSIFY else [base, *other_kinds(task, base, False)]
    return [base.using("forest", trees=24, leaves=48), *others]


def on_any_features(pool: ExamplePool, limits: Cost, stream: bool) -> list[Candidate]:
    task, contract, usual = pool.chain.task, pool.chain.contract, pool.windows[0]

    def is_narrow(features: str) -> bool:
        return len(groups_of(contract, features.split(","))) <= MOST_GROUPS

    plain = BASIC if is_narrow(BASIC) else LEVELS
    rich = RICH if is_narrow(RICH) else plain
    spectrum = SPECTRUM if is_narrow(SPECTRUM) else plain
    shaped = [with_kernels(pool, window, f"kernels,{spectrum}", limits) for window in pool.windows]
    shaped.append(with_kernels(pool, usual, f"kernels,{LEVELS}", limits))
    shaped = [each for each in shaped if pool.chain.keywords.get("keep") or (each.keep or 0) >= FEWEST_KERNELS]
    is_fast = has_rate_of_sound(pool.data.augmented) and usual >= SHORTEST_FOR_FRAMES * (contract.rate_hz or 0)
    may_be_sound = is_fast and len(contract.channels) == 1 and not pool.chain.states
    return [
        *([Candidate(usual, GESTURES, "logistic")] if pool.finds_events and is_narrow(GESTURES) else []),
        *shaped[:1],
        *(linear(task, window, plain) for window in pool.windows),
        *([linear(task, usual, ONE_PASS)] if stream and is_narrow(ONE_PASS) else []),
        *(linear(task, usual, features) for features in (rich, spectrum)),
        *shaped[1:],
        *([linear(task, usual, LASTING_SOUND)] if may_be_sound else []),
        *other_kinds(task, linear(task, usual, rich), pool.is_imbalanced),
        linear(task, usual, LEVELS),
    ]


def smallest(pool: ExamplePool) -> Candidate:
    """Returns the cheapest candidate. It is the last resort, and shows what budget would be enough."""
    may_thin = pool.chooses_features
    leaves = max(2, len(pool.labels)) if pool.chain.task is Task.CLASSIFY else 4
    features = LEVELS if may_thin and pool.windows != [1] else ",".join(pool.chain.features)
    tree = Candidate(
        min(pool.windows), features, "tree", LearnerOptions(leaves=leaves), keep=pool.chain.keywords.get("keep")
    )
    return tree._replace(share=0) if may_thin else tree


def propose(pool: ExamplePool, budget: Budget) -> list[Candidate]:
    limits = budget.limits
    has_choice = pool.chooses_features and pool.windows != [1]
    if not has_choice:
        listed = on_given_features(pool, limits)
    elif pool.chain.contract.hold_seconds:
        listed = on_changes(pool)
    elif pool.is_sound:
        listed = on_sound(pool, limits)
    else:
        listed = on_any_features(pool, limits, budget.stream)
    return list(dict.fromkeys([*listed, smallest(pool)]))
