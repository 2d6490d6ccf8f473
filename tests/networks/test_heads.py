"""The ways in which users' networks begin and end."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import edge_ml
from edge_ml import InputError
from edge_ml.engines.runner import Declaration, open_runner
from edge_ml.interchange.exported import export
from sensors_sim.gateway_process import running_gateway
from tests.support.families import fitted
from tests.support.mqtt import results_on, send, wait_until
from tests.support.streams import SAMPLES, block

pytestmark = pytest.mark.filterwarnings("ignore")
X = np.random.default_rng(0).normal(size=(600, 3)).astype(np.float32)
ROWS = pd.DataFrame(X, columns=["ax", "ay", "az"])
BEST = X.argmax(axis=1)
LOGITS, ONE = "logits = MatMul(x, same)", "one = MatMul(x, first)"
ARGMAX = "best = ArgMax<axis=1, keepdims=0>(logits)"


@pytest.fixture
def network(tmp_path):
    def write(outputs, *lines, shape="N,3", weights=""):
        model = onnx.parser.parse_model(f"""
            <ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 1]>
            net (float[{shape}] x) => ({outputs})
            <float[3,3] same = {{1,0,0, 0,1,0, 0,0,1}}, float[3,3] turned = {{0,1,0, 0,0,1, 1,0,0}},
             float[3,1] first = {{1,0,0}}, float[3,4] wide = {{1,2,3,4, 4,3,2,1, 0,1,0,1}} {weights}>
            {{ {" ".join(lines)} }}""")
        onnx.save(model, path := tmp_path / "net.onnx")
        return path

    return write


def as_it_is(path, labels, rows=X):
    runner = open_runner(path, "auto", Declaration(",".join(f"c{at}" for at in range(rows.shape[1])), labels))
    return runner.interface.answers(runner.run(rows[:, None]))


HEADS = {
    "index": ("int64[N] best", LOGITS, ARGMAX),
    "index of a softmax": ("int64[N] best", "logits = Softmax(x)", ARGMAX),
    "index and scores": ("int64[N] best, float[N,3] logits", LOGITS, ARGMAX),
    "embedding and index": ("float[N,4] e, int64[N] best", "e = MatMul(x, wide)", LOGITS, ARGMAX),
    "embedding first": ("float[N,4] e, float[N,3] logits", "h = MatMul(x, wide)", "e = Elu(h)", LOGITS),
    "logits and probabilities": ("float[N,3] logits, float[N,3] p", LOGITS, "p = Softmax(logits)"),
}


@pytest.mark.parametrize("head", HEADS)
def test_each_head_gives_the_label_at_the_greatest_score(head, network):
    path, expected = network(*HEADS[head]), np.array([1, 2, 10])[BEST]
    model = edge_ml.from_onnx(path, ROWS, labels="1,2,10")
    assert model.labels == (1, 2, 10)
    assert (model.predict(X) == expected).mean() >= 0.995
    assert as_it_is(path, "1,2,10").tolist() == expected.tolist()


def test_outputs_that_cannot_be_told_apart_are_refused(network):
    path = network("float[N,3] e, float[N,3] logits", "e = MatMul(x, turned)", LOGITS)
    for attempt in (lambda: as_it_is(path, "a,b,c"), lambda: edge_ml.from_onnx(path, ROWS, labels="a,b,c")):
        with pytest.raises(InputError, match='several outputs that fit the labels: "e" of 3, "logits" of 3'):
            attempt()
    with pytest.raises(InputError, match="not clear which are its scores"):
        edge_ml.from_onnx(path, ROWS)
    with pytest.raises(InputError, match='names "a" twice'):
        as_it_is(path, "a,b,A")


@pytest.mark.parametrize("learner", [MLPClassifier((8,), random_state=0), LogisticRegression(), SVC()], ids=str)
@pytest.mark.parametrize("labels", [(1, 2, 3), ("red", "rosé", "white")], ids=str)
def test_classes_counted_from_one_do_not_shift(learner, labels, tmp_path):
    rows, y = load_wine(return_X_y=True)
    original = make_pipeline(StandardScaler(), learner).fit(rows := np.float32(rows), y + 1)
    (path := tmp_path / "net.onnx").write_bytes(to_onnx(original, rows[:1]).SerializeToString())
    expected = np.array(labels)[original.predict(rows) - 1]
    assert as_it_is(path, ",".join(map(str, labels)), rows).tolist() == expected.tolist()


@pytest.mark.parametrize("ending", ["Identity", "Sigmoid"])
def test_a_single_score_is_a_logit_or_a_probability(ending, network):
    path, expected = network("float[N,1] y", ONE, f"y = {ending}(one)"), np.where(X[:, 0] > 0, "off", "on")
    assert as_it_is(path, "on,off").tolist() == expected.tolist()
    assert (edge_ml.from_onnx(path, ROWS, labels="on,off").predict(X) == expected).mean() >= 0.995


@pytest.mark.parametrize(
    ("weights", "ending", "answers", "task"),
    [
        ("first", "Sigmoid", {}, "classify"),
        ("first", "Sigmoid", {"label": BEST % 2}, "classify"),
        ("first", "Sigmoid", {"target": 1 / (1 + np.exp(-X[:, 0]))}, "regress"),
        ("first", "Sigmoid", {"label": BEST}, "regress"),
        ("first", "Identity", {"label": BEST}, "regress"),
        ("first", "Identity", {}, "regress"),
        ("same", "Sigmoid", {}, "multilabel"),
        ("same", "Sigmoid", {"label": BEST}, "classify"),
        ("same", "Sigmoid", {"label": np.array(["a|b", "b", "c"])[BEST]}, "multilabel"),
        ("same", "Sigmoid", dict(zip("abc", (X.T > 0).astype(int), strict=True)), "multilabel"),
        ("same", "Sigmoid", dict(zip("abc", X.T, strict=True)), "regress"),
    ],
)
def test_the_task_is_guessed_aloud(weights, ending, answers, task, network, caplog):
    path = network("float[N,K] y", f"h = MatMul(x, {weights})", f"y = {ending}(h)")
    assert edge_ml.from_onnx(path, ROWS.assign(**answers), label=list(answers)).task == task
    assert f"The task is taken to be {task}." in caplog.text


def test_a_regressor_of_several_targets_from_skl2onnx(tmp_path):
    original = MLPRegressor(hidden_layer_sizes=(8,), learning_rate_init=0.05, random_state=0).fit(X, X[:, :2])
    (path := tmp_path / "net.onnx").write_bytes(to_onnx(original, X[:1]).SerializeToString())
    assert np.abs(edge_ml.from_onnx(path, ROWS).predict(X) - original.predict(X)).max() < 0.03


@pytest.mark.parametrize("name", ["causal", "reflected", "squeezed", "squeezed before a mean"])
def test_padding_and_a_lost_batch_axis(name, tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    pad = torch.nn.functional.pad

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.dense = torch.nn.Conv1d(3, 4, 3), torch.nn.Linear(4, 1)

        def forward(self, x):
            x = self.conv(pad(x, (2, -1), "reflect") if name == "reflected" else pad(x, (2, 0))).relu()
            x = x.squeeze().mean(1) if name == "squeezed before a mean" else x.mean(2, keepdim=True)
            return self.dense(x.squeeze()).squeeze() if "squeezed" in name else self.dense(x.flatten(1))

    net, windows = Net(), torch.from_numpy(X.reshape(-1, 1, 6, 3) + 2).transpose(2, 3)
    torch.onnx.export(net, (windows[0],), path := tmp_path / "net.onnx", dynamo=False)
    expected = np.array([net(window).item() for window in windows])
    actual = edge_ml.from_onnx(path, ROWS + 2).predict(X.reshape(-1, 6, 3) + 2)
    assert np.abs(actual - expected).max() < 0.03 * expected.std()


def test_narrow_recordings_are_refused_or_give_a_model_that_holds_on_others(tmp_path, caplog):
    """Each class is three times as loud as the one before it."""
    y = np.arange(3000) % 4
    windows = np.float32(np.random.default_rng(1).normal(size=(len(y), 8, 3)) * 3.0 ** y[:, None, None])
    original = MLPClassifier((24,), learning_rate_init=0.02, max_iter=40, random_state=0)
    original.fit(rows := windows.reshape(len(y), -1), y)
    (path := tmp_path / "net.onnx").write_bytes(to_onnx(original, rows[:1]).SerializeToString())
    expected = onnxruntime.InferenceSession(path).run(None, {"X": rows})[0]

    def agreement(chosen):
        model = edge_ml.from_onnx(path, windows[chosen].reshape(-1, 3), hop=8, layout="channels-last")
        return (model.predict(windows) == expected).mean()

    assert agreement(np.arange(60)) >= 0.995
    assert agreement((y < 3) & (expected < 3)) >= 0.995
    assert "never answers 3" in caplog.text
    with pytest.raises(InputError, match="never answers 2, 3, so its ranges"):
        agreement(expected < 2)
    assert agreement(np.arange(20)) >= 0.995
    with pytest.raises(InputError, match="has 9 examples, and it takes 10"):
        agreement(np.arange(9))


def test_a_model_holds_on_data_five_times_as_loud(network):
    lines = "h = Relu(x)", "mean = ReduceMean<keepdims=0>(h, time)", "logits = MatMul(mean, same)"
    path = network("float[N,3] logits", *lines, shape="N,4,3", weights=", int64[1] time = {1}")
    quiet, loud = np.random.default_rng(2).uniform(-1, 1, (2, 500, 4, 3)) * np.reshape([1, 5], (2, 1, 1, 1))
    model = edge_ml.from_onnx(path, quiet.reshape(-1, 3), task="classify")
    assert (model.predict(loud) == loud.clip(0).mean(axis=1).argmax(axis=1)).mean() >= 0.995


def test_plain_outputs_of_a_float_network_get_the_same_question(network):
    with pytest.raises(InputError, match="Are they the scores of classes, or quantities"):
        edge_ml.from_onnx(network("float[1,6] y", LOGITS, "y = Concat<axis=1>(logits, logits)", shape="1,3"), ROWS)


def test_a_constant_may_be_joined_to_a_branch(network):
    lines = "c = Constant<value=float[1,1] {1.5}>()", "y = Concat<axis=1>(logits, c)"
    model = edge_ml.from_onnx(network("float[1,4] y", LOGITS, *lines, shape="1,3"), ROWS, task="regress")
    assert model.predict(ROWS)[:, 3] == pytest.approx(1.5, rel=1e-4)


def test_refusals_name_the_way_out(network, tmp_path):
    with pytest.raises(InputError, match=r"any length\. Pass --window"):
        edge_ml.from_onnx(network("float[N,T,3] logits", LOGITS, shape="N,T,3"), ROWS)
    (path := tmp_path / "m.onnx").write_bytes(export(fitted("tree"), "onnx"))
    with pytest.raises(InputError, match="was exported by edge-ml"):
        edge_ml.from_onnx(path, ROWS)


def test_inspect_reads_an_exported_file(network, command, tmp_path):
    (tmp_path / "m.onnx").write_bytes(export(model := fitted("tree"), "onnx"))
    report = json.loads(command("inspect", "m.onnx", "--json").stdout)
    assert (report["id"], report["labels"], report["channels"]) == (model.id, list(model.labels), model.contract.names)
    assert "not exported by edge-ml" in command("inspect", network(*HEADS["index"]), expect=2).stderr


def test_the_gateway_runs_a_users_network_and_outlives_an_unknown_class(network, broker, tmp_path):
    """The network gives a fourth class for one reading only, which no probe finds."""
    odd = np.float32(SAMPLES[1, 0])
    lines = [LOGITS, ARGMAX.replace("=0", "=1"), ONE, "hit = Equal(one, odd)", "y = Where(hit, three, best)"]
    path = network("int64[N,1] y", *lines, weights=f", float[1] odd = {{{odd:.9f}}}, int64[1] three = {{3}}")
    options = "--channels", "ax,ay,az", "--labels", "1,2,3"
    with results_on(broker) as results, running_gateway(path, broker.address, tmp_path / "s", *options):
        send(broker, [block(at) for at in range(3)])
        wait_until(lambda: len(results) == 3)
    first, _, last = SAMPLES[:3].argmax(axis=1) + 1
    assert [result["prediction"] for result in results.values()] == [first, "unknown", last]
