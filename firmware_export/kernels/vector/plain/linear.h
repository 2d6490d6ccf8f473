#include "sums.h"

/* x * factor + y * y_factor + offset, in each lane. */
EML_INLINE eml_sums_t eml_linear(eml_sums_t x, int32_t factor, eml_sums_t y, int32_t y_factor, int32_t offset)
{
    for (int k = 0; k < 8; k++) {
        x.lane[k] = (x.lane[k] * factor) + (y.lane[k] * y_factor) + offset;
    }
    return x;
}
