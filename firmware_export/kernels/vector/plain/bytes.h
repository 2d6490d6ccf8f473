#include "sums.h"

/* Loads a byte into each lane. */
EML_INLINE eml_sums_t eml_bytes(const int8_t *from)
{
    eml_sums_t x;
    for (int k = 0; k < 8; k++) {
        x.lane[k] = from[k];
    }
    return x;
}
