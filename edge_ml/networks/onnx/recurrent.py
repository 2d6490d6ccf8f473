"""ONNX's LSTM, GRU and RNN become a cell for each direction."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from edge_ml.ir.node import require
from edge_ml.networks.layers import Constant, Layer, Weights
from edge_ml.networks.normalise import layout, recurrent
from edge_ml.networks.normalise.recurrent import Curve, Gate, Step
from edge_ml.networks.onnx import pointwise
from edge_ml.networks.onnx.operators import Attributes, OnnxTranslation, data_of, reals_of

PARAMETERS = {
    **dict.fromkeys(("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
}
"""A cell may have these activations. Each takes its parameters from the node's lists, one after another."""
MOST_INPUTS = 7
"""An LSTM has this many inputs after its first."""
DIRECTIONS = {b"forward": [False], b"reverse": [True], b"bidirectional": [False, True]}
"""This says for each of a node's cells whether it runs backwards."""


class Activation(NamedTuple):
    name: str
    parameters: Attributes

    def __call__(self, x: Layer) -> Layer:
        result = pointwise.TRANSLATIONS[self.name](self.parameters, x)
        assert isinstance(result, Layer)
        return result


def lstm_step(_attributes: Attributes, gates: dict[str, Gate], gating: Curve, curve: Curve, shown: Curve) -> Step:
    require(curve == shown, "its second and third activations differ")
    return recurrent.lstm_step(gates, gating, curve)


def gru_step(attributes: Attributes, gates: dict[str, Gate], gating: Curve, curve: Curve) -> Step:
    return recurrent.gru_step(gates, bool(attributes.get("linear_before_reset")), gating, curve)


class Form(NamedTuple):
    gates: str
    activations: tuple[str, ...]
    step: Callable[..., Step]
    states: int = 1


FORMS = {
    "LSTM": Form("iofc", ("Sigmoid", "Tanh", "Tanh"), lstm_step, states=2),
    "GRU": Form("zrh", ("Sigmoid", "Tanh"), gru_step),
    "RNN": Form("h", ("Tanh",), lambda _attributes, gates, curve: recurrent.simple_step(gates["h"], curve)),
}


def activations_of(attributes: Attributes, defaults: Sequence[str]) -> list[Activation]:
    names = {name.lower(): name for name in PARAMETERS}
    lists = {key: list(attributes.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    found = []
    for given in [each.decode() for each in attributes.get("activations", ())] or defaults:
        require(given.lower() in names, f"its activation {given} is not supported")
        name = names[given.lower()]
        found.append(Activation(name, {key: lists[key].pop(0) for key in PARAMETERS[name] if lists[key]}))
    return found


def check_lengths(lengths: Layer | None, steps: int) -> None:
    is_whole = lengths is None or (isinstance(lengths, Constant) and (lengths.data == steps).all())
    require(is_whole, f"its sequence_lens must be fixed at the window's {steps} steps. Export it without packing")


def recurrence(form: Form, attributes: Attributes, x: Layer, *given: Layer | None) -> list[Layer]:
    """Gives the outputs of all steps, and then each state after the last one."""
    given += (None,) * (MOST_INPUTS - len(given))
    of_row, of_state, bias, lengths, *starts, peepholes = given
    require(not reals_of(peepholes).any(), "its peepholes are not supported")
    for name in ("clip", "input_forget"):
        require(not attributes.get(name), f"its attribute {name} is not supported")

    def swapped(tensor: Layer) -> Layer:
        """Moves the batch from the second axis to the first, or back."""
        return tensor if attributes.get("layout") else layout.transposed(tensor, (1, 0, 2))

    batch, steps, _ = (x := swapped(x)).shape
    check_lengths(lengths, steps)
    directions = DIRECTIONS[attributes.get("direction", b"forward")]
    activations = activations_of(attributes, form.activations * len(directions))
    _, rows, units = data_of(of_state).shape
    biases = np.broadcast_to(reals_of(bias), (len(directions), 2 * rows))
    results = []
    for at, is_reverse in enumerate(directions):
        on_row, on_state = map(Weights, (data_of(of_row)[at], data_of(of_state)[at]), np.split(biases[at], 2))
        curves = activations[at * len(form.activations) :][: len(form.activations)]
        step = form.step(attributes, recurrent.gates_of(on_row, on_state, form.gates), *curves)
        first = [recurrent.at_step(swapped(each), at) if each else recurrent.zeros(x, units) for each in starts]
        states = recurrent.scanned(step, recurrent.in_reverse(x) if is_reverse else x, first[: form.states])
        outputs = recurrent.in_reverse(states[0]) if is_reverse else states[0]
        results.append([outputs, *(recurrent.at_step(state, -1) for state in states)])
    outputs, *lasts = (layout.joined(parts, -1) if parts[1:] else parts[0] for parts in zip(*results, strict=True))
    outputs = layout.reshaped(outputs, (batch, steps, -1, units))
    return [
        outputs if attributes.get("layout") else layout.transposed(outputs, (1, 2, 0, 3)),
        *(swapped(layout.reshaped(last, (batch, -1, units))) for last in lasts),
    ]


def reverse_sequence(attributes: Attributes, x: Layer, lengths: Layer) -> Layer:
    axis = attributes.get("time_axis", 0)
    check_lengths(lengths, x.shape[axis])
    return layout.taken(x, axis, layout.index_range(0, x.shape[axis])[::-1])


TRANSLATIONS: dict[str, OnnxTranslation] = {
    **{name: partial(recurrence, form) for name, form in FORMS.items()},
    "ReverseSequence": reverse_sequence,
}
