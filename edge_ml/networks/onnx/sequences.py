"""A sequence is a list of tensors, as PyTorch writes for `unbind` or for a list that a loop appends to."""

from collections.abc import Iterable

import numpy as np

from edge_ml.ir.node import require
from edge_ml.networks.layers import Layer, constant
from edge_ml.networks.loops import MAX_STEPS, TOO_LONG
from edge_ml.networks.normalise import layout
from edge_ml.networks.onnx.operators import Attributes, OnnxTranslation, concat, data_of


def sequence(items: Iterable[Layer]) -> Layer:
    """Gives a layer that only holds its inputs. Those that read it take them out, so it is in no network."""
    return Layer("sequence", tuple(items), ())


def inserted(_attributes: Attributes, held: Layer, item: Layer, given: Layer | None = None) -> Layer:
    items = list(held.inputs)
    items.insert(np.asarray(data_of(given, len(items))).item(), item)
    return sequence(items)


def split_to_sequence(attributes: Attributes, x: Layer, given: Layer | None = None) -> Layer:
    axis = attributes.get("axis", 0)
    lengths = np.asarray(data_of(given, 1))
    require(x.shape[axis] <= MAX_STEPS * max(1, lengths.min()), TOO_LONG)
    if not lengths.ndim:
        lengths = np.diff(np.arange(0, x.shape[axis], int(lengths)), append=x.shape[axis])
    parts = layout.split(x, axis, lengths.tolist())
    return sequence(parts if given or attributes.get("keepdims", 1) else (layout.squeezed(x, [axis]) for x in parts))


def concat_from_sequence(attributes: Attributes, held: Layer) -> Layer:
    new_axes = [attributes["axis"]] if attributes.get("new_axis") else []
    return concat(attributes, *(layout.expanded(x, new_axes) for x in held.inputs))


TRANSLATIONS: dict[str, OnnxTranslation] = {
    **dict.fromkeys(("SequenceEmpty", "SequenceConstruct"), lambda _attributes, *items: sequence(items)),
    "SequenceInsert": inserted,
    "SequenceAt": lambda _attributes, held, at: held.inputs[data_of(at).item()],
    "SequenceLength": lambda _attributes, held: constant(np.int64(len(held.inputs))),
    "SplitToSequence": split_to_sequence,
    "ConcatFromSequence": concat_from_sequence,
}
