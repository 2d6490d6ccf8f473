"""Importing an int8 network as a user does: tasks, options, recordings, and files that are refused."""

import json

import numpy as np
import pandas as pd
import pytest
from ai_edge_litert import schema_py_generated as schema
from numpy.testing import assert_array_equal

import edge_ml
from edge_ml import InputError
from edge_ml.model.model import from_bytes
from tests.support import int8_layers as layers
from tests.support.int8_layers import random_network, varied_inputs
from tests.support.tflite_files import Writer, litert_outputs, output_tensors

SCALE, ZERO = 0.0171, -9


@pytest.fixture
def imported(tmp_path):
    return lambda net, *data, **options: edge_ml.from_tflite(net.save(tmp_path / "net.tflite"), *data, **options)


def dense_network(shape=(1, 16, 3), outputs=4, ending=layers.softmax):
    rng = np.random.default_rng(0)
    net = Writer(shape, SCALE, ZERO)
    weights = net.constant(rng.integers(-127, 128, (outputs, np.prod(shape))), 0.003, dtype="int8")
    x = net.add("FULLY_CONNECTED", [net.input, weights, None], 0.06, 5, "FullyConnected")
    if ending:
        ending(net, x, rng)
    return net


def reals(counts):
    return (counts.astype(float) - ZERO) * SCALE


def test_a_softmax_classifies_with_its_own_confidence(imported):
    model = imported(net := dense_network())
    counts = varied_inputs((16, 3), 50)
    shares = (litert_outputs(net.content(), counts).astype(int) + 128) / 256
    assert (model.task, model.labels, model.contract.names) == ("classify", (0, 1, 2, 3), ["ch1", "ch2", "ch3"])
    assert_array_equal(model.predict(reals(counts)), shares.argmax(axis=1))
    is_in_range = (counts == 127).mean(axis=(1, 2)) <= 1 / 8
    assert_array_equal(model.confidence(reals(counts)), is_in_range * np.floor(100 * shares.max(axis=1) + 0.5) / 100)
    assert_array_equal(model.predict(counts), shares.argmax(axis=1))


def test_plain_outputs_get_a_question_unless_their_number_tells(imported):
    with pytest.raises(InputError, match=r"gives 100 values\. Are they the scores of classes, or quantities\?"):
        imported(dense_network(outputs=100, ending=None))
    assert imported(dense_network(outputs=1, ending=None)).task == "regress"
    assert imported(dense_network(outputs=1, ending=layers.logistic)).task == "classify"


def test_a_regression_gives_real_values(imported):
    model = imported(net := dense_network(ending=None), task="regress")
    counts = varied_inputs((16, 3), 20)
    assert model.task == "regress"
    assert np.abs(model.predict(counts) - (litert_outputs(net.content(), counts) - 5.0) * 0.06).max() < 0.001


def test_labels_keep_the_order_of_the_outputs(imported):
    labels = ["walk", "idle", "run", "fall"]
    model = imported(net := dense_network(ending=None), labels=labels)
    counts = varied_inputs((16, 3), 50)
    assert_array_equal(model.predict(counts), np.array(labels)[litert_outputs(net.content(), counts).argmax(axis=1)])


@pytest.mark.parametrize(("outputs", "task"), [(1, "classify"), (2, "multilabel")])
def test_after_a_sigmoid_a_label_holds_above_one_half(outputs, task, imported):
    model = imported(net := dense_network(outputs=outputs, ending=layers.logistic), labels=[0, 1])
    counts = varied_inputs((16, 3), 200)
    assert model.task == task
    assert_array_equal(model.predict(counts).reshape(200, -1), litert_outputs(net.content(), counts) > 0)


