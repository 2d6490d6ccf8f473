"""These targets are the chips that have no vector unit."""

from edge_ml.ir.ops.kernels import KernelShares
from firmware_export.codegen.byte_layers import BYTE_LAYERS, DepthwiseLayer
from firmware_export.codegen.fusion import Sweep, Trees
from firmware_export.codegen.ops.kernel_tiles import shares_in_tiles
from firmware_export.codegen.ops.sweep import sweep_in_runs
from firmware_export.codegen.ops.tiled_dense import PLAIN_TILING
from firmware_export.codegen.ops.trees import trees_as_branches
from firmware_export.codegen.target import Target, Writers
from firmware_export.kernels.avr.dense import AVR_TILING
from firmware_export.kernels.dsp.dense import SMLAD_TILING
from firmware_export.kernels.dsp.depthwise import paired_depthwise_layer
from firmware_export.kernels.dsp.raw_words import RawWordLayer
from firmware_export.kernels.dsp.sweep import sweep_in_lanes

LONG_LOOPS: Writers = {Sweep: sweep_in_runs, Trees: trees_as_branches, **PLAIN_TILING.writers}
"""These writers spend flash on speed, in plain C."""
FAST_LOOPS: Writers = {**LONG_LOOPS, KernelShares: shares_in_tiles}
"""These also spend up to 2 kB of stack, which an AVR does not have."""

DSP = Target(
    "dsp",
    "Arm's DSP instructions, as on a Cortex-M4, M7 or M33",
    # Only in Thumb-2 do ldrd and strd take any two registers.
    "defined(EML_GNU) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_SIMD32) && \\\n"
    "    !defined(__ARM_BIG_ENDIAN)",
    folders=("dsp", "thumb2", "thumb", "plain"),
    writers={DepthwiseLayer: paired_depthwise_layer},
    for_speed={**FAST_LOOPS, Sweep: sweep_in_lanes, **SMLAD_TILING.writers},
    layers=(RawWordLayer, *BYTE_LAYERS),
)
THUMB1 = Target(
    "thumb1",
    "a Cortex-M0, M0+ or M23",
    "defined(EML_GNU) && defined(__thumb__) && !defined(__thumb2__) && (__ARM_ARCH >= 6)",
    folders=("thumb1", "short_products", "thumb", "plain"),
    for_speed=FAST_LOOPS,
)
THUMB = Target(
    "thumb",
    "any other Arm with Thumb-2, such as a Cortex-M3",
    "defined(EML_GNU) && defined(__thumb2__)",
    folders=("thumb2", "thumb", "plain"),
    for_speed=FAST_LOOPS,
)
AVR = Target(
    "avr",
    "an 8-bit AVR",
    "defined(__AVR__)",
    folders=("avr", "short_products", "plain"),
    for_speed={**LONG_LOOPS, **AVR_TILING.writers},
    pointer_reach=64_000,  # the first 64 kB, less room for the vectors
)
ESP8266 = Target(
    "esp8266",
    "an ESP8266",
    "defined(ESP8266) || (defined(__XTENSA__) && defined(__XTENSA_CALL0_ABI__))",
    folders=("esp8266", "plain"),
    for_speed=FAST_LOOPS,
)
PLAIN = Target("plain", "any other chip", for_speed=FAST_LOOPS)
