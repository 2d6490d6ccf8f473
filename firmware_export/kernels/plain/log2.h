#include "shift.h"

/* 256 log2(x) for x >= 1: the top bit's place, and a parabola through the next eight bits. */
static int32_t eml_log2(int32_t x)
{
    uint32_t top = (uint32_t)x;
    int32_t exponent = 31;
    if ((top >> 16) == 0U) {
        top <<= 16;
        exponent -= 16;
    }
    if ((top >> 24) == 0U) {
        top <<= 8;
        exponent -= 8;
    }
    if ((top >> 28) == 0U) {
        top <<= 4;
        exponent -= 4;
    }
    while ((top >> 31) == 0U) {
        top <<= 1;
        exponent--;
    }
    top = (top << 1) >> 24;
    const int32_t fraction = (int32_t)top;
    return (256 * exponent) + fraction + eml_shift(fraction * (256 - fraction) * 89, 16);
}
