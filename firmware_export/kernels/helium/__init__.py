"""These kernels and writers use Helium (MVE), as on a Cortex-M55."""

from firmware_export.codegen.kernels import Kernel

LANES = "eml_lanes"
"""This is the type of a variable that holds a vector."""

AS_BYTES = Kernel("EML_AS_BYTES")
GREATER = Kernel("eml_lanes_greater")
SPREAD = Kernel("eml_spread")
NEXT_WORDS = Kernel("EML_NEXT_WORDS")
PUT_FOUR = Kernel("EML_PUT_FOUR")
GET_UP_TO_FOUR = Kernel("eml_get_up_to_four")
PUT_UP_TO_FOUR = Kernel("eml_put_up_to_four")
GET_UP_TO_EIGHT = Kernel("eml_get_up_to_eight")
PUT_UP_TO_EIGHT = Kernel("eml_put_up_to_eight")
FILL = Kernel("eml_fill")

SCALE_TIES_UP = Kernel("eml_scale_ties_up")
SCALE_TWICE = Kernel("eml_scale_twice")
SCALE_ONCE = Kernel("eml_scale_once")
FOUR_TO_BYTES = Kernel("eml_four_to_bytes")
EIGHT_TO_BYTES = Kernel("eml_eight_to_bytes")
CLAMP_BYTES = Kernel("eml_clamp_bytes")

ADD_TAP = Kernel("EML_ADD_TAP")
ONE_ROW = Kernel("eml_one_row")
HALVES_BY_BYTES = Kernel("eml_halves_by_bytes")
HALVES_BY_HALVES = Kernel("eml_halves_by_halves")
PAIR_OF_ROWS = Kernel("eml_pair_of_rows")
