"""Keras files give Keras's own outputs, and whatever could give others is refused."""

import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import edge_ml
from edge_ml import InputError
from edge_ml.data import cut, read_recordings
from edge_ml.networks.evaluation import stepped
from edge_ml.networks.formats import read_file
from edge_ml.networks.translation import MAX_OPERATIONS

FIXTURES = Path(__file__).parents[1] / "fixtures" / "keras"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")
    for version in ("keras2", "keras3"):
        with zipfile.ZipFile(FIXTURES / f"{version}.zip") as archive:
            archive.extractall(folder / version)
    return folder


def outputs(path, x):
    """Returns each output for one example after another, while any state is kept."""
    file = read_file(path)
    networks = [file.network(name, (1, *x.shape[1:])) for name in file.outputs]
    runs = (stepped([each.output], each.input, each.updates, x[:, None, None].astype(float)) for each in networks)
    return [np.concatenate([y[0] for (y,) in run]) for run in runs]


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("version", ["keras2", "keras3"])
@pytest.mark.parametrize("name", ["signal", "image", "recurrent", "stateful"])
def test_a_file_gives_the_outputs_that_keras_gave(name, version, suffix, recorded):
    expected = np.load(recorded / version / f"{name}.npz")
    (y,) = outputs(recorded / version / (name + suffix), expected["x"])
    assert_allclose(y, expected["y"], rtol=1e-5, atol=1e-5)


def test_a_file_is_read_by_its_content_and_also_unpacked(recorded, tmp_path):
    source = recorded / "keras2" / "image"
    expected = np.load(source.with_suffix(".npz"))
    (tmp_path / "old.keras").write_bytes(source.with_suffix(".h5").read_bytes())
    (tmp_path / "model.bin").write_bytes(source.with_suffix(".keras").read_bytes())
    with zipfile.ZipFile(source.with_suffix(".keras")) as archive:
        archive.extractall(tmp_path / "folder")
    for name in ("old.keras", "model.bin", "folder"):
        assert_allclose(outputs(tmp_path / name, expected["x"])[0], expected["y"], rtol=1e-5, atol=1e-5)


def layer(kind, name, **options):
    return {"class_name": kind, "name": name, "config": {"name": name, "trainable": True, **options}}


def dense(name="dense", **options):
    return layer("Dense", name, **{"units": 2, "activation": "linear", "use_bias": False} | options)


def sequential(*layers, shape=(3,)):
    start = layer("InputLayer", "input", batch_input_shape=[None, *shape])
    return {"class_name": "Sequential", "config": {"name": "model", "layers": [start, *layers]}}


def saved(path, config, weights, version="2.15.0"):
    """Writes an .h5 file. `weights` has a list of arrays for each layer's name."""
    with h5py.File(path, "w") as file:
        file.attrs.update(model_config=json.dumps(config), keras_version=version)
        groups = file.create_group("model_weights")
        groups.attrs["layer_names"] = list(weights)
        for name, arrays in weights.items():
            group = groups.create_group(name)
            group.attrs["weight_names"] = [f"w{at}" for at in range(len(arrays))]
            group.update({f"w{at}": array for at, array in enumerate(arrays)})
    return path


@pytest.fixture
def plain_file(tmp_path):
    return saved(tmp_path / "net.h5", sequential(dense()), {"dense": [np.ones((3, 2))]})


CURVES = {"tanh": np.tanh, "sigmoid": expit, "hard_sigmoid": lambda x: np.clip(x / 5 + 0.5, 0, 1)}


def cell_step(kind, options, weights, x, states):
    """Holds the formulas as Keras documents them."""
    kernel, recurrent, bias = [*weights, np.zeros(weights[0].shape[1])][:3]
    curve, gating = CURVES[options["activation"]], CURVES[options.get("recurrent_activation", "sigmoid")]
    h = states[0]
    if kind == "SimpleRNN":
        return [curve(x @ kernel + h @ recurrent + bias)]
    if kind == "LSTM":
        i, f, c, o = np.split(x @ kernel + h @ recurrent + bias, 4, axis=1)
        c = gating(f) * states[1] + gating(i) * curve(c)
        return [gating(o) * curve(c), c]
    first, second = bias if bias.ndim == 2 else (bias, 0)
    (xz, xr, xh), (hz, hr, hh) = np.split(x @ kernel + first, 3, 1), np.split(h @ recurrent + second, 3, 1)
    z, r = gating(xz + hz), gating(xr + hr)
    new = curve(xh + (r * hh if options["reset_after"] else (r * h) @ np.split(recurrent, 3, 1)[2]))
    return [z * h + (1 - z) * new]