def test_the_scaling_of_training_becomes_part_of_the_model(imported):
    model = imported(dense_network(), input_mean="10,20,30", input_std=4)
    counts = varied_inputs((16, 3), 20)
    assert_array_equal(model.quantize(reals(counts) * 4 + [10, 20, 30]), counts)


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((1, 1960), {}, (1, 1960, 1)),
        ((1, 16000), {}, (16000, 1, 8000)),
        ((1, 375), {"channels": "ax,ay,az"}, (125, 3, 62)),
        ((1, 375), {"window": 375, "hop": 5}, (375, 1, 5)),
        ((1, 128, 3, 1), {"channels": "ax,ay,az"}, (128, 3, 64)),
        ((1, 224, 224, 3), {}, (224 * 224, 3, 224 * 224)),
    ],
)
def test_the_window_its_channels_and_its_hop(shape, options, expected, imported):
    net = Writer(shape, SCALE, ZERO)
    layers.moved(net, "REDUCE_MAX", net.input, net.constant(range(len(shape))), table="Reducer")
    model = from_bytes(imported(net, **options).content, "m")
    assert (model.contract.window, len(model.contract.channels), model.contract.hop) == expected
    counts = np.full((2, *shape[1:]), ZERO, np.int8)
    counts[1].flat[-1] += 100
    assert edge_ml.evaluate(model, counts, [0, 100 * SCALE])["rmse"] < 0.001
    assert model.predict(counts).tolist() == [0, 1.71]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels": "a,b"}, "takes 1 × 16 × 3 values, with the channels last. That does not fit 2 channels"),
        ({"window": 8}, "does not fit windows of 8 samples"),
        ({"window": 0}, "does not fit windows of 0 samples"),
        ({"channels": "a,b,a"}, "twice"),
        ({"labels": "a,b"}, "has 4 outputs or classes, but --labels names 2"),
        ({"input_mean": "1,2"}, "--input-mean is one number, or one for each of the 3 channels"),
        ({"input_std": 1e-60}, "does not fit a float32"),
        ({"standardize": True}, "needs DATA"),
        ({"layout": "channels-first"}, "Leave --layout out"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message, imported):
    with pytest.raises(InputError, match=message):
        imported(dense_network(), **options)


def test_a_class_that_the_network_never_finds_is_named(imported, caplog):
    net, counts = dense_network(), varied_inputs((16, 3), 60)
    answers = litert_outputs(net.content(), counts).argmax(axis=1)
    rarest = np.bincount(answers).argmin()
    labels = np.where(answers == rarest, (rarest + 1) % 4, answers)
    labels[np.flatnonzero(answers != rarest)[:3]] = rarest
    frame = pd.DataFrame(reals(counts).reshape(-1, 3), columns=list("xyz"))
    imported(net, frame.assign(label=np.array(list("abcd"))[labels].repeat(16)), hop=16)
    assert f"never finds {'abcd'[rarest]!r}. Check" in caplog.text


def test_recordings_give_names_units_a_rate_and_a_score(imported):
    net = dense_network()
    counts = varied_inputs((16, 3), 60)
    labels = np.array(["a", "b", "c", "d"])[litert_outputs(net.content(), counts).argmax(axis=1)]
    labels[:6] = np.where(labels[:6] == "a", "b", "a")
    frame = pd.DataFrame(reals(counts).reshape(-1, 3), columns=["ax [g]", "ay [g]", "az [g]"])
    model = imported(net, frame.assign(t=np.arange(len(frame)) / 50, label=labels.repeat(16)), hop=16)
    assert [(each.name, each.unit) for each in model.contract.channels] == [("ax", "g"), ("ay", "g"), ("az", "g")]
    assert (model.labels, model.contract.rate_hz, model.facts["accuracy"]) == (("a", "b", "c", "d"), 50, 0.9)


@pytest.mark.parametrize("form", [lambda x: x, reals, lambda x: x.reshape(30, -1), lambda x: x[..., 0]])
def test_an_array_file_may_hold_the_tensor_itself_and_classes_by_index(form, imported, tmp_path):
    net = dense_network((1, 6, 8, 1))
    counts = varied_inputs((6, 8, 1), 30).clip(max=126)  # many at the upper end are out of range
    np.savez(tmp_path / "x.npz", x=form(counts), y=litert_outputs(net.content(), counts).argmax(axis=1))
    model = imported(net, labels="up,down,left,right", channels="grey")
    report = edge_ml.evaluate(model, tmp_path / "x.npz")
    assert (report["examples"], report["accuracy"], report["notes"]) == (30, 1, [])


