import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from threadpoolctl import threadpool_limits

import edge_ml
from edge_ml import InputError
from edge_ml.training import search
from edge_ml.training.search import Search, candidates, work
from edge_ml.training.search.attempts import CandidateTrial
from edge_ml.training.search.choice import Comparison
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify
from sensors_sim.scenarios.motor import motor
from tests.support.families import assert_same_outputs, motors
from tests.support.shapes import ramps


@pytest.fixture
def short_search(monkeypatch):
    """The first candidates and the last resort."""

    def train(*data, depth=4, backend="sequential", **options):
        def first_few(*given):
            *others, last = candidates.propose(*given)
            return [*others[:depth], last]

        monkeypatch.setattr(search, "propose", first_few)
        with parallel_config(backend=backend):
            return edge_ml.train(*data, **options)

    return train


@pytest.fixture
def unstarted(monkeypatch):
    """The search that `train` would run."""

    def stop(found):
        raise LookupError(found)

    def make(*data, **options):
        with monkeypatch.context() as patch, pytest.raises(LookupError) as stopped:
            patch.setattr(Search, "run", stop)
            edge_ml.train(*data, **options)
        return stopped.value.args[0]

    return make


def slow_down(monkeypatch):
    """As on a machine so slow that an hour passes between any two looks at the clock."""
    monkeypatch.setattr(time, "monotonic", partial(next, count(time.monotonic(), 3600)))


def quadrants(examples):
    """Two classes that no linear model tells apart."""
    X = np.random.default_rng(0).normal(size=(examples, 2))
    return X, X[:, 0] * X[:, 1] > 0


def waves(classes, each, length=64, seed=0):
    """Windows at 100 Hz of one sine with a frequency for each class, beside a channel of noise."""
    rng, y = np.random.default_rng(seed), np.repeat(list(classes), each)
    phases = 2 * np.pi * (y[:, None] * np.arange(length) / 100 + rng.random((len(y), 1)))
    return np.stack([0.2 * np.sin(phases), 0 * phases], axis=2) + rng.normal(0, 0.02, (len(y), length, 2)), y


def test_a_budget_is_met_as_verify_measures_it(short_search):
    model = short_search(motors(), window=64, chip="cortex-m0", flash="1.5k", instructions=4000)
    report = verify(
        model, CHIPS["cortex-m0"], [model.quantize(motors()[["ax", "ay", "az"]].to_numpy().reshape(-1, 64, 3))]
    )
    assert report.flash_bytes == model.facts["cost"]["flash_bytes"] <= 1536
    assert report.instructions <= 4000 and report.mismatches == 0
    assert [point["chosen"] for point in model.facts["search"]["front"]].count(True) == 1


def test_an_impossible_budget_names_one_that_works(short_search):
    X, y = waves([5, 12], 20)
    with pytest.raises(InputError, match=r"RAM \(the window alone takes 256\), where there are 100") as refusal:
        short_search(X, y, depth=0, flash=20, ram=100)
    flash, ram = re.search(r"--flash (\d+) --ram (\d+)", str(refusal.value)).groups()
    assert short_search(X, y, depth=0, flash=flash, ram=ram).facts["cost"]["flash_bytes"] <= int(flash)


def test_the_smallest_model_keeps_enough_features_for_a_given_pca(short_search):
    with pytest.raises(InputError, match="The smallest model needs"):
        short_search(*waves([5, 12], 20), depth=0, pca=3, flash=20)


def test_a_slow_machine_finds_the_same_model(short_search, monkeypatch):
    quick = short_search(*quadrants(200), depth=2)
    slow_down(monkeypatch)
    assert short_search(*quadrants(200), depth=2).content == quick.content and quick.facts["kind"] == "forest"


