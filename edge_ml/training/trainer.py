"""Turns what the user asks for into a chain of parts, and trains that or searches for a better one."""

import importlib.util
import logging
import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.data import Reading, Recordings, Source, cut, read_recordings
from edge_ml.data.clips import in_mono
from edge_ml.data.facts import reading_facts
from edge_ml.data.loading import with_coded_answers
from edge_ml.data.readers.paths import paths_in
from edge_ml.data.takes import takes_of
from edge_ml.data.windows import filling_windows
from edge_ml.errors import InputError
from edge_ml.ir.overlap import sharing
from edge_ml.model import Model, Task
from edge_ml.model.contract import check_window
from edge_ml.model.cost import Cost
from edge_ml.model.metadata import Facts, Validation
from edge_ml.model.names import listed
from edge_ml.scoring import metrics
from edge_ml.scoring.events import event_scores, performance_of
from edge_ml.scoring.operating_points import rate_notes
from edge_ml.scoring.unfound import quoted, with_no_recall, with_unfound
from edge_ml.stages.catalogue import Catalogue, with_features
from edge_ml.stages.chain import Chain, Plan
from edge_ml.stages.fitting import repeatable
from edge_ml.stages.heads.learners.kinds import kind_for
from edge_ml.stages.options import AUTO, ModelOptions
from edge_ml.training.budget import Budget
from edge_ml.training.detectors import views_to_try
from edge_ml.training.measuring import SEARCHED_SHARE, first_to_fit, keeping_up, measured, warn_of_pace
from edge_ml.training.networks import FILTERS, sizes_to_try
from edge_ml.training.pipeline import TrainingSet, build, choose_contract
from edge_ml.training.search import best_model
from edge_ml.training.search.by_events import best_at_events
from edge_ml.training.search.candidates import BASIC, LEVELS
from edge_ml.training.search.pool import ExamplePool, windows_near
from edge_ml.training.usual_window import Framing, at_usual_rate, usual_features, usual_framing, usual_hop

log = logging.getLogger(__name__)

TAKES_FOR_A_NETWORK = 400
"""With fewer takes, a network is tried only for sound."""


def window_of_array(data: Source) -> int | None:
    """An array of examples × window × channels brings its own window."""
    if paths_in(data):
        return None
    shape = np.shape(data)  # type: ignore[arg-type]
    return shape[1] if len(shape) == 3 else None


def in_one_order(data: Source) -> Source:
    """Sorts files and folders, so that the order in which they are named does not change the model."""
    return sorted(paths, key=lambda path: path.absolute()) if (paths := paths_in(data)) else data


def prepare(catalogue: Catalogue, plan: Plan) -> tuple[Plan, Chain, TrainingSet]:
    """Lets the chosen parts fill in the plan. A window or a hop that it still lacks is open to the search."""
    task = Task(str(plan.task))
    parts = catalogue.chosen(plan)
    for part in parts.values():
        plan = part.planned(plan)
    recordings = plan.recordings
    window = plan.array_window or plan.usual_window if plan.window is None else plan.window
    framing = usual_framing(recordings) if window is None else Framing(window, usual_hop(window, plan.stride))
    window, hop = framing.window, framing.hop if plan.hop is None else plan.hop
    check_window(window, hop, len(recordings.channels))
    if not framing.searched or plan.augmentation:  # its windows are made once, at one length
        plan = replace(plan, window=window, hop=hop)
    catalogue.check_needs(list(parts.values()), plan)
    if window > 1:
        rate = plan.reading.rate
        recordings.check_rate(rate or recordings.rate_hz, "--rate" if rate else "the rest")

    data = TrainingSet(
        recordings, plan.augmentation.of(recordings, window, plan.seed) if plan.augmentation else recordings
    )
    contract = replace(choose_contract(data, window), hop=hop)
    for part in parts.values():
        contract = part.widened(contract, data.augmented)
    features = listed(
        next(terms for terms in (plan.features, plan.usual_features, usual_features(recordings)) if terms is not None)
    )
    kind = kind_for(task, plan.model)
    chain = Chain(contract=contract, task=task, kind=kind, features=features, seed=plan.seed, mixes=plan.mixes, **parts)
    return plan, chain, data


def fallbacks(plan: Plan, chain: Chain, windows: list[int]) -> list[Chain]:
    """Returns the chain and ever cheaper ones, which `--model auto` tries in turn where it has no scores to go by."""
    chains = [chain.with_options(keep=None) if plan.features is None else chain]
    if plan.features is None and chain.contract.window > 1:
        chains += [with_features(chains[0], listed(terms)) for terms in (BASIC, LEVELS)]
    return [
        each.framed(window, plan.hop or usual_hop(window))
        for window in windows
        if window <= windows[0]
        for each in [*views_to_try(plan, chain, window), *chains]
    ]


def choose_model(
    plan: Plan, chain: Chain, data: TrainingSet, deadline: float, rivals: list[tuple[Model, Cost]], budget: Budget
) -> Model:
    """Does the work of `--model auto`. `deadline` is when the time limit ends, by `time.monotonic`."""
    windows = [plan.window] if plan.window else windows_near(data.augmented, chain.contract, budget)
    if chain.task.traits.supervised:
        pool = ExamplePool.of(data, chain, windows, plan)
        if pool.splits:
            return best_model(pool, budget, deadline, rivals)
        log.info("There are too few examples to choose among models.")
    return first_to_fit(data, fallbacks(plan, chain, windows), budget, named=False)


