#include "row_sums.h"

/* Its inputs and weights are bytes. */
EML_ROW_SUMS(eml_one_row, int8_t, "8", "vldrb.u8", "vldrb.u8", "16")
