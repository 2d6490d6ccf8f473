#include "sums.h"

/* Adds to each lane the products of its own weights with a group of inputs, which all lanes share. */
EML_INLINE eml_sums_t eml_wide_dot(eml_sums_t sums, const int16_t *x, const int16_t *weights)
{
    for (int k = 0; k < 8; k++) {
        sums.lane[k] += (x[0] * weights[2 * k]) + (x[1] * weights[(2 * k) + 1]);
    }
    return sums;
}
