"""`--events` puts a decision after an imported classifier, and tunes it as `edge-ml tune` does."""

import logging
from dataclasses import replace

import numpy as np

from edge_ml.data import Reading, Source
from edge_ml.errors import InputError
from edge_ml.ir import build
from edge_ml.ir.ops.reductions import Greatest
from edge_ml.model import Model
from edge_ml.model.names import identity, listed
from edge_ml.networks.importing.options import ImportOptions
from edge_ml.scoring.metrics import examples_with_any_labels
from edge_ml.scoring.tuning import tuned_events
from edge_ml.stages.decisions.events.takes import NAMES_OF_REST, NOTHING
from edge_ml.stages.decisions.events.tuning import usual_rule

log = logging.getLogger(__name__)

NAMES_OF_BACKGROUND = NAMES_OF_REST | {NOTHING, "background_noise", "negative", "other", "unknown"}


def background_of(model: Model, options: ImportOptions) -> list[int]:
    """Returns the indices of the labels that give no event: the user's, or else those whose names say so."""
    names = list(map(identity, model.labels))
    labels = ", ".join(map(str, model.labels))
    if options.background is not None:
        given = [identity(label) for label in listed(str(options.background))]
        if not given or not set(given) < set(names):
            raise InputError(f'--background is "{options.background}", and must name some of the labels {labels}.')
        return [names.index(name) for name in dict.fromkeys(given)]
    found = [at for at, name in enumerate(names) if name.strip("_") in NAMES_OF_BACKGROUND]
    if model.labels == (0, 1):
        found = [0]
    if not 0 < len(found) < len(names):
        raise InputError(f"--events needs --background: which of the labels {labels} mean that nothing happens?")
    named = ", ".join(repr(model.labels[at]) for at in found)
    log.warning("The background is taken to be %s. If not, pass --background.", named)
    return found


def with_one_background(model: Model, background: list[int]) -> Model:
    """Merges these labels into the first of them, which gets the best of their scores."""
    first, *others = background
    if not others:
        return model
    kept = [at for at in range(len(model.labels)) if at not in others]
    outputs = dict(model.graph.outputs)
    best = Greatest(1)(build.take(outputs["scores"], background, axis=1)).named("background")
    beside = build.concat([outputs["scores"], best], axis=1)
    outputs["scores"] = build.take(beside, np.where(np.equal(kept, first), len(model.labels), kept), axis=1)
    places = [kept.index(at if at in kept else first) for at in range(len(model.labels))]
    outputs["prediction"] = build.lookup(places, outputs["prediction"])
    labels, scale = tuple(model.labels[at] for at in kept), tuple(model.scale[at] for at in kept)
    return replace(model, labels=labels, scale=scale, graph=model.graph.giving(outputs))


def with_events(model: Model, data: Source | None, options: ImportOptions, reading: Reading) -> Model:
    """Gives the model the usual rule, unless it has one, and then tunes that on any data."""
    if not model.events:
        background = background_of(model, options)
        label = model.labels[background[0]]
        model = with_one_background(model, background)
        model = replace(model, events=usual_rule(model, label, trigger=()))
    if data is None:
        if options.false_per_hour is not None:
            raise InputError("--false-per-hour needs DATA: recordings of the background, and if possible of events.")
        log.warning("With no DATA, the rule for events is not tuned. `edge-ml tune` can do that later.")
        return model
    tuning = tuned_events(model, examples_with_any_labels(model, data, None, None, reading), options.false_per_hour)
    for note in tuning.notes:
        log.warning("%s", note)
    return tuning.model
