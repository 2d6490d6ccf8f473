"""A model, with the models and wrapped layers within it, becomes one flat list of operations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from edge_ml.ir.node import require
from edge_ml.networks.file import Carried
from edge_ml.networks.keras import operators, recurrent
from edge_ml.networks.keras.layers import LAYERS, MERGES
from edge_ml.networks.keras.parts import MODELS, Part, shown
from edge_ml.networks.keras.wiring import Call, Source, Wiring, leaves, mapped, wiring_of
from edge_ml.networks.layers import Layer
from edge_ml.networks.network import refusing
from edge_ml.networks.normalise import layout
from edge_ml.networks.translation import MAX_OPERATIONS, Known, Operation

MAX_OUTPUTS = 1000


class Tensor:
    """Each of these objects is the key of one tensor."""


def tensors_in(nested: Any) -> list[Tensor]:
    return [each for each in leaves(nested) if isinstance(each, Tensor)]


def inputs_of(call: Call) -> list[Tensor]:
    """Returns the tensors that a layer takes, with any first states after its input. Other arguments are refused."""
    keywords = dict(call.keywords)
    require(not keywords.pop("training", None), "it is called with training=True, so its result may be random")
    is_recurrent = call.part.kind in recurrent.RECURRENT
    starts = keywords.pop("initial_state", None) if is_recurrent else None
    for name, value in keywords.items():
        require(all(each is None for each in leaves(value)), f"its argument {shown(name)} is not supported")
    given = [each for each in leaves([call.arguments, starts]) if each is not None]
    is_plain = given == tensors_in(given) and len(call.arguments) <= 1 + is_recurrent
    require(given and is_plain, "it takes something other than the outputs of layers")
    return given


@dataclass
class Graph:
    source: object
    operations: list[Operation] = field(default_factory=list)
    states: list[Carried] = field(default_factory=list)
    stateful: set[Part] = field(default_factory=set)
    wirings: dict[Part, Wiring] = field(default_factory=dict)
    calls: int = 0

    def add(self, part: Part, inputs: Sequence[Tensor], count: int, build: Callable[..., list[Layer]]) -> list[Tensor]:
        """Adds an operation. `build` takes a layer for each input, and gives at least `count` layers."""

        def translate(known: Known) -> list[Layer]:
            results = build(*(known[key] for key in inputs))
            require(len(results) >= count, "it has fewer outputs than are read")
            for each in [] if part.is_operator else [part] if part.kind == "TimeDistributed" else part.walk():
                each.check_options()
            return results

        require(count <= MAX_OUTPUTS, f"it has over {MAX_OUTPUTS:,} outputs")
        outputs = [Tensor() for _ in range(count)]
        self.operations.append(Operation(str(part), inputs, outputs, translate))
        return outputs

    def called(self, call: Call, count: int = 1) -> list[Tensor]:
        """Adds the operations of a call, and returns at least its first `count` outputs."""
        part = call.part
        self.calls += 1
        with refusing(self.source, str(part)):
            require(self.calls <= MAX_OPERATIONS, f"the model has over {MAX_OPERATIONS:,} layers")
            if part.is_operator:
                return self.operator(call, count)
            inputs = inputs_of(call)
            if part.kind in MODELS:
                return self.model(part, inputs, isinstance(call.arguments[0], dict))
            if part.kind in recurrent.RECURRENT:
                return self.recurrence(part, inputs, count)
            if part.kind in MERGES:
                return self.add(part, inputs, count, lambda *parts: [MERGES[part.kind](part, parts)])
            require(len(inputs) == 1, "it has several inputs")
            if part.kind == "TimeDistributed":
                return self.at_each_step(part, inputs[0])
            return self.add(part, inputs, count, lambda x: [LAYERS[part.kind](part, x)])

    def operator(self, call: Call, count: int) -> list[Tensor]:
        given = [call.arguments, call.keywords]
        inputs = tensors_in(given)

        def build(*layers: Layer) -> list[Layer]:
            found: dict[Any, Layer] = dict(zip(inputs, layers, strict=True))
            return operators.applied(call.part, *mapped(lambda x: found[x] if isinstance(x, Tensor) else x, given))

        return self.add(call.part, inputs, count, build)

    def at_each_step(self, part: Part, x: Tensor) -> list[Tensor]:
        """The steps become examples of a larger batch."""
        inner = part.wrapped["layer"]
        if inner.kind == "Dense":
            return self.called(Call(inner, [x], {}))
        require(not any(each.config.get("stateful") for each in inner.walk()), "it wraps a stateful layer")
        steps = self.add(part, [x], 1, lambda x: [layout.reshaped(x, (-1, *x.shape[2:]))])
        (y,) = self.called(Call(inner, [steps], {}))
        return self.add(part, [x, y], 1, lambda x, y: [layout.reshaped(y, (*x.shape[:2], *y.shape[1:]))])

    def recurrence(self, part: Part, inputs: list[Tensor], count: int) -> list[Tensor]:
        """The operation of a stateful layer gives the states for the next call first."""
        widths = recurrent.state_widths(part) if recurrent.shared_option(part, "stateful") else []
        if widths:
            require(len(inputs) == 1 and part not in self.stateful, "it is stateful, and shared or given its states")
            self.stateful.add(part)
        before = [Tensor() for _ in widths]
        shows_states = recurrent.shared_option(part, "return_state")

        def build(x: Layer, *starts: Layer) -> list[Layer]:
            outputs, states = recurrent.run(part, x, starts)
            return [*states[: len(widths)], *outputs, *(states if shows_states else [])]

        results = self.add(part, [*inputs, *before], len(widths) + count, build)
        self.states += map(Carried, before, results, [(1, width) for width in widths])
        return results[len(widths) :]

    def wiring(self, model: Part) -> Wiring:
        if model not in self.wirings:
            self.wirings[model] = wiring_of(model)
        return self.wirings[model]

    def model(self, model: Part, inputs: list[Tensor], by_name: bool | None = None) -> list[Tensor]:
        """Adds a model's layers. `by_name` says whether a call gave it its inputs in a dict."""
        wiring = None if model.kind == "Sequential" else self.wiring(model)
        for each in [model, *(layer for layer in model.members if layer.kind == "InputLayer")]:
            with refusing(self.source, str(each)):
                each.check_options()
        if wiring is None:
            for layer in model.members:
                if layer.kind != "InputLayer":
                    inputs = self.called(Call(layer, [inputs], {}))
            return inputs
        takes = list(leaves(wiring.inputs))
        fits = len(inputs) == 1 or by_name in (None, isinstance(wiring.inputs, dict))
        require(fits and len(takes) == len(inputs), "it is not called with its inputs as it lists them")
        found = {(source.layer, source.call): [x] for source, x in zip(takes, inputs, strict=True)}

        def tensor(x: Any) -> Any:
            return found[x.layer, x.call][x.output] if isinstance(x, Source) else x

        for key, call in wiring.calls.items():
            found[key] = self.called(Call(call.part, *mapped(tensor, [*call[1:]])), wiring.counts[key])
        return list(map(tensor, leaves(wiring.outputs)))
