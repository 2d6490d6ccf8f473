"""What the search proposes: a fixed list, the most trusted first. No score changes it, so it cannot overfit."""

from dataclasses import replace
from typing import Any, NamedTuple

from edge_ml.data.clips import has_rate_of_sound
from edge_ml.features.groups import groups_of, seen_by
from edge_ml.features.sound import FrontEnd
from edge_ml.model import Task
from edge_ml.model.cost import Cost
from edge_ml.training.budget import PER_KERNEL_OUTPUT, Budget
from edge_ml.training.learners.options import LearnerOptions
from edge_ml.training.search.sample import Sample

LEVELS = "mean,min,max"
BASIC = "mean,min,max,haar"
RICH = "mean,min,max,std,crest,kurtosis,parts,haar,fft,corr"
SPECTRUM = "mean,min,max,std,crest,kurtosis,fine"
ONE_PASS = "mean,min,max,stdev,parts,haar"
"""All that a stream computes with no window."""
WORDS = "mfcc:coefficients=8,std,parts"
"""The higher coefficients tell more of the speaker than of the word."""
LASTING_SOUND = "mel,mean,std"
SOUND_COST = 0.25
"""Of a ridge on sound. Leave-one-out would choose too little penalty, as each clip has its copies beside it."""
MOST_GROUPS = 300
"""A wider set of features would take too long to compute and to thin out."""
SIZES = ("trees", "leaves", "hidden", "prototypes")
"""The options that make a learner larger."""

SHORTEST_FOR_FRAMES = 0.1
"""In seconds. A shorter window holds too few frames of sound."""
MOST_KERNELS, FEWEST_KERNELS = 1024, 24
MOST_KERNEL_OUTPUTS = 2**20
"""In one window, which is about ten million instructions."""
BYTES_OF_A_KERNEL = 4
"""In RAM; and in flash, beside its weights."""


class Candidate(NamedTuple):
    window: int
    features: str
    kind: str
    options: LearnerOptions = LearnerOptions()
    keep: int | None = None
    share: float = 1
    """How much of the features' price it spends. Below 1, some are dropped."""
    scale: bool | None = None
    balance: bool = False

    def using(self, kind: str, **options: Any) -> "Candidate":
        return self._replace(kind=kind, options=LearnerOptions(**options))

    def smaller(self, factor: float) -> "Candidate":
        """With a learner of about that share of its size."""
        sizes = {name: size for name, size in self.options.given.items() if name in SIZES}
        each = factor ** (1 / max(1, len(sizes)))
        scaled: dict[str, Any] = {name: max(2, int(size * each)) for name, size in sizes.items()}
        return self._replace(options=replace(self.options, **scaled))


def cost_of_a_kernel(window: int, weight_bytes: int) -> Cost:
    return Cost(BYTES_OF_A_KERNEL + weight_bytes, BYTES_OF_A_KERNEL, PER_KERNEL_OUTPUT * window)


def in_kernels(cost: Cost, kernel: Cost) -> list[float]:
    """How many kernels that flash, that RAM and those instructions each pay for."""
    return [
        cost.flash_bytes / kernel.flash_bytes,
        cost.ram_bytes / kernel.ram_bytes,
        cost.instructions / kernel.instructions,
    ]


def linear(task: Task, window: int, features: str) -> Candidate:
    kinds = {Task.CLASSIFY: "blend", Task.MULTILABEL: "logistic", Task.REGRESS: "ridge"}
    return Candidate(window, features, kinds[task])


def other_kinds(task: Task, base: Candidate, imbalanced: bool) -> list[Candidate]:
    """On the same features."""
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


def with_kernels(sample: Sample, window: int, features: str, limits: Cost) -> Candidate:
    """With as many as the limits hold if the rest of the model were free. Measuring it then takes some away."""
    contract = sample.contract_for(window)
    length = seen_by(contract, groups_of(contract, features.split(","))[0].front).window
    outputs = 1 if sample.recipe.task is Task.CLASSIFY and len(sample.labels) == 2 else len(sample.labels)
    room = min(MOST_KERNELS, MOST_KERNEL_OUTPUTS / length, *in_kernels(limits, cost_of_a_kernel(length, outputs)))
    options = LearnerOptions(cost=SOUND_COST if sample.is_sound else None)
    return Candidate(window, features, "ridge", options, keep=sample.recipe.keep or max(1, int(room)))


