import csv
import io
import json
import re

import flatbuffers
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from skl2onnx import to_onnx
from sklearn.datasets import load_diabetes, load_wine
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import edge_ml
from edge_ml import InputError
from edge_ml.engines.runner import Declaration, open_runner
from edge_ml.interchange.tflite_writer import TfliteWriter, record
from sensors_sim.scenarios.motor import STATES, motor
from tests.support.back_ends import everywhere
from tests.support.families import motors

pytestmark = pytest.mark.filterwarnings("ignore")
WINDOWS = motor(seed=2, machines=4, seconds=0.2)[["ax", "ay", "az"]].to_numpy(np.float32).reshape(-1, 50, 3)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def networks(torch):
    nn = torch.nn

    class Applied(nn.Module):
        def __init__(self, function, *layers):
            super().__init__()
            self.function, self.layers = function, nn.Sequential(*layers)

        def forward(self, x):
            return self.function(x, self.layers(x))

    return {
        "plain": [
            nn.Conv1d(3, 8, 5, stride=2, padding=2),
            nn.BatchNorm1d(8),
            nn.ReLU(),
            nn.MaxPool1d(2),
            nn.Conv1d(8, 6, 3, padding="same"),
            nn.Tanh(),
            nn.AdaptiveAvgPool1d(1),
            nn.Flatten(),
            nn.Linear(6, 5),
            nn.Softmax(1),
        ],
        "depthwise": [
            nn.BatchNorm1d(3),
            nn.Conv1d(3, 6, 4, groups=3, dilation=2, padding=1),
            nn.Conv1d(6, 8, 1, groups=2),
            nn.ReLU(),
            nn.BatchNorm1d(8),
            nn.AvgPool1d(3, 2, 1, count_include_pad=False),
            nn.MaxPool1d(4, 3, 1, ceil_mode=True),
            Applied(lambda x, _: x.view(x.size(0), -1)),
            nn.Dropout(),
            nn.Linear(64, 5),
        ],
        "residual": [
            nn.Conv1d(3, 6, 3),
            nn.Sigmoid(),
            Applied(torch.add, nn.Conv1d(6, 6, 3, padding=1), nn.BatchNorm1d(6), nn.ReLU()),
            nn.AvgPool1d(5, 5, 2),
            Applied(lambda x, _: x.transpose(1, 2)),
            nn.Linear(6, 7),
            Applied(lambda x, _: x.amax(1)),
            nn.Linear(7, 5),
            nn.LogSoftmax(1),
        ],
        "unsupported": [nn.Conv1d(3, 4, 3), Applied(lambda _x, y: y.sin()), nn.Flatten()],
    }


def written_by_torch(torch, name, path, **options):
    """Trained for a moment, so that its classes differ and its batch norms have seen data."""
    torch.manual_seed(0)
    net, X = torch.nn.Sequential(*networks(torch)[name]), torch.from_numpy(WINDOWS).transpose(1, 2)
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(X), torch.arange(len(X)) // 8 % 5).backward()
        optimizer.step()
    torch.onnx.export(net.eval(), (X[:2],), path, input_names=["x"], verbose=False, **options)
    return net(X).detach().numpy()


@pytest.mark.parametrize(
    "options", [{"dynamo": True}, {"dynamo": False, "dynamic_axes": {"x": {0: "batch"}}}], ids=["dynamo", "script"]
)
@pytest.mark.parametrize("name", ["plain", "depthwise", "residual"])
@pytest.mark.slow
def test_networks_from_pytorch(torch, name, options, tmp_path):
    scores = written_by_torch(torch, name, tmp_path / "net.onnx", **options)
    model = edge_ml.from_onnx(tmp_path / "net.onnx", motors())
    assert (tmp_path / "net.onnx.data").exists() == options["dynamo"]
    assert (model.labels, model.contract.window, model.contract.rate_hz) == (tuple(sorted(STATES)), 50, 2000)
    assert len(set(scores.argmax(axis=1))) > 2
    assert (np.array(everywhere(model, WINDOWS)) == np.array(model.labels)[scores.argmax(axis=1)]).mean() >= 0.98


def test_the_import_command_and_the_network_as_it_is(torch, command, motor_files, tmp_path):
    written_by_torch(torch, "plain", tmp_path / "net.onnx", dynamo=False)
    labels = ["--labels", ",".join(STATES)]
    report = json.loads(command("import", "net.onnx", "motor.csv", *labels, "-o", "m.edgeml", "--json").stdout)
    ours, theirs = (
        pd.read_csv(io.StringIO(command("predict", *model, "motor.csv").stdout))
        for model in (["m.edgeml"], ["net.onnx", "--channels", "ax,ay,az", *labels])
    )
    assert report["labels"] == sorted(STATES)
    assert (ours["prediction"] == theirs["prediction"]).mean() == report["float_agreement"] >= 0.995
    assert (ours["confidence"] - theirs["confidence"]).abs().median() < 0.02


