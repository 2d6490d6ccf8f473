"""The importer takes a batch along the first axis. An ONNX input may have it along the second, or have none."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx
from numpy.typing import NDArray

from edge_ml.interchange.runtimes import FreeShape, RuntimeSession
from edge_ml.networks.file import End, NetworkFile
from edge_ml.networks.layers import Layer
from edge_ml.networks.normalise import layout
from edge_ml.networks.onnx import pointwise, recurrent
from edge_ml.networks.onnx.operators import attributes_of
from edge_ml.networks.translation import Known, Operation

KEEPING_AXES = {*pointwise.TRANSLATIONS, "Identity", "Cast", "Dropout", "MatMul", "LayerNormalization"}
SWAP = (1, 0, 2)


def has_steps_first(nodes: Sequence[onnx.NodeProto], name: str) -> bool:
    """Returns whether an input reaches a recurrent layer that takes steps × batch × features, with its axes unmoved."""
    reached = {name}
    for node in nodes:
        if node.op_type in KEEPING_AXES and reached.intersection(node.input):
            reached.update(node.output)
        elif node.op_type in recurrent.FORMS and node.input[0] in reached:
            return not attributes_of(node).get("layout")
    return False


def has_no_batch(file: NetworkFile, shape: FreeShape) -> bool:
    """A first axis is no batch if it is the only one, or if no output begins with its length."""
    firsts = [output.shape[0] for output in file.outputs.values() if output.shape]
    if len(shape) == 1:
        return (
            len(file.inputs) == 1 or all(output.shape != shape for output in file.outputs.values()) or len(firsts) == 1
        )
    return bool(shape and firsts) and shape[0] not in (None, 1, *firsts) and None not in firsts


def with_input_as(file: NetworkFile, name: str, shape: FreeShape, is_swapped: bool) -> NetworkFile:
    """Gives an input another shape, which is turned into the file's own by swapping two axes or dropping the first."""
    at, key = list(file.inputs).index(name), (name, "with the batch first")

    def translate(known: Known) -> Layer:
        return layout.transposed(known[key], SWAP) if is_swapped else layout.squeezed(known[key], [0])

    def run(*batches: NDArray[Any]) -> dict[str, Any]:
        own = batches[at].transpose(SWAP) if is_swapped else batches[at][0]
        return file.session.run(*batches[:at], own, *batches[at + 1 :])

    inputs = {**file.inputs, name: End(key, shape)}
    return replace(
        file,
        inputs=inputs,
        session=RuntimeSession(tuple(end.shape for end in inputs.values()), run),
        operations=[Operation(f'its input "{name}"', [key], [name], translate), *file.operations],
    )


def with_batch_first(file: NetworkFile, nodes: Sequence[onnx.NodeProto]) -> NetworkFile:
    for name, (_, shape, _) in file.inputs.items():
        if len(shape) == 3 and has_steps_first(nodes, name):
            file = with_input_as(file, name, (shape[1] or 1, shape[0], shape[2]), is_swapped=True)
        elif has_no_batch(file, shape):
            file = with_input_as(file, name, (1, *shape), is_swapped=False)
    return file
