"""ONNX's recurrent layers and loops give onnxruntime's answers, and no loop runs without bound."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import edge_ml
from edge_ml import InputError
from edge_ml.interchange import runtimes
from edge_ml.networks.formats import read_file
from edge_ml.networks.layers import Recurrence
from tests.support.onnx_files import assert_translated_exactly, in_runtime, translated, written

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
SIGNAL = np.float32(np.random.default_rng(0).normal(size=(1200, 4)))
STEPS_FIRST = "t = Transpose<perm=[1,0,2]>(x)"


def cells(network):
    return len({layer.cell for layer in network.layers if isinstance(layer, Recurrence)})


def random_layer(kind, rng):
    """Returns a node with random options, but for its layout and its inputs' names, and the sizes that it needs."""
    direction = rng.choice(["forward", "reverse", "bidirectional"])
    count, units = 1 + (direction == "bidirectional"), rng.integers(1, 6)
    rows = GATES[kind] * units
    options = f'hidden_size={units}, direction="{direction}"'
    if kind == "GRU":
        options += f", linear_before_reset={rng.integers(2)}"
    if rng.random() < 0.6:
        names = []
        for _ in range(count):
            gating, curve = rng.choice(["Sigmoid", "HardSigmoid"]), rng.choice(["Tanh", "Relu", "Softsign"])
            names += {"LSTM": [gating, curve, curve], "GRU": [gating, curve], "RNN": [curve]}[kind]
        options += ", activations=[" + ", ".join(f'"{name}"' for name in names) + "]"
        if (hard := names.count("HardSigmoid")) and rng.random() < 0.5:
            options += f", activation_alpha={[0.1, 0.3][:hard]}, activation_beta={[0.4, 0.6][:hard]}"
    bias = f"b_{count}_{2 * rows}" if rng.random() < 0.7 else '""'
    return options, f"w_{count}_{rows}_4, r_{count}_{rows}_{units}, {bias}", count, units


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("kind", GATES)
def test_a_recurrent_layer_with_any_options_gives_the_runtimes_outputs(kind, seed, tmp_path):
    rng = np.random.default_rng([seed, GATES[kind]])
    options, weights, count, units = random_layer(kind, rng)
    batch, steps = rng.integers(1, 4), rng.integers(1, 7)
    states = ["h", "c"][: 1 + (kind == "LSTM")]
    starts = [rng.choice(['""', f"{state}_{count}_{batch}_{units}", "computed"]) for state in states]
    lengths = rng.choice(['""', "lengths"])
    path = written(
        tmp_path,
        f"""{STEPS_FIRST} m = ReduceMean<keepdims=0>(x, one) d = MatMul(m, d_4_{count * units})
        e = Reshape(d, split) computed = Transpose<perm=[1,0,2]>(e)
        all, {", ".join(states)} = {kind}<{options}>(t, {weights}, {lengths}, {", ".join(starts)})
        y = Identity({rng.choice(["all", *states])})""",
        f"float[{batch},{steps},4] x",
        "float[A,B] y",
        one=[1],
        split=[batch, count, units],
        lengths=np.full(batch, steps, np.int32),
    )
    assert_translated_exactly(path, (batch, steps, 4))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", GATES)
