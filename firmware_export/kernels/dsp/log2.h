#include "shift.h"

/* 256 log2(x) for x >= 1: the top bit's place, and a parabola through the next eight bits. */
static int32_t eml_log2(int32_t x)
{
    const int32_t exponent = 31 - __builtin_clz((uint32_t)x);
    const uint32_t top = (uint32_t)x << (31 - exponent);
    const int32_t fraction = (int32_t)((top << 1) >> 24);
    return (256 * exponent) + fraction + eml_shift(fraction * (256 - fraction) * 89, 16);
}
