"""The steps from graph to C, each by itself: fusion, the schedule, the loop IR and its printer."""

import re
import subprocess

import numpy as np
import pytest

from edge_ml.ir import OPS, Graph, build
from edge_ml.ir.graph import ordered
from edge_ml.ir.ops.elementwise import Abs, Square
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Argmax, Greatest, Least, Sum
from edge_ml.ir.ops.spectral import Haar
from firmware_export.codegen import printer
from firmware_export.codegen.builder import Builder
from firmware_export.codegen.fusion import Sweep, Trees, fused
from firmware_export.codegen.loops import Buffer, Index, Number, RomTable, Variable, flat, index
from firmware_export.codegen.schedule import schedule
from firmware_export.codegen.source import batch_source, model_sources, write_sources
from firmware_export.codegen.stages import BLOCK_WRITERS, ELEMENT_WRITERS
from firmware_export.targets.chips import CHIPS
from tests.support.environment import FIXTURES, program
from tests.support.families import fitted
from tests.support.random_graphs import Draw

ROW, COLUMN = Variable("row", "int"), Variable("column", "int")


def test_statistics_of_one_input_share_one_sweep():
    x = Input(16, 3, 16)()
    outputs = {"sum": Sum(0)(x), "greatest": Greatest(0)(x), "haar": Haar(3)(x), "across": Least(1)(x)}
    together = fused(outputs, branches=False)
    (sweep,) = (node.op for node in ordered(together.values()) if isinstance(node.op, Sweep))
    assert (sweep.sums, sweep.least, sweep.greatest, sweep.levels) == (True, False, True, 3)
    counts = np.random.default_rng(0).integers(-999, 999, (4, 16, 3))
    np.testing.assert_equal(Graph(x, together).run(counts), Graph(x, outputs).run(counts))


@pytest.mark.parametrize("votes_are_wanted", [False, True])
def test_trees_give_only_their_winner_unless_their_votes_are_read(votes_are_wanted):
    votes = Draw(1).forest(Input(1, 4, 16)())
    outputs = {"winner": Argmax(1)(votes)} | ({"votes": votes} if votes_are_wanted else {})
    (trees,) = (node.op for node in ordered(fused(outputs, branches=True).values()) if isinstance(node.op, Trees))
    assert trees.winner != votes_are_wanted


def test_a_node_is_stored_only_if_it_would_be_computed_twice():
    x = Input(32, 2, 16)()
    mean = build.shift(Sum(0)(x), 5)
    energy = Sum(0)(Square()(build.shift(build.sub(x, mean), 4)))
    assert list(schedule({"energy": energy}).buffers) == [mean]


def test_buffers_that_are_dead_give_their_place_to_later_ones():
    node = Input(1, 8, 16)()
    for _ in range(6):
        node = build.clamp(Dense(np.ones((8, 8), np.int64), np.zeros(8, np.int64))(node), -99, 99)
    plan = schedule({"out": node})
    assert ([slot.offset for slot in plan.buffers.values()], plan.arenas) == ([0, 8, 0, 8, 0], {"int16": 16})


def test_indices_stay_affine():
    assert flat(index(ROW).times(4) + 1, COLUMN, 6) == Index(6, ((ROW, 24), (COLUMN, 1)))
    assert index(ROW) + index(ROW).times(-1) + 3 == Index(3)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (flat(ROW, index(COLUMN) + 2, 6), "(row * 6) + column + 2"),
        (index(ROW).times(-1) + -1, "-row - 1"),
        (ROW - (COLUMN - 1), "row - (column - 1)"),
        ((ROW + 1) * 2 < COLUMN, "((row + 1) * 2) < column"),
        (Number(-(2**31)), "INT32_MIN"),
        (Buffer("x", "int16", 9)[ROW], "(int32_t)x[row]"),
        (Buffer("x", "int16", 9).address(3), "&x[3]"),
        (RomTable("t", "int8", np.arange(3), "")[ROW], "EML_READ(t, row)"),
    ],
)
def test_expressions_are_printed_with_every_parenthesis(value, text):
    assert printer.text(value) == text


