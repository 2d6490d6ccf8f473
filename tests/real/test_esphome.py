"""Builds one node with many models for ESPHome's host platform, and plays scripts to its sensors and buttons.

ESPHome takes `microphone:` only for an ESP32. So the node's script joins ESPHome's microphone classes to the model in
C++, and the YAML for a microphone is generated for an ESP32, but not compiled.
"""

import configparser
import math
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from edge_ml.time.holding import ticks_held
from firmware_export.packaging.esphome import component_for
from tests.real.environments import installed
from tests.support.environment import program
from tests.support.packaged import AWKWARD, KINDS, events_in, export, model_of, samples_for, windows_in

pytestmark = pytest.mark.real

IN_NODE = [kind for kind in KINDS if kind not in ("stateful", "streaming")]
NODE = """
esphome:
  name: node
  includes: [esphome_script.h]
  on_boot:
    priority: 800
    then:
      - lambda: sound_source.add_channel(0); id(sound_model).set_microphone(&sound_source);
  on_loop:
    - lambda: play_script();
host:
logger:
  level: WARN
external_components:
  - source: components
"""
MORE = {
    "network": "  max_gap: 1s\n",
    "sound": "  answer:\n    name: sound answer\n",
    "classifier": "  event:\n    name: classifier event\n",
}


def esphome(*arguments, folder):
    command = [installed("esphome/bin/esphome"), *arguments]
    return subprocess.run(command, cwd=folder, env={"HOME": folder}, capture_output=True, text=True, timeout=600)


