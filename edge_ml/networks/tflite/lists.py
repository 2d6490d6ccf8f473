"""TensorFlow's lists of tensors carry a loop's results. A list is a layer of its items until it is stacked."""

from collections.abc import Callable, Sequence

import numpy as np

from edge_ml.ir.node import require
from edge_ml.networks.layers import Layer, constant
from edge_ml.networks.loops import MAX_STEPS, TOO_LONG
from edge_ml.networks.normalise import layout
from edge_ml.networks.tflite.operands import Operands


def listed(items: Sequence[Layer]) -> Layer:
    return Layer("list", tuple(items), (len(items),))


def items_of(given: Operands) -> list[Layer]:
    x = given.layer()
    require(x.kind == "list", "its input is no list of tensors")
    return list(x.inputs)


def place_in(items: Sequence[Layer], given: Operands) -> int:
    (at,) = given.numbers(1)
    require(0 <= at < len(items), f"its list has no item {at}")
    return int(at)


def reserve(given: Operands) -> Layer:
    """An item that is never set holds zeros."""
    (count,) = given.numbers(1)
    require(count <= MAX_STEPS, TOO_LONG)
    return listed([constant(np.float32(0))] * count)


def from_tensor(given: Operands) -> Layer:
    x = given.layer()
    require(x.shape[0] <= MAX_STEPS, TOO_LONG)
    return listed([layout.taken(x, 0, np.array(at)) for at in range(x.shape[0])])


def get_item(given: Operands) -> Layer:
    items = items_of(given)
    return items[place_in(items, given)]


def set_item(given: Operands) -> Layer:
    items = items_of(given)
    items[place_in(items, given)] = given.layer(2)
    return listed(items)


def stack(given: Operands) -> Layer:
    items = items_of(given)
    shape = max((item.shape for item in items), key=len)
    return layout.stacked([layout.broadcast(item, shape) for item in items], 0)


BY_NAME = {"Reserve": reserve, "FromTensor": from_tensor, "GetItem": get_item, "SetItem": set_item, "Stack": stack}
TRANSLATIONS: dict[str, Callable[[Operands], Layer]] = {
    f"CUSTOM {prefix}TensorList{name}": translation for name, translation in BY_NAME.items() for prefix in ("", "Flex")
}
"""LiteRT itself has none of these."""
