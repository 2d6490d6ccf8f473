"""From a float ONNX network and typical recordings to an integer model that answers as it does."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples, Reading, Source, cut, read_recordings
from edge_ml.data.reading import Names, listed
from edge_ml.errors import InputError
from edge_ml.interchange.foreign import Foreign
from edge_ml.interchange.onnx_reader import Network
from edge_ml.interchange.runtimes import open_onnx
from edge_ml.lowering.counts import counts_of, fit_contract
from edge_ml.lowering.decision import AGREEMENT, agreement, assemble
from edge_ml.lowering.value import CALIBRATION_VALUES
from edge_ml.model import Label, Model
from edge_ml.training.targets import guess_task

log = logging.getLogger(__name__)

MARGIN = 0.003
"""A wider format is taken if it agrees this much better, since new data will agree a little less."""


def name_outputs(network: Network, examples: Examples, task: str, count: int, given: list[str]) -> tuple[Label, ...]:
    """The user's names, else the file's, else the recordings' labels in sorted order, else numbers."""
    answers = examples.recordings.answers
    if given and len(given) != count:
        raise InputError(f"{network.path} has {count} outputs or classes, but --labels names {len(given)}.")
    if given or len(network.labels) == count:
        return tuple(given) or network.labels
    found = examples.labels()[1] if task == "classify" and answers.shape[1] == 1 else tuple(answers.columns)
    if len(found) != count:
        log.warning("The outputs are numbered from 0. Name them with --labels.")
        return tuple(range(count))
    log.warning("The outputs are taken to be, in this order: %s. If not, pass --labels.", ", ".join(map(repr, found)))
    return found


def from_onnx(
    path: str | os.PathLike[str],
    data: Source,
    *,
    task: str | None = None,
    labels: Names = None,
    window: int | None = None,
    hop: int | None = None,
    layout: str | None = None,
    **reading: Any,
) -> Model:
    """The options are those of `edge-ml import`. The model's `facts` hold its agreement with onnxruntime."""
    network, recordings = Network(path := Path(path)), read_recordings(data, reading=Reading(**reading))
    foreign = Foreign.fitted(path, open_onnx(path, path), len(recordings.channels), window, layout)
    examples = cut(recordings, foreign.window, max(1, foreign.window // 2) if hop is None else hop)
    floats = np.concatenate([foreign.scores(windows) for windows in examples.batches()])
    if task is None:
        open_ended = not network.decision and recordings.answers.shape[1]
        task = (
            guess_task(examples) if open_ended else "classify" if network.decision or floats.shape[1] > 1 else "regress"
        )
    if task not in ("classify", "regress", "multilabel"):
        raise InputError(f"A network's --task is classify, regress or multilabel, not {task}.")
    names = name_outputs(network, examples, task, max(floats.shape[1], 2 * (task == "classify")), listed(labels))
    expected: NDArray[Any] = floats if task == "regress" else floats > (0.5 if network.decision else 0)
    if task == "classify" and floats.shape[1] > 1:
        expected = floats.argmax(axis=1)

    size = foreign.window * len(recordings.channels)
    calibration = np.concatenate(list(examples[:: 1 + len(examples) * size // CALIBRATION_VALUES].batches()))
    where = foreign.arranged(np.arange((foreign.session.shape[0] or 1) * size).reshape(-1, *calibration.shape[1:]))
    rate, tried = recordings.stated_rate or recordings.rate_hz, []
    for count_bits, bits in ((16, 8), (16, 16), (16 if foreign.window > 1 else 32, 32)):
        contract = fit_contract(recordings.channels, recordings.values, foreign.window, count_bits)
        contract = replace(contract, hop=examples.hop, rate_hz=rate, gap_seconds=recordings.gap_seconds)
        counts = replace(counts_of(contract), bits=bits)
        counts.known[counts.node] = contract.quantize(calibration)
        scores = network.lowered(counts, where, decided=task != "regress")
        if task == "classify" and (order := np.argsort(names)).tolist() != list(range(len(names))):
            scores = -scores if scores.width == 1 else scores[order]  # class indices follow the sorted labels
        else:
            order = np.arange(len(names))
        model = assemble(contract, task, [names[at] for at in order], scores, {})
        outputs = examples.run(contract, model.graph.run)
        actual = order[outputs["prediction"]] if model.chooses else model.answers(outputs)
        tried.append((agreement(task, actual, expected), model))
        if tried[-1][0].share >= AGREEMENT + MARGIN:
            break
    best = max(found.share for found, _ in tried)
    for found, model in tried:
        if found.acceptable and found.share >= best - MARGIN:
            return replace(
                model, facts={"kind": "imported network", "examples": len(examples), "float_agreement": found.share}
            )
    raise InputError(
        f"{path}: the widest integer formats agree with onnxruntime on only {best:.1%} of the examples, and "
        f"{AGREEMENT:.1%} is needed. Are these recordings what the network was trained on, in the same units?"
    )
