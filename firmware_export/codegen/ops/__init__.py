"""What each op is in the loop IR."""

from firmware_export.codegen.ops import elementwise, layers, reductions, spectral, sweep, trees

__all__ = ["elementwise", "layers", "reductions", "spectral", "sweep", "trees"]
