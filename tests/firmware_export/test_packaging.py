import json
import re
import subprocess
import threading
import time
import zipfile
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import edge_ml
from edge_ml import InputError
from edge_ml.ir import Graph, build
from edge_ml.model import Task
from edge_ml.model.events import EventRule
from firmware_export.codegen.source import model_sources, write_sources
from firmware_export.emulators.calls import ChipCall
from firmware_export.packaging.layouts import LAYOUTS, package_files, write_package
from firmware_export.targets.chips import chip_named
from firmware_export.targets.image import compile_object, link
from firmware_export.verify.build import Build, runner
from firmware_export.verify.verification import verify
from tests.support.boards import built_for_an_uno
from tests.support.environment import program
from tests.support.families import fitted
from tests.support.int8_model import every_kind_of_layer
from tests.support.stateful import stateful_model

AWKWARD = '*/ "%s" ??/ {{ x }} \\'

# Stand-ins for the few commands of each SDK that a package may call.
SDKS = {
    "zephyr": """
set(CONFIG_%(option)s y)
macro(zephyr_library_named name)
  set(library ${name})
  add_library(${name} STATIC)
  target_link_libraries(${name} PUBLIC headers)
  target_link_libraries(app ${name})
endmacro()
function(zephyr_library_sources)
  target_sources(${library} PRIVATE ${ARGN})
endfunction()
function(zephyr_include_directories)
  target_include_directories(headers INTERFACE ${ARGN})
endfunction()
add_library(headers INTERFACE)
target_compile_options(headers INTERFACE -Os)
add_subdirectory(pump/%(cmake)s)
""",
    "esp-idf": """
function(idf_component_register)
  cmake_parse_arguments(given "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
  add_library(component STATIC ${given_SRCS})
  target_include_directories(component PUBLIC ${given_INCLUDE_DIRS})
  target_compile_options(component PRIVATE -Og)
  target_link_libraries(app component)
endfunction()
add_subdirectory(pump)
""",
}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def export(model, form, output, **options):
    return write_package(package_files(model, form, "pump", **options), form, "pump", output)


@pytest.fixture(scope="module")
def on_uno(tmp_path_factory):
    """Builds a model's example from its zip, and gives the first lines that it prints in simavr."""
    simavr, folder = program("simavr"), tmp_path_factory.mktemp("uno")

    def run(model, lines, edits=()):
        with zipfile.ZipFile(export(model, "arduino", folder / "pump.zip", self_test=True)[0]) as archive:
            archive.extractall(folder / "libraries")
        sketch = folder / "libraries/pump/examples/pump_stream/pump_stream.ino"
        for old, new in edits:
            text, found = re.subn(old, new, sketch.read_text(), count=1, flags=re.DOTALL)
            assert found
            sketch.write_text(text)
        words = [simavr, "-m", "atmega328p", "-f", "16000000", built_for_an_uno(sketch, folder)]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as board:
            (limit := threading.Timer(30, board.kill)).start()
            printed = list(islice(board.stderr, lines))
            limit.cancel()
            board.kill()
        # simavr colours each line, and shows its CR and LF as dots.
        return [re.sub(r"\x1b\[\d+m", "", line).removesuffix("..\n").strip() for line in printed]

    return run


@pytest.mark.slow
def test_the_sketch_keeps_a_models_state_on_an_uno(on_uno):
    model, still = stateful_model(), np.zeros((8, 4, 2))
    expected = [
        f"{label} {sure:.0%}" for label, sure in zip(model.predict(still), model.confidence(still), strict=True)
    ]
    self_test, _, *lines = on_uno(model, 10)
    assert (self_test, lines) == ("self-test passed", expected)
    assert len(set(lines)) > 2


