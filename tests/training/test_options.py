"""`edge_ml.train` shows every option, and each reaches what it is for."""

from dataclasses import fields
from inspect import Parameter, signature

import numpy as np
import pytest

import edge_ml
from edge_ml.cli.train import train as train_command
from edge_ml.training.learners.kinds import KINDS
from edge_ml.training.learners.options import LearnerOptions

KEYWORDS = {
    name: parameter.default
    for name, parameter in signature(edge_ml.train).parameters.items()
    if parameter.kind is Parameter.KEYWORD_ONLY
}


def test_the_signature_has_the_commands_options_and_no_others():
    assert set(signature(edge_ml.train).parameters) == {"data", "y", *KEYWORDS}
    assert set(KEYWORDS) == set(signature(train_command).parameters) - {"context", "data", "output", "json"}
    assert Parameter.empty not in KEYWORDS.values()


def test_the_learners_keywords_are_the_fields_of_their_record():
    methods = [method for kinds in KINDS.values() for method in kinds.values()]
    taken = {name for method in methods for name in signature(method).parameters} - {"job"}
    assert taken == {field.name for field in fields(LearnerOptions)}


@pytest.mark.parametrize("name", [field.name for field in fields(LearnerOptions)])
def test_each_learners_option_is_passed_on(name):
    with pytest.raises(edge_ml.InputError, match=f"--{name} is no option of --model lda"):
        edge_ml.train(np.arange(8.0)[:, None], [0, 1] * 4, model="lda", **{name: 2})


def test_options_that_are_numpy_numbers_can_be_saved_and_loaded(tmp_path):
    X = np.arange(40.0)[:, None]
    edge_ml.train(X, X[:, 0] > 20, model="tree", leaves=np.int64(4), bands=np.int64(3)).save(tmp_path / "m.edgeml")
    assert edge_ml.load(tmp_path / "m.edgeml").facts["options"]["leaves"] == 4