def test_what_does_not_depend_on_a_loop_is_hoisted_out_of_it():
    code, out = Builder(), Buffer("out", "int16", 6)
    with code.loop("row", 2) as row, code.loop("column", 3) as column, code.loop("once", 1) as once:
        with code.hoisted(code.depth(row)):
            twice = code.let("twice", row.times(2))
        code.store(out, flat(row, column + once, 3), twice)
    assert list(printer.lines(code.body, 1)) == [
        "    for (int row = 0; row < 2; row++) {",
        "        const int32_t twice = row * 2;",
        "        for (int column = 0; column < 3; column++) {",
        "            out[(row * 3) + column] = (int16_t)twice;",
        "        }",
        "    }",
    ]


def test_every_op_has_a_writer_or_only_moves_elements():
    written = {op.kind for op in [*ELEMENT_WRITERS, *BLOCK_WRITERS]}
    fused_away, moves = {"forest", "haar"}, {"input", "constant", "reshape", "take", "frames"}
    assert set(OPS) - written == fused_away | moves


@pytest.mark.parametrize("name", ["int", "9lives", "window", "out", "min", "_x", "k"])
def test_any_name_of_a_node_makes_good_c(name, tmp_path):
    x = Input(4, 2, 16)()
    size = Abs()(x).named(name)
    source = batch_source(Graph(x, {"y": build.sub(size, Sum(0)(size).named(name))}))
    subprocess.run(
        [program("gcc"), "-Wall", "-Wshadow", "-Werror", "-fsyntax-only", "-xc", "-"], input=source.encode(), check=True
    )


def test_a_dense_layer_is_printed_once_for_predict_and_run():
    source = model_sources(fitted("linear-svm"), "m", chip=CHIPS["cortex-m4"])["m.c"]
    assert source.count("A dense layer:") == 1
    assert len(re.findall(r"^ +stage\d+_\w+_layer\(", source, re.MULTILINE)) == 2


def test_the_c_says_its_kind_and_lists_its_features():
    model = fitted("linear-svm")
    sources = model_sources(model, "m")
    assert "Kind of model: linear-svm" in sources["m.h"]
    assert all(f"{at:3}  {column['name']}\n" in sources["m.c"] for at, column in enumerate(model.facts["columns"]))
    assert "The multiplier for each feature" in sources["m.c"]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["mlp", "forest", "voting knn"])
def test_the_plain_build_has_no_extension_and_the_same_answers(family, tmp_path):
    source = write_sources(model_sources(fitted(family), "m", self_test=True), tmp_path)[1]
    for_m4 = [program("arm-none-eabi-gcc"), "-mcpu=cortex-m4", "-E", source]
    extensions = re.compile(r"__asm__|__builtin|__attribute__|__extension__|volatile")

    def own_code(*flags):
        return subprocess.check_output([*for_m4, *flags], text=True).partition("eml_shift_keeps_the_sign")[2]

    assert extensions.search(own_code()) and not extensions.search(own_code("-DEML_PLAIN_C"))
    (tmp_path / "main.c").write_text('#include "m.h"\nint main(void) { return m_self_test(); }')
    flags = ["-std=c99", "-O2", "-pedantic", "-Wall", "-Werror", "-DEML_PLAIN_C"]
    subprocess.run([program("gcc"), *flags, "m.c", "main.c"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0


@pytest.mark.slow
def test_the_docs_list_every_misra_rule_that_cppcheck_finds(tmp_path):
    listed = set(
        re.findall(r"^\| (\d+\.\d+)(?:, (\d+\.\d+))? ", (FIXTURES.parents[1] / "docs/firmware.md").read_text(), re.M)
    )
    found = set()
    for golden in (FIXTURES / "golden").iterdir():
        (tmp_path / golden.name).write_text(golden.read_text())
    for source in tmp_path.glob("*.c"):
        words = [program("cppcheck"), "--addon=misra", "--enable=style", "-DEML_PLAIN_C", "-q", source.name]
        found |= set(
            re.findall(
                r"misra-c2012-([\d.]+)", subprocess.run(words, cwd=tmp_path, capture_output=True, text=True).stderr
            )
        )
    assert found == {rule for pair in listed for rule in pair if rule}