def on_given_features(sample: Sample, limits: Cost) -> list[Candidate]:
    task, features = sample.recipe.task, ",".join(sample.recipe.features or ())
    if any(group.feature.of_all for group in groups_of(sample.contract, features.split(","))):
        firsts = [with_kernels(sample, window, features, limits) for window in sample.windows]
    else:
        firsts = [linear(task, window, features) for window in sample.windows]
    return [*firsts, *other_kinds(task, firsts[0], sample.is_imbalanced)]


def on_sound(sample: Sample, limits: Cost) -> list[Candidate]:
    task, window = sample.recipe.task, sample.windows[0]
    half_stride = FrontEnd.of("mfcc", sample.contract_for(window)).stride // 2
    closer = WORDS.replace(",", f"/stride={half_stride},", 1)
    shaped = [with_kernels(sample, window, f"{features},kernels", limits) for features in (closer, WORDS, "mel,mean")]
    pooled = [linear(task, window, features) for features in (WORDS, LASTING_SOUND, "mfcc")]
    return [*shaped[:2], *pooled, shaped[2], *other_kinds(task, pooled[0], sample.is_imbalanced)[:2]]


def on_any_features(sample: Sample, limits: Cost, stream: bool) -> list[Candidate]:
    task, usual = sample.recipe.task, sample.windows[0]

    def is_narrow(features: str) -> bool:
        return len(groups_of(sample.contract, features.split(","))) <= MOST_GROUPS

    plain = BASIC if is_narrow(BASIC) else LEVELS
    rich = RICH if is_narrow(RICH) else plain
    spectrum = SPECTRUM if is_narrow(SPECTRUM) else plain
    shaped = [with_kernels(sample, window, f"kernels,{spectrum}", limits) for window in sample.windows]
    shaped.append(with_kernels(sample, usual, f"kernels,{LEVELS}", limits))
    shaped = [each for each in shaped if sample.recipe.keep or (each.keep or 0) >= FEWEST_KERNELS]
    is_fast = has_rate_of_sound(sample.examples[usual].recordings) and usual >= SHORTEST_FOR_FRAMES * (
        sample.contract.rate_hz or 0
    )
    return [
        *shaped[:1],
        *(linear(task, window, plain) for window in sample.windows),
        *([linear(task, usual, ONE_PASS)] if stream and is_narrow(ONE_PASS) else []),
        *(linear(task, usual, features) for features in (rich, spectrum)),
        *shaped[1:],
        *([linear(task, usual, LASTING_SOUND)] if is_fast else []),
        *other_kinds(task, linear(task, usual, rich), sample.is_imbalanced),
        linear(task, usual, LEVELS),
    ]


def smallest(sample: Sample) -> Candidate:
    """The last resort, which tells what budget would do."""
    may_thin = sample.chooses_features
    leaves = max(2, len(sample.labels)) if sample.recipe.task is Task.CLASSIFY else 4
    features = LEVELS if may_thin and sample.windows != [1] else ",".join(sample.recipe.features or ())
    tree = Candidate(min(sample.windows), features, "tree", LearnerOptions(leaves=leaves), keep=sample.recipe.keep)
    return tree._replace(share=0) if may_thin else tree


def propose(sample: Sample, budget: Budget) -> list[Candidate]:
    limits = budget.limits
    has_choice = sample.chooses_features and sample.windows != [1]
    if not has_choice:
        listed = on_given_features(sample, limits)
    elif sample.is_sound:
        listed = on_sound(sample, limits)
    else:
        listed = on_any_features(sample, limits, budget.stream)
    return list(dict.fromkeys([*listed, smallest(sample)]))
