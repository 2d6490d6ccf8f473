"""A function that was applied to tensors is saved as a TFOpLambda by Keras 2, and as an operation by Keras 3.

A translation has the function's own arguments, so one that it does not know is refused.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from edge_ml.ir.node import GraphError, require
from edge_ml.networks.keras.activations import FUNCTIONS, softmax
from edge_ml.networks.keras.parts import Part, shown
from edge_ml.networks.layers import Layer, constant
from edge_ml.networks.normalise import layout
from edge_ml.networks.normalise.arithmetic import activated, binary, clipped, magnitude, reduced, scaled

SYNONYMS = {
    **dict.fromkeys(("slice_spec", "key"), "index"),
    **dict.fromkeys(("num_or_size_splits", "indices_or_sections"), "count"),
    "x2": "y",
    "newshape": "shape",
    "axes": "perm",
    "clip_value_min": "x_min",
    "clip_value_max": "x_max",
}


def operand(x: Any) -> Layer:
    return x if isinstance(x, Layer) else constant(np.asarray(x, np.float64))


def pairwise(kind: str, x: Any, y: Any) -> Layer:
    return binary(kind, operand(x), operand(y))


def divide(x: Any, y: Any) -> Layer:
    return pairwise("div", x, y) if isinstance(y, Layer) else scaled(x, 1 / np.asarray(y, np.float64))


def listed(axis: Any) -> list[int]:
    return [] if axis is None else list(np.ravel(axis).tolist())


def reduction(kind: str, x: Layer, axis: Any = None, keepdims: bool = False) -> Layer:
    axes = [layout.axis_in(len(x.shape), each) for each in listed(axis)]
    require(axes and 0 not in axes, "it mixes the examples of a batch")
    return reduced(kind, x, axes, keepdims)


def item(x: Layer, index: Any) -> Layer:
    """Indexes as Python does, with numbers, slices, None and an ellipsis."""
    keys = list(index) if isinstance(index, list) else [index]
    require(all(key is None or key is ... or isinstance(key, int | slice) for key in keys), "its index is not plain")
    if ... in keys:
        at = keys.index(...)
        keys[at : at + 1] = [layout.WHOLE] * (len(x.shape) + keys.count(None) + 1 - len(keys))
    require(keys[0] == layout.WHOLE, "it picks among the examples of a batch")
    axis = 0
    for key in keys:
        if key is None:
            x = layout.expanded(x, [axis])
        elif isinstance(key, slice):
            x = layout.sliced(x, [*[layout.WHOLE] * axis, key])
        else:
            x = layout.taken(x, axis, np.array(key))
        axis += not isinstance(key, int)
    return x


def split(x: Layer, count: Any, axis: int = 0) -> list[Layer]:
    require(isinstance(count, int) and count <= x.shape[axis], "its parts are not equal ones")
    return layout.split(x, axis, [x.shape[axis] // count] * count)


def cast(x: Layer, dtype: str) -> Layer:
    require(dtype in ("float32", "float64"), "it rounds")
    return x


def transpose(x: Layer, perm: Sequence[int], conjugate: bool = False) -> Layer:
    """Real numbers are their own conjugates."""
    return layout.transposed(x, perm)


OPERATORS: dict[str, Callable[..., Layer | list[Layer]]] = {
    **{name: FUNCTIONS[name] for name in ("relu", "relu6", "sigmoid", "tanh", "silu", "selu", "softplus")},
    **{kind: partial(pairwise, kind) for kind in ("add", "maximum", "minimum")},
    "subtract": partial(pairwise, "sub"),
    "multiply": partial(pairwise, "mul"),
    **dict.fromkeys(("divide", "truediv", "truedivide"), divide),
    "negative": lambda x: scaled(x, -1.0),
    "square": lambda x: binary("mul", x, x),
    "sqrt": partial(activated, "sqrt"),
    **dict.fromkeys(("abs", "absolute"), magnitude),
    **dict.fromkeys(("clip", "clipbyvalue"), lambda x, x_min, x_max: clipped(x, (float(x_min), float(x_max)))),
    "softmax": softmax,
    **dict.fromkeys(("mean", "reducemean"), partial(reduction, "mean")),
    **dict.fromkeys(("sum", "reducesum"), partial(reduction, "sum")),
    **dict.fromkeys(("max", "reducemax"), partial(reduction, "reduce_max")),
    **dict.fromkeys(("min", "reducemin"), partial(reduction, "reduce_min")),
    **dict.fromkeys(("concat", "concatenate"), lambda parts, axis: layout.joined(parts, axis)),
    "stack": lambda parts, axis=0: layout.joined([layout.expanded(x, [axis]) for x in parts], axis),
    "split": split,
    "getitem": item,
    "reshape": lambda x, shape: layout.reshaped(x, shape),
    "transpose": transpose,
    "expanddims": lambda x, axis: layout.expanded(x, listed(axis)),
    "squeeze": lambda x, axis: layout.squeezed(x, listed(axis)),
    "cast": cast,
    "identity": lambda x: x,
}
SPACES = ("", "math", "nn", "__operators__", "compat.v1", "compat.v1.math", "compat.v1.nn")
"""TensorFlow has other functions of the same names elsewhere, as in tf.image and tf.sparse."""


def name_of(part: Part) -> str:
    """Returns the key in `OPERATORS` for names such as "math.reduce_mean" and "ExpandDims"."""
    space, _, name = str(part.config.get("function", part.kind)).rpartition(".")
    return name.replace("_", "").lower() if space in SPACES else ""


def applied(part: Part, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Layer]:
    translation = OPERATORS[name_of(part)]
    options = part.config if part.version >= (3,) else {}
    given = {key: value for key, value in {**options, **keywords}.items() if value is not None and key != "name"}
    try:
        bound = inspect.signature(translation).bind(*arguments, **{SYNONYMS.get(key, key): given[key] for key in given})
    except TypeError:
        raise GraphError(f"it is not supported with the arguments {shown(sorted(given))}") from None
    result = translation(*bound.args, **bound.kwargs)
    return result if isinstance(result, list) else [result]
