"""Networks that are old, broken, stateful or made for scaled input."""

import json

import flatbuffers
import numpy as np
import onnx
import pandas as pd
import pytest
from ai_edge_litert import schema_py_generated as schema

import edge_ml
from edge_ml import InputError
from edge_ml.engines.runner import Declaration, open_runner
from edge_ml.interchange.tflite_writer import TfliteWriter, record

X = np.random.default_rng(0).normal(size=(600, 3)).astype(np.float32)
BEST = X.argmax(axis=1)


def network(path, body, opset=18, shape="N,3", weights="float[3,3] w = {1,0,0, 0,1,0, 0,0,1}", functions=""):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : {opset}, "own" : 1]>
        net (float[{shape}] x) => (float[N,K] y) <{weights}> {{ {body} }} {functions}""")
    onnx.save(model, path / "net.onnx")
    return path / "net.onnx"


@pytest.mark.parametrize("opset", [9, 11, 12])
def test_old_opsets_import(opset, tmp_path):
    body = "a = Unsqueeze<axes=[1]>(x) b = Squeeze<axes=[1]>(a) c = MatMul(b, w) y = Softmax(c)"
    assert (edge_ml.from_onnx(network(tmp_path, body, opset), X).predict(X) == BEST).mean() >= 0.995


def test_a_local_function_is_inlined(tmp_path):
    layer = '<domain: "own", opset_import: ["" : 18]> Layer (a, b) => (c) { c = Gemm(a, b) }'
    path = network(tmp_path, "y = own.Layer(x, w)", functions=layer)
    assert (edge_ml.from_onnx(path, X, task="classify").predict(X) == BEST).mean() >= 0.995


@pytest.mark.parametrize("weight", [np.nan, np.inf])
def test_a_weight_that_is_no_number_is_refused(weight, tmp_path):
    model = onnx.load(path := network(tmp_path, "y = MatMul(x, w)"))
    model.graph.initializer[0].float_data[4] = weight
    onnx.save(model, path)
    with pytest.raises(InputError, match=r"MatMul .* has a weight that is NaN or infinite"):
        edge_ml.from_onnx(path, X)


@pytest.mark.parametrize("shape", ["2147483648,3", "N,2147483648", "N,2147483648,3"])
def test_a_huge_input_is_refused(shape, tmp_path):
    with pytest.raises(InputError, match="The limits are 1,048,576 values"):
        edge_ml.from_onnx(network(tmp_path, "y = Flatten(x)", shape=shape), X)


def test_a_dilated_pool_with_automatic_padding_is_refused(tmp_path):
    body = 'p = MaxPool<kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER">(x) y = Flatten(p)'
    with pytest.raises(InputError, match=r"MaxPool .* explicit pads"):
        edge_ml.from_onnx(network(tmp_path, body, shape="N,3,8"), X, task="regress")


def test_labels_in_a_list_keep_their_type(tmp_path):
    model = edge_ml.from_onnx(network(tmp_path, "y = MatMul(x, w)"), X, labels=["0", "1", "2"])
    assert model.predict(np.eye(3)).tolist() == ["0", "1", "2"]


def test_a_network_that_wants_scaled_input(command, tmp_path):
    network(tmp_path, "y = Softmax(x)")
    raw = pd.DataFrame(X * [1, 100, 0.1] + [1000, 500, 7], columns=list("abc"))
    raw.assign(label=np.array(list("pqr"))[BEST]).to_csv(tmp_path / "raw.csv", index=False)
    said = command("import", "net.onnx", "raw.csv", "-o", "m.edgeml").stderr
    assert "no better than chance" in said and "pass --standardize" in said
    scaled = ["--input-mean", "1000,500,7", "--input-std", "1,100,0.1"]
    assert "accuracy 1.000" in command("import", "net.onnx", "raw.csv", *scaled, "-o", "m.edgeml").stdout
    assert (edge_ml.load(tmp_path / "m.edgeml").predict(raw) == np.array(list("pqr"))[BEST]).all()
    done = command("import", "net.onnx", "raw.csv", "--standardize", "-o", "m.edgeml", "--json")
    assert json.loads(done.stdout)["accuracy"] > 0.93 and "chance" not in done.stderr


def test_chance_is_called_out_though_every_class_is_answered(tmp_path, caplog):
    frame = pd.DataFrame(X, columns=list("abc")).assign(label=np.roll(BEST, 1))
    model = edge_ml.from_onnx(network(tmp_path, "y = Softmax(x)"), frame)
    assert model.facts["accuracy"] == pytest.approx((np.roll(BEST, 1) == BEST).mean(), abs=0.005)
    assert "no better than chance" in caplog.text


def finished(writer, given, scores):
    graph = record("SubGraph", tensors=writer.tensors, operators=writer.operators, inputs=[given], outputs=[scores])
    numbers = [getattr(schema.BuiltinOperator, op) for op in writer.codes]
    codes = [record("OperatorCode", builtinCode=n, deprecatedBuiltinCode=min(n, 127), version=1) for n in numbers]
    builder = flatbuffers.Builder()
    model = record("Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=writer.buffers)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return builder.Output()


def with_options(writer, kind, **fields):
    writer.operators[-1].builtinOptionsType = getattr(schema.BuiltinOptions, kind)
    writer.operators[-1].builtinOptions = record(kind, **fields)


def fused_lstm():
    """Its state is in variable tensors, as the converter leaves Keras's LSTM."""
    writer, rng = TfliteWriter(), np.random.default_rng(0)

    def weights(*shape):
        return writer.tensor(shape, "float32", writer.buffer(rng.normal(size=shape).astype(np.float32).tobytes()))

    given, states = writer.tensor([1, 1, 3], "float32"), [writer.tensor([1, 3], "float32") for _ in range(2)]
    for state in states:
        writer.tensors[state].isVariable = True
    gates = [weights(3, 3) for _ in range(8)] + [-1] * 3 + [weights(3) for _ in range(4)] + [-1] * 2
    scores = writer.tensor([1, 1, 3], "float32")
    writer.operator("UNIDIRECTIONAL_SEQUENCE_LSTM", [given, *gates, *states, -1, -1, -1, -1], scores)
    with_options(writer, "UnidirectionalSequenceLSTMOptions", fusedActivationFunction=4)
    return finished(writer, given, scores)


def test_no_window_sees_the_state_of_another(tmp_path):
    (path := tmp_path / "own.tflite").write_bytes(fused_lstm())

    def confidences(rows):
        return (
            open_runner(path, "auto", Declaration("a,b,c", "p,q,r")).run(rows[:, None])["confidence"].ravel().tolist()
        )

    together = confidences(X[:20])
    assert together == [confidences(row[None])[0] for row in X[:20]]
    assert len(set(together)) > 5
