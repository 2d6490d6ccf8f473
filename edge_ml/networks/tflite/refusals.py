"""An operator that cannot be imported is refused by its cause, where that is known."""

from edge_ml.networks.tflite.keeping import KEEPING
from edge_ml.networks.tflite.operators import COMPUTING, is_fused
from edge_ml.networks.tflite.records import Operator
from edge_ml.networks.translation import UNKNOWN

CAUSES = {
    ("NOT_EQUAL", "REDUCE_ANY", "REDUCE_ALL", "REVERSE_SEQUENCE"): (
        "It belongs to masking, and a window always has all its samples. Convert the network without the mask"
    ),
    ("SVDF",): "An SVDF layer cannot be imported. A depthwise convolution over time does the same job",
    ("IF", "WHERE"): "A network may not branch on its data",
    ("RFFT2D", "COMPLEX_ABS", "CUSTOM Signal", "CUSTOM AudioSpectrogram", "CUSTOM Mfcc", "CUSTOM AudioMicrofrontend"): (
        "It belongs to a front end for sound. Convert the network from its features on, and pass --features"
    ),
    ("CUSTOM ethos-u", "CUSTOM edgetpu"): "The file is compiled for an accelerator. Import it as it was before that",
    ("CUSTOM Flex",): "It is one of TensorFlow's own operators, of which only the lists of a loop can be imported",
}
"""A custom operator is known by the start of its name."""
WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


def unknown(operator: Operator, is_int8: bool) -> str:
    """Ends a sentence that refuses an operator, if it has no translation."""
    kind = operator.kind
    if kind == "WHILE" or kind in COMPUTING or kind in KEEPING or is_fused(kind, is_int8):
        return ""
    for names, cause in CAUSES.items():
        if kind in names or (kind.startswith("CUSTOM") and kind.startswith(names)):
            return f"is not supported. {cause}"
    return UNKNOWN


def wrong_type(operator: Operator, is_int8: bool) -> str:
    """Says which of an operator's types does not belong in its network, if one does not."""
    if is_fused(operator.kind, is_int8) or operator.kind == "WHILE":
        return ""
    if not is_int8:
        plain = [tensor.dtype for tensor in operator.outputs if not tensor.is_quantized]
        odd = [dtype for dtype in plain if dtype not in ("float32", "int32", "int64", "bool", "variant")]
        return f"it computes in {odd[0]}, and not in float32" if odd else ""
    if operator.kind in KEEPING:
        return ""
    types = [tensor.dtype for tensor in (*operator.outputs, *operator.inputs) if tensor]
    if odd := [dtype for dtype in types if dtype in ("float32", "uint8", "int16")]:
        return f"it computes in {odd[0]}. Convert the whole network to int8"
    weights = operator.input(1) if operator.kind in WEIGHTED else None
    return f"its weights are {weights.dtype}, and only int8 is taken" if weights and weights.dtype != "int8" else ""
