"""These kernels and writers use Arm's DSP instructions, as on a Cortex-M4."""

from firmware_export.codegen.kernels import Kernel

PAIR = Kernel("eml_pair")
HALVES = Kernel("eml_halves")
SIGNED_HALVES = Kernel("eml_signed_halves")
SMLAD = Kernel("eml_smlad")
SMLADX = Kernel("eml_smladx")
DOT_INT8 = Kernel("eml_dot_int8")
DOT_INT16 = Kernel("eml_dot_int16")
LANES_MIN = Kernel("eml_lanes_min")
LANES_MAX = Kernel("eml_lanes_max")
LANES_ORDER = Kernel("eml_lanes_order")
RAW_WORDS = Kernel("eml_raw_words")
THREE_TAPS = Kernel("eml_three_taps")
