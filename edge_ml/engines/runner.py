"""Opens a model file on one of the host's engines. All of them give the same integers."""

import hashlib
import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.engines.live import LiveEngine, worthwhile_hops
from edge_ml.engines.native import NativeEngine, checked
from edge_ml.errors import InputError
from edge_ml.interchange.answers import AnswerReader, typed
from edge_ml.interchange.exported import graph_engine, open_exported
from edge_ml.interchange.foreign import Foreign, hop_for
from edge_ml.interchange.runtimes import OPENERS, format_of, read_network
from edge_ml.ir import Function, Graph, Outputs
from edge_ml.ir.graph import Engine
from edge_ml.ir.overlap import sharing
from edge_ml.model import Channel, Contract, Interface, Model, Task, load
from edge_ml.model.guard import OUT_OF_RANGE
from edge_ml.model.interface import CANNOT_LEARN
from edge_ml.model.learning.functions import Learning

log = logging.getLogger(__name__)

ENGINES: dict[str, Callable[[Graph], Engine]] = {
    "numpy": lambda graph: graph.run,
    "native": NativeEngine,
    "onnx": partial(graph_engine, form="onnx"),
    "tflite": partial(graph_engine, form="tflite"),
}
CLASS_TABLE = re.compile(rb"ArrayFeatureExtractor|classlabels_")
"""An ONNX file holds one of these names if it answers with its own labels. A gateway has no parser to ask."""


class Runner(NamedTuple):
    """Holds any model file, ready to answer for real values of examples × window × channels."""

    interface: Interface
    id: str
    engine: str
    run: Engine
    """If the interface's `layout` has states, this also needs `states` and `owners`, as a function's `run` does."""
    others: Mapping[Function, Engine] = MappingProxyType({})
    is_live: bool = False
    """If so, `run` also takes each window's device as `devices`, and is then faster on the windows of streams."""

    @classmethod
    def on_counts(cls, interface: Interface, model_id: str, name: str, engine: Engine) -> "Runner":
        return cls(interface, model_id, name, partial(interface.outputs_of, engine))

    def prepared(self, *functions: Function) -> "Runner":
        """Returns the runner with engines for more of the model's functions. ONNX and TFLite leave those to NumPy."""
        if self.engine != "native":
            return self
        built = {function: checked("native", NativeEngine(function), function) for function in functions}
        return self._replace(others={**self.others, **built})

    def live(self) -> "Runner":
        """Returns a runner that keeps each device's frames and columns, if the model and the engine gain by that."""
        model = self.interface
        if not isinstance(model, Model) or self.engine not in ("numpy", "native"):
            return self
        if not (hops := worthwhile_hops(model.graph, model.contract.hop)):
            return self
        make = partial(checked_engine, self.engine)
        try:
            engine = LiveEngine(hops, model.contract.hop, make, takes_turns=self.engine == "numpy")
        except InputError as error:
            log.info("Computing each window whole, which gives the same answers. %s", str(error).split(". ")[0] + ".")
            return self
        return self._replace(run=partial(model.outputs_of, engine), is_live=True)

    def engine_for(self, function: Function) -> Engine:
        return self.others.get(function, function.run)


@dataclass(frozen=True)
class Declaration:
    """Holds what the user says about a network that edge-ml did not make."""

    channels: str | None = None
    labels: str | None = None
    window: int | None = None
    hop: int | None = None
    layout: str | None = None


def checked_engine(name: str, function: Any) -> Engine:
    """NumPy is the reference, so it needs no check."""
    engine = ENGINES[name](function)
    return engine if name == "numpy" else checked(name, engine, function)


def open_engine(model: Model, name: str = "auto") -> tuple[str, Engine]:
    """Returns an engine's name and the engine, which has passed the check vectors. `auto` is native if that builds."""
    if name == "auto":
        try:
            return open_engine(model, "native")
        except InputError as error:
            log.info("Using the NumPy engine, which gives the same answers. %s", str(error).split(". ")[0] + ".")
            name = "numpy"
    if name not in ENGINES:
        raise InputError(f'There is no engine "{name}". Choose from auto, {", ".join(ENGINES)}.')
    make = partial(checked_engine, name)
    return name, sharing(model.graph, make) if name in ("numpy", "native") else make(model.graph)


