"""From what the user asks for to a recipe, or to a search for one."""

import logging
import operator
import time
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.data import Examples, Reading, Recordings, Source, cut, read_recordings
from edge_ml.data.options import LABELS
from edge_ml.data.readers.paths import paths_in
from edge_ml.errors import InputError
from edge_ml.features.catalogue import DEFAULT_BANDS, DEFAULT_FEATURES
from edge_ml.features.groups import groups_of, terms_of
from edge_ml.model import Model
from edge_ml.model.contract import MIN_WINDOWED_HZ
from edge_ml.model.names import Names, folded, listed
from edge_ml.model.normal import Normal
from edge_ml.training import targets
from edge_ml.training.budget import Budget
from edge_ml.training.fitting import UNLABELLED, Recipe
from edge_ml.training.learners.kinds import KINDS, USUAL, check_options, learner_for
from edge_ml.training.measuring import first_to_fit
from edge_ml.training.pipeline import choose_contract
from edge_ml.training.search import best_model
from edge_ml.training.search.exploring import Search
from edge_ml.training.search.plan import CHEAPER_FEATURES
from edge_ml.training.search.sample import Sample, windows_near

log = logging.getLogger(__name__)


def usual_window(recordings: Recordings) -> int:
    """About two seconds, within a typical recording; a whole gesture; else one row."""
    lengths = np.diff(recordings.stretches)
    typical = np.median(np.repeat(lengths, lengths))
    whole = lengths[lengths >= typical / 2]
    alike = len(whole) >= max(4 if np.ptp(whole) <= typical / 10 else 8, 0.8 * len(lengths))
    if not recordings.rate_hz and alike and 8 <= typical <= 1024:
        log.info(
            "The recordings are short and of like length, so a window spans one: %d rows. "
            "For single rows, give --window 1.",
            whole.min(),
        )
        return int(whole.min())
    if (rate := recordings.rate_hz or 0) < MIN_WINDOWED_HZ:
        why = f"rows come at {rate:g} Hz" if rate else "the rows have no rate"
        log.info("Each row is one example, as %s. For signals, give --window.", why)
        return 1
    return int(2 ** min(round(np.log2(2 * rate)), np.floor(np.log2(typical)), 10))


def choose_task(examples: Examples, kind: str) -> str:
    able = [task for task, kinds in KINDS.items() if kind in kinds]
    if able and "classify" not in able:
        return able[0]
    guess = targets.guess_task(examples)
    if guess != "classify" and guess in (able or KINDS):
        log.info("The answers look like those of --task %s.", guess)
        return guess
    return "classify"


def plainer(recipe: Recipe, windows: list[int], hop: int | None, choose_features: bool) -> list[Recipe]:
    """What `--model auto` tries in turn where it has no scores to choose by."""
    sets = [recipe.features, *CHEAPER_FEATURES * (choose_features and recipe.window > 1)]
    return [
        replace(recipe, window=window, hop=hop or max(1, window // 2), features=terms)
        for window in windows
        if window <= windows[0]
        for terms in sets
    ]


def train(
    data: Source,
    y: ArrayLike | None = None,
    *,
    model: str = "auto",
    task: str | None = None,
    window: int | None = None,
    hop: int | None = None,
    features: Names = None,
    bands: int = DEFAULT_BANDS,
    pca: float | None = None,
    scale: bool | None = None,
    balance: bool = False,
    unlabelled: str = "ignore",
    unknown: bool = False,
    false_rejections: float | None = None,
    false_alarms: float = 0.01,
    normal: Normal = None,
    budget: Budget | None = None,
    time_limit: float = 60,
    max_examples: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Model:
    """See `edge_ml.train`."""
    started, budget = time.monotonic(), budget or Budget()
    if not 0 <= (seed := operator.index(seed)) < 2**32:
        raise InputError(f"A seed is 0 to {2**32 - 1}, not {seed}.")
    rejections = 0.02 if unknown and false_rejections is None else false_rejections
    for option, share in {"--false-alarms": false_alarms, "--false-rejections": rejections}.items():
        if share is not None and not 0 < share < 1:
            raise InputError(f"{option} is a share between 0 and 1, such as 0.01, not {share}.")
    if not (bands >= 1 and time_limit > 0 and (max_examples is None or max_examples > 0)):
        raise InputError("--bands, --time-limit and --max-examples are above 0.")
    reading = Reading(**{field.name: options.pop(field.name) for field in fields(Reading) if field.name in options})
    recordings = read_recordings(data, y, reading)
    if window is None and not paths_in(data) and len(shape := np.shape(data)) == 3:  # type: ignore[arg-type]
        window = shape[1]
    length = usual_window(recordings) if window is None else operator.index(window)
    if length > 1:
        recordings.check_rate(reading.rate or recordings.rate_hz, "--rate" if reading.rate else "the rest")
    examples = cut(recordings, length, max(1, length // 2) if hop is None else operator.index(hop))
    task = task or (choose_task(examples, model) if normal is None else "anomaly")
    check_options(task, model, options)
    if normal is not None and task != "anomaly":
        raise InputError("--normal is only for --task anomaly.")
    if normal is not None and not recordings.answers.shape[1]:
        log.warning(
            "%s has no labels for --normal to choose among, so all of it is taken for normal.", recordings.source
        )
    if unlabelled not in UNLABELLED[: None if task == "classify" else 1]:
        raise InputError(f"--unlabelled is {' or '.join(UNLABELLED[1:])}, and only for --task classify.")
    if (rejections or balance) and task != "classify":
        raise InputError("--unknown and --balance are only for --task classify.")
    if max_examples and task not in targets.SUPERVISED:
        raise InputError(f"--max-examples is not for --task {task}.")
    if model == "cnn" and (length < 4 or pca or features or rejections):
        raise InputError("A cnn reads raw windows of 4 samples or more, and takes no --features, --pca or --unknown.")

    contract = choose_contract(recordings, length)
    learner = learner_for(task, USUAL[task] if model == "auto" else model, options)
    terms = None if model == "cnn" else tuple(listed(DEFAULT_FEATURES if features is None else features))
    if terms is not None:
        groups = groups_of(contract, terms)  # a mistake in them is said before the long part
        terms = terms if length > 1 else tuple(terms_of(contract, groups)) or ("value",)
    states = tuple(len(channel.states) for channel in contract.channels if channel.states)
    recipe = Recipe(
        task,
        learner,
        length,
        examples.hop,
        terms,
        bands,
        pca and float(pca),
        scale,
        balance,
        unlabelled,
        rejections,
        false_alarms,
        normal,
        seed,
        states,
        max_examples,
    )
    windows = windows_near(examples, contract, budget) if window is None and model == "auto" else [length]
    searchable = model == "auto" and task in targets.SUPERVISED
    if searchable and (sample := Sample.of(recordings, contract, recipe, windows, hop, time_limit)).trials:
        trained = best_model(Search(sample, budget, started, time_limit, features is None))
    else:
        if searchable:
            log.info("There are too few examples to choose among models.")
        recipes = plainer(recipe, windows, hop, features is None) if model == "auto" else [recipe]
        trained = first_to_fit(recordings, contract, recipes, budget, named=model != "auto")
    columns = list(recordings.answers.columns)
    named = None if y is not None or all(folded(name) in LABELS for name in columns) else columns
    return replace(trained, facts=trained.facts | {"label_columns": named, "missing_codes": reading.missing_codes})