def network_for_events(catalogue: Catalogue, plan: Plan, budget: Budget) -> list[tuple[Model, Cost]]:
    """Trains the causal network that `--model auto` tries for events, unless the options or the budget rule it out."""
    is_sound = catalogue.chosen(plan)["front_end"].planned(plan).is_sound
    if not is_sound and len(takes_of(plan.recordings)) < TAKES_FOR_A_NETWORK:
        return []
    say = log.warning if is_sound and plan.features is None else log.info
    if not importlib.util.find_spec("jax"):
        say('A network is not tried, though in noise it finds far more. Install it with: pip install "edge-ml[cnn]"')
        return []
    try:
        _, chain, data = prepare(catalogue, replace(plan, model="causal"))
    except InputError as error:
        say("A network is not tried, though in noise it finds far more. %s", error)
        return []
    for each in sizes_to_try(data, chain, budget):
        model, cost = measured(build(data, each), data, budget)
        if budget.allows(cost):
            return [(with_unfound(model, data.augmented), cost)]
    say("No network fits the budget, though in noise one finds far more.")
    return []


def trained(catalogue: Catalogue, plan: Plan, deadline: float, budget: Budget) -> Model:
    """Returns the model that is named, or the best one. For events in sound that is a network, if one fits."""
    plan = replace(plan, task=catalogue.task_for(plan), others=frozenset(catalogue.given))
    if any(part.needs.stream for part in catalogue.chosen(plan).values()):
        budget = budget.on_a_stream()
    tries_network = plan.model == AUTO and "events" in plan.others
    rivals = network_for_events(catalogue, plan, budget.within_share(SEARCHED_SHARE)) if tries_network else []
    if rivals and rivals[0][0].facts["features"]:
        model = best_at_events(rivals, 1, budget.chip)
    else:
        plan, chain, data = prepare(catalogue, plan)
        if plan.model == AUTO:
            model = keeping_up(partial(choose_model, plan, chain, data, deadline, rivals), budget)
        else:
            chains = sizes_to_try(data, chain, budget) or [chain.with_options(filters=FILTERS[-1])]
            model = first_to_fit(data, chains, budget, named=True)
        model = with_unfound(model, data.augmented)
    warn_of_pace(model, budget)
    return model


def scores_on(model: Model, testing: Recordings) -> Facts:
    """Returns the fact `testing`. A test folder that cannot be scored costs a warning, and not the model."""
    contract = model.contract
    try:
        if contract.window > 1:
            testing.check_rate(contract.rate_hz, "the model's rate")
        testing = in_mono(testing) if len(contract.channels) == 1 else testing
        examples = cut(filling_windows(model, testing), contract.window, contract.hop)
        if model.task is Task.CLUSTER:
            return {"testing": cast(Validation, metrics.clustering(model, examples))}
        truth = metrics.truth_of(model, examples, None)
        if not truth.given.any():
            raise InputError("It has no labels.")
        outputs = examples.run(contract, sharing(model.graph))
        report = metrics.scored(model, truth, outputs)
        if model.events:
            report["events"] = event_scores(model, performance_of(model, examples, outputs))
    except InputError as error:
        log.warning("The test folder is not scored. %s", error)
        return {}
    for label in truth.labels[len(model.labels) :]:
        log.warning('The test folder has the label "%s", which the training data lacks.', label)
    if missed := with_no_recall(model, report):
        log.warning("In the test folder the model never finds %s.", quoted(missed))
    return {"testing": cast(Validation, report | {"kept_apart": "test folder"})}


def without_test_folder(recordings: Recordings) -> tuple[Recordings, Recordings | None]:
    """Returns the recordings to train on, and those of a test folder if there is one."""
    if not (held_out := recordings.held_out).any():
        return recordings, None
    log.warning("The test folder's %s rows are kept out of training.", f"{held_out.sum():,}")
    return recordings.only(~held_out), recordings.only(held_out)


@repeatable()
def train(source: Source, y: ArrayLike | None, keywords: Mapping[str, Any], reading: Reading, budget: Budget) -> Model:
    """Does the work of `edge_ml.train`, whose keywords it takes."""
    asked, catalogue = ModelOptions.of(keywords), Catalogue(keywords)
    deadline = time.monotonic() + (asked.time_limit or math.inf)
    recordings = with_coded_answers(read_recordings(in_one_order(source), y, reading))
    recordings, testing = without_test_folder(at_usual_rate(recordings, asked.window))
    plan = Plan(**vars(asked), recordings=recordings, reading=reading, array_window=window_of_array(source))
    model = trained(catalogue, plan, deadline, budget)
    if "events" in model.facts:
        for note in rate_notes(model.facts["events"], keywords.get("false_per_hour")):
            log.warning(note)
    facts = model.facts | reading_facts(recordings, reading)
    if y is not None:
        facts["label_columns"] = None
    if testing:
        facts |= scores_on(model, testing)
    return replace(model, facts=facts)
