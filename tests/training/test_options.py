"""`edge_ml.train` shows every option, and each reaches what it is for."""

import re
from dataclasses import fields
from inspect import Parameter, signature
from itertools import pairwise

import numpy as np
import pytest

import edge_ml
from edge_ml.cli.options import DECLARED
from edge_ml.cli.train import train as train_command
from edge_ml.stages.catalogue import PARTS
from edge_ml.stages.heads.learners.kinds import KINDS
from edge_ml.stages.options import RECORDS, LearnerOptions, ModelOptions
from tests.support.families import motors

KEYWORDS = {
    name: parameter.default
    for name, parameter in signature(edge_ml.train).parameters.items()
    if parameter.kind is Parameter.KEYWORD_ONLY
}


def test_the_signature_has_the_commands_options_and_no_others():
    assert set(signature(edge_ml.train).parameters) == {"data", "y", *KEYWORDS}
    assert set(KEYWORDS) == set(signature(train_command).parameters) - {"data", "output", "json"}
    assert Parameter.empty not in KEYWORDS.values()


def test_the_signature_has_the_declared_defaults():
    assert {name: KEYWORDS[name] for name in DECLARED} == {name: each.default for name, each in DECLARED.items()}


def test_every_declared_option_belongs_to_a_part_or_to_the_whole_model():
    assert {each.name for owner in (ModelOptions, *PARTS) for each in owner.declared()} == set(DECLARED)


def test_the_help_shows_each_option_under_the_title_of_its_record(command):
    sections = re.split(r"^(\w.*):$", command("train", "--help").stdout, flags=re.MULTILINE)
    shown = {title: re.findall(r"^  --([\w-]+)", text, re.MULTILINE) for title, text in pairwise(sections)}
    assert shown["Options"] == ["json", "help"]
    assert shown["Events"] == ["events", "background", "false-per-hour"]
    for record in RECORDS[1:]:
        assert record.declared()[-1].name.replace("_", "-") in shown[record.title]


def test_the_learners_keywords_are_the_fields_of_their_record():
    methods = [method for kinds in KINDS.values() for method in kinds.values()]
    taken = {name for method in methods for name in signature(method).parameters} - {"job"}
    assert taken == {field.name for field in fields(LearnerOptions)}


@pytest.mark.parametrize("name", [field.name for field in fields(LearnerOptions)])
def test_each_learners_option_is_passed_on(name):
    allowed = DECLARED[name].metadata["allowed"]
    value = 2 if not allowed or allowed.test(2) else allowed.words.split()[0]
    with pytest.raises(edge_ml.InputError, match=f"--{name} is no option of --model lda"):
        edge_ml.train(np.arange(8.0)[:, None], [0, 1] * 4, model="lda", **{name: value})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 3}, "--epochs is only for --model causal or --model cnn.$"),
        ({"false_alarms": 0.1}, "--false-alarms is only for --task anomaly.$"),
        ({"task": "cluster", "balance": True}, "--balance is only for --task classify.$"),
        ({"task": "cluster", "max_examples": 9}, "only for --task classify or --task regress or --task multilabel.$"),
        ({"task": "cluster", "false_rejections": 0.1}, "--unknown is only for --task classify, not cluster"),
        ({"model": "cnn", "pca": 2}, "--model cnn takes no --pca. It learns"),
        ({"model": "cnn", "features": "std"}, "no --features other than mel or mfcc"),
        ({"model": "cnn"}, "--model cnn needs a window of 4 samples or more, not 1"),
        ({"events": True, "unlabelled": "spreading"}, "--events takes no --unlabelled"),
        ({"viterbi": True, "events": True}, "--viterbi takes no --events"),
        ({"viterbi": True, "adaptive": True}, "--viterbi takes no --adaptive"),
        ({"turn": 30}, "--turn needs a sensor with three axes"),
        ({"turn": 30, "unlabelled": "spreading"}, "--turn copies labelled windows of motion"),
        ({"turn": 400}, "--turn is 1 to 180, not 400"),
        ({"seed": -1}, "--seed is 0 to 4,294,967,295"),
        ({"false_rejections": 5}, "--false-rejections is a share between 0 and 1"),
    ],
)
def test_an_option_that_no_part_of_the_chain_takes_is_refused(options, message):
    with pytest.raises(edge_ml.InputError, match=message):
        edge_ml.train(np.arange(8.0)[:, None], [0, 1] * 4, **options)


def test_the_same_files_in_another_order_give_the_same_model(tmp_path):
    files = []
    for name, rows in motors().groupby("subject"):
        files.append(tmp_path / f"{name}.csv")
        rows.to_csv(files[-1], index=False)
    sources = files, files[::-1], tmp_path
    assert len({edge_ml.train(source, model="tree", window=64, features="std").content for source in sources}) == 1


def test_options_that_are_numpy_numbers_can_be_saved_and_loaded(tmp_path):
    X = np.arange(40.0)[:, None]
    edge_ml.train(X, X[:, 0] > 20, model="tree", leaves=np.int64(4), bands=np.int64(3)).save(tmp_path / "m.edgeml")
    assert edge_ml.load(tmp_path / "m.edgeml").facts["options"]["leaves"] == 4
