"""NAME_json and NAME_alarm_json write what the gateway publishes."""

import json
import subprocess
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import edge_ml
from edge_ml.model import Interface
from edge_ml.model.alarm import LEVELS
from firmware_export.codegen.json_parts import json_parts
from firmware_export.codegen.levels import alarm_type, watched_features
from firmware_export.codegen.source import model_sources, write_sources
from firmware_export.emulators.calls import ChipCall
from firmware_export.targets.image import compile_object, link
from firmware_export.verify.build import Build, runner
from firmware_export.verify.checks import result_rows
from tests.support.chips import STRICT, installed
from tests.support.environment import FIXTURES, program
from tests.support.families import fitted, real_and_extreme_counts

AWKWARD = ['2" pipe */', "a\\", "??/\n\t\x01\x7f", "lager-ü 💧", "%s\0}"]
MAIN = """
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "m.h"
int main(void) {
    TYPE given;
    for (int row = 0; fread(&given, sizeof given, 1, stdin); row++) {
        char text[M_JSON_BYTES];
        const int length = WRITE(&given, text, M_JSON_BYTES);
        assert(length == (int)strlen(text) && WRITE(&given, NULL, 0) == -1 && WRITE(&given, NULL, -1) == -1);
        for (int size = 1; row % 64 == 0 && size <= length + 1; size++) {
            char *room = (char *)malloc((size_t)size);
            assert(WRITE(&given, room, size) == (size > length ? length : -1));
            assert(strcmp(room, size > length ? text : "") == 0);
            free(room);
        }
        puts(text);
    }
    return 0;
}
"""
slow = pytest.mark.slow


def written(model, structs, folder, kind="result", function="m_json"):
    """The parsed texts. Some are also written into every size that is too small, under the sanitizers."""
    write_sources(model_sources(model, "m", "size") | {"main.c": MAIN}, folder)
    flags = ["-std=c99", *STRICT, "-fsanitize=undefined,address", "-fno-sanitize-recover=all"]
    words = [program("gcc"), *flags, f"-DTYPE=m_{kind}_t", f"-DWRITE={function}", "m.c", "main.c"]
    subprocess.run(words, cwd=folder, check=True)
    lines = subprocess.check_output([folder / "a.out"], input=structs.tobytes()).split(b"\n")[:-1]
    return [json.loads(line) for line in lines]


def published(model, outputs):
    return [report | {"model": model.id} for report in model.reports(outputs)]


def awkwardly_labelled(family):
    model = fitted(family)
    return replace(model, labels=tuple(AWKWARD[: len(model.labels)]))


@pytest.mark.parametrize(
    "family",
    [
        "linear-svm",
        "linear regression",
        *(pytest.param(x, marks=slow) for x in ("svm regression", "tree multilabel", "kmeans", "mahalanobis anomaly")),
    ],
)
def test_a_result_is_written_as_the_gateway_reports_it(family, tmp_path):
    model = fitted(family) if family == "kmeans" else awkwardly_labelled(family)
    outputs = model.graph.run(real_and_extreme_counts(family))
    texts, expected = written(model, result_rows(outputs), tmp_path), published(model, outputs)
    assert texts == expected and list(texts[0]) == list(expected[0])


@slow
def test_labels_keep_their_types(tmp_path):
    model = replace(fitted("linear-svm"), labels=(7, "7", -2.5, True, ""))
    rows = np.zeros((7, 8), "<i4")
    rows[:, 0] = range(-1, 6)
    said = [text["prediction"] for text in written(model, rows, tmp_path)]
    assert list(map(repr, said)) == list(map(repr, [None, *model.labels, None]))


@slow
@pytest.mark.parametrize(
    "scale",
    [((0.125, 0), (2.0**-12, -3.5)), ((3.3e-9, 1e-3), (777.7, -1e7)), ((4096, 0), (2.0**20, 0)), ((1, 0), (0.1, 1e5))],
)
def test_real_values_are_the_gateways_at_any_scale(scale, tmp_path):
    model, rng = replace(fitted("linear regression"), scale=scale), np.random.default_rng(0)
    scores = rng.integers(-(2**31), 2**31, (2000, 2)) >> rng.integers(32, size=(2000, 2))
    scores[:3] = [[-(2**31)], [2**31 - 1], [0]]
    outputs = {"prediction": scores[:, :1], "scores": scores, "out_of_range": scores[:, :1] & 1}
    assert written(model, result_rows(outputs), tmp_path) == published(model, outputs)


