import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from edge_ml import InputError
from edge_ml.engines.runner import Declaration, open_runner
from edge_ml.interchange import runtimes
from edge_ml.interchange.expansion import EXPANSIONS
from edge_ml.interchange.exported import export, serialize
from edge_ml.ir import OPS, Graph, build
from edge_ml.ir.extremes import extreme_counts
from sensors_sim.gateway_process import running_gateway
from tests.support import stock_tflite
from tests.support.families import FAMILIES, assert_same_outputs, fitted, real_and_extreme_counts
from tests.support.mqtt import results_on, send, wait_until
from tests.support.random_graphs import random_graph
from tests.support.streams import SAMPLES, block


def as_rows(outputs):
    return {name: values.reshape(len(values), -1) for name, values in outputs.items()}


def in_onnxruntime(content, counts):
    onnx.checker.check_model(model := onnx.load_model_from_string(content), full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    session = onnxruntime.InferenceSession(content)
    return dict(
        zip((output.name for output in session.get_outputs()), session.run(None, {"counts": counts}), strict=True)
    )


RUNTIMES = {
    "onnxruntime": ("onnx", in_onnxruntime),
    "LiteRT": ("tflite", lambda *given: stock_tflite.run("ai_edge_litert", "AUTO", *given)),
    "LiteRT reference": ("tflite", lambda *given: stock_tflite.run("ai_edge_litert", "BUILTIN_REF", *given)),
}


def test_every_op_has_an_expansion():
    assert set(EXPANSIONS) == set(OPS) - {"input", "constant"}


@pytest.mark.parametrize("runtime", RUNTIMES)
@settings(max_examples=40, phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_random_graphs_equal_the_reference(runtime, seed):
    (form, run), graph = RUNTIMES[runtime], random_graph(seed)
    counts = extreme_counts(graph.input, seed=seed).astype(np.int32)
    assert_same_outputs(as_rows(run(serialize(graph, form, {}), counts)), graph.run(counts))


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_value_with_several_readers_is_not_overwritten_in_place(runtime):
    (form, run), window = RUNTIMES[runtime], random_graph(7).input
    shared = build.add(build.take(window, [0], axis=0), 1)
    graph = Graph(window, {"first": build.mul(build.reshape(shared, shared.size, 1), 3), "later": build.mul(shared, 5)})
    counts = extreme_counts(window).astype(np.int32)
    assert_same_outputs(as_rows(run(serialize(graph, form, {}), counts)), graph.run(counts))


@pytest.mark.parametrize("family", FAMILIES)
def test_families_equal_the_reference_in_stock_runtimes(family):
    model, counts = fitted(family), real_and_extreme_counts(family).astype(np.int32)
    for form, run in RUNTIMES.values():
        for batch in (counts, counts[:1]):
            assert_same_outputs(as_rows(outputs := run(export(model, form), batch)), model.graph.run(batch))
            assert outputs["prediction"].shape == (len(batch),)


def test_tflite_runtime_2_14_equals_the_reference(tmp_path):
    python = os.environ.get("EDGE_ML_OLD_TFLITE") or pytest.skip(
        "EDGE_ML_OLD_TFLITE names no Python with tflite-runtime"
    )
    cases = [(fitted(family).graph, real_and_extreme_counts(family)) for family in FAMILIES]
    cases += [(graph, extreme_counts(graph.input)) for graph in map(random_graph, range(40))]
    paths = [tmp_path / f"{number}.tflite" for number in range(len(cases))]
    for path, (graph, counts) in zip(paths, cases, strict=True):
        path.write_bytes(serialize(graph, "tflite", {}))
        np.save(f"{path}.npy", counts.astype(np.int32))
    subprocess.run([python, stock_tflite.__file__, "tflite_runtime", "AUTO", *paths], check=True)
    for path, (graph, counts) in zip(paths, cases, strict=True):
        assert_same_outputs(as_rows(np.load(f"{path}.out.npz")), graph.run(counts))


def test_counts_beyond_16_bits_saturate():
    model, counts = fitted("mlp"), real_and_extreme_counts("mlp")
    loud = (counts * 1000).astype(np.int32)
    assert_same_outputs(as_rows(in_onnxruntime(export(model, "onnx"), loud)), model.graph.run(loud.clip(-32768, 32767)))


@pytest.mark.parametrize("form", runtimes.FORMATS)
def test_an_exported_file_is_enough_for_predict_and_the_gateway(form, command, broker, motor_files, tmp_path):
    command("export", "motor.edgeml", "--format", form, "-o", f"m.{form}")
    expected = command("predict", "motor.edgeml", "motor.csv", "--engine", "numpy").stdout
    motor_files[0].unlink()
    assert command("predict", f"m.{form}", "motor.csv").stdout == expected
    with (
        results_on(broker) as results,
        running_gateway(tmp_path / f"m.{form}", broker.address, tmp_path / "s") as closing,
    ):
        send(broker, [block(0, 64)])
        wait_until(lambda: results)
    model, (result,) = fitted("linear-svm"), results.values()
    assert result.items() >= (model.reports(model.run([SAMPLES[:64]]))[0] | {"model": model.id}).items()
    assert closing["engine"] == form


@pytest.mark.parametrize("form", runtimes.FORMATS)
@pytest.mark.parametrize(
    "damage", [lambda c: c[:300], lambda c: c[:-1], lambda c: c[:5000] + bytes([c[5000] ^ 1]) + c[5001:], lambda c: b""]
)
def test_a_damaged_file_gets_one_message(form, damage, tmp_path):
    (path := tmp_path / f"m.{form}").write_bytes(damage(export(fitted("knn"), form)))
    with pytest.raises(InputError, match=rf"^{re.escape(str(path))} is damaged[^\n]*$"):
        open_runner(path, "auto", Declaration())


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "m.onnx").open("wb") as file:
        file.truncate(2**33)
    with pytest.raises(InputError, match="has over 268,435,456 bytes"):
        open_runner(tmp_path / "m.onnx", "auto", Declaration())


@pytest.mark.parametrize(("form", "module"), [("tflite", "ai_edge_litert"), ("onnx", "onnxruntime")])
def test_a_missing_runtime_names_the_extra(form, module, motor_files, tmp_path):
    (tmp_path / f"m.{form}").write_bytes(export(fitted("linear-svm"), form))
    script = f"import sys; sys.modules['{module}'] = None; import edge_ml.__main__"
    done = subprocess.run(
        [sys.executable, "-c", script, "predict", f"m.{form}", "motor.csv"], cwd=tmp_path, capture_output=True
    )
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1) and f"[{form}] extra".encode() in done.stderr