def test_the_number_of_threads_changes_no_byte(short_search):
    """BLAS splits a long sum among its threads, which rounds it otherwise."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 3))
    y = X[:, 0] + rng.normal(size=len(X))

    def with_threads(threads):
        with threadpool_limits(threads):
            return short_search(X, y, depth=1).content

    assert with_threads(1) == with_threads(2)


@pytest.mark.slow
def test_workers_find_the_model_that_one_process_finds(short_search):
    options = {"window": 64, "chip": "cortex-m0", "flash": "4k", "depth": 3}
    assert short_search(motors(), backend="loky", **options).content == short_search(motors(), **options).content


def test_a_time_limit_cuts_the_list_and_the_preferred_model_is_trained_in_full(short_search, monkeypatch, caplog):
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    whole = short_search(X, X[:, 0] > 0, depth=1)
    slow_down(monkeypatch)
    cut = short_search(X, X[:, 0] > 0, depth=1, time_limit=1)
    assert (whole.facts["search"]["tried"], cut.facts["search"]["tried"]) == (2, 1) and "time ran out" in caplog.text
    assert cut.facts["options"] == whole.facts["options"] and (cut.scores(X) == whole.scores(X)).all()


def test_a_time_limit_that_is_not_reached_changes_nothing(short_search):
    X, y = quadrants(12_000)
    assert short_search(X, y, depth=1, time_limit=1e6).content == short_search(X, y, depth=1).content


def test_a_quicker_model_does_not_displace_the_preferred_one_when_the_time_is_up(short_search, shared_data):
    folder = shared_data / "archive" / "CricketX"
    model = short_search(folder / "train.csv.gz", flash="16k", ram="8k", time_limit=1e-9, backend="loky")
    assert edge_ml.evaluate(model, folder / "test.csv.gz")["accuracy"] > 0.75


@pytest.mark.parametrize(("fits", "keep", "goes_on"), [(True, 500, False), (True, 50, True), (False, 500, True)])
def test_a_time_limit_ends_the_list_only_at_a_model_that_fits_and_is_trusted(fits, keep, goes_on, unstarted):
    found = unstarted(*waves([5, 12], 20), time_limit=1e-9)
    jobs = found.jobs()
    next(jobs)
    found.results[0] = CandidateTrial(found.candidates[0]._replace(keep=keep), None, None, [np.ones(1)] * fits)
    assert (next(jobs, None) is not None) == goes_on


@pytest.mark.parametrize(("classes", "left_out"), [(2, []), (100, ["boosting", "knn", "svm"])])
def test_slow_kinds_are_left_out_where_they_are_too_much_work(classes, left_out, unstarted):
    found = unstarted(np.random.default_rng(0).normal(size=(9000, 12)), np.arange(9000) % classes, task="classify")
    drawn = [arguments[2] for _, arguments, _ in found.jobs()]
    assert [candidate.kind for candidate in found.candidates if candidate not in drawn] == left_out


def test_a_small_number_to_keep_is_still_tried(unstarted):
    assert unstarted(*waves([5, 12], 20), keep=10).candidates[0].keep == 10


@pytest.mark.parametrize(("gains", "losses", "wins"), [(0, 0, False), (3, 0, False), (8, 4, False), (8, 0, True)])
def test_only_a_clear_lead_overturns_the_most_trusted_candidate(gains, losses, wins, unstarted):
    found = unstarted(*waves([5, 12], 20))

    def wrong_on(examples):
        credits = [1.0 - np.isin(held, examples) for _, held in found.pool.splits]
        return CandidateTrial(found.candidates[0], None, None, credits)

    trusted, other = wrong_on(np.arange(gains)), wrong_on(39 - np.arange(losses))
    assert found.comparison.preferred([trusted, other])[0] is (other if wins else trusted)


@pytest.mark.slow
def test_every_point_of_the_front_is_built_by_its_options(short_search):
    X, y = waves([5, 6, 12], 15)
    front = short_search(X, y, chip="cortex-m0").facts["search"]["front"]
    assert len(front) > 1
    for point in front:
        cost = edge_ml.train(X, y, **point["options"] | {"chip": "cortex-m0"}).facts["cost"]
        assert (cost["flash_bytes"], cost["ram_bytes"]) == (point["flash_bytes"], point["ram_bytes"])


@pytest.mark.parametrize("task", ["anomaly", "cluster"])
def test_without_a_search_the_window_still_gives_way_to_ram(task):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 3)), columns=list("abc"))
    assert edge_ml.train(frame, rate=50, task=task, ram=600).facts["cost"]["ram_bytes"] <= 600


def test_gestures_of_unequal_length_with_no_time_are_windows():
    lengths = np.r_[90:126:3, 20]
    recording = np.arange(len(lengths)).repeat(lengths)
    frame = pd.DataFrame({"recording": recording, "label": recording % 2, "a": np.sin(np.arange(len(recording)))})
    assert edge_ml.train(frame, model="lda").contract.window == 90


def test_a_model_of_single_rows_lists_the_features_that_it_has():
    X = np.random.default_rng(0).normal(size=(20, 2))
    assert edge_ml.train(X, X[:, 0] > 0, model="lda").facts["options"]["features"] == "value"


def test_a_named_kind_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match=r"This lda needs [\d,]+ instructions, where there are 500"):
        edge_ml.train(*waves([5, 12], 20), model="lda", instructions=500)


def test_forty_examples_do_well(short_search):
    model = short_search(*waves([5, 12], 20))
    X, y = waves([5, 12], 200, seed=1)
    assert (model.predict(X) == y).mean() >= 0.99


@pytest.mark.slow
def test_a_shape_is_found_wherever_it_lies_in_a_budget_that_the_kernels_fill(short_search):
    model = short_search(*ramps(30, seed=0), chip="cortex-m0", flash="6k")
    X, y = ramps(200, seed=1)
    assert "kernels" in model.facts["features"] and (model.predict(X) == y).mean() >= 0.95
    assert 0.9 * 6144 < model.facts["cost"]["flash_bytes"] <= 6144


@pytest.mark.parametrize("task", ["classify", "regress"])
@pytest.mark.slow
def test_a_tight_budget_keeps_the_one_feature_that_tells(task, short_search):
    rng, y = np.random.default_rng(0), np.tile([-1, 1], 100)
    X = rng.normal(size=(len(y), 128, 3))
    X[:, :, 2] = y[:, None] * X[:, :, 0]
    model = short_search(X, y, task=task, instructions=14_000)
    assert any(re.fullmatch(r"corr:\w+\+\w+", term) for term in model.facts["features"])
    assert model.facts["validation"]["accuracy" if task == "classify" else "r2"] > 0.99
    assert model.facts["cost"]["instructions"] <= 14_000


def test_a_rare_class_is_found_among_many_rows(short_search):
    def rows(seed):
        rng = np.random.default_rng(seed)
        y = rng.random(60_000) < 0.002
        return rng.normal(size=(len(y), 3)) + np.outer(y, [3, -3, 0]), y

    X, y = rows(1)
    predicted = short_search(*rows(0)).predict(X)
    assert predicted[y].mean() > 0.65 and predicted[~y].mean() < 0.005


def test_the_window_is_searched_where_none_is_given(short_search):
    """Only a long window tells so near a pair of noise levels apart."""
    rng, recording = np.random.default_rng(0), np.arange(40).repeat(400)
    frame = pd.DataFrame({"recording": recording, "t": np.arange(len(recording)) / 16, "label": recording % 2})
    model = short_search(frame.assign(a=rng.normal(0, 1 + 0.3 * frame["label"])))
    assert model.contract.window == 64


def test_a_search_on_noise_reports_chance(short_search):
    rng, recording = np.random.default_rng(0), np.repeat(np.arange(200), 96)
    values = rng.normal(0, 10, (200, 2))[recording] + rng.normal(size=(len(recording), 2))
    frame = pd.DataFrame(values, columns=["a", "b"]).assign(
        recording=recording, label=rng.integers(2, size=200)[recording]
    )
    report = short_search(frame, window=32, hop=8).facts["validation"]
    assert (report["kept_apart"], report["examples"]) == ("recordings", 1800)
    assert 0.4 < report["accuracy"] < 0.6


@pytest.mark.parametrize("machines", [2, 4])
def test_the_choice_for_a_fold_sees_nothing_of_it(machines, unstarted):
    pool = unstarted(motor(1, machines, seconds=0.3), window=32).pool
    subjects = pool.examples[32].about["subject"].to_numpy()
    assert len(pool.sides) == machines
    for side, (_, held) in zip(pool.sides, pool.folds.pairs, strict=True):
        comparison = Comparison(pool, side)
        used = [
            comparison.rows,
            *(train for (train, _), seen in zip(pool.splits, comparison.seen, strict=True) if seen.any()),
        ]
        assert len(comparison.rows) and not set(subjects[pool.rows[np.concatenate(used)]]) & set(subjects[held])


@pytest.mark.parametrize("options", [{"label": "wear,heat"}, {"label": "bearing,shaft"}])
@pytest.mark.slow
def test_every_candidate_serves_other_tasks(options, short_search, monkeypatch):
    using = candidates.Candidate.using
    monkeypatch.setattr(candidates.Candidate, "using", lambda *a, **k: using(*a, **k).smaller(0.1))
    X = np.random.default_rng(0).normal(size=(40, 3))
    frame = pd.DataFrame(X, columns=list("abc")).assign(
        wear=X[:, 0], heat=X[:, 1] + 9, bearing=X[:, 0] > 0, shaft=X[:, 1] > 0
    )
    model = short_search(frame, depth=9, channels="a,b,c", **options)
    assert model.facts["search"]["tried"] == 8
    assert model.facts["validation"].get("r2", model.facts["validation"].get("macro_f1")) > 0.8


@pytest.mark.slow
def test_ctrl_c_keeps_the_best_so_far(tmp_path):
    motors().to_csv(tmp_path / "m.csv", index=False)
    words = [sys.executable, "-m", "edge_ml", "train", "m.csv", "-o", "m.edgeml"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    heed = ["env", "--default-signal=INT"]  # a shell's background job would ignore it
    with subprocess.Popen([*heed, *words], cwd=tmp_path, start_new_session=True, **pipes) as process:
        next(line for line in process.stderr if " B flash" in line)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        rest = process.communicate()[1]
    assert process.returncode == 0 and "Stopped." in rest and "Traceback" not in rest and "Warning" not in rest
    assert edge_ml.load(tmp_path / "m.edgeml").facts["validation"]["examples"]


@pytest.mark.slow
def test_the_tutorial_runs_and_the_printed_command_rebuilds_its_winner(command, tmp_path):
    for (label, name), rows in motors().groupby(["label", "subject"]):
        (tmp_path / "logs" / label).mkdir(parents=True, exist_ok=True)
        rows[["t", "ax", "ay", "az"]].to_csv(tmp_path / "logs" / label / f"{name}.csv", index=False)
    page = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text()
    for line in re.findall(r"^edge-ml (?!.*--port)(.*)", page, re.MULTILINE):
        words = shlex.split(line, comments=True)
        done = command(*words, *["--time-limit", 1, "--json"] * (words[0] == "train"))
        if words[0] == "train":
            rebuild = json.loads(done.stdout)["command"]
    assert (tmp_path / "firmware" / "pump.c").exists()
    searched = edge_ml.load(tmp_path / "pump.edgeml")
    command(*shlex.split(rebuild)[1:])
    again = edge_ml.load(tmp_path / "pump.edgeml")
    assert "search" not in again.facts and again.facts["cost"] == searched.facts["cost"]
    counts = searched.quantize(np.resize(motors()[["ax", "ay", "az"]], (100, searched.contract.window, 3)))
    assert_same_outputs(again.graph.run(counts), searched.graph.run(counts))


@pytest.mark.parametrize("kind", ["auto", "forest"])
def test_input_unlike_the_training_data_is_unknown(kind, short_search):
    model = short_search(*waves([5, 12], 100), model=kind, unknown=True)
    loud, stuck = waves([35], 1)[0] * [10, 1], np.full((1, 64, 2), 16.0)
    assert model.predict(np.concatenate([loud, stuck, waves([35], 1)[0]])).tolist() == ["unknown"] * 3
    X, y = waves([5, 12], 1000, seed=1)
    assert 0.002 < (model.predict(X) == "unknown").mean() == (model.predict(X) != y).mean() < 0.05


def test_a_class_that_is_named_unknown_takes_the_strangers():
    X, y = waves([5, 12], 50)
    model = edge_ml.train(X, np.where(y == 5, "Unknown", "whirr"), model="lda", unknown=True)
    assert model.labels == ("Unknown", "whirr")
    assert model.predict(waves([12], 1)[0] * 30).tolist() == ["Unknown"]


def test_a_real_gesture_that_was_left_out_is_unknown(shared_data):
    known, unseen = (pd.read_csv(shared_data / "xiao_gestures" / f"{part}.csv.gz") for part in ("train", "test"))
    model = edge_ml.train(known.query("label != 'flick'"), model="lda", window=208, hop=52, unknown=True)
    assert edge_ml.evaluate(model, unseen.query("label == 'flick'"))["accuracy"] > 0.8


@pytest.mark.parametrize("kind", ["linear-svm", "forest", "naive-bayes", "knn"])
def test_confidence_is_how_often_the_answer_is_right(kind):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=12_000)
    X = (np.eye(3)[y] * 1.5 + rng.normal(size=(len(y), 3)))[:, [0, 0, 0, 1, 2]] + rng.normal(0, 0.1, (len(y), 5))
    model = edge_ml.train(X[:2000], y[:2000], model=kind)
    sure, right = model.confidence(X[2000:]), model.predict(X[2000:]) == y[2000:]
    for part in np.array_split(np.argsort(sure), 4):
        assert sure[part].mean() == pytest.approx(right[part].mean(), abs=0.05)
    assert np.ptp(sure) > 0.4


def test_a_winner_that_is_too_much_work_is_trained_on_a_sample_unless_told_otherwise(short_search, monkeypatch):
    monkeypatch.setattr(work, "MOST_WORK", 25_000 * (2 + work.WORK_OF_AN_EXAMPLE))
    X = np.random.default_rng(0).normal(size=(40_000, 2))
    assert short_search(X, X[:, 0] > 0, depth=1, max_examples=30_000).facts["options"]["max_examples"] == 30_000
    model = short_search(X, X[:, 0] > 0, depth=1)
    assert model.facts["options"]["max_examples"] == 25_000
    assert (edge_ml.train(X, X[:, 0] > 0, **model.facts["options"]).scores(X) == model.scores(X)).all()


def test_a_blend_is_one_linear_layer_of_both_its_parts():
    X, y = waves([5, 6, 7], 30, length=16)
    models = {kind: edge_ml.train(X, y, model=kind, features="mean,haar") for kind in ("blend", "logistic", "lda")}
    expected = models["logistic"].scores(X) + 0.3 * models["lda"].scores(X)
    np.testing.assert_allclose(models["blend"].scores(X), expected, atol=0.03 * np.abs(expected).max())
    assert [node.op.kind for node in models["blend"].graph.nodes].count("dense") == 1
