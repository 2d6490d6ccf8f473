"""From a float ONNX network and typical recordings to an integer model that answers as it does."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.convert.onnx_reader import Network
from edge_ml.convert.scaling import Numbers, Scaling, Truth
from edge_ml.data import Examples, Reading, Source, cut, read_recordings
from edge_ml.errors import InputError
from edge_ml.interchange.foreign import BATCH, Foreign
from edge_ml.interchange.heads import Results, fitting, scoring, typed, widths
from edge_ml.interchange.runtimes import open_onnx
from edge_ml.ir import Floats, GraphError
from edge_ml.lowering.outputs import AGREEMENT, agreement, assemble
from edge_ml.model import Label, Model
from edge_ml.model.guard import fit_guard
from edge_ml.model.interface import MAX_LABELS
from edge_ml.model.names import listed
from edge_ml.quantize.counts import counts_of, fit_contract
from edge_ml.quantize.value import CALIBRATION_VALUES
from edge_ml.training.targets import flags, guess_task

log = logging.getLogger(__name__)

MARGIN = 0.003
"""A wider format is taken if it agrees this much better, since new data will agree a little less."""
LEAST_EXAMPLES, ENOUGH_EXAMPLES = 50, 400
"""Half are held out. Below the second number, they cannot show that 8-bit weights fail only one time in 200."""
HEADROOM, WIDE_HEADROOM = 4, 16
"""How many times louder than the recordings the ranges are calibrated; the second, if they lack some classes."""


def answer_names(examples: Examples, task: str | None) -> tuple[Label, ...]:
    """What the recordings' answers would call the outputs."""
    answers = examples.recordings.answers
    if answers.shape[1] != 1 or (task or guess_task(examples)) == "regress":
        return tuple(answers.columns)
    return flags(examples, ()).labels if task == "multilabel" and lists_labels(examples) else examples.labels()[1]


def lists_labels(examples: Examples) -> bool:
    return any("|" in str(cell) for cell in examples.answers.iloc[:, 0].unique())


def choose_output(network: Network, results: Results, count: int) -> str:
    if len(scores := scoring(results)) == 1:
        return next(iter(scores))
    if name := network.ranked or fitting(network.path, results, count):
        return name
    raise InputError(
        f"{network.path} gives {widths(results)} values, and it is not clear which are its scores. "
        "Name them with --labels, or export it with them alone."
    )


def guessed_task(network: Network, examples: Examples, width: int, given: int) -> str:
    """For a network that does not choose a class itself, so that its `decision` can only be a Sigmoid."""
    columns = examples.recordings.answers.shape[1]
    if (width, given) == (1, 2):
        return "classify"
    if network.output == "variable":  # as skl2onnx calls a regressor's
        return "regress"
    if not columns and network.decision:
        return "classify" if width == 1 else "multilabel"
    task = guess_task(examples) if columns else "classify"
    if width == 1:
        return "classify" if columns == 1 and task == "classify" and len(examples.labels()[1]) <= 2 else "regress"
    return "multilabel" if columns == 1 and lists_labels(examples) else task


def name_outputs(
    network: Network, examples: Examples, task: str, count: int, given: tuple[Label, ...]
) -> tuple[Label, ...]:
    """The user's names, else the file's, else the recordings' labels in sorted order, else numbers."""
    if given and len(given) != count:
        raise InputError(f"{network.path} has {count} outputs or classes, but --labels names {len(given)}.")
    if given or len(network.labels) == count:
        return given or network.labels
    if len(found := answer_names(examples, task)) != count:
        log.warning("The outputs are numbered from 0. Name them with --labels.")
        return tuple(range(count))
    log.warning("The outputs are taken to be, in this order: %s. If not, pass --labels.", ", ".join(map(repr, found)))
    return found


def absent_classes(examples: Examples, task: str, names: tuple[Label, ...], expected: NDArray[Any]) -> list[Label]:
    """Those that the network never answers, unless the recordings' own labels show that all are there."""
    if task == "regress" or (
        task == "classify"
        and examples.recordings.answers.shape[1] == 1
        and len(set(examples.labels()[0]) - {-1}) >= len(names)
    ):
        return []
    seen = set(expected.ravel().tolist() if task == "classify" else np.flatnonzero(expected.any(axis=0)))
    return [name for at, name in enumerate(names) if at not in seen]


def with_headroom(windows: NDArray[Any], centre: NDArray[Any], times: int) -> NDArray[Any]:
    """The windows, and a quarter of them again with each channel up to so many times louder, in either direction."""
    gains = np.random.default_rng(0).uniform(-times, times, (len(windows[::4]), 1, len(centre)))
    return np.concatenate([windows, centre + (windows[::4] - centre) * gains])


def given_labels(labels: str | Sequence[Label] | None) -> tuple[Label, ...]:
    """Labels in a text are read as in a file. Those in a list keep their type."""
    if labels is None or isinstance(labels, str):
        return typed(listed(labels))
    typed([str(label) for label in labels])  # refuses twins
    return tuple(np.asarray(labels).tolist())


def decided(network: Network, task: str, floats: Floats) -> NDArray[Any]:
    """The network's answers, in the terms of `decision.answers`."""
    if task == "regress":
        return floats
    if task == "classify" and floats.shape[1] > 1:
        return np.asarray(floats.argmax(axis=1))
    return floats > (0.5 if network.decision else 0)


