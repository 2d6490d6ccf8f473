"""This target is a chip with Helium. What its own writers leave is written as for the DSP instructions."""

from dataclasses import replace

from edge_ml.ir.ops.fixed_point import Requantize
from edge_ml.ir.ops.sliding import MaxPool
from firmware_export.kernels.helium.dense import LANE_TILING
from firmware_export.kernels.helium.depthwise import LaneLayer
from firmware_export.kernels.helium.elementwise import row_of_bytes
from firmware_export.kernels.helium.rows import RowLayer
from firmware_export.kernels.scalar import DSP

HELIUM = replace(
    DSP,
    name="helium",
    serves="Arm's Helium, as on a Cortex-M55 or M85",
    condition="defined(EML_GNU) && defined(__ARM_FEATURE_MVE) && !defined(__ARM_BIG_ENDIAN)",
    folders=("helium", *DSP.folders),
    for_speed={**DSP.for_speed, **LANE_TILING.writers, Requantize: row_of_bytes, MaxPool: row_of_bytes},
    layers=(RowLayer, LaneLayer, *DSP.layers),
)
