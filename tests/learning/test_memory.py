"""A memory's bytes, and adaptive models in files."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import edge_ml
from edge_ml import InputError
from edge_ml.engines.runner import open_engine
from edge_ml.model import file_format
from edge_ml.model.learning.memory import HEADER
from edge_ml.model.model import from_bytes
from tests.support.adaptive import classifier, detector, noise, rows_of
from tests.support.environment import FIXTURES
from tests.support.families import assert_same_outputs, fitted


def memory_of(model, counts, labels):
    memory = model.learner.layout.empty(1)[0]
    model.learner.learn(memory, model.learner.observe(counts), labels)
    return memory


@pytest.mark.parametrize("stem", ["baseline", "prototypes"])
def test_a_memory_of_version_1_is_still_learned_and_read(stem):
    model, recorded = edge_ml.load(FIXTURES / f"{stem}-v2.edgeml"), np.load(FIXTURES / f"{stem}-v2.npz")
    learner, counts, content = model.learner, recorded["counts"], recorded["memory"].tobytes()
    assert model.content[6:8] == b"\2\0" and content[:10] == b"\1\0" + bytes.fromhex(model.id)[:8]
    assert learner.layout.pack(memory_of(model, counts, recorded["labels"]), model.id) == content
    memories = np.tile(learner.layout.unpack(content, model.id), (len(counts), 1))
    assert_array_equal(learner.answer(memories, learner.observe(counts))["scores"], recorded["scores"])


def test_any_changed_bit_is_refused():
    model = detector()
    layout = model.learner.layout
    content = layout.pack(memory_of(model, model.quantize(noise(40)), np.zeros(40, int)), model.id)
    for whole in (content, bytes(layout.size)):
        for bit in range(8 * layout.size):
            changed = (int.from_bytes(whole) ^ 1 << bit).to_bytes(layout.size)
            with pytest.raises(InputError, match=r"damaged|that of the model"):
                layout.unpack(changed, model.id)
    assert not layout.unpack(bytes(layout.size), model.id).any()
    with pytest.raises(InputError, match=f"that of the model {model.id[:16]}"):
        layout.unpack(content, classifier().id)
    with pytest.raises(InputError, match=f"has {HEADER.size} bytes"):
        layout.unpack(content[: HEADER.size], model.id)


@pytest.mark.parametrize(
    "engine", ["numpy", *(pytest.param(e, marks=pytest.mark.slow) for e in ("native", "onnx", "tflite"))]
)
def test_a_learned_model_is_an_ordinary_one_that_answers_as_its_memory_does(engine):
    X = np.concatenate([rows_of("far", 40), noise(60, 3, 20)])
    for model, y, label in ((detector(), None, 0), (classifier(), "far", 3)):
        learned = from_bytes(model.learn(X[:40], y).content, "m")
        counts = model.quantize(X)[:, None]
        memories = np.tile(memory_of(model, counts[:40], np.full(40, label)), (len(X), 1))
        expected = model.learner.answer(memories, model.learner.observe(counts))
        expected["scores"] = expected["scores"][:, : len(learned.labels)]
        assert_same_outputs(open_engine(learned, engine)[1](counts), expected)
        assert (
            learned.facts["learned"] == {"model": model.id, "windows": 40, "slots": 1}
            and "validation" not in learned.facts
        )


def test_a_learned_model_has_no_code_for_free_slots():
    def size(slots):
        return sum(node.size for node in detector(slots=slots).learn(noise(40)).graph.nodes)

    assert size(None) == size(1)


def test_a_model_that_is_not_adaptive_says_so():
    model = fitted("linear-svm")
    with pytest.raises(InputError, match="--adaptive"):
        model.learn(np.zeros((5, 64, 3)), "new")


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (detector, {"slots": 10**6}),
        (detector, {"margin": "3"}),
        (detector, {"spreads": np.zeros(2, int)}),
        (detector, {"allowances": np.full(3, -(2**31))}),
        (detector, {"more": 1}),
        (classifier, {"radius": 0}),
        (classifier, {"known": np.zeros((2, 9), int)}),
        (classifier, {"known": 5}),
    ],
)
def test_a_malformed_way_to_learn_is_refused(model, change):
    document = file_format.unpack(model().content, "")[1]
    document["learning"]["with"] |= change
    with pytest.raises(InputError, match="m is damaged"):
        from_bytes(file_format.pack(document), "m")
