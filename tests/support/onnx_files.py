"""Writes small ONNX files from text, and runs them both in onnxruntime and as edge-ml translates them."""

import re

import numpy as np
import onnx
import onnxruntime
from numpy.testing import assert_allclose
from onnx import numpy_helper

from edge_ml.networks.encoder import check
from edge_ml.networks.evaluation import evaluate
from edge_ml.networks.formats import read_file


def written(folder, body, takes="float[N,6,4] x", gives="float[N,K] y", opset=20, name="net.onnx", **stored):
    """A name such as w_8_4 stands for random weights of that shape. Keywords are further constants."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : {opset}, "ai.onnx.ml" : 5, "own" : 1]>
        net ({takes}) => ({gives}) {{ {body} }}""")
    rng = np.random.default_rng(1)
    for weights in sorted(set(re.findall(r"\b[a-z]+(?:_\d+)+\b", body))):
        stored[weights] = np.float32(rng.normal(size=[int(length) for length in weights.split("_")[1:]]) / 2)
    for key, values in stored.items():
        values = np.asarray(values)
        model.graph.initializer.append(
            numpy_helper.from_array(np.float32(values) if values.dtype == float else values, key)
        )
    onnx.save(model, folder / name)
    return folder / name


def in_runtime(path, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {session.get_inputs()[0].name: np.float32(x)})[0]


def translated(path, x):
    """Returns the network, which can be lowered, and its output in float."""
    file = read_file(path)
    network = file.network(next(iter(file.outputs)), x.shape)
    check(network.before_probabilities())
    return network, evaluate([network.output], {network.input: x[None]})[0][0]


def assert_translated_exactly(path, shape=(2, 6, 4)):
    x = np.random.default_rng(2).normal(size=shape)
    network, y = translated(path, x)
    assert_allclose(y, in_runtime(path, x), rtol=1e-4, atol=2e-5)
    return network
