import html
import json
import re
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import edge_ml
from edge_ml.data import examples_for
from edge_ml.errors import InputError
from edge_ml.report import chip, importance, render, scores
from edge_ml.report.plots import NARROW, SIDE, Plot, PlotAxis, percent, shortened
from edge_ml.report.study import Study
from firmware_export.targets.chips import chip_named
from firmware_export.verify.verification import verify
from sensors_sim.scenarios.motor import motor
from tests.support import knocks
from tests.support.adaptive import on_motors
from tests.support.environment import FIXTURES
from tests.support.families import FAMILIES, annotated_motors, fitted, motors

SECTIONS = {"scores", "time", "signals", "map", "importance", "cost", "front", "integer"}
TASKS = ["linear-svm", "linear regression", "tree multilabel", "kmeans", "mahalanobis anomaly"]
HOSTILE = ["<script>document.title='x'</script>", "$x$ & {{7*7}}", '"><img src=x>', "軸受の傷", "خلل " + "w" * 80]


def page(study, cost=None):
    return render(study, "model.edgeml", cost or chip.ChipCost("cortex-m0"), str)


def text(markup):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", markup, flags=re.S)).split())


def rows(count=400, seed=0):
    """Only `a` tells the label."""
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(count, 3)), columns=list("abc"))
    return frame.assign(label=np.where(frame["a"] > 0, "high", "low"))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_gets_every_section_and_the_scores_of_evaluate(family):
    model = fitted(family)
    study = Study.of(model, annotated_motors())
    assert study.scores | {"notes": study.notes} == edge_ml.evaluate(model, annotated_motors())
    assert set(re.findall(r'<section id="(\w+)"', markup := page(study))) >= SECTIONS
    assert not re.search(r"\b(nan|inf|None)\b", text(markup))
    assert study.looks_like_training_data == (family != "policy")
    assert bool(study.feature_row) == (model.contract.window > 1 and family != "cnn")


@pytest.mark.parametrize("family", TASKS)
@pytest.mark.parametrize("length", [64, None])
def test_unlabelled_data_shows_the_answers_and_no_score(family, length):
    study = Study.of(fitted(family), motors().drop(columns="label")[:length])
    assert study.truth is None
    assert set(re.findall(r'<section id="(\w+)"', markup := page(study))) >= SECTIONS
    assert ("has no labels" in text(markup)) == (family != "kmeans")


def test_names_of_files_are_labels_only_if_the_model_knows_one(tmp_path):
    model = edge_ml.train(rows(), model="lda")
    for folder, names in {"named": ["high", "low"], "dated": ["monday", "friday"]}.items():
        (tmp_path / folder).mkdir()
        for name, (_, part) in zip(names, rows().groupby("label"), strict=True):
            part.drop(columns="label").to_csv(tmp_path / folder / f"{name}.csv", index=False)
    assert Study.of(model, tmp_path / "named").scores == Study.of(model, rows()).scores
    assert Study.of(model, tmp_path / "dated").scores is None
    with pytest.raises(InputError, match="state"):
        Study.of(model, tmp_path / "dated", label="state")


def test_training_data_is_told_from_other_data():
    model = edge_ml.train(rows().assign(c=lambda frame: frame["c"] + 100), model="lda")
    for seed, count, seen in [(0, 400, True), (1, 400, False), (0, 399, False)]:
        said = text(page(Study.of(model, rows(count, seed).assign(c=lambda frame: frame["c"] + 100))))
        assert ("may well be the training data" in said, "fair only if" in said) == (seen, not seen)


def test_a_converted_model_shows_the_one_channel_that_it_reads():
    frame = rows()
    estimator = LogisticRegression().fit(frame[list("abc")], frame["label"])
    estimator.coef_[0, 1:] = 0
    study = Study.of(edge_ml.from_sklearn(estimator, frame[list("abc")]), frame)
    first, *rest = importance.of_channels(study)
    assert (first.name, [effect.size for effect in rest]) == ("a", [0, 0])
    assert first.size == pytest.approx(0.5, abs=0.1)
    assert f"{percent(study.model.facts['float_agreement'])} agree with the float model" in text(page(study))


def test_features_are_found_in_a_tree_that_dropped_some():
    rng, loud = np.random.default_rng(0), np.arange(200) % 2
    X = rng.normal(size=(200, 32, 2)) * np.stack([np.ones(200), 1 + 9 * loud], axis=1)[:, None]
    model = edge_ml.train(X, loud, model="tree", features="mean,std")
    study = Study(model, examples_for(model, X, loud))
    assert study.feature_row.groups == [("std", (1,), 1)]
    assert [effect.name for effect in importance.of_features(study)] == ["std"]


