#include "sums.h"
#include "min.h"
#include "max.h"

/* Stores `count` lanes as bytes, each plus `zero` and held within lo and hi. Those three fit bytes. */
EML_INLINE void eml_narrow(int8_t *out, eml_sums_t x, int zero, int lo, int hi, int count)
{
    for (int k = 0; k < count; k++) {
        out[k] = (int8_t)eml_min(eml_max(x.lane[k] + zero, lo), hi);
    }
}
