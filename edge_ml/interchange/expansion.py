"""Rewrites each op of a graph in primitives. Ranges were proved before this pass, and no step here goes beyond them."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.interchange import wide_products
from edge_ml.interchange.abreast import abreast
from edge_ml.interchange.primitives import Tensor, concat, constant
from edge_ml.interchange.states import NEXT_STATE, STATE
from edge_ml.interchange.wide_products import softmax
from edge_ml.ir import Graph, Ints, Node
from edge_ml.ir.graph import ordered
from edge_ml.ir.ops.elementwise import LOG_BEND, LOG_ONE, Elementwise
from edge_ml.ir.ops.fixed_point import FRACTION_BITS
from edge_ml.ir.ops.kernels import TAPS, taps_of
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.mel import SQUARED_BITS, TAPER_BITS, WHOLE_TAPER_BITS
from edge_ml.ir.ops.sliding import Sliding

SCALAR_OUTPUTS = ("prediction", "confidence", "out_of_range")
"""These outputs have one integer for each example. Any other has a row."""


class Expanded(NamedTuple):
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    tensors: list[Tensor]
    """Each tensor comes after its inputs."""


def shifted(x: Tensor, bits: int) -> Tensor:
    return (x + (1 << bits >> 1)) // (1 << bits)


def shift(n: Node, op: Any, x: Tensor, bits: Tensor) -> Tensor:
    if bits.op == "constant":
        powers: Ints = 1 << np.asarray(bits.values)[0]
        return (x + (powers >> 1)) // powers
    return (x + bits.into(1 << np.arange(31) >> 1)) // bits.into(1 << np.arange(31))


def count_edges(x: Tensor, edges: Ints) -> Tensor:
    above = constant(edges.reshape(1, 1, -1)) > x.reshape(*x.shape, 1)
    return above.reduce("sum", 2).reshape(*x.shape) * -1 + len(edges)


def sqrt(n: Node, op: Any, rest: Tensor) -> Tensor:
    root = rest * 0
    for bit in 4 ** np.arange(int(n.bounds.hi.max()).bit_length())[::-1]:
        fits = rest > root + (bit - 1)
        rest = rest - fits * (root + bit)
        root = root // 2 + fits * bit
    return root


def log2(n: Node, op: Any, x: Tensor) -> Tensor:
    places = np.arange(31)
    exponent = count_edges(x, 1 << places[1:])
    fraction = x * exponent.into(1 << (8 - places).clip(0)) // exponent.into(1 << (places - 8).clip(0)) - 256
    return exponent * LOG_ONE + fraction + shifted(fraction * (fraction - 256) * -LOG_BEND, 16)


def clamp(n: Node, op: Any, x: Tensor) -> Tensor:
    """Leaves out a limit that no result reaches."""
    x = x.pair("max", op.lo) if n.bounds.lo.min() == op.lo else x
    return x.pair("min", op.hi) if n.bounds.hi.max() == op.hi else x


def lookup(n: Node, op: Any, x: Tensor) -> Tensor:
    width = op.table.shape[1]
    return (x * width + np.arange(width) if width > 1 else x).into(op.table.ravel())


def sign(x: Tensor) -> Tensor:
    return x.pair("max", -1).pair("min", 1)


def high_product(x: Tensor, multipliers: Ints, halves: ArrayLike) -> Tensor:
    """Returns x × multipliers / 2^31, for an x under 2^30. Where `halves` is 1 it rounds half up, and else down."""
    if (multipliers == 2**30).all():
        return (x + halves) // 2
    upper, lower = np.divmod(multipliers, 2**16)
    x_upper = x // 2**15
    x_lower = x - x_upper * 2**15
    middle = (x_upper * lower + x_lower * lower // 2**15) // 2 + x_lower * upper + np.multiply(halves, 2**14)
    product: Tensor = x_upper * upper + middle // 2**15
    return product


def requantize(n: Node, op: Any, x: Tensor) -> Tensor:
    """Takes a fifth of the primitives of a long multiplication, for any x that leaves two bits to spare."""
    doubled, halved = (FRACTION_BITS - op.shifts).clip(0), (op.shifts - FRACTION_BITS).clip(0)
    if (n.inputs[0].bounds.peak << doubled).max() >= 2**30:
        return wide_products.requantize(n, op, x)
    x = x * (1 << doubled) if doubled.any() else x
    bits = halved.clip(0, 30)  # nothing is left of the product after 31 bits
    multipliers, half = np.where(halved > 30, 0, op.multipliers), 1 << bits >> 1
    if op.roundings == 1:
        x = (high_product(abs(x), multipliers, 1 * (bits == 0)) + half) // (1 << bits) * sign(x)
    else:
        x = high_product(x, multipliers, 1)
        if bits.any():
            x = (x + x.pair("max", -1 * (bits > 0)).pair("min", 0) + half) // (1 << bits)
    return clamp(n, op, x + op.zero if op.zero else x)


def odd_curve(n: Node, op: Any, x: Tensor) -> Tensor:
    size, step = abs(x).pair("min", op.reach), 1 << op.step_bits
    knot = size // step
    height = knot.into(op.knots * step + (1 << op.dropped_bits >> 1)) + (size - knot * step) * knot.into(op.rises)
    rounded: Tensor = height // (1 << op.dropped_bits)
    return sign(x) * rounded


def distance(n: Node, op: Any, x: Tensor) -> Tensor:
    gaps: Tensor = x - op.points
    return (gaps * gaps if op.power == 2 else abs(gaps)).reduce("sum", 1).reshape(*n.shape)


def smallest(n: Node, op: Any, x: Tensor) -> Tensor:
    ceiling = n.inputs[0].bounds.hi.max() + 1
    rows = []
    below = constant([[ceiling]]) - x
    for _ in range(op.k):
        index = below.reduce("argmax", 1)
        rows.append(concat([index, constant([[ceiling]]) - below.reduce("greatest", 1)], axis=1))
        below = below * (abs(index - np.arange(x.shape[1])) > 0)
    return concat(rows)


def forest(n: Node, op: Any, x: Tensor) -> Tensor:
    """Walks all trees a level at a time. Leaves are numbered after the splits, and lead to themselves."""
    splits, leaves = len(op.feature), len(op.leaves)
    roots, children = (np.where(links < 0, splits + ~links, links) for links in (op.roots, op.children))
    children = np.append(children, np.repeat(splits + np.arange(leaves), 2))
    feature, threshold = np.pad(op.feature, (0, leaves)), np.pad(op.threshold, (0, leaves))
    at = (x.take([0], axis=1) * 0 + roots).reshape(len(roots))  # adding 0 × x gives the roots a batch axis
    row = x.reshape(x.shape[1])
    for _ in range(op.depth):
        at = (at * 2 + (row.pick(at.into(feature)) > at.into(threshold))).into(children)
    found: Tensor = at - splits
    return found.into(op.leaves).reduce("sum", 0)


def haar(n: Node, op: Any, x: Tensor) -> Tensor:
    bands = []
    for _ in range(op.levels):
        a, b = (x.take(2 * np.arange(x.shape[0] // 2) + odd) for odd in (0, 1))
        bands.append(abs(a - b).reduce("sum", 0))
        x = a + b
    return concat(bands)


def spectrum(op: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the FFT's real and imaginary parts, with a row for each bin."""
    half = op.size // 2
    cosines, sines = op.twiddles

    def turn(re: Tensor, im: Tensor, angles: Ints) -> tuple[Tensor, Tensor]:
        cos, sin = cosines[angles, None], sines[angles, None]
        return shifted(re * cos + im * sin, op.twiddle_bits), shifted(im * cos - re * sin, op.twiddle_bits)

    padded = concat([x, x.take([0]) * 0])
    re, im = (padded.take((2 * op.order + odd).clip(0, x.shape[0])) for odd in (0, 1))
    places = np.arange(half)
    for span in 2 ** np.arange(half.bit_length() - 1):
        a, b = places[places & span == 0], places[places & span != 0]
        turned = turn(re.take(b), im.take(b), a % span * (half // span))
        back = np.argsort(np.append(a, b))
        re, im = (concat([z.take(a) + t, z.take(a) - t]).take(back) for z, t in zip((re, im), turned, strict=True))
    bins = np.arange(half + 1)
    k = np.minimum(bins, half - bins)
    sign = np.where(bins > half // 2, -1, 1)[:, None]
    re_a, re_b, im_a, im_b = (z.take(at) for z in (re, im) for at in (k, -k % half))
    odd_re, odd_im = turn(im_a + im_b, re_b - re_a, k)
    return re_a + re_b + odd_re * sign, (im_a - im_b) * sign + odd_im


def magnitudes(op: Any, x: Tensor) -> Tensor:
    re, im = (abs(part) for part in spectrum(op, x))
    larger: Tensor = re.pair("max", im)
    return larger.pair("max", shifted(larger * 3 + (re + im) * 4, 3))


def fft_bands(n: Node, op: Any, x: Tensor) -> Tensor:
    bins = magnitudes(op, x)
    return concat([bins.take(np.arange(first, end)).reduce("sum", 0) for first, end in pairwise(op.edges)])


def transposed(x: Tensor) -> Tensor:
    rows, columns = x.shape
    return x.reshape(rows * columns).take(np.arange(rows * columns).reshape(rows, columns).T).reshape(columns, rows)


def frames_of(n: Node, op: Any, x: Tensor) -> Tensor:
    """Returns a column for each frame of each channel."""
    size = len(op.taper)
    return x.take(np.arange(size)[:, None] + op.stride * np.arange(n.shape[0])).reshape(size, n.shape[0] * x.shape[1])


def sizes(x: Tensor) -> Tensor:
    """Returns each element's bits without its sign."""
    return x.pair("max", x * -1 - 1)


def log_mel(n: Node, op: Any, x: Tensor) -> Tensor:
    frames = frames_of(n, op, x)
    bits = count_edges(sizes(frames).reduce("greatest", 0), 1 << np.arange(TAPER_BITS))
    tapered = shift(n, op, frames * op.taper[:, None], bits + (TAPER_BITS - op.sample_bits))
    sums = transposed(magnitudes(op.transform, tapered).take(op.transform.edges[:-1])).times(op.weights)
    return (log2(n, op, sums + 1) + bits.reshape(frames.shape[1], 1) * LOG_ONE).reshape(*n.shape)


def log_mel_power(n: Node, op: Any, x: Tensor) -> Tensor:
    twos = 1 << np.arange(31)
    tapered = frames_of(n, op, x) * op.taper[:, None] // 2**WHOLE_TAPER_BITS
    bits = count_edges(sizes(tapered).reduce("greatest", 0), twos[:TAPER_BITS])
    re, im = spectrum(op.transform, shifted(tapered * bits.into(twos[TAPER_BITS::-1]), TAPER_BITS - op.sample_bits))
    bins, widths = op.transform.edges[:-1], np.diff(op.corners)
    largest = sizes(re).pair("max", sizes(im))
    seen = [
        largest.take(np.arange(first, end)).reduce("greatest", 0) if first < end else bits * 0
        for first, end in pairwise(op.corners)
    ]
    shifts = count_edges(concat(seen), twos[SQUARED_BITS:])
    sides = np.repeat(np.arange(len(widths)), widths)
    re, im = (part.take(bins) // shifts.take(sides).into(twos) for part in (re, im))
    powers, bands = transposed(re * re + im * im), np.arange(len(op.floors))
    before, after = (transposed(shifts.take(bands + side)) * 2 for side in (0, 1))
    risen, fallen = (powers.times(op.weights * (sides == bands[:, None] + side)) for side in (0, 1))
    both = before.pair("max", after)
    sums = risen // (both - before).into(twos) + fallen // (both - after).into(twos)
    sums = sums + (both * 0 + op.floors) // both.into(twos)
    return (log2(n, op, sums + 1) + (both + transposed(bits) * 2) * LOG_ONE).reshape(*n.shape)


def windows(op: Sliding, x: Tensor, fill: ArrayLike) -> Tensor:
    """Returns what each tap reads, as the result's pixels × taps × channels."""
    down, across = op.down, op.across
    pixels = down.places[:, None, :, None] * across.length + across.places[None, :, None, :]
    inside = down.inside[:, None, :, None] & across.inside[None, :, None, :]
    padded = x if inside.all() else concat([x, x.take([0]) * 0 + fill])
    return padded.take(np.where(inside, pixels, x.shape[0])).reshape(op.pixels, op.taps, x.shape[1])


def conv(n: Node, op: Any, x: Tensor) -> Tensor:
    seen = windows(op, x, op.fill)
    outputs, taps, each = op.weights.shape
    sums: Tensor
    if each == 1 and op.groups > 1:
        products = seen.take(np.arange(outputs) // (outputs // op.groups), axis=2) * op.weights[:, :, 0].T
        sums = products.reduce("sum", 1).reshape(*n.shape)
    else:
        parts = []
        for group, weights in enumerate(np.split(op.weights.reshape(outputs, -1), op.groups)):
            own = seen.take(group * each + np.arange(each), axis=2) if op.groups > 1 else seen
            parts.append(own.reshape(op.pixels, taps * each).times(weights))
        sums = concat(parts, axis=1)
    return sums + np.asarray(op.bias)


def max_pool(n: Node, op: Any, x: Tensor) -> Tensor:
    return windows(op, x, n.inputs[0].bounds.lo.min()).reduce("greatest", 1).reshape(*n.shape)


def sum_pool(n: Node, op: Any, x: Tensor) -> Tensor:
    return windows(op, x, 0).reduce("sum", 1).reshape(*n.shape)


def transpose(n: Node, op: Any, x: Tensor) -> Tensor:
    sources = np.arange(n.size).reshape(op.sizes).transpose(op.order)
    return x.reshape(n.size).take(sources).reshape(*n.shape)


def kernel_shares(n: Node, op: Any, x: Tensor) -> Tensor:
    length = x.shape[0]
    signals = concat([x, x.take([0]) * 0])  # the last row serves as the padding
    shares = []
    for bank, (dilation, padded) in enumerate(zip(op.dilations, op.padded, strict=True)):
        own = op.banks == bank
        weights = np.full((own.sum(), TAPS), -1)
        np.put_along_axis(weights, op.raised[own], 2, axis=1)
        rows = np.stack(taps_of(np.arange(1, length + 1), dilation, padded), axis=1) - 1
        taps = signals.take([op.columns[bank]], axis=1).take(rows % (length + 1)).reshape(*rows.shape)
        outputs: Tensor = taps.times(weights) // (1 << int(op.shifts[bank]))
        shares.append((outputs > op.thresholds[own]).reduce("sum", 0) * op.increments(length)[bank])
    return concat(shares, axis=1)


def scan(n: Node, op: Any, x: Tensor) -> Tensor:
    """Unrolls the steps, since the runtimes have no loop in common."""
    body = op.body
    starts = body.layout.parts(body.layout.start(1))
    steps = Expansion({state: constant(start[0].astype(np.int64)) for state, start in starts.items()}, x)
    result, *nexts = abreast([op.result, *op.nexts])
    nodes, rows = ordered([result, *nexts]), []
    for at in range(n.shape[0]):
        steps.tensors[op.row] = x.take([at])
        steps.add(nodes)
        rows.append(steps.batched(result))
        steps.tensors.update({state: steps.tensors[value] for state, value in zip(body.states, nexts, strict=True)})
    return concat(rows)


EXPANSIONS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("add", "sub", "mul", "min", "max"), lambda n, op, a, b: a.pair(op.kind, b)),
    **dict.fromkeys(("sum", "least", "greatest", "argmax"), lambda n, op, x: x.reduce(op.kind, op.axis)),
    "abs": lambda n, op, x: abs(x),
    "square": lambda n, op, x: x * x,
    "bucketize": lambda n, op, x: count_edges(x, op.edges),
    "reshape": lambda n, op, x: x.reshape(*n.shape),
    "take": lambda n, op, x: x.take(op.indices, op.axis),
    "concat": lambda n, op, *parts: concat(parts, op.axis),
    "frames": lambda n, op, x: x.take(op.starts(x.shape[0])[:, None] + np.arange(op.size)).reshape(*n.shape),
    "dense": lambda n, op, x: x.times(op.weights) + op.bias,
    **{expand.__name__: expand for expand in (shift, sqrt, log2, distance, smallest, forest, haar, fft_bands)},
    **{expand.__name__: expand for expand in (conv, max_pool, sum_pool, transpose, requantize, softmax)},
    "kernel_shares": kernel_shares,
    "log_mel": log_mel,
    "log_mel_power": log_mel_power,
    **{expand.__name__: expand for expand in (clamp, lookup, odd_curve)},
    "scan": scan,
}


class Expansion:
    """Expands nodes into tensors, and keeps them. `example` is any tensor that has the batch axis."""

    def __init__(self, given: dict[Node, Tensor], example: Tensor) -> None:
        self.tensors = given
        self.zero = example.take([0]).take([0], axis=1) * 0

    def batched(self, node: Node) -> Tensor:
        """Returns the node's tensor. A constant is repeated for each example of the batch."""
        tensor = self.tensors[node]
        return self.zero + tensor if tensor.op == "constant" else tensor

    def add(self, nodes: Iterable[Node]) -> None:
        tensors = self.tensors
        for node in nodes:
            if isinstance(node.op, Input):
                continue
            if all(tensors[x].op == "constant" for x in node.inputs):
                tensors[node] = constant(node.op.run(*(np.asarray(tensors[x].values) for x in node.inputs))[0])
            else:
                inputs = (tensors[x] if isinstance(node.op, Elementwise) else self.batched(x) for x in node.inputs)
                tensors[node] = EXPANSIONS[node.op.kind](node, node.op, *inputs)


def expand(graph: Graph) -> Expanded:
    counts = Tensor("input", graph.input.shape)
    lo, hi = (int(bound.flat[0]) for bound in graph.input.bounds)
    # The proofs hold only for counts of the model's type, so the input is clamped to it.
    expansion = Expansion({graph.input: counts.pair("max", lo).pair("min", hi)}, counts)
    inputs = {"counts": counts}
    if graph.states:
        inputs[STATE] = words = Tensor("input", (graph.layout.words,))
        for state, offset in graph.layout.offsets.items():
            own = words.take(offset + np.arange(state.size)).reshape(*state.shape)
            least, greatest = (end.flat[0] if np.ptp(end) == 0 else end for end in state.bounds)
            expansion.tensors[state] = own.pair("max", least).pair("min", greatest)
    expansion.add(graph.nodes)
    outputs = {
        name: expansion.batched(node).reshape(*(() if name in SCALAR_OUTPUTS else (node.size,)))
        for name, node in graph.outputs.items()
    }
    if graph.states:
        outputs[NEXT_STATE] = concat([expansion.batched(x.value).reshape(x.value.size) for x in graph.updates.values()])
    return Expanded(inputs, outputs, ordered([*inputs.values(), *outputs.values()]))
