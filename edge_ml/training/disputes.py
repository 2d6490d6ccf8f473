"""Finds the takes whose labels held-out models dispute, since those are often wrong."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray

from edge_ml.data import Reading, Recordings, Source
from edge_ml.data.clips import in_silence
from edge_ml.data.labels import encode_runs
from edge_ml.data.takes import TakeRows, unpadded
from edge_ml.features.series import front_end_in
from edge_ml.ir import Floats, Ints
from edge_ml.model import Contract, Label, Model, Task
from edge_ml.model.names import listed
from edge_ml.scoring.metrics import labelled_examples
from edge_ml.stages.augmentation import SOURCE_ROW, Augmentation, Placed
from edge_ml.stages.chain import Chain, Training
from edge_ml.stages.decisions.debouncing import Debouncing
from edge_ml.stages.decisions.events import EVENT_FEATURES
from edge_ml.stages.decisions.events.takes import SHORTEST_TAKE, single_takes
from edge_ml.stages.encoders.features import FeatureEncoder
from edge_ml.stages.fitting import repeatable
from edge_ml.stages.front_ends.samples import RawSamples
from edge_ml.stages.front_ends.sound import WORDS, Sound
from edge_ml.stages.heads.classifier import Classifier
from edge_ml.stages.heads.learners.kinds import USUAL
from edge_ml.stages.options import LearnerOptions
from edge_ml.training.pipeline import TrainingSet, choose_contract, drafted
from edge_ml.training.usual_window import usual_features

log = logging.getLogger(__name__)

WANTED_WINDOWS = 2000
MOST_VALUES = 2**22
"""The takes share about this many windows and values, though each gets a window at least."""
SHIFTS = 5
"""A take that is no longer than the window is placed in it in this many ways."""


class Take(NamedTuple):
    file: str
    recording: str | None
    """This names the take's recording, if its file has several."""
    lines: tuple[int, int]
    """These are its first and last line in a table, or sample in a sound file, counted from 1."""
    seconds: tuple[float, float] | None
    """These are the times of its first and last sample, if the file has times."""
    rows: TakeRows
    values: NDArray[np.float32]
    """The shape is samples × the model's channels."""


class Dispute(NamedTuple):
    take: Take
    label: Label
    preferred: Label
    confidence: float
    """This is the mean confidence in `preferred` over the take's windows, from 0 to 1. Other answers count as 0."""
    typical_of_label: Take
    typical_of_preferred: Take


def take_at(recordings: Recordings, rows: TakeRows) -> Take:
    ends = recordings.origins.at([rows.first, rows.end - 1])
    if recordings.origins.are_sound and recordings.rate_hz:  # its times would run on through added silence
        ends["t"] = (ends["line"] - 1) / recordings.rate_hz
    name = ends.iloc[0].get("recording")
    return Take(
        file=str(ends["file"].iloc[0]),
        recording=str(name) if pd.notna(name) else None,
        lines=tuple(ends["line"].tolist()),
        seconds=tuple(ends["t"].tolist()) if "t" in ends else None,
        rows=rows,
        values=recordings.values[slice(*rows)],
    )


