"""Builds native modules by their own Makefile, and imports them in a real MicroPython.

The modules for a Cortex-M0+ and a Cortex-M4 run in MicroPython's build for Arm Linux, under qemu.
"""

import json
import subprocess
from functools import cache

import numpy as np
import pytest

from firmware_export.codegen.entries import output_tensor
from tests.real.environments import installed
from tests.support.environment import program
from tests.support.packaged import AWKWARD, events_in, export, model_of, samples_for, windows_in

pytestmark = pytest.mark.real

ARCHES = ["x64", "armv6m", "armv7emsp"]
ON_ARM = ["classifier", "network", "streaming"]
ON_HOST = [*ON_ARM, "detector", "events", "regression", "multilabel", "sound", "awkward"]
BUILDS = [(kind, "x64") for kind in ON_HOST] + [(kind, arch) for kind in ON_ARM for arch in ARCHES[1:]]

PRELUDE = """
import gc, json
from array import array
import pump

def read(path, typecode):
    with open(path, "rb") as file:
        return array(typecode, file.read())

def pieces(counts, length, step):
    starts = range(0, len(counts) - length * pump.CHANNELS + 1, step * pump.CHANNELS)
    return [memoryview(counts)[start : start + length * pump.CHANNELS] for start in starts]

def raised(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return type(error).__name__ + ": " + str(error)

values = read("values", "f")
counts = array(pump.TYPECODE, [0] * len(values))
pump.quantize(values, counts)
windows, samples = pieces(counts, pump.WINDOW, pump.HOP), pieces(counts, 1, 1)
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    symbols = tmp_path_factory.mktemp("symbols")

    @cache
    def build(kind, arch, name="pump"):
        program("gcc" if arch == "x64" else "arm-none-eabi-gcc")
        folder = export(kind, "micropython", tmp_path_factory.mktemp(kind), name)
        (folder / ".mpy_ld_cache").symlink_to(symbols)  # the linker takes seconds to index libgcc
        settings = [f"MPY_DIR={installed('micropython/source')}", f"ARCH={arch}", "V=1"]
        settings.append(f"PYTHON={installed('micropython/linker/bin/python')}")
        done = subprocess.run([program("make"), *settings], cwd=folder, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return folder, done.stdout

    return build


@pytest.fixture
def run(built):
    """Runs a script after the prelude, and returns the value that it leaves in `found`."""

    def run(kind, arch, script, samples=None):
        folder, _ = built(kind, arch)
        (samples_for(kind) if samples is None else samples).astype("<f4").tofile(folder / "values")
        (folder / "script.py").write_text(f"{PRELUDE}{script}\nprint(json.dumps(found))")
        command = [installed("micropython/host/bin/micropython")]
        if arch != "x64":
            root = installed("micropython/arm")
            command = [program("qemu-arm"), "-L", root, "-E", f"LD_LIBRARY_PATH={root}/usr/lib/arm-linux-gnueabihf"]
            command.append(root / "usr/bin/micropython")
        command += ["-X", "heapsize=16m", "script.py"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


def results_of(model, samples):
    outputs = model.run(windows_in(model, samples))
    columns = [outputs[name][:, 0].tolist() if name in outputs else None for name in model.task.traits.outputs]
    named = dict(zip(model.task.traits.outputs, columns, strict=True))
    confidence = named.get("confidence", [None] * len(outputs["scores"]))
    rows = zip(named["prediction"], confidence, named["out_of_range"], outputs["scores"].tolist(), strict=True)
    return [list(row) for row in rows]


@pytest.mark.parametrize(("kind", "arch"), BUILDS)
def test_windows_and_streams_answer_as_predict_does(kind, arch, run):
    script = """
scores, stream = array("i", [0] * len(pump.LABELS)), pump.Stream()
found = {"labels": pump.LABELS, "id": pump.MODEL_ID, "before": stream.answer()}
model = pump.Model()
found["run"] = [model.run(window, scores) + (list(scores),) for window in windows]
model = pump.Model()
found["predict"] = [model.predict(window) for window in windows]
found["result"] = [stream.result(scores) + (list(scores),) for sample in samples if stream.feed(sample)]
stream.feed(samples[0])
stream.reset()
found["answer"] = [stream.answer() for sample in samples if stream.feed(sample)]
"""
    model = model_of(kind)
    results = results_of(model, samples_for(kind))
    predictions = [result[0] for result in results]
    assert len({str(result) for result in results}) > 1
    assert run(kind, arch, script) == {
        "labels": list(map(str, model.labels)),
        "id": model.id,
        "before": None,
        "run": results,
        "predict": predictions,
        "result": results,
        "answer": predictions,
    }


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("kind", ["network", "streaming"])
def test_a_network_runs_in_its_own_tensors(kind, arch, run):
    script = """
model, found = pump.Model(), []
for window in windows:
    model.input()[:] = window
    found.append(list(model.invoke()))
