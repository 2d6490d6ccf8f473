import subprocess

import numpy as np
import pytest

from edge_ml.engines.runner import ENGINES, open_engine
from edge_ml.model import Task
from firmware_export.codegen.kept import kept
from firmware_export.codegen.source import model_sources, write_sources
from firmware_export.verify.verification import verify
from tests.support.chips import STRICT, WARY, installed
from tests.support.environment import program
from tests.support.stateful import random_stateful_model, stateful_model, streaming_network

MODELS = {
    "apart": stateful_model,
    "overlapping": lambda: stateful_model(12, 4, Task.REGRESS),
    "skipping": lambda: stateful_model(1, 3),
    "detector": lambda: stateful_model(task=Task.ANOMALY),
    "int8": streaming_network,
    "int8 overlapping": lambda: streaming_network(3, 1),
}
QUICK = {("int8", "cortex-m4", None), ("overlapping", "cortex-m0", 3)}
ON_CHIPS = [
    *QUICK,
    *(("int8", chip, None) for chip in ("cortex-m0", "atmega328p")),
    *(("apart", chip, None) for chip in ("cortex-m4", "atmega328p")),
    ("int8 overlapping", "atmega328p", 1),
    ("int8", "cortex-m55", None),
    ("skipping", "rv32imc", 1),
    ("detector", "cortex-m4", 1),
]


@pytest.mark.parametrize(
    ("name", "chip", "block"),
    [pytest.param(*x, marks=[] if x in QUICK else [pytest.mark.slow]) for x in sorted(ON_CHIPS, key=str)],
)
def test_the_c_keeps_the_state_as_the_reference_does(name, chip, block):
    model = MODELS[name]()
    counts = np.random.default_rng(0).integers(-128, 128, (20, *model.input.shape), f"int{model.contract.bits}")
    report = verify(model, installed(chip), [counts], block=block)
    assert (report.mismatches, report.keeps_state) == (0, True)
    assert report.window_bytes > model.layout.words
    assert bool(report.level) == (name == "detector")


def test_verify_finds_c_that_starts_the_state_anew_for_each_window(tmp_path):
    model = stateful_model()
    sources = model_sources(model, "m")
    sources["m.c"] = sources["m.c"].replace("kept.begun[0] = 1;", "kept.begun[0] = 0;")
    source = write_sources(sources, tmp_path)[1]
    assert verify(model, installed("cortex-m0"), source=source).mismatches > 0


def test_a_delay_line_takes_its_own_bytes_and_no_second_buffer():
    step = kept(stateful_model().graph)
    assert [(x.name, x.shape, x.op.bits) for x in step.states.values()] == [
        ("level", (1, 2), 32),
        ("first", (4, 2), 8),
        ("second", (3, 5), 8),
    ]
    assert [x.name for x in step.targets.values()] == ["level"]


MAIN = """
#include <string.h>
#include "m.h"
static uint32_t clock_of_zero(void) { return 0; }
int main(void) {
    static m_state_t state;
    uint32_t longest;
    int32_t failures = m_self_test();
    for (int again = 0; again < 2; again++) {
        failures += m_self_test_state(&state, clock_of_zero, &longest);
#ifdef M_INPUT_BYTES
        m_arena_t arena;
        memset(&arena, again, sizeof arena);
        failures += m_self_test_arena(&arena, clock_of_zero, &longest);
#endif
    }
    return failures + (sizeof(m_arena_t) != M_ARENA_BYTES);
}
"""


def run_self_tests(model, tmp_path):
    write_sources(model_sources(model, "m", self_test=True) | {"main.c": MAIN}, tmp_path)
    flags = ["-std=c99", *STRICT, "-fsanitize=undefined,address", "-fno-sanitize-recover=all"]
    subprocess.run([program("gcc"), *flags, "m.c", "main.c", "-o", "main"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "main"], check=True)


@pytest.mark.parametrize("name", [pytest.param(x, marks=[] if x == "int8" else [pytest.mark.slow]) for x in MODELS])
def test_the_self_tests_pass_again_after_a_reset(name, tmp_path):
    run_self_tests(MODELS[name](), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_random_models_with_state_give_the_references_integers(seed, tmp_path):
    model = random_stateful_model(seed)
    run_self_tests(model, tmp_path)
    for name in ENGINES:
        open_engine(model, name)  # it compares the outputs and the states that are left


@pytest.mark.slow
@pytest.mark.parametrize("compiler", WARY)
def test_no_compiler_warns(compiler, tmp_path):
    write_sources(model_sources(streaming_network(), "m", self_test=True), tmp_path)
    name, *flags = WARY[compiler].split()
    subprocess.run([program(name), *flags, *STRICT, "-fsyntax-only", "m.c"], cwd=tmp_path, check=True)
