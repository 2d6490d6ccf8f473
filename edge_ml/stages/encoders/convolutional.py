"""This small convolutional network is trained on raw windows, with PyTorch."""

import copy
import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from tqdm import tqdm

from edge_ml.data.takes import Samples
from edge_ml.ir import Floats, Ints, build
from edge_ml.ir.ops.sliding import Axis
from edge_ml.lowering.registry import lowers
from edge_ml.model.metadata import FEATURE_ROW
from edge_ml.networks import encoder
from edge_ml.networks.layers import Layer, Weights
from edge_ml.networks.network import Network
from edge_ml.networks.normalise.arithmetic import clipped, dense, reduced
from edge_ml.networks.normalise.sliding import conv
from edge_ml.quantize.dense import linear
from edge_ml.quantize.value import Value
from edge_ml.stages.augmentation import varied, with_gain_errors
from edge_ml.stages.heads.learners.job import Job

log = logging.getLogger(__name__)

WIDTHS = (16, 32, 32, 32)
BATCH = 64
STEPS_IN_AN_EPOCH = 40
PATIENCE = 8
"""Early stopping waits this many epochs for a better one."""
CLOSING_EPOCHS = 6
LEARNING_RATE = 3e-3
VARIATIONS = (with_gain_errors,)
"""Each batch is varied afresh by these."""
HEADROOM = 3
"""A trained network's 8-bit activations are calibrated for input this many times louder than its examples."""


def stride_and_size(depth: int, steps: int) -> tuple[int, int]:
    """Returns the stride and the size of the convolution at this depth, whose input is `steps` long."""
    if depth == len(WIDTHS) - 1:
        return 1, 3
    if steps <= 16:
        return 1, 5
    # The first layer leaves at most 128 steps; the others aim for 32, by a factor of 2 to 4.
    stride = max(2, math.ceil(steps / 128)) if depth == 0 else min(4, max(2, steps // 32))
    return stride, min(2 * stride + 1, 65)


def architecture(window: int, channels: int, classes: int) -> nn.Sequential:
    """Strided convolutions lead down to 16 steps, one more looks across those, and their average is classified."""
    layers: list[nn.Module] = []
    steps = window
    for depth, width in enumerate(WIDTHS):
        stride, size = stride_and_size(depth, steps)
        layers += [nn.Conv1d(channels, width, size, stride, size // 2, bias=False), nn.BatchNorm1d(width), nn.ReLU()]
        channels = width
        steps = math.ceil(steps / stride)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(channels, classes))


def array(parameter: Any) -> Floats:
    return np.asarray(parameter.detach().numpy(), np.float64)


def as_network(net: nn.Sequential, window: int, channels: int) -> Network:
    """Translates a trained `architecture`. Each batch norm is folded into its convolution."""
    modules: list[Any] = list(net.eval())
    x = given = Layer("input", (), (1, window, channels))
    for at in range(0, 3 * len(WIDTHS), 3):
        fused: Any = fuse_conv_bn_eval(modules[at], modules[at + 1])
        (size,), (stride,) = fused.kernel_size, fused.stride
        side = Axis(x.shape[1], size, stride, before=size // 2, after=size // 2)
        x = clipped(conv(x, [side], Weights(array(fused.weight).swapaxes(1, 2), array(fused.bias))), (0, math.inf))
    last = Weights(array(modules[-1].weight), array(modules[-1].bias))
    return Network("The CNN", given, dense(reduced("mean", x, [1], keeps_axes=False), last))


class Cnn:
    """Training stops early on groups that it holds out, then closes with a few epochs on all, at a falling rate."""

    def __init__(self, job: Job, epochs: int) -> None:
        X = job.X.astype(np.float32)
        self.rng = np.random.default_rng(job.seed)
        y = torch.from_numpy(job.y)
        everything = np.arange(len(y))
        train, held = job.split() or (everything, everything)
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(job.seed)
            self.net = architecture(X.shape[1], X.shape[2], int(y.max()) + 1)
            self.optimizer = torch.optim.AdamW(self.net.parameters(), LEARNING_RATE, weight_decay=0.05)
            best = -np.inf
            best_epoch = 0
            kept = self.net.state_dict()
            with tqdm(
                range(epochs), "Training", unit="epoch", leave=False, disable=not log.isEnabledFor(logging.INFO)
            ) as bar:
                for epoch in bar:
                    self.epoch(X, y, train, LEARNING_RATE)
                    logits = self.logits(self.signals(X[held]))
                    accuracy = float((logits.argmax(dim=1) == y[held]).float().mean())
                    bar.set_postfix_str(f"held-out accuracy {accuracy:.3f}")
                    if (mark := accuracy - 0.01 * float(nn.functional.cross_entropy(logits, y[held]))) > best:
                        best = mark
                        best_epoch = epoch
                        kept = copy.deepcopy(self.net.state_dict())
                    elif epoch >= best_epoch + PATIENCE:
                        break
            self.net.load_state_dict(kept)
            for rate in np.geomspace(LEARNING_RATE, LEARNING_RATE / 50, CLOSING_EPOCHS):
                self.epoch(X, y, everything, rate)
        torch.set_num_threads(threads)
        self.network = as_network(self.net, X.shape[1], X.shape[2])

    @staticmethod
    def signals(windows: Samples) -> torch.Tensor:
        return torch.from_numpy(windows.transpose(0, 2, 1).astype(np.float32, order="C"))

    def epoch(self, X: Samples, y: torch.Tensor, rows: Any, rate: float) -> None:
        """Trains for one epoch. If there are few examples, it goes through them several times."""
        self.net.train()
        self.optimizer.param_groups[0]["lr"] = rate
        order = torch.from_numpy(rows)[torch.randperm(max(len(rows), BATCH * STEPS_IN_AN_EPOCH)) % len(rows)]
        for batch in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
            self.optimizer.zero_grad()
            augmented = self.signals(varied(X[batch.numpy()], VARIATIONS, self.rng))
            nn.functional.cross_entropy(self.net(augmented), y[batch], label_smoothing=0.05).backward()  # type: ignore[no-untyped-call]
            self.optimizer.step()

    def logits(self, X: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            return torch.cat([self.net.eval()(batch) for batch in torch.split(X, 512)])

    def predict(self, windows: Floats) -> Ints:
        return np.asarray(self.logits(self.signals(windows)).argmax(dim=1))


def with_louder_copies(x: Value) -> Value:
    """Returns x, calibrated also on half of its examples at a greater amplitude."""
    examples = x.seen.reshape(-1, *x.node.shape)
    centre = x.seen.mean(axis=0)
    louder = build.ints(centre + (examples[::2] - centre) * HEADROOM).clip(*x.node.bounds)
    return replace(x, known={x.node: np.concatenate([examples, louder])})


@lowers("Cnn")
def lower_cnn(cnn: Cnn, x: Value) -> Value:
    """Lowers the trained network, and names the input of its last layer as the model's feature row."""
    logits = encoder.lower(cnn.network, with_louder_copies(x) if x.activation_bits == 8 else x)
    assert logits.origin
    pooled, weights, bias = logits.origin
    return linear(pooled.named(FEATURE_ROW), weights, bias, one_step=True).named("output")
