"""This writer computes a log mel spectrogram, one frame at a time."""

from edge_ml.ir import Node
from edge_ml.ir.ops.elementwise import LOG_ONE
from edge_ml.ir.ops.mel import TAPER_BITS, LogMel
from firmware_export.codegen import kernels
from firmware_export.codegen.loops import Binary, Buffer, Index, Variable, call, cast, flat, index
from firmware_export.codegen.stages import Stage, writes_block


def frame_bits(stage: Stage, op: LogMel, x: Node, start: Index, channel: Index) -> Variable:
    """Returns a variable that holds how many bits the frame's largest sample has."""
    seen = stage.variable("seen", 0)
    with stage.loop("k", len(op.taper), step=4) as k:
        for ahead in range(4):
            sample = stage.let("sample", stage.read(x, start + k + ahead, channel))
            stage.assign(seen, Binary("|", seen, sample ^ (sample >> 31)))
    bits = stage.variable("bits", 0)
    with stage.repeat((seen >> bits) > 0):
        stage.increase(bits, 1)
    return bits


def load_frame(stage: Stage, op: LogMel, x: Node, start: Index, channel: Index, bits: Variable, z: Buffer) -> None:
    """Loads pairs of tapered samples as complex numbers, in bit-reversed order.

    That puts an odd pair half a frame after the even one before it.
    """
    order = stage.table("order", 2 * op.transform.order, "Where each pair of samples enters the FFT.")
    taper = stage.table("taper", op.taper, f"The window function, with {TAPER_BITS} fraction bits.", "uint16")
    shift = stage.let("shift", bits + (TAPER_BITS - op.sample_bits))
    half = stage.let("half", Binary("<<", cast(1, "int32"), shift - 1))
    with stage.loop("pair", len(op.taper) // 2, step=2) as pair:
        place = stage.cursor("place", z.address(order[pair]), moves=False, writable=True)
        for ahead, offset in enumerate((0, 1, len(op.taper) // 2, len(op.taper) // 2 + 1)):
            k = flat(pair, ahead, 2)
            stage.store(place, offset, (stage.read(x, start + k, channel) * taper[k] + half) >> shift)


def write_bands(stage: Stage, op: LogMel, frame: Index, channel: Index, bits: Variable, z: Buffer) -> None:
    """Writes a frame's bands.

    Between two corners one band rises while the one before it falls, so each bin is weighed once.
    """
    corners = stage.table("corners", op.corners, "The bins at which the triangular bands start, peak and end.")
    rising = stage.table("rising", op.rising, "Each bin's weight in the band that rises there.")
    risen = stage.variable("risen", 0)
    at = stage.cursor("bin", z.address(2 * int(op.corners[0])))
    weight = stage.cursor("weight", rising.address())
    with stage.loop("side", len(op.corners) - 1) as side:
        plain, weighted = stage.variable("plain", 0), stage.variable("weighted", 0)
        end = stage.cursor("end", z.address(index(corners[side + 1]).times(2)), moves=False)
        with stage.repeat(at.address().differs_from(end.address())):
            size = stage.let("size", call(kernels.MAGNITUDE, at[0], at[1]))
            stage.increase(plain, size)
            stage.increase(weighted, size * weight[0])
            stage.advance(at, 2)
            stage.advance(weight, 1)
        with stage.when(side > 0):
            total = risen + (plain * op.whole_weight - weighted)
            band = flat(channel, side + -1, len(op.corners) - 2)
            stage.put(frame, band, call(kernels.LOG2, total + 1) + bits * LOG_ONE)
        stage.assign(risen, weighted)


@writes_block(LogMel)
def log_mel(stage: Stage, op: LogMel, node: Node) -> None:
    (x,), size = node.inputs, len(op.taper)
    sines = stage.table("sines", op.transform.sines, "The sines of a quarter of a turn.", "int16", for_kernel=True)
    z = stage.array("spectrum", "int32", size + 2)
    with stage.loop("frame", node.shape[0]) as frame, stage.loop("channel", x.shape[1]) as channel:
        start = frame.times(op.stride)
        bits = frame_bits(stage, op, x, start, channel)
        load_frame(stage, op, x, start, channel, bits, z)
        for kernel in (kernels.FFT, kernels.UNPAIR):
            stage.do(kernel, z.address(), size // 2, sines.address(), op.twiddle_bits)
        write_bands(stage, op, frame, channel, bits, z)
