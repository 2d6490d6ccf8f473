import numpy as np

from edge_ml.ir.ops.layout import Input
from edge_ml.quantize.value import Value, rescale


def test_a_zero_that_lies_beyond_32_bits_of_fine_steps_is_still_met():
    node = Input(1, 1, 16)()
    x = Value(node, np.array([1e-10]), np.array([3.0]), {node: np.array([[[-9]], [[9]]])})
    y = rescale(x, 0.001, 0.0, -(2**15), 2**15 - 1, exact=True)
    assert y.seen.tolist() == [[3000], [3000]] and abs(y.zero[0]) < 1e-6
