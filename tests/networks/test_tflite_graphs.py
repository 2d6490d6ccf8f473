"""TFLite's loops, variables, splits and partly quantized graphs, held to LiteRT."""

from functools import partial

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import wavfile

import edge_ml
from edge_ml import InputError
from edge_ml.ir import Function
from edge_ml.ir.ops.layout import Input
from edge_ml.networks.evaluation import stepped
from edge_ml.networks.exact.lowering import lower
from edge_ml.networks.formats import read_file
from edge_ml.networks.layers import Conv, Recurrence
from tests.features.test_micro import frames_of
from tests.networks.test_float_tflite import FloatWriter
from tests.support import int8_layers
from tests.support.tflite_files import Writer, litert_outputs, reference_interpreter

STEPS = 7
X = np.random.default_rng(0).normal(size=(40, STEPS, 3)).astype(np.float32)
BYTES = (X * 40).clip(-128, 127).astype(np.int64)


@pytest.fixture
def translated(tmp_path):
    return lambda net: network_in(net.save(tmp_path / "net.tflite"))


def network_in(path):
    file = read_file(path)
    return file.network(*file.outputs, tuple(length or 1 for length in file.session.shape))


def evaluated(network, calls=X):
    rows = calls.astype(np.float64).reshape(-1, 1, *network.input.shape)
    return np.array([y.ravel() for (y,) in stepped([network.output], network.input, network.updates, rows)])


def lowered(network, calls=BYTES):
    """Returns the bytes of one call after another."""
    x = Input(*calls.shape[1:], 8)()
    row, updates = lower(network, x)
    function = Function({"x": x}, {"y": row}, list(updates), updates)
    states = function.layout.start(1) if updates else None
    return function.run(calls, states=states, owners=np.zeros(len(calls), np.int64))["y"]


def steps_of(network):
    return [layer.shape[1] for layer in network.layers if isinstance(layer, Recurrence)]


def counted(net, at, step=1):
    return net.add("ADD", [at, net.constant(step)], table="Add", dtype="int32", shape=())


def below(limit, net, at, *_):
    return [net.add("LESS", [at, net.constant(limit)], dtype="bool", shape=())]


def by_slices(net, results, at, new):
    """Writes a step's result as the converter does."""
    place = net.op("RESHAPE", at, [1], dtype="int32", shape=(1,))
    joined = partial(net.op, "CONCATENATION", table="Concatenation")
    before = net.op("SLICE", results, [0, 0, 0], joined(place, [-1, -1], dtype="int32", shape=(3,)), shape=(1, 1, 1))
    first = joined(net.op("ADD", place, 1, table="Add", dtype="int32", shape=(1,)), [0, 0], dtype="int32", shape=(3,))
    after = net.op("SLICE", results, first, [-1, -1, -1], shape=(1, 1, 1))
    return joined(before, net.op("RESHAPE", new, [1, 1, 4], shape=(1, 1, 4)), after, shape=results.shape)


def by_update(net, results, at, new):
    first = net.op("PACK", at, 0, 0, table="Pack", valuesCount=3, dtype="int32", shape=(3,))
    new = net.op("RESHAPE", new, [1, 1, 4], shape=(1, 1, 4))
    return net.op("DYNAMIC_UPDATE_SLICE", results, new, first, shape=results.shape)


def by_list(net, results, at, new):
    return net.custom("FlexTensorListSetItem", [results, at, new], (), "variant")


def float_loop(write, condition=None):
    def step(body, at, results, hidden, rows):
        row = body.op("GATHER", rows, at, table="Gather", shape=(1, 3))
        parts = [body.dense(each, 4, shape=(1, 4)) for each in (row, hidden)]
        hidden = body.op("ADD", *parts, table="Add", fusedActivationFunction="RELU", shape=(1, 4))
        return counted(body, at), write(body, results, at, hidden), hidden, rows

    net = FloatWriter(1, STEPS, 3)
    rows = net.op("REVERSE_V2", net.op("TRANSPOSE", net.input, [1, 0, 2]), [0])
    start = net.op("FILL", [1, 4], net.constant(0.5, dtype="float32"))
    if write is by_list:
        results = net.custom("FlexTensorListReserve", [net.constant([-1, 4]), net.constant(STEPS)], (), "variant")
    else:
        results = net.constant(np.zeros((STEPS, 1, 4)), dtype="float32")
    _, results, *_ = net.loop([net.constant(0), results, start, rows], condition or partial(below, STEPS), step)
    if write is by_list:
        results = net.custom("FlexTensorListStack", [results, net.constant([-1, 4])], (STEPS, 1, 4), "float32")
    net.op("RESHAPE", results, [1, -1], shape=(1, 4 * STEPS))
    return net


