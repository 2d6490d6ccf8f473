"""Autoencoders that are imported as detectors."""

import json
from types import SimpleNamespace

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import numpy_helper
from onnxruntime import InferenceSession
from onnxruntime.quantization import quantize_static

import edge_ml
from edge_ml import InputError
from edge_ml.ir import build, evaluate
from edge_ml.ir.extremes import extreme_counts
from edge_ml.lowering.reconstruction import NormalRange, beyond_range, reconstruction_error
from edge_ml.model import Channel, Contract
from edge_ml.quantize.counts import counts_of
from sensors_sim.gateway_process import running_gateway
from tests.support.back_ends import everywhere
from tests.support.mqtt import results_on, send, wait_until
from tests.support.streams import Message
from tests.support.tflite_files import Writer, litert_outputs, output_tensors

WINDOW, CHANNELS, CODES = 8, 3, 4
SIZE = WINDOW * CHANNELS
BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(SIZE, CODES)))[0].astype(np.float32)


def windows(count, seed, noise=0.1):
    """Windows that lie near the autoencoder's subspace, in its own order: channels first."""
    random = np.random.default_rng(seed)
    flat = random.normal(size=(count, CODES)) @ BASIS.T * 2 + random.normal(size=(count, SIZE)) * noise
    return flat.reshape(count, CHANNELS, WINDOW).transpose(0, 2, 1).astype(np.float32)


def errors(X):
    flat = X.transpose(0, 2, 1).reshape(len(X), -1).astype(np.float64)
    return ((flat @ BASIS @ BASIS.T - flat) ** 2).mean(axis=1)


@pytest.fixture(scope="module")
def autoencoder(tmp_path_factory):
    """Projects onto `BASIS`, by way of a ReLU for each sign."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 18]>
        net (float[N,{CHANNELS},{WINDOW}] x) => (float[N,{CHANNELS},{WINDOW}] y)
        <int64[3] shape = {{-1, {CHANNELS}, {WINDOW}}}>
        {{ f = Flatten(x) h = MatMul(f, encoder) r = Relu(h) d = MatMul(r, decoder) y = Reshape(d, shape) }}""")
    both = np.hstack([BASIS, -BASIS])
    model.graph.initializer.extend(
        [numpy_helper.from_array(both, "encoder"), numpy_helper.from_array(both.T, "decoder")]
    )
    onnx.save(model, path := tmp_path_factory.mktemp("autoencoder") / "net.onnx")
    return path


@pytest.fixture(scope="module")
def detector(autoencoder):
    return edge_ml.from_onnx(autoencoder, windows(500, seed=1), task="anomaly", false_alarms=0.05)


def test_the_score_is_the_mean_squared_error(detector):
    X = np.concatenate([windows(200, seed=2), windows(200, seed=3, noise=0.5)])
    assert detector.labels == ("anomaly", "normal")
    assert detector.scores(X)[:, 0] == pytest.approx(errors(X), rel=0.05)


def test_the_threshold_gives_the_false_alarms_that_were_asked_for(detector):
    assert (detector.predict(windows(500, seed=1)) == "anomaly").sum() == 24  # the conformal rank, 476 of 500
    assert detector.facts["threshold"] == pytest.approx(np.sort(errors(windows(500, seed=1)))[475], rel=0.01)
    assert 0.03 < detector.facts["validation"]["false_alarms"] < 0.07


@pytest.mark.parametrize("size", [3, 30, 1e4, 1e30, -1e30])
def test_one_wild_sample_is_an_anomaly(detector, size):
    X = np.ascontiguousarray(windows(SIZE, seed=4))
    X.reshape(SIZE, SIZE)[np.arange(SIZE), np.arange(SIZE)] += size
    assert set(detector.predict(X)) == {"anomaly"}


def test_scaling_and_labels_are_as_in_training(autoencoder):
    X = np.concatenate([windows(150, seed=1), windows(30, seed=2, noise=0.4)])
    X[7, 3, 1] = 1e6  # a glitch, which must set no range
    frame = pd.DataFrame((X * [1, 10, 100] + [0, 5, 1000]).reshape(-1, CHANNELS), columns=["a", "b", "c"])
    frame["recording"] = np.arange(len(frame)) // WINDOW
    frame["state"] = np.where(frame["recording"] < 150, "idle", "worn")
    scaling = {"input_mean": [0, 5, 1000], "input_std": [1, 10, 100]}
    model = edge_ml.from_onnx(autoencoder, frame, label="state", normal="idle", **scaling)
    assert (model.facts["normal"], model.facts["anomalies"], model.facts["examples"]) == (["idle"], ["worn"], 179)
    assert model.scores(X[8:] * [1, 10, 100] + [0, 5, 1000])[:, 0] == pytest.approx(errors(X[8:]), rel=0.01)
    assert edge_ml.evaluate(model, frame)["classes"][0]["recall"] == 1