def by_the_formulas(kind, options, weights, examples):
    """Returns the output and then the states of one direction, for one example after another."""
    states = zeros = [np.zeros((1, options["units"]))] * (2 if kind == "LSTM" else 1)
    results = []
    for example in examples:
        states = states if options["stateful"] else zeros
        sequence = []
        for row in example[::-1] if options["go_backwards"] else example:
            states = cell_step(kind, options, weights, row[None], states)
            sequence.append(states[0])
        results.append([np.stack(sequence, 1) if options["return_sequences"] else states[0], *states])
    return [np.concatenate(each) for each in zip(*results, strict=True)]


MERGES = {
    "concat": lambda a, b: [np.concatenate([a, b], -1)],
    "sum": lambda a, b: [a + b],
    "mul": lambda a, b: [a * b],
    "ave": lambda a, b: [(a + b) / 2],
    None: lambda a, b: [a, b],
}


@pytest.mark.parametrize("seed", range(60))
def test_a_recurrent_layer_follows_its_formulas_whatever_its_options(seed, tmp_path):
    rng = np.random.default_rng(seed)
    kind = ("LSTM", "GRU", "SimpleRNN")[seed % 3]
    steps, features, units = rng.integers(1, 5, 3).tolist()
    flags = ("return_sequences", "return_state", "go_backwards", "stateful", "use_bias", "unroll")
    options = {flag: bool(rng.integers(2)) for flag in flags + ("reset_after",) * (kind == "GRU")}
    options |= {"units": units, "activation": rng.choice(list(CURVES))}
    if kind != "SimpleRNN":
        options["recurrent_activation"] = rng.choice(["sigmoid", "hard_sigmoid"])
    width = units * {"LSTM": 4, "GRU": 3, "SimpleRNN": 1}[kind]
    shapes = [(features, width), (units, width), (2, width) if options.get("reset_after") else (width,)]
    forward, backward = ([rng.normal(size=shape) for shape in shapes[: 2 + options["use_bias"]]] for _ in range(2))
    x = rng.normal(size=(3, steps, features))

    entry, weights = layer(kind, "rnn", **options), forward
    y, *states = by_the_formulas(kind, options, forward, x)
    expected = [y]
    if seed % 2:
        mode = list(MERGES)[seed // 2 % len(MERGES)]
        entry, weights = layer("Bidirectional", "rnn", layer=entry, merge_mode=mode), forward + backward
        other, *more = by_the_formulas(kind, options | {"go_backwards": not options["go_backwards"]}, backward, x)
        expected = MERGES[mode](y, other[:, ::-1] if options["return_sequences"] else other)
        states += more
    expected += states if options["return_state"] else []

    start = layer("InputLayer", "x", batch_input_shape=[1, steps, features])
    config = {
        "layers": [start, entry | {"inbound_nodes": [[["x", 0, 0, {}]]]}],
        "input_layers": [["x", 0, 0]],
        "output_layers": [["rnn", 0, at] for at in range(len(expected))],
    }
    path = saved(tmp_path / "net.h5", {"class_name": "Functional", "config": config}, {"rnn": weights})
    for actual, wanted in zip(outputs(path, x), expected, strict=True):
        assert_allclose(actual, wanted, atol=1e-12)


def test_an_output_that_feeds_an_input_is_a_state(tmp_path):
    options = {"units": 2, "activation": "tanh", "go_backwards": False, "return_sequences": False}
    members = [
        layer("InputLayer", "h", batch_input_shape=[None, 2]),
        layer("InputLayer", "x", batch_input_shape=[None, 4, 3]),
        layer("SimpleRNN", "rnn", **options) | {"inbound_nodes": [[["x", 0, 0], ["h", 0, 0]]]},
        dense(units=1) | {"inbound_nodes": [[["rnn", 0, 0]]]},
    ]
    ends = {"input_layers": [["h", 0, 0], ["x", 0, 0]], "output_layers": [["rnn", 0, 0], ["dense", 0, 0]]}
    rng = np.random.default_rng(0)
    *cell, last, x = (rng.normal(size=shape) for shape in [(3, 2), (2, 2), 2, (2, 1), (5, 4, 3)])
    path = saved(tmp_path / "net.h5", layer("Model", "model", layers=members, **ends), {"rnn": cell, "dense": [last]})
    hidden, _ = by_the_formulas("SimpleRNN", options | {"stateful": True}, cell, x)
    assert_allclose(outputs(path, x)[0], hidden @ last, atol=1e-12)


def test_the_first_keras_2_lists_a_sequential_models_layers_alone(tmp_path):
    slope = layer("LeakyReLU", "slope", alpha={"type": "ndarray", "value": 0.25})
    config = {"class_name": "Sequential", "config": [dense(batch_input_shape=[None, 3]), slope]}
    path = saved(tmp_path / "net.h5", config, {"dense": [np.array([[1.0, -1.0]] * 3)]}, "2.0.8")
    assert outputs(path, np.ones((1, 3)))[0].tolist() == [[3, -0.75]]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (layer("Lambda", "twice", function="4wEAAAA="), r'Lambda \(layer "twice"\) holds Python code'),
        (layer("Mine", "mine"), r'Mine \(layer "mine"\) is a custom layer'),
        (dense() | {"module": "__main__"}, "is a custom layer"),
        (layer("Masking", "mask"), "skip steps"),
        (layer("MultiHeadAttention", "heads"), "is attention"),
        (layer("Embedding", "words"), "looks up tokens"),
        (dense(activation="snake"), 'activation "snake" is custom'),
        (dense(activation={"module": None, "class_name": "function", "config": "relu"}), '"relu" is custom'),
        (dense(lora_rank=4), "its option lora_rank=4 is not supported"),
        (dense(new_option=False), "its option new_option=False is not supported"),
        (dense(dtype="int8_from_float32"), "computes in int8_from_float32"),
        (dense(use_bias=True), "weights of Dense .* are missing"),
        (layer("InputLayer", "counts", dtype="uint8"), "computes in uint8"),
        (dense(units=5), "do not fit"),
        (layer("ReLU", "step", threshold=1.0, max_value=None), "threshold=1.0"),
    ],
)
def test_a_layer_that_could_give_another_result_is_refused_by_name(entry, message, tmp_path):
    path = saved(
        tmp_path / "net.h5", sequential(entry), {"dense": [np.ones((3, 2))]} if entry["name"] == "dense" else {}
    )
    with pytest.raises(InputError, match=message):
        edge_ml.from_network(path, tmp_path / "missing.csv")