def test_subjects_confusion_and_confidence_match_the_predictions():
    model, frame = edge_ml.train(rows(), model="lda"), rows(seed=1).assign(subject=np.repeat(["ann", "bo"], 200))
    frame.loc[200:, "label"] = "low"
    right = model.predict(frame[list("abc")]) == frame["label"]
    sure = model.confidence(frame[list("abc")]) >= 0.9
    study = Study.of(model, frame)
    assert [(part.name, part.score) for part in scores.by_part(study).each] == [
        ("bo", right[200:].mean()),
        ("ann", right[:200].mean()),
    ]
    assert scores.confusion(study.scores).commonest[0] == ("low", "high", (~right & (frame["label"] == "low")).sum())
    assert (90, sure.mean(), right[sure].mean()) in scores.reliability(study).cutoffs


def test_saturation_is_counted_and_said():
    frame = rows()
    model = edge_ml.train(frame, model="lda")
    frame.loc[:99, "b"] = 1e6
    study = Study.of(model, frame)
    assert [(each.channel.name, each.saturated) for each in chip.resolution(study)] == [("b", 0.25), ("a", 0), ("c", 0)]
    assert "25.0% of the samples of b" in text(page(study))


def test_cost_is_that_of_verify_or_else_what_to_install(monkeypatch):
    study, target = Study.of(edge_ml.train(rows(), model="lda"), rows(50)), chip_named("cortex-m0")
    said, expected = (
        text(page(study, chip.measure(study, target))),
        verify(study.model, target, study.examples.counts(study.model.contract)),
    )
    assert f"total {expected.flash_bytes:,} {expected.instructions:,}" in said
    assert all(stage.name in said for stage in expected.stages)
    monkeypatch.setitem(sys.modules, "firmware_export.verify.verification", None)
    assert "[firmware] extra" in text(page(study, chip.measure(study, target)))


def test_the_front_lists_each_point_with_its_options():
    points = [
        {"score": 0.9, "flash_bytes": 1234, "ram_bytes": 50, "instructions": 70, "options": "cheap", "chosen": True},
        {"score": 0.95, "flash_bytes": 9876, "ram_bytes": 60, "instructions": 80, "options": "dear", "chosen": False},
    ]
    model = fitted("linear-svm")
    model = replace(model, facts=model.facts | {"search": {"tried": 9, "chip": None, "front": points}})
    assert "0.900 ≈ 1,234 ≈ 50 ≈ 70 cheap 0.950 ≈ 9,876 ≈ 60 ≈ 80 dear" in text(page(Study.of(model, motors())))


def test_a_plot_keeps_one_peak_and_one_event_among_a_million():
    x, plot = np.arange(10**6), Plot(PlotAxis("", 0, 10**6), PlotAxis("", 0, 1))
    line, span = plot.line(x, x == 500_000).spans(500_000, 500_001, 1, "").marks
    assert len(line.path) < 10 * SIDE
    assert re.search(rf"L{SIDE // 2} (0V{SIDE}|{SIDE}V0)L", line.path)
    assert span.path == f"M{SIDE // 2} 0H{SIDE // 2 + 1}"


