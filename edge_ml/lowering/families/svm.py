"""Lowers support vector machines with kernels."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from edge_ml.ir import Floats, Node, build
from edge_ml.ir.ops.elementwise import LOG_ONE, Abs, Log2
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.reductions import Greatest, Least, Sum
from edge_ml.lowering.families.networks import affine
from edge_ml.lowering.registry import lowers, supported
from edge_ml.quantize.activations import interpolated, tanh
from edge_ml.quantize.counts import HEADROOM
from edge_ml.quantize.dense import INT16_MAX, linear, weighted_sums
from edge_ml.quantize.distances import distances
from edge_ml.quantize.gain import top_bit
from edge_ml.quantize.probabilities import halved, normalised, sigmoid
from edge_ml.quantize.value import MAX_SHIFT, SAFE, Value, rescale

EXP_RANGE = 11.1
"""Beyond this, exp(-x) rounds to 0 in 15 bits."""
KERNEL_BITS = 15
"""A kernel's value and its base have this many bits, so that a product of two fits 30 bits."""
SUM_BITS = 29
"""A plain sum of kernels may fill this many bits, which leaves one for the intercept."""
PAIR_SHIFT = 2
"""With several classes, kernels give up this many bits, to leave the dual coefficients more of the sum."""
PAIR_ROOM = 4
"""Each class's sum may fill a quarter of `SAFE`: two are added, and rounding can double a weight."""
MAX_DEGREE = 6
SHARPNESSES = np.linspace(0.8, 1.2, 9)
"""The pairs' log-odds are scaled by whichever of these factors comes closest to libsvm's probabilities."""


def dense_array(matrix: Any) -> Floats:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, np.float64)


def rbf_kernel(x: Value, vectors: Floats, gamma: float) -> Value:
    """Returns exp(-gamma × distance²) for each support vector.

    The dual coefficients that follow get at least 16 bits: they are few, and their terms nearly cancel.
    """
    far = distances(x, vectors, reach=(EXP_RANGE / gamma) ** 0.5).scaled(gamma)
    return interpolated(replace(far, bits=max(x.bits, 16)), lambda d: np.exp(-d), 0, EXP_RANGE).named("kernel")


def sigmoid_kernel(x: Value, vectors: Floats, gamma: float, offset: float) -> Value:
    """Returns tanh(gamma × x · vector + offset) for each support vector, in as many bits as `rbf_kernel` does."""
    base = linear(x, gamma * vectors, offset, one_step=True).named("support_vectors")
    return tanh(replace(base, bits=max(x.bits, 16))).named("kernel")


def polynomial_kernel(base: Value, degree: int, bits: int) -> tuple[Value, Node]:
    """Returns base^degree in `bits` bits, and for each example the bits by which those integers are too large.

    This is block floating point: the powers span too much for one scale to serve all examples.
    """
    most = max(KERNEL_BITS, int(HEADROOM * np.abs(base.seen).max()).bit_length())
    limited = build.clamp(base.node, 1 - 2**most, 2**most - 1)
    peak = build.clamp(Greatest(1)(Abs()(limited)), 2 ** (KERNEL_BITS - 1), 2**most)
    down = build.sub(top_bit(peak), KERNEL_BITS - 1).named("exponent")
    mantissa = build.clamp(build.shift(limited, down), -INT16_MAX, INT16_MAX)
    power = mantissa
    if degree == 1:
        bits = KERNEL_BITS
    else:
        for _ in range(degree - 2):
            power = build.shift(build.mul(power, mantissa), KERNEL_BITS)
        power = build.shift(build.mul(power, mantissa), 2 * KERNEL_BITS - bits)
    excess = build.mul(build.sub(down, most - KERNEL_BITS), -degree)
    return base.derive(power.named("kernel"), (base.step * 2.0**most) ** degree / 2**bits), excess


def pair_sums(kernel: Value, duals: Floats, counts: list[int]) -> Value:
    """Sums, for each pair of classes, the weighted kernels of both classes' vectors. No other vector has a weight."""
    narrow = build.shift(kernel.node, PAIR_SHIFT)
    weights = duals * kernel.step * 2**PAIR_SHIFT
    blocks = np.split(np.arange(kernel.width), np.cumsum(counts)[:-1])
    widest = max((np.abs(weights[:, block]) * narrow.bounds.peak[0, block]).sum(axis=1).max() for block in blocks)
    step = max(np.abs(weights).max() / INT16_MAX, PAIR_ROOM * widest / SAFE)
    nothing = np.zeros(len(duals), np.int64)
    parts = [Dense(build.ints(weights[:, b] / step), nothing)(build.take(narrow, b, axis=1)) for b in blocks]
    first, second = np.array(list(combinations(range(len(counts)), 2))).T
    both = build.concat([part.named("duals") for part in parts], axis=1)
    sides = (build.take(both, at, axis=1) for at in (first * len(duals) + second - 1, second * len(duals) + first))
    return kernel.derive(build.add(*sides), step)


def duels(firsts: Node, seconds: Node, classes: int) -> Node:
    """Regroups one-vs-one results into a row for each class. The inputs are those of each pair's two classes."""
    pairs = np.array(list(combinations(range(classes), 2)))
    both = build.concat([firsts, seconds], axis=1)
    return build.reshape(build.take(both, np.argsort(pairs.T.ravel(), kind="stable"), axis=1), classes, classes - 1)


def votes(margins: Value, classes: int) -> Value:
    """Returns each class's share of the one-vs-one votes that it could win."""
    first_won = build.clamp(margins.centred().node, 0, 1)
    won = Sum(1)(duels(first_won, build.sub(build.constant(1), first_won), classes)).named("votes")
    return margins.derive(build.reshape(won, 1, classes), 1 / (classes - 1)).as_votes()


