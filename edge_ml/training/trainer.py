"""From recordings to a validated model."""

import logging
import operator
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.data import Examples, Reading, Recordings, Source, cut, read_recordings
from edge_ml.data.reading import LABELS, Names, listed
from edge_ml.data.recordings import MIN_WINDOWED_HZ
from edge_ml.data.sources import paths_in
from edge_ml.errors import InputError
from edge_ml.features import DEFAULT_BANDS, DEFAULT_FEATURES, check_features, front, groups_of, raw_samples
from edge_ml.features.pruning import without_unread
from edge_ml.ir import Graph, GraphError
from edge_ml.lowering.counts import blurred, counts_of, fit_contract
from edge_ml.lowering.decision import AGREEMENT, assemble
from edge_ml.model import Contract, Label, Model
from edge_ml.model.names import folded
from edge_ml.training import metrics, targets, tasks
from edge_ml.training.fitting import UNLABELLED, Features, Recipe
from edge_ml.training.kinds import KINDS, candidates

log = logging.getLogger(__name__)


def usual_window(recordings: Recordings) -> int:
    """About two seconds, within a typical recording; one row where samples come slowly or have no time."""
    if (rate := recordings.rate_hz or 0) < MIN_WINDOWED_HZ:
        why = f"rows come at {rate:g} Hz" if rate else "the rows have no rate"
        log.info("Each row is one example, as %s. For signals, give --window.", why)
        return 1
    lengths = np.diff(recordings.stretches)
    typical = np.median(np.repeat(lengths, lengths))
    return int(2 ** min(round(np.log2(2 * rate)), np.floor(np.log2(typical)), 10))


def choose_contract(examples: Examples, hop: int) -> Contract:
    """Counts get 16 bits, or 32 where single rows span so many decades that 16 would blur them."""
    data = examples.recordings
    contract = fit_contract(data.channels, data.values, examples.window)
    coarse = [name for name, share in zip(data.names, blurred(contract, data.values), strict=True) if share > 0.1]
    if coarse and examples.window == 1:
        contract = fit_contract(data.channels, data.values, bits=32)
    elif coarse:
        log.warning("%r spans so much that its small values blur. Check it for codes such as -9999.", coarse[0])
    return replace(contract, hop=hop, rate_hz=data.stated_rate or data.rate_hz, gap_seconds=data.gap_seconds)


def choose_task(examples: Examples, kind: str) -> str:
    able = [task for task, kinds in KINDS.items() if kind in kinds]
    if able and "classify" not in able:
        return able[0]
    guess = targets.guess_task(examples)
    if guess != "classify" and guess in (able or KINDS):
        log.info("The answers look like those of --task %s.", guess)
        return guess
    return "classify"


def train(
    data: Source,
    y: ArrayLike | None = None,
    *,
    model: str = "auto",
    task: str | None = None,
    window: int | None = None,
    hop: int | None = None,
    features: Names = DEFAULT_FEATURES,
    bands: int = DEFAULT_BANDS,
    pca: float | None = None,
    scale: bool | None = None,
    unlabelled: str = "ignore",
    false_alarms: float = 0.01,
    normal: Label | None = None,
    seed: int = 0,
    **options: Any,
) -> Model:
    """Validate a model by cross-validation, then fit it on all the data. Its `facts` hold the validation scores.

    `data` is one or more CSV files, a DataFrame like such a file, or an array of examples × channels or
    examples × window × channels with its answers in `y`. The options are those of `edge-ml train`.
    """
    if not 0 <= (seed := operator.index(seed)) < 2**32:
        raise InputError(f"A seed is 0 to {2**32 - 1}, not {seed}.")
    reading = Reading(**{field.name: options.pop(field.name) for field in fields(Reading) if field.name in options})
    recordings = read_recordings(data, y, reading)
    if window is None:
        shape = () if paths_in(data) else np.shape(data)  # type: ignore[arg-type]
        window = shape[1] if len(shape) == 3 else usual_window(recordings)
    window, hop = operator.index(window), max(1, int(window) // 2) if hop is None else operator.index(hop)
    if window > 1:
        recordings.check_rate(reading.rate or recordings.rate_hz, "--rate" if reading.rate else "the rest")
    examples = cut(recordings, window, hop)
    task = task or choose_task(examples, model)
    learners = candidates(task, model, options)
    if unlabelled not in UNLABELLED[: None if task == "classify" else 1]:
        raise InputError(f"--unlabelled is {' or '.join(UNLABELLED[1:])}, and only for --task classify.")
    if task == "anomaly":
        answers, normal = targets.normality(examples, normal)
    elif task != "cluster":
        answers = tasks.usable(recordings.source, task, targets.SUPERVISED[task](examples, ()))
    for note in examples.notes:
        log.warning(note)

    contract = choose_contract(examples, hop)
    counts = counts_of(contract)
    names = None if model == "cnn" else list(dict.fromkeys(listed(features)))
    if names is None and (window < 4 or pca or features != DEFAULT_FEATURES):
        raise InputError("A cnn reads raw windows: it needs a --window of 4 or more, and takes no --features or --pca.")
    check_features(listed(features), bands)
    chosen = None if names is None else front(contract, counts, groups_of(contract, names), bands)
    row = chosen.value if chosen else raw_samples(contract, counts)
    log.info("Computing %d features for each of %s examples", row.node.size, f"{len(examples):,}")
    matrix = examples.run(contract, Graph(counts.node, {"x": row.node}).run)["x"]
    row.known[row.node] = matrix.reshape(-1, *row.node.shape)
    computed = Features(examples, row)
    states = tuple(len(channel.states) for channel in contract.channels if channel.states)
    recipes = [
        Recipe(task, learner, pca and float(pca), scaled, unlabelled, seed, states)
        for learner in learners
        # Columns in one unit, such as pixels, are often nearer to their like as they are.
        for scaled in (
            (True, False) if scale is None and (learner.kind, window) == ("knn", 1) else [scale is not False]
        )
    ]
    try:
        if task == "cluster":
            outcome = tasks.clustered(computed, recipes[0])
        elif task == "anomaly":
            outcome = tasks.detector(computed, answers, recipes[0], false_alarms)
        else:
            outcome = tasks.supervised(computed, answers, recipes)
    except GraphError as error:
        raise InputError(f"This model does not fit an integer graph: {error}. Choose a smaller one.") from None
    if (agreement := outcome.fitted.agreement or 1) < AGREEMENT:
        log.warning(
            "The integer model follows its float self on %.1f%% of examples; all scores are its own.", 100 * agreement
        )

    columns = list(recordings.answers.columns)
    facts = outcome.facts | {
        "kind": outcome.recipe.learner.kind,
        "features": names if window > 1 and names else [],
        "pca": recipes[0].pca,
        "seed": seed,
        "examples": len(examples),
        "label_columns": None if y is not None or all(folded(name) in LABELS for name in columns) else columns,
        "float_agreement": outcome.fitted.agreement,
    }
    if task == "anomaly":
        facts["normal"] = "normal" if normal is None else str(normal)
    trained = assemble(contract, task, outcome.labels, outcome.fitted.scores, facts)
    if chosen:
        trained = without_unread(trained, counts, chosen, bands)
    if task == "cluster":
        return replace(trained, facts=facts | {"validation": metrics.clustering(trained, examples)})
    return trained