def usual_counts(count, shape=(16, 3)):
    return np.random.default_rng(0).normal(ZERO + 40, 20, (count, *shape)).clip(-128, 127).round().astype(np.int8)


def test_input_far_beyond_the_range_is_out_of_range_with_no_confidence(imported):
    model = imported(dense_network((1, 100, 3)))
    counts = usual_counts(30, (100, 3))
    assert not model.out_of_range(reals(counts)).any() and model.confidence(reals(counts)).min() > 0
    for wrong in (100 * reals(counts), counts.astype(np.int32)):
        for given in (wrong, model.quantize(wrong)):
            assert model.out_of_range(given).all() and not model.confidence(given).any()
    unfound, note = edge_ml.evaluate(model, 100 * reals(counts[:4]), [0, 1, 2, 3])["notes"]
    assert "never finds" in unfound
    assert "4 are beyond the network's input range. Likely values 100 times too large" in note
    assert "not bytes" in edge_ml.evaluate(model, counts[:4].astype(np.int32), [0, 1, 2, 3])["notes"][-1]


def test_a_host_tells_what_counts_cannot(imported):
    """The lower end may be black or silence, but no real value lies far below it."""
    model = imported(dense_network())
    floor = np.full((1, 16, 3), -128, np.int8)
    assert model.out_of_range(np.concatenate([reals(floor), 3 * reals(floor)])).tolist() == [False, True]
    assert not model.out_of_range(floor).any()


def test_a_picture_may_be_mostly_white(imported):
    model = imported(dense_network((1, 8, 8, 1)))
    page = np.where(np.arange(64) < 8, -128, 127).astype(np.int8).reshape(1, 8, 8, 1)
    assert model.out_of_range(np.concatenate([page, np.full_like(page, 127)])).tolist() == [False, True]


def test_recordings_give_an_int8_network_the_whole_guard(imported):
    windows = reals(usual_counts(100))
    model = imported(dense_network(ending=None), windows, task="regress")
    assert not model.out_of_range(windows).any() and model.out_of_range(windows / 9.81).all()


def test_a_buffer_may_follow_the_flatbuffer_and_a_bias_may_name_its_weights_axis(imported, tmp_path):
    net = layers.random_layer("conv", 0)
    counts = varied_inputs(net.input.shape, 8)
    expected = litert_outputs(net.content(), counts)
    net.graph.tensors[2].quantization.quantizedDimension = 3
    buffer = net.model.buffers[1]
    weights, buffer.data = buffer.data.tobytes(), None
    buffer.offset, buffer.size = 4096, len(weights)
    (tmp_path / "net.tflite").write_bytes(net.content().ljust(4096, b"\0") + weights)
    assert_array_equal(output_tensors(edge_ml.from_tflite(tmp_path / "net.tflite"), counts), expected)


def with_operator(kind, custom=None):
    def change(net):
        net.add(kind, [net.input], SCALE, ZERO, shape=(1, 4))
        net.model.operatorCodes[-1].customCode = custom

    return change


def with_tensor(at, **fields):
    return lambda net: vars(net.graph.tensors[at]).update(fields)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_operator("SVDF"), r'SVDF at node 2 \("t4"\) is not supported'),
        (with_operator("CUSTOM", "ethos-u"), "CUSTOM ethos-u at node 2 .* is not supported"),
        (with_operator("LOG_SOFTMAX"), "LOG_SOFTMAX at node 2 .* not supported in an int8 network"),
        (with_operator("TOPK_V2"), "TOPK_V2 at node 2 .* is not supported"),
        (with_tensor(2, type=schema.TensorType.INT16), "FULLY_CONNECTED at node 0 .* computes in int16"),
        (with_tensor(1, type=schema.TensorType.UINT8), "FULLY_CONNECTED at node 0 .* computes in uint8"),
        (with_tensor(1, type=schema.TensorType.INT4), "its weights are int4"),
        (with_tensor(1, sparsity=schema.SparsityParametersT()), "must be a dense constant"),
        (with_tensor(0, shapeSignature=[-1, -1, 3]), "its shape is not fixed"),
        (with_tensor(0, shape=[1, 2**12, 2**12]), "1,048,576"),
        (lambda net: net.graph.outputs.append(2), "has 2 outputs, and must have one"),
        (lambda net: net.graph.operators.extend(net.graph.operators * 10_000), "up to 20,000 nodes"),
    ],
)
def test_what_cannot_be_imported_is_refused_by_its_place(change, message, imported):
    net = dense_network()
    change(net)
    with pytest.raises(InputError, match=rf"net\.tflite.*{message}"):
        imported(net)


