"""From a float ONNX network and typical recordings to an integer model that answers as it does."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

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
from edge_ml.lowering.outputs import AGREEMENT, Agreement, agreement, assemble
from edge_ml.model import Contract, Label, Model, Task
from edge_ml.model.guard import fit_guard
from edge_ml.model.interface import MAX_LABELS
from edge_ml.model.metadata import Facts
from edge_ml.model.names import listed
from edge_ml.quantize.counts import counts_of, fit_contract
from edge_ml.quantize.formats import Format, Trial, widen
from edge_ml.quantize.value import CALIBRATION_VALUES, Value
from edge_ml.training.targets import flags, guess_task

log = logging.getLogger(__name__)

MARGIN = 0.003
"""A wider format is taken if it agrees this much better, since new data will agree a little less."""
LEAST_EXAMPLES = 50
"""Half of them calibrate the ranges, and half are held out to check them."""
ENOUGH_EXAMPLES = 400
"""With fewer, the held-out half cannot show that 8-bit weights fail only one time in 200."""
HEADROOM = 4
"""The ranges are calibrated for input this many times louder than the recordings."""
WIDE_HEADROOM = 16
"""Takes the place of `HEADROOM` if the recordings lack some classes."""
TASKS = (Task.CLASSIFY, Task.REGRESS, Task.MULTILABEL)


def answer_names(examples: Examples, task: str | None) -> tuple[Label, ...]:
    """Returns names for the outputs, taken from the recordings' label columns."""
    answers = examples.recordings.answers
    if answers.shape[1] != 1 or (task or guess_task(examples)) == Task.REGRESS:
        return tuple(answers.columns)
    return flags(examples, ()).labels if task == Task.MULTILABEL and lists_labels(examples) else examples.labels()[1]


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


def guessed_task(network: Network, examples: Examples, width: int, given: int) -> Task:
    """Guesses the task of a network that does not choose a class itself. Its `decision` can only be a Sigmoid."""
    columns = examples.recordings.answers.shape[1]
    if (width, given) == (1, 2):
        return Task.CLASSIFY
    if network.output == "variable":  # as skl2onnx calls a regressor's
        return Task.REGRESS
    if not columns and network.decision:
        return Task.CLASSIFY if width == 1 else Task.MULTILABEL
    task = guess_task(examples) if columns else Task.CLASSIFY
    if width == 1:
        return (
            Task.CLASSIFY if columns == 1 and task == Task.CLASSIFY and len(examples.labels()[1]) <= 2 else Task.REGRESS
        )
    return Task.MULTILABEL if columns == 1 and lists_labels(examples) else task