def test_the_page_does_not_grow_with_the_data():
    model = edge_ml.train(rows(), model="lda")
    small, large = (len(page(Study.of(model, rows(n).assign(subject=np.arange(n) // 10)))) for n in (3000, 60_000))
    assert large < 1.1 * small


def test_the_command_refuses_to_overwrite_its_input(command, motor_files):
    before = motor_files[1].read_bytes()
    assert "also an input" in command("report", *motor_files, "-o", motor_files[1], expect=2).stderr
    assert motor_files[1].read_bytes() == before


def test_in_a_browser_names_stay_text_and_nothing_loads_or_overflows(command, browser, tmp_path):
    frame = motor(seed=1, machines=3, seconds=0.2).rename(columns={"ax": "<i>ax"})
    frame["label"] = frame["label"].map(dict(zip(frame["label"].unique(), HOSTILE, strict=True)))
    frame["subject"] += "</td><u>"
    frame.to_csv(tmp_path / "<s>&ü.csv", index=False)
    edge_ml.train(frame, model="lda", window=64).save(tmp_path / "<em>.edgeml")
    done = command("report", "<em>.edgeml", "<s>&ü.csv", "-o", "out/page.html", "--chip", "cortex-m4", "--json")
    assert json.loads(done.stdout) == {"files": ["out/page.html"], "mismatches": 0}
    for width in (1100, 360):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.get((tmp_path / "out" / "page.html").as_uri())
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    shown = browser.find_element("tag name", "body").text
    assert all(name in shown for name in [*HOSTILE, "<i>ax", "</td><u>", "<s>&ü.csv", "<em>.edgeml", "cortex-m4"])
    assert browser.title == "<em>.edgeml: edge-ml report"
    assert not browser.find_elements("css selector", "script, img, link, u, s, em, [src], [href]:not([href^='#'])")
    assert browser.execute_script("return [...document.querySelectorAll('path')].every(p => p.getTotalLength() > 0)")
    assert browser.get_log("browser") == []


def test_a_detectors_effects_are_shares_of_a_whole():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(500, 1)) + rng.normal(0, 0.01, (500, 3)), columns=list("abc"))
    sizes = [effect.size for effect in importance.of_channels(Study.of(edge_ml.train(frame, task="anomaly"), frame))]
    assert sizes == pytest.approx([1 / 3] * 3, abs=0.05)


def test_a_detector_that_never_fires_is_said_at_the_top():
    frame = rows().drop(columns="label")
    model = edge_ml.train(frame, task="anomaly")
    markup = page(Study.of(model, (frame / 10).assign(label=["normal", "worn"] * 200)))
    assert "never raised an alarm in 400 examples, though 200 of them are anomalies" in text(
        markup.split("</header>")[0]
    )
    assert "anomaly 200 0% n/a 0%" in text(markup)


def test_the_chosen_model_has_one_cost_which_is_that_of_verify(command, tmp_path):
    motor(seed=3, machines=4, seconds=0.3).to_csv(tmp_path / "new.csv", index=False)
    model = FIXTURES / "v1" / "searched.edgeml"
    command("report", model, "new.csv", "-o", "page.html")
    cost = json.loads(command("verify", model, "new.csv", "--json").stdout)
    said = text((tmp_path / "page.html").read_text())
    assert "{flash_bytes:,} bytes of flash for NAME_predict alone".format(**cost) in said
    assert "total {flash_bytes:,} {instructions:,}".format(**cost) in said
    assert " {flash_bytes:,} {ram_bytes:,} {instructions:,} --task".format(**cost) in said


def test_a_regression_with_no_time_is_not_drawn_over_time():
    frame = rows(3000).assign(label=lambda frame: frame["a"] + frame["b"] ** 2)
    said = text(page(Study.of(edge_ml.train(frame, model="linear"), frame)))
    assert "over time" not in said.lower() and "from the least true value to the greatest" in said


def test_clusters_are_set_against_labels():
    frame = rows().assign(a=lambda frame: frame["a"] + 20 * (frame["label"] == "high"))
    table = scores.clusters_by_label(Study.of(edge_ml.train(frame[["a"]], model="kmeans", clusters=2), frame))
    sizes = frame["label"].value_counts()
    assert table.names == ["high", "low"]
    assert [sorted(row) for row in table.counts] == [[0, sizes["high"]], [0, sizes["low"]]]


def test_a_subjects_timeline_names_its_recordings():
    said = text(page(Study.of(fitted("linear-svm"), motors())))
    assert any(all(name in said for name in own) for own in motors().groupby("subject")["recording"].unique())


@pytest.mark.parametrize("form", ["{0} {1}", "{1} {0}", "{0} {1} {0}"])
def test_long_names_stay_different_beside_a_plot(form):
    names = [form.format("outer race of the drive end", size) for size in ("007", "014", "021")]
    short = shortened(names)
    assert all(size in name and len(name) <= NARROW for size, name in zip(("07", "14", "21"), short, strict=True))


def test_on_a_phone_a_matrix_of_12_classes_shows_every_column_and_name(browser, tmp_path):
    frame = rows(12_000).assign(
        label=lambda frame: "a long name of class " + pd.qcut(frame["a"], 12, False).astype(str)
    )
    (tmp_path / "page.html").write_text(page(Study.of(edge_ml.train(frame, model="lda"), frame)))
    size = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get((tmp_path / "page.html").as_uri())
    right = browser.execute_script("return document.querySelector('.matrix').getBoundingClientRect().right")
    shown = browser.find_element("css selector", ".counts").text
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert right <= 390 - 24 and all(name in shown for name in set(frame["label"]))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["events", "adaptive"])
def test_the_cost_is_that_of_the_functions_that_the_model_is_for(kind):
    m0 = chip_named("cortex-m0")
    if kind == "events":
        model, frame = knocks.door(), knocks.takes()
        needed = verify(model, m0, block=1)
    else:
        model, frame = on_motors("detector"), motors()
        needed = verify(model, m0).learning
    study = Study.of(model, frame)
    assert f"{needed.flash_bytes:,} bytes of flash for" in text(page(study, chip.measure(study, m0)))
