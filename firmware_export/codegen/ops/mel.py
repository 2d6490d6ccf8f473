"""These writers compute a log mel spectrogram, one frame at a time."""

from edge_ml.ir import Node
from edge_ml.ir.ops.elementwise import LOG_ONE
from edge_ml.ir.ops.mel import SQUARED_BITS, TAPER_BITS, WHOLE_TAPER_BITS, LogMel, LogMelPower
from firmware_export.codegen import kernels
from firmware_export.codegen.loops import Binary, Buffer, Expression, Index, RomTable, Variable, call, cast, flat, index
from firmware_export.codegen.stages import Stage, writes_block


def see(stage: Stage, seen: Variable, value: Expression) -> None:
    """Sets the bits of a value's size in `seen`, whose top bit is then that of the largest value."""
    stage.assign(seen, Binary("|", seen, value ^ (value >> 31)))


def bits_in(stage: Stage, seen: Expression, name: str) -> Variable:
    bits = stage.variable(name, 0)
    with stage.repeat((seen >> bits) > 0):
        stage.increase(bits, 1)
    return bits


def sines_of(stage: Stage, op: LogMel) -> RomTable:
    return stage.table("sines", op.transform.sines, "The sines of a quarter of a turn.", "int16", for_kernel=True)


def transform(stage: Stage, op: LogMel, sines: RomTable, z: Buffer) -> None:
    for kernel in (kernels.FFT, kernels.UNPAIR):
        stage.do(kernel, z.address(), op.size // 2, sines.address(), op.twiddle_bits)


def frame_bits(stage: Stage, op: LogMel, x: Node, start: Index, channel: Index) -> Variable:
    """Returns a variable that holds how many bits the frame's largest sample has."""
    seen = stage.variable("seen", 0)
    with stage.loop("k", len(op.taper), step=4) as k:
        for ahead in range(4):
            see(stage, seen, stage.let("sample", stage.read(x, start + k + ahead, channel)))
    return bits_in(stage, seen, "bits")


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
    (x,), sines = node.inputs, sines_of(stage, op)
    z = stage.array("spectrum", "int32", op.size + 2)
    with stage.loop("frame", node.shape[0]) as frame, stage.loop("channel", x.shape[1]) as channel:
        start = frame.times(op.stride)
        bits = frame_bits(stage, op, x, start, channel)
        load_frame(stage, op, x, start, channel, bits, z)
        transform(stage, op, sines, z)
        write_bands(stage, op, frame, channel, bits, z)


def load_whole_numbers(stage: Stage, op: LogMelPower, x: Node, start: Index, channel: Index, z: Buffer) -> Variable:
    """Loads a frame as `load_frame` does, pads it, and returns the bits of its largest tapered sample."""
    order = stage.table("order", 2 * op.transform.order, "Where each pair of samples enters the FFT.")
    taper = stage.table("taper", op.taper, f"The window function, with {WHOLE_TAPER_BITS} fraction bits.", "uint16")
    offsets = 0, 1, op.size // 2, op.size // 2 + 1
    seen = stage.variable("seen", 0)
    with stage.loop("pair", len(op.taper) // 2, step=2) as pair:
        place = stage.cursor("place", z.address(order[pair]), moves=False, writable=True)
        for ahead, offset in enumerate(offsets):
            k = flat(pair, ahead, 2)
            tapered = stage.let("tapered", (stage.read(x, start + k, channel) * taper[k]) >> WHOLE_TAPER_BITS)
            stage.store(place, offset, tapered)
            see(stage, seen, tapered)
    if len(op.taper) < op.size:
        with stage.loop("pair", op.size // 2, start=len(op.taper) // 2, step=2) as pair:
            padding = stage.cursor("padding", z.address(order[pair]), moves=False, writable=True)
            for offset in offsets:
                stage.store(padding, offset, 0)
    return bits_in(stage, seen, "bits")


def scale_frame(stage: Stage, op: LogMelPower, bits: Variable, z: Buffer) -> None:
    gain = stage.let("gain", cast(2**TAPER_BITS, "int32") >> bits)
    at_once = min(8, op.size)
    with stage.loop("k", op.size, step=at_once) as k:
        for ahead in range(at_once):
            stage.store(z, k + ahead, call(kernels.SHIFT, z[k + ahead] * gain, TAPER_BITS - op.sample_bits))


def write_powers(stage: Stage, op: LogMelPower, frame: Index, channel: Index, bits: Variable, z: Buffer) -> None:
    """Writes a frame's bands. It reads the bins between two corners twice: for their shift, and for their powers."""
    corners = stage.table("corners", op.corners, "The bins at which the triangular bands start, peak and end.")
    rising = stage.table("rising", op.rising, "Each bin's weight in the band that rises there.")
    floors = stage.table("floors", op.floors, "The power that is added to each band.", "int32")
    risen, before = stage.variable("risen", 0), stage.variable("before", 0)
    at = stage.cursor("bin", z.address(2 * int(op.corners[0])))
    weight = stage.cursor("weight", rising.address())
    with stage.loop("side", len(op.corners) - 1) as side:
        end = stage.cursor("end", z.address(index(corners[side + 1]).times(2)), moves=False)
        seen, ahead = stage.variable("seen", 0), stage.cursor("ahead", at.address())
        with stage.repeat(ahead.address().differs_from(end.address())):
            for part in range(2):
                see(stage, seen, ahead[part])
            stage.advance(ahead, 2)
        shift = bits_in(stage, seen >> SQUARED_BITS, "shift")
        plain, weighted = stage.variable("plain", 0), stage.variable("weighted", 0)
        with stage.repeat(at.address().differs_from(end.address())):
            re, im = stage.let("re", at[0] >> shift), stage.let("im", at[1] >> shift)
            power = stage.let("power", re * re + im * im)
            stage.increase(plain, power)
            stage.increase(weighted, power * weight[0])
            stage.advance(at, 2)
            stage.advance(weight, 1)
        after = stage.let("after", shift * 2)
        with stage.when(side > 0):
            both = stage.let("both", call(kernels.MAX, before, after))
            fallen = stage.let("fallen", plain * op.whole_weight - weighted)
            total = (risen >> (both - before)) + (fallen >> (both - after)) + (floors[side + -1] >> both)
            band = flat(channel, side + -1, len(op.corners) - 2)
            stage.put(frame, band, call(kernels.LOG2, total + 1) + (both + bits * 2) * LOG_ONE)
        stage.assign(risen, weighted)
        stage.assign(before, after)


@writes_block(LogMelPower)
def log_mel_power(stage: Stage, op: LogMelPower, node: Node) -> None:
    (x,), sines = node.inputs, sines_of(stage, op)
    z = stage.array("spectrum", "int32", op.size + 2)
    with stage.loop("frame", node.shape[0]) as frame, stage.loop("channel", x.shape[1]) as channel:
        bits = load_whole_numbers(stage, op, x, frame.times(op.stride), channel, z)
        scale_frame(stage, op, bits, z)
        transform(stage, op, sines, z)
        write_powers(stage, op, frame, channel, bits, z)