@slow
@pytest.mark.parametrize(("window", "watch"), [(64, None), (64, "score"), (1, None)])
def test_a_level_is_written_with_the_gateways_reason(window, watch, tmp_path):
    normal = np.random.default_rng(0).normal(0, 9, (200, window, 2))
    options = {"watch": watch} if watch else {}
    model = edge_ml.train(normal, task="anomaly", model="mahalanobis", channels=['a"\\', "ü */"], **options)
    features = range(-1, len(watched_features(model)))
    cases = [(2, *each) for each in product(features, [-25600, -150, 0, 3, 4, 250, 25600])]
    cases += [(level, features[-1], ratio) for ratio in range(1300) for level in (ratio // 7 % 3, 1)]
    alarms = np.zeros(len(cases), alarm_type(model))
    alarms["level"], alarms["feature"], alarms["ratio"] = np.transpose(cases)
    alarms["worst"], alarms["prediction"] = 2, model.labels.index("anomaly")
    decided = {name: alarms[name][:, None] for name in ("level", "feature", "ratio")}
    rest = {"prediction": "anomaly", "confidence": None, "worst": LEVELS[2], "model": model.id}
    expected = [report | rest for report in model.alarm.reports(model.contract, decided)]
    junk = np.frombuffer(np.random.default_rng(0).bytes(50 * alarms.itemsize), alarms.dtype)
    assert written(model, np.concatenate([alarms, junk]), tmp_path, "alarm", "m_alarm_json")[:-50] == expected


@slow
def test_a_class_taught_on_the_device_is_named_by_its_index(tmp_path):
    model = edge_ml.load(next(FIXTURES.rglob("taught.edgeml")))
    row = np.array([len(model.labels), 50, *[0] * len(model.labels), 0], "<i4")
    assert written(model, row, tmp_path)[0]["prediction"] == f"new {len(model.labels)}"


@slow
@pytest.mark.parametrize("chip", ["cortex-m0", "atmega328p"])
def test_it_runs_on_a_chip_and_takes_no_flash_unless_it_is_called(chip, tmp_path):
    model = awkwardly_labelled("linear regression")
    build = Build(model, installed(chip), tmp_path, None, None)
    outputs, size = model.graph.run(build.extremes), json_parts(model).most_bytes
    calls = [ChipCall("model_json", row.tobytes(), bytes(size), third=size) for row in result_rows(outputs)]
    results = runner(build.chip, build.link_only("json")).run(calls)
    assert [json.loads(each.second[: build.as_int(each)]) for each in results] == published(model, outputs)

    text, with_it = build.source.read_text(), build.link(*build.others)
    start, end = text.index("typedef struct {\n    char *text;"), text.index("void model_stream_reset")
    build.source.write_text(text[:start] + text[end:])
    entries = [f"model_{entry}" for entry in (build.entry, *build.others)]
    without = link(build.compiler, compile_object(build.compiler, build.source, tmp_path), entries)
    assert with_it.flash_bytes == without.flash_bytes


LESSON = """
#include "m.h"
#include <stdio.h>
int main(void) {
    static m_memory_t memory;
    static m_input_t window[M_WINDOW * M_CHANNELS];
    while (fread(window, sizeof window, 1, stdin)) {
        m_result_t result;
        char text[M_JSON_BYTES];
        m_run_with(&memory, window, &result);
        m_json_with(&memory, &result, text, M_JSON_BYTES);
        printf("[%d, %d, %s]\\n", m_memory_status(&memory) == M_ENOUGH, result.scores[0], text);
        m_learn(&memory, window, 0);
    }
}
"""


@slow
def test_a_learned_score_is_written_in_its_own_scale(tmp_path):
    normal = np.random.default_rng(0).normal(0, 9, (300, 16, 2))
    model = edge_ml.train(normal, task="anomaly", adaptive=True, features="std,max")
    learned = Interface(model.contract, model.task, model.labels, model.learning.scale)
    write_sources(model_sources(model, "m", "size") | {"main.c": LESSON}, tmp_path)
    subprocess.run([program("gcc"), "m.c", "main.c"], cwd=tmp_path, check=True)
    lines = subprocess.check_output([tmp_path / "a.out"], input=model.quantize(normal).astype("<i2").tobytes())
    rows = [json.loads(line) for line in lines.splitlines()]
    assert {is_ready for is_ready, _, _ in rows} == {0, 1}
    for is_ready, score, text in rows:
        assert text["score"] == (learned if is_ready else model).real({"scores": np.array([[score]])})[0, 0]