@pytest.mark.parametrize("way", ["link", "soft link", "external", "virtual", "huge", "unwritten", "cycle"])
def test_weights_are_only_read_from_the_file_itself_and_within_limits(way, plain_file, tmp_path):
    other = saved(tmp_path / "other.h5", {}, {"dense": [np.ones((3, 2))]})
    with h5py.File(plain_file, "a") as file:
        group = file["model_weights/dense"]
        group.move("w0", "old")
        if "link" in way:
            inner = "/model_weights/dense/"
            group["w0"] = h5py.ExternalLink(other, inner + "w0") if way == "link" else h5py.SoftLink(inner + "old")
        elif way == "external":
            group.create_dataset("w0", (3, 2), "f4", external=[(other, 0, 24)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((3, 2), "f8")
            layout[:] = h5py.VirtualSource(other, "model_weights/dense/w0", (3, 2))
            group.create_virtual_dataset("w0", layout)
        elif way == "cycle":
            group["w0"] = group
        else:
            group.create_dataset("w0", (2**20, 2**20) if way == "huge" else (3, 2), "f4", chunks=True)
    causes = {"huge": "over 16,777,216 weights", "unwritten": "never written", "cycle": "nested too deep"}
    with pytest.raises(InputError, match=causes.get(way, "links to data elsewhere")):
        read_file(plain_file)


def test_weights_that_lie_in_another_order_than_their_layers_are_refused(tmp_path):
    inner = layer("Sequential", "inner", layers=[dense("first"), dense("second")])
    path = saved(tmp_path / "net.h5", sequential(inner, shape=(2,)), {"inner": []})
    with h5py.File(path, "a") as file:
        group = file["model_weights/inner"]
        group.attrs["weight_names"] = names = ["second/kernel:0", "first/kernel:0"]
        group.update(dict.fromkeys(names, np.eye(2)))
    with pytest.raises(InputError, match="weights of Sequential"):
        read_file(path)


def test_nesting_is_bounded(tmp_path):
    config = dense()
    for _ in range(20):
        config = sequential(config)
    with pytest.raises(InputError, match="nested over 16 deep"):
        read_file(saved(tmp_path / "net.h5", config, {}))


def test_models_that_call_each_other_cannot_unfold_without_end(tmp_path):
    inner = layer("Dropout", "inner")
    for _ in range(15):
        calls = [[["x", 0, 0, {}]], *([["inner", at, 0, {}]] for at in range(3))]
        members = [layer("InputLayer", "x", batch_input_shape=[None, 3]), inner | {"inbound_nodes": calls}]
        inner = layer("Functional", "inner", layers=members, input_layers=["x", 0, 0], output_layers=["inner", 3, 0])
    with pytest.raises(InputError, match=f"over {MAX_OPERATIONS:,} layers"):
        read_file(saved(tmp_path / "net.h5", inner, {}))


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_other_files_of_tensorflow_and_edge_impulse_get_their_way_out(plain_file, tmp_path):
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved" / "saved_model.pb").touch()
    (tmp_path / "cut.h5").write_bytes(plain_file.read_bytes()[:2000])
    with h5py.File(plain_file, "a") as file:
        del file.attrs["model_config"]
    messages = {
        plain_file: "at most its weights.*load_weights",
        tmp_path / "saved": "SavedModel.*from_saved_model",
        tmp_path / "saved" / "saved_model.pb": "SavedModel",
        tmp_path / "cut.h5": "is damaged",
        tmp_path / "missing.keras": "Cannot read",
        zipped(tmp_path / "ei.zip", {"src/tflite-model/a_compiled.cpp": ""}): "Edge Impulse.*Dashboard",
        zipped(tmp_path / "big.keras", {"metadata.json": " " * (2**23 + 1)}): "over 8,388,608 bytes",
    }
    for path, message in messages.items():
        with pytest.raises(InputError, match=message):
            read_file(path)


def test_a_convolution_of_each_piece_of_a_window_is_imported(tmp_path):
    rng = np.random.default_rng(0)
    conv = layer("Conv1D", "conv", filters=3, kernel_size=[3], padding="same", activation="relu", use_bias=False)
    pool = layer("MaxPooling1D", "pool", pool_size=[2], padding="valid")
    pieces = [layer("TimeDistributed", each["name"], layer=each) for each in (conv, pool)]
    config = sequential(*pieces, layer("Flatten", "flat"), dense(), shape=(3, 4, 2))
    path = saved(
        tmp_path / "net.h5", config, {"conv": [rng.normal(size=(3, 2, 3))], "dense": [rng.normal(size=(18, 2))]}
    )
    x = rng.normal(size=(50, 3, 4, 2))
    model = edge_ml.from_network(path, pd.DataFrame(x.reshape(-1, 2), columns=["a", "b"]), task="regress")
    (expected,) = outputs(path, x)
    assert_allclose(model.predict(x.reshape(50, 12, 2)), expected, atol=0.05 * expected.std())


@pytest.fixture(scope="module")
def new_people(shared_data):
    examples = cut(read_recordings(shared_data / "hapt" / "test.csv.gz"), 128, 64)
    codes, labels = examples.labels()
    return np.concatenate(list(examples.batches())), np.array(labels)[codes]


def answers(path, windows, labels):
    (scores,) = read_file(path).session.run(windows).values()
    return np.unique(labels)[scores.argmax(axis=-1).ravel()]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "accuracy"), [("hapt_lstm.keras", 0.829), ("hapt_gru.h5", 0.863)])
def test_a_trained_network_has_the_accuracy_that_keras_found(name, accuracy, shared_data, new_people):
    windows, labels = new_people
    assert round(np.mean(answers(shared_data / "stateful" / name, windows, labels) == labels), 3) == accuracy


@pytest.mark.slow
def test_an_imported_network_keeps_its_answers_on_new_people(shared_data, new_people):
    path = shared_data / "stateful" / "hapt_gru.h5"
    model = edge_ml.from_network(path, shared_data / "hapt" / "train.csv.gz")
    windows, labels = new_people
    assert np.mean(model.predict(windows) == answers(path, windows, labels)) >= 0.99
