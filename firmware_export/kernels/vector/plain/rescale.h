#include "sums.h"
#include "scale.h"

/* Each lane times its multiplier, over 2^(32 + its shift). If it is rounded `twice`, the first time is at bit 31.
 * Without `signs`, a result below 0 may be 1 too high. */
EML_INLINE eml_sums_t eml_rescale(eml_sums_t x, eml_sums_t multipliers, eml_sums_t shifts, int twice, int signs)
{
    const int32_t first = twice ? 31 : 0;
    (void)signs;
    for (int k = 0; k < 8; k++) {
        x.lane[k] = eml_scale(x.lane[k], multipliers.lane[k], first, (32 + shifts.lane[k]) - first);
    }
    return x;
}
