"""Targets, their kernels, and the one file that holds the code of them all."""

import re
import subprocess
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from edge_ml.ir import Graph
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Input
from firmware_export.codegen import kernels
from firmware_export.codegen.byte_layers import ByteLayer, Scratch, beneath_reshapes
from firmware_export.codegen.definitions import KERNELS, kernel_definitions
from firmware_export.codegen.loops import flat
from firmware_export.codegen.merging import CDefinition, choice_of_target, merged
from firmware_export.codegen.ops.fixed_point import Requantizer, parameter
from firmware_export.codegen.ops.sliding import corner, gather
from firmware_export.codegen.source import batch_source, model_sources, write_sources
from firmware_export.codegen.stages import BLOCK_WRITERS
from firmware_export.codegen.target import Target
from firmware_export.kernels.catalogue import FOR_CHIPS
from firmware_export.kernels.hosts import FOR_HOSTS, HOST
from firmware_export.kernels.scalar import PLAIN
from firmware_export.targets.chips import CHIPS
from firmware_export.targets.compiler import cross_compiler
from firmware_export.targets.image import compile_object
from firmware_export.verify.verification import verify
from tests.support.chips import EVERY_CHIP, installed, run_on_chip
from tests.support.environment import program
from tests.support.families import assert_same_outputs, fitted
from tests.support.int8_model import every_kind_of_layer


def preprocessed(text, *flags):
    words = [program("gcc"), "-E", "-P", "-undef", *flags, "-xc", "-"]
    return subprocess.check_output(words, input=text, text=True).split()


def test_each_build_sees_its_own_definitions_after_all_that_they_need():
    a, b, rest = Target("a", "A", "defined(A)"), Target("b", "B", "defined(B)"), Target("rest", "the rest")
    shared, slow = CDefinition("shared", "shared\n"), CDefinition("sum", "slow_sum\n")
    fast = CDefinition("sum", "fast_sum\n", needs=("pair",), guard="!defined(SLOWLY)")
    wanted = {
        a: [shared, CDefinition("sum", "own_sum\n")],
        b: [shared, CDefinition("pair", "pair\n"), fast, slow],
        rest: [shared, slow, CDefinition("last", "last\n")],
    }
    text = choice_of_target(list(wanted)) + "".join(merged(wanted))
    assert (text.count("shared"), text.count("slow_sum")) == (1, 1)
    assert preprocessed(text, "-DA", "-DB") == ["shared", "own_sum"]
    assert preprocessed(text, "-DB") == ["shared", "pair", "fast_sum"]
    assert preprocessed(text, "-DB", "-DSLOWLY") == ["shared", "pair", "slow_sum"]
    assert preprocessed(text) == ["shared", "slow_sum", "last"]


@pytest.mark.parametrize("target", [*FOR_CHIPS, HOST], ids=lambda target: target.name)
def test_each_kernel_includes_all_that_it_calls(target):
    stems = {path.stem for folder in target.folders for path in (KERNELS / folder).glob("*.h")}
    assert stems >= {each.stem for each in vars(kernels).values() if isinstance(each, kernels.Kernel)}
    for stem in stems - {"platform"}:
        found = kernel_definitions(stem, target.folders)
        called = re.findall(r"\b(?:eml|EML)_(\w+)\(", "".join(each.text for each in found))
        assert {name.lower() for name in called} & stems <= {each.name for each in found}, stem


def machine_code(sources, chip, folder):
    """Returns the bytes of each function and table."""
    with compile_object(cross_compiler(chip), write_sources(sources, folder)[1], folder).open("rb") as file:
        return Counter(section.data() for section in ELFFile(file).iter_sections() if section["sh_flags"] & 2)


@pytest.mark.parametrize("chip", EVERY_CHIP)
@pytest.mark.parametrize("kind", ["network", pytest.param("mlp", marks=pytest.mark.slow)])
def test_a_chips_own_file_is_shorter_and_builds_the_same_code(kind, chip, tmp_path):
    model, chip = every_kind_of_layer() if kind == "network" else fitted(kind), installed(chip)
    for_all, own = model_sources(model, "m"), model_sources(model, "m", chip=chip)
    header, general = (re.split(r"(?<=STACK_BYTES )(\d+)", each["m.h"]) for each in (own, for_all))
    assert header[::2] == general[::2]
    assert all(int(a) <= int(b) for a, b in zip(header[1::2], general[1::2], strict=True))  # they count one chip's code
    assert len(own["m.c"]) < len(for_all["m.c"])
    assert machine_code(own, chip, tmp_path) == machine_code(for_all, chip, tmp_path)


