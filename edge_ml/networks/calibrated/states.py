"""A variable becomes a state. Its range comes from the float network, and its updates saturate there.

The layers that read it are calibrated on the values that it had in the float network.
"""

from dataclasses import replace

import numpy as np

from edge_ml.ir import Floats, Ints
from edge_ml.ir.node import require
from edge_ml.ir.state import state
from edge_ml.networks.calibrated.views import View
from edge_ml.networks.evaluation import stepped
from edge_ml.networks.layers import Variable
from edge_ml.networks.network import Network
from edge_ml.quantize import wide
from edge_ml.quantize.dense import INT16_MAX
from edge_ml.quantize.value import Value, rescale

HEADROOM = 4
"""A state saturates at this many times its largest value in calibration."""
LEAST_SHARE = 1 / 16
"""A column that calibration hardly moves still gets this share of the widest column's range."""
MOST_KEPT = 2**21
"""A cell is calibrated on as many of its steps as hold this many values of its rows and states."""


def visited(network: Network, inputs: Floats, kept: Ints) -> dict[Variable, tuple[Floats, Floats]]:
    """Runs streams × steps × inputs in float. Returns each variable's values before some steps, and its peaks.

    `kept` numbers those steps in rising order, stream after stream. Of a fixed batch, only the first example counts.
    """
    streams, steps, _ = inputs.shape
    batch, *shape = network.input.shape
    rows = np.broadcast_to(inputs.swapaxes(0, 1).reshape(steps, streams, 1, *shape), (steps, streams, batch, *shape))
    variables = list(network.updates)
    values = {held: np.empty((len(kept), held.size // batch)) for held in variables}
    peaks = {held: np.zeros(held.size // batch) for held in variables}
    stream_of, step_of = np.divmod(kept, steps)
    wanted = [*variables, *network.updates.values()]
    for step, found in enumerate(stepped(wanted, network.input, network.updates, rows)):
        now = step_of == step
        firsts = [each.reshape(streams, batch, -1)[:, 0] for each in found]
        for held, before, after in zip(variables, firsts, firsts[len(variables) :], strict=False):
            values[held][now] = before[stream_of[now]]
            peaks[held] = np.maximum(peaks[held], np.maximum(np.abs(before), np.abs(after)).max(axis=0))
    require(all(np.isfinite(each).all() for each in peaks.values()), "its state grows without bound. Check the units")
    return {held: (values[held], peaks[held]) for held in variables}


def state_of(held: Variable, values: Floats, peaks: Floats, like: Value, name: str) -> Value:
    """Returns the state for one example of a variable, with a column for each index on the variable's last axis."""
    width = min(held.shape[-1], peaks.size)
    peak = peaks.reshape(-1, width).max(axis=0)
    headroom, limit = (wide.HEADROOM, wide.LIMIT) if wide.is_wanted(like) else (HEADROOM, INT16_MAX)
    step = headroom * np.maximum(peak, LEAST_SHARE * (peak.max() or 1.0)) / limit
    start = np.rint(held.start.ravel()[: peaks.size].reshape(-1, width) / step)
    node = state(name, start.shape, -limit, limit, start if start.any() else 0, bits=32 if wide.is_wanted(like) else 16)
    like.known[node] = np.rint(values.reshape(-1, *start.shape) / step).astype(np.int32)
    return like.derive(node, step)


def stored(new: View, held: Value) -> Value:
    """Rounds a state's next value to the state's own steps."""
    value = new.matrix(new.indices.reshape(held.node.shape))
    if wide.is_wanted(held):
        return wide.at_step(value, held.step)
    node = rescale(value, held.step, 0, -INT16_MAX, INT16_MAX, exact=True).node
    return replace(value.derive(node, held.step), even=True)
