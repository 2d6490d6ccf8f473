#include "row_sums.h"

/* Its inputs are halfwords, and its weights bytes. */
EML_ROW_SUMS(eml_halves_by_bytes, int16_t, "16", "vldrh.u16", "vldrb.s16", "8")