def test_a_sum_that_could_overflow_is_refused(imported):
    net = Writer((1, 4), SCALE, ZERO)
    weights = net.constant(np.full((1, 4), 100), 0.01, dtype="int8")
    net.add("FULLY_CONNECTED", [net.input, weights, net.constant([2**31 - 9000])], 1, 0, "FullyConnected", shape=(1, 1))
    with pytest.raises(InputError, match=r"FULLY_CONNECTED at node 0 .* could overflow"):
        imported(net)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))])
def test_a_damaged_file_gets_one_message_or_gives_a_model(seed, tmp_path):
    rng = np.random.default_rng(seed)
    content = random_network(seed).content()
    refused = 0
    for attempt in range(200):
        damaged = bytearray(content[: rng.integers(len(content))] if attempt % 10 == 0 else content)
        for at in rng.integers(len(damaged), size=rng.integers(1, 4)) if damaged else ():
            damaged[at] = rng.choice([0, 255, damaged[at] ^ 1 << rng.integers(8)])
        (tmp_path / "net.tflite").write_bytes(damaged)
        try:
            from_bytes(edge_ml.from_tflite(tmp_path / "net.tflite", task="regress").content, "saved")
        except InputError as error:
            assert str(error).startswith(str(tmp_path / "net.tflite")) and "\n" not in str(error)
            refused += 1
    assert 20 < refused < 200


def test_keywords_scores_as_in_litert(shared_data, command):
    command("import", shared_data / "networks/keywords.tflite", "-o", "m.edgeml")
    report = command("evaluate", "m.edgeml", shared_data / "networks/keywords_inputs.npz", "--json").stdout
    assert json.loads(report)["accuracy"] == 0.901


def test_keywords_in_a_wrong_scale_are_out_of_range(shared_data):
    model = edge_ml.from_tflite(shared_data / "networks/keywords.tflite")
    counts = np.load(shared_data / "networks/keywords_inputs.npz")["x"][:100].reshape(100, -1, 1)
    values = model.contract.reals(counts)
    given = values, values * 100, counts.astype(np.int32)
    assert [model.out_of_range(each).mean() for each in given] == [0, 1, 1]
    assert model.out_of_range(model.quantize(values * 100)).mean() > 0.9


@pytest.mark.slow
def test_every_command_takes_the_model(command, tmp_path):
    net = dense_network()
    net.save(tmp_path / "net.tflite")
    counts = varied_inputs((16, 3), 60)
    answers = litert_outputs(net.content(), counts).argmax(axis=1)
    frame = pd.DataFrame(reals(counts).reshape(-1, 3), columns=["ax", "ay", "az"])
    frame.assign(t=np.arange(len(frame)) / 50, label=answers.repeat(16)).to_csv(tmp_path / "x.csv", index=False)
    assert "accuracy 1.000" in command("import", "net.tflite", "x.csv", "--hop", 16, "-o", "m.edgeml").stdout
    assert "count = (value - offset) / step - 9" in command("inspect", "m.edgeml").stdout
    rows = command("predict", "m.edgeml", "x.csv").stdout.splitlines()[1:]
    assert [int(row.split(",")[-3]) for row in rows] == answers.tolist()
    assert "accuracy 1.000" in command("robustness", "m.edgeml", "x.csv").stdout
    command("report", "m.edgeml", "x.csv", "-o", "m.html")
    page = (tmp_path / "m.html").read_text()
    assert page.count("<td>0.0171</td><td>0%</td>") == 3
    assert "for NAME_invoke alone" in page and "bytes of arena" in page and "NAME_predict" not in page