def test_what_cannot_be_imported_says_why(torch, tmp_path):
    written_by_torch(torch, "unsupported", path := tmp_path / "net.onnx", dynamo=False)
    with pytest.raises(InputError, match=re.escape('Sin (node "/1/Sin") is not supported')):
        edge_ml.from_onnx(path, motors())
    written_by_torch(torch, "plain", path, dynamo=True)
    with pytest.raises(InputError, match="does not fit 2 channels"):
        edge_ml.from_onnx(path, motors().drop(columns="az"))
    with pytest.raises(InputError, match="5 outputs or classes, but --labels names 2"):
        edge_ml.from_onnx(path, motors(), labels="a,b")
    (tmp_path / "net.onnx.data").unlink()
    with pytest.raises(InputError, match=r"is damaged.*net\.onnx\.data"):
        edge_ml.from_onnx(path, motors())


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize(("activation", "names"), [("relu", ["red", "rosé", "white"]), ("logistic", [7, 3, 3])])
def test_classifiers_from_skl2onnx(activation, names, zipmap, tmp_path):
    X, y = load_wine(return_X_y=True)
    original = make_pipeline(
        StandardScaler(), MLPClassifier((8, 8), activation, learning_rate_init=0.02, random_state=0)
    )
    expected = original.fit(X, np.array(names)[y]).predict(X).tolist()
    (path := tmp_path / "net.onnx").write_bytes(
        to_onnx(original, np.float32(X[:1]), options={"zipmap": zipmap}).SerializeToString()
    )
    assert everywhere(edge_ml.from_onnx(path, X), X) == expected
    declared = Declaration(",".join("abcdefghijklm"), ",".join(map(str, original.classes_)))
    runner = open_runner(path, "auto", declared)
    assert runner.interface.answers(runner.run(X[:, None])).tolist() == expected


def test_a_regressor_from_skl2onnx(tmp_path):
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    original = MLPRegressor(hidden_layer_sizes=(8,), learning_rate_init=0.1, random_state=0).fit(X.to_numpy(), y)
    (path := tmp_path / "net.onnx").write_bytes(to_onnx(original, X.to_numpy(np.float32)).SerializeToString())
    model = edge_ml.from_onnx(path, X.assign(target=y))
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"X": X.to_numpy(np.float32)})
    assert np.quantile(np.abs(model.predict(X) - expected[:, 0]), 0.99) < 0.01 * y.std()


def int8_network():
    """Scores (a - b, b - a) for an input (a, b) of 100 to 110, as a converter would quantize it."""
    writer = TfliteWriter()

    def quantized(shape, step, zero, dtype="int8", values=None):
        tensor = writer.tensor(shape, dtype, 0 if values is None else writer.buffer(np.array(values, dtype).tobytes()))
        writer.tensors[tensor].quantization = record("QuantizationParameters", scale=[step], zeroPoint=[zero])
        return tensor

    given, scores = quantized([1, 2], 0.5, -120), quantized([1, 2], 0.1, 20)
    layer = [
        given,
        quantized([2, 2], 0.01, 0, values=[100, -100, -100, 100]),
        quantized([2], 0.005, 0, "int32", [0, 0]),
    ]
    writer.operator("FULLY_CONNECTED", layer, scores)
    writer.operators[0].builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
    writer.operators[0].builtinOptions = record("FullyConnectedOptions")
    graph = record("SubGraph", tensors=writer.tensors, operators=writer.operators, inputs=[given], outputs=[scores])
    codes = [record("OperatorCode", builtinCode=9, deprecatedBuiltinCode=9, version=4)]
    builder = flatbuffers.Builder()
    model = record("Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=writer.buffers)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return builder.Output()


def test_an_int8_tflite_network_gets_its_quantization_applied(command, tmp_path):
    (tmp_path / "own.tflite").write_bytes(int8_network())
    (tmp_path / "rows.csv").write_text("b,a\n104,105\n110,100\n100,100.5\n")
    printed = command("predict", "own.tflite", "rows.csv", "--channels", "a,b", "--labels", "up,down").stdout
    rows = list(csv.reader(io.StringIO(printed)))[1:]
    assert rows == [["up", "0.88", "false"], ["down", "1.0", "false"], ["up", "0.73", "false"]]
    assert "--channels and --labels" in command("predict", "own.tflite", "rows.csv", expect=2).stderr


@pytest.mark.slow
def test_a_network_with_variables_that_runs_as_it_is_keeps_them_for_each_stream(shared_data):
    path = shared_data / "stateful" / "vad.tflite"
    counts = (100 * np.sin(np.arange(900)[:, None] / 9 + np.arange(40) / 5) ** 3).astype(np.int8).reshape(-1, 1, 3, 40)
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    (given,), (output,) = interpreter.get_input_details(), interpreter.get_output_details()
    expected = []
    for window in counts:
        interpreter.set_tensor(given["index"], window)
        interpreter.invoke()
        expected.append(interpreter.get_tensor(output["index"]).item())
    runner = open_runner(path, "auto", Declaration(",".join(f"band{at}" for at in range(40)), "quiet,speech"))
    step, zero = given["quantization"]
    windows = (counts[:, 0].astype(np.float32).repeat(2, axis=0) - zero) * step
    outputs = runner.run(windows, states=runner.interface.layout.start(2), owners=np.arange(len(windows)) % 2)
    moved = outputs["scores"][:, 1].reshape(-1, 2).T - expected  # the scores are the bytes, less that of one half
    assert len(set(expected)) > 5 and not np.ptp(moved)
