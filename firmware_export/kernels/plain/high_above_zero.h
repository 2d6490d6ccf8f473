#include "high.h"

/* As eml_high where that is above 0, and else anything up to 0. */
EML_INLINE int32_t eml_high_above_zero(int32_t x, int32_t less, int32_t half)
{
    return eml_high(x, less, half);
}
