"""Lowers naive Bayes models."""

from dataclasses import replace
from typing import Any

import numpy as np

from edge_ml.ir import Floats, build
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.reductions import Sum
from edge_ml.lowering.registry import lowers
from edge_ml.quantize.counts import HEADROOM
from edge_ml.quantize.dense import linear
from edge_ml.quantize.distances import scaled_distances
from edge_ml.quantize.value import Value, rescale

LOG_STEP = 2.0**-9
"""Tabled log-probabilities have this step, with which `NEVER` fits 16 bits."""
STATE_STEPS = 256
"""A state's log-likelihood is multiplied by its share of the window, so the sum's scale is this much finer."""
LEAST_DEVIATIONS = 128.0
"""A distance from a class's mean saturates no sooner than at this many of its standard deviations."""
NEVER = -60.0
"""This stands for the logarithm of a probability of 0."""


def relative(logs: Floats) -> Floats:
    """Subtracts the best class's log-probability, since what all classes share does not change the answer."""
    return np.asarray(logs - logs.max(axis=0)).clip(NEVER)


def gaussian_scores(x: Value, model: Any, priors: Floats) -> Value:
    deviations = np.sqrt(model.var_)
    winners = model.predict_joint_log_proba(x.real).argmax(axis=1)
    reach = max(LEAST_DEVIATIONS, 2 * HEADROOM * np.abs((x.real - model.theta_[winners]) / deviations[winners]).max())
    far = scaled_distances(x, model.theta_, deviations, reach).named("gaussians")
    constants = np.log(priors.clip(np.exp(NEVER))) - np.log(deviations).sum(axis=1)
    return (-far).scaled(0.5, constants - constants.max())


@lowers("GaussianNB")
def lower_gaussian(model: Any, x: Value) -> Value:
    return gaussian_scores(x, model, model.class_prior_)


@lowers("NaiveBayes")
def lower_mixed(model: Any, x: Value) -> Value:
    """A state's column holds its share of the window, which weighs that state's log-likelihood."""
    if model.gaussian_ is None:
        scores = x.derive(build.constant(np.zeros(len(model.priors_))), LOG_STEP / STATE_STEPS, np.log(model.priors_))
    else:
        scores = gaussian_scores(x[model.numeric_], model.gaussian_, model.priors_)
    if not len(model.states_):
        return scores
    states = x[model.states_]
    weights = build.ints(relative(model.log_likelihoods_) * states.step / scores.step[0])
    likelihoods = Dense(weights, np.zeros(len(weights), np.int64))(states.node).named("state_likelihoods")
    return replace(scores, node=build.add(scores.node, likelihoods))


@lowers("CategoricalNB")
def lower_categorical(model: Any, x: Value) -> Value:
    """A code beyond the last that the model knows counts as that last one."""
    sizes = np.array([logs.shape[1] for logs in model.feature_log_prob_])
    codes = build.minimum(rescale(x, 1, 0, 0, int(sizes.max()) - 1, exact=True).node, sizes - 1)
    rows = build.reshape(build.add(codes, np.cumsum(sizes) - sizes), x.width, 1)
    table = relative(np.hstack(model.feature_log_prob_)).T / LOG_STEP
    return x.derive(Sum(0)(build.lookup(table, rows)).named("categories"), LOG_STEP, relative(model.class_log_prior_))


@lowers("MultinomialNB")
def lower_multinomial(model: Any, x: Value) -> Value:
    scores = linear(x, relative(model.feature_log_prob_), relative(model.class_log_prior_), one_step=True)
    return scores.named("likelihoods")