def test_the_batch_first_layout_gives_the_same_outputs_transposed(kind, seed, tmp_path):
    options, weights, count, units = random_layer(kind, np.random.default_rng(seed))
    start = f"h_2_{count}_{units}"
    own = f'a, h = {kind}<{options}, layout=1>(x, {weights}, "", {start})'
    usual = f"""{STEPS_FIRST} s = Transpose<perm=[1,0,2]>({start}) b, g = {kind}<{options}>(t, {weights}, "", s)
        a = Transpose<perm=[2,0,1,3]>(b) h = Transpose<perm=[1,0,2]>(g)"""
    ending = "p = Flatten(a) q = Flatten(h) y = Concat<axis=1>(p, q)"
    x = np.random.default_rng(0).normal(size=(2, 6, 4))
    expected = in_runtime(written(tmp_path, f"{usual} {ending}"), x)
    assert_allclose(translated(written(tmp_path, f"{own} {ending}"), x)[1], expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(
    ("options", "more", "cause"),
    [
        (", clip=1.0", "", "attribute clip"),
        (", input_forget=1", "", "attribute input_forget"),
        ("", ', "", "", "", "", p_1_6', "peepholes"),
        ("", ', "", lengths', "sequence_lens"),
        (', activations=["Sigmoid", "Tanh", "Relu"]', "", "second and third activations"),
        (', activations=["Affine", "Tanh", "Tanh"]', "", "activation Affine"),
    ],
)
def test_an_option_that_is_not_supported_is_refused_by_name(options, more, cause, tmp_path):
    body = f'{STEPS_FIRST} "", y = LSTM<hidden_size=2{options}>(t, w_1_8_4, r_1_8_2{more})'
    with pytest.raises(InputError, match=f"LSTM .*{cause}"):
        edge_ml.from_onnx(written(tmp_path, body, "float[1,6,4] x", lengths=np.int32([5])), SIGNAL)


CELL = "a = MatMul(row, w_4_3) b = MatMul(h, r_3_3) c = Add(a, b) new = Tanh(c) out = Identity(new)"
FIRST = "n = Shape<end=1>(x) size = Concat<axis=0>(n, three) first = ConstantOfShape(size)"
LOOPS = {
    "counted": f"""last, all = Loop(steps, "", first) <body = step (int64 i, bool go, h) => (on, new, out) {{
        row = Gather<axis=1>(x, i) {CELL} on = Identity(go) }}>""",
    "while": f"""last, all = Loop("", yes, first) <body = step (int64 i, bool go, h) => (on, new, out) {{
        row = Gather<axis=1>(x, i) {CELL} on = Less(i, final) }}>""",
    "list": f"""none = SequenceEmpty() rows = SplitToSequence<axis=1, keepdims=0>(x) count = SequenceLength(rows)
        last, held = Loop(count, yes, first, none) <body = step (int64 i, bool go, h, old) => (on, new, longer) {{
        row = SequenceAt(rows, i) {CELL} on = Identity(go) longer = SequenceInsert(old, out) }}>
        all = ConcatFromSequence<axis=0, new_axis=1>(held)""",
    "scan": f"""last, all = Scan(first, x) <num_scan_inputs=1, scan_input_axes=[1],
        body = step (h, row) => (new, out) {{ {CELL} }}>""",
    "backward scan": f"""last, across = Scan(first, x) <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[2],
        scan_input_directions=[1], scan_output_directions=[1], body = step (h, row) => (new, out) {{ {CELL} }}>
        all = Transpose<perm=[2,0,1]>(across)""",
}


@pytest.mark.parametrize("ending", ["y = Identity(last)", "z = Transpose<perm=[1,0,2]>(all) y = Flatten(z)"])
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_becomes_one_cell(loop, ending, tmp_path):
    body = f"{FIRST} {LOOPS[loop]} {ending}"
    path = written(tmp_path, body, "float[N,20,4] x", three=[3], steps=20, final=19, yes=True)
    assert cells(assert_translated_exactly(path, (1, 20, 4))) == 1
    assert edge_ml.from_onnx(path, SIGNAL, task="regress").facts["float_agreement"] > 0.99


@pytest.mark.parametrize("condition", [True, False])
def test_only_the_branch_that_is_taken_must_be_supported(condition, tmp_path):
    taken, other = "a () => (p) { p = Relu(x) }", "b () => (q) { q = Sin(x) }"
    branches = f"then_branch = {taken if condition else other}, else_branch = {other if condition else taken}"
    assert_translated_exactly(written(tmp_path, f"z = If(c) <{branches}> y = Flatten(z)", c=condition))


ENDLESS = 'z = Loop("", yes, x) <body = step (int64 i, bool go, h) => (on, new) {{ {} }}>'


@pytest.mark.parametrize("takes", ["float[N,6,4] x", "float[N,T,4] x"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (ENDLESS.format("on = Identity(go) new = Identity(h)") + " y = Flatten(z)", "over 1,024 steps"),
        (ENDLESS.format("on = Identity(go) new = Identity(h)") + " y = Flatten(x)", "over 1,024 steps"),
        (ENDLESS.format("m = ReduceMax<keepdims=0>(h) on = Less(m, m) new = Relu(h)") + " y = Flatten(z)", "the data"),
        (ENDLESS.format("on = Less(i, sixty) new = Concat<axis=1>(h, h)") + " y = Flatten(z)", "has the shape"),
    ],
    ids=["endless", "endless and unused", "on the data", "doubling"],
)
def test_a_loop_without_a_bound_is_refused_before_the_runtime_runs_it(body, cause, takes, tmp_path):
    with pytest.raises(InputError, match=cause):
        edge_ml.from_onnx(written(tmp_path, body, takes, yes=True, sixty=60), SIGNAL, window=6, task="regress")


def test_a_loop_that_runs_as_it_is_is_stopped_in_time(tmp_path, monkeypatch):
    monkeypatch.setattr(runtimes, "LOOP_SECONDS", 0.05)
    path = written(tmp_path, ENDLESS.format("on = Identity(go) new = Relu(h)") + " y = Flatten(z)", yes=True)
    with pytest.raises(InputError, match="has a loop that did not end"):
        runtimes.open_onnx(path, path).run(SIGNAL[None, :6])


def test_the_nodes_of_inner_graphs_count_towards_the_limit(tmp_path):
    chain = " ".join(f"v{at + 1} = Relu(v{at})" for at in range(20_000))
    body = ENDLESS.format(f"on = Identity(go) v0 = Relu(h) {chain} new = Relu(v20000)") + " y = Flatten(z)"
    with pytest.raises(InputError, match="over 20,000 nodes"):
        edge_ml.from_onnx(written(tmp_path, body, yes=True), SIGNAL)


@pytest.mark.parametrize("takes", ["6,1,4", "6,N,4", "T,N,4"])
def test_an_input_may_have_its_steps_first(takes, tmp_path):
    body = '"", h = GRU<hidden_size=3>(x, w_1_9_4, r_1_9_3) y = Squeeze(h, zero)'
    path = written(tmp_path, body, f"float[{takes}] x", zero=[0])
    model = edge_ml.from_onnx(path, SIGNAL, window=6, task="regress")
    assert_allclose(model.predict(SIGNAL[None, :6]), in_runtime(path, SIGNAL[:6, None]), atol=0.01)


def test_states_that_outputs_feed_last_from_call_to_call(tmp_path):
    layer = "LSTM<hidden_size=3>(x, w_1_12_4, r_1_12_3"
    ends = "float[1,1,4] x, float[1,1,3] h, float[1,1,3] c", "float[1,3] y, float[1,1,3] hn, float[1,1,3] cn"
    path = written(tmp_path, f'all, hn, cn = {layer}, "", "", h, c) y = Flatten(all)', *ends)
    whole = written(tmp_path, f"all = {layer}) y = Flatten(all)", "float[T,1,4] x", name="whole.onnx")
    model = edge_ml.from_onnx(path, SIGNAL[:200], task="regress")
    assert_allclose(model.predict(SIGNAL[:200]), in_runtime(whole, SIGNAL[:200, None]), atol=0.01)


def pytorch_network(torch, kind, **options):
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = getattr(torch.nn, kind)(4, 5, **options)
            self.dense = torch.nn.Linear(5 * (1 + options.get("bidirectional", 0)), 2)

        def forward(self, x):
            if kind == "LSTMCell":
                states = None
                for row in x.unbind(1):
                    states = self.layer(row, states)
                return self.dense(states[0])
            if options.get("batch_first"):
                return self.dense(self.layer(x)[0][:, -1])
            return self.dense(self.layer(x.transpose(0, 1))[1][-1])

    torch.manual_seed(0)
    return Network().eval()


@pytest.mark.slow
@pytest.mark.parametrize(
    "export",
    [{"dynamo": True}, {"dynamo": False}, {"dynamo": False, "dynamic_axes": {"x": {0: "batch"}}}],
    ids=["dynamo", "script", "free batch"],
)
@pytest.mark.parametrize(
    ("kind", "options", "count"),
    [
        ("LSTM", {"num_layers": 2, "bidirectional": True, "batch_first": True}, 4),
        ("GRU", {"num_layers": 2}, 2),
        ("RNN", {"batch_first": True}, 1),
        ("LSTMCell", {}, 1),
    ],
)
def test_pytorchs_recurrent_layers_import(kind, options, count, export, tmp_path):
    torch = pytest.importorskip("torch")
    network, path = pytorch_network(torch, kind, **options), tmp_path / "net.onnx"
    torch.onnx.export(network, (torch.zeros(1, 20, 4),), path, input_names=["x"], **export)
    assert cells(assert_translated_exactly(path, (1, 20, 4))) == count
    windows = SIGNAL.reshape(-1, 20, 4)
    expected = network(torch.from_numpy(windows)).detach().numpy()
    assert_allclose(
        edge_ml.from_onnx(path, SIGNAL, task="regress").predict(windows), expected, atol=0.05 * expected.std()
    )


def test_an_lstm_with_relus_that_runs_away_on_louder_input_is_imported(tmp_path):
    lstm = "r = Add(r_1_32_8, r_1_32_8) "
    lstm += 'a, h = LSTM<hidden_size=8, activations=["Sigmoid", "Relu", "Relu"]>(t, w_1_32_4, r)'
    path = written(
        tmp_path, f"{STEPS_FIRST} {lstm} s = Squeeze(h, first) y = MatMul(s, w_8_1)", "float[N,24,4] x", first=[0]
    )
    windows = SIGNAL.reshape(-1, 24, 4) / 4
    expected = in_runtime(path, windows).ravel()
    assert np.abs(in_runtime(path, windows * 16)).max() > 1000 * np.abs(expected).max()
    model = edge_ml.from_onnx(path, SIGNAL[:480] / 4, task="regress")
    assert np.std(model.predict(windows).ravel() - expected) < 0.01 * expected.std()


@pytest.mark.parametrize("order", [("hn", "cn"), ("cn", "hn")])
def test_the_states_of_one_operator_are_paired_by_their_names(order, tmp_path):
    body = f'{STEPS_FIRST} a, hn, cn = LSTM<hidden_size=3>(t, w_1_12_4, r_1_12_3, "", "", h0, c0) y = Flatten(hn)'
    gives = "float[1,3] y, " + ", ".join(f"float[1,1,3] {name}" for name in order)
    file = read_file(written(tmp_path, body, "float[1,6,4] x, float[1,1,3] h0, float[1,1,3] c0", gives))
    assert {state.before: state.after for state in file.states} == {"h0": "hn", "c0": "cn"}
