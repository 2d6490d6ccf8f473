import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

from edge_ml.stages.heads.learners.penalty import best_penalty


@pytest.mark.parametrize("noise", [0.1, 1, 3, 10])
def test_the_penalty_is_the_one_that_ridge_cv_chooses(noise):
    rng = np.random.default_rng(0)
    X = rng.normal(5, 1, (60, 40))
    Y = X @ rng.normal(size=(40, 3)) + rng.normal(0, noise, (60, 3))
    penalties = np.logspace(-3, 3, 25)
    assert best_penalty(X, Y, penalties) == RidgeCV(penalties).fit(X, Y).alpha_