def name_outputs(
    network: Network, examples: Examples, task: Task, count: int, given: tuple[Label, ...]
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


def absent_classes(examples: Examples, task: Task, names: tuple[Label, ...], expected: NDArray[Any]) -> list[Label]:
    """Returns the classes that the network never answers, unless the recordings' labels show that all are there."""
    if task == Task.REGRESS:
        return []
    has_classes = task == Task.CLASSIFY and examples.recordings.answers.shape[1] == 1
    if has_classes and len(set(examples.labels()[0]) - {-1}) >= len(names):
        return []
    seen = set(expected.ravel().tolist() if task == Task.CLASSIFY else np.flatnonzero(expected.any(axis=0)))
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


def decided(network: Network, task: Task, floats: Floats) -> NDArray[Any]:
    """The network's answers, as `outputs.answers` gives them."""
    if task == Task.REGRESS:
        return floats
    if task == Task.CLASSIFY and floats.shape[1] > 1:
        return np.asarray(floats.argmax(axis=1))
    return floats > (0.5 if network.decision else 0)


@dataclass(frozen=True)
class FloatNetwork:
    """The user's network as onnxruntime runs it, with the examples and the scaling of its input."""

    network: Network
    foreign: Foreign
    examples: Examples
    scaling: Scaling

    def outputs(self) -> Floats:
        """Runs the network, and returns a row of scores for each example."""
        batches = [self.foreign.outputs(self.scaling(windows)) for windows in self.examples.batches()]
        return np.concatenate([results[self.network.output] for results in batches], dtype=np.float64)


@dataclass(frozen=True)
class Reference:
    """What the float network answers, which the integer model must answer too."""

    task: Task
    names: tuple[Label, ...]
    width: int
    """How many scores the network gives. One score may stand for two classes."""
    expected: NDArray[Any]
    truth: Truth | None
    doubt: str
    """A warning, if the recordings' own answers suggest that the input is scaled wrongly."""


def choose_task(original: FloatNetwork, asked: str | None, width: int, given: tuple[Label, ...]) -> Task:
    network = original.network
    if asked is None and not network.chooses:
        asked = guessed_task(network, original.examples, width, len(given))
        log.warning("The task is taken to be %s. If not, pass --task.", asked)
    task = asked or Task.CLASSIFY
    if task not in TASKS:
        raise InputError(f"A network's --task is classify, regress or multilabel, not {task}.")
    if task == Task.MULTILABEL and width > MAX_LABELS:
        raise InputError(f"{network.path} has {width} outputs, and --task multilabel takes up to {MAX_LABELS}.")
    return Task(task)


def run_reference(original: FloatNetwork, asked_task: str | None, given: tuple[Label, ...]) -> Reference:
    """Runs the float network on the examples, and settles its task and the names of its outputs."""
    network = original.network
    examples = original.examples
    floats = original.outputs()
    if not np.isfinite(floats).all():
        source = examples.recordings.source
        raise InputError(f"{network.path} gives NaN or infinite values for {source}. Check their units.")
    width = floats.shape[1]
    task = choose_task(original, asked_task, width, given)
    count = max(width, 2) if task == Task.CLASSIFY else width
    names = name_outputs(network, examples, task, count, given)
    expected = decided(network, task, floats)
    truth = Truth.of(examples, task, names)
    doubt = ""
    if truth:
        standardized = replace(original, scaling=Scaling.standard(examples.recordings)).outputs()
        doubt = truth.doubt(truth.score(expected), truth.score(decided(network, task, standardized)))
    return Reference(task=task, names=names, width=width, expected=expected, truth=truth, doubt=doubt)


def check_coverage(examples: Examples, reference: Reference) -> bool:
    """Refuses recordings that cannot show the network's ranges. Returns whether they hold every class."""
    source = examples.recordings.source
    if len(examples) < LEAST_EXAMPLES:
        raise InputError(
            f"{source} has {len(examples)} examples, and it takes {LEAST_EXAMPLES} to find the network's "
            "ranges and check them. Give more recordings."
        )
    absent = absent_classes(examples, reference.task, reference.names, reference.expected)
    if not absent:
        return True
    lack = f"On {source} the network never answers {', '.join(map(repr, absent))}"
    if 2 * len(absent) >= len(reference.names):
        way_out = reference.doubt or "Give recordings of every class."
        raise InputError(f"{lack}, so its ranges for them are unknown. {way_out}")
    log.warning("%s, so the model is made wider. Recordings of every class let it be checked for them too.", lack)
    return False


@dataclass(frozen=True)
class Calibration:
    """The data that sets the integer ranges."""

    windows: NDArray[Any]
    """Sets the range of each layer."""
    samples: NDArray[Any]
    """Sets the range of the counts."""
    held_out: NDArray[np.bool_]
    """For each example, whether it was left out of `windows`."""


def calibrate(original: FloatNetwork, has_every_class: bool) -> Calibration:
    examples = original.examples
    window = original.foreign.window
    values = examples.recordings.values
    affordable = max(LEAST_EXAMPLES // 2, CALIBRATION_VALUES // (window * values.shape[1]))
    held_out = np.random.default_rng(0).permutation(len(examples)) >= min(len(examples) // 2, affordable)
    centre = np.quantile(values, 0.5, axis=0, method="lower")
    headroom = HEADROOM if has_every_class else WIDE_HEADROOM
    windows = with_headroom(np.concatenate(list(examples[~held_out].batches())), centre, headroom)
    if has_every_class and window == 1:
        headroom = 1  # the counts of single rows have that room anyway
    return Calibration(windows, centre + (values - centre) * headroom, held_out)


def formats_to_try(original: FloatNetwork, has_every_class: bool) -> list[Format]:
    """Lists the formats from the cheapest up. 8-bit weights are left out where the examples cannot check them."""
    widest_counts = 16 if original.foreign.window > 1 else 32
    wide = [Format(weight_bits=16), Format(weight_bits=32, count_bits=widest_counts)]
    if has_every_class and len(original.examples) >= ENOUGH_EXAMPLES:
        return [Format(weight_bits=8), *wide]
    return wide


class Imported(NamedTuple):
    """The network in one number format."""

    model: Model
    overall: Agreement
    worst: Agreement
    """The lower of the agreements on all examples and on the held-out ones."""


@dataclass(frozen=True)
class Importer:
    """Builds one network in any number format, and compares its answers with onnxruntime's."""

    original: FloatNetwork
    reference: Reference
    calibration: Calibration

    def contract(self, count_bits: int) -> Contract:
        examples = self.original.examples
        recordings = examples.recordings
        contract = fit_contract(recordings.channels, self.calibration.samples, self.original.foreign.window, count_bits)
        rate = recordings.stated_rate or recordings.rate_hz
        return replace(contract, hop=examples.hop, rate_hz=rate, gap_seconds=recordings.gap_seconds)

    def scores(self, contract: Contract, weight_bits: int) -> Value:
        """Lowers the input's scaling and the network's layers."""
        network = self.original.network
        foreign = self.original.foreign
        scaling = self.original.scaling
        counts = replace(counts_of(contract), bits=weight_bits)
        counts.known[counts.node] = contract.quantize(self.calibration.windows)
        x = counts.scaled(1 / scaling.std, -scaling.mean / scaling.std)
        batch = foreign.session.shape[0] or 1
        positions = foreign.arranged(np.arange(batch * x.node.size).reshape(batch, *x.node.shape))
        scores = network.lowered(x, positions, decided=self.reference.task != Task.REGRESS)
        width = self.reference.width
        if scores.width != width and (scores.width, width) != (1, 2):
            raise InputError(
                f"{network.path} gives {width} values in onnxruntime, but {scores.width} by its layers' shapes."
            )
        return scores

    def model(self, number_format: Format, order: NDArray[Any]) -> Model:
        """`order` holds the network's output for each of the model's labels."""
        reference = self.reference
        contract = self.contract(number_format.count_bits)
        scores = self.scores(contract, number_format.weight_bits)
        if not np.array_equal(order, np.arange(len(order))):
            scores = -scores if scores.width == 1 else scores[order]
        guard = None
        if reference.task == Task.CLASSIFY:
            guard = fit_guard(contract, self.original.examples.counts(contract), reference.expected.ravel())
        try:
            return assemble(contract, reference.task, [reference.names[at] for at in order], scores, {}, guard=guard)
        except GraphError as error:
            raise InputError(f"{self.original.network.path} does not fit an integer graph: {error}.") from None

    def attempt(self, number_format: Format) -> Trial[Imported]:
        reference = self.reference
        # A model's class indices follow its sorted labels.
        order = np.argsort(reference.names) if reference.task == Task.CLASSIFY else np.arange(len(reference.names))
        model = self.model(number_format, order)
        outputs = self.original.examples.run(model.contract, model.graph.run)
        actual = order[outputs["prediction"]] if model.chooses else model.answers(outputs)
        if reference.truth:
            score = reference.truth.score(actual)
            model = replace(model, facts={"r2": score} if reference.truth.measure == "r2" else {"accuracy": score})
        held_out = self.calibration.held_out
        overall = agreement(reference.task, actual, reference.expected)
        worst = min(overall, agreement(reference.task, actual[held_out], reference.expected[held_out]))
        return Trial(Imported(model, overall, worst), worst.share, good_enough=worst.share >= AGREEMENT + MARGIN)

    def eligible(self, tried: list[Trial[Imported]]) -> list[Trial[Imported]]:
        """Returns the acceptable trials that are about as good as the best one. Refuses if there are none."""
        best = max(trial.agreement for trial in tried)
        if found := [trial for trial in tried if trial.result.worst.acceptable and trial.agreement >= best - MARGIN]:
            return found
        raise InputError(
            f"{self.original.network.path}: the widest integer formats agree with onnxruntime on only {best:.1%} of "
            f"the examples, and {AGREEMENT:.1%} is needed. Are these recordings what the network was trained on, in "
            "the same units?"
        )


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
    network = Network(Path(path))
    recordings = read_recordings(data, reading=Reading(**reading))
    session = open_onnx(network.model.SerializeToString(), network.path)
    foreign = Foreign.fitted(network.path, session, len(recordings.channels), window, layout)
    examples = cut(recordings, foreign.window, max(1, foreign.window // 2) if hop is None else hop)
    scaling = Scaling.asked(recordings, input_mean, input_std, standardize)
    given = given_labels(labels)
    count = len(given or network.labels or answer_names(examples, task))
    first_results = foreign.outputs(scaling(next(examples.batches())[:BATCH]))
    network.end_at(choose_output(network, first_results, count))

    original = FloatNetwork(network, foreign, examples, scaling)
    reference = run_reference(original, task, given)
    has_every_class = check_coverage(examples, reference)
    importer = Importer(original, reference, calibrate(original, has_every_class))
    formats = formats_to_try(original, has_every_class)
    chosen = widen(formats, importer.attempt, eligible=importer.eligible, margin=MARGIN).result
    if reference.doubt:
        log.warning(reference.doubt)
    facts: Facts = {"kind": "imported network", "examples": len(examples), "float_agreement": chosen.overall.share}
    return replace(chosen.model, facts=facts | chosen.model.facts)
