"""Small models of each kind that a framework's package must serve, and samples for them."""

from dataclasses import replace
from functools import cache

import numpy as np

import edge_ml
from edge_ml.ir.overlap import windows_of
from firmware_export.packaging.layouts import package_files, write_package
from tests.support import knocks
from tests.support.environment import FIXTURES
from tests.support.families import motors
from tests.support.int8_model import every_kind_of_layer
from tests.support.stateful import stateful_model, streaming_network

AWKWARD = ("*/ \"%s\" '''??/ \\", "${1 + 1} {{ x }} #: \n- é", "on")
STORED = {
    "classifier": "model-v3",
    "detector": "v2/learned-normal",
    "events": "v2/events",
    "regression": "v2/linear-regression",
    "multilabel": "v1/tree-multilabel",
    "sound": "sound-v2",
}
BUILT = {"network": every_kind_of_layer, "stateful": stateful_model, "streaming": streaming_network}
KINDS = [*STORED, *BUILT, "awkward", "held"]


def with_contract(model, **changes):
    return replace(model, contract=replace(model.contract, **changes))


@cache
def model_of(kind):
    if kind == "awkward":
        model = replace(stateful_model(), labels=AWKWARD)
        x, y = model.contract.channels
        return with_contract(model, channels=(replace(x, name=AWKWARD[0]), replace(y, name=AWKWARD[1], unit='"')))
    if kind == "held":
        model = stateful_model()
        x, y = model.contract.channels
        return with_contract(model, channels=(x, replace(y, states=AWKWARD)), rate_hz=0.5, hold_seconds=30.0)
    return BUILT[kind]() if kind in BUILT else edge_ml.load(FIXTURES / f"{STORED[kind]}.edgeml")


@cache
def samples_for(kind, windows=60):
    """Returns one recording of float32 values, over which the model's answers vary."""
    contract, rng = model_of(kind).contract, np.random.default_rng(0)
    length = contract.window + (windows - 1) * contract.hop
    if kind == "events":
        takes = [part for label in ("single", "double", "rattle") for part in knock_and_rest(label, rng)]
        return np.concatenate(takes).astype(np.float32)
    if contract.names == ["ax", "ay", "az"]:
        recorded = motors()[contract.names].to_numpy(np.float32)
        return np.concatenate([part[: length // 10 + 1] for part in np.array_split(recorded, 10)])[:length]
    if kind == "sound":
        time = np.arange(length) % 4000
        hertz = np.where(np.arange(length) // 4000 % 2, 2500 - time / 4, 500 + time / 4)
        return np.round(8000 * (time < 2048) * np.sin(2 * np.pi * hertz.cumsum() / 8000))[:, None].astype(np.float32)
    reach = 40 if contract.bits == 8 else 400
    return rng.uniform(-reach, reach, (length, len(contract.channels))).astype(np.float32)


def knock_and_rest(label, rng):
    return knocks.quiet(150, rng), knocks.knocked(label, rng), knocks.quiet(150, rng)


def windows_in(model, samples):
    return windows_of(samples, model.contract.window, model.contract.hop)


def events_in(model, samples):
    """Returns for each window the index of its event's label, or -1."""
    windows = model.quantize(windows_in(model, samples))
    outputs = model.graph.run_anew(windows) | {"passed": np.ones((len(windows), 1), int)}
    has_trigger = model.events and model.events.trigger
    outputs["triggered"] = model.trigger.run(windows)["triggered"] if has_trigger else outputs["passed"]
    decision = model.decision
    stream = decision.layout.new_stream(len(windows))
    return decision.run(*(outputs[name] for name in decision.inputs), **stream)["event"][:, 0].tolist()


def export(kind, form, folder, name=None):
    name = name or kind
    write_package(package_files(model_of(kind), form, name), form, name, folder)
    return folder