@pytest.mark.parametrize("write", [by_slices, by_update, by_list])
def test_a_loop_is_one_recurrent_layer_however_it_keeps_its_results(write, translated):
    network = translated(float_loop(write))
    assert steps_of(network) == [STEPS] and not any(layer.kind == "concat" for layer in network.layers)
    assert_allclose(evaluated(network), litert_outputs(float_loop(by_update).content(), X), atol=1e-5)


def test_a_file_that_litert_cannot_run_imports_against_our_own_evaluation(tmp_path):
    windows = np.random.default_rng(1).normal(size=(300, STEPS, 3))
    model = edge_ml.from_tflite(float_loop(by_list).save(tmp_path / "net.tflite"), windows, task="regress")
    expected = litert_outputs(float_loop(by_update).content(), windows)
    assert np.abs(model.predict(windows) - expected).max() < 0.02 * expected.max()


def test_a_loop_on_bytes_gives_literts_bytes(translated):
    rng = np.random.default_rng(0)

    def dense(body, x):
        weights = body.constant(rng.integers(-127, 128, (4, x.shape[1])), 0.005, dtype="int8")
        return body.add("FULLY_CONNECTED", [x, weights, None], 0.03, 2, "FullyConnected", shape=(1, 4))

    def step(body, at, hidden, rows):
        row = body.add("GATHER", [rows, at], 0.02, 1, "Gather", shape=(1, 3))
        total = body.add("ADD", [dense(body, row), dense(body, hidden)], 0.04, -3, "Add", shape=(1, 4))
        return counted(body, at), body.add("TANH", [total], 1 / 128, shape=(1, 4)), rows

    net = Writer((1, STEPS, 3), 0.02, 1)
    rows = net.add("RESHAPE", [net.input, net.constant([STEPS, 1, 3])], 0.02, 1)
    start = net.constant([[5, -7, 0, 90]], 1 / 128, dtype="int8")
    net.graph.outputs = [net.loop([net.constant(0), start, rows], partial(below, STEPS), step)[1].index]
    network = translated(net)
    assert steps_of(network) == [STEPS]
    assert_array_equal(lowered(network), litert_outputs(net.content(), BYTES))


def nested_loops(depth, count):
    def step(inner, body, at, x):
        if inner:
            _, x = body.loop([body.constant(0), x], partial(below, count), partial(step, inner - 1))
        return counted(body, at), x

    net = FloatWriter(1, 3)
    net.graph.outputs = [net.loop([net.constant(0), net.input], partial(below, count), partial(step, depth))[1].index]
    return net


def loop_within_itself():
    net = nested_loops(1, 2)
    net.model.subgraphs[2].operators[0].builtinOptions.bodySubgraphIndex = 2
    return net


def until_it_is_small(net, _at, _results, _hidden, rows):
    least = net.op("REDUCE_MIN", rows, [0, 1, 2], table="Reducer", shape=())
    return [net.op("LESS", least, net.constant(1, dtype="float32"), dtype="bool", shape=())]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(nested_loops, 0, 2**31 - 1), "runs for over 1,024 steps"),
        pytest.param(partial(nested_loops, 3, 1000), "over 60,000 operations", marks=pytest.mark.slow),
        (loop_within_itself, "within over 8 other graphs"),
        (partial(float_loop, by_slices, until_it_is_small), "number of steps depends on the data"),
    ],
)
def test_a_loop_with_no_near_end_is_refused(make, message, translated):
    with pytest.raises(InputError, match=message):
        translated(make())