@pytest.mark.parametrize("family", ["tree", "linear regression", "linear-svm multilabel", "mahalanobis anomaly"])
def test_the_sketch_prints_the_models_answers_on_an_uno(family, on_uno):
    model = fitted(family)
    channels = tuple(replace(channel, name=f"{channel.name}\n{AWKWARD}") for channel in model.contract.channels)
    contract = replace(model.contract, channels=channels, rate_hz=500.0)
    model = replace(model, contract=contract, labels=tuple(f"{label} {AWKWARD}" for label in model.labels))
    still = np.tile(contract.offsets, (1, contract.window, 1))
    answer = model.predict(still)[0]
    self_test, _, *lines = on_uno(model, 4)
    assert self_test == "self-test passed"
    assert len(lines) == 2
    for line in lines:
        if model.chooses:
            assert line == (f"{answer} {model.confidence(still)[0]:.0%}" if model.task == "classify" else answer)
        else:
            values = re.fullmatch(" ".join(rf"{re.escape(label)}:(\S+)" for label in model.labels), line).groups()
            assert list(map(float, values)) == pytest.approx(answer, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("task", [Task.CLASSIFY, Task.REGRESS])
def test_the_sketch_runs_an_int8_network_in_its_arena(task, on_uno):
    model = every_kind_of_layer()
    scores = model.graph.outputs["scores"]
    if task == Task.REGRESS:
        outputs = {"prediction": build.take(scores, [0], axis=1), "scores": scores, "out_of_range": build.constant(0)}
        model = replace(model, task=task, graph=Graph(model.graph.input, outputs))
    model = replace(model, contract=replace(model.contract, rate_hz=500.0))
    answer = model.predict(np.zeros((1, 30, 3)))[0]
    self_test, _, line = on_uno(model, 3)
    assert self_test == "self-test passed"
    if task == Task.REGRESS:
        assert list(map(float, re.findall(r":(\S+)", line))) == pytest.approx(answer, abs=1e-3)
    else:
        assert line == f"{answer} 100%"


def reading(statements):
    """An edit of the sketch, in which `taken` counts the samples."""
    body = f"static long taken; {statements} taken++;"
    return r"static void read_sample\(float \*values\)\n\{.*?\n\}", f"static void read_sample(float *values) {{{body}}}"


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_the_sketch_of_a_detector_for_an_uno_shows_the_level_and_its_reason(stream, on_uno):
    normal = np.random.default_rng(0).normal(0, 9, (200, 32, 1))
    options = {"model": "mahalanobis", "features": "std,max", "hop": 32}
    model = edge_ml.train(normal, task="anomaly", chip="uno", stream=stream, **options)
    model = replace(model, contract=replace(model.contract, rate_hz=200.0))
    windows = np.zeros((6, 32, 1))
    assert model.levels(windows)[-1]["why"].endswith("is stuck")
    _, _, *lines = on_uno(model, 8, [reading("values[0] = 0;")])
    assert [line.split("; ")[1] for line in lines] == [f"level: {each['level']}" for each in model.levels(windows)]
    assert lines[-1] == "anomaly; level: alarm; feature 1 at 0%"


@pytest.fixture(scope="module")
def slow_regression():
    """At 500 Hz, its answer lasts several sample periods on an Uno, and less than a hop."""
    windows = np.random.default_rng(0).normal(size=(80, 64, 1)) * np.linspace(5, 50, 80)[:, None, None]
    model = edge_ml.train(windows, windows.std(axis=(1, 2)), model="linear", features="std,kurtosis,fine,fft", hop=32)
    return replace(model, contract=replace(model.contract, rate_hz=500.0))


@pytest.mark.slow
def test_the_sketch_loses_no_sample_during_a_long_answer(slow_regression, on_uno):
    """A sample that is early, late or missing by the board's clock stops the sketch."""
    on_time = "static unsigned long first = micros(); while (labs(micros() - first - 2000 * taken) > 200) {}"
    edit = reading(on_time + "values[0] = taken * taken % 101 * (taken + 20) / 400;")
    _, timing, *lines = on_uno(slow_regression, 8, [edit])
    taken = np.arange(64 + 5 * 32)
    windows = sliding_window_view(taken * taken % 101 * (taken + 20) // 400, 64)[::32, :, None]
    printed = [float(line.partition(":")[2]) for line in lines]
    assert printed == pytest.approx(slow_regression.predict(windows).ravel(), abs=1e-3)
    microseconds = int(re.fullmatch(r"a prediction takes (\d+) us", timing)[1])
    assert microseconds > 3 * 2000
    verified = verify(slow_regression, chip_named("uno"), [slow_regression.check_counts]).milliseconds
    assert microseconds / 1000 == pytest.approx(verified, rel=0.1)  # the clock's interrupt takes some too


@pytest.mark.slow
@pytest.mark.parametrize(("first_line", "milliseconds"), [("#define SAMPLE_IN_LOOP\n", 70), ("", 5)])
def test_the_sketch_says_when_it_has_lost_samples(first_line, milliseconds, slow_regression, on_uno):
    edits = [("^", first_line), reading(f"values[0] = 0; if (taken == 100) delay({milliseconds});")]
    assert "samples were lost" in on_uno(slow_regression, 22, edits)


@pytest.mark.slow
def test_the_sketch_prints_the_events_of_a_model_that_has_them(on_uno):
    windows = np.random.default_rng(0).normal(size=(40, 16, 1)) + np.tile([0, 10], 20)[:, None, None]
    model = edge_ml.train(windows, ["low", "high"] * 20, model="logistic", features="mean")
    model = replace(model, contract=replace(model.contract, rate_hz=500.0), events=EventRule(confidence=60, streak=2))
    edit = reading("values[0] = taken / 100 % 2 * 10 + taken % 4 - 1.5;")
    assert on_uno(model, 6, [edit])[2:] == ["low", "high", "low", "high"]


@cache
def wide_window(**options):
    """Its window takes 1,536 of an Uno's 2,048 bytes."""
    windows = np.random.default_rng(0).normal(size=(40, 128, 6)) * np.tile([1, 5], 20)[:, None, None]
    model = edge_ml.train(windows, ["calm", "rough"] * 20, model="logistic", hop=64, **options)
    return replace(model, contract=replace(model.contract, rate_hz=500.0))


def example_of(model):
    return package_files(model, "arduino", "m")["examples/m_stream/m_stream.ino"].decode()


@pytest.mark.parametrize(("chip", "ram", "warns"), [("uno", 1748, False), ("uno", 1749, True), ("samd21", 2000, False)])
def test_a_model_that_leaves_no_room_for_arduino_on_an_avr_gets_a_warning(chip, ram, warns, caplog):
    model = fitted("tree")
    cost = {"chip": chip, "flash_bytes": 4000, "ram_bytes": ram, "instructions": 1000}
    package_files(replace(model, facts=model.facts | {"cost": cost}), "arduino", "m")
    assert ("--ram 1748" in caplog.text) == warns


def test_the_self_test_needs_no_window_beside_the_examples_state(on_uno):
    assert on_uno(wide_window(features="mean,stdev,haar"), 3)[::2] == ["self-test passed", "calm 0%"]


@pytest.mark.parametrize(
    ("options", "called"),
    [
        ({"ram": "2k"}, {"stream_push", "predict"}),
        ({"ram": "2600", "stream": True}, {"feed", "answer"}),
        ({"flash": "2k", "stream": True}, {"feed", "answer"}),
        ({"ram": "4k"}, {"feed", "answer_result"}),
    ],
    ids=["window", "stream in little RAM", "stream in little flash", "ample room"],
)
def test_the_example_calls_what_the_budget_holds(options, called):
    model = wide_window(features="std", chip="cortex-m0", **options)
    code = re.sub(r"/\*.*?\*/", "", example_of(model), flags=re.DOTALL)
    assert set(re.findall(r"m_(stream_push|predict|run|feed|answer|answer_result)\(", code)) == called
    if "answer_result" in called:
        whole = verify(model, chip_named("cortex-m0"), block=1)
        assert whole.ram_bytes + whole.run_stack_bytes <= 4096


@pytest.mark.slow
@pytest.mark.parametrize("first_line", ["", "#define SAMPLE_IN_LOOP\n"])
def test_an_example_with_a_window_gives_the_same_answers(first_line, slow_regression, on_uno):
    """From the timer, the samples that come during an answer wait in a queue."""
    found = verify(slow_regression, chip_named("uno"))
    cost = {"chip": "uno"} | {key: getattr(found, key) for key in ("flash_bytes", "ram_bytes", "instructions")}
    facts = slow_regression.facts | {"cost": cost, "options": {"ram": found.ram_bytes}}
    model = replace(slow_regression, facts=facts)
    assert "m_predict(window)" in example_of(model)
    edits = [("^", first_line), reading("values[0] = taken * taken % 101 * (taken + 20) / 400;")]
    self_test, _, *lines = on_uno(model, 8, edits)
    printed = [float(line.partition(":")[2]) for line in lines if not line.startswith("samples are read late")]
    taken = np.arange(64 + 5 * 32)
    windows = sliding_window_view(taken * taken % 101 * (taken + 20) // 400, 64)[::32, :, None]
    assert self_test == "self-test passed" and len(printed) == (5 if first_line else 6)
    assert printed == pytest.approx(model.predict(windows).ravel()[: len(printed)], abs=1e-3)


@pytest.mark.slow
def test_the_example_says_when_its_input_stays_out_of_range(on_uno):
    model = fitted("kmeans")
    lines = on_uno(replace(model, contract=replace(model.contract, rate_hz=500.0)), 15)
    assert [at for at, line in enumerate(lines) if line.startswith("out of range")] == [12]


def test_the_self_test_of_a_network_needs_no_second_arena(tmp_path):
    build = Build(every_kind_of_layer(), chip_named("cortex-m4"), tmp_path, None, None)
    check = """
    static uint32_t now(void) { return 0; }
    int32_t check(m_arena_t *arena) { uint32_t longest; return m_self_test_arena(arena, now, &longest); }
    """
    source = write_sources(model_sources(build.model, "m", self_test=True), tmp_path)[1]
    source.write_text(source.read_text() + check)
    chip = runner(build.chip, link(build.compiler, compile_object(build.compiler, source, tmp_path), ["check"]))
    assert next(chip.run([ChipCall("check", bytes(build.window_bytes))])).returned == 0
    assert chip.peak_stack < build.stack_bytes + 128 < build.window_bytes


def test_the_arduino_manifests_agree():
    files = package_files(fitted("tree"), "arduino", "pump")
    properties = dict(line.split("=", 1) for line in files["library.properties"].decode().splitlines())
    manifest = json.loads(files["library.json"])
    assert (manifest["name"], manifest["version"]) == (properties["name"], properties["version"])
    assert f"src/{manifest['headers']}" in files
    assert f"src/{properties['includes']}" in files


@pytest.mark.parametrize("form", SDKS)
def test_a_package_builds_with_cmake_and_stand_ins_for_its_sdk(form, tmp_path):
    cmake, settings = program("cmake"), {}
    export(fitted("tree"), form, tmp_path / "pump", self_test=True)
    if form == "zephyr":
        settings = pytest.importorskip("yaml").safe_load((tmp_path / "pump/zephyr/module.yml").read_text())["build"]
        settings["option"] = re.match(r"config (\w+)\n", (tmp_path / "pump" / settings["kconfig"]).read_text())[1]
    (tmp_path / "main.c").write_text("#include <pump.h>\nint main(void) { return pump_self_test(); }\n")
    project = "cmake_minimum_required(VERSION 3.20)\nproject(app C)\nadd_executable(app main.c)\n"
    project += "set(CMAKE_EXPORT_COMPILE_COMMANDS ON)\n"
    (tmp_path / "CMakeLists.txt").write_text(project + SDKS[form] % settings)
    for step in ([cmake, "-S", ".", "-B", "build"], [cmake, "--build", "build"], [tmp_path / "build" / "app"]):
        subprocess.run(step, cwd=tmp_path, check=True)
    compiled = json.loads((tmp_path / "build/compile_commands.json").read_text())
    (flags,) = (re.findall(r" -O(\w)", each["command"]) for each in compiled if each["file"].endswith("pump.c"))
    assert flags == [{"zephyr": "s", "esp-idf": "g"}[form], "2"]


def test_the_zip_holds_the_folder_and_is_the_same_on_another_day(tmp_path, monkeypatch):
    export(fitted("tree"), "arduino", tmp_path / "first")
    later = time.time() + 10**6
    monkeypatch.setattr(time, "time", lambda: later)
    export(fitted("tree"), "arduino", tmp_path / "second")
    files = contents(tmp_path / "first")
    assert files == contents(tmp_path / "second")
    del files["pump.zip"]
    with zipfile.ZipFile(tmp_path / "first" / "pump.zip") as archive:
        assert {path: archive.read(path) for path in archive.namelist()} == {f"pump/{p}": c for p, c in files.items()}


def test_a_package_that_cannot_be_finished_replaces_nothing(tmp_path):
    export(fitted("tree"), "arduino", tmp_path)
    (tmp_path / "pump.zip").unlink()
    (tmp_path / "pump.zip").mkdir()
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"pump\.zip is not a plain file"):
        export(fitted("linear regression"), "arduino", tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("form", ["c", *LAYOUTS])
def test_the_command_passes_its_options_to_the_c(form, command, tmp_path):
    (model := fitted("tree")).save(tmp_path / "pump.edgeml")
    done = command("export", "pump.edgeml", "--format", form, "-o", "out", "--optimize=size", "--self-test", "--json")
    written = {Path(path).name: (tmp_path / path).read_bytes() for path in json.loads(done.stdout)["files"]}
    for name, text in model_sources(model, "pump", "size", self_test=True).items():
        before, found, after = written[name].decode().partition(text)
        assert (found, after) == (text, "")
        assert not before or "#pragma GCC optimize" in before


def test_options_for_c_are_refused_with_other_formats(command, tmp_path):
    fitted("tree").save(tmp_path / "pump.edgeml")
    assert "are for C" in command("export", "pump.edgeml", "-o", "pump.onnx", "--self-test", expect=2).stderr


@pytest.mark.slow
def test_the_sketch_keeps_a_period_that_is_no_whole_tick_on_an_uno(slow_regression, on_uno):
    """A sample that is early or late by the board's clock stops the sketch."""
    model = replace(slow_regression, contract=replace(slow_regression.contract, rate_hz=300.0))
    on_time = "static unsigned long first = micros(); while (labs(micros() - first - 10000 * taken / 3) > 200) {}"
    lines = on_uno(model, 60, [reading(on_time + "values[0] = 0;")])
    assert len(lines) == 60
    assert "samples were lost" not in lines
