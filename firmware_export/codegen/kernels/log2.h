/* 256 log2(x) for x >= 1: the top bit's place, and a parabola through the next eight bits. */
static int32_t eml_log2(int32_t x)
{
    uint32_t top = (uint32_t)x;
    int32_t exponent = 31;
#if defined(EML_DSP)
    exponent -= __builtin_clz(top);
    top <<= 31 - exponent;
#else
    if (top >> 16 == 0) {
        top <<= 16;
        exponent -= 16;
    }
    if (top >> 24 == 0) {
        top <<= 8;
        exponent -= 8;
    }
    if (top >> 28 == 0) {
        top <<= 4;
        exponent -= 4;
    }
    for (; top >> 31 == 0; top <<= 1) {
        exponent--;
    }
#endif
    const int32_t fraction = (int32_t)(top << 1 >> 24);
    return 256 * exponent + fraction + eml_shift(fraction * (256 - fraction) * 89, 16);
}