def test_a_chips_own_file_says_what_to_do_on_another(command, tmp_path):
    fitted("linear-svm").save(tmp_path / "pump.edgeml")
    command("export", "pump.edgeml", "--chip", "nRF52840", "-o", "c")
    command("export", "pump.edgeml", "--chip", "nRF52840", "--format", "zephyr", "-o", "module")
    assert (tmp_path / "module/src/pump.c").read_text() == (tmp_path / "c/pump.c").read_text()
    command("verify", "pump.edgeml", "--source", "c", "--chip", "cortex-m4")
    refusal = command("verify", "pump.edgeml", "--source", "c", "--chip", "cortex-m0", expect=2).stderr
    assert "Export it again, without --chip" in " ".join(refusal.split())
    assert "no chip" in command("export", "pump.edgeml", "--chip", "z80", "-o", "c", expect=2).stderr


def dense_graph(outputs, width):
    x, weights = Input(1, width, 16)(), np.random.default_rng(0).integers(-100, 100, (outputs, width))
    return Graph(x, {"y": Dense(weights, weights[:, 0])(x)})


@pytest.mark.parametrize(("outputs", "width", "tables"), [(8, 64, 2), (2, 64, 1), (256, 128, 1)])
def test_weights_stand_twice_only_where_an_avr_gains_by_it(outputs, width, tables):
    source = batch_source(dense_graph(outputs, width), speed=True)
    assert len(re.findall(r"^static const int8_t \w+_tiles", source, re.MULTILINE)) == tables


@pytest.mark.parametrize("outputs", [3, 7])
def test_an_avrs_own_tiles_equal_the_reference(outputs, tmp_path):
    graph = dense_graph(outputs, 11)
    counts = extreme_counts(graph.input)
    assert_same_outputs(run_on_chip(graph, counts, installed("atmega328p"), tmp_path), graph.run(counts))


def test_a_host_gets_the_simplest_loops_even_for_speed():
    graph = fitted("linear-svm").graph
    assert "_tiles" in batch_source(graph, speed=True)
    assert "_tiles" not in batch_source(graph, speed=True, targets=FOR_HOSTS)


class InputMajorLayer(ByteLayer, abstract=True):
    """This layer has a packing of its own, and much scratch of two types."""

    kind = "input_major_layer"

    @property
    def serves(self):
        return self.conv.groups == 1

    @property
    def scratch(self):
        return [Scratch("patch", "int8", 5 * self.conv.weights[0].size), Scratch("totals", "int16", 300)]

    def overlap(self, node):
        return None


def input_major_layer(stage, op, node):
    conv, patch = op.conv, stage.scratch["patch"]
    outputs, depth = len(conv.bias), conv.weights[0].size
    weights = stage.table("by_input", conv.weights.reshape(outputs, -1).T, "The weights, input after input.")
    source = stage.parameter(beneath_reshapes(node.inputs[0]))
    with stage.loop("k", 300) as k:
        stage.store(stage.scratch["totals"], k, -1)
    with stage.loop("pixel", conv.pixels) as pixel:
        gather(stage, conv, source, corner(stage, conv, pixel), patch.address(4 * depth))
        with stage.loop("output", outputs) as output:
            total = stage.variable("total", parameter(stage, "bias", conv.bias, "The bias.", output))
            with stage.loop("k", depth) as k:
                stage.increase(total, weights[flat(k, output, outputs)] * patch[k + 4 * depth])
            requantized = Requantizer.loaded(stage, op.requantize, op.least_sum, op.greatest_sum, output)
            stage.put(pixel, output, requantized(total))


@pytest.mark.slow
def test_a_new_target_brings_its_own_packing_and_scratch(monkeypatch, tmp_path):
    model = every_kind_of_layer()
    usual = verify(model, CHIPS["cortex-m0"])
    new = replace(PLAIN, name="new", condition="defined(__riscv)", layers=(InputMajorLayer, *PLAIN.layers))
    monkeypatch.setitem(BLOCK_WRITERS, InputMajorLayer, input_major_layer)
    monkeypatch.setattr("firmware_export.codegen.source.FOR_CHIPS", (new, *FOR_CHIPS))
    sources = model_sources(model, "m")
    assert "_by_input[" in sources["m.c"] and "#if " not in sources["m.h"]
    write_sources(sources, tmp_path)
    reports = [verify(model, CHIPS[chip], source=tmp_path) for chip in ("rv32imc", "cortex-m0")]
    assert [report.mismatches for report in reports] == [0, 0]
    assert reports[0].window_bytes == reports[1].window_bytes > usual.window_bytes + 600
    assert ["eml_two_pixels" in [stage.name for stage in report.stages] for report in reports] == [False, True]
