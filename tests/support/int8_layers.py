"""Random int8 layers of every operator and option that can be imported. A maker takes a writer, a tensor and a
generator of random numbers, and gives the new tensor. It may count on an image with a batch of 1."""

import math
from functools import partial

import numpy as np

from tests.support.tflite_files import Writer

ACTIVATIONS = ("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def between(rng, lo, hi):
    return int(rng.integers(lo, hi + 1))


def near(rng, scale):
    """One time in four it is a power of two, which makes for ties."""
    scale = scale * 2 ** rng.uniform(-1, 1)
    return float(np.float32(2.0 ** round(math.log2(scale)) if rng.random() < 0.25 else scale))


def any_zero(rng):
    return pick(rng, (-128, 0, between(rng, -128, 127), between(rng, -30, 30)))


def output(rng, scale):
    return near(rng, scale), any_zero(rng)


def fused(rng):
    return {"fusedActivationFunction": pick(rng, ACTIVATIONS)}


def sliding(rng, x, dilates):
    """Returns a window's height and width, and its options."""
    padding = pick(rng, ("SAME", "VALID"))
    options = {"padding": padding, **fused(rng)}
    sizes = []
    for side, length in zip("HW", x.shape[1:3], strict=True):
        dilation = pick(rng, (1, 1, 2, 3)) if dilates else 1
        sizes.append(between(rng, 1, 4 if padding == "SAME" else min(4, (length - 1) // dilation + 1)))
        options[f"stride{side}"] = pick(rng, (1, 1, 2, 3))
        if dilates:
            options[f"dilation{side}Factor"] = dilation
    return *sizes, options


def weighted(net, x, rng, shape, axis, may_lack_bias=True):
    """Returns an operator's inputs, and a scale and zero point that suit its output."""
    outputs = shape[axis]
    terms = math.prod(shape) // outputs
    typical = 0.01 / math.sqrt(terms)
    scale = pick(rng, (near(rng, typical), np.array([near(rng, typical) for _ in range(outputs)])))
    values = rng.integers(-127, 128, shape) * (rng.random(shape) < pick(rng, (1, 1, 0.3)))
    weights = net.constant(values, scale, dtype="int8", axis=axis)
    bias = net.constant(rng.integers(-4000, 4000, outputs), x.scale * scale)
    return [x, weights, None if may_lack_bias and rng.random() < 0.2 else bias], *output(rng, x.scale * 1.5)


def conv(net, x, rng):
    height, width, options = sliding(rng, x, dilates=True)
    groups = pick(rng, [1, 1] + [count for count in (2, 3) if x.shape[3] % count == 0])
    shape = (groups * between(rng, 1, 9), height, width, x.shape[3] // groups)
    return net.add("CONV_2D", *weighted(net, x, rng, shape, 0, may_lack_bias=False), "Conv2D", **options)


def depthwise(net, x, rng):
    height, width, options = sliding(rng, x, dilates=True)
    options["depthMultiplier"] = pick(rng, (1, 1, 2, 3))
    shape = (1, height, width, x.shape[3] * options["depthMultiplier"])
    inputs, scale, zero = weighted(net, x, rng, shape, 3)
    return net.add("DEPTHWISE_CONV_2D", list(filter(None, inputs)), scale, zero, "DepthwiseConv2D", **options)


def dense(net, x, rng):
    keeps = rng.random() < 0.4
    shape = (between(rng, 1, 12), x.shape[-1] if keeps else pick(rng, (math.prod(x.shape), x.shape[-1])))
    parts = weighted(net, x, rng, shape, 0)
    return net.add("FULLY_CONNECTED", *parts, "FullyConnected", keepNumDims=keeps, **fused(rng))


def pool(kind, net, x, rng):
    height, width, options = sliding(rng, x, dilates=False)
    if rng.random() < 0.2:
        height, width = x.shape[1:3]
    return net.add(kind, [x], x.scale, x.zero, "Pool2D", filterHeight=height, filterWidth=width, **options)


def reduce(kind, net, x, rng):
    chosen = pick(rng, ([1, 2], [-1], rng.integers(-4, 4, between(rng, 1, 3))))
    scale, zero = x.scale, x.zero
    if kind in ("MEAN", "SUM") and rng.random() < 0.7:
        scale, zero = output(rng, x.scale * (8 if kind == "SUM" else 0.7))
    return net.add(kind, [x, net.constant(chosen)], scale, zero, "Reducer", keepDims=rng.random() < 0.5)


def partner(net, x, rng, alike):
    """A second operand: a constant, or a branch from x. It may have to be repeated to fit x."""
    scale, zero = (x.scale, x.zero) if alike else output(rng, x.scale)
    single = [axis for axis in range(4) if rng.random() < 0.5]
    if rng.random() < 0.4:
        shape = [1 if axis in single else length for axis, length in enumerate(x.shape)][between(rng, 0, 4) :]
        return net.constant(rng.integers(-128, 128, shape), scale, zero, "int8")
    if single and rng.random() < 0.5:
        return net.add("MEAN", [x, net.constant(single)], scale, zero, "Reducer", keepDims=True)
    inputs, _, _ = weighted(net, x, rng, (1, 3, 3, x.shape[3]), 3, may_lack_bias=False)
    return net.add("DEPTHWISE_CONV_2D", inputs, scale, zero, "DepthwiseConv2D", strideH=1, strideW=1, depthMultiplier=1)


def arithmetic(kind, net, x, rng):
    y = partner(net, x, rng, alike=rng.random() < 0.2)
    scale = x.scale * y.scale * 100 if kind == "MUL" else x.scale + y.scale
    return net.add(kind, pick(rng, ([x, y], [y, x])), *output(rng, scale), kind.title(), **fused(rng))


def choose(kind, net, x, rng):
    return net.add(kind, [x, partner(net, x, rng, alike=True)], x.scale, x.zero)


def rescale(kind, net, x, rng):
    return net.add(kind, [x], *pick(rng, (output(rng, x.scale), output(rng, x.scale / 2), (x.scale, x.zero))))


def leaky_relu(net, x, rng):
    return net.add(
        "LEAKY_RELU", [x], *output(rng, x.scale), "LeakyRelu", alpha=pick(rng, (0.3, 0.01, 2 * rng.random()))
    )


def logistic(net, x, rng):
    return net.add("LOGISTIC", [x], 1 / 256, -128)


def tanh(net, x, rng):
    return net.add("TANH", [x], 1 / 128, 0)


def softmax(net, x, rng):
    return net.add("SOFTMAX", [x], 1 / 256, -128, "Softmax", beta=pick(rng, (1.0, 1.0, near(rng, 2))))


def through_floats(net, x, rng):
    return net.add("QUANTIZE", [net.add("DEQUANTIZE", [x], dtype="float32")], *output(rng, x.scale))


def moved(net, kind, x, *others, table=None, **options):
    return net.add(kind, [x, *others], x.scale, x.zero, table, **options)


def reshape(net, x, rng):
    shape = pick(rng, ([1, -1], [-1, x.shape[3]], [1, x.shape[2], x.shape[3], x.shape[1]]))
    if rng.random() < 0.3:
        return moved(net, "RESHAPE", x, table="Reshape", newShape=shape)
    return moved(net, "RESHAPE", x, net.constant(shape))


def flatten_any_batch(net, x, rng):
    """As Keras's Flatten and Reshape arrive if the batch is not fixed."""
    shape = net.add("SHAPE", [x], table="Shape", dtype="int32", outType=2)
    span = [net.constant([number]) for number in (0, 1, 1)]
    batch = net.add("STRIDED_SLICE", [shape, *span], table="StridedSlice", dtype="int32", shrinkAxisMask=1)
    parts = [batch, net.constant(math.prod(x.shape))]
    return moved(net, "RESHAPE", x, net.add("PACK", parts, table="Pack", dtype="int32", valuesCount=2))


def transpose(net, x, rng):
    return moved(net, "TRANSPOSE", x, net.constant(rng.permutation(4)))


def expand_and_squeeze(net, x, rng):
    axis = between(rng, -5, 4)
    wider = moved(net, "EXPAND_DIMS", x, net.constant(axis))
    y = moved(net, "SQUEEZE", wider, table="Squeeze", squeezeDims=pick(rng, ([axis], [])))
    return moved(net, "TRANSPOSE", y, net.constant(np.arange(len(y.shape))[::-1])) if y.shape else y


def concatenation(net, x, rng):
    axis = between(rng, -4, 3)
    shape = list(x.shape)
    shape[axis] = between(rng, 1, 3)
    fixed = net.constant(rng.integers(-128, 128, shape), x.scale, x.zero, "int8")
    others = pick(rng, ([fixed], [moved(net, "RELU", x)], [fixed, x]))
    return moved(net, "CONCATENATION", x, *others, table="Concatenation", axis=axis)


def pad(net, x, rng):
    widths = rng.integers(0, 3, (len(x.shape), 2))
    widths[0] = 0
    widths[-1] *= rng.random() < 0.3
    if rng.random() < 0.7:
        return moved(net, "PAD", x, net.constant(widths))
    return moved(net, "PADV2", x, net.constant(widths), net.constant([any_zero(rng)], x.scale, x.zero, "int8"))


def pad_and_slide(net, x, rng):
    return pick(rng, (conv, depthwise, partial(pool, "MAX_POOL_2D")))(net, pad(net, x, rng), rng)


def conv1d(net, x, rng):
    """As Keras's Conv1D arrives: with causal padding, or with a dilation that splits the signal into a batch."""
    x = moved(net, "RESHAPE", x, net.constant([1, -1, x.shape[3]]))
    block, size = pick(rng, (1, 2, 3)), between(rng, 1, 3)
    before = (size - 1) * block
    after = -(x.shape[1] + before) % block
    if block > 1:
        x = moved(net, "SPACE_TO_BATCH_ND", x, net.constant([block]), net.constant([[before, after]]))
    else:
        x = moved(net, "PAD", x, net.constant([[0, 0], [before, 0], [0, 0]]))
    x = moved(net, "EXPAND_DIMS", x, net.constant(-3))
    parts = weighted(net, x, rng, (between(rng, 1, 9), 1, size, x.shape[3]), 0, may_lack_bias=False)
    x = net.add("CONV_2D", *parts, "Conv2D", padding="VALID", strideH=1, strideW=1)
    x = moved(net, "SQUEEZE", x, table="Squeeze", squeezeDims=[-3])
    return moved(net, "BATCH_TO_SPACE_ND", x, net.constant([block]), net.constant([[0, after]])) if block > 1 else x


def dilated_in_batches(net, x, rng):
    """As a dilated Conv2D arrives if the batch is not fixed."""
    blocks, sizes = rng.integers(1, 4, (2, 2))
    before = (sizes - 1) * blocks
    after = -(x.shape[1:3] + before) % blocks
    x = moved(net, "SPACE_TO_BATCH_ND", x, net.constant(blocks), net.constant(np.transpose([before, after])))
    parts = weighted(net, x, rng, (between(rng, 1, 9), *sizes, x.shape[3]), 0, may_lack_bias=False)
    x = net.add("CONV_2D", *parts, "Conv2D", padding="VALID", strideH=1, strideW=1)
    return moved(net, "BATCH_TO_SPACE_ND", x, net.constant(blocks), net.constant(np.transpose([[0, 0], after])))


def pooled_in_batches(net, x, rng):
    """A dilated pool arrives so. Unlike a convolution, it stays between its blocks."""
    blocks = rng.integers(1, 4, 2)
    margins = np.transpose([blocks, -(x.shape[1:3] + blocks) % blocks])
    x = moved(net, "SPACE_TO_BATCH_ND", x, net.constant(blocks), net.constant(margins))
    options = {"padding": "VALID", "strideH": 1, "strideW": 1, "filterHeight": 2, "filterWidth": 2}
    x = moved(net, "MAX_POOL_2D", x, table="Pool2D", **options)
    return moved(net, "BATCH_TO_SPACE_ND", x, net.constant(blocks), net.constant(margins * [0, 1]))


def pack(net, x, rng):
    return moved(net, "PACK", x, moved(net, "RELU", x), table="Pack", valuesCount=2, axis=between(rng, -5, 4))


def transpose_conv(net, x, rng):
    padding, outputs = pick(rng, ("SAME", "VALID")), between(rng, 1, 9)
    sizes, strides = rng.integers(1, 5, 2), rng.integers(1, 4, 2)
    sides = x.shape[1:3] * strides - rng.integers(strides) + (sizes - 1 if padding == "VALID" else 0)
    (_, weights, bias), scale, zero = weighted(net, x, rng, (outputs, *sizes, x.shape[3]), 0)
    inputs = filter(None, [net.constant([1, *sides, outputs]), weights, x, bias])
    options = {"padding": padding, "strideH": strides[0], "strideW": strides[1], **fused(rng)}
    return net.add("TRANSPOSE_CONV", list(inputs), scale, zero, "TransposeConv", **options)


def prelu(net, x, rng):
    slopes = net.constant(rng.integers(-128, 128, x.shape[between(rng, 1, 3) :]), *output(rng, 0.004), "int8")
    return net.add("PRELU", [x, slopes], *output(rng, x.scale))


def gather(net, x, rng):
    axis = between(rng, -4, 3)
    places = rng.integers(x.shape[axis], size=pick(rng, ((), (3,), (2, 2))))
    return moved(net, "GATHER", x, net.constant(places), table="Gather", axis=axis)


def tile(net, x, rng):
    return moved(net, "TILE", x, net.constant(rng.integers(1, 3, 4)))


def resize_nearest(net, x, rng):
    options = pick(rng, ({}, {"alignCorners": True}, {"halfPixelCenters": True}))
    sides = net.constant(rng.integers(1, 15, 2))
    return moved(net, "RESIZE_NEAREST_NEIGHBOR", x, sides, table="ResizeNearestNeighbor", **options)


def rows_of_any_batch(net, x, rng):
    """As Keras lines a tensor's rows up for a Dense, if the batch is not fixed."""
    whole = partial(net.add, dtype="int32")
    shape = whole("SHAPE", [x], table="Shape", outType=2)
    lengths = whole("GATHER", [shape, net.constant([0, 1])], table="Gather")
    rows = whole("REDUCE_PROD", [lengths, net.constant([0])], table="Reducer")
    rows = whole("RESHAPE", [whole("MUL", [rows, net.constant(x.shape[2])], table="Mul"), net.constant([1])])
    return moved(net, "RESHAPE", x, whole("CONCATENATION", [rows, net.constant(x.shape[3:])], table="Concatenation"))


def strided_slice(net, x, rng):
    spans, masks = [], {"beginMask": 0, "endMask": 0, "shrinkAxisMask": 0}
    for axis, length in enumerate(x.shape):
        first, last = sorted(rng.integers(length, size=2).tolist())
        stride = pick(rng, (1, 1, 2, -1))
        spans.append(
            (first - pick(rng, (0, length)), last + 1, stride) if stride > 0 else (last, first - length - 1, -1)
        )
        for name in masks:
            masks[name] |= (rng.random() < 0.25 and (stride > 0 or name != "shrinkAxisMask")) << axis
    return moved(net, "STRIDED_SLICE", x, *map(net.constant, np.transpose(spans)), table="StridedSlice", **masks)


def plain_slice(net, x, rng):
    begins = rng.integers(x.shape)
    sizes = [pick(rng, (-1, between(rng, 1, left))) for left in x.shape - begins]
    return moved(net, "SLICE", x, net.constant(begins), net.constant(sizes))


MAKERS = {
    **{maker.__name__: maker for maker in (conv, depthwise, dense, leaky_relu, logistic, tanh, softmax)},
    **{maker.__name__: maker for maker in (through_floats, reshape, flatten_any_batch, transpose, expand_and_squeeze)},
    **{maker.__name__: maker for maker in (concatenation, pad, pad_and_slide, conv1d, strided_slice, plain_slice)},
    **{maker.__name__: maker for maker in (dilated_in_batches, transpose_conv, prelu, gather, tile, resize_nearest)},
    **{maker.__name__: maker for maker in (rows_of_any_batch, pooled_in_batches, pack)},
    **{kind.lower(): partial(pool, kind) for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")},
    **{kind.lower(): partial(reduce, kind) for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")},
    **{kind.lower(): partial(arithmetic, kind) for kind in ("ADD", "SUB", "MUL")},
    **{kind.lower(): partial(choose, kind) for kind in ("MAXIMUM", "MINIMUM")},
    **{kind.lower(): partial(rescale, kind) for kind in ("RELU", "RELU6", "RELU_N1_TO_1", "HARD_SWISH", "QUANTIZE")},
    "relu_0_to_1": partial(rescale, "RELU_0_TO_1"),
}


def start(rng):
    shape = (1, between(rng, 1, 9), between(rng, 1, 9), pick(rng, (1, 2, 3, 4, 6, 8, 9)))
    return Writer(shape, *output(rng, pick(rng, (0.005, 0.03, 0.03, 0.2))))


def random_layer(name, seed):
    rng = np.random.default_rng(seed)
    net = start(rng)
    MAKERS[name](net, net.input, rng)
    return net


def random_network(seed):
    """A few layers in a row, of which about half are convolutions. Those with two operands bring a branch."""
    rng = np.random.default_rng(seed)
    net = start(rng)
    x = net.input
    for _ in range(between(rng, 2, 5)):
        if len(x.shape) != 4 or x.shape[0] != 1:
            x = moved(net, "RESHAPE", x, net.constant([1, -1, 1, x.shape[-1] if x.shape else 1]))
        x = pick(rng, (conv, depthwise, *[pick(rng, list(MAKERS.values()))] * 3))(net, x, rng)
    return net


def varied_inputs(shape, count, seed=0):
    """Flat at both ends, then in turn: any values, only the two extremes, and values near some level."""
    rng = np.random.default_rng(seed)
    inputs = rng.integers(-128, 128, (count, *shape))
    inputs[0], inputs[1] = -128, 127
    inputs[3::3] = np.where(inputs[3::3] < 0, -128, 127)
    inputs[4::3] = inputs[4::3] // 8 + rng.integers(-100, 100, (len(inputs[4::3]), *[1] * len(shape)))
    return inputs.astype(np.int8)
