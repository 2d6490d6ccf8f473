"""From what the user asks for to a recipe, or to a search for one."""

import logging
import math
import operator
import time
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.data import Examples, Reading, Recordings, Source, cut, read_recordings
from edge_ml.data.clips import in_mono, placed, with_copies
from edge_ml.data.loading import with_coded_answers
from edge_ml.data.options import LABELS
from edge_ml.data.readers.paths import paths_in
from edge_ml.data.takes import padded
from edge_ml.errors import InputError
from edge_ml.features.catalogue import DEFAULT_FEATURES, KERNELS, VALUE
from edge_ml.features.groups import groups_of, terms_of
from edge_ml.model import Contract, Model, Task
from edge_ml.model.metadata import Facts, Validation
from edge_ml.model.names import folded, listed
from edge_ml.training import metrics, targets
from edge_ml.training.adaptive import with_cost_of_learning
from edge_ml.training.adaptive.counts import with_room
from edge_ml.training.budget import Budget
from edge_ml.training.events.clips import EVENT_FEATURES, Takes, shifted_clips
from edge_ml.training.events.tuning import with_events, with_trigger
from edge_ml.training.fitting import repeatable
from edge_ml.training.learners.kinds import KINDS, learner_for
from edge_ml.training.measuring import first_to_fit, keeping_up, warn_of_pace
from edge_ml.training.pipeline import choose_contract
from edge_ml.training.recipe import Recipe, usual_hop
from edge_ml.training.request import Request
from edge_ml.training.search import best_model
from edge_ml.training.search.candidates import BASIC, LASTING_SOUND, LEVELS
from edge_ml.training.search.sample import Sample, windows_near
from edge_ml.training.sound import are_clips, for_sound, is_sound, names_a_front_end
from edge_ml.training.unfound import quoted, with_no_recall, with_unfound
from edge_ml.training.usual_window import Framing, usual_framing

log = logging.getLogger(__name__)


def window_of_array(data: Source) -> int | None:
    """An array of examples × window × channels brings its own window."""
    if paths_in(data):
        return None
    shape = np.shape(data)  # type: ignore[arg-type]
    return shape[1] if len(shape) == 3 else None


def choose_task(request: Request, examples: Examples) -> Task:
    """The one that is asked for; else the one that the options imply; else the one that the answers look like."""
    if request.task:
        return Task(request.task)
    if request.normal is not None:
        return Task.ANOMALY
    possible = [task for task, kinds in KINDS.items() if request.model in kinds] or list(Task)
    if Task.CLASSIFY not in possible:
        return possible[0]
    guess = targets.guess_task(examples)
    if guess is not Task.CLASSIFY and guess in possible:
        log.info("The answers look like those of --task %s.", guess)
        return guess
    return Task.CLASSIFY


def feature_terms(request: Request, task: Task, contract: Contract) -> tuple[str, ...] | None:
    """None for a model that reads raw samples."""
    if request.model == "cnn" and not request.features and not request.sound:
        return None
    usual = EVENT_FEATURES if request.events else DEFAULT_FEATURES
    if request.sound:
        usual = "mfcc" if task.traits.supervised else LASTING_SOUND
    terms = tuple(listed(usual if request.features is None else request.features))
    groups = groups_of(contract, terms)  # reports a mistake in them before the training starts
    is_searched = request.automatic and request.features is None
    if request.keep and not is_searched and not any(group.feature is KERNELS for group in groups):
        raise InputError("--keep is the number of kernel features, so it needs --features kernels and a window.")
    if contract.window > 1:
        return terms
    return tuple(terms_of(contract, groups)) or (VALUE.name,)


def recipe_for(request: Request, task: Task, contract: Contract, hop: int) -> Recipe:
    return Recipe(
        task=task,
        learner=learner_for(task, request.model, request.learner_options),
        window=contract.window,
        hop=hop,
        features=feature_terms(request, task, contract),
        bands=request.bands,
        keep=request.keep,
        pca=None if request.pca is None else float(request.pca),
        scale=request.scale,
        balance=request.balance,
        unlabelled=request.unlabelled,
        false_rejections=request.rejections,
        false_alarms=request.false_alarms,
        normal=request.normal,
        seed=operator.index(request.seed),
        states=tuple(len(channel.states) for channel in contract.channels if channel.states),
        max_examples=request.max_examples,
        adaptive=request.adaptive,
        slots=request.slots and operator.index(request.slots),
    )


def fallbacks(request: Request, recipe: Recipe, windows: list[int]) -> list[Recipe]:
    """The recipe and ever cheaper ones, which `--model auto` tries in turn where it has no scores to choose by."""
    feature_sets = [recipe.features]
    if request.features is None and recipe.window > 1:
        feature_sets += [tuple(terms.split(",")) for terms in (BASIC, LEVELS)]
    return [
        replace(recipe, window=window, hop=request.hop or usual_hop(window), features=terms)
        for window in windows
        if window <= windows[0]
        for terms in feature_sets
    ]


