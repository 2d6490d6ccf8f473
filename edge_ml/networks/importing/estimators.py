"""An ONNX file with trees, an SVM or a linear model is converted as `from_sklearn` converts the estimator itself."""

import logging
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from edge_ml.data import Examples, Reading, Source, cut, read_recordings
from edge_ml.data.facts import reading_facts
from edge_ml.errors import InputError
from edge_ml.interchange.foreign import Foreign, hop_for
from edge_ml.interchange.runtimes import read_network
from edge_ml.ir import Floats
from edge_ml.lowering.conversion import OriginalEstimator, convert
from edge_ml.lowering.registry import transforms
from edge_ml.model import Model, Task
from edge_ml.model.metadata import Facts
from edge_ml.networks.encoder import lower
from edge_ml.networks.ends import with_one_input
from edge_ml.networks.evaluation import evaluate
from edge_ml.networks.formats import format_of
from edge_ml.networks.importing.answers import Truth
from edge_ml.networks.importing.options import ImportOptions, given_labels
from edge_ml.networks.importing.original import checked_network
from edge_ml.networks.importing.scaling import Scaling
from edge_ml.networks.layers import Constant, Layer, Move
from edge_ml.networks.network import Network, refusing
from edge_ml.quantize.value import Value

log = logging.getLogger(__name__)

DOMAIN = b"ai.onnx.ml"
OPTIONS = ("task", "labels", "window", "hop", "layout", "input_mean", "input_std", "standardize")
"""An estimator takes these of the options."""
MOST_VALUES = 2**21
LEAST_EXAMPLES = 1000
"""Conversion takes about `MOST_VALUES` of the data, but at least this many examples."""
KERNELS_PER_VALUE = 8
"""This many of an SVM's kernels count as one of those values."""
PROBE = 2.0**20
"""A scaler's gain is measured with so large an input, beside which its offset costs no precision."""


@dataclass(frozen=True)
class Preprocessing:
    """This step does all that comes before the estimator. It takes a window as one row, sample after sample."""

    scaling: Scaling
    foreign: Foreign
    network: Network

    def transform(self, rows: Floats) -> Floats:
        (features,) = self.foreign.outputs(self.scaling(rows.reshape(len(rows), self.foreign.window, -1))).values()
        return features


def only_picks_or_scales(layer: Layer) -> bool:
    if layer.kind in ("add", "sub", "mul", "div"):
        return isinstance(layer.inputs[1], Constant)
    return isinstance(layer, Move) or layer.kind in ("input", "constant", "concat")


@transforms("Preprocessing")
def lower_preprocessing(step: Preprocessing, x: Value) -> Value:
    """If each feature is just a scaled channel, the counts stay as they are, so that trees can split them exactly."""
    window, network = step.foreign.window, step.network
    mean, std = (np.tile(each, window) for each in (step.scaling.mean, step.scaling.std))
    x = x.scaled(1 / std, -mean / std)[step.foreign.arranged(np.arange(x.width).reshape(1, window, -1)).ravel()]
    if all(map(only_picks_or_scales, network.layers)) and network.input.size == x.width:
        probes = PROBE * np.array([np.zeros(x.width), np.ones(x.width), np.arange(x.width)], np.float64)
        (results,) = evaluate([network.output], {network.input: probes.reshape(-1, *network.input.shape)})
        offsets, for_ones, for_columns = results.reshape(len(probes), -1)
        if ((gains := for_ones - offsets) > 0).all():
            return x[np.rint((for_columns - offsets) / gains).astype(np.int64)].scaled(gains / PROBE, offsets)
    return lower(network, x).value


def holds_estimator(path: Path) -> bool:
    """Returns whether a file is ONNX, and has an operator for trees, an SVM or a linear model."""
    if format_of(path) != "onnx" or not path.is_file() or DOMAIN not in read_network(path):
        return False
    from edge_ml.networks.onnx.estimators import learners_in  # ONNX needs packages of its own
    from edge_ml.networks.onnx.file import load

    return bool(learners_in(load(path)))


def check_options(path: Path, options: ImportOptions, task: Task) -> None:
    if options.task not in (None, task):
        raise InputError(f"{path} holds an estimator for the task {task}, so --task cannot be {options.task}.")
    for option in fields(options):
        if option.name not in OPTIONS and getattr(options, option.name) != getattr(ImportOptions(), option.name):
            raise InputError(f"{path} holds no neural network, so it takes no --{option.name.replace('_', '-')}.")


def affordable(examples: Examples, width: int) -> Examples:
    chosen = np.random.default_rng(0).permutation(len(examples))[: max(LEAST_EXAMPLES, MOST_VALUES // width)]
    return examples[np.sort(chosen)]


def scored(model: Model, examples: Examples) -> Facts:
    """Scores a model on the recordings' own answers, if they have any that fit it."""
    if model.task == Task.ANOMALY or not (truth := Truth.of(examples, model.task, model.labels)):
        return Facts()
    outputs = examples.run(model.contract, model.graph.run)
    answers = outputs["prediction"] if model.chooses else model.answers(outputs)
    if doubt := truth.doubt(answers, answers):
        log.warning("%s", doubt)
    return Facts(r2=truth.score(answers)) if model.task == Task.REGRESS else Facts(accuracy=truth.score(answers))


def import_estimator(path: Path, data: Source | None, options: ImportOptions, reading: Reading) -> Model:
    """Imports a file that `holds_estimator`. The model's agreement is that with onnxruntime's own answer."""
    from edge_ml.networks.onnx.estimators import FEATURES, read_estimator

    file, estimator = read_estimator(path, options.task)
    check_options(path, options, estimator.task)
    file.operations_for(FEATURES)
    if data is None:
        raise InputError(f"{path} needs DATA: rows of typical input, which set the ranges of its integers.")
    recordings = read_recordings(data, reading=reading)
    if len(file.inputs) > 1 and not reading.channels and set(file.inputs) <= {c.name for c in recordings.channels}:
        recordings = read_recordings(data, reading=replace(reading, channels=list(file.inputs)))
    file = with_one_input(file, options.window)
    foreign = Foreign.fitted(
        path, file.session, len(recordings.channels), options.window or file.window, options.layout
    )
    network = checked_network(file, FEATURES, (file.session.shape[0] or 1, *foreign.shape))
    step = Preprocessing(Scaling.asked(recordings, options), foreign, network)
    hop = hop_for(foreign.shape, foreign.window) if options.hop is None else options.hop
    examples = affordable(
        cut(recordings, foreign.window, hop), max(network.input.size, estimator.node.width // KERNELS_PER_VALUE)
    )
    rows = np.concatenate(list(examples.batches())).reshape(len(examples), -1)
    if (decisive := estimator.is_decisive(step.transform(rows))).any() and not decisive.all():
        log.warning("%s examples lie on the boundary of %s itself, and are left out.", (~decisive).sum(), path)
        examples, rows = examples[decisive], rows[decisive]
    original = OriginalEstimator([step], estimator, estimator.task, estimator.labels(step.transform(rows[:1])))
    labels = given_labels(options.labels) or original.labels
    if len(labels) != len(original.labels):
        raise InputError(f"{path} has {len(original.labels)} outputs or classes, but --labels names {len(labels)}.")
    with refusing(path, f"its {estimator.operator}"):
        model = convert(original, recordings.channels, rows, original.predict_from(0, rows))
    model = replace(model, labels=labels, contract=recordings.timed(replace(model.contract, hop=examples.hop)))
    facts = Facts(kind=f"imported {estimator.operator}") | scored(model, examples)
    return replace(model, facts=model.facts | facts | reading_facts(recordings, reading))
