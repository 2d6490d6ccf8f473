#include "sums.h"

/* Adds to each lane the product of its own weight with its own input. */
EML_INLINE eml_sums_t eml_by_lane(eml_sums_t sums, const int16_t *x, const int16_t *weights)
{
    for (int k = 0; k < 8; k++) {
        sums.lane[k] += x[k] * weights[k];
    }
    return sums;
}
