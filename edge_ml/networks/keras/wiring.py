"""A functional model lists the calls of each layer. Their arguments are read here, in the forms of Keras 2 and 3."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from edge_ml.ir.node import require
from edge_ml.networks.keras.parts import Part


@dataclass(frozen=True)
class Source:
    """A source is one output of one call of a layer."""

    layer: str
    call: int
    output: int


class Call(NamedTuple):
    part: Part
    arguments: list[Any]
    keywords: dict[str, Any]


class Wiring(NamedTuple):
    inputs: Any
    outputs: Any
    """The inputs and the outputs are sources, which may stand in lists and dicts."""
    calls: dict[tuple[str, int], Call]
    """Each call stands under its layer's name and its number, and after the calls that it reads."""
    counts: dict[tuple[str, int], int]
    """This says how many of the first outputs of each call are needed."""


def leaves(nested: Any) -> Iterator[Any]:
    """Yields what lists and dicts hold, in Keras's order."""
    if isinstance(nested, dict | list):
        for each in [nested[key] for key in sorted(nested)] if isinstance(nested, dict) else nested:
            yield from leaves(each)
    else:
        yield nested


def mapped(function: Callable[[Any], Any], nested: Any) -> Any:
    if isinstance(nested, dict):
        return {key: mapped(function, each) for key, each in nested.items()}
    return [mapped(function, each) for each in nested] if isinstance(nested, list) else function(nested)


def with_sources(nested: Any, keywords: dict[str, Any]) -> Any:
    """Puts sources in the place of a file's references. Keras 2 keeps a call's keywords within those."""
    match nested:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return with_sources(history, keywords)
        case [str(layer), int(call), value, *rest]:
            keywords.update(with_sources(rest[0], {}) if rest else {})
            return value if layer == "_CONSTANT_VALUE" else Source(layer, call, int(value))
        case list():
            return [with_sources(each, keywords) for each in nested]
        case dict():
            return {key: with_sources(each, keywords) for key, each in nested.items()}
    return nested


def call_of(part: Part, node: Any) -> Call:
    keywords: dict[str, Any] = {}
    if part.version >= (3,) and isinstance(node, dict):
        return Call(part, with_sources(node["args"], {}), with_sources(node["kwargs"], {}))
    return Call(part, [with_sources(node, keywords)], keywords)


def sources_in(nested: Any) -> list[Source]:
    return [each for each in leaves(nested) if isinstance(each, Source)]


def wiring_of(model: Part) -> Wiring:
    """The versions of Keras differ in the number that they give to a layer's first call.

    But each call is read somewhere, so the numbers that are read stand for the calls in their order.
    """
    parts = {part.name: part for part in model.members}
    require(len(parts) == len(model.members), "two of its layers have one name")
    calls = {(name, at): call_of(part, node) for name, part in parts.items() for at, node in enumerate(part.calls)}

    def as_argument(source: Source) -> Source:
        """Keras 3 numbers the calls of an inner model from 1 among the outputs, and from 0 elsewhere."""
        is_shifted = model.version >= (3,) and parts[source.layer].kind == "Functional"
        return Source(source.layer, source.call - is_shifted, source.output)

    inputs = with_sources(model.option("input_layers"), {})
    outputs = mapped(as_argument, with_sources(model.option("output_layers"), {}))
    read = sources_in([inputs, outputs, *([call.arguments, call.keywords] for call in calls.values())])
    numbers: dict[str, dict[int, int]] = defaultdict(dict)
    for source in sorted(read, key=lambda source: source.call):
        numbers[source.layer].setdefault(source.call, len(numbers[source.layer]))
    require(numbers.keys() <= parts.keys(), "it shares a layer with an inner model, which Keras 2 cannot save")
    for name, found in numbers.items():
        require(len(found) == max(1, len(parts[name].calls)), f"the calls of {parts[name]} cannot be told apart")

    def renumbered(x: Any) -> Any:
        return Source(x.layer, numbers[x.layer][x.call], x.output) if isinstance(x, Source) else x

    counts: dict[tuple[str, int], int] = defaultdict(int)
    for source in map(renumbered, read):
        counts[source.layer, source.call] = max(counts[source.layer, source.call], source.output + 1)
    calls = {key: Call(call.part, *mapped(renumbered, [call.arguments, call.keywords])) for key, call in calls.items()}
    before = {key: [(x.layer, x.call) for x in sources_in([*call[1:]])] for key, call in calls.items()}
    in_order = {key: calls[key] for key in TopologicalSorter(before).static_order() if key in calls}
    return Wiring(mapped(renumbered, inputs), mapped(renumbered, outputs), in_order, counts)
