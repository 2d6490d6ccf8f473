"""Trains a network's parameters by gradient descent, with JAX and Optax."""

import logging
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from tqdm import tqdm

from edge_ml.stages.encoders.convolutional import Architecture, Batch, Parameters, logits, network_input

log = logging.getLogger(__name__)

PEAK_RATE = 0.01
WEIGHT_DECAY = 0.05
SMOOTHING = 0.02
NEVER = -1e4

# With one thread, sums are added in one order, so that a seed gives the same network on any number of cores.
os.environ.setdefault("PJRT_NPROC", "1")


def loss(parameters: Parameters, batch: Batch, architecture: Architecture, background: int) -> Any:
    """Gives the cross-entropy of each class's greatest lead over the background, among an example's windows."""
    found = logits(parameters, batch.x, architecture, jnp)
    truth = jax.nn.one_hot(batch.y, found.shape[2])
    is_out_of_place = (truth[:, None] > 0) & ~batch.counts[:, :, None]
    leads = jnp.where(is_out_of_place, NEVER, found - found[:, :, background, None]).max(axis=1)
    return optax.softmax_cross_entropy(leads, optax.smooth_labels(truth, SMOOTHING)).mean()


def descended(
    parameters: Parameters, architecture: Architecture, draw: Callable[[], Batch], updates: int, background: int
) -> Parameters:
    """Runs AdamW through one cycle of its rate."""
    optimizer = optax.adamw(optax.cosine_onecycle_schedule(updates, PEAK_RATE), weight_decay=WEIGHT_DECAY)

    @jax.jit
    def update(parameters: Parameters, state: Any, batch: Batch) -> tuple[Parameters, Any]:
        gradients = jax.grad(loss)(parameters, batch, architecture, background)
        changes, state = optimizer.update(gradients, state, parameters)
        return optax.apply_updates(parameters, changes), state

    with jax.default_device(jax.devices("cpu")[0]):
        state = jax.jit(optimizer.init)(parameters)
        for _ in tqdm(
            range(updates), "Training", leave=False, disable=None if log.isEnabledFor(logging.INFO) else True
        ):
            batch = draw()
            batch = batch._replace(x=network_input(batch.x, architecture))
            parameters, state = update(parameters, state, batch)
    return list(jax.tree.map(np.asarray, parameters))
