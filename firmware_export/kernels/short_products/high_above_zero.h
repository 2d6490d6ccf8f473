#include "high.h"

/* As eml_high where that is above 0, and else anything up to 0, which saves the multiplication.
 * Most sums that do not saturate fit 16 bits, and for those two short products are enough. */
EML_INLINE int32_t eml_high_above_zero(int32_t x, int32_t less, int32_t half)
{
    int32_t high = 0;
    if (x > 0) {
        if ((x >> 16) == 0) {
            const uint32_t lower = ((uint32_t)(uint16_t)x * (uint16_t)less) >> 16;
            const uint32_t upper = (uint32_t)(uint16_t)x * (uint16_t)((uint32_t)less >> 16);
            high = (int32_t)((((upper + lower) >> 15) + (uint32_t)half) >> 1);
        } else {
            high = eml_high(x, less, half);
        }
    }
    return high;
}