def with_variable(net, first, step):
    """`step` takes the variable's value, and returns its next one and the output."""

    def handle(writer):
        return writer.add("VAR_HANDLE", [], table="VarHandle", sharedName="kept", dtype="resource", shape=())

    setup, _ = net.inner([])
    value = first(setup)
    setup.add_several("ASSIGN_VARIABLE", [handle(setup), value], [])
    net.add_several("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=setup.number)
    kept = handle(net)
    new, output = step(*net.add_several("READ_VARIABLE", [kept], [setup.like(value)]))
    net.add_several("ASSIGN_VARIABLE", [kept, new], [])
    net.graph.outputs = [output.index]
    return net


@pytest.mark.parametrize("kept_as", ["int8", "float32"])
def test_an_int8_networks_variable_has_its_first_value_and_then_its_last(kept_as, translated):
    net = Writer((1, STEPS, 3), 0.02, 1)
    shape, is_float = net.input.shape, kept_as == "float32"

    def first(setup):
        return setup.constant(X[:1], dtype="float32") if is_float else setup.constant(BYTES[:1], 0.05, -4, "int8")

    def step(held):
        held = net.add("QUANTIZE", [held], 0.0431, 3, shape=shape) if is_float else held
        total = net.add("SUB", [net.input, held], 0.05, -4, "Sub", shape=shape)
        return net.add("DEQUANTIZE", [total], dtype="float32", shape=shape) if is_float else total, total

    network = translated(with_variable(net, first, step))
    assert_array_equal(lowered(network), litert_outputs(net.content(), BYTES))


def test_a_float_networks_variable_has_its_first_value_and_then_its_last(translated):
    net = FloatWriter(1, STEPS, 3)

    def step(held):
        return net.input, net.op("MUL", net.input, held, table="Mul", shape=held.shape)

    network = translated(with_variable(net, lambda setup: setup.constant(X[5:6], dtype="float32"), step))
    assert_allclose(evaluated(network), litert_outputs(net.content(), X), atol=1e-6)


def test_a_variable_of_another_type_is_refused_only_if_the_output_needs_it(translated):
    """Keras leaves the seeds of its dropout in a file."""

    def counting(is_needed):
        net = FloatWriter(1, STEPS, 3)

        def step(count):
            x = net.op("CAST", count, shape=()) if is_needed else net.input
            return counted(net, count), net.op("ADD", net.input, x, table="Add", shape=net.input.shape)

        return with_variable(net, lambda setup: setup.constant(1), step)

    assert not translated(counting(False)).updates
    with pytest.raises(InputError, match="its state is int32"):
        translated(counting(True))


def parts(net, kind, inputs, shapes, table, **options):
    found = net.add_several(kind, inputs, [(shape, None, 0, "float32") for shape in shapes], table, **options)
    return net.op("SUB", found[-1], found[0], table="Sub")


def normalised(net, x):
    mean = partial(net.op, "MEAN", table="Reducer", keepDims=True)
    variance = mean(net.op("SQUARED_DIFFERENCE", x, mean(x, [2])), [2])
    return net.op("MUL", x, net.op("RSQRT", variance), table="Mul")


def resized(net, x, **options):
    return net.op("RESIZE_BILINEAR", net.op("EXPAND_DIMS", x, 3), [10, 2], table="ResizeBilinear", **options)


def rounded(net, x):
    return net.op("TANH", net.op("DEQUANTIZE", net.add("QUANTIZE", [x], 0.013, -5)))


def partly_int8(net, x):
    x = net.add("QUANTIZE", [x], 0.03, -5)
    weights = net.constant([[90, -3, 41], [7, 127, -60]], 0.0113, dtype="int8")
    y = net.add("FULLY_CONNECTED", [x, weights, None], 0.0571, 3, "FullyConnected")
    return net.op("TANH", net.op("DEQUANTIZE", y))


FLOAT_GRAPHS = {
    "split": lambda net, x: parts(net, "SPLIT", [net.constant(-1), x], [(1, STEPS, 1)] * 3, "Split", numSplits=3),
    "split by lengths": lambda net, x: parts(
        net, "SPLIT_V", [x, net.constant([-1, 1]), net.constant(1)], [(1, 6, 3), (1, 1, 3)], "SplitV", numSplits=2
    ),
    "unpack": lambda net, x: parts(net, "UNPACK", [x], [(1, 3)] * STEPS, "Unpack", num=STEPS, axis=1),
    "normalised": normalised,
    "resized": resized,
    "resized by corners": partial(resized, alignCorners=True),
    "resized by centres": partial(resized, halfPixelCenters=True),
    "rounded": rounded,
    "partly int8": partly_int8,
    "curves": lambda net, x: net.op("SQRT", net.op("ABS", net.op("ELU", net.op("NEG", x)))),
    "gelu": lambda net, x: net.op("GELU", x, table="Gelu"),
    "sum": lambda net, x: net.op("ADD_N", net.op("SQUARE", x), net.op("ZEROS_LIKE", x), net.op("CAST", x)),
    "power": lambda net, x: net.op("POW", x, net.constant(3, dtype="float32")),
    "broadcast": lambda net, x: net.op("BROADCAST_TO", x, [1, 2, STEPS, 3]),
    "product": lambda net, x: net.op("BATCH_MATMUL", x, net.weights(3, 5), table="BatchMatMul"),
    "adjoints": lambda net, x: net.op("BATCH_MATMUL", x, net.weights(5, 7), table="BatchMatMul", adjX=1, adjY=1),
}


@pytest.mark.parametrize("name", FLOAT_GRAPHS)
def test_a_float_graph_translates_to_what_litert_computes(name, translated):
    net = FloatWriter(1, STEPS, 3)
    FLOAT_GRAPHS[name](net, net.input)
    assert_allclose(evaluated(translated(net)), litert_outputs(net.content(), X), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "scale", "is_exact"), [("NEG", 0.02, True), ("ELU", 0.0171, True), ("ABS", 0.01, False)]
)
def test_a_float_operator_between_bytes_stays_exact_if_bytes_can_do_its_work(kind, scale, is_exact, translated):
    net = Writer((1, STEPS, 3), 0.02, 1)
    y = net.add(kind, [net.add("DEQUANTIZE", [net.input], dtype="float32")], dtype="float32")
    net.add("QUANTIZE", [y], scale, -9)
    network, expected = translated(net), litert_outputs(net.content(), BYTES)
    assert network.is_int8 == is_exact
    found = lowered(network) if is_exact else np.rint(evaluated(network, (BYTES - 1) * 0.02) / scale) - 9
    assert_array_equal(found, expected)


