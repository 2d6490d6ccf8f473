"""Random graphs over every op. A draw that the proofs refuse is passed over, so sums come close to overflowing."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from edge_ml.features.kernels import DRAWN, drawn
from edge_ml.features.micro import MicroSpectrogram
from edge_ml.features.sound import Spectrogram
from edge_ml.ir import Function, Graph, GraphError, Update, build
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.ops import elementwise as ew
from edge_ml.ir.ops.fixed_point import OddCurve, Requantize, Softmax
from edge_ml.ir.ops.forest import Forest
from edge_ml.ir.ops.layers import Dense, Distance
from edge_ml.ir.ops.layout import Concat, Constant, Frames, Input, Reshape, Take, Transpose
from edge_ml.ir.ops.reductions import Argmax, Greatest, Least, Smallest, Sum
from edge_ml.ir.ops.sliding import Axis, Conv, MaxPool, SumPool, axes
from edge_ml.ir.ops.spectral import FftBands, Haar
from edge_ml.ir.scan import Scan
from edge_ml.ir.state import state
from edge_ml.quantize.multipliers import fixed_point


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes = [Input(self.choice([1, 2, 5, 8, 19, 32, 64]), self.count(1, 6), self.choice([16, 16, 16, 32]))()]

    def count(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def choice(self, options):
        return options[self.count(0, len(options) - 1)]

    def numbers(self, *shape):
        peak = 2 ** self.choice([1, 3, 7, 7, 8, 15, 15, 22, 31])
        return self.rng.integers(-peak * self.choice([0, 1, 1]), peak, shape)

    def node(self):
        return self.choice(self.nodes[-3:] if self.rng.random() < 0.5 else self.nodes)

    def operand(self, x):
        shape = [self.choice([1, length]) for length in x.shape]
        return self.node() if self.rng.random() < 0.6 else Constant(self.numbers(*shape))()

    def narrowed(self, x):
        bits = self.count(3, 15)
        return build.clamp(
            build.shift(x, max(0, int(x.bounds.peak.max()).bit_length() - bits - 2)), -(2**bits), 2**bits - 1
        )

    def row(self, x):
        return build.take(x, [self.count(0, x.shape[0] - 1)], axis=0)

    def forest(self, x):
        splits, leaves = [], self.count(1, 6)

        def grow(depth):
            if not depth or self.rng.random() < 0.2:
                return ~self.count(0, leaves - 1)
            splits.append(split := [self.count(0, x.shape[1] - 1), int(self.numbers(1)[0]) >> 4])
            at = len(splits) - 1
            split += [grow(depth - 1), grow(depth - 1)]
            return at

        roots = np.array([grow(4) for _ in range(self.count(1, 5))])
        table = np.array(splits, np.int64).reshape(-1, 4)
        return Forest(roots, table[:, 0], table[:, 1], table[:, 2:], self.numbers(leaves, self.count(1, 4)))(
            self.row(x)
        )

    def fft(self, x):
        size = max(4, 1 << (x.shape[0] - 1).bit_length())
        edges = np.unique(self.rng.integers(1, size // 2 + 2, 5))
        return FftBands(size, self.count(6, 14), edges)(self.narrowed(x))

    def lookup(self, x):
        table = self.numbers(self.count(1, 9), self.choice([1, 3, x.shape[1]]))
        return ew.Lookup(table)(build.clamp(self.narrowed(x), 0, len(table) - 1))

    def dense(self, x):
        outputs = self.count(1, 9)
        return Dense(self.numbers(outputs, x.shape[1]), self.numbers(outputs))(self.choice([x, self.narrowed(x)]))

    def reshape(self, x):
        rows = self.choice([rows for rows in range(1, x.size + 1) if x.size % rows == 0][:: self.choice([1, 100])])
        return Reshape(rows, x.size // rows)(x)

    def take(self, x):
        length = x.shape[axis := self.count(0, 1)]
        strided = np.arange(self.count(0, length - 1), length, self.count(1, 3))
        return Take(axis, self.choice([strided, self.rng.integers(0, length, self.count(1, 5))]))(x)

    def divisor(self, number):
        return self.choice([each for each in range(1, number + 1) if number % each == 0])

    def axis(self, length):
        size, dilation = self.choice([1, 1, 2, 3, 3, 3, 4, 5, 9]), self.choice([1, 1, 1, 2])
        reach = (size - 1) * dilation + 1
        before = self.choice([0, reach // 2, self.count(0, reach - 1)])
        after = max(self.choice([0, before]), reach - length - before)
        return Axis(length, size, self.choice([1, 1, 2, 3]), dilation, before, after)

    def axes(self, x):
        height = self.divisor(x.shape[0])
        return axes(self.axis(height), self.axis(x.shape[0] // height))

    def conv(self, x, weights=None):
        channels, window = x.shape[1], self.axes(x)
        groups = self.choice([1, 1, channels, channels, self.divisor(channels)])
        outputs = groups * (self.choice([1, 1, 1, 2]) if groups > 1 else self.choice([1, 3, 4, 6, 8, 16, 37]))
        shape = outputs, window[:, 1].prod(), channels // groups
        fill = np.resize(self.rng.integers(-128, 128, self.choice([1, 1, channels])), channels)
        return Conv(window, (weights or self.numbers)(*shape), self.numbers(outputs) >> 8, fill)(x)

    def requantize(self, x):
        """To about the range of a byte, or now and then by any factor."""
        shape = self.choice([(1, 1), (1, x.shape[1]), (1, x.shape[1]), (x.shape[0], 1)])
        factors = self.rng.uniform(100, 900, shape) / (x.bounds.peak.max() + 1)
        odd = [2.0 ** self.rng.integers(-33, 3, shape), 2.0 ** np.floor(np.log2(factors))]
        zero = self.choice([-128, 0, self.count(-128, 127)])
        limits = self.choice([(-128, 127), (zero, 127), (zero, self.count(zero, 127)), (-9000, 9000)])
        return Requantize(*fixed_point(self.choice([factors] * 3 + odd)), self.count(1, 2), zero, *limits)(x)

    def softmax(self, x):
        exps = np.exp(-np.arange(self.count(1, 256)) * self.rng.uniform(0.01, 0.5)) * (2**31 - 1)
        return Softmax(exps.astype(np.int64))(x)

    def kernels(self, x):
        op = drawn(*x.shape).keeping(np.unique(self.rng.integers(0, self.choice([70, DRAWN]), 12)))
        shifts = self.rng.integers(0, 4, len(op.shifts))
        return replace(op, shifts=shifts, thresholds=self.numbers(len(op.banks)).clip(-(2**15), 2**15 - 1))(x)

    def mel(self, x, kind=Spectrogram):
        frame = self.choice([4, 8, 16])
        channels = self.divisor(x.shape[1])
        samples = build.clamp(build.reshape(x, x.size // channels, channels), -(2**15), 2**15 - 1)
        front = kind("mel", frame, self.count(1, frame), self.count(1, 4), 1, self.count(0, 999), 4000)
        return front.log_mel(samples, 8000)

    def transpose(self, x):
        height = self.divisor(x.shape[0])
        return Transpose(np.array([height, x.shape[0] // height, x.shape[1]]), self.rng.permutation(3))(x)

    def scan(self, x):
        """Its body is random too, with a row of the input and up to three states."""
        x = build.take(self.narrowed(x), np.arange(min(x.shape[0], 8)), axis=0)
        body = Draw(self.count(0, 2**32))
        row = Input(1, x.shape[1], 32 if x.bounds.peak.max() >= 2**15 else 16)()
        states = []
        for at in range(self.count(1, 3)):
            bits, width = self.choice([8, 16, 32]), self.choice([1, x.shape[1]])
            reach = 2 ** self.count(1, min(bits - 1, 20)) - 1
            start = self.rng.integers(-reach, reach, self.choice([1, width]))
            states.append(state(f"state{at}", (1, width), -reach, reach, start, bits))
        body.nodes = [build.clamp(row, -(2**20), 2**20), *states]
        for _ in range(6):
            with suppress(GraphError):
                body.nodes.append(body.choice(BINARY)()(body.node(), body.node()))

        def update(held):
            value = body.node()
            value = build.add(Sum(1)(value) if held.size == 1 else value, held)
            return Update(build.clamp(value, held.op.lo.item(), held.op.hi.item()))

        return Scan(Function({"row": row}, {"y": body.node()}, states, {held: update(held) for held in states}))(x)

    def step(self, x):
        makers = [
            *(lambda x, op=op: op()(*[x, self.operand(x)][:: self.choice([1, -1])]) for op in BINARY),
            *(lambda x, op=op: op(self.count(0, 1))(x) for op in (Sum, Least, Greatest, Argmax)),
            lambda x: ew.Shift()(x, build.clamp(self.operand(x), 0, self.count(0, 12))),
            lambda x: ew.Clamp(*sorted(self.numbers(2).tolist()))(x),
            lambda x: ew.Abs()(x),
            lambda x: ew.Square()(self.narrowed(x)),
            lambda x: ew.Sqrt()(build.clamp(x, 0, 2**31 - 1)),
            lambda x: ew.Log2()(build.clamp(x, 1, 2**31 - 1)),
            lambda x: ew.Bucketize(np.sort(self.numbers(self.count(1, 9))))(x),
            lambda x: Concat(self.count(0, 1))(x, self.choice([x, self.operand(x)])),
            lambda x: Distance(self.numbers(self.count(1, 9), x.shape[1]), self.count(1, 2))(
                self.row(self.narrowed(x))
            ),
            lambda x: Haar(self.count(1, 4))(x),
            lambda x: Smallest(self.count(1, 4))(self.row(x)),
            lambda x: Frames(self.count(1, 4), self.count(1, 3))(x),
            self.forest,
            self.fft,
            self.lookup,
            self.dense,
            self.reshape,
            self.take,
            lambda x: self.conv(self.narrowed(x)),
            lambda x: self.choice([MaxPool, SumPool])(self.axes(x))(x),
            self.requantize,
            self.softmax,
            self.transpose,
            self.mel,
            lambda x: self.mel(x, MicroSpectrogram),
            self.scan,
            lambda x: OddCurve(np.cumsum([0, *abs(self.numbers(9))]), self.count(0, 10), self.count(0, 12))(x),
            lambda x: self.kernels(self.narrowed(x)),
        ]
        return self.choice(makers)(x)


BINARY = (ew.Add, ew.Sub, ew.Mul, ew.Min, ew.Max)


def random_graph(seed, steps=30):
    draw = Draw(seed)
    while len(draw.nodes) <= steps:
        x = draw.node()
        with suppress(GraphError):
            try:
                node = draw.step(x)
            except ValueError as error:  # NumPy's word for shapes that do not broadcast
                raise GraphError from error
            if node.size <= 400:
                draw.nodes.append(node)
    used = {x for node in Graph(draw.nodes[0], dict(enumerate(draw.nodes))).nodes for x in node.inputs}
    ends = [node for node in draw.nodes if node not in used or draw.rng.random() < 0.1]
    return Graph(draw.nodes[0], {f"out{number}": node for number, node in enumerate(ends)})


def random_network(seed, layers=6):
    """An int8 network with branches. Returns its graph, whose one output is its last layer."""
    draw = Draw(seed)
    pixels = draw.choice([1, 1, 7, 12, 25, 36, 60])
    nodes = [Input(pixels, draw.choice([1, 3, 4, 8, 12, 33]), 8)()]

    def weights(*shape):
        return draw.choice([draw.rng.integers(-128, 128, shape)] * 4 + [draw.rng.choice([-128, 127], shape)])

    def dense(x):
        x = draw.choice([x, build.reshape(x, 1, x.size)])
        outputs = draw.choice([1, 5, 8, 36, 70])
        return Dense(weights(outputs, x.shape[1]), draw.numbers(outputs) >> 12)(x)

    def residual(x):
        return build.add(build.mul(x, 999), build.mul(draw.choice([y for y in nodes if y.shape == x.shape]), 777))

    sums = [*[lambda x: draw.conv(x, weights)] * 16, dense, dense, residual, lambda x: SumPool(draw.axes(x))(x)]
    makers = [lambda x, maker=maker: draw.requantize(maker(x)) for maker in sums]
    makers += [lambda x: MaxPool(draw.axes(x))(x), draw.transpose]
    while len(nodes) <= layers:
        with suppress(GraphError):
            node = draw.choice(makers)(nodes[-1])
            spread = np.ptp(Graph(nodes[0], {"y": node}).run(extreme_counts(nodes[0], random=4))["y"], axis=0)
            if node.size <= 1200 and node.bounds.peak.max() <= 128 and np.median(spread) > 8:
                nodes.append(node)
    return Graph(nodes[0], {"tensor": nodes[-1]})