def learning_of(model: Interface) -> Learning:
    """Returns the functions with which a model learns normal from windows with no labels, or refuses it."""
    if model.layout.states:
        raise InputError(f"This model {CANNOT_LEARN} Do without learn.")
    if model.task is not Task.ANOMALY:
        raise InputError(
            f"Only an anomaly detector can learn without labels, and this model's task is {model.task}. "
            "Train one with --task anomaly --adaptive, or do without learn."
        )
    if not isinstance(model, Model):
        raise InputError("An ONNX or TFLite file holds only the trained model, and cannot learn. Use the .edgeml file.")
    if not model.learning:
        raise InputError("This model cannot learn. Train it again with --adaptive, or do without learn.")
    return model.learning


def open_streaming(path: Path, declared: Declaration, rate: float | None) -> Runner | None:
    """Imports a network whose variables change, since a runtime cannot keep them for each stream."""
    from edge_ml.networks.formats import read_file
    from edge_ml.networks.importing.driver import from_network

    if not (file := read_file(path)).states:
        return None
    if not file.is_int8:
        raise InputError(f"{path} keeps a state between calls. Import it with DATA, and run the model that gives.")
    model = from_network(path, task=Task.CLASSIFY, rate=rate, **asdict(declared))
    return Runner.on_counts(model, model.id, *open_engine(model))


def open_foreign(path: Path, form: str, declared: Declaration, rate: float | None) -> Runner:
    session = OPENERS[form](path, path)
    if not declared.channels or not declared.labels:
        raise InputError(f"{path} was not exported by edge-ml, so give its --channels and --labels, in its own order.")
    if session.has_variables and (streaming := open_streaming(path, declared, rate)):
        return streaming
    channels, labels = ([name.strip() for name in names.split(",")] for names in (declared.channels, declared.labels))
    foreign = Foreign.fitted(path, session, len(channels), declared.window, declared.layout)
    hop = hop_for(foreign.shape, foreign.window) if declared.hop is None else declared.hop
    contract = Contract(tuple(map(Channel, channels)), foreign.window, hop, rate)
    content = read_network(path)
    reader = AnswerReader.of(path, foreign.probed(), typed(labels), has_table=bool(CLASS_TABLE.search(content)))

    def run(windows: NDArray[Any]) -> Outputs:
        in_range = np.zeros((len(windows), 1), np.int64)  # nothing is known of its training data
        return reader.read(foreign.outputs(windows)) | {OUT_OF_RANGE: in_range}

    run(np.zeros((1, foreign.window, len(channels)), np.float32))  # what does not fit shows now, and not on live data
    interface = Interface(contract, Task.CLASSIFY, reader.labels, ((1.0, 0.0),) * len(reader.labels))
    return Runner(interface, hashlib.sha256(content).hexdigest(), form, run)


def open_runner(
    path: Path, engine: str, declared: Declaration, rate: float | None = None, waits: bool = True
) -> Runner:
    """Opens a .edgeml file on any engine, or an ONNX or TFLite file, ours or the user's own, in its runtime.

    Unless it `waits` for the compiler, `auto` starts on NumPy, and turns native only if there is much to do.
    """
    if form := format_of(path):
        if engine not in ("auto", form):
            raise InputError(f"{path} runs only on the {form} engine. For another, give the .edgeml file.")
        if not (exported := open_exported(read_network(path), form, path)):
            return open_foreign(path, form, declared, rate)
        interface, model_id, run_counts = exported
        runner = Runner.on_counts(interface, model_id, form, run_counts)
    else:
        model = load(path)
        opened = (engine, model.engine) if engine == "auto" and not waits else open_engine(model, engine)
        runner = Runner.on_counts(model, model.id, *opened)
    if declared.hop is not None and runner.interface.layout.states:
        raise InputError(f"{path} keeps state from one window to the next, so its hop is fixed. Leave --hop out.")
    if declared != Declaration():
        raise InputError(f"{path} knows its own channels, window and labels. Leave those options out.")
    return runner