def two_inputs():
    net = FloatWriter(1, STEPS, 3)
    net.graph.inputs.append((other := net.tensor((1, STEPS, 1), dtype="float32")).index)
    net.op("SUB", net.input, other, table="Sub", shape=net.input.shape)
    for tensor in net.graph.tensors:
        tensor.name = ""
    return net


def signed(net, **inputs):
    def entry(name, index):
        found = schema.TensorMapT()
        found.name, found.tensorIndex = name, index
        return found

    signature = schema.SignatureDefT()
    signature.signatureKey, signature.outputs = "serving_default", [entry("y", *net.graph.outputs)]
    signature.inputs = [entry(*each) for each in inputs.items()]
    net.model.signatureDefs = [signature]
    return net


@pytest.mark.parametrize("is_signed", [False, True])
def test_nameless_inputs_stay_apart_and_take_the_signatures_order(is_signed, tmp_path):
    net = signed(two_inputs(), a=1, b=0) if is_signed else two_inputs()
    path = net.save(tmp_path / "net.tflite")
    joined = np.concatenate([X[..., :1] ** 2, X] if is_signed else [X, X[..., :1] ** 2], axis=2)
    expected = X - X[..., :1] ** 2
    assert_allclose(evaluated(network_in(path), joined), expected.reshape(len(X), -1), atol=1e-6)
    assert_array_equal(*read_file(path).session.run(joined[:1]).values(), expected[:1])


def test_int8_inputs_on_different_grids_may_each_feed_a_convolution(translated):
    net = Writer((1, 1, STEPS, 3), 0.02, 1)
    net.graph.inputs.append((other := net.tensor((1, 1, STEPS, 1), 0.05, -7)).index)
    halves = [int8_layers.conv(net, x, np.random.default_rng(0)) for x in (net.input, other)]
    net.add("ADD", halves, 0.1, 0, "Add")
    assert [layer.inputs[0].grid[:2] for layer in translated(net).layers if isinstance(layer, Conv)] == [
        (np.float32(0.02), 1),
        (np.float32(0.05), -7),
    ]