def node_yaml(folder):
    """Each model's part is that of its example, with sensors that only the script makes report."""
    parts, sensors = [], {"sensor": "", "text_sensor": ""}
    for kind in IN_NODE:
        example, model = (export(kind, "esphome", folder) / f"{kind}.yaml").read_text(), model_of(kind)
        parts.append(example[example.index(f"edge_ml_{kind}:") :].replace("reading_of", kind) + MORE.get(kind, ""))
        for at, key in enumerate(component_for(model).channels):
            fields = f"platform: template, id: {kind}_{key}, name: {kind} {at}, update_interval: never"
            sensors["sensor" if at in model.contract.numeric else "text_sensor"] += f"  - {{{fields}}}\n"
    models = re.sub(r"  microphone:\n.*\n.*\n", "  channels: {ch1: sound_ch1}\n", "".join(parts))
    return "".join([NODE, *(f"{domain}:\n{lines}" for domain, lines in sensors.items()), models])


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """PlatformIO would fetch its platform, so the compiler is called here, with the flags that ESPHome gives it."""
    folder = tmp_path_factory.mktemp("node")
    shutil.copy(Path(__file__).with_name("esphome_script.h"), folder)
    (folder / "node.yaml").write_text(node_yaml(folder))
    done = esphome("compile", "--only-generate", "node.yaml", folder=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    build, settings = folder / ".esphome/build/node", configparser.ConfigParser(interpolation=None)
    settings.read(build / "platformio.ini")
    flags = [*settings["env:node"]["build_flags"].split(), "-Isrc", "-DUSE_MICROPHONE"]
    (components,) = installed("esphome/lib").glob("*/site-packages/esphome/components")
    for component, files in (("audio", "audio.*"), ("microphone", "microphone*.*")):
        (copy := build / "src/esphome/components" / component).mkdir()
        for path in (components / component).glob(files):
            shutil.copy(path, copy)

    def compiled(source):
        command = [program("gcc"), "-Os"] if source.suffix == ".c" else [program("g++"), *flags]
        command += ["-Wall", "-Werror"] * source.parent.name.startswith("edge_ml_")
        done = subprocess.run([*command, "-c", source, "-o", f"{source}.o"], cwd=build, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return f"{source}.o"

    with ThreadPoolExecutor(2) as pool:
        objects = list(pool.map(compiled, [*build.rglob("src/**/*.cpp"), *build.rglob("src/**/*.c")]))
    subprocess.run([program("g++"), *objects, "-o", folder / "node"], check=True)
    return folder / "node"


class Script:
    """Collects what happens to one model of the node. `play` starts the node, and returns what was shown."""

    def __init__(self, kind, node, home):
        self.kind, self.node, self.home, self.model = kind, node, home, model_of(kind)
        self.lines, self.log = [], ""

    def add(self, verb, name="", value=""):
        self.lines.append(f"{verb}\t{self.kind} {name}\t{value}\n")

    def wait(self, milliseconds):
        self.add("wait", value=milliseconds)

    def report(self, sample, channels=None):
        for at in channels or range(len(sample)):
            self.add("report", at, float(sample[at]).hex())

    def stream(self, samples, *entities):
        """Reports the samples, and shows the entities wherever a window that began with the first one ends."""
        contract = self.model.contract
        for count, sample in enumerate(samples, 1):
            self.report(sample)
            if count >= contract.window and (count - contract.window) % contract.hop == 0:
                self.show(*entities)

    def show(self, *entities):
        for entity in entities:
            self.add("show", entity)

    def play(self):
        script, self.lines = "".join(self.lines), []
        options = {"env": {"HOME": self.home}, "capture_output": True, "text": True, "timeout": 300, "check": True}
        self.log = subprocess.run([self.node], input=script, **options).stdout
        shown = re.findall(r"= (text|number) (.*)", self.log)
        values = [bytes.fromhex(value).decode() if form == "text" else float(value) for form, value in shown]
        return [None if value != value else value for value in values]

    def predicted(self, samples, model=None):
        return list(map(str, (model or self.model).predict(windows_in(self.model, samples))))


@pytest.fixture
def script_for(node, tmp_path):
    return lambda kind: Script(kind, node, tmp_path)


def test_answers_equal_those_of_predict(script_for):
    for kind in ("classifier", "network", "awkward"):
        script, samples = script_for(kind), samples_for(kind)
        script.stream(samples, "answer", "confidence", "out of range")
        shown, outputs = script.play(), script.model.run(windows_in(script.model, samples))
        assert shown[::3] == script.predicted(samples)
        assert shown[1::3] == outputs["confidence"][:, 0].tolist()
        assert shown[2::3] == outputs["out_of_range"][:, 0].tolist()


def test_targets_and_labels_are_entities_of_their_own(script_for):
    script, samples = script_for("regression"), samples_for("regression")
    script.stream(samples, "wear")
    ((step, zero),) = np.float32(script.model.scale)
    scores = script.model.run(windows_in(script.model, samples))["scores"][:, 0]
    assert np.float32(script.play()).tolist() == (scores.astype(np.float32) * step + zero).tolist()
    script, samples = script_for("multilabel"), samples_for("multilabel")
    script.stream(samples, "bearing", "shaft")
    assert script.play() == script.model.predict(windows_in(script.model, samples)).ravel().tolist()


def test_events_and_levels_are_those_of_the_model(script_for):
    for kind in ("events", "classifier"):
        script, samples = script_for(kind), samples_for(kind)
        script.stream(samples, "event")
        events = events_in(script.model, samples)
        assert max(events) >= 0
        assert script.play() == [script.model.labels[event] if event >= 0 else "" for event in events]
    script, samples = script_for("detector"), samples_for("detector")
    script.stream(samples, "level")
    assert script.play() == [report["level"] for report in script.model.levels(windows_in(script.model, samples))]


def test_a_lost_or_missing_sample_starts_a_window_anew(script_for):
    script, samples = script_for("awkward"), samples_for("awkward")
    before, after = samples[:42], samples[42:]
    for fault in (
        lambda: script.report([math.nan, 0]),
        lambda: script.report([0, 0], channels=[1]),
        lambda: script.report([0, 0], channels=[0]),
        lambda: script.wait(27),
    ):
        script.stream(before, "confidence")
        fault()
        script.report(after[0])
        script.show("answer", "confidence", "out of range")
        for count, sample in enumerate(after[1:], 2):
            script.report(sample)
            script.wait(10)
            script.show(*["confidence"] * (count % 4 == 0))
        sure = [script.model.run(windows_in(script.model, part))["confidence"][:, 0] for part in (before, after)]
        assert script.play() == [*sure[0], "", None, None, *sure[1]]


def test_samples_may_come_in_bursts_up_to_max_gap(script_for):
    script, samples = script_for("network"), samples_for("network")[:30]
    for pause in (1001, 1000):
        script.stream(samples[:10])
        script.wait(pause)
        script.stream(samples[10:])
        script.show("answer")
        assert script.play() == ([""] if pause > 1000 else script.predicted(samples))


def test_a_wrong_rate_is_logged(script_for):
    script = script_for("awkward")
    for period, is_wrong in ((10, False), (20, True)):
        for _ in range(1100):
            script.report([0, 0])
            script.wait(period)
        script.play()
        assert ("the model needs 100 Hz" in script.log) == is_wrong


def test_slow_readings_hold_as_in_training(script_for):
    script, rng = script_for("held"), np.random.default_rng(0)
    model, steps = script.model, rng.integers(1, 29, 40)
    readings = np.column_stack([rng.integers(-999, 999, 40), rng.integers(0, 3, 40)])
    times = 1000 + np.cumsum(steps) - steps
    held = ticks_held(times, times + steps, model.contract.rate_hz, model.contract.hold_seconds)
    for at, (step, (x, state)) in enumerate(zip(steps, readings, strict=True)):
        script.report([x])
        if at == 0 or state != readings[at - 1, 1]:
            script.add("report", 1, AWKWARD[state].encode().hex())
        script.wait(1000 * step)
        script.show("confidence")
    script.wait(31_000)
    script.show("confidence")
    sure = model_of("stateful").run(windows_in(model, np.repeat(readings, held, axis=0)))["confidence"][:, 0].tolist()
    assert len(set(sure)) > 5
    assert script.play() == [*([None, *sure][samples // 4] for samples in held.cumsum()), None]


def test_the_microphone_gives_the_samples(script_for):
    script, samples = script_for("sound"), samples_for("sound")
    window, hop = script.model.contract.window, script.model.contract.hop

    def sound(part):
        script.add("sound", value=part.astype("<i2").tobytes().hex())

    for _ in range(2):
        for start in range(0, len(samples), hop):
            sound(samples[start : start + 100])
            sound(samples[start + 100 : start + hop])
            script.wait(48)
            script.show(*["answer", "event"] * (start + hop >= window))
        for _ in range(3):  # more than the queue holds, so the last block starts a stream of its own
            sound(samples[:1500])
        script.wait(48)
        script.show("answer")
        script.wait(600)
    events = [script.model.labels[event] if event >= 0 else "" for event in events_in(script.model, samples)]
    assert any(events)
    expected = [text for pair in zip(script.predicted(samples), events, strict=True) for text in pair]
    assert script.play() == [*expected, ""] * 2


def test_a_lesson_outlasts_a_restart_and_is_written_once(script_for):
    script, samples = script_for("detector"), samples_for("detector", 100)
    model, stored = script.model, script.home / ".esphome/prefs/node.prefs"

    def teach(lesson):
        script.add("press", "learn")
        script.show("lesson")
        script.stream(lesson)
        script.show("lesson")
        return script.play()

    assert teach(samples)[1] in ("learned", "poor lesson")
    learned = script.predicted(samples, model.learn(windows_in(model, samples), force=True))
    assert learned != script.predicted(samples)
    written = stored.stat().st_mtime_ns
    assert teach(samples)[0] == "learning"
    assert teach(1000 * samples) == ["learning", "failed: out of reach"]
    script.stream(samples, "answer")
    assert script.play() == learned
    assert stored.stat().st_mtime_ns == written

    content = bytearray(stored.read_bytes())
    content[20] ^= 1
    stored.write_bytes(content)
    script.show("lesson")
    script.stream(samples, "answer")
    script.add("press", "forget")
    assert script.play() == ["memory lost", *script.predicted(samples)]
    script.show("lesson")
    assert script.play() == ["none"]


def test_a_button_teaches_a_new_label(script_for):
    script = script_for("classifier")
    samples = np.tile(3 * samples_for("classifier")[:8], (31, 1))
    script.add("press", "learn")
    script.stream(samples)
    script.show("lesson")
    assert script.play() == ["learned"]
    script.stream(samples, "answer")
    taught = script.model.learn(windows_in(script.model, samples), ["new"] * 30, force=True)
    assert "new" in script.predicted(samples, taught)
    assert script.play() == script.predicted(samples, taught)


@pytest.mark.parametrize("kind", ["classifier", "sound", "awkward", "held", "regression"])
def test_the_example_is_generated_for_an_esp32_with_the_models_stack(kind, tmp_path):
    done = esphome("compile", "--only-generate", f"{kind}.yaml", folder=export(kind, "esphome", tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    needed = re.search(r"^STACK_BYTES = (\d+)", (tmp_path / f"components/edge_ml_{kind}/__init__.py").read_text(), re.M)
    defines = (tmp_path / f".esphome/build/{kind}/src/esphome/core/defines.h").read_text()
    assert int(re.search(r"LOOP_TASK_STACK_SIZE (\d+)", defines)[1]) >= 8192 + int(needed[1])


def test_a_microphone_at_another_rate_is_refused(tmp_path):
    example = export("sound", "esphome", tmp_path) / "sound.yaml"
    example.write_text(example.read_text().replace("sample_rate: 8000", "sample_rate: 16000"))
    done = esphome("config", "sound.yaml", folder=tmp_path)
    assert done.returncode != 0
    assert "requires a 8000 sample rate" in done.stdout
