"""Checks the files of the ESPHome and MicroPython packages. The tests in tests/real build and run them."""

import ast
import re

import pytest

from edge_ml import InputError
from firmware_export.codegen.source import model_sources
from firmware_export.codegen.stack import FRAME_BYTES, Stack
from firmware_export.emulators.calls import ChipCall
from firmware_export.packaging.esphome import keys_for
from firmware_export.packaging.layouts import package_files
from firmware_export.targets.chips import chip_named
from firmware_export.targets.compiler import cross_compiler
from firmware_export.targets.image import compile_object, link
from firmware_export.verify.build import Build, runner
from tests.support.environment import program
from tests.support.packaged import AWKWARD, export, model_of


def constants_in(source):
    assignments = [node for node in ast.parse(source).body if isinstance(node, ast.Assign)]
    wanted = [node for node in assignments if node.targets[0].id in ("CHANNELS", "LABELS")]
    return {node.targets[0].id: ast.literal_eval(node.value) for node in wanted}


def test_users_text_stays_text_in_esphomes_python_and_out_of_its_yaml():
    files = package_files(model_of("awkward"), "esphome", "pump")
    constants = constants_in(files["components/edge_ml_pump/__init__.py"])
    assert constants == {"CHANNELS": {"s": [], "channel_1_1_x": []}, "LABELS": list(AWKWARD)}
    assert re.fullmatch(r'[\w\s:;."+-]*', re.sub(r"#.*", "", files["pump.yaml"].decode()))
    held = package_files(model_of("held"), "esphome", "pump")["components/edge_ml_pump/__init__.py"]
    assert constants_in(held)["CHANNELS"] == {"x": [], "y": list(AWKWARD)}


def test_users_text_is_only_a_comment_in_micropythons_example():
    awkward, plain = (package_files(model_of(kind), "micropython", "pump") for kind in ("awkward", "stateful"))
    assert ast.dump(ast.parse(awkward["pump_example.py"])) == ast.dump(ast.parse(plain["pump_example.py"]))


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        (["Acc X [g]", 7, "温度"], ["acc_x_g", "channel_7", "channel_3"]),
        (["a b", "A-B", "a_b_1"], ["a_b_1", "a_b_2", "a_b_1_3"]),
    ],
)
def test_each_name_has_a_key_of_its_own(names, keys):
    assert keys_for(names, "channel") == keys


@pytest.mark.parametrize("name", ["class", "time"])
def test_a_module_that_micropython_could_not_import_is_refused(name):
    with pytest.raises(InputError, match="Give --name"):
        package_files(model_of("stateful"), "micropython", name)


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["cortex-m0plus", "cortex-m4"])
@pytest.mark.parametrize("kind", ["network", "sound"])
def test_the_bound_on_the_stack_is_above_what_a_chip_takes_and_near_it(kind, chip, tmp_path):
    model = model_of(kind)
    build = Build(model, chip_named(chip), tmp_path, None, None)
    emulator = build.full_runner()
    list(emulator.run([build.call(model.check_counts[0], "predict")]))
    bound = Stack(model, "model", model_sources(model, "model")["model.c"]).of("predict")
    assert emulator.peak_stack <= bound <= 2 * emulator.peak_stack + FRAME_BYTES


@pytest.mark.slow
def test_esphomes_flags_leave_the_model_as_fast_as_verify_measures(tmp_path):
    program("arm-none-eabi-gcc")
    chip, window = chip_named("cortex-m0plus"), model_of("regression").check_counts[0].astype("<i2").tobytes()

    def instructions(source, level):
        image = link(cross_compiler(chip), compile_object(cross_compiler(chip), source, tmp_path, level), ["m_predict"])
        return runner(chip, image).counted([ChipCall("m_predict", window)])[0].spent

    packaged = export("regression", "esphome", tmp_path, "m") / "components/edge_ml_m/m.c"
    plain = export("regression", "micropython", tmp_path, "m") / "m.c"
    assert instructions(packaged, "-Os") <= 1.04 * instructions(plain, "-O2") < instructions(plain, "-Os")