def choose_model(
    request: Request, examples: Examples, contract: Contract, recipe: Recipe, deadline: float, budget: Budget
) -> Model:
    """`--model auto`. `deadline` is when the time limit ends, by `time.monotonic`."""
    recordings = examples.recordings
    windows = windows_near(examples, contract, budget) if request.window is None else [recipe.window]
    if recipe.task.traits.supervised:
        sample = Sample.of(recordings, contract, recipe, windows, request)
        if sample.splits:
            return best_model(sample, budget, deadline)
        log.info("There are too few examples to choose among models.")
    return first_to_fit(recordings, contract, fallbacks(request, recipe, windows), budget, named=False)


def scores_on(model: Model, testing: Recordings) -> Facts:
    """The fact `testing`. A test folder that cannot be scored costs a warning, and not the model."""
    contract = model.contract
    try:
        if contract.window > 1:
            testing.check_rate(contract.rate_hz, "the model's rate")
        examples = cut(padded(testing, contract.window) if model.events else testing, contract.window, contract.hop)
        if model.task is Task.CLUSTER:
            return {"testing": cast(Validation, metrics.clustering(model, examples))}
        truth = metrics.truth_of(model, examples, None)
        if not truth.given.any():
            raise InputError("It has no labels.")
        report = metrics.scored(model, truth, examples.run(contract, model.graph.run))
    except InputError as error:
        log.warning("The test folder is not scored. %s", error)
        return {}
    for label in truth.labels[len(model.labels) :]:
        log.warning('The test folder has the label "%s", which the training data lacks.', label)
    if missed := with_no_recall(model, report):
        log.warning("In the test folder the model never finds %s.", quoted(missed))
    return {"testing": cast(Validation, report | {"kept_apart": "test folder"})}


def reading_facts(recordings: Recordings, reading: Reading) -> Facts:
    """What a model remembers of how its recordings were read, so that later commands read theirs alike."""
    columns = list(recordings.answers.columns)
    found_unasked = all(folded(name) in LABELS for name in columns)
    facts = Facts(label_columns=None if found_unasked else columns, missing_codes=reading.missing_codes)
    if reading.label_pattern:
        facts["label_pattern"] = reading.label_pattern
    return facts


def check_one_rate(recordings: Recordings, reading: Reading) -> None:
    recordings.check_rate(reading.rate or recordings.rate_hz, "--rate" if reading.rate else "the rest")


@repeatable()
def train(data: Source, y: ArrayLike | None, request: Request, reading: Reading, budget: Budget) -> Model:
    """See `edge_ml.train`."""
    deadline = time.monotonic() + (request.time_limit or math.inf)
    recordings = with_coded_answers(read_recordings(data, y, reading))
    testing = None
    if (held_out := recordings.held_out).any():
        testing = recordings.only(held_out)
        recordings = recordings.only(~held_out)
        log.warning("The test folder's %s rows are kept out of training.", f"{held_out.sum():,}")
    if not reading.channels and (not request.features or names_a_front_end(request)):
        recordings = in_mono(recordings)
    clips = False
    if is_sound(recordings, request):
        check_one_rate(recordings, reading)
        request = for_sound(replace(request, window=request.window or window_of_array(data)), recordings)
        if clips := are_clips(recordings, request):
            recordings = with_copies(recordings, request.window or 0, request.seed)
    takes = None
    if request.events:
        check_one_rate(recordings, reading)
        takes = Takes.of(recordings, request.background)
        window, hop = takes.framing(request.window, request.hop)
        request = replace(request, task=Task.CLASSIFY, window=window, hop=hop)
        recordings = shifted_clips(takes, window, request.seed)
    if request.window is None:
        request = replace(request, window=window_of_array(data))
    framing = usual_framing(recordings) if request.window is None else Framing.of(operator.index(request.window))
    window = framing.window
    hop = framing.hop if request.hop is None else operator.index(request.hop)
    if window > 1:
        check_one_rate(recordings, reading)
    examples = cut(recordings, window, hop)
    task = choose_task(request, examples)
    request.check_against(task, window)
    if not framing.searched:
        request = replace(request, window=window, hop=hop)
    columns = list(recordings.answers.columns)
    if request.normal is not None and not columns:
        log.warning(
            "%s has no labels for --normal to choose among, so all of it is taken for normal.", recordings.source
        )

    contract = choose_contract(recordings, window)
    if request.adaptive:
        contract = with_room(contract, recordings.values)
        budget = with_cost_of_learning(budget, request.slots)
    recipe = recipe_for(request, task, contract, examples.hop)
    if takes:
        budget = with_trigger(budget, contract, takes)
    if request.automatic:
        model = keeping_up(partial(choose_model, request, examples, contract, recipe, deadline), budget)
    else:
        model = first_to_fit(recordings, contract, [recipe], budget, named=True)
    warn_of_pace(model, budget)
    if takes:
        model = with_events(model, takes, request.seed)
    facts = model.facts | reading_facts(recordings, reading)
    if clips:
        facts["clips"] = True
    if y is not None:
        facts["label_columns"] = None
    if testing:
        testing = in_mono(testing) if len(contract.channels) == 1 else testing
        facts |= scores_on(model, placed(testing, window) if clips else testing)
    return with_unfound(replace(model, facts=facts), recordings)