output, model = model.invoke(), None
before = list(output)
gc.collect()
litter = [bytearray(b"x" * size) for size in range(2000)]
assert list(output) == before
"""
    model = model_of(kind)
    graph = model.graph.giving({"tensor": output_tensor(model)})
    assert (
        run(kind, arch, script)
        == graph.run_anew(model.quantize(windows_in(model, samples_for(kind))))["tensor"].tolist()
    )


def test_quantizing_without_a_floating_point_unit_is_exact(run):
    model, rng = model_of("network"), np.random.default_rng(0)
    halves = (np.arange(-140, 140, dtype=np.float32) + np.float32(0.5)) * model.contract.steps[0]
    near = (halves.view(np.int32)[:, None] + np.arange(-4, 5, dtype=np.int32)).view(np.float32).ravel()
    any_bits = rng.integers(0, 2**32, 4000).astype(np.uint32).view(np.float32)
    values = np.concatenate([near, [0, -0.0, 1e-45, 3.4e38], any_bits[np.isfinite(any_bits)]], dtype=np.float32)
    samples = values[:6000].reshape(-1, 3)
    assert run("network", "armv6m", "found = list(counts)", samples) == model.quantize(samples).ravel().tolist()


def test_events_are_those_of_the_model(run):
    script = "stream = pump.Stream()\nfound = [stream.event() for sample in samples if stream.feed(sample)]"
    events = events_in(model_of("events"), samples_for("events"))
    assert max(events) >= 0
    assert run("events", "x64", script) == [None if event < 0 else event for event in events]


def test_levels_are_those_of_the_model(run):
    script = "stream = pump.Stream()\nfound = [stream.level() for sample in samples if stream.feed(sample)]"
    model = model_of("detector")
    levels = [report["level"] for report in model.levels(windows_in(model, samples_for("detector")))]
    assert len(set(levels)) > 1
    assert [("normal", "warning", "alarm")[level] for level in run("detector", "x64", script)] == levels


def test_what_a_stream_learns_lies_in_the_callers_bytes(run):
    script = """
memory = bytearray(pump.MEMORY_BYTES)
stream = pump.Stream(memory)
statuses = [stream.learn() for sample in samples if stream.feed(sample)]
assert statuses[-1] == pump.memory_status(memory) == pump.ENOUGH
model = pump.Model(bytearray(memory))
found = [model.predict(window) for window in windows]
memory.extend(b"!")
assert raised(stream.answer).startswith("ValueError: a memory must")
"""
    model = model_of("detector")
    windows = windows_in(model, samples_for("detector"))
    learned = model.learn(windows, force=True).run(windows)["prediction"][:, 0].tolist()
    assert learned != model.run(windows)["prediction"][:, 0].tolist()
    assert run("detector", "x64", script) == learned


@pytest.mark.parametrize("arch", ["x64", "armv6m"])
def test_wrong_arrays_raise(arch, run):
    calls = {
        "model.predict, windows[0][3:]": "ValueError: a window must have 48 counts",
        "model.predict, counts": "ValueError: a window must have 48 counts",
        "model.predict, list(windows[0])": "TypeError: counts must be an array('h')",
        "model.predict, bytes(windows[0])": "TypeError: counts must be an array('h')",
        "model.predict, values[:48]": "TypeError: counts must be an array('h')",
        "model.run, windows[0], array('i', [0])": "ValueError: scores must have 5 items",
        "model.run, windows[0], bytes(20)": "TypeError: scores must be",
        "stream.feed, counts[:4]": "ValueError: each sample must have 3 counts",
        "stream.feed, None": "TypeError: counts must be",
        "stream.learn, 2**80": "TypeError: a label must be",
        "pump.Stream.feed, model, counts": "TypeError: ",
        "pump.Stream, bytearray(8)": "ValueError: a memory must be",
        "pump.Stream, bytes(pump.MEMORY_BYTES)": "TypeError: ",
        "pump.quantize, values, counts[:3]": "ValueError: values and counts must have the same length",
        "pump.quantize, array('d', [0] * 3), counts[:3]": "TypeError: values must be",
        "pump.quantize, array('f', [0, float('nan'), 0]), counts[:3]": "ValueError: a value is NaN",
    }
    script = f"model, stream = pump.Model(), pump.Stream()\nfound = [{', '.join(f'raised({call})' for call in calls)}]"
    found = run("classifier", arch, script)
    assert [error[: len(start)] for error, start in zip(found, calls.values(), strict=True)] == list(calls.values())


@pytest.mark.parametrize("arch", ["x64", "armv6m"])
def test_a_call_without_enough_stack_is_refused(arch, run):
    script = """
def deeper():
    error = raised(model.predict, windows[0])
    return error or deeper()

model = pump.Model()
found = [deeper(), model.predict(windows[0])]
"""
    model = model_of("classifier")
    error, prediction = run("classifier", arch, script)
    assert error.startswith("RuntimeError: needs ") and "_thread.stack_size" in error
    assert prediction == results_of(model, samples_for("classifier"))[0][0]


def test_the_model_is_built_as_verify_measures_it(built):
    (line,) = [line for line in built("network", "armv6m")[1].splitlines() if line.endswith("-c pump.c")]
    assert [word for word in line.split() if word.startswith("-O")][-1] == "-O2"


@pytest.mark.parametrize("kind", ["awkward", "detector", "events", "regression", "multilabel"])
def test_the_example_shows_a_window(kind, run):
    script = """
import pump_example
stream, found = pump.Stream(), []
pump_example.print = lambda *words: found.append(words[0])
pump_example.read_sample(values[: pump.CHANNELS])
for sample in samples:
    if stream.feed(sample):
        pump_example.show(stream)
"""
    found = run(kind, "x64", script)
    assert found
    assert kind != "awkward" or set(found) <= set(AWKWARD)


def test_the_modules_own_names_clash_with_no_models(built):
    for name in ("model", "stream"):
        assert (built("streaming", "x64", name)[0] / f"{name}.mpy").exists()