def windows_of(
    takes: dict[TakeRows, Label], is_sound: bool, recordings: Recordings, window: int, _: Generator
) -> Iterator[Placed]:
    """Yields windows from all over each take. A short one is padded with its ends, or with silence."""
    most = max(1, min(WANTED_WINDOWS, MOST_VALUES // (window * len(recordings.channels))) // len(takes))
    for take, label in takes.items():
        values, spare = recordings.values[slice(*take)], take.length - window
        count = min(most, max(SHIFTS, 2 * spare // window))
        for start in np.unique(((np.arange(count) + 0.5) / count * spare).astype(int)):
            places = start + np.arange(window)
            yield Placed(take, in_silence(values, places) if is_sound else values.take(places, 0, mode="clip"), label)


def chain_like(model: Model, recordings: Recordings) -> Chain:
    """Returns the model's own features and learner. The usual ones stand in for a network, which would take minutes."""
    options: dict[str, Any] = dict(model.facts.get("options", {}))
    terms = listed(options.get("features") or model.facts.get("features"))
    if options.get("model") not in FeatureEncoder().learners(Task.CLASSIFY):
        usual = EVENT_FEATURES if model.events else usual_features(recordings)
        is_sound = front_end_in(terms) or recordings.origins.are_sound
        options, terms = {"model": USUAL[Task.CLASSIFY]}, listed(WORDS if is_sound else usual)
    return Chain(
        contract=model.contract,
        task=Task.CLASSIFY,
        kind=options["model"],
        features=terms,
        seed=options.get("seed", 0),
        front_end=Sound() if front_end_in(terms) else RawSamples(),
        encoder=FeatureEncoder.of(options),
        head=Classifier.of(LearnerOptions.of(options).given),
        decision=Debouncing(),
    )


def held_out_support(training: Training, contract: Contract) -> Floats:
    """Returns each window's confidence under the label that its fold gave it. It is NaN if no fold held it out."""
    support = np.full((len(training.examples), len(training.targets.labels)), np.nan)
    for fold in training.folds():
        outputs = training.examples[fold.held].run(contract, fold.model.graph.run)
        support[fold.held] = (outputs["prediction"] == np.arange(support.shape[1])) * outputs["confidence"] / 100
    return support


def typical_takes(features: Floats, labels: Ints, is_disputed: NDArray[np.bool_]) -> dict[int, int]:
    """Returns, for each label, the undisputed take that lies nearest to the median of those."""
    scaled = features / features.std(axis=0).clip(1e-9)
    typical = {}
    for label in np.unique(labels).tolist():
        agreed = (labels == label) & ~is_disputed
        members = np.flatnonzero(agreed if agreed.any() else labels == label)
        distances = np.abs(scaled[members] - np.median(scaled[members], axis=0)).sum(axis=1)
        typical[label] = int(members[distances.argmin()])
    return typical


def labelled_takes(model: Model, recordings: Recordings) -> dict[TakeRows, Label]:
    """Returns the takes that the model could learn from. Single rows with no time are no takes."""
    contract = model.contract
    if model.task is not Task.CLASSIFY or recordings.answers.shape[1] != 1:
        return {}
    if contract.window == 1 and not recordings.rate_hz:
        return {}
    codes, labels = encode_runs(recordings.answers.iloc[:, 0], (), recordings.from_files)
    is_padded = model.events or model.facts.get("clips") or model.facts.get("placed_by_end")
    shortest = SHORTEST_TAKE if is_padded else contract.window
    takes = single_takes(recordings)
    return {take: labels[codes[take.first]] for take in takes if codes[take.first] >= 0 and take.length >= shortest}


@repeatable()
def disputes_in(model: Model, recordings: Recordings) -> list[Dispute] | None:
    """Does the work of `disputed_takes`. It returns None if there is nothing to hold out."""
    recordings = unpadded(recordings)
    takes = labelled_takes(model, recordings)
    if not 1 < len(set(takes.values())) < len(takes):
        return None
    log.info("Checking the labels of %s takes with held-out models", f"{len(takes):,}")
    chain, window = chain_like(model, recordings), model.contract.window
    placement = partial(windows_of, takes, isinstance(chain.front_end, Sound))
    data = TrainingSet(recordings, replace(Augmentation(placement).of(recordings, window, chain.seed), notes=[]))
    contract = replace(choose_contract(data, window), hop=window)
    _, training = drafted(data, replace(chain, contract=contract))

    owners = training.examples.about[SOURCE_ROW].to_numpy()
    support, features, own = (
        pd.DataFrame(rows).groupby(owners).mean().fillna(0).to_numpy()
        for rows in (held_out_support(training, contract), training.row.value.real, training.targets.y)
    )
    labels, preferred, confidence = own[:, 0].astype(np.int64), support.argmax(axis=1), support.max(axis=1)
    margin = confidence - support[np.arange(len(labels)), labels]
    rows, names = list(takes), training.targets.labels
    typical = {
        label: take_at(recordings, rows[at]) for label, at in typical_takes(features, labels, margin > 0).items()
    }
    return [
        Dispute(
            take=take_at(recordings, rows[at]),
            label=names[labels[at]],
            preferred=names[preferred[at]],
            confidence=round(float(confidence[at]), 3),
            typical_of_label=typical[labels[at]],
            typical_of_preferred=typical[preferred[at]],
        )
        for at in np.argsort(-confidence, kind="stable")
        if margin[at] > 0
    ]


def disputed_takes(model: Model, data: Source, **reading: Any) -> list[Dispute]:
    """Returns the takes to which models that never saw them give another label, the most confident dispute first.

    It cross-validates the model's features and learner on `data`, with the folds that `train` uses. The list is empty
    for a model that is no classifier. The keywords are those of `train` for reading the recordings.
    """
    if model.task is not Task.CLASSIFY:
        return []
    return disputes_in(model, labelled_examples(model, data, None, None, Reading(**reading)).recordings) or []
