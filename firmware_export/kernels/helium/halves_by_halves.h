#include "row_sums.h"

/* Its inputs and weights are halfwords. */
EML_ROW_SUMS(eml_halves_by_halves, int16_t, "16", "vldrh.u16", "vldrh.u16", "16")
