"""Exports a model as an ONNX or TFLite file with its own metadata, and opens such a file as an engine."""

import hashlib
import json
import logging
import math
import re
from dataclasses import asdict
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.interchange import states
from edge_ml.interchange.runtimes import OPENERS, explaining
from edge_ml.ir import Graph, Outputs, Words
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.graph import Engine, joined
from edge_ml.model import Contract, Interface, Model, upgrade
from edge_ml.model.file_format import FORMAT_VERSION

log = logging.getLogger(__name__)

OPENING = re.compile(rb'\{"edge-ml": \d+, "sha256": "([0-9a-f]{64})"')
"""Our metadata begins like this. Both formats hold it as plain bytes, so it is read before a runtime sees the file."""
BLANK = "0" * 64
BATCH_ELEMENTS = 2**22
RAMP_STRIDE = 2654435761
"""Knuth's multiplicative hash scatters the ramp's values. Exported files depend on this number and on `RAMP_REACH`."""
RAMP_REACH = 2000
INPUT_FACTS = (
    *("ranges", "missing_codes", "label_pattern", "schema", "least_rate"),
    *("clips", "placed_by_end", "normal", "anomalies"),
)
"""An export keeps these facts, so that recordings and messages are read for it as they are for its model."""


def serialize(graph: Graph, form: str, metadata: dict[str, str]) -> bytes:
    from edge_ml.interchange.expansion import expand  # imported late, to save RAM on other engines

    return bytes(import_module(f"edge_ml.interchange.{form}_writer").write(expand(graph), metadata))


def largest_tensor(graph: Graph) -> int:
    """Returns the most elements that any tensor holds for one example."""
    from edge_ml.interchange.expansion import expand

    sizes = []
    for tensor in expand(graph).tensors:
        size = math.prod(tensor.shape)
        if tensor.op == "matmul":  # in TFLite, a matrix product first makes all its terms
            size *= tensor.inputs[0].shape[1]
        sizes.append(size)
    return max(sizes)


def check_counts(contract: Contract) -> NDArray[Any]:
    """Returns check inputs that any reader can make again: the two extremes, and a ramp with a large stride."""
    places = np.arange(contract.window * len(contract.channels), dtype=np.int64).reshape(contract.window, -1)
    ramp = places * RAMP_STRIDE % (2 * RAMP_REACH + 1) - RAMP_REACH
    counts = contract.input()
    return np.array([*extreme_counts(counts, random=0)[:2], ramp.clip(*counts.bounds)])


def export(model: Model, form: str) -> bytes:
    if model.learning:
        log.warning(
            "The %s file gives this model's answers as they are now, and cannot learn. To learn, use the .edgeml file "
            "or the C. To export what was learned, export the model that `edge-ml learn` gives.",
            form,
        )
    description = {
        "edge-ml": FORMAT_VERSION,
        "sha256": BLANK,
        "model": model.id,
        **asdict(model.contract),
        **model.description,
        "facts": {key: fact for key, fact in model.facts.items() if key in INPUT_FACTS},
        "largest_tensor": largest_tensor(model.graph),
        "checks": {name: rows.tolist() for name, rows in model.graph.run_anew(check_counts(model.contract)).items()},
    }
    if model.graph.states:
        description |= states.described(model.layout)
        log.warning(
            'This model keeps state. Give the %s file each window in turn, with its last "%s" as "%s". '
            'The first state is "first_state" in its metadata.',
            form,
            states.NEXT_STATE,
            states.STATE,
        )
    content = serialize(model.graph, form, {"edge-ml": json.dumps(description)})
    opening = OPENING.search(content)
    assert opening
    return content[: opening.start(1)] + hashlib.sha256(content).hexdigest().encode() + content[opening.end(1) :]


def engine_for(content: bytes, form: str, largest: int, source: object) -> Engine:
    session = OPENERS[form](content, source)
    batch = max(1, BATCH_ELEMENTS // largest)

    def run(counts: NDArray[Any], *words: Words) -> Outputs:
        counts = counts.reshape(len(counts), *map(int, session.shape[1:]))  # type: ignore[arg-type]
        batches = ([x[at : at + batch] for x in (counts, *words)] for at in range(0, len(counts), batch))
        outputs = joined(session.run(*each) for each in batches)
        return {name: rows.reshape(len(counts), -1).astype(np.int64) for name, rows in outputs.items()}

    return states.carrying(run) if len(session.shapes) > 1 else run


def graph_engine(graph: Graph, form: str) -> Engine:
    return engine_for(serialize(graph, form, {}), form, largest_tensor(graph), f"The model as {form}")


def open_exported(content: bytes, form: str, source: object) -> tuple[Interface, str, Engine] | None:
    """Returns an export's interface, its model's id and its engine, or None if edge-ml did not write the file."""
    if not (opening := OPENING.search(content)):
        return None
    blanked = content[: opening.start(1)] + BLANK.encode() + content[opening.end(1) :]
    if hashlib.sha256(blanked).hexdigest().encode() != opening[1]:
        raise InputError(f"{source} is damaged: it is cut off or was changed. Copy or export it again.")
    with explaining(source):
        about = json.JSONDecoder().raw_decode(content[opening.start() :].decode("latin-1"))[0]
        if about["edge-ml"] > FORMAT_VERSION:
            raise InputError(f"{source} was exported by a newer edge-ml. Upgrade edge-ml.")
        interface = Interface.described(about | {"contract": about})
        if "states" in about:
            interface = states.with_states(interface, about)
        engine = engine_for(content, form, about["largest_tensor"], source)
        counts = check_counts(interface.contract)
        outputs = engine(counts, **interface.layout.new_stream(len(counts)))
        if {name: rows.tolist() for name, rows in outputs.items()} != about["checks"]:
            raise InputError(f"{source} fails its check vectors in this runtime. Use the .edgeml file instead.")
        if about["edge-ml"] < upgrade.SINCE_VERSION:
            interface, engine = upgrade.upgraded_export(interface, engine)
    return interface, about["model"], engine