def coupled(logits: Value, classes: int) -> Value:
    """Couples the pairs' log-odds into class probabilities (Price, Knerr, Personnaz and Dreyfus, 1994).

    `logits` holds each pair's log-odds for its first class.

    A class's weight is 1 / (1 + the sum of the odds against it). The sum is taken in octaves, from its greatest term.
    """
    for_first = rescale(logits, np.log(2) / LOG_ONE, 0, -INT16_MAX, INT16_MAX, exact=True).node
    against = duels(build.mul(for_first, -1), for_first, classes)
    against = build.concat([against, build.constant(np.zeros((classes, 1)))], axis=1)
    greatest = Greatest(1)(against)
    terms = halved(logits.derive(build.sub(greatest, against), 1 / LOG_ONE))
    octaves = build.add(greatest, Log2()(build.clamp(Sum(1)(terms.node), 1, SAFE)))
    behind = build.reshape(build.sub(octaves, Least(0)(octaves)), 1, classes)
    return normalised(halved(logits.derive(behind, 1 / LOG_ONE)))


def platt_probabilities(svm: Any, x: Value, margins: Value) -> Value:
    """Gives the probabilities of Platt scaling, as with `probability=True`. libsvm iterates; this uses a closed form.

    Its sharpness is fitted to libsvm's answers on the calibration examples.
    """
    if len(svm.classes_) == 2:  # here scikit-learn's margin is for the second class, and libsvm's for the first
        return sigmoid(affine(margins, -svm._probA, svm._probB))
    expected = svm.predict_proba(x.real)

    def sharpened(times: float) -> Value:
        return coupled(affine(margins, -times * svm._probA, -times * svm._probB), len(svm.classes_))

    tried = map(sharpened, SHARPNESSES)
    return min(tried, key=lambda found: np.abs(found.real.max(axis=1) - expected.max(axis=1)).mean())


def with_intercepts(sums: Value, excess: Node, intercepts: Floats, only_sign: bool) -> Value:
    """Gives sums / 2^excess + intercepts. If only the sign counts, a loud example's intercepts shrink instead."""
    finer = 0
    if only_sign:
        room = SAFE / 2 * sums.step[0] / (np.abs(intercepts).max() or 1)
        finer = int(np.clip(np.log2(room), 0, MAX_SHIFT))
    if not finer:
        return sums.derive(build.shift(sums.node, build.clamp(excess, 0, MAX_SHIFT)), sums.step, sums.zero + intercepts)
    step = sums.step / 2**finer
    over = build.sub(excess, finer)
    offsets = build.shift(build.constant(intercepts / step), build.clamp(build.mul(over, -1), 0, MAX_SHIFT))
    return sums.derive(build.add(build.shift(sums.node, build.clamp(over, 0, MAX_SHIFT)), offsets), step)


def polynomial_margins(svm: Any, x: Value, vectors: Floats, duals: Floats) -> tuple[Value, Value]:
    """Returns the margins, and values that keep their signs more exactly but not their sizes."""
    supported(svm, "degree", svm.degree, *range(1, MAX_DEGREE + 1))
    sizes = np.abs(duals).max(axis=0)  # taken inside the power, they give the kernels' bits to the terms that count
    roots = sizes ** (1 / svm.degree)
    base = linear(x, svm._gamma * vectors * roots[:, None], svm.coef0 * roots, one_step=True).named("support_vectors")
    if len(duals) > 1:
        kernel, excess = polynomial_kernel(base, svm.degree, KERNEL_BITS)
        total = pair_sums(kernel, duals / sizes, list(svm.n_support_))
    else:  # only the duals' signs are left, which leaves the sum's room to the kernels
        kernel, excess = polynomial_kernel(base, svm.degree, SUM_BITS - len(vectors).bit_length())
        signed_sum = Dense(build.ints(duals / sizes), np.zeros(1, np.int64))(kernel.node)
        total = x.derive(signed_sum.named("duals"), kernel.step[0])
    margins = with_intercepts(total, excess, svm.intercept_, only_sign=False)
    return margins, with_intercepts(total, excess, svm.intercept_, only_sign=True)


@lowers("SVC", "NuSVC", "SVR", "NuSVR")
def lower_svm(svm: Any, x: Value) -> Value:
    supported(svm, "kernel", svm.kernel, "linear", "rbf", "poly", "sigmoid")
    supported(svm, "break_ties", getattr(svm, "break_ties", False), False)
    vectors = dense_array(svm.support_vectors_)
    duals = dense_array(svm.dual_coef_)
    one_vs_one = len(duals) > 1

    if svm.kernel == "linear" or not len(vectors):
        weights = dense_array(svm.coef_) if len(vectors) else np.zeros(x.width)
        margins = signs = linear(x, weights, svm.intercept_)
    elif svm.kernel != "poly":
        is_rbf = svm.kernel == "rbf"
        kernel = rbf_kernel(x, vectors, svm._gamma) if is_rbf else sigmoid_kernel(x, vectors, svm._gamma, svm.coef0)
        total = pair_sums(kernel, duals, list(svm.n_support_)) if one_vs_one else weighted_sums(kernel, duals)
        margins = signs = total.scaled(1.0, svm.intercept_)
    else:
        margins, signs = polynomial_margins(svm, x, vectors, duals)
    scores = votes(signs.named("margins"), len(duals) + 1) if one_vs_one else margins
    if not len(svm._probA):
        return scores
    return replace(scores, probabilities=platt_probabilities(svm, x, replace(margins, origin=None)))