def test_an_int8_network_with_several_float_inputs_is_exact(translated, tmp_path):
    net = FloatWriter(1, STEPS, 3)
    net.graph.inputs.append((other := net.tensor((1, STEPS, 1), dtype="float32")).index)
    pair = [net.add("QUANTIZE", [x], *grid, shape=x.shape) for x, grid in ((net.input, (0.25, 0)), (other, (0.5, 9)))]
    output = net.add("SUB", pair, 0.7, 2, "Sub", shape=net.input.shape)
    interpreter = reference_interpreter(net.content())
    interpreter.set_tensor(0, np.float32(BYTES[:1] * 0.25))
    interpreter.set_tensor(other.index, np.float32((BYTES[1:2, :, :1] - 9) * 0.5))
    interpreter.invoke()
    joined = np.concatenate([BYTES[:1], BYTES[1:2, :, :1]], axis=2)
    expected = interpreter.get_tensor(output.index).ravel()
    assert_array_equal(lowered(translated(net), joined).ravel(), expected)
    model = edge_ml.from_network(tmp_path / "net.tflite", task="regress")
    assert_array_equal(model.run((joined - [0, 0, 0, 9]) * [0.25, 0.25, 0.25, 0.5])["scores"].ravel(), expected)


@pytest.mark.parametrize(
    ("kind", "custom", "cause"),
    [
        ("BATCH_MATMUL", None, "as attention does"),
        ("NOT_EQUAL", None, "belongs to masking"),
        ("CUSTOM", "SignalRfft", "front end for sound"),
        ("CUSTOM", "FlexErf", "TensorFlow's own operators"),
    ],
)
def test_what_is_left_is_refused_by_its_cause(kind, custom, cause, translated):
    net = FloatWriter(1, 3, 3)
    net.op(kind, net.input, net.input, shape=(1, 3, 3))
    net.model.operatorCodes[-1].customCode = custom
    with pytest.raises(InputError, match=cause):
        translated(net)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["okay_nabu", "vad"])
def test_a_streaming_network_gives_literts_bytes_for_a_thousand_calls(name, shared_data):
    path = shared_data / "stateful" / f"{name}.tflite"
    takes = [wavfile.read(each)[1] for each in sorted((shared_data / "stateful" / "okay_nabu").glob("*.wav"))]
    sounds = [part for quieter in (1, 4, 16) for take in takes for part in np.array_split(take // quieter, 4)]
    frames = np.concatenate([frames_of(sound.astype(np.int64)) for sound in sounds])
    calls = ((frames[:3000] * 256 + 333) // 666 - 128).clip(-128, 127).reshape(1000, 3, 40)
    expected = litert_outputs(path.read_bytes(), calls)
    assert np.ptp(expected) > 200
    assert_array_equal(lowered(network_in(path), calls) + 128, expected)


@pytest.mark.slow
def test_a_converters_loop_is_the_same_with_tensor_lists(shared_data):
    plain, flex = (shared_data / "stateful" / f"hapt_lstm_{form}.tflite" for form in ("while", "flex"))
    windows = np.random.default_rng(0).normal(size=(5, 128, 6)).astype(np.float32)
    for network in map(network_in, (plain, flex)):
        assert steps_of(network) == [128]
        assert_allclose(evaluated(network, windows), litert_outputs(plain.read_bytes(), windows), atol=1e-4)


@pytest.mark.parametrize("name", ["softplus", "selu"])
def test_an_activation_that_the_converter_spells_out_is_recognised(name, tmp_path):
    net = FloatWriter(1, STEPS, 3)
    x = net.dense(net.input, 5)
    zero, one, scale, slope = (net.constant(number, dtype="float32") for number in (0.0, 1.0, 1.0507, 1.7581))
    if name == "softplus":
        net.op("LOG", net.op("ADD", net.op("EXP", x), one, table="Add"))
    else:
        is_above = net.op("GREATER", x, zero, dtype="bool")
        below = net.op("MUL", net.op("SUB", net.op("EXP", x), one, table="Sub"), slope, table="Mul")
        net.op("SELECT", is_above, net.op("MUL", x, scale, table="Mul"), below)
    path = net.save(tmp_path / "net.tflite")
    assert_allclose(evaluated(network_in(path)), litert_outputs(path.read_bytes(), X), atol=1e-5)