def from_onnx(
    path: str | os.PathLike[str],
    data: Source,
    *,
    task: str | None = None,
    labels: str | Sequence[Label] | None = None,
    window: int | None = None,
    hop: int | None = None,
    layout: str | None = None,
    input_mean: Numbers = None,
    input_std: Numbers = None,
    standardize: bool = False,
    **reading: Any,
) -> Model:
    """The options are those of `edge-ml import`. The model's `facts` hold its agreement with onnxruntime."""
    network, recordings = Network(path := Path(path)), read_recordings(data, reading=Reading(**reading))
    session = open_onnx(network.model.SerializeToString(), path)
    foreign = Foreign.fitted(path, session, len(recordings.channels), window, layout)
    examples = cut(recordings, foreign.window, max(1, foreign.window // 2) if hop is None else hop)
    scaling = Scaling.asked(recordings, input_mean, input_std, standardize)
    given = given_labels(labels)
    count = len(given or network.labels or answer_names(examples, task))
    network.end_at(choose_output(network, foreign.outputs(scaling(next(examples.batches())[:BATCH])), count))

    def float_outputs(scaled: Scaling) -> Floats:
        batches = [foreign.outputs(scaled(windows))[network.output] for windows in examples.batches()]
        return np.concatenate(batches, dtype=np.float64)

    floats = float_outputs(scaling)
    width = floats.shape[1]
    if not np.isfinite(floats).all():
        raise InputError(f"{path} gives NaN or infinite values for {recordings.source}. Check their units.")
    if task is None and not network.chooses:
        task = guessed_task(network, examples, width, len(given))
        log.warning("The task is taken to be %s. If not, pass --task.", task)
    if (task := task or "classify") not in ("classify", "regress", "multilabel"):
        raise InputError(f"A network's --task is classify, regress or multilabel, not {task}.")
    if task == "multilabel" and width > MAX_LABELS:
        raise InputError(f"{path} has {width} outputs, and --task multilabel takes up to {MAX_LABELS}.")
    names = name_outputs(network, examples, task, max(width, 2 * (task == "classify")), given)
    expected = decided(network, task, floats)
    truth, doubt = Truth.of(examples, task, names), ""
    if truth:
        standardized = decided(network, task, float_outputs(Scaling.standard(recordings)))
        doubt = truth.doubt(truth.score(expected), truth.score(standardized))

    if len(examples) < LEAST_EXAMPLES:
        raise InputError(
            f"{recordings.source} has {len(examples)} examples, and it takes {LEAST_EXAMPLES} to find the network's "
            "ranges and check them. Give more recordings."
        )
    if absent := absent_classes(examples, task, names, expected):
        lack = f"On {recordings.source} the network never answers {', '.join(map(repr, absent))}"
        if 2 * len(absent) >= len(names):
            way_out = doubt or "Give recordings of every class."
            raise InputError(f"{lack}, so its ranges for them are unknown. {way_out}")
        log.warning("%s, so the model is made wider. Recordings of every class let it be checked for them too.", lack)
    size, times = foreign.window * len(recordings.channels), WIDE_HEADROOM if absent else HEADROOM
    held_out = np.random.default_rng(0).permutation(len(examples)) >= min(
        len(examples) // 2, max(LEAST_EXAMPLES // 2, CALIBRATION_VALUES // size)
    )
    centre = np.quantile(recordings.values, 0.5, axis=0, method="lower")
    calibration = with_headroom(np.concatenate(list(examples[~held_out].batches())), centre, times)
    # The counts of single rows have that room anyway.
    reach = centre + (recordings.values - centre) * (times if absent or foreign.window > 1 else 1)
    formats = [(16, 8), (16, 16), (16 if foreign.window > 1 else 32, 32)]
    where = foreign.arranged(np.arange((foreign.session.shape[0] or 1) * size).reshape(-1, *calibration.shape[1:]))
    rate, tried = recordings.stated_rate or recordings.rate_hz, []
    for count_bits, bits in formats[bool(absent) or len(examples) < ENOUGH_EXAMPLES :]:
        contract = fit_contract(recordings.channels, reach, foreign.window, count_bits)
        contract = replace(contract, hop=examples.hop, rate_hz=rate, gap_seconds=recordings.gap_seconds)
        counts = replace(counts_of(contract), bits=bits)
        counts.known[counts.node] = contract.quantize(calibration)
        counts = counts.scaled(1 / scaling.std, -scaling.mean / scaling.std)
        scores = network.lowered(counts, where, decided=task != "regress")
        if scores.width != width and (scores.width, width) != (1, 2):
            raise InputError(f"{path} gives {width} values in onnxruntime, but {scores.width} by its layers' shapes.")
        if task == "classify" and (order := np.argsort(names)).tolist() != list(range(len(names))):
            scores = -scores if scores.width == 1 else scores[order]  # class indices follow the sorted labels
        else:
            order = np.arange(len(names))
        guard = fit_guard(contract, examples.counts(contract), expected.ravel()) if task == "classify" else None
        try:
            model = assemble(contract, task, [names[at] for at in order], scores, {}, guard=guard)
        except GraphError as error:
            raise InputError(f"{path} does not fit an integer graph: {error}.") from None
        outputs = examples.run(contract, model.graph.run)
        actual = order[outputs["prediction"]] if model.chooses else model.answers(outputs)
        overall = agreement(task, actual, expected)
        if truth:
            model = replace(model, facts={truth.measure: truth.score(actual)})
        tried.append((min(overall, agreement(task, actual[held_out], expected[held_out])), overall.share, model))
        if tried[-1][0].share >= AGREEMENT + MARGIN:
            break
    best = max(found.share for found, _, _ in tried)
    for found, share, model in tried:
        if found.acceptable and found.share >= best - MARGIN:
            if doubt:
                log.warning(doubt)
            facts = {"kind": "imported network", "examples": len(examples), "float_agreement": share}
            return replace(model, facts=facts | model.facts)
    raise InputError(
        f"{path}: the widest integer formats agree with onnxruntime on only {best:.1%} of the examples, and "
        f"{AGREEMENT:.1%} is needed. Are these recordings what the network was trained on, in the same units?"
    )
