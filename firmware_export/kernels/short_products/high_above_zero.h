#include "high.h"

/* As eml_high where that is above 0, and else anything up to 0, which saves the multiplication. */
EML_INLINE int32_t eml_high_above_zero(int32_t x, int32_t less, int32_t half)
{
    return (x > 0) ? eml_high(x, less, half) : 0;
}
