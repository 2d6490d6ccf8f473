"""From recordings to a validated model."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.data import Examples, Reading, Recordings, Source, cut, read_recordings
from edge_ml.data.folds import Folds, make_folds
from edge_ml.data.table import LABELS
from edge_ml.errors import InputError
from edge_ml.features import DEFAULT_BANDS, DEFAULT_FEATURES, window_features
from edge_ml.ir import Graph, Ints, evaluate
from edge_ml.lowering import Value
from edge_ml.lowering.counts import blurred, counts_of, fit_contract
from edge_ml.lowering.decision import classify
from edge_ml.model import Contract, Label, Model
from edge_ml.model.contract import folded
from edge_ml.training.fitting import fit
from edge_ml.training.kinds import KINDS
from edge_ml.training.metrics import check_classes, classification

log = logging.getLogger(__name__)


def usual_window(recordings: Recordings) -> int:
    """About two seconds, within a typical recording; one row where samples come slower than 5 Hz or have no time."""
    if (recordings.rate_hz or 0) < 5:
        return 1
    lengths = np.diff(recordings.stretches)
    typical = np.median(np.repeat(lengths, lengths))
    return int(2 ** min(round(np.log2(2 * (recordings.rate_hz or 0))), np.floor(np.log2(typical)), 10))


def choose_contract(examples: Examples, hop: int) -> Contract:
    """Counts get 16 bits, or 32 where single rows span so many decades that 16 would blur them."""
    data = examples.recordings
    settings = data.channels, data.units, data.values, examples.window, hop, data.stated_rate or data.rate_hz
    narrow = fit_contract(*settings)
    return (
        fit_contract(*settings, bits=32) if narrow.window == 1 and blurred(narrow, data.values).max() > 0.1 else narrow
    )


def labelled(examples: Examples) -> tuple[Examples, Ints, tuple[Label, ...]]:
    """The examples that have a label, their classes, and the labels that occur."""
    codes, labels = examples.labels()
    source, kept = examples.recordings.source, codes >= 0
    present, y = np.unique(codes[kept], return_inverse=True)
    check_classes(source, len(present))
    if len(present) < 2:
        found = f'only the class "{labels[present[0]]}"' if len(present) else "no labelled example"
        raise InputError(f"{source} has {found}. A classifier needs examples of two classes or more.")
    notes = [f"Left out {(~kept).sum():,} examples with no label."] * (not kept.all())
    notes += [f'Left out "{label}": it fills no window.' for at, label in enumerate(labels) if at not in present]
    return replace(examples[kept], notes=examples.notes + notes), y, tuple(labels[at] for at in present)


def validate(
    features: Value, y: Ints, labels: Sequence[Label], folds: Folds, kind: str, pca: float | None, seed: int
) -> dict[str, Any]:
    """Scores each example by an integer model that never saw it, nor its group."""
    matrix, predicted = features.known[features.node], np.full(len(y), -1)
    for train, held in folds.pairs:
        scores = fit(replace(features, known={features.node: matrix[train]}), y[train], KINDS[kind], pca, seed).scores
        predicted[held] = evaluate([scores.node], {features.node: matrix[held]})[0][:, 0].argmax(axis=1)
    scored = predicted >= 0
    return classification(y[scored], predicted[scored], labels) | {
        "kept_apart": folds.apart,
        "folds": len(folds.pairs),
        "split_by_time": [labels[at] for at in folds.by_time],
        "too_short": [label for at, label in enumerate(labels) if at not in y[scored]],
    }


def train(
    data: Source,
    y: ArrayLike | None = None,
    *,
    model: str = "auto",
    window: int | None = None,
    hop: int | None = None,
    features: Sequence[str] = DEFAULT_FEATURES,
    bands: int = DEFAULT_BANDS,
    pca: float | None = None,
    seed: int = 0,
    **reading: Any,
) -> Model:
    """Validate a model by cross-validation, then fit it on all the data. Its `facts` hold the validation scores.

    `data` is one or more CSV files, a DataFrame like such a file, or an array of examples × channels or
    examples × window × channels with its labels in `y`. The options are those of `edge-ml train`.
    """
    if model != "auto" and model not in KINDS:
        raise InputError(f'There is no model kind "{model}". Choose from auto, {", ".join(KINDS)}.')
    if not 0 <= seed < 2**32:
        raise InputError(f"A seed is 0 to {2**32 - 1}, not {seed}.")
    recordings = read_recordings(data, y, Reading(**reading))
    if window is None:
        window = data.shape[1] if isinstance(data, np.ndarray) and data.ndim == 3 else usual_window(recordings)
    hop = max(1, window // 2) if hop is None else hop
    if window > 1:
        recordings.check_rate(
            recordings.stated_rate or recordings.rate_hz, "--rate" if reading.get("rate") else "the rest"
        )
    examples, classes, labels = labelled(cut(recordings, window, hop))
    contract = choose_contract(examples, hop)
    counts = counts_of(contract)
    front = window_features(counts, features, bands)
    log.info("Computing %d features for each of %s examples", front.width, f"{len(examples):,}")
    front.known[front.node] = examples.run(contract, Graph(counts.node, {"x": front.node}).run)["x"][:, None]

    folds, validations = make_folds(examples, classes, seed), {}
    for kind in KINDS if model == "auto" else [model]:
        log.info("Validating %s", kind)
        validations[kind] = validate(front, classes, labels, folds, kind, pca, seed)
    kind = max(validations, key=lambda kind: validations[kind]["macro_f1"] or 0)
    log.info("Fitting %s on all examples", kind)
    fitted = fit(front, classes, KINDS[kind], pca, seed)
    column = recordings.label_column
    facts = {
        "kind": kind,
        "features": list(dict.fromkeys(features)) if window > 1 else [],
        "pca": pca,
        "seed": seed,
        "examples": len(examples),
        "label_column": column if column and folded(column) not in LABELS else None,
        "float_agreement": fitted.agreement,
        "tried": {kind: validation["macro_f1"] for kind, validation in validations.items()},
        "validation": validations[kind],
    }
    for note in examples.notes:
        log.warning(note)
    return Model(contract, Graph(counts.node, classify(fitted.scores)), labels, facts)
