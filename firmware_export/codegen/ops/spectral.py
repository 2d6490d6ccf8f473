"""This writer computes the FFT and sums its bands."""

from edge_ml.ir import Node
from edge_ml.ir.ops.spectral import FftBands
from firmware_export.codegen import kernels
from firmware_export.codegen.loops import Buffer, Index, RomTable, call, flat, index
from firmware_export.codegen.stages import Stage, writes_block


def load_samples(stage: Stage, op: FftBands, x: Node, column: Index, z: Buffer, order: RomTable) -> None:
    """Loads pairs of samples as complex numbers, in bit-reversed order and padded with zeros."""
    rows = x.shape[0]
    if rows < op.size:
        with stage.loop("pair", op.size // 2, start=rows // 2) as pair:
            padding = stage.cursor("padding", z.address(order[pair]), moves=False, writable=True)
            stage.store(padding, 0, 0)
            stage.store(padding, 1, 0)
    if rows > 1:
        with stage.loop("pair", rows // 2) as pair:
            samples = [stage.read(x, flat(pair, odd, 2), column) for odd in (0, 1)]
            place = stage.cursor("place", z.address(order[pair]), moves=False, writable=True)
            stage.store(place, 0, samples[0])
            stage.store(place, 1, samples[1])
    if rows % 2:
        stage.store(z, 2 * int(op.order[rows // 2]), stage.read(x, rows - 1, column))


@writes_block(FftBands)
def fft_bands(stage: Stage, op: FftBands, node: Node) -> None:
    (x,) = node.inputs
    order = stage.table("order", 2 * op.order, "Where each pair of samples enters the FFT.")
    sines = stage.table("sines", op.sines, "The sines of a quarter of a turn.", "int16", for_kernel=True)
    edges = stage.table("first_bins", op.edges, "Each band's first bin, and the end of the last band.")
    z = stage.array("spectrum", "int32", op.size + 2)
    with stage.loop("column", x.shape[1]) as column:
        load_samples(stage, op, x, column, z, order)
        for kernel in (kernels.FFT, kernels.UNPAIR):
            stage.do(kernel, z.address(), op.size // 2, sines.address(), op.twiddle_bits)
        next_bin = stage.cursor("bin", z.address(2 * int(op.edges[0])))
        with stage.loop("band", node.shape[0]) as band:
            end = stage.cursor("end", z.address(index(edges[band + 1]).times(2)), moves=False)
            total = stage.variable("amplitude", 0)
            with stage.repeat(next_bin.address().differs_from(end.address()), at_least_once=True):
                stage.increase(total, call(kernels.MAGNITUDE, next_bin[0], next_bin[1]))
                stage.advance(next_bin, 2)
            stage.put(band, column, total)
