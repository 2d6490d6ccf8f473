"""These modules hold the writers, which turn each op into the loop IR. Importing a module registers its writers."""

from firmware_export.codegen.ops import (
    depthwise_layer,
    elementwise,
    fixed_point,
    kernel_shares,
    kernel_tiles,
    layers,
    mel,
    reductions,
    rings,
    scan,
    sliding,
    spectral,
    sweep,
    tiled_layer,
    trees,
    winograd_layer,
)

__all__ = [
    "depthwise_layer",
    "elementwise",
    "fixed_point",
    "kernel_shares",
    "kernel_tiles",
    "layers",
    "mel",
    "reductions",
    "rings",
    "scan",
    "sliding",
    "spectral",
    "sweep",
    "tiled_layer",
    "trees",
    "winograd_layer",
]
