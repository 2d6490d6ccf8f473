import hashlib
import operator
import zlib
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edge_ml
from edge_ml import InputError
from edge_ml.cli.inspect import inspect
from edge_ml.cli.options import READING
from edge_ml.model import file_format
from edge_ml.model.model import from_bytes
from tests.support.environment import FIXTURES
from tests.support.families import FAMILIES, assert_same_outputs, fitted, motors, real_and_extreme_counts


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_model_loads_with_the_same_answers_and_the_id_of_its_file(family, tmp_path):
    model, counts = fitted(family), real_and_extreme_counts(family)
    model.save(tmp_path / "m.edgeml")
    loaded = edge_ml.load(tmp_path / "m.edgeml")
    assert_same_outputs(loaded.graph.run(counts), model.graph.run(counts))
    assert (loaded.contract, loaded.labels) == (model.contract, model.labels)
    assert loaded.id == model.id == hashlib.sha256((tmp_path / "m.edgeml").read_bytes()).hexdigest()


def test_the_same_data_and_seed_give_the_same_bytes():
    first, again, other = (edge_ml.train(motors(), model="mlp", window=64, seed=seed).content for seed in (3, 3, 4))
    assert first == again != other


def test_format_1_still_opens():
    model = edge_ml.load(FIXTURES / "model-v1.edgeml")
    time = np.arange(50)[:, None] / 2000
    shaking = [1, 0, 0] + np.sin(2 * np.pi * 27 * time) * [0.4, 0.3, 0.02]
    assert model.contract.names == ["ax", "ay", "az"]
    assert model.predict([shaking]).tolist() == ["imbalance"]


def test_format_2_still_opens():
    model = edge_ml.load(FIXTURES / "model-v2.edgeml")
    recorded = np.load(FIXTURES / "model-v2.npz")
    assert model.content[6:8] == b"\2\0" and model.contract.bits == 8
    assert np.array_equal(model.run(recorded["values"])["scores"] - 128, recorded["litert"])

    of_sound = edge_ml.load(FIXTURES / "sound-v2.edgeml")
    recorded = np.load(FIXTURES / "sound-v2.npz")
    assert of_sound.content[6:8] == b"\2\0" and of_sound.events.trigger
    assert np.array_equal(of_sound.run(recorded["values"])["scores"], recorded["scores"])
    new_ops = {"kernel_shares", "log_mel", "conv", "max_pool", "sum_pool", "transpose", "requantize", "softmax"}
    assert {node.op.kind for each in (model, of_sound) for node in each.graph.nodes} >= new_ops


def test_format_3_opens():
    model = edge_ml.load(FIXTURES / "model-v3.edgeml")
    recorded = dict(np.load(FIXTURES / "model-v3.npz"))
    assert model.content[6:8] == fitted("linear-svm").content[6:8] == b"\3\0"
    assert_same_outputs(model.graph.run(recorded.pop("counts")), recorded)


def sealed(body):
    return body + zlib.crc32(body).to_bytes(4, "little")


def as_version(version, content):
    return sealed(content[:6] + bytes([version]) + content[7:-4])


def edited(change):
    document = file_format.unpack(fitted("linear-svm").content, "")[1]
    change(document, next(node["with"] for node in document["program"]["nodes"] if node["op"] == "dense"))
    return file_format.pack(document)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-100], "cut off"),
        (lambda content: content[:7], "cut off"),
        (lambda content: content[:900] + bytes([content[900] ^ 1]) + content[901:], "was changed"),
        (lambda content: b"t,ax\n", "not an edge-ml model"),
        (lambda content: as_version(4, content), "format version 4, newer"),
        (lambda _: edited(lambda _, dense: dense.update(weights=dense["weights"] * 2**20)), "overflow"),
        (lambda _: edited(lambda _, dense: dense.update(bias=dense["bias"] + 1)), "check vectors"),
        (lambda _: edited(lambda file, _: file["program"]["nodes"][0]["with"].update(rows=2**30)), "size"),
        (lambda _: edited(lambda file, _: file["program"]["nodes"][3].update(name="*/ x")), "plain word"),
        (lambda _: edited(lambda file, _: file["labels"].pop()), "labels"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(damage, message):
    with pytest.raises(InputError, match=f"^m.edgeml .*{message}"):
        from_bytes(damage(fitted("linear-svm").content), "m.edgeml")


@settings(max_examples=200)
@given(st.integers(12, 4000), st.sampled_from(b'019-"[]{}e.'))
def test_any_edit_is_refused_or_leaves_a_model_that_runs(place, byte):
    body = bytearray(fitted("knn").content[:-4])
    body[place] = byte
    try:
        model = from_bytes(sealed(bytes(body)), "m.edgeml")
    except InputError as error:
        assert str(error).startswith("m.edgeml")
    else:
        assert len(model.answers(model.graph.run(model.check_counts))) == len(model.check_counts)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros((2, 63, 3)), "64 samples × 3"),
        (np.zeros((2, 64, 2)), "3 channels"),
        (np.full((1, 64, 3), np.nan), "NaN"),
    ],
)
def test_predict_refuses_what_the_model_does_not_take(X, message):
    with pytest.raises(InputError, match=message):
        fitted("linear-svm").predict(X)


def test_a_dataframe_is_matched_by_name():
    model, rows = fitted("tree"), motors().iloc[::40]
    shuffled = rows[["label", "az", "ax", "ay"]].rename(columns=str.upper)
    assert model.predict(shuffled).tolist() == model.predict(rows[["ax", "ay", "az"]].to_numpy()).tolist()
    assert model.predict(np.empty((0, 3))).shape == (0,)


def places(value, path=()):
    """The path to everything in a JSON value. Of a list, the first item stands for all."""
    inner = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    for key, item in inner:
        yield (*path, key)
        yield from places(item, (*path, key))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["searched", "dbscan", "forest-anomaly", "boosting-regression"])
def test_malformed_facts_are_refused_or_do_no_harm(name, tmp_path, capsys):
    content, refused = (FIXTURES / "v1" / f"{name}.edgeml").read_bytes(), 0
    for *path, last in places(file_format.unpack(content, "")[1]["facts"]):
        for odd in ("gone", "text", [], [[]], {}, None):
            document = file_format.unpack(content, "")[1]
            holder = reduce(operator.getitem, path, document["facts"])
            if odd == "gone":
                del holder[last]
            else:
                holder[last] = odd
            (tmp_path / "m.edgeml").write_bytes(as_version(1, file_format.pack(document)))
            try:
                inspect(paths=[tmp_path / "m.edgeml"], **dict.fromkeys(READING))
            except InputError as error:
                assert f'its fact "{[*path, last][0]}" is malformed' in str(error)
                refused += 1
    assert refused > 50