@pytest.mark.parametrize("form", runtimes.FORMATS)
def test_the_five_lines_in_the_docs_run(form, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path(f"pump.{form}").write_bytes(export(model := fitted("linear-svm"), form))
    page = (Path(__file__).parents[2] / "docs" / "networks.md").read_text()
    code = next(code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if f"pump.{form}" in code)
    exec(code, {"X": (X := SAMPLES[:6400].reshape(-1, 64, 3)), "json": json, "np": np, "re": re})
    assert capsys.readouterr().out == f"{model.predict(X).tolist()}\n"


@pytest.mark.parametrize("form", ["onnx", "tflite"])
def test_an_export_reads_recordings_as_its_model_does(form, command, tmp_path):
    rooms = "temp,label\n" + "".join(f"{20 + at % 3},warm\n{at % 3},cold\n" for at in range(20))
    (tmp_path / "rooms.csv").write_text(rooms)
    (tmp_path / "new.csv").write_text("temp\n21\n-127\n22\n")
    command("train", "rooms.csv", "--model", "tree", "--window", 1, "--missing-value", -127, "-o", "m.edgeml")
    command("export", "m.edgeml", "-o", f"m.{form}")
    printed = command("predict", f"m.{form}", "new.csv", "--missing", "drop").stdout
    assert [row.split(",")[0] for row in printed.splitlines()] == ["prediction", "warm", "warm"]