def test_a_network_that_may_be_an_autoencoder_is_pointed_out(autoencoder, caplog):
    with pytest.raises(InputError, match="it takes 10"):
        edge_ml.from_onnx(autoencoder, windows(9, seed=1))
    assert "--task anomaly" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "anomaly", "false_alarms": 5}, "a share between 0 and 1"),
        ({"task": "regress", "false_alarms": 0.1}, "only for --task anomaly"),
        ({"task": "anomaly", "labels": "a,b"}, "takes no --labels"),
        ({"task": "anomaly"}, "has 20 normal examples"),
    ],
)
def test_what_gives_no_detector_is_refused(autoencoder, options, message):
    with pytest.raises(InputError, match=message):
        edge_ml.from_onnx(autoencoder, windows(20, seed=1), **options)


def test_another_network_is_no_detector(tmp_path):
    text = '<ir_version: 9, opset_import: ["" : 18]> net (float[N,3,8] x) => (float[N,3,1] y) { y = GlobalMaxPool(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    with pytest.raises(InputError, match="takes 24 values and gives 3"):
        edge_ml.from_onnx(tmp_path / "net.onnx", windows(60, seed=1), task="anomaly")


@pytest.mark.parametrize("shape", [(1, 2), (1, 640), (128, 3), (9216, 1), (1031, 2)])
def test_no_saturation_hides_an_error(shape):
    """The reconstruction here is half the input, so the true error is known for any counts."""
    window, channels = shape
    x = counts_of(Contract(tuple(Channel(f"c{at}", step=2**-8) for at in range(channels)), window))
    normal = NormalRange(np.zeros(channels), np.full(channels, 0.5), threshold=0.01)
    error = reconstruction_error(x, x.derive(build.shift(x.node, 1), x.step), normal)
    spikes = np.zeros((16, *shape), np.int64)
    spikes[:, -1, -1] = 2 ** np.arange(16) - 1
    noise = np.random.default_rng(0).integers(-44, 45, (4, *shape)) * 2
    counts = np.concatenate([noise, spikes, extreme_counts(x.node)])
    whole, beyond = (
        each.ravel()
        for each in evaluate([error.node, beyond_range(x, normal, [[-(2**15)], [2**15 - 1]])], {x.node: counts})
    )
    true = (((counts - (counts + 1) // 2) / 256) ** 2).mean(axis=(1, 2))
    assert whole[:4] * error.step[0] == pytest.approx(true[:4], rel=0.02)
    assert not beyond[:4].any()
    assert ((whole * error.step[0] > 0.01) | (beyond == 1))[true > 0.0105].all()


@pytest.mark.slow
def test_every_engine_and_a_chip_give_the_same_verdicts(detector):
    X = np.concatenate([windows(10, seed=5, noise=0.05), windows(10, seed=6, noise=0.5)])
    assert everywhere(detector, X) == ["normal"] * 10 + ["anomaly"] * 10


def int8_autoencoder(least, greatest):
    """The same projection, for input that is quantized from `least` to `greatest`."""
    scale = (greatest - least) / 255
    zero = round(-128 - least / scale)
    basis = BASIS.reshape(CHANNELS, WINDOW, CODES).transpose(1, 0, 2).reshape(SIZE, CODES)
    net = Writer((1, SIZE), scale, zero)
    x = net.input
    for weights, output in ((basis.T, (0.07, 0)), (basis, (scale * 1.1, zero))):
        step = np.abs(weights).max() / 127
        whole = net.constant(np.rint(weights / step), step, dtype="int8")
        x = net.add("FULLY_CONNECTED", [x, whole, None], *output, table="FullyConnected")
    return net, x


def test_an_int8_autoencoder_stays_exact_and_no_saturated_input_is_normal(tmp_path):
    normal = windows(300, seed=1)
    net, y = int8_autoencoder(normal.min(), normal.max())
    model = edge_ml.from_tflite(net.save(tmp_path / "net.tflite"), normal, task="anomaly", window=WINDOW)
    counts = model.quantize(X := windows(200, seed=2, noise=0.2).clip(-3, 3))
    outputs = litert_outputs(net.content(), counts).astype(int)
    inputs = (counts.reshape(-1, SIZE).astype(int) - net.input.zero) * net.input.scale
    assert np.array_equal(output_tensors(model, counts), outputs)
    expected = (((outputs - y.zero) * y.scale - inputs) ** 2).mean(axis=1)
    assert model.scores(X)[:, 0] == pytest.approx(expected, rel=0.01)

    # Clipped to the int8 range, this is a normal window again.
    wild = normal[[normal.max(axis=(1, 2)).argmax()]]
    assert errors(wild) < model.facts["threshold"]
    wild[wild == wild.max()] = 1e6
    assert model.predict(wild).tolist() == ["anomaly"]


def test_an_end_of_the_int8_range_that_is_normal_raises_no_alarm(tmp_path, caplog):
    normal = windows(300, seed=1).clip(-2)
    net, _ = int8_autoencoder(-2, 6)
    model = edge_ml.from_tflite(net.save(tmp_path / "net.tflite"), normal, task="anomaly", window=WINDOW)
    assert (normal == -2).any(axis=(1, 2)).mean() > 0.1
    assert (model.predict(normal) == "anomaly").mean() <= 0.01
    assert "at an end of the network's int8 range" in caplog.text


def test_the_mlperf_autoencoder_through_the_commands(shared_data, command, tmp_path):
    network, normal = (shared_data / "networks" / name for name in ("autoencoder.tflite", "autoencoder_inputs.npz"))
    assert "needs DATA" in command("import", network, "--task", "anomaly", "-o", "m.edgeml", expect=2).stderr
    x = np.load(normal)["x"]
    np.save(tmp_path / "normal.npy", x)
    np.save(tmp_path / "reversed.npy", x[:, ::-1])
    command("import", network, "normal.npy", "--task", "anomaly", "--false-alarms", 0.05, "-o", "m.edgeml")
    report = json.loads(command("evaluate", "m.edgeml", "normal.npy", "reversed.npy", "--json").stdout)
    assert (report["auc"], report["false_alarms"]) == (1, pytest.approx(8 / 196))
    command("verify", "m.edgeml", "normal.npy", "--chip", "cortex-m4")
    command("report", "m.edgeml", "normal.npy", "reversed.npy", "-o", "m.html")
    assert "held out from the threshold" in (tmp_path / "m.html").read_text()


@pytest.mark.slow
def test_a_gateway_publishes_the_score(detector, broker, tmp_path):
    detector.save(path := tmp_path / "m.edgeml")
    X = np.concatenate([windows(1, seed=5, noise=0.05), windows(1, seed=6, noise=0.5)])
    with results_on(broker) as results, running_gateway(path, broker.address, tmp_path / "state"):
        payloads = [json.dumps(dict(zip(detector.contract.names, x.T.tolist(), strict=True))).encode() for x in X]
        send(broker, [Message(f"sensors/{at}/data", payload) for at, payload in enumerate(payloads)])
        wait_until(lambda: len(results) == 2)
    assert [result["prediction"] for result in results.values()] == ["normal", "anomaly"]
    assert [result["score"] for result in results.values()] == detector.scores(X)[:, 0].tolist()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("quantized", [False, True])
def test_a_convolutional_autoencoder_from_pytorch(quantized, tmp_path):
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)
    encoder = nn.Conv1d(3, 8, 5, 2, 2), nn.ReLU(), nn.MaxPool1d(2)
    net = nn.Sequential(*encoder, nn.Upsample(scale_factor=2), nn.ConvTranspose1d(8, 3, 5, 2, 2, output_padding=1))
    first, fresh = (torch.from_numpy(windows(500, seed).transpose(0, 2, 1).copy()) for seed in (1, 2))
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(100):
        optimizer.zero_grad()
        ((net(first) - first) ** 2).mean().backward()
        optimizer.step()
    torch.onnx.export(net, (first,), path := tmp_path / "net.onnx", input_names=["x"], dynamo=False)
    if quantized:
        batches = iter([{"x": first.numpy()}, None])
        quantize_static(path, path, SimpleNamespace(get_next=batches.__next__))
    model = edge_ml.from_onnx(path, windows(500, seed=1), task="anomaly")
    X = fresh.numpy().clip(first.min().item(), first.max().item())
    expected = ((InferenceSession(path).run(None, {"x": X})[0] - X) ** 2).mean(axis=(1, 2))
    scores = model.scores(X.transpose(0, 2, 1))[:, 0]
    assert np.quantile(np.abs(scores - expected), 0.99) < 0.05 * model.facts["threshold"]
    everywhere(model, windows(10, seed=3))
