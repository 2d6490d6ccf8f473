#include "scale.h"

/* 1 / (2 * half), for a half from 0.5 to 1, by Newton's method. Both have 31 fraction bits, and x has 29. */
EML_INLINE int32_t eml_reciprocal(int32_t half)
{
    int32_t x = 1515870810 + eml_scale(half, -1010580540, 31, 0); /* 48 / 17 - half * 32 / 17 */
    for (int step = 0; step < 3; step++) {
        x += 4 * eml_scale(x, 0x20000000 - eml_scale(half, x, 31, 0), 31, 0);
    }
    return (x < 0x40000000) ? (2 * x) : INT32_MAX;
}
